"""What the errors of all tensors say together."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from od_edgetpu.verify.tally import TensorError
from od_edgetpu.verify.twins import ModelPair, short_name

_FIXES = {
    "clipping": "Calibrate on more images, and on ones like these.",
    "wide_range": "Calibrate on images like these.",
    "mixed_ranges": "Keep those values apart, as `od-edgetpu export` does with boxes and scores.",
    "uneven_channels": "Equalise the channels, as `od-edgetpu export` does.",
    "outliers": "Choose ranges by error and not by extremes, as `od-edgetpu export` does.",
    "weights": "Use a scale for each channel, and try --effort=best.",
}
_POOR_DB = 20.0
_MISFIT_SHARE = 0.25
_INPUT_LEVELS = 2


def findings(pair: ModelPair, errors: Sequence[TensorError]) -> list[str]:
    """Sentences, for errors that are sorted worst first."""
    found = _input_findings(pair)
    misfits = sum(map(_range_misfits, errors))
    if misfits > max(1, _MISFIT_SHARE * len(errors)):
        found.append(
            f"The calibrated ranges do not fit these images in {misfits} of {len(errors)} tensors. That is the mark of "
            "calibrating on random noise, on other images or with the wrong mean and std. Calibrate on real images."
        )
    poor = [error for error in errors if error.local_sqnr_db < _POOR_DB and error.cause != "fixed_scale"]
    for error in poor[:1]:
        finding = f"The most error arises in {error.kind} {short_name(error.name)} ({error.local_sqnr_db:.1f} dB)"
        found.append(f"{finding}: {error.explanation}. {_FIXES.get(error.cause, '')}".strip())
    return found or [f"No tensor stands out: no op adds an error above {10 ** (-_POOR_DB / 20):.0%} of its signal."]


def _input_findings(pair: ModelPair) -> list[str]:
    """The stock converter takes the input's scale from the calibration images, and no tensor's error shows that."""
    implied, extremes = pair.implied_preprocessing(), np.array([[[0] * 3, [255] * 3]], np.uint8)
    error = np.abs(implied.apply(extremes) - pair.preprocessing.apply(extremes)).max() * implied.std[0]
    if pair.int8_graph.inputs[0].quantization is None or error <= _INPUT_LEVELS:
        return []
    return [
        f"The int8 input reads raw bytes as --mean={implied.mean[0]:g} --std={implied.std[0]:.4g}, up to {error:.0f} "
        "levels away from the model's own. Programs that feed it raw bytes, as most do, lose accuracy beyond the "
        "figures below. `od-edgetpu export` and `convert` write an input that takes raw bytes."
    ]


def _range_misfits(error: TensorError) -> bool:
    """A range that was narrowed on purpose leaves the tensor accurate, and so does not count."""
    if error.accumulated_sqnr_db >= _POOR_DB:
        return False
    (low, high), (seen_low, seen_high) = error.int8_range, error.float_range
    needed = max(seen_high, 0) - min(seen_low, 0)
    return error.cause in ("clipping", "wide_range") or not 1 / 3 < needed / (high - low) < 1.5
