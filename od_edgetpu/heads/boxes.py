"""Arithmetic that the NumPy decodes share."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np


def sigmoid(x: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(0.5 * x)  # overflows for no input, unlike exp


def softmax(x: np.ndarray) -> np.ndarray:
    weights = np.exp(x - x.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def corners(centres: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return np.concatenate([centres - sizes / 2, centres + sizes / 2], axis=-1)


def decode_boxes(encodings: np.ndarray, anchors: np.ndarray, scales: Sequence[float]) -> np.ndarray:
    """The post-process op's decode of [N, 4] encodings and centre-size anchors."""
    encodings = encodings[:, :4] / np.array(scales, np.float32)
    with np.errstate(over="ignore"):
        return corners(encodings[:, :2] * anchors[:, 2:] + anchors[:, :2], np.exp(encodings[:, 2:]) * anchors[:, 2:])
