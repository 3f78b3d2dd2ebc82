"""Writing an output folder, and compiling one later."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from od_edgetpu.bundle import names
from od_edgetpu.bundle.labels import label_map_text, labels_text, line_names
from od_edgetpu.bundle.metadata import attach_metadata
from od_edgetpu.bundle.page import render_pictures
from od_edgetpu.bundle.publish import publish, staging_area
from od_edgetpu.bundle.report import Report, digest
from od_edgetpu.bundle.snippets import frigate_yaml
from od_edgetpu.console import notice
from od_edgetpu.edgetpu.compiler import PROGRAM, WHERE_TO_GET, find_compiler, run_compiler
from od_edgetpu.errors import InputError
from od_edgetpu.files import require_file
from od_edgetpu.options import ConvertOptions
from od_edgetpu.verify.result import ComparedImage


def check_writable(output_dir: Path, inputs: Iterable[Path]) -> None:
    """Refuses a folder that cannot be written, or in which writing would replace an input or another's file."""
    with staging_area(output_dir):
        present = [output_dir / name for name in names.ALL if (output_dir / name).exists()]
        for given in filter(os.path.exists, inputs):
            if any(map(Path(given).samefile, present)):
                raise InputError(f"{given}: the export would overwrite this input. Choose another --output_dir.")
        _changed_files(output_dir)


def write_folder(
    report: Report, model: bytes, float_model: bytes, examples: Sequence[ComparedImage], options: ConvertOptions
) -> None:
    """Fills in the report's `compiler`, `files` and `output_dir`. `model` carries its metadata already."""
    assert options.output_dir is not None
    files: dict[str, bytes | None] = dict.fromkeys(names.ALL)
    files.update({names.MODEL: model, names.FLOAT_MODEL: float_model})
    if report.labels:
        files[names.LABELS] = labels_text(report.labels).encode()
        files[names.LABEL_MAP] = label_map_text(report.labels).encode()
        _warn_of_respelling(report, report.labels)
    if report.kind == "detector":
        files[names.FRIGATE] = frigate_yaml(report).encode()
    program = find_compiler(options.compiler) if options.compile else None
    if program:
        files.update(_compile(report, model, program, options.compiler_timeout))
    _publish_with_report(options.output_dir, files, report, render_pictures(examples, report.labels))


def compile_folder(folder: Path, options: ConvertOptions) -> Report:
    """Adds the compiled model to an earlier export, and brings its report up to date."""
    report = Report.load(folder)
    require_file(folder / names.MODEL, "exported model")
    model = (folder / names.MODEL).read_bytes()
    if digest(model) != report.files.get(names.MODEL):
        raise InputError(
            f"{folder / names.MODEL}: this is not the model in {names.REPORT}. Copy or export the folder again."
        )
    program = find_compiler(options.compiler)
    if program is None:
        raise InputError(f"{PROGRAM} is not on the PATH. Install it, or name it with --compiler. {WHERE_TO_GET}")
    check_writable(folder, [])
    was_compiled = names.COMPILED_MODEL in report.files and (folder / names.COMPILED_MODEL).exists()
    files = _compile(report, model, program, options.compiler_timeout)
    if files[names.COMPILED_MODEL] is None and was_compiled:
        notice(f"The folder keeps its earlier {names.COMPILED_MODEL} and log, and is unchanged.")
    else:
        _publish_with_report(folder, files, report, report._pictures())
    return report


def _compile(report: Report, model: bytes, program: Path, timeout: int) -> dict[str, bytes | None]:
    notice("Compiling for the Edge TPU...")
    compilation = run_compiler(program, model, timeout)
    report.compiler = compilation.to_json()
    compiled = compilation.model and attach_metadata(compilation.model, report)  # the compiler strips it
    return {names.COMPILED_MODEL: compiled, names.COMPILER_LOG: compilation.log.encode()}


def _publish_with_report(folder: Path, files: dict[str, bytes | None], report: Report, pictures: str) -> None:
    files = {**files, names.PAGE: report._page(pictures).encode(errors="replace")}
    untouched = {name: known for name, known in report.files.items() if name not in files}
    report.files = {**untouched, **{name: digest(content) for name, content in files.items() if content is not None}}
    report.output_dir = folder
    files[names.REPORT] = f"{json.dumps(report.to_json(), indent=2)}\n".encode()
    publish(folder, files, keep=_changed_files(folder))


def _changed_files(folder: Path) -> list[str]:
    """Files of an earlier export that were edited since, or compiled by hand. Refuses files that belong to none."""
    has_report = os.path.lexists(folder / names.REPORT)
    written = Report.load(folder).files if has_report else {}
    changed = []
    for name in names.ALL:
        path = folder / name
        if name == names.REPORT or not os.path.lexists(path):
            continue
        if not (path.is_file() and (name in written or (has_report and name in names.COMPILER_FILES))):
            raise InputError(
                f"{path}: od-edgetpu did not write this, and needs its name. Move it, or choose another --output_dir."
            )
        if not os.access(path, os.R_OK) or digest(path.read_bytes()) != written.get(name):
            changed.append(name)
    return changed


def _warn_of_respelling(report: Report, labels: Sequence[str | None]) -> None:
    respelled = [(label, name) for label, name in zip(labels, line_names(labels)) if label and label != name]
    if respelled:
        report.warnings.append(
            f"{len(respelled)} of the names in {names.LABELS} are respelled so that no reader takes them for an index: "
            "{!r} is {!r}.".format(*respelled[0])
        )
