"""What the user asked of one run."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from lanewright.errors import LanewrightError
from lanewright.lane import Gate
from lanewright.stats.rules import RISK, ROUNDS
from lanewright.workloads.material import Material
from lanewright.workloads.needles import Style
from lanewright.workloads.replay import RequestLog

Part = Literal["settings", "serving", "quality", "speed"]


@dataclass(frozen=True)
class LoadPlan:
    """The levels of a load sweep."""

    concurrency: tuple[int, ...] = (1, 2, 4, 8)
    rates: tuple[float, ...] | None = None  # by default, shares of the best throughput that concurrency reached
    requests: int | None = None  # at each level


@dataclass(frozen=True)
class Plan:
    """The options of a run, beyond its two sides."""

    quick: bool = False
    time_limit: float | None = None  # seconds, from the first boot
    material: Material | None = None
    max_input_tokens: int | None = None
    recall_style: Style = "completion"
    workload: RequestLog | None = None
    load: LoadPlan | None = None
    stress: bool = False  # whether a server that Lanewright did not start gets the checks that could crash it
    fresh: bool = False  # whether to take all samples again, though an earlier run has some
    gate: Gate | None = None  # in place of the lane's
    turn: Mapping[str, int] = field(default_factory=dict)  # sizes that replace those of the gate's typical turn
    risk: float = RISK
    rounds: int = ROUNDS
    only: Part | None = None
    default_limit: float | None = None  # seconds; it is derived from the estimate, and holds if there is no time_limit
    for_a_table: bool = False  # a candidate that has failed still gets a round of quality and speed, for its figures
    checks: tuple[str, ...] = ()  # run only these, each by its own name or that of one of its lines
    trades: tuple[str, ...] = ()  # judge the answers as a trade of these settings, even if the change is none
    arrivals: float | None = None  # also replay the workload as it arrived, this many times as fast
    keep_replies: bool = False  # whether the run holds the text of the replies that differ most

    def __post_init__(self) -> None:
        options: dict[str, tuple[object, tuple[Part, ...]]] = {
            "--material": (self.material, ("quality",)),
            "--max-input-tokens": (self.max_input_tokens, ("quality",)),
            "--workload": (self.workload, ("quality", "speed")),
            "--load": (self.load, ("speed",)),
            "--arrivals": (self.arrivals, ("speed",)),
            "--keep-replies": (self.keep_replies, ("quality",)),
        }
        for option, (given, parts) in options.items():
            if self.only and given and self.only not in parts:
                raise LanewrightError(f"--only {self.only} has no use for {option}", remedy="leave out one of the two")
        if not self.workload and (self.arrivals or self.keep_replies):
            option = "--arrivals" if self.arrivals else "--keep-replies"
            raise LanewrightError("this is for your own requests", where=option, remedy="add --workload")
        if self.workload and self.arrivals and len(self.workload.busiest) < 2:
            remedy = 'give each request a "time", or record them with `lanewright serve --record`'
            raise LanewrightError("the workload has no arrival times", where="--arrivals", remedy=remedy)

    @property
    def limit(self) -> float | None:
        return self.time_limit or self.default_limit

    def refuse_short_material(self, *contexts: int | None) -> None:
        """Raise before anything boots, if no tokenizer could make enough tokens of the user's text."""
        wanted = min(filter(None, (*contexts, self.max_input_tokens)), default=0)
        if self.material and (size := len(self.material.text.encode())) < wanted / 2:
            raise self.material.too_short(f"{size:,} bytes", wanted)

    @property
    def own_text_option(self) -> str | None:
        given = {"--workload": self.workload, "--material": self.material, "--load": self.load}
        return next((option for option, value in given.items() if value), None)

    def refuse_own_text(self) -> None:
        """Raise for options that a snapshot cannot serve, since it holds only its own requests."""
        if option := self.own_text_option:
            remedy = "leave it out, or compare two lane files or two URLs"
            raise LanewrightError("this needs both sides to be running", where=option, remedy=remedy)

    def describe(self) -> dict[str, Any]:
        """Describe it for the run's record: files by their names and digests, never their text."""
        return {
            "quick": self.quick,
            "only": self.only,
            "checks": list(self.checks),
            "time_limit_seconds": self.time_limit,
            "material": list(self.material.files) if self.material else [],
            "max_input_tokens": self.max_input_tokens,
            "recall_style": self.recall_style,
            "workload": self.workload.describe() if self.workload else None,
            "arrivals": self.arrivals,
            "load": asdict(self.load) if self.load else None,
        }
