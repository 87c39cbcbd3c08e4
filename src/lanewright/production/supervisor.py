"""Start or adopt every lane, keep them up, and carry out the commands that change them."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from lanewright.errors import LanewrightError
from lanewright.production import adapters, home, proposal, unserved
from lanewright.production.control import Message
from lanewright.production.gateway.state import State
from lanewright.production.group import Group
from lanewright.production.incidents import record, record_stop_error
from lanewright.production.proposal import Proposal
from lanewright.production.results import Heard
from lanewright.production.served import Served
from lanewright.production.settings import changes_text
from lanewright.production.swap import swap
from lanewright.progress import Progress
from lanewright.serving.lanes.messages import suggestion
from lanewright.serving.runtimes.detached import DetachedProcess
from lanewright.serving.runtimes.devices import Device
from lanewright.store.production import ProductionStore


class Supervisor:
    def __init__(self, lanes: Sequence[tuple[Proposal, Device]], store: ProductionStore, log: Progress) -> None:
        self._store, self._log = store, log
        booting: dict[Device, asyncio.Lock] = defaultdict(asyncio.Lock)
        served = [Served(first, device, booting[device], store, log) for first, device in lanes]
        self.lanes = {lane.name: lane for lane in served}
        groups: dict[str | Served, Group] = defaultdict(Group)
        self._groups = {lane.name: groups[lane.options.group or lane] for lane in served}
        for lane in served:
            self._groups[lane.name].lanes.append(lane)
        for group in groups.values():
            if any(store.is_stopped(lane.name) for lane in group.lanes):  # a canary may still have the device
                for lane in group.lanes:
                    lane.refuse_as_stopped()
        self._started = {name: asyncio.Event() for name in self.lanes}
        self._changing: set[str] = set()
        self._adopting = True  # an adopted engine serves at once, while one that a kill left behind is still stopping

    async def run(self) -> None:
        """Returns only if every lane has failed, and none ever served."""
        await self._adopt()
        self._adopting = False
        async with asyncio.TaskGroup() as tasks:
            loops = [tasks.create_task(group.run(self._log)) for group in set(self._groups.values())]
            for lane in self.lanes.values():
                await self._start(lane)
                self._started[lane.name].set()
            while any(lane.ever_served or lane.route.state != State.FAILED for lane in self.lanes.values()):
                await asyncio.sleep(0.2)
            for loop in loops:
                loop.cancel()

    async def _adopt(self) -> None:
        strays = []
        for process in reversed(home.processes()):
            lane = self.lanes.get(process.notes["lane"])
            if lane:
                lane.recall(process)
            if process.notes.get("ended"):
                continue
            if not process.alive:
                if lane and process.notes["usable"]:
                    await lane.record_crash(f"the engine ended while no supervisor ran; read {process.log}")
            elif lane and await lane.adopt(process):
                continue
            else:
                self._log.note(f"{process.notes['lane']}: stopping an engine that is not what is to be served")
            process.note(usable=False)
            strays.append(process)
        await asyncio.gather(*map(self._stop_stray, strays))
        for group in set(self._groups.values()):  # they may not have been in one group before
            if awake := group.awake():
                await group.clear_for(awake[0], self._log)

    async def _stop_stray(self, process: DetachedProcess) -> None:
        await process.stop()
        await record_stop_error(self._store, process, self._log)

    async def _start(self, lane: Served) -> None:
        group, log = self._groups[lane.name], self._log
        if lane.route.state == State.STOPPED:
            log.warn(f"{lane.name} stays stopped until `lanewright start {lane.name}`")
        elif lane.first.changes:
            log.warn(f"{lane.name} was edited, and no run vouches for this: {changes_text(lane.first.changes)}")
            with suppress(LanewrightError):  # its group was stopped meanwhile
                if cause := await swap(lane, group, lane.first, log):
                    log.warn(f"{lane.name}: the edit does not work, so the promoted revision serves: {cause}")
        async with group.turn:
            if lane.route.state == State.STARTING and lane.names_known and group.awake():
                lane.route.hold(State.ASLEEP)
            elif lane.route.state == State.STARTING:
                await group.clear_for(lane, log)
                await lane.wake(log)

    async def shut_down(self) -> None:
        for lane in self.lanes.values():
            lane.route.refuse(State.STOPPING, "the gateway is shutting down")
        await asyncio.gather(*(lane.clear(self._log) for lane in self.lanes.values()))
        # Those that it had not yet adopted.
        await asyncio.gather(*(self._stop_stray(process) for process in home.processes() if process.alive))
        for name in self.lanes:
            self._store.close_unfinished(name)

    def cut_short(self) -> None:
        """End the draining now."""
        for instance in (instance for lane in self.lanes.values() for instance in lane.instances):
            instance.patience = 0

    def status(self) -> Message:
        return {
            name: {
                "state": lane.route.state,
                "cause": lane.cause,
                "engine": lane.active and lane.active.process.folder.name,
                "requests_in_flight": lane.route.in_flight,
                "requests_waiting": len(lane.route.waiting),
                "changing": self._adopting or name in self._changing,
                "options": lane.options.model_dump(mode="json"),
            }
            for name, lane in self.lanes.items()
        }

    async def handle(self, request: Message, progress: Progress) -> Message:
        name, command = request["lane"], request["command"]
        work = {"start": self._start_by_hand, "stop": self._stop_by_hand}
        work |= {"promote": self._change, "rollback": self._change, "load": self._adapt, "unload": self._adapt}
        if command not in work:
            raise LanewrightError(f"`serve` knows no command {command!r:.40}", remedy="restart it, if it is older")
        if name in self._changing:
            raise LanewrightError(f"another command is changing {name}", remedy="try again when it has finished")
        if name not in self.lanes and command in ("start", "stop", "load", "unload"):
            raise LanewrightError(f"`serve` has no lane named {name!r}", remedy=suggestion(name, self.lanes))
        self._changing.add(name)
        try:
            if name not in self.lanes:
                return await asyncio.to_thread(unserved.change, request, progress)
            progress.step(f"waiting for {name} to start")
            await self._started[name].wait()
            heard = Heard(progress)
            result = await work[command](self.lanes[name], request, heard)
            return result | {"warnings": heard.warnings}
        finally:
            self._changing.discard(name)

    async def _adapt(self, lane: Served, request: Message, progress: Progress) -> Message:
        return await adapters.change(lane, self._groups[lane.name], request, progress)

    async def _change(self, lane: Served, request: Message, progress: Progress) -> Message:
        current, reason = lane.revision, request["reason"]
        if current is None:
            raise LanewrightError(f"{lane.name} has never started", remedy="mend its file, and restart `serve`")
        if request["command"] == "promote":
            run = self._store.runs.find(request["run"])
            made = await asyncio.to_thread(proposal.promotion, lane.declared, current, run, reason, progress)
        else:
            target = proposal.rollback_target(self._store, lane.name, request["to"])[1]
            made = await asyncio.to_thread(proposal.rollback, lane.declared, current, target, reason, progress)
        cut_before = lane.cut
        cause = made and await swap(lane, self._groups[lane.name], made, progress)
        result = unserved.outcome(request, current, lane.revision, made) | {"requests_cut": lane.cut - cut_before}
        result["serving"] = lane.route.state in (State.READY, State.ASLEEP)
        if cause:
            self._log.warn(f"{lane.name}: the {request['command']} command failed: {cause}")
            return result | {"outcome": "failed", "cause": cause, "proofs": []}
        if not result["serving"]:
            result["cause"] = f"the lane is {lane.route.state} now; see `lanewright status`"
        return result | ({"proofs": lane.active.notes["evidence"]["proofs"]} if lane.active else {})

    async def _start_by_hand(self, lane: Served, request: Message, progress: Progress) -> Message:
        group = self._groups[lane.name]
        async with group.turn:
            cut_before = group.cut
            for other in group.lanes:
                if other is not lane and other.route.state == State.STOPPED:
                    other.route.hold(State.ASLEEP)
                    await record(self._store, other.name, "start", "done")
            await group.clear_for(lane, progress)
            lane.forgive()
            if lane.route.state != State.READY:
                lane.route.hold(State.ASLEEP if lane.route.state == State.ASLEEP else State.RESTARTING)
                await lane.wake(progress)
            state, cause = lane.route.state, lane.cause
            await record(self._store, lane.name, "start", "done" if state == State.READY else "failed", cause)
            return {"lane": lane.name, "state": state, "cause": cause, "requests_cut": group.cut - cut_before}

    async def _stop_by_hand(self, lane: Served, request: Message, progress: Progress) -> Message:
        """With its whole group, since any other would wake on the device that is being lent."""
        group = self._groups[lane.name]
        async with group.turn:
            cut_before = group.cut
            for each in group.lanes:
                each.refuse_as_stopped()
            for each in group.lanes:
                await each.clear(progress)
                await record(self._store, each.name, "stop", "done")
                if each is not lane:
                    progress.note(f"{each.name} shares the device, and is stopped until either lane is started")
            return {"lane": lane.name, "state": lane.route.state, "cause": None, "requests_cut": group.cut - cut_before}
