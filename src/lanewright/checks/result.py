"""What a check found."""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass
from typing import Any, Literal

from lanewright.stats.intervals import Interval
from lanewright.stats.rules import Verdict

UNKNOWN = "unknown: "  # opens the summary of a skipped check that could not see what it judges
REPAIR_BASELINE = "repair the lane first: `lanewright runs last --log baseline` has its log"
SPEEDS = ("prefill", "decode", "typical_turn")  # the times that a turn's trials give
ALLOW_LOGPROBS = (
    "have the engine give 20 log-probabilities a token; "
    "in vLLM, leave --max-logprobs and --logprobs-mode at their defaults"
)


@dataclass(frozen=True)
class Result:
    """One line of a verdict."""

    name: str
    verdict: Verdict
    summary: str
    evidence: str | None = None
    remedy: str | None = None
    # Sampled checks only. Each is a loss, in the margin's own unit.
    estimate: float | None = None
    low: float | None = None
    high: float | None = None
    margin: float | None = None
    samples: int | None = None


@dataclass(frozen=True)
class Gain:
    """A difference that is shown and not judged."""

    name: str
    unit: str
    baseline: float
    candidate: float
    ratio: float  # above 1 where the candidate is better
    low: float
    high: float


@dataclass(frozen=True)
class Estimate:
    """A measured value with its 95% interval. An end is None while there are too few samples to give one."""

    estimate: float
    low: float | None
    high: float | None


def estimate_of(found: Interval | None) -> Estimate | None:
    if found is None:
        return None
    return Estimate(found.estimate, *(end if math.isfinite(end) else None for end in (found.low, found.high)))


def ends_of(found: Interval | None) -> dict[str, Any]:
    """Return a Result's `estimate`, `low` and `high`."""
    return asdict(estimate) if (estimate := estimate_of(found)) else {}


Label = Literal["same", "different", "worse", "better", "unknown"]


@dataclass(frozen=True)
class Quality:
    """How the candidate's answers compare with the baseline's."""

    label: Label = "unknown"
    kl: Estimate | None = None  # nats a token
    perplexity_change: Estimate | None = None  # as a fraction
    same_top_token: Estimate | None = None  # as a fraction
    distance: Estimate | None = None  # total variation
    positions: int = 0
    trades: tuple[str, ...] = ()  # the settings that make the change a trade; with none, the output should not alter
    control_kl: Estimate | None = None  # the baseline against itself, where the verdict depended on that


@dataclass(frozen=True)
class Replies:
    """What each side said to one question."""

    question: str
    baseline: str
    candidate: str


@dataclass(frozen=True)
class Differing:
    """One of the user's requests to which the sides reply differently."""

    where: str
    route: str
    change: str  # worse, better, other calls or other text
    baseline: str  # what came of it, such as "a call, 31 tokens"
    candidate: str
    text: Replies | None = None  # only with --keep-replies


@dataclass(frozen=True)
class Score:
    """How many replies on each side hold the answer that the user expects."""

    of: int
    baseline: int
    candidate: int
    label: Label  # unknown while the difference could be chance


@dataclass(frozen=True)
class Replay:
    """How the whole replies to the user's requests compare."""

    replies: int
    same: int
    worse: int
    better: int
    with_calls: int  # on either side
    same_calls: int
    expected: Score | None
    differing: tuple[Differing, ...]  # those that differ most
