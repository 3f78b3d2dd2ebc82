"""The signal-to-quantization-noise ratio."""

from __future__ import annotations

import math

import numpy as np

MAX_DB = 99.0  # stands for no error at all, since JSON has no infinity


def energy(values: np.ndarray) -> float:
    return float(np.vdot(values, values))


def sqnr_db(signal: float, noise: float) -> float:
    """From two energies. Each 6 dB is one bit."""
    if noise == 0:
        return MAX_DB
    if not (0 < signal < math.inf and noise < math.inf):
        return -MAX_DB
    return max(-MAX_DB, min(MAX_DB, 10 * math.log10(signal / noise)))
