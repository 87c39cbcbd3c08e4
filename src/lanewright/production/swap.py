"""Change the revision that a lane serves, without dropping a request.

One write decides it: the history's `done` entry. The alias moves in the same turn of the event loop. A kill before that
write leaves the old revision, and a kill after it the new one; the next supervisor stops every other engine.
"""

from __future__ import annotations

import asyncio

from lanewright import paths
from lanewright.config.diff import changes_text
from lanewright.errors import DiskFullError, LanewrightError
from lanewright.production import evidence, lanefile
from lanewright.production.gateway.state import LaneState
from lanewright.production.group import Group
from lanewright.production.instance import EngineError, Instance, cause_of
from lanewright.production.proposal import Proposal
from lanewright.production.served import ServedLane
from lanewright.progress import Progress
from lanewright.servers import memory_fit

STEPS = {
    "begin": "{action}: {changes}",
    "hold": "the revisions take turns, so requests wait while the old engine drains and stops",
    "boot": "booting the new engine, with no name pointing at it",
    "prove": "proving its knobs, and checking its health and a warm repeat",
    "switch": "moving the names to it",
    "file": "bringing the lane file up to date",
    "drain": "draining the old engine",
    "stop": "stopping the old engine",
    "end": "done",
}


def announce(step: str, proposal: Proposal, progress: Progress) -> None:
    text = STEPS[step].format(action=proposal.action, changes=changes_text(proposal.changes))
    progress.note(f"{proposal.declared.lane.name}: {text}")


async def swap(lane: ServedLane, group: Group, proposal: Proposal, progress: Progress) -> str | None:
    """Replace the lane's engine. If that fails, return the cause; the old revision is then serving or restarting."""
    async with group.locked(f"{lane.name} was to be changed"):
        if lane.route.state == LaneState.STOPPED:  # a canary may have its device
            raise LanewrightError(f"{lane.name} is stopped", remedy=f"run `lanewright start {lane.name}` first")
        if not lane.store.has_room():  # the old engine might be stopped, and then none could start
            raise DiskFullError(str(paths.home()))
        await lane.store.until_writable()
        lane.store.append(lane.name, proposal.action, "began", proposal.entry)
        announce("begin", proposal, progress)
        state, refusal = lane.route.state, lane.route.refusal
        try:
            await group.clear_for(lane, progress)
            new = await _start_new_engine(lane, proposal, progress)
            announce("switch", proposal, progress)
            await lane.store.until_writable()
            old, way_back = lane.active, _way_back(lane, proposal)
            lane.activate(new, proposal)
        except Exception as error:  # whatever it was, the old revision must come back
            cause = cause_of(error, proposal.launch)
            await _restore(lane, state, refusal, progress)
            await lane.store.until_writable()
            lane.store.append(lane.name, proposal.action, "failed", proposal.entry | {"cause": cause})
            return cause
        announce("file", proposal, progress)
        lanefile.catch_up(lane.store, lane.name, [proposal.declared], progress)
        if old:
            announce("drain", proposal, progress)
            await lane.drain(old, progress, unless=lambda: new.symptom)
            if way_back and new.symptom and not old.symptom:
                await lane.store.until_writable()
                lane.activate(old, way_back)
                lanefile.catch_up(lane.store, lane.name, [way_back.declared], progress)
                return await lane.retire(new, progress)
            announce("stop", proposal, progress)
            await lane.retire(old, progress, drained=True)
        announce("end", proposal, progress)
    return None


def _way_back(lane: ServedLane, proposal: Proposal) -> Proposal | None:
    """Return a proposal that gives the old engine its requests again, for as long as it is up."""
    old, revision = lane.active, lane.revision
    if not (old and revision):
        return None
    undone = [each | {"baseline": each["candidate"], "candidate": each["baseline"]} for each in proposal.changes]
    why = "the new engine died before the old one had stopped"
    return Proposal(
        "rollback", lane.declared, old.launch, revision.described, undone, None, revision.run, why, revision.number
    )


async def _restore(lane: ServedLane, state: LaneState, refusal: str | None, progress: Progress) -> None:
    await lane.clear(progress, keep=lane.active)
    if lane.active:
        return
    if refusal:
        lane.route.refuse(state, refusal)
    elif state == LaneState.READY:
        progress.note(f"{lane.name}: starting the old revision again")
        await lane.wake(progress)
    else:
        lane.route.hold(state)


async def _start_new_engine(lane: ServedLane, proposal: Proposal, progress: Progress) -> Instance:
    if lane.active and lane.route.state == LaneState.READY and await _both_fit(lane, lane.active, proposal, progress):
        try:
            return await _boot_and_prove(lane, proposal, progress, beside=True)
        except EngineError as error:
            if not error.memory:
                raise
        await lane.clear(progress, keep=lane.active)
    if lane.route.state == LaneState.READY:
        announce("hold", proposal, progress)
    if lane.route.state != LaneState.STARTING:
        lane.route.hold(LaneState.SWAPPING)
    await lane.clear(progress)
    return await _boot_and_prove(lane, proposal, progress, beside=False)


async def _both_fit(lane: ServedLane, old: Instance, proposal: Proposal, progress: Progress) -> bool:
    if not memory_fit.can_stop_separately((old.launch, proposal.launch)):
        if lane.options.schedule == "together":
            progress.warn(f"{lane.name}: a stop command without {{port}} could end both engines, so they take turns")
        return False
    if lane.options.schedule != "auto":
        return lane.options.schedule == "together"
    measured = lane.store.residency(proposal.declared.key)
    estimate = memory_fit.estimated_size(proposal.launch, old.launch, old.notes["resident"])
    return await asyncio.to_thread(memory_fit.fits, lane.device, measured["resident"] if measured else estimate)


async def _boot_and_prove(lane: ServedLane, proposal: Proposal, progress: Progress, *, beside: bool) -> Instance:
    announce("boot", proposal, progress)
    async with lane.bringing_up():
        new = await lane.boot(proposal.declared, proposal.launch, progress)
        placement = new.capacity().placement
        if beside and placement and placement.crowded:  # it would serve from the CPU for as long as it lives
            raise EngineError(placement.crowded, memory=True)
        await _prove(lane, new, proposal, progress)
    return new


async def _prove(lane: ServedLane, new: Instance, proposal: Proposal, progress: Progress) -> None:
    announce("prove", proposal, progress)
    expected = proposal.expected
    if expected is None and lane.revision:
        expected = evidence.of_an_edit(lane.revision.evidence)
    shown = await new.examine(expected, progress)
    if proposal.verify:
        await proposal.verify(new, shown)
    if faults := list(evidence.shortfalls(expected, shown)):
        raise EngineError(f"in production, {', and '.join(faults)}", remedy=f"its log is {new.process.log}")
