"""Write a run to the store as it goes, with secrets masked, so that a killed run keeps what it measured."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from lanewright.checks.result import Gain, Result
from lanewright.compare.run import Run
from lanewright.progress import Progress
from lanewright.redact import Redactor
from lanewright.store.runs import Recording, public
from lanewright.workloads.workload import Sample


class RecordedProgress(Progress):
    """Passes progress on with secrets masked, and keeps the warnings for the run."""

    def __init__(self, progress: Progress, redactor: Redactor) -> None:
        self._progress, self._redactor = progress, redactor
        self.warnings: list[str] = [*progress.warnings] if isinstance(progress, RecordedProgress) else []
        self.recording: Recording | None = None

    def step(self, text: str) -> None:
        self._progress.step(text := self._redactor.text(text))
        if self.recording:
            self.recording.say(text)

    def note(self, text: str) -> None:
        self._progress.note(self._redactor.text(text))

    def warn(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)
            self._progress.warn(self._redactor.text(text))


class Recorder:
    """Holds the run in progress."""

    def __init__(self, run: Run, recording: Recording, redactor: Redactor) -> None:
        self.run, self.recording, self._redactor = run, recording, redactor

    @property
    def has_failed(self) -> bool:
        return any(check.verdict == "fail" for check in self.run.checks)

    def update(self, **fields: Any) -> None:
        self.run = self.run.model_copy(update=fields)
        self.recording.update(self._redactor.data(self.run.model_dump(mode="json", include=set(fields))))

    def note(self, **notes: Any) -> None:
        """Store something for later runs to read, which is no part of this one's JSON."""
        self.recording.update({f"_{name}": value for name, value in notes.items()})

    def results(self, results: Iterable[Result], **fields: Any) -> None:
        """Add results, or replace earlier ones of their names, and set any other fields in the same write."""
        checks = list({each.name: each for each in (*self.run.checks, *results)}.values())
        if fields or checks != self.run.checks:
            self.update(checks=checks, **fields)

    def result(self, result: Result) -> None:
        self.results([result])

    def gains(self, gains: Iterable[Gain]) -> None:
        if gains := list(gains):
            self.update(gains=[*self.run.gains, *gains])

    def figures(self, role: str, figures: Mapping[str, Any]) -> None:
        """Add one side's figures. A list extends the one that an earlier check gave."""
        for name, data in figures.items():
            sides = self.run.figures.get(name) or {}
            whole = [*sides.get(role, ()), *data] if isinstance(data, list) else data
            self.update(figures=self.run.figures | {name: sides | {role: whole}})

    def sample(self, check: str, trial: int, role: str, sample: Sample) -> None:
        self.recording.add_sample(check, trial, role, self._redactor.data(public(sample)))
