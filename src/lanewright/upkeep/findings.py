"""What `doctor` found, in the form that `explain` and `audit` use."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from lanewright.engines.base import Severity
from lanewright.errors import LanewrightError
from lanewright.redact import Redactor
from lanewright.store.runs import Record
from lanewright.upkeep.reading import DAMAGE, why

_ORDER = ("error", "warning", "info")


class Findings:
    def __init__(self) -> None:
        self._found: list[Record] = []

    def add(self, severity: Severity, cause: str, remedy: str) -> None:
        if (finding := {"severity": severity, "cause": cause, "remedy": remedy}) not in self._found:
            self._found.append(finding)

    @contextmanager
    def looking_at(self, what: object, remedy: str, severity: Severity = "error") -> Iterator[None]:
        """Whatever stops the look is itself the finding."""
        try:
            yield
        except DAMAGE as error:
            own = error if isinstance(error, LanewrightError) else LanewrightError(why(error))
            self.add(severity, f"{own.where or what}: {own.what}", own.remedy or remedy)

    def mask(self, redactor: Redactor) -> None:
        self._found = redactor.data(self._found)

    def worst_first(self) -> list[Record]:
        return sorted(self._found, key=lambda finding: _ORDER.index(finding["severity"]))
