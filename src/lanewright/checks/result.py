"""What a check found."""

from __future__ import annotations

from dataclasses import dataclass

from lanewright.stats.rules import Verdict

UNKNOWN = "unknown: "  # opens the summary of a skipped check that could not see what it judges
REPAIR_BASELINE = "repair the lane first: `lanewright runs last --log baseline` has its log"
ALLOW_LOGPROBS = (
    "have the engine give 20 log-probabilities a token on /v1/completions; "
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
