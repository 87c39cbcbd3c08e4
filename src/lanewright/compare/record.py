"""Build a run's record as the canary goes, with secrets masked."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from lanewright.checks.check import Check
from lanewright.checks.probes.base import Sample
from lanewright.checks.probes.speed import Gain
from lanewright.checks.proofs import Proof
from lanewright.compare.change import changes
from lanewright.compare.plan import Plan
from lanewright.compare.twins import SIDES, Side
from lanewright.progress import Progress
from lanewright.redact import Redactor, masked_env
from lanewright.servers.launch.launch import Launch
from lanewright.stats.rules import Verdict, overall
from lanewright.store.runs import Record, Recording, public

_SHOWN_PORT = 0  # each boot takes a free one
_FIGURES = ("recall_by_depth", "recall_by_kind", "speed_by_depth", "load")


def describe_side(launch: Launch) -> Record:
    """As a run describes each of its sides, and production each revision. Secrets are masked."""
    lane = launch.lane
    settings = launch.redactor.data(lane.model_dump(mode="json") | {"env": masked_env(lane.env)})
    return {"file": str(lane.path.absolute()), "settings": settings, **launch.describe(_SHOWN_PORT)}


def opening_record(launches: Mapping[Side, Launch], plan: Plan, warnings: Sequence[str], redactor: Redactor) -> Record:
    """What is stored before anything boots. The gate is part of it."""
    record: Record = redactor.data(
        {
            "kind": "canary",
            "verdict": None,
            "changes": [asdict(change) for change in changes(*(launches[side] for side in SIDES))],
            "proofs": [],
            "checks": [],
            "gains": [],
            "warnings": warnings,
            "error": None,
            "gate": launches["baseline"].lane.gate.model_dump(mode="json") | {"confidence": 1 - 2 * plan.risk},
            "plan": plan.describe(),
            "series": plan.series,
            "matrix": None,  # made when it is asked for, from all the runs of the series
            "figures": dict.fromkeys(_FIGURES),
            "shape": None,
            "schedule": None,
            "boots": None,
            "timing": None,
            "baseline_proofs": [],
            **{side: describe_side(launch) for side, launch in launches.items()},
        }
    )
    return record | {"_series_key": plan.series_key}


class RecordedProgress(Progress):
    """Passes progress on with secrets masked, and keeps the warnings for the record."""

    def __init__(self, progress: Progress, redactor: Redactor) -> None:
        self._progress, self._redactor = progress, redactor
        self.kept: list[str] = []
        self.recording: Recording | None = None

    def step(self, text: str) -> None:
        self._progress.step(text := self._redactor.text(text))
        if self.recording:
            self.recording.say(text)

    def note(self, text: str) -> None:
        self._progress.note(self._redactor.text(text))

    def warn(self, text: str) -> None:
        if text not in self.kept:
            self.kept.append(text)
            self._progress.warn(self._redactor.text(text))


class Recorder:
    def __init__(self, recording: Recording, redactor: Redactor) -> None:
        self._recording = recording
        self._redactor = redactor
        self.checks: dict[str, Check] = {}
        self.proven: set[Side] = set()
        self.figures: dict[str, dict[Side, Any]] = {}
        self._gains: list[Gain] = []

    @property
    def verdict(self) -> Verdict:
        return overall(check.verdict for check in self.checks.values())

    def fields(self, **fields: Any) -> None:
        self._recording.update(self._redactor.data(fields))

    def check(self, check: Check) -> None:
        self.checks[check.name] = check
        self.fields(checks=[asdict(each) for each in self.checks.values()])

    def prove(self, side: Side, proofs: list[Proof]) -> None:
        self.proven.add(side)
        self.fields(**{"proofs" if side == "candidate" else "baseline_proofs": [asdict(proof) for proof in proofs]})

    def gain(self, gains: Sequence[Gain]) -> None:
        self._gains += gains
        self.fields(gains=[asdict(gain) for gain in self._gains])

    def figure(self, name: str, side: Side, data: Any) -> None:
        self.figures.setdefault(name, {})[side] = data
        self.fields(figures=dict.fromkeys(_FIGURES) | self.figures)

    def sample(self, probe: str, trial: int, side: Side, sample: Sample) -> None:
        self._recording.add_sample(probe, trial, side, self._redactor.data(public(sample)))
