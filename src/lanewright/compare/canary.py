"""A canary: a lane against a change to it. Its run can be promoted."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

from lanewright.checks.plan import Plan
from lanewright.checks.table import comparison_checks
from lanewright.compare.change import changes, refuse_idle_changes
from lanewright.compare.loop import compare
from lanewright.compare.recorder import RecordedProgress
from lanewright.compare.run import Run
from lanewright.compare.single import take_snapshot
from lanewright.compare.targets import side_of
from lanewright.config.diff import changes_text, diff
from lanewright.errors import LanewrightError
from lanewright.lane import Lane
from lanewright.progress import Progress
from lanewright.servers.launch.launch import Launch, lane_redactor
from lanewright.servers.launch.prepare import check_lane
from lanewright.servers.single_server import prepared
from lanewright.servers.snapshot import Recorded
from lanewright.servers.url import Endpoint
from lanewright.workloads.material import read_material
from lanewright.workloads.replay import read_again


@dataclass(frozen=True)
class PreparedCanary:
    """Both sides' launches, with everything fetched."""

    baseline: Launch
    candidate: Launch
    progress: RecordedProgress  # with the warnings that preparing them gave


def run_canary(
    baseline: Lane,
    candidate: Lane,
    progress: Progress,
    plan: Plan | None = None,
    measured: Recorded | Endpoint | None = None,
) -> Run:
    """Compare two lanes. `measured` is a snapshot of the baseline, or its running server, which spares its twin."""
    plan = plan or Plan()
    if measured:
        plan.refuse_own_text()
    sides = prepare_canary(baseline, candidate, plan, progress)
    if isinstance(measured, Endpoint):
        sides.progress.note(f"measuring the baseline at {measured.url}, before anything is stopped")
        measured = Recorded(take_snapshot(measured, replace(plan, gate=baseline.gate), sides.progress)[0])
    if measured:
        _check_stands_for(measured, sides.baseline, sides.progress)
    first = replace(measured, launch=sides.baseline) if measured else sides.baseline
    return compare(first, sides.candidate, comparison_checks(plan), plan, sides.progress, kind="canary")


def plan_of(run: Run) -> Plan:
    """Return an earlier run's options, to measure the same again. The user's files are read from where they were."""
    asked = run.plan
    return Plan(
        asked.quick,
        asked.time_limit_seconds,
        read_material([Path(each["file"]) for each in asked.material]) if asked.material else None,
        asked.max_input_tokens,
        asked.recall_style,
        read_again(asked.workload) if asked.workload else None,
        asked.load,
        arrivals=asked.arrivals,
    )


def checked_candidate(baseline: Lane, candidate: Lane) -> Lane:
    """Return the candidate with the baseline's gate and twin sections. Raise for a bad change before any download."""
    candidate = candidate.model_copy(update={"gate": baseline.gate, "twin": baseline.twin})
    check_lane(baseline)
    check_lane(candidate)
    refuse_idle_changes(baseline, candidate)
    return candidate


def prepare_canary(baseline: Lane, candidate: Lane, plan: Plan, progress: Progress) -> PreparedCanary:
    progress = RecordedProgress(progress, lane_redactor(baseline, candidate))
    for section in {"gate", "twin"} & candidate.model_fields_set:
        if getattr(candidate, section) != getattr(baseline, section):
            progress.warn(f"{candidate.where(section)}: this {section} section is not used; the baseline's is")
    candidate = checked_candidate(baseline, candidate)
    plan.refuse_short_material(baseline.knobs.get("max_context"), candidate.knobs.get("max_context"))
    first = prepared(baseline, progress)
    second = prepared(candidate, progress, beside=first)
    for label in dict.fromkeys((first.build.label, second.build.label)):
        progress.note(f"engine: {label}")
    return PreparedCanary(first, second, progress)


def _check_stands_for(recorded: Recorded, launch: Launch, progress: Progress) -> None:
    """Raise if a snapshot is known to be of another lane, since the run would promote a change that it never tried."""
    then, now = recorded.snapshot.side, side_of(launch)
    if then.settings is None:
        shown = {name: then.shown[name] for name in launch.lane.knobs if name in then.shown}
        differences = changes_text(diff(shown, {name: launch.knobs.get(name) for name in shown}))
        doubt = (
            f"it differs from the lane file in {differences}" if differences else "that cannot be checked from outside"
        )
        progress.warn(f"{then.url} is taken to run this lane as its file has it; {doubt}")
        return
    digests = [{"build": side.build.digest, **side.knob_digests} for side in (then, now)]
    if differences := changes_text(changes(then, now) or diff(*digests)):
        raise LanewrightError(
            f"the snapshot is not of this lane as it is now ({differences})",
            where=str(recorded.path),
            remedy="take a new one, or use `lanewright compare SNAPSHOT LANE.yaml`",
        )
