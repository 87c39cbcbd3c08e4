"""From a probe's samples of both sides to its check. No I/O."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lanewright.checks.check import Check
from lanewright.checks.probes.base import GatedProbe, Sample, first_fault
from lanewright.stats.rules import Rule, judge


def judge_pairs(
    probe: GatedProbe,
    pairs: Sequence[tuple[Sample, Sample]],
    rule: Rule,
    margin: float,
    risk: float,
    *,
    first_look: bool = True,
    same_model: bool = True,
) -> Check:
    """A baseline that slips now and then costs those pairs, and excuses only a candidate that does the same."""
    done = [pair for pair in pairs if "fault" not in pair[0]]
    if first_look and len(done) < len(pairs) / 2:
        summary = f"the baseline {first_fault([before for before, _ in pairs])}"
        if probe.timed and any(after.get("broken") for _, after in pairs):
            return Check(probe.name, "inconclusive", f"{summary}, and the candidate is broken too")
        return Check(probe.name, "skipped", summary)
    sound = [pair for pair in done if "fault" not in pair[1]]
    excused = len(done) < len(pairs) and len(sound) > len(done) / 2
    baseline, candidate = [before for before, _ in sound], [after for _, after in sound]
    fault = None if excused else first_fault([after for _, after in done])
    if reason := fault or next(filter(None, map(probe.lost, baseline, candidate)), None):
        return Check(probe.name, "fail", f"the candidate {reason}")
    if first_look and (reason := probe.too_hard(baseline)):
        return Check(probe.name, "skipped", f"the baseline {reason}")

    only_reported = probe.needs_same_model and not same_model
    losses = [loss for pair in sound for loss in probe.losses(*pair)]
    if not losses:
        unpaired = "no sample of one side could be paired with the other's"
        return Check(probe.name, "skipped" if only_reported else "inconclusive", unpaired)
    found = rule.interval(losses, margin, risk)
    verdict, summary = judge(found, margin), probe.describe(found, margin, baseline, candidate)
    if verdict != "fail" and (part := probe.worst_part(baseline, candidate, margin, risk)):
        verdict, summary = part[0], f"{part[1]}; over all, {summary}"
    if only_reported:
        verdict, summary = "skipped", f"the model changes, so this is only reported: {summary}"
    if len(sound) < len(pairs):
        summary += f"; {len(pairs) - len(sound)} left out, since at times the baseline "
        summary += str(first_fault([before for before, _ in pairs]))
    low, high = (end if math.isfinite(end) else None for end in (found.low, found.high))
    return Check(probe.name, verdict, summary, None, None, found.estimate, low, high, margin, len(losses))
