"""The canary: prepare both sides, hold the device, take the steps, and keep the record."""

from __future__ import annotations

import asyncio
import time
from dataclasses import dataclass

from lanewright import paths
from lanewright.compare import cost
from lanewright.compare.change import refuse_idle_changes
from lanewright.compare.failure import BaselineError
from lanewright.compare.plan import Plan
from lanewright.compare.record import RecordedProgress, Recorder, opening_record
from lanewright.compare.stage import Stage, reserved_stage
from lanewright.compare.steps import Steps
from lanewright.compare.twins import SIDES, Runtime, Side, Twins
from lanewright.errors import LanewrightError
from lanewright.lane import Lane
from lanewright.progress import Progress
from lanewright.servers.launch.launch import Launch, lane_redactor
from lanewright.servers.launch.prepare import check_lane, prepare_launch
from lanewright.store.runs import Record, Store, open_store

_ROOM_FOR_A_RUN = 32_000_000


@dataclass(frozen=True)
class Sides:
    launches: dict[Side, Launch]
    progress: RecordedProgress  # with the warnings that preparing them gave

    @property
    def lanes(self) -> list[Lane]:
        return [launch.lane for launch in self.launches.values()]


def run_canary(baseline: Lane, candidate: Lane, progress: Progress, plan: Plan | None = None) -> Record:
    """Both sides are judged by the baseline's gate, and placed by its twin section."""
    started, plan = time.monotonic(), plan or Plan()
    sides = prepare_sides(baseline, candidate, plan, progress)
    with open_store(paths.home()) as store, reserved_stage(sides.lanes, sides.progress) as stage:
        for line in cost.estimate(baseline, [plan], store):
            sides.progress.note(line)
        return run_prepared(sides, plan, stage, store, started)


def checked_lanes(baseline: Lane, candidate: Lane) -> tuple[Lane, Lane]:
    """Raises for whatever is wrong with the change before anything is downloaded."""
    lanes = baseline, candidate.model_copy(update={"gate": baseline.gate, "twin": baseline.twin})
    for lane in lanes:
        check_lane(lane)
    refuse_idle_changes(*lanes)
    return lanes


def prepare_sides(baseline: Lane, candidate: Lane, plan: Plan, progress: Progress) -> Sides:
    progress = RecordedProgress(progress, lane_redactor(baseline, candidate))
    for section in {"gate", "twin"} & candidate.model_fields_set:
        if getattr(candidate, section) != getattr(baseline, section):
            progress.warn(f"{candidate.where(section)}: this {section} section is not used; the baseline's is")
    lanes = checked_lanes(baseline, candidate)
    plan.extras.recall.refuse_if_short(*(lane.knobs.get("max_context") for lane in lanes))
    paths.require_space(paths.home(), _ROOM_FOR_A_RUN, "a run")
    first = prepare_launch(lanes[0], progress)
    launches = dict(zip(SIDES, (first, prepare_launch(lanes[1], progress, beside=first)), strict=True))
    for label in dict.fromkeys(launch.build.label for launch in launches.values()):
        progress.note(f"engine: {label}")
    for launch in launches.values():
        for hazard in launch.hazards():
            progress.warn(hazard)
    return Sides(launches, progress)


def run_prepared(
    sides: Sides, plan: Plan, stage: Stage, store: Store, started: float, runtime: Runtime | None = None
) -> Record:
    progress, redactor = sides.progress, lane_redactor(*sides.lanes)
    with store.recording(sides.lanes[0].name, opening_record(sides.launches, plan, progress.kept, redactor)) as run:
        recorder, progress.recording = Recorder(run, redactor), run
        progress.note(f"run {run.id}")
        try:
            with stage.cleared(progress, run.lock) as clear:
                twins = Twins(sides.launches, stage.device, run.folder, clear.hold, progress, runtime)
                asyncio.run(Steps(twins, plan, recorder, progress).take())
                seconds = {"wall_seconds": time.monotonic() - started, "engine_seconds": twins.engine_seconds}
                seconds["boot_seconds"] = sum(twins.boot_seconds)
                recorder.fields(verdict=recorder.verdict, boots=len(twins.boot_seconds), timing=seconds)
        except LanewrightError as error:
            baseline_works = "baseline" in recorder.proven and not isinstance(error, BaselineError)
            recorder.fields(error=str(error), _baseline_works=baseline_works)
            error.what = redactor.text(error.what)
            raise error from None
        finally:
            progress.recording = None
            recorder.fields(warnings=progress.kept)
    return store.find(run.id)
