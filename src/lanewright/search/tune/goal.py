"""What the user tunes for, and the requests that measure it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median

from lanewright.checks.load.sweep import BurstCheck
from lanewright.checks.plan import LoadPlan, Plan
from lanewright.checks.replay.speed import ReplaySpeedCheck
from lanewright.checks.timing import TimedCheck
from lanewright.checks.turn import TurnCheck
from lanewright.compare.tuning import Speeds
from lanewright.engines.tuning import GoalName
from lanewright.stats.spread import spread
from lanewright.workloads.workload import Sample


@dataclass(frozen=True)
class Goal:
    """The options of a search."""

    name: GoalName = "latency"
    users: int = 1  # requests at once
    max_ttft: float | None = None  # seconds
    max_tpot: float | None = None
    pins: tuple[str, ...] = ()
    tries: tuple[str, ...] = ()  # each as --matrix takes it
    lossless: bool = False
    seed: int = 0

    def timing(self, plan: Plan) -> TimedCheck:
        """Return the check of a canary whose time this goal is about."""
        if self.name == "throughput":
            return BurstCheck(LoadPlan(concurrency=(self.users,)))
        return ReplaySpeedCheck(plan.workload) if plan.workload else TurnCheck()

    def breaches(self, speeds: Speeds) -> dict[str, float]:
        """Describe each limit that these speeds break, with the factor by which they do."""
        found = {}
        for name, value, limit in (("TTFT", speeds.ttft, self.max_ttft), ("TPOT", speeds.tpot, self.max_tpot)):
            if limit and value is None:
                found[f"its {name} could not be measured"] = 2.0
            elif limit and value and value > limit:
                found[f"its {name} is {value:.3g} s, over the limit of {limit:g} s"] = value / limit
        return found


def seconds_of(sample: Sample) -> float | None:
    """Return the time of a turn or a burst, or the mean over a sample of the user's requests."""
    times = [
        each["seconds"]
        for each in ([sample] if "seconds" in sample else sample.get("replies", ()))
        if "seconds" in each
    ]
    return fmean(times) if times else None


def speeds_of(samples: Sequence[Sample], seconds: float) -> Speeds:
    """Sum up trials. Each counts with the 90th percentile of its requests, and the middle trial stands for all."""

    def typical(values: Sequence[Sequence[float | None]]) -> float | None:
        slow = [found["p90"] for each in values if (found := spread(each))]
        return median(slow) if slow else None

    def per_token(sample: Sample, part: str) -> float | None:
        return sample[f"{part}_seconds"] / sample[f"{part}_tokens"] if sample.get(f"{part}_seconds") else None

    trials = [sample.get("replies", [sample]) for sample in samples]
    return Speeds(
        seconds=seconds,
        ttft=typical([[each.get("first_token_seconds") for each in replies] for replies in trials]),
        tpot=typical(
            [[each.get("per_token_seconds") or per_token(each, "decode") for each in replies] for replies in trials]
        ),
        prefill=typical([[per_token(sample, "prefill")] for sample in samples]),
    )
