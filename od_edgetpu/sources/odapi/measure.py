"""Finding out what a preprocessing function does, by showing it plain colours."""

from __future__ import annotations

from pathlib import Path
from typing import Callable

import numpy as np

from od_edgetpu.errors import InputError
from od_edgetpu.preprocessing import Preprocessing

_BLACK, _WHITE = (0, 0, 0), (255, 255, 255)
_CHECK_COLOURS = ((200, 90, 10), (30, 160, 240))


def measure_preprocessing(preprocess: Callable[[np.ndarray], np.ndarray], config: Path) -> Preprocessing:
    """`preprocess` takes a float32 RGB image [H, W, 3], and may resize and pad it."""
    images = {colour: np.full((8, 8, 3), colour, np.float32) for colour in (_BLACK, _WHITE, *_CHECK_COLOURS)}
    results = {colour: preprocess(image)[0, 0].astype(np.float64) for colour, image in images.items()}
    black, span = results[_BLACK], results[_WHITE] - results[_BLACK]
    orders = {1: ("gray",), 3: ("rgb", "bgr")}.get(len(black), ()) if (span > 0).all() else ()
    for order in orders:
        white = Preprocessing(std=(1.0,) * 3, channel_order=order).apply(images[_WHITE])[0, 0, 0]
        std = white / span
        candidate = Preprocessing(_three_figures(-black * std), _three_figures(std), order)
        errors = [(candidate.apply(images[colour])[0, 0, 0] - result) * std for colour, result in results.items()]
        if np.abs(errors).max() < 0.01:  # in pixel units
            return candidate
    raise InputError(
        f"{config}: the feature extractor's preprocessing is not of the form (pixel - mean) / std, "
        "so it cannot be built into the model. Train with one that is."
    )


def _three_figures(values: np.ndarray) -> tuple[float, ...]:
    """One for each colour, without the noise of float32."""
    return tuple(float(f"{value:.6g}") + 0.0 for value in np.broadcast_to(values, 3))
