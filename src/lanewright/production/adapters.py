"""Load an adapter on a served lane, or unload it. Either makes a revision, so it outlasts the engine.

An engine that can take the change while it runs does; any other is swapped for one that starts with it.
"""

from __future__ import annotations

import asyncio
from contextlib import suppress
from dataclasses import asdict, dataclass, replace

from lanewright.checks.proofs import prove
from lanewright.client import RefusedError, RequestError
from lanewright.config.messages import suggestion
from lanewright.engines.evidence import Evidence
from lanewright.engines.log import Log
from lanewright.engines.lora import Tops, apart, next_tokens
from lanewright.engines.registry import ENGINES
from lanewright.errors import LanewrightError
from lanewright.production import evidence, lanefile, proposal, unserved
from lanewright.production.control import Message
from lanewright.production.gateway.state import State
from lanewright.production.group import Group
from lanewright.production.instance import EngineError, Instance, cause_of
from lanewright.production.proposal import Proposal
from lanewright.production.served import Served
from lanewright.production.settings import applied
from lanewright.production.swap import swap
from lanewright.progress import Progress
from lanewright.servers.launch.launch import Launch
from lanewright.store.production import Revision
from lanewright.store.runs import Record


@dataclass
class _Witness:
    """Sees the engine before the change and after it, and objects before any request can use the adapter."""

    loading: bool
    before: Tops | None = None
    proof: Record | None = None
    base_moved: float | None = None

    async def look(self, instance: Instance) -> Tops:
        return await next_tokens(instance.client, instance.launch.engine.lora.uncached)

    async def vet(self, instance: Instance, shown: Record) -> None:
        launch = instance.launch
        self.proof = next((proof for proof in shown["proofs"] if proof["knob"] == launch.engine.lora.knob), None)
        if self.loading and self.proof and self.proof["status"] != "proven":
            raise EngineError(evidence.proof_text(self.proof), remedy=self.proof["remedy"])
        self.base_moved = apart(self.before, await self.look(instance)) if self.before else None
        if self.loading and (self.base_moved or 0) > launch.lane.gate.distance:
            raise EngineError(f"the base model's output moved by {self.base_moved:.3f}, which is beyond gate.distance")


def _proposal(lane: Served, current: Revision, request: Message, progress: Progress) -> Proposal | None:
    now, name = proposal.revived(lane.declared, current), request["adapter"]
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
    made = proposal.prepared(request["command"], declared, current, progress)
    if not made.changes:
        return None
    lanefile.check_rewritable(now.lane.path, current.settings, declared.masked, [declared])
    others = [proof for proof in current.evidence["proofs"] if proof["knob"] != lora.knob]
    return replace(made, expected=current.evidence | {"proofs": others}, run=request["run"], reason=request["reason"])


def _can_while_running(instance: Instance, made: Proposal, name: str) -> bool:
    lora = made.launch.engine.lora
    # Some builds find a cached prompt by the adapter's name alone, so a name is not given to other weights.
    used = name in instance.notes.get("names_used", ()) or name in lora.paths(instance.launch.knobs)
    only_that = [change["setting"] for change in made.changes] == [lora.knob]
    # A running container cannot be given another mount.
    only_that &= set(made.launch.mounts) <= set(instance.launch.mounts)
    return bool(lora.hot) and only_that and not instance.symptom and not (used and made.action == "load")


async def _put(instance: Instance, launch: Launch, name: str) -> None:
    """Give the engine the adapter of that name, or take it away, as `launch` has it."""
    lora = launch.engine.lora
    assert lora.hot
    path = lora.paths(launch.knobs).get(name)
    await (lora.hot.load(instance.client, name, path) if path else lora.hot.unload(instance.client, name))


async def _examine(instance: Instance, launch: Launch, progress: Progress) -> Record:
    """What it showed at its boot, with the adapters' proof made anew."""
    knob, shown = launch.engine.lora.knob, instance.notes["evidence"]
    knobs = {knob: launch.knobs[knob]} if knob in launch.knobs else {}
    facts = await launch.engine.gather(instance.client, knobs, (), progress)
    fresh = [asdict(proof) for proof in prove(launch, Evidence(launch.knobs, Log(), facts)) if proof.knob == knob]
    others = [proof for proof in shown["proofs"] if proof["knob"] != knob]
    return {**shown, "proofs": others + launch.redactor.data(fresh)}


async def _undo(lane: Served, instance: Instance, old: Launch, shown: Record, name: str) -> None:
    """If it cannot be made its revision's engine again, it is replaced as if it had died."""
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
        lane.route.hold(State.RESTARTING)


async def _while_running(
    lane: Served, instance: Instance, made: Proposal, name: str, progress: Progress
) -> tuple[bool, str | None]:
    """Whether the engine has routes for it, and why it failed if it did."""
    assert made.vet
    old, before = instance.launch, instance.notes["evidence"]
    # A kill from here on leaves an engine that is no revision's.
    instance.process.note(usable=False, names_used=[*instance.notes.get("names_used", ()), name])
    try:
        progress.note(f"{lane.name}: {made.action}ing {name} in the running engine")
        try:
            await _put(instance, made.launch, name)
        except RefusedError as error:
            if error.status not in (404, 405):
                raise
            instance.process.note(usable=True)
            return False, None
        shown = await _examine(instance, made.launch, progress)
        await made.vet(instance, shown)
        await instance.find_models()
        await lane.store.until_writable()
        instance.runs_as(made.launch, shown)
        lane.take(instance, made)
    except Exception as error:  # whatever it was, the old revision must come back
        cause = cause_of(error, made.launch)
        await _undo(lane, instance, old, before, name)
        await lane.store.until_writable()
        lane.store.append(lane.name, made.action, "failed", made.entry | {"cause": cause})
        return True, cause
    lanefile.catch_up(lane.store, lane.name, [made.declared], progress)
    return True, None


async def change(lane: Served, group: Group, request: Message, progress: Progress) -> Message:
    current, name = lane.revision, request["adapter"]
    if current is None:
        raise LanewrightError(f"{lane.name} has never started", remedy="mend its file, and restart `serve`")
    made = await asyncio.to_thread(_proposal, lane, current, request, progress)
    witness, cut_before = _Witness(request["command"] == "load"), lane.cut
    while_running, cause = False, None
    if made:
        made = replace(made, vet=witness.vet)
        async with group.take_turn("an adapter was to be changed"):
            if (instance := lane.active) and lane.route.state == State.READY:
                with suppress(RequestError):
                    witness.before = await witness.look(instance)
                if _can_while_running(instance, made, name):
                    while_running, cause = await _while_running(lane, instance, made, name, progress)
        if not while_running:
            cause = await swap(lane, group, made, progress)
    result = unserved.outcome(request, current, lane.revision, made)
    knob = ENGINES[lane.declared.lane.engine].lora.knob
    return result | {
        "outcome": "failed" if cause else result["outcome"],
        "cause": cause,
        "serving": lane.route.state in (State.READY, State.ASLEEP),
        "requests_cut": lane.cut - cut_before,
        "proofs": [witness.proof] * bool(witness.proof) if made else [p for p in result["proofs"] if p["knob"] == knob],
        "adapter": name,
        "model": f"{lane.name}:{name}",
        "restarted": bool(made) and not while_running,
        "base_moved": witness.base_moved,
    }
