"""A new canary that measures what an earlier run did."""

from __future__ import annotations

from lanewright.compare import canary
from lanewright.compare.run import Run
from lanewright.lane import Lane
from lanewright.progress import Progress


def canary_as(run: Run, baseline: Lane, candidate: Lane, progress: Progress) -> Run:
    return canary.run_canary(baseline, candidate, progress, canary.plan_of(run))
