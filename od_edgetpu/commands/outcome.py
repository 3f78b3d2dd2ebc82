"""The end of every command that writes a folder."""

from __future__ import annotations

from typing import TYPE_CHECKING

from od_edgetpu.errors import ExitStatus

if TYPE_CHECKING:
    from od_edgetpu.bundle.report import Report


def print_outcome(report: Report) -> ExitStatus:
    print(report.summary())
    return ExitStatus.DONE if report.passed else ExitStatus.CHECK_FAILED
