"""What an export did and measured: the object that the API returns, and report.json."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import html
import importlib.metadata
import json
import os
import platform
import shlex
from pathlib import Path
from typing import Any

from od_edgetpu import __version__
from od_edgetpu.bundle import names
from od_edgetpu.bundle.page import pictures_in, render_page
from od_edgetpu.edgetpu.compiler import PROGRAM, WHERE_TO_GET
from od_edgetpu.edgetpu.predict import list_kinds
from od_edgetpu.errors import InputError
from od_edgetpu.files import require_file
from od_edgetpu.graph.shapes import CONVOLUTIONS

# Keys may be added under the same version. A key is never removed, and never changes its meaning.
FORMAT_VERSION = 1
_MAX_REPORT_BYTES = 64 << 20


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _versions() -> dict[str, str]:
    versions = {"od-edgetpu": __version__, "python": platform.python_version()}
    for package in ("tensorflow", "ai-edge-litert", "numpy"):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    return versions


@dataclasses.dataclass(repr=False)
class Report:
    """The outcome of an export. Its fields are the keys of report.json, which docs/output.md describes."""

    kind: str
    architecture: str
    source: dict[str, Any] = dataclasses.field(default_factory=dict)
    input: dict[str, Any] = dataclasses.field(default_factory=dict)
    outputs: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    labels: list[str | None] | None = None
    nms: dict[str, Any] | None = None
    calibration: dict[str, Any] = dataclasses.field(default_factory=dict)
    rewrites: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    quantization: dict[str, Any] = dataclasses.field(default_factory=dict)
    worst_layers: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    prediction: dict[str, Any] = dataclasses.field(default_factory=dict)
    verification: dict[str, Any] | None = None
    compiler: dict[str, Any] | None = None
    warnings: list[str] = dataclasses.field(default_factory=list)
    versions: dict[str, str] = dataclasses.field(default_factory=_versions)
    files: dict[str, str] = dataclasses.field(default_factory=dict)
    output_dir: Path | None = dataclasses.field(default=None, compare=False)
    _later_keys: dict[str, Any] = dataclasses.field(default_factory=dict, init=False)  # from a later release

    @property
    def passed(self) -> bool:
        """False if verification or the compiler ran and failed."""
        return not self._failures()

    def to_json(self) -> dict[str, Any]:
        """The content of report.json."""
        stored = {key: getattr(self, key) for key in _STORED}
        text = json.dumps({"format_version": FORMAT_VERSION, "passed": self.passed, **stored, **self._later_keys})
        return json.loads(text, parse_constant=lambda _: None)  # JSON has no NaN and no infinity

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> Report:
        """The report of an output folder, written by this release or an earlier one."""
        path = Path(folder) / names.REPORT
        require_file(path, "export's report", _MAX_REPORT_BYTES)
        try:
            stored = json.loads(path.read_bytes())
            version = stored.pop("format_version")
            if version <= FORMAT_VERSION:
                stored.pop("passed")
                report = cls(**{key: stored.pop(key) for key in _STORED if key in stored}, output_dir=Path(folder))
                report._later_keys = stored
                report.files = dict(report.files)
                report._page("")  # reads every field, so that damage shows here
                return report
        except ImportError:  # no fault of the file's
            raise
        except Exception:
            raise InputError(
                f"{path}: this is not a report of od-edgetpu, or it is damaged. Move it away, or use another folder."
            ) from None
        raise InputError(
            f"{path}: a newer od-edgetpu wrote this report (format {version}; this one reads up to {FORMAT_VERSION}). "
            "Upgrade od-edgetpu."
        )

    def summary(self) -> str:
        """A few lines for a terminal."""
        lines = [f"{self._verdict()}: {self.output_dir}" if self.output_dir else self._verdict()]
        lines += [f"  {title + ':':10}{text}" for title, text in self._facts(self.output_dir or "DIR").items()]
        return "\n".join([*lines, *(f"Warning: {warning}" for warning in self._warnings())])

    def __repr__(self) -> str:
        return f"<Report: {self.architecture}, {'passed' if self.passed else 'FAILED'}, in {self.output_dir}>"

    def _repr_html_(self) -> str:
        """In a frame, which keeps the page's styles and the notebook's apart."""
        page = html.escape(self._page(self._pictures()))
        return (
            f'<iframe sandbox srcdoc="{page}" title="Export report" style="width:100%;height:44em;border:0"></iframe>'
        )

    def _page(self, pictures: str) -> str:
        return render_page(self, self._verdict(), self._facts("DIR"), self._warnings(), pictures)

    def _pictures(self) -> str:
        """Those of the page in the folder, unless a later export or an editor has changed it."""
        with contextlib.suppress(OSError):
            page = (self.output_dir / names.PAGE).read_bytes() if self.output_dir else b""
            if digest(page) == self.files.get(names.PAGE):
                return pictures_in(page.decode())
        return ""

    def _failures(self) -> list[str]:
        steps = {"verification": self.verification, "compilation": self.compiler}
        return [name for name, step in steps.items() if step and not step["passed"]]

    def _verdict(self) -> str:
        if not self.passed:
            return f"FAILED {' and '.join(self._failures())}, but written"
        if self.verification and not self.verification.get("compared", True):
            return "Exported, not verified (nothing to compare)"
        return "Exported and verified" if self.verification else "Exported, not verified"

    def _facts(self, folder: object) -> dict[str, str]:
        given = self.input
        classes = f", {len(self.labels)} class{'es' * (len(self.labels) != 1)}" if self.labels else ""
        mean, std = (",".join(f"{n:g}" for n in _shortest(given[key])) for key in ("mean", "std"))
        order = "" if given["channel_order"] == "rgb" else f", {given['channel_order']}"
        facts = {
            "Model": f"{self.architecture}{classes}",
            "Input": f"{given['width']}x{given['height']} raw RGB bytes{', padded' * (given['resize'] == 'pad')}; "
            f"the model applies mean {mean}, std {std}{order}{' (assumed)' * bool(given['assumed'])}",
        }
        if self.nms:
            facts["Output"] = (
                "up to {max_detections} detections with a score from {score_threshold:g}, ".format(**self.nms)
                + f"{'regular' if self.nms['regular'] else 'fast'} NMS at IoU {self.nms['iou_threshold']:g}"
            )
        facts["Accuracy"] = self.verification["summary"] if self.verification else "not measured"
        facts["Edge TPU"] = self.prediction["summary"]
        if self.compiler is None:
            command = f"od-edgetpu compile {shlex.quote(str(folder))}"
            return {**facts, "Next": f"not compiled yet. Run `{command}` where {PROGRAM} is installed. {WHERE_TO_GET}"}
        if not self.compiler["passed"]:
            return {**facts, "Compiler": f"{self.compiler['error']} See {names.COMPILER_LOG}; {names.MODEL} is kept."}
        left = self.compiler["cpu_ops"]
        outcome = "as predicted" if left == self.prediction["cpu_ops"] else "which differs from the prediction"
        return {
            **facts,
            "Compiler": f"wrote {names.COMPILED_MODEL}, with {list_kinds(left) or 'no op'} on the CPU, {outcome}",
        }

    def _warnings(self) -> list[str]:
        """Poor calibration images come first, since they cause much of what follows."""
        warnings = [
            *self.calibration.get("warnings", []),
            *(self.verification or {}).get("warnings", []),
            *self.warnings,
        ]
        left, predicted = (self.compiler or {}).get("cpu_ops", {}), self.prediction["cpu_ops"]
        if any(left.get(kind, 0) > predicted.get(kind, 0) for kind in CONVOLUTIONS):
            warnings.append(f"The compiler left convolutions on the CPU, which is slow. See {names.COMPILER_LOG}.")
        return list(dict.fromkeys(warnings))


_STORED = [field.name for field in dataclasses.fields(Report) if field.name not in ("output_dir", "_later_keys")]


def _shortest(values: list[float]) -> list[float]:
    return values[:1] if len(set(values)) == 1 else values
