"""Signs that images are not fit to calibrate on."""

from __future__ import annotations

import zlib
from collections.abc import Iterable

import numpy as np

_ROWS = 32  # looked at in each image
_VERY_FEW = 8


def calibration_warnings(images: Iterable[np.ndarray], enough: int = 20) -> list[str]:
    """Sentences about RGB byte images [H, W, 3], of which there should be `enough`."""
    count = noisy = blank = 0
    darkest, brightest = 255, 0
    fingerprints = set()
    for image in images:
        rows = image[:: max(1, len(image) // _ROWS)]
        count += 1
        noisy += _is_noise(rows)
        blank += bool(np.ptp(rows, axis=(0, 1)).max() <= 1 and np.ptp(image, axis=(0, 1)).max() <= 1)
        darkest, brightest = min(darkest, int(image.min())), max(brightest, int(image.max()))
        fingerprints.add(zlib.crc32(np.ascontiguousarray(image).data))
    fix = "Calibrate on real images like those that the model will see."
    warnings = []
    if count < enough:
        risk = (
            "accuracy is likely to be lost, and verifying on the same images cannot show it"
            if count < _VERY_FEW
            else "ranges may be too narrow for others"
        )
        warnings.append(f"Only {count} calibration image{'s' * (count != 1)}: {risk}. Give 100 or more.")
    if count > 1 and len(fingerprints) <= count / 2:
        warnings.append(f"The {count} calibration images are copies of only {len(fingerprints)} image(s). {fix}")
    if noisy > count / 4:
        warnings.append(f"{noisy} of {count} calibration images look like random noise. {fix}")
    if count and brightest - darkest < 64:
        warnings.append(
            f"The calibration images' pixels only run from {darkest} to {brightest} of 0..255. "
            "Check that they are not blank, and were not normalised before they were saved."
        )
    elif blank > count / 4:
        warnings.append(f"{blank} of {count} calibration images are blank. {fix}")
    return warnings


def _is_noise(rows: np.ndarray) -> bool:
    """In a photograph, pixels a few steps apart are alike. In noise they are not, even after it was resized."""
    values = rows[rows.any(axis=(1, 2))][:, rows.any(axis=(0, 2))].astype(np.float32)  # without black padding
    step = max(1, values.shape[1] // 64)
    if not len(values) or values.shape[1] < 8:
        return False
    values -= values.mean(axis=(0, 1))
    variance = float(np.mean(values**2))
    return variance > 4 and float(np.mean(values[:, step:] * values[:, :-step])) < 0.2 * variance
