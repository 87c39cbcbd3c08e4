"""A new canary that measures what an earlier run did."""

from __future__ import annotations

from pathlib import Path

from lanewright.checks.extras import Extras
from lanewright.checks.load.sweep import LoadPlan
from lanewright.checks.probes.recall import RecallPlan
from lanewright.compare import loop
from lanewright.compare.plan import Plan
from lanewright.lane import Lane
from lanewright.progress import Progress
from lanewright.store.runs import Record
from lanewright.workloads.material import read_life
from lanewright.workloads.replay import read_workload


def canary_as(run: Record, baseline: Lane, candidate: Lane, progress: Progress) -> Record:
    return loop.run_canary(baseline, candidate, progress, _plan(run["plan"]))


def _plan(recorded: Record) -> Plan:
    """A run holds no text of the user's, so the files are read again from where they were."""
    material, workload, load = (recorded[key] for key in ("material", "workload", "load"))
    life = read_life([Path(each["file"]) for each in material]) if material else None
    recall = RecallPlan(life, recorded["max_input_tokens"], recorded["recall_style"])
    sweep = None
    if load:
        rates = None if load["rates"] is None else tuple(load["rates"])
        sweep = LoadPlan(tuple(load["concurrency"]), rates, load["requests"])
    extras = Extras(recall, read_workload(Path(workload["file"])) if workload else None, sweep)
    return Plan(recorded["quick"], extras, recorded["time_limit_seconds"])
