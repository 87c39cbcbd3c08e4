"""Load an adapter on a served lane, or unload it. Either makes a revision, so it outlasts the engine.

An engine that can take the change while it runs does; any other is swapped for one that starts with it.
"""

from __future__ import annotations

import asyncio
from contextlib import suppress
from dataclasses import asdict, dataclass, replace

from lanewright.client import RefusedError, RequestError
from lanewright.config.messages import suggestion
from lanewright.engines.evidence import Evidence
from lanewright.engines.log import EngineLog
from lanewright.engines.lora import Tops, apart, next_tokens
from lanewright.engines.registry import ENGINES
from lanewright.errors import LanewrightError
from lanewright.production import evidence, lanefile, offline_promotion, proposal
from lanewright.production.control import Message
from lanewright.production.gateway.state import LaneState
from lanewright.production.group import Group
from lanewright.production.instance import EngineError, Instance, cause_of
from lanewright.production.proposal import Proposal
from lanewright.production.served import ServedLane
from lanewright.production.settings import applied
from lanewright.production.swap import swap
from lanewright.progress import Progress
from lanewright.servers.launch.launch import Launch
from lanewright.servers.proofs import prove
from lanewright.store.production import Revision
from lanewright.store.runs import Record

_MOST_BASE_DISTANCE = 0.05  # unless the gate gives one


@dataclass
class _AdapterCheck:
    """Compares the engine before and after the change, and objects before any request can use the adapter."""

    loading: bool
    before: Tops | None = None
    proof: Record | None = None
    base_moved: float | None = None

    async def sample(self, instance: Instance) -> Tops:
        return await next_tokens(instance.client, instance.launch.engine.lora.uncached)

    async def verify(self, instance: Instance, shown: Record) -> None:
        launch = instance.launch
        self.proof = next((proof for proof in shown["proofs"] if proof["knob"] == launch.engine.lora.knob), None)
        if self.loading and self.proof and self.proof["status"] != "proven":
            raise EngineError(evidence.proof_text(self.proof), remedy=self.proof["remedy"])
        self.base_moved = apart(self.before, await self.sample(instance)) if self.before else None
        if self.loading and (self.base_moved or 0) > (launch.lane.gate.distance or _MOST_BASE_DISTANCE):
            raise EngineError(f"the base model's output moved by {self.base_moved:.3f}, which is beyond gate.distance")


def _proposal(lane: ServedLane, current: Revision, request: Message, progress: Progress) -> Proposal | None:
    now, name = proposal.at_revision(lane.declared, current), request["adapter"]
    lora = ENGINES[now.lane.engine].lora
    paths = lora.paths(now.lane.knobs)
    if request["command"] == "load":
        paths[name] = request["path"]
        change = lora.hot.ready(now.lane, request["rank"]) if lora.hot else {}
    elif paths.pop(name, None):
        change = {}
    else:
        remedy = suggestion(name, paths) if paths else "it has none"
        raise LanewrightError(f"{lane.name} has no adapter named {name!r}", remedy=remedy)
    declared = now.with_settings(applied(now.settings, change | {f"knobs.{lora.knob}": lora.value(paths) or None}))
    proposed = proposal.prepared(request["command"], declared, current, progress)
    if not proposed.changes:
        return None
    lanefile.check_rewritable(now.lane.path, current.settings, declared.masked, [declared])
    others = [proof for proof in current.evidence["proofs"] if proof["knob"] != lora.knob]
    return replace(
        proposed, expected=current.evidence | {"proofs": others}, run=request["run"], reason=request["reason"]
    )


def _can_while_running(instance: Instance, proposed: Proposal, name: str) -> bool:
    lora = proposed.launch.engine.lora
    # Some builds find a cached prompt by the adapter's name alone, so a name is not given to other weights.
    used = name in instance.notes.get("names_used", ()) or name in lora.paths(instance.launch.knobs)
    only_that = [change["setting"] for change in proposed.changes] == [lora.knob]
    # A running container cannot be given another mount.
    only_that &= set(proposed.launch.mounts) <= set(instance.launch.mounts)
    return bool(lora.hot) and only_that and not instance.symptom and not (used and proposed.action == "load")


async def _put(instance: Instance, launch: Launch, name: str) -> None:
    """Load the named adapter if `launch` has it, and unload it if not."""
    lora = launch.engine.lora
    assert lora.hot
    path = lora.paths(launch.knobs).get(name)
    await (lora.hot.load(instance.client, name, path) if path else lora.hot.unload(instance.client, name))


