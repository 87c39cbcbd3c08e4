"""Build the result of a command that changes a lane. Promotions, rollbacks and adapter loads share one shape."""

from __future__ import annotations

from lanewright.progress import Progress
from lanewright.store.runs import Record


def change_result(lane: str, action: str, previous: int, revision: int, **known: object) -> Record:
    """Return a result with every key present, for one machine or a cluster."""
    result = {"lane": lane, "action": action, "outcome": "unchanged", "previous_revision": previous}
    result |= {"revision": revision, "run": None, "reason": None, "changes": [], "cause": None}
    return result | {"serving": False, "requests_cut": 0, "proofs": [], "warnings": []} | known


class WarningCollector(Progress):
    """Passes progress on, and keeps the warnings for the result."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self.warnings: list[str] = []

    def step(self, text: str) -> None:
        self._progress.step(text)

    def note(self, text: str) -> None:
        self._progress.note(text)

    def warn(self, text: str) -> None:
        self.warnings.append(text)
        self._progress.warn(text)
