"""RGB bytes as the input tensor of anyone's model."""

from __future__ import annotations

import numpy as np

from od_edgetpu.preprocessing import Preprocessing

# What the common detection scripts feed a float model, and what the OD API's MobileNets take.
MINUS_ONE_TO_ONE = Preprocessing((127.5,) * 3, (127.5,) * 3, assumed=True)


def to_input(
    pixels: np.ndarray, dtype: np.dtype, quantization: tuple[float, int], preprocessing: Preprocessing | None
) -> np.ndarray:
    """Without `preprocessing`, an integer input gets the bytes themselves, as it does from every common reader."""
    if np.dtype(dtype).kind == "f":
        return (preprocessing or MINUS_ONE_TO_ONE).apply(pixels).astype(dtype)
    limits = np.iinfo(dtype)
    scale, zero_point = quantization
    if preprocessing is None or not scale:
        return (pixels[None].astype(np.int16) - (128 if limits.min == -128 else 0)).astype(dtype)
    return np.clip(np.rint(preprocessing.apply(pixels) / scale) + zero_point, limits.min, limits.max).astype(dtype)