async def _examine(instance: Instance, launch: Launch, progress: Progress) -> Record:
    """Return the evidence from the engine's boot, with the adapters proven again."""
    knob, shown = launch.engine.lora.knob, instance.notes["evidence"]
    knobs = {knob: launch.knobs[knob]} if knob in launch.knobs else {}
    facts = await launch.engine.gather(instance.client, knobs, (), progress)
    fresh = [asdict(proof) for proof in prove(launch, Evidence(launch.knobs, EngineLog(), facts)) if proof.knob == knob]
    others = [proof for proof in shown["proofs"] if proof["knob"] != knob]
    return {**shown, "proofs": others + launch.redactor.data(fresh)}


async def _undo(lane: ServedLane, instance: Instance, old: Launch, shown: Record, name: str) -> None:
    """Restore the old adapters. If that fails, mark the engine to be replaced as if it had died."""
    listed = None
    with suppress(RequestError):
        await _put(instance, old, name)
    with suppress(RequestError):
        await instance.find_models()
        listed = set(instance.adapters)
    instance.runs_as(old, shown)
    if listed == set(lane.route.adapters):
        instance.process.note(usable=True)
    else:
        instance.symptom = instance.symptom or f"the change to its adapter {name} could not be undone"
        lane.route.hold(LaneState.RESTARTING)


async def _while_running(
    lane: ServedLane, instance: Instance, proposed: Proposal, name: str, progress: Progress
) -> tuple[bool, str | None]:
    """Change the adapter without a restart. Return whether the engine supports that, and the cause of any failure."""
    assert proposed.verify
    old, before = instance.launch, instance.notes["evidence"]
    # A kill from here on leaves an engine that is no revision's.
    instance.process.note(usable=False, names_used=[*instance.notes.get("names_used", ()), name])
    try:
        progress.note(f"{lane.name}: {proposed.action}ing {name} in the running engine")
        try:
            await _put(instance, proposed.launch, name)
        except RefusedError as error:
            if error.status not in (404, 405):
                raise
            instance.process.note(usable=True)
            return False, None
        shown = await _examine(instance, proposed.launch, progress)
        await proposed.verify(instance, shown)
        await instance.find_models()
        await lane.store.until_writable()
        instance.runs_as(proposed.launch, shown)
        lane.activate(instance, proposed)
    except Exception as error:  # whatever it was, the old revision must come back
        cause = cause_of(error, proposed.launch)
        await _undo(lane, instance, old, before, name)
        await lane.store.until_writable()
        lane.store.append(lane.name, proposed.action, "failed", proposed.entry | {"cause": cause})
        return True, cause
    lanefile.catch_up(lane.store, lane.name, [proposed.declared], progress)
    return True, None


async def change(lane: ServedLane, group: Group, current: Revision, request: Message, progress: Progress) -> Message:
    """Carry out a `load` or `unload` request, and return its result."""
    name = request["adapter"]
    proposed = await asyncio.to_thread(_proposal, lane, current, request, progress)
    check, cut_before = _AdapterCheck(request["command"] == "load"), lane.cut
    while_running, cause = False, None
    if proposed:
        proposed = replace(proposed, verify=check.verify)
        async with group.locked("an adapter was to be changed"):
            if (instance := lane.active) and lane.route.state == LaneState.READY:
                with suppress(RequestError):
                    check.before = await check.sample(instance)
                if _can_while_running(instance, proposed, name):
                    while_running, cause = await _while_running(lane, instance, proposed, name, progress)
        if not while_running:
            cause = await swap(lane, group, proposed, progress)
    result = offline_promotion.outcome(request, current, lane.revision, proposed)
    knob = ENGINES[lane.declared.lane.engine].lora.knob
    if proposed:
        proofs = [check.proof] if check.proof else []
    else:
        proofs = [proof for proof in result["proofs"] if proof["knob"] == knob]
    return result | {
        "outcome": "failed" if cause else result["outcome"],
        "cause": cause,
        "serving": lane.route.state in (LaneState.READY, LaneState.ASLEEP),
        "requests_cut": lane.cut - cut_before,
        "proofs": proofs,
        "adapter": name,
        "model": f"{lane.name}:{name}",
        "restarted": bool(proposed) and not while_running,
        "base_moved": check.base_moved,
    }
