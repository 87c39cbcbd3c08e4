"""Compare a promoted revision's outcomes with those of the revision before it. No I/O."""

from __future__ import annotations

import math
from collections.abc import Iterator
from statistics import median
from typing import TYPE_CHECKING, Literal, NamedTuple

import msgspec

from lanewright.compare.report.words import counted
from lanewright.stats.rates import Counts, Rise, Tally, crashes_more, remember

if TYPE_CHECKING:  # `status` has no use for what it imports
    from lanewright.production.probation.outcome import Outcome

LEAST_REQUESTS = 300  # before a probation ends, however long that takes, up to:
LONGEST_DAYS = 30
_RISK = 0.001  # of a false finding by one signal. With the crashes, those that roll back add up to 1%.
_SLOWDOWN_NOISE = 1.25  # allowed on top of the lane's own gate.slowdown
_TIMES_KEPT, _LEAST_TIMES, _MOST_KINDS = 9, 5, 600


class Signal(NamedTuple):
    """One kind of fault."""

    words: str
    is_harm: bool  # or it only raises an alarm
    ceiling: float | None = None  # the rate allowed for requests unlike any that the earlier revision had
    risk: float = _RISK


SIGNALS = {
    "errors": Signal("requests failed", True, 0.1),
    "empty": Signal("replies were empty", True, 0.3),
    "cut_off": Signal("replies were cut off", True),
    "tool_calls": Signal("tool calls were broken", True, 0.5, 5 * _RISK),
    "json": Signal("JSON replies were invalid", True, 0.5),
    "refusals": Signal("requests were refused", False),  # which a client's own mistake causes too
    "cache": Signal("later turns missed the prefix cache", False),
    # Half of the earlier times were over their median, so the ceiling is exact.
    "ttft": Signal("requests had a TTFT", False, 0.5),
    "tpot": Signal("requests had a TPOT", False, 0.5),
    "latency": Signal("requests without a stream had a latency", False, 0.5),
}
_ENGINE_FAULTS = ("errors", "empty")  # harm even with nothing to compare with; a model may always have had the others
_TIMER_NOISE = {"ttft": 0.02, "tpot": 0.001, "latency": 0.02}  # in seconds


class Experience(msgspec.Struct):
    """How one revision has done."""

    requests: int = 0
    crashes: int = 0
    context: int | None = None
    longest_served: int = 0  # in bytes
    counts: dict[str, Counts] = {}
    times: dict[str, list[float]] = {}  # the latest, for each signal and kind of request

    def add(self, outcome: Outcome, continues: bool) -> None:
        self.requests += 1
        if not any(outcome.faults.values()):
            self.longest_served = max(self.longest_served, outcome.size)
        for signal, is_fault in _faults(outcome, continues).items():
            remember(self.counts.setdefault(signal, {}), outcome.size.bit_length(), is_fault)
        for _, kind, seconds in _times(outcome, continues):
            self.times[kind] = [*self.times.pop(kind, [])[1 - _TIMES_KEPT :], round(seconds, 5)]
            if len(self.times) > _MOST_KINDS:
                del self.times[next(iter(self.times))]


def _faults(outcome: Outcome, continues: bool) -> dict[str, bool]:
    return outcome.faults | ({"cache": not outcome.is_cached} if continues and outcome.is_cached is not None else {})


def _times(outcome: Outcome, continues: bool) -> Iterator[tuple[str, str, float]]:
    """Yield each time with its kind: the work and the load that it may fairly be compared at."""

    def step(amount: int | None) -> int | None:
        return None if amount is None else int(2 * math.log2(amount + 8))  # each is 41% longer than the last

    prefill, load = (step(outcome.size), step(outcome.new_tokens), continues), outcome.beside.bit_length()
    kinds = {"ttft": prefill, "tpot": (outcome.size.bit_length(),), "latency": (*prefill, step(outcome.output_tokens))}
    for signal, seconds in outcome.seconds.items():
        yield signal, " ".join(map(str, (signal, load, *kinds[signal]))), seconds


