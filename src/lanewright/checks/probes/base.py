"""What the paired probes have in common."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from lanewright.lane import Gate
from lanewright.servers.server import Target
from lanewright.stats.intervals import Interval
from lanewright.stats.rules import Rule, Verdict

# A sample with a "fault" cannot be compared; measure/paired.py says when that skips the check, and when it fails it.
# With no baseline, it is a failure only if marked "broken"; otherwise the server may just lack what the probe needs.
# A field whose name starts with an underscore holds the user's own text, and is never stored.
Sample = dict[str, Any]
Trial = Callable[[Target], Awaitable[Sample]]

# Room that a prompt of the full depth leaves for cues and replies.
HEADROOM = 64


@dataclass(frozen=True)
class Shape:
    """Sizes in tokens, fixed before the first sample and the same on both sides."""

    depth: int
    prefix_tokens: int
    new_tokens: int
    output_tokens: int
    recall_depth: int = 0
    prefix_spread: int = 0  # a turn's prefix is up to this much longer than prefix_tokens

    def prefix_of(self, trial: int) -> int:
        """Return the prefix length for a timed trial.

        A prefix cache keeps only whole blocks, so at any one length a side may prefill nothing again, or most of a
        block. Reversing the bits of the trial's number spreads each four or eight trials evenly over a block.
        """
        fraction = int(f"{trial % 256:08b}"[::-1], 2) / 256
        return self.prefix_tokens + int(fraction * self.prefix_spread)

    def describe(self) -> dict[str, int | None]:
        turn = {name: getattr(self, name) for name in ("prefix_tokens", "new_tokens", "output_tokens")}
        return {"depth_tokens": self.depth, "recall_depth_tokens": self.recall_depth or None, **turn}


@dataclass(frozen=True)
class Probe:
    name: str
    # Builds the numbered trial once, with any running twin as the ruler; both sides then run that same trial.
    trial: Callable[[Target, Shape, int], Awaitable[Trial]]
    timed: bool = field(default=False, kw_only=True)


@dataclass(frozen=True)
class GatedProbe(Probe):
    rule: Rule
    setting: str  # of the gate, which holds its margin
    losses: Callable[[Sample, Sample], list[float]]  # from the baseline's sample and the candidate's
    describe: Callable[[Interval, float, Sequence[Sample], Sequence[Sample]], str]
    too_hard: Callable[[Sequence[Sample]], str | None] = lambda _: None  # asked of the baseline's first samples
    rule_in_turns: Rule | None = None  # where twins that take turns need another
    lost: Callable[[Sample, Sample], str | None] = lambda *_: None  # a pair's fault that no margin allows
    # A verdict on some part of the samples, with its reason, where the whole would hide it. From the margin and risk.
    worst_part: Callable[[Sequence[Sample], Sequence[Sample], float, float], tuple[Verdict, str] | None] = lambda *_: (
        None
    )
    # Set if the user asked for the probe: a baseline that cannot do it leaves the verdict open, with this remedy.
    if_impossible: str | None = None
    needs_same_model: bool = False  # otherwise it is only reported

    def margin(self, gate: Gate) -> float:
        return float(getattr(gate, self.setting))


def first_fault(samples: Sequence[Sample]) -> str | None:
    return next((sample["fault"] for sample in samples if "fault" in sample), None)
