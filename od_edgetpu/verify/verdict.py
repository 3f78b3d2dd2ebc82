"""Whether a detector's figures pass, and how to say so."""

from __future__ import annotations

from od_edgetpu.verify.result import Accuracy, Agreement

ADVICE = "Calibrate on more images like these, try --effort=best, or run `od-edgetpu diagnose` on the folder."
_TELLING_MAP = 1.0  # below this, the mAP cannot show a loss
_LOW_MAP = 15.0  # below this, the loss allowed shrinks with the mAP
_FAILING_AGREEMENT, _DOUBTFUL_AGREEMENT = 0.8, 0.9
_TELLING_MISSES = 3


def is_telling(accuracy: Accuracy | None) -> bool:
    return accuracy is not None and accuracy.float_map >= _TELLING_MAP


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def judge(
    accuracy: Accuracy | None, agreement: Agreement, max_map_loss: float, labels_fit: bool
) -> tuple[list[str], list[str]]:
    """The reasons to fail, and the reasons for doubt. Agreement decides wherever the mAP cannot be trusted."""
    failures, doubts = [], []
    map_tells = is_telling(accuracy)
    if accuracy and map_tells:
        failures += _map_failures(accuracy, max_map_loss)
    elif accuracy:
        doubts.append(
            f"The float model itself scores only {accuracy.float_map:.2f} mAP, so only its detections were compared. "
            "Check that it is trained, that --mean and --std are its own, and that the records use its label map."
        )
    if not agreement.float_detections:
        doubts.append(
            f"The float model finds nothing with a clear score above {agreement.score_threshold} in these images, so "
            "they prove little. Check that it is trained, and give --eval images that show its classes."
        )
    makes = "int8 model makes only {:.0%} of the float model's {}"
    comparisons = (
        (agreement.kept, agreement.float_detections, f"The {makes}"),
        (agreement.kept_per_class, agreement.float_detections, f"Averaged over the classes, the {makes}"),
        (agreement.confirmed, agreement.int8_detections, "The float model confirms only {:.0%} of the int8 model's {}"),
    )
    share, count, finding = min(((s, n, text) for s, n, text in comparisons if s is not None), default=(1.0, 0, ""))
    if share < _DOUBTFUL_AGREEMENT:
        fails = share < _FAILING_AGREEMENT and round((1 - share) * count) >= _TELLING_MISSES
        sentence = f"{finding.format(share, counted(count, 'confident detection'))}. {ADVICE}"
        (failures if fails and not (map_tells and labels_fit) else doubts).append(sentence)
    return failures, doubts


def _map_failures(accuracy: Accuracy, max_map_loss: float) -> list[str]:
    loss, is_significant = accuracy.map_loss, accuracy.map_loss_interval[0] > 0
    finding = f"The int8 model loses {loss:.2f} of the float model's {accuracy.float_map:.2f} mAP"
    if loss > max_map_loss:
        return [f"{finding}, more than --max_map_loss={max_map_loss:g}. {ADVICE}"]
    if is_significant and loss > max_map_loss * accuracy.float_map / _LOW_MAP:
        return [f"{finding}, which is {loss / accuracy.float_map:.0%} of it. {ADVICE}"]
    return []


def summarize(accuracy: Accuracy | None, agreement: Agreement, images: int) -> str:
    if accuracy:
        low, high = accuracy.map_loss_interval
        return (
            f"mAP {accuracy.float_map:.2f} float, {accuracy.int8_map:.2f} int8 "
            f"(loss {accuracy.map_loss:.2f}, 95% interval {low:.2f} to {high:.2f}) on {counted(images, 'image')}"
        )
    if agreement.kept is None:
        return f"nothing to compare: the float model makes no confident detection in {counted(images, 'image')}"
    return (
        f"int8 makes {agreement.kept:.1%} of the float model's "
        f"{counted(agreement.float_detections, 'confident detection')} in {counted(images, 'image')} "
        "(no boxes, so no mAP)"
    )
