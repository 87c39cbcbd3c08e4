"""A run: the typed record from which the JSON, its schema and every report come.

Each field has a default, so that runs stored by earlier releases load too. The store's version covers this format.
"""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from lanewright.checks.plan import LoadPlan, Part
from lanewright.checks.result import Estimate, Gain, Quality, Replay, Replies, Result
from lanewright.compare.tuning import Tuning
from lanewright.config.diff import Change
from lanewright.errors import LanewrightError
from lanewright.servers.proofs import Proof
from lanewright.servers.side import Side
from lanewright.stats.rules import Verdict
from lanewright.workloads.workload import Sizes

RunKind = Literal["canary", "compare", "snapshot", "bench", "audit", "adapter", "tune", "trial"]
_NO_PASS = ("fail", "inconclusive")
_FIGURES = ("recall_by_depth", "recall_by_kind", "speed_by_depth", "load")


class RunOptions(BaseModel):
    """What the user asked for. Files are given by their names and digests, never their text."""

    quick: bool = False
    only: Part | None = None
    checks: list[str] = []  # if a search ran only these
    time_limit_seconds: int | float | None = None
    material: list[dict[str, str]] = []
    max_input_tokens: int | None = None
    recall_style: Literal["completion", "question"] = "completion"
    workload: dict[str, Any] | None = None
    arrivals: float | None = None
    load: LoadPlan | None = None


class SeriesPlace(BaseModel):
    """A run's place among several that share a baseline."""

    kind: str
    id: str
    cell: int
    cells: int
    set: list[str]  # its changes as --set takes them, or the candidate's name


class Timing(BaseModel):
    """Where a run's time went."""

    wall_seconds: float
    engine_seconds: float  # spent booting and answering
    boot_seconds: float = 0


class SeriesRow(BaseModel):
    """One candidate of a series, in brief."""

    set: list[str]
    run: str
    verdict: Verdict | None
    error: str | None
    decided_by: list[str]
    slowdown: Estimate | None
    distance: Estimate | None
    recall_drop: Estimate | None
    likelihood_drop: Estimate | None
    kv_memory_gain: float | None
    kl: Estimate | None = None
    perplexity_change: Estimate | None = None
    same_top_token: Estimate | None = None


class QuantRow(BaseModel):
    """One model of several that were compared. The baseline's row has no run."""

    model: str
    run: str | None = None
    verdict: Verdict | None = None
    error: str | None = None
    decided_by: list[str] = []
    size_bytes: int | None = None
    memory_bytes: int | None = None  # the weights and the KV cache
    prefill_tokens_per_second: float | None = None
    decode_tokens_per_second: float | None = None
    kl: Estimate | None = None
    perplexity_change: Estimate | None = None
    same_top_token: Estimate | None = None


class Quants(BaseModel):
    """The baseline and then each candidate, and the smallest model that is shown to be within the budget."""

    rows: list[QuantRow]
    recommended: str | None  # None if no answers were judged


class Interaction(BaseModel):
    """Changes that do something else together than apart."""

    set: list[str]
    kind: Literal["verdict", "speed"]
    summary: str


class Matrix(BaseModel):
    """A matrix's cells, best first."""

    cells: list[SeriesRow]
    interactions: list[Interaction]
    left_out: list[dict[str, Any]] | None = None  # no run is stored of these, so only the command itself knows them


class Run(BaseModel):
    """One comparison, or one server's measurement."""

    id: str = ""
    lane: str = ""  # or a URL's host
    started: str = ""
    state: Literal["running", "finished", "interrupted", "error"] = "running"
    kind: RunKind = "canary"
    verdict: Verdict | None = None
    error: str | None = None
    changes: list[Change] = []
    side_effects: list[Change] = []  # whatever else moved in the engine's settled configuration
    proofs: list[Proof] = []
    baseline_proofs: list[Proof] = []
    checks: list[Result] = []
    quality: Quality = Quality()
    deep_quality: Quality | None = None  # the same measures at the end of the deep prompt
    replies: list[Replies] = []
    replay: Replay | None = None
    gains: list[Gain] = []
    figures: dict[str, dict[str, Any] | None] = dict.fromkeys(_FIGURES)  # each by side
    warnings: list[str] = []
    gate: dict[str, Any] = {}
    plan: RunOptions = RunOptions()
    series: SeriesPlace | None = None
    matrix: Matrix | None = None  # made when it is asked for, from all the runs of the series
    quants: Quants | None = None  # likewise, for a series of models
    tuning: Tuning | None = None  # a tune's own run holds it, and the canary that confirmed it is given it
    shape: Sizes | None = None
    schedule: str | None = None
    boots: int | None = None
    timing: Timing | None = None
    baseline: Side | None = None
    candidate: Side | None = None
    logs: list[str] = []

    @property
    def outcome(self) -> str:
        return self.verdict or self.state

    @property
    def sides(self) -> dict[str, Side]:
        return {role: side for role, side in (("baseline", self.baseline), ("candidate", self.candidate)) if side}

    @property
    def deciding(self) -> list[Result]:
        """The checks that kept it from passing."""
        return [check for check in self.checks if check.verdict == self.verdict and check.verdict in _NO_PASS]

    @property
    def lane_file(self) -> Path:
        """The lane file that a canary tried a change to."""
        assert self.baseline and self.baseline.file
        return Path(self.baseline.file)

    def described(self, role: str) -> dict[str, Any]:
        """Return a side in the form in which production stores a revision."""
        return self.sides[role].model_dump(mode="json")

    def check(self, name: str) -> Result | None:
        return next((check for check in self.checks if check.name == name), None)

    def document(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    def stored(self) -> dict[str, Any]:
        """Return the fields that the store does not keep in columns and tables of its own."""
        return self.model_dump(mode="json", exclude={"id", "lane", "started", "state", "logs"})


class AdapterRun(Run):
    """A voice adapter's gate, with its samples."""

    frozen: dict[str, Any] = {}
    matches: list[dict[str, Any]] = []
    side_by_side: list[dict[str, Any]] = []


def load_run(record: Mapping[str, Any]) -> Run:
    """Read a run as the store, or a Canary's status, holds it."""
    try:
        return (AdapterRun if record.get("kind") == "adapter" else Run).model_validate(record)
    except ValidationError as error:
        first = error.errors()[0]
        what = f"run {record.get('id')} cannot be read ({'.'.join(map(str, first['loc']))}: {first['msg']})"
        raise LanewrightError(what, remedy="upgrade Lanewright if a newer one stored it") from None