class Finding(msgspec.Struct):
    """Something that got worse, with its evidence."""

    signal: str
    is_harm: bool
    evidence: str


# `harmed` is harm that has not been rolled back: not yet, or because that failed or is turned off.
State = Literal["watching", "alarm", "passed", "harmed", "rolled_back"]


class Probation(msgspec.Struct):
    """One promoted revision, held against the one that it replaced."""

    revision: int
    against: int
    started: float  # Unix time
    earlier: Experience
    slowdown: float  # that its canary allowed
    state: State = "watching"
    has_ended: bool = False
    requests: int = 0
    crashes: int = 0
    too_long: int = 0  # prompts that the earlier revision had room for
    probes: int = 0  # rounds of them
    tallies: dict[str, Tally] = {}
    findings: list[Finding] = []

    def add(self, outcome: Outcome, continues: bool, context: int | None) -> None:
        self.requests += 1
        faults = _faults(outcome, continues)
        has_shrunk = bool(context and self.earlier.context and context < self.earlier.context)
        if outcome.is_too_long and has_shrunk and outcome.size <= self.earlier.longest_served:
            faults |= {"errors": True, "refusals": False}
            self.too_long += 1
        for signal, is_fault in faults.items():
            self._count(signal, outcome.size.bit_length(), is_fault)
        for signal, kind, seconds in _times(outcome, continues):
            if len(before := self.earlier.times.get(kind, ())) >= _LEAST_TIMES:
                self._count(signal, 0, seconds > median(before) * self._slowest + _TIMER_NOISE[signal])

    @property
    def _slowest(self) -> float:
        return (1 + self.slowdown) * _SLOWDOWN_NOISE

    def _count(self, name: str, length: int, is_fault: bool) -> None:
        tally, signal = self.tallies.setdefault(name, Tally()), SIGNALS[name]
        tally.add(length, is_fault)
        if is_fault and (rise := tally.rise(self.earlier.counts.get(name, {}), signal.ceiling, signal.risk)):
            is_harm = signal.is_harm and (rise.earlier_rate is not None or name in _ENGINE_FAULTS)
            self.find(Finding(name, is_harm, self._evidence(name, rise)))

    def _evidence(self, name: str, rise: Rise) -> str:
        seen, earlier = f"{rise.faults} of {rise.requests} {SIGNALS[name].words}", f"revision {self.against}"
        if name == "errors" and self.too_long:
            seen += f" ({self.too_long} no longer fit the context)"
        if name in _TIMER_NOISE:
            return f"{seen} more than {self._slowest - 1:.0%} above {earlier}'s median for like prompts"
        if rise.earlier_rate is None:
            return f"{seen}; {earlier} had no such requests to compare with"
        return f"{seen}, against {rise.earlier_rate:.1%} on {earlier} at like prompt lengths"

    def add_crash(self) -> None:
        self.crashes += 1
        earlier = self.earlier
        if crashes_more(self.crashes, self.requests, earlier.crashes, earlier.requests, _RISK):
            evidence = (
                f"the engine died {self.crashes} times in {counted(self.requests, 'request')}, "
                f"against {earlier.crashes} in {earlier.requests:,} on revision {self.against}"
            )
            self.find(Finding("crashes", True, evidence))

    def find(self, finding: Finding) -> None:
        """Keep a finding, unless it has been made before."""
        if not any((each.signal, each.is_harm) == (finding.signal, finding.is_harm) for each in self.findings):
            self.findings.append(finding)

    def has_run_its_course(self, now: float, hours: float) -> bool:
        age = (now - self.started) / 3600
        return age >= hours and (self.requests >= LEAST_REQUESTS or age >= LONGEST_DAYS * 24)

    @property
    def summary(self) -> str:
        found = "; ".join(finding.evidence for finding in sorted(self.findings, key=lambda each: not each.is_harm))
        seen = counted(self.requests, "request") + f" and {counted(self.probes, 'round')} of probes" * bool(self.probes)
        return found or f"nothing is worse than on revision {self.against} in {seen}"
