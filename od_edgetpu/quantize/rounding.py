"""Integer weights that reproduce a layer's float outputs from the int8 inputs that it will really get.

A ridge regression first moves the weights against the errors of earlier layers. They are then rounded one input
at a time, and each rounding error is passed on to the weights not yet rounded (GPTQ, Frantar et al. 2022).
Arrays have a leading axis of independent groups: one for a convolution, and each channel for a depthwise one.
"""

from __future__ import annotations

import numpy as np
import scipy.linalg

from od_edgetpu.quantize.weights import LIMIT

_BLOCK = 1152  # inputs solved together; time grows with the square
_BATCH = 48
DAMPING = 0.003
OVERFIT = 0.1


def fit_integers(inputs: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Integers [G, K, O] near `weights`, and offsets [G, O], such that inputs @ integers + offsets is near targets.

    `inputs` is int8 [G, rows, K] and `targets` is [G, rows, O].
    """
    _, rows, taps = inputs.shape
    blocks = [slice(part[0], part[-1] + 1) for part in np.array_split(np.arange(taps), -(-taps // _BLOCK))]
    means = inputs.mean(axis=1, keepdims=True, dtype=np.float32)
    residual = targets - targets.mean(axis=1, keepdims=True)
    for block in blocks:
        residual -= (inputs[..., block] - means[..., block]) @ weights[:, block]
    integers = np.empty_like(weights)
    for block in blocks:
        x = inputs[..., block] - means[..., block]
        gram = (x.swapaxes(1, 2) @ x).astype(np.float64)
        energy = np.einsum("gkk->gk", gram)  # a view: the fewer rows there are for each weight, the more it is damped
        energy += (DAMPING + OVERFIT * taps / rows) * energy.mean(axis=1, keepdims=True) + rows / 12 * 1e-2
        # Strong inputs go first, while many others can still make up for their rounding.
        order = np.argsort(-energy.sum(axis=0), kind="stable")
        factor = _inverse_factor(gram[:, order][:, :, order])
        pull = (x.swapaxes(1, 2) @ residual)[:, order]
        moved = weights[:, block][:, order] + factor.swapaxes(1, 2) @ (factor @ pull)
        integers[:, block] = _round_in_turn(moved, factor)[:, np.argsort(order)]
        if block != blocks[-1]:
            residual -= x @ (integers[:, block] - weights[:, block])
    return integers, (targets.mean(axis=1, keepdims=True) - means @ integers)[:, 0]


def _inverse_factor(gram: np.ndarray) -> np.ndarray:
    """Upper triangular U with U.T @ U equal to the inverse of `gram`."""
    lower = np.linalg.cholesky(gram[:, ::-1, ::-1])
    inverse = scipy.linalg.lapack.dtrtri(lower[0], lower=True)[0][None] if len(gram) == 1 else np.linalg.inv(lower)
    return np.ascontiguousarray(inverse[:, ::-1, ::-1], np.float32)


def _round_in_turn(weights: np.ndarray, factor: np.ndarray) -> np.ndarray:
    taps = weights.shape[1]
    for start in range(0, taps, _BATCH):
        stop = min(start + _BATCH, taps)
        errors = np.empty_like(weights[:, start:stop])
        for tap in range(start, stop):
            value = weights[:, tap] - (factor[:, None, start:tap, tap] @ errors[:, : tap - start])[:, 0]
            weights[:, tap] = np.rint(value).clip(-LIMIT, LIMIT)
            errors[:, tap - start] = (value - weights[:, tap]) / factor[:, tap, tap, None]
        weights[:, stop:] -= factor[:, start:stop, stop:].swapaxes(1, 2) @ errors
    return weights
