"""The canary: twin, prove, probe, judge."""

from __future__ import annotations

import asyncio
import os
import time
from dataclasses import asdict

from lanewright import paths
from lanewright.canary.change import changed_knobs, refuse_idle_changes
from lanewright.canary.failure import TwinError
from lanewright.canary.record import RecordedProgress, Recorder, opening_record
from lanewright.canary.sampling import GATED, Sampler
from lanewright.canary.twins import SIDES, Side, Twins
from lanewright.errors import LanewrightError
from lanewright.measure.check import Check
from lanewright.measure.comparison import compare, pool_gains
from lanewright.measure.inspection import Inspection, inspect
from lanewright.measure.probes import health
from lanewright.measure.proofs import prove
from lanewright.measure.shape import affordable_depth, choose_shape
from lanewright.progress import Progress
from lanewright.serving.lanes.model import Lane
from lanewright.serving.launch import Launch, lane_redactor
from lanewright.serving.prepare import check_lane, prepare_launch
from lanewright.serving.runtimes.devices import find_device, refuse_if_busy, reserved
from lanewright.serving.runtimes.local import production_window
from lanewright.store.runs import Record, open_store

_ROOM_FOR_A_RUN = 32_000_000
_CHECKS = (
    "boot",
    "proofs",
    "placement",
    "health",
    "chat",
    "generation",
    "warm_repeat",
    *(probe.name for probe in GATED),
)


def run_canary(baseline: Lane, candidate: Lane, progress: Progress) -> Record:
    """Both sides are judged by the baseline's gate, and placed by its twin section."""
    started = time.monotonic()
    redactor = lane_redactor(baseline, candidate)
    progress = warnings = RecordedProgress(progress, redactor)
    launches = _prepare(baseline, candidate, progress)
    device = find_device([launch.lane for launch in launches.values()], progress)
    with (
        open_store(paths.home()) as store,
        reserved(device, progress) as locks,
    ):
        if not baseline.twin.production:
            refuse_if_busy(device, baseline, progress)
        with store.recording(baseline.name, opening_record(launches, warnings.kept, redactor)) as recording:
            recorder = Recorder(recording, redactor)
            progress.note(f"run {recording.id}")
            try:
                env = dict(os.environ) | baseline.env
                with production_window(baseline, env, redactor, [*locks, recording.lock], progress) as hold:
                    if baseline.twin.production:
                        refuse_if_busy(device, baseline, progress)
                    twins = Twins(launches, device, recording.folder, hold, progress)
                    asyncio.run(_run_and_clean_up(twins, recorder, progress))
                    seconds = {"wall_seconds": time.monotonic() - started, "engine_seconds": twins.engine_seconds}
                    recorder.fields(verdict=recorder.verdict, timing=seconds)
            except LanewrightError as error:
                recorder.fields(error=str(error))
                raise LanewrightError(redactor.text(error.what), where=error.where, remedy=error.remedy) from None
            finally:
                recorder.fields(warnings=warnings.kept)
        return store.find(recording.id)


def _prepare(baseline: Lane, candidate: Lane, progress: Progress) -> dict[Side, Launch]:
    for section in {"gate", "twin"} & candidate.model_fields_set:
        if getattr(candidate, section) != getattr(baseline, section):
            progress.warn(f"{candidate.where(section)}: this {section} section is not used; the baseline's is")
    lanes = (baseline, candidate.model_copy(update={"gate": baseline.gate, "twin": baseline.twin}))
    for lane in lanes:
        check_lane(lane)
    refuse_idle_changes(*lanes)
    paths.require_space(paths.home(), _ROOM_FOR_A_RUN, "a run")
    first = prepare_launch(lanes[0], progress)
    launches = dict(zip(SIDES, (first, prepare_launch(lanes[1], progress, beside=first)), strict=True))
    for label in dict.fromkeys(launch.build.label for launch in launches.values()):
        progress.note(f"engine: {label}")
    for launch in launches.values():
        for hazard in launch.hazards():
            progress.warn(hazard)
    return launches


async def _run_and_clean_up(twins: Twins, recorder: Recorder, progress: Progress) -> None:
    try:
        await _run(twins, recorder, progress)
    except TwinError as failure:
        recorder.check(failure.as_check())
        if "candidate" not in recorder.proven:
            recorder.prove("candidate", prove(twins.launches["candidate"], None))
    finally:
        await twins.close()
    for name in _CHECKS:
        if name not in recorder.checks:
            recorder.check(Check(name, "skipped", "the candidate had already failed"))


async def _run(twins: Twins, recorder: Recorder, progress: Progress) -> None:
    baseline, candidate = (twins.launches[side] for side in SIDES)
    changed, gate = changed_knobs(baseline, candidate), baseline.lane.gate

    async with twins.using("baseline") as target:
        progress.step("reading the baseline's evidence")
        before = await inspect(target, baseline, lambda: twins.log("baseline"), progress)
    recorder.prove("baseline", before.proofs)
    twins.plan_candidate_boot()
    depth = gate.depth
    if not twins.together:  # now or never, without another boot
        depth = depth or await _depth(twins, before, progress)

    async with twins.using("candidate") as target:
        recorder.check(Check("boot", "pass", "a completion came back"))
        progress.step("reading the candidate's evidence")
        after = await inspect(target, candidate, lambda: twins.log("candidate"), progress, changed, before.evidence)
    recorder.prove("candidate", after.proofs)
    checks, warnings = compare(before, after, changed, twins.device)
    for check in checks:
        recorder.check(check)
    for warning in warnings:
        progress.warn(warning)
    gains = pool_gains(before, after)
    recorder.fields(gains=[asdict(gain) for gain in gains])
    if any(recorder.checks[name].verdict == "fail" for name in ("proofs", "placement", "health")):
        return  # this is not the engine that was asked for, so its speed and answers would mean nothing

    same_model = baseline.serves_same_model(candidate)
    capacities = [side.evidence.capacity for side in (before, after)]
    shape = choose_shape(baseline.lane, depth or await _depth(twins, before, progress), capacities, same_model)
    await twins.plan_sampling()
    recorder.fields(shape=asdict(shape), schedule="together" if twins.together else "turns")
    gains += await Sampler(twins, shape, gate, same_model, recorder.sample, recorder.check, progress).run()
    recorder.fields(gains=[asdict(gain) for gain in gains])
    if twins.together or twins.running == "candidate":
        async with twins.using("candidate") as target:
            recorder.check(health.judge(before.fault, await health.fault(target)))


async def _depth(twins: Twins, baseline: Inspection, progress: Progress) -> int:
    async with twins.using("baseline") as target:
        progress.step("finding a depth that the baseline can afford")
        return await affordable_depth(target, baseline.evidence.capacity)
