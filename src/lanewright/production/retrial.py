"""A new canary that measures what an earlier run did."""

from __future__ import annotations

from pathlib import Path

from lanewright.checks.plan import Plan
from lanewright.compare import canary
from lanewright.compare.run import Run
from lanewright.lane import Lane
from lanewright.progress import Progress
from lanewright.workloads.material import read_material
from lanewright.workloads.replay import read_request_log


def canary_as(run: Run, baseline: Lane, candidate: Lane, progress: Progress) -> Run:
    """Run a canary with an earlier run's options. The user's files are read again from where they were."""
    asked = run.plan
    plan = Plan(
        asked.quick,
        asked.time_limit_seconds,
        read_material([Path(each["file"]) for each in asked.material]) if asked.material else None,
        asked.max_input_tokens,
        asked.recall_style,
        read_request_log(Path(asked.workload["file"])) if asked.workload else None,
        asked.load,
    )
    return canary.run_canary(baseline, candidate, progress, plan)
