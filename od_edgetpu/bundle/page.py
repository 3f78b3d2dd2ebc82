"""report.html: one page that needs no other file and runs no script."""

from __future__ import annotations

import base64
import functools
import io
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from od_edgetpu.bundle.snippets import snippets
from od_edgetpu.device.detections import class_name
from od_edgetpu.edgetpu.predict import list_kinds, percent

if TYPE_CHECKING:
    import numpy as np

    from od_edgetpu.bundle.report import Report
    from od_edgetpu.verify.result import ComparedImage

# The pictures are stored in the page alone, between two of these. Escaping keeps users' text from imitating one.
_MARK = "<!-- pictures -->"


def render_page(report: Report, verdict: str, facts: dict[str, str], warnings: list[str], pictures: str) -> str:
    return _template("report.html").render(
        report.to_json(),
        verdict=verdict,
        facts=facts,
        warnings=warnings,
        pictures=f"{_MARK}{pictures}{_MARK}",
        snippets=snippets(report),
    )


def render_pictures(examples: Sequence[ComparedImage], labels: Sequence[str | None] | None) -> str:
    return _template("pictures.html").render(examples=examples, name_of=functools.partial(class_name, labels))


def pictures_in(page: str) -> str:
    return page.partition(_MARK)[2].partition(_MARK)[0]


@functools.cache
def _template(name: str) -> Any:
    import jinja2

    loader = jinja2.PackageLoader(__package__, "templates")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters.update(jpeg_url=_jpeg_url, kinds=list_kinds, number=_number, percent=percent)
    return environment.get_template(name)


def _jpeg_url(pixels: np.ndarray) -> str:
    from PIL import Image

    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, "JPEG", quality=80)
    return f"data:image/jpeg;base64,{base64.b64encode(stream.getvalue()).decode()}"


def _number(value: object, style: str = ".1f") -> str:
    return format(value, style) if isinstance(value, (int, float)) else "n/a"
