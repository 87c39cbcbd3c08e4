"""Start or adopt every lane, keep them up, and carry out the commands that change them."""

from __future__ import annotations

import asyncio
import sqlite3
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from lanewright.compare.run import load_run
from lanewright.config.diff import changes_text
from lanewright.config.messages import suggestion
from lanewright.errors import LanewrightError
from lanewright.production import adapters, home, offline_promotion, policy, proposal
from lanewright.production.boots import BootQueue
from lanewright.production.control import Message
from lanewright.production.gateway.routes import Route
from lanewright.production.gateway.state import LaneState
from lanewright.production.group import Group
from lanewright.production.instance import as_disk_full, cause_of
from lanewright.production.proposal import Proposal
from lanewright.production.results import WarningCollector
from lanewright.production.served import ServedLane, record_stop_error
from lanewright.production.startup import LeftOutLane
from lanewright.production.swap import swap
from lanewright.progress import Progress
from lanewright.servers.devices import Device
from lanewright.servers.processes.detached import DetachedProcess
from lanewright.store.production import ProductionStore

_STOP_PATIENCE = 10  # seconds that `stop` gives a boot to finish, before it ends it
_NOTHING_RUNS: Message = {
    "engine": None,
    "requests_in_flight": 0,
    "requests_waiting": 0,
    "changing": False,
    "options": {"aliases": []},
}


class Supervisor:
    """Keeps all the lanes of one `serve` running, and answers the control socket's commands."""

    def __init__(
        self,
        lanes: Sequence[tuple[Proposal, Device]],
        store: ProductionStore,
        log: Progress,
        left_out: Sequence[LeftOutLane] = (),
    ) -> None:
        self._store, self._log = store, log
        self._left_out = {each.name: each for each in left_out}
        queue = BootQueue()
        served = [ServedLane(initial, device, queue, store, log) for initial, device in lanes]
        self.lanes = {lane.name: lane for lane in served}
        groups: dict[str | ServedLane, Group] = defaultdict(Group)
        self._groups = {lane.name: groups[lane.options.group or lane] for lane in served}
        for lane in served:
            self._groups[lane.name].lanes.append(lane)
        for group in groups.values():
            if any(store.is_stopped(lane.name) for lane in group.lanes):  # a canary may still have the device
                for lane in group.lanes:
                    lane.refuse_as_stopped()
        self._started = {name: asyncio.Event() for name in self.lanes}
        self._commands: list[tuple[str, str]] = []  # those under way, each with its lane's name
        # An adopted engine serves at once, while one that a kill left behind is still stopping.
        self._adopting = True

    def routes(self) -> list[Route]:
        why = "{} could not start; `lanewright status` on its host says why"
        left_out = [Route(name, state=LaneState.FAILED, refusal=why.format(name)) for name in self._left_out]
        return [*(lane.route for lane in self.lanes.values()), *left_out]

    async def run(self) -> None:
        """Keep the lanes up. This returns only if every lane has failed, and none has ever served in this home."""
        await self._adopt()
        self._adopting = False
        async with asyncio.TaskGroup() as tasks:
            loops = [tasks.create_task(group.run(self._log)) for group in set(self._groups.values())]
            for lane in self.lanes.values():  # the boot queue keeps them in this order
                tasks.create_task(self._start(lane))
            while any(lane.revision or lane.route.state != LaneState.FAILED for lane in self.lanes.values()):
                await asyncio.sleep(0.2)
            for loop in loops:
                loop.cancel()

    async def _adopt(self) -> None:
        by_lane = defaultdict(list)
        for process in reversed(home.processes()):
            by_lane[process.notes["lane"]].append(process)
        # All lanes at once, since a frozen engine takes long to rule out.
        await asyncio.gather(*(self._adopt_one_of(found, self.lanes.get(name)) for name, found in by_lane.items()))
        for group in set(self._groups.values()):  # they may not have been in one group before
            if awake := group.awake():
                await group.clear_for(awake[0], self._log)

    async def _adopt_one_of(self, processes: Sequence[DetachedProcess], lane: ServedLane | None) -> None:
        """Adopt the lane's engine if it is among these, and stop the others."""
        strays = []
        for process in processes:
            if lane:
                lane.learn_adapter_names(process)
            if process.notes.get("ended"):
                continue
            if not process.alive:
                if lane and process.notes["usable"]:
                    await lane.record_crash(f"the engine ended while no supervisor ran; read {process.log}")
            elif lane and await lane.adopt(process):
                continue
            else:
                self._log.note(f"{process.notes['lane']}: stopping an engine that is not what is to be served")
            with suppress(OSError):  # a full disk
                process.note(usable=False)
            strays.append(process)
        await asyncio.gather(*map(self._stop_stray, strays))

    async def _stop_stray(self, process: DetachedProcess) -> None:
        await process.stop()
        await record_stop_error(self._store, process, self._log)

    async def _start(self, lane: ServedLane) -> None:
        group, log = self._groups[lane.name], self._log
        if lane.route.state == LaneState.STOPPED:
            log.warn(f"{lane.name} stays stopped until `lanewright start {lane.name}`")
        elif lane.initial.changes:
            log.warn(f"{lane.name} was edited, and no run vouches for this: {changes_text(lane.initial.changes)}")
            try:
                cause = await swap(lane, group, lane.initial, log)
            except (LanewrightError, sqlite3.Error) as error:  # its group was stopped meanwhile, or the disk is full
                cause = cause_of(error, lane.initial.launch)
            if cause:
                log.warn(f"{lane.name}: the edit does not work, so the promoted revision serves: {cause}")
        async with group.locked(f"{lane.name} had yet to start"):
            if lane.route.state == LaneState.STARTING and lane.names_known and group.awake():
                lane.route.hold(LaneState.ASLEEP)
            elif lane.route.state == LaneState.STARTING:
                await group.clear_for(lane, log)
                await lane.wake(log)
        self._started[lane.name].set()

    async def shut_down(self) -> None:
        for lane in self.lanes.values():
            lane.route.refuse(LaneState.STOPPING, "the gateway is shutting down")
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
        left_out = {
            name: {"state": LaneState.FAILED, "cause": each.cause, "left_out": str(each.file)} | _NOTHING_RUNS
            for name, each in self._left_out.items()
        }
        served = {
            name: {
                "state": lane.route.shown_state,
                "cause": lane.trouble,
                "boot_stalled": bool(lane.route.boot_stalled()) and not lane.active,
                "engine": lane.active and lane.active.process.folder.name,
                "requests_in_flight": lane.route.in_flight,
                "requests_waiting": len(lane.route.waiting),
                "changing": self._adopting or bool(self.commands_on(name)),
                "options": lane.options.model_dump(mode="json"),
            }
            for name, lane in self.lanes.items()
        }
        return served | left_out

    def commands_on(self, name: str) -> set[str]:
        return {command for lane, command in self._commands if lane == name}

    def _stop_may_interrupt(self, lane: ServedLane, *, out_of_patience: bool = True) -> bool:
        """Return whether `stop` may end the lane's boot. That of a promotion or the like goes on, unless it stalls."""
        only_starting = self.commands_on(lane.name) <= {"start", "stop"}
        return (only_starting and out_of_patience) or bool(lane.route.boot_stalled())

    async def handle(self, request: Message, progress: Progress) -> Message:
        name, command = request["lane"], request["command"]
        work = {"start": self._start_on_request, "stop": self._stop_on_request}
        work |= dict.fromkeys(("promote", "rollback", "load", "unload"), self._change)
        if command not in work:
            raise LanewrightError(f"`serve` knows no command {command!r:.40}", remedy="restart it, if it is older")
        if left_out := self._left_out.get(name):
            raise LanewrightError(f"{name} was left out: {left_out.cause}", remedy="then restart `serve`")
        interrupts = command == "stop" and name in self.lanes and self._stop_may_interrupt(self.lanes[name])
        if self.commands_on(name) and not interrupts:
            raise LanewrightError(f"another command is changing {name}", remedy="try again when it has finished")
        if name not in self.lanes and command in ("start", "stop", "load", "unload"):
            raise LanewrightError(f"`serve` has no lane named {name!r}", remedy=suggestion(name, self.lanes))
        self._commands.append((name, command))
        try:
            if name not in self.lanes:
                return await asyncio.to_thread(offline_promotion.change, request, progress)
            if command != "stop" and not self._started[name].is_set():  # `stop` waits in its own way
                progress.step(f"waiting for {name} to start")
                with self._groups[name].abandoning_boots(f"`{command}` was waiting"):
                    await self._started[name].wait()
            self._store.reconnect()
            collector = WarningCollector(progress)
            result = await work[command](self.lanes[name], request, collector)
            return result | {"warnings": collector.warnings}
        except (OSError, sqlite3.Error) as error:
            if full := as_disk_full(error):
                raise full from error
            if isinstance(error, sqlite3.Error):
                remedy = "`lanewright doctor` checks it"
                raise LanewrightError(f"cannot use the run store ({error!s:.100})", remedy=remedy) from error
            raise
        finally:
            self._commands.remove((name, command))

    async def _change(self, lane: ServedLane, request: Message, progress: Progress) -> Message:
        current, reason = lane.revision, request["reason"]
        if current is None:
            raise LanewrightError(f"{lane.name} has never started", remedy="mend its file, and restart `serve`")
        policy.check_revision(lane.name, request.get("seen"), current.number)
        if request["command"] in ("load", "unload"):
            return await adapters.change(lane, self._groups[lane.name], current, request, progress)
        if request["command"] == "promote":
            run, into = load_run(self._store.runs.find(request["run"])), request.get("into")
            proposed = await asyncio.to_thread(proposal.promotion, lane.declared, current, run, reason, progress, into)
        else:
            target = proposal.rollback_target(self._store, lane.name, request["to"])[1]
            proposed = await asyncio.to_thread(proposal.rollback, lane.declared, current, target, reason, progress)
        cut_before = lane.cut
        cause = proposed and await swap(lane, self._groups[lane.name], proposed, progress)
        result = offline_promotion.outcome(request, current, lane.revision, proposed)
        result["requests_cut"] = lane.cut - cut_before
        result["serving"] = lane.route.shown_state in (LaneState.READY, LaneState.ASLEEP)
        if cause:
            self._log.warn(f"{lane.name}: the {request['command']} command failed: {cause}")
            return result | {"outcome": "failed", "cause": cause, "proofs": []}
        if not result["serving"]:
            result["cause"] = f"the lane is {lane.route.shown_state} now; see `lanewright status`"
        return result | ({"proofs": lane.active.notes["evidence"]["proofs"]} if lane.active else {})

    async def _start_on_request(self, lane: ServedLane, request: Message, progress: Progress) -> Message:
        group = self._groups[lane.name]
        async with group.locked(f"{lane.name} was to be started"):
            cut_before = group.cut
            for other in group.lanes:
                if other is not lane and other.route.state == LaneState.STOPPED:
                    other.route.hold(LaneState.ASLEEP)
                    await self._store.record_event(other.name, "start", "done")
            await group.clear_for(lane, progress)
            lane.reset_backoff()
            lane.route.suspects.clear()
            if lane.route.state != LaneState.READY:
                lane.route.hold(LaneState.ASLEEP if lane.route.state == LaneState.ASLEEP else LaneState.RESTARTING)
                await lane.wake(progress)
            state, cause = lane.route.shown_state, lane.trouble
            await self._record_order(lane, "start", "done" if state == LaneState.READY else "failed", cause, progress)
            return {"lane": lane.name, "state": state, "cause": cause, "requests_cut": group.cut - cut_before}

    async def _record_order(
        self, lane: ServedLane, command: str, outcome: str, cause: str | None, progress: Progress
    ) -> None:
        if not await self._store.record_event(lane.name, command, outcome, cause):
            progress.warn(
                f"the history cannot be written, as when the disk is full, so the next `serve` will not know of this; "
                f"free some space and run `lanewright {command} {lane.name}` again"
            )

    async def _stop_on_request(self, lane: ServedLane, request: Message, progress: Progress) -> Message:
        """Stop the lane and its whole group, since any other lane would wake on the device that is being freed."""
        group, why = self._groups[lane.name], f"{lane.name} was to be stopped"
        deadline = time.monotonic() + _STOP_PATIENCE

        def in_the_way(booting: ServedLane) -> bool:
            return self._stop_may_interrupt(booting, out_of_patience=time.monotonic() > deadline)

        progress.step(f"waiting for {lane.name} to start")
        with group.abandoning_boots(why, in_the_way):
            await self._started[lane.name].wait()
        async with group.locked(why, in_the_way):
            cut_before = group.cut
            for each in group.lanes:
                each.refuse_as_stopped()
            for each in group.lanes:
                await each.clear(progress)
                await self._record_order(each, "stop", "done", None, progress)
                if each is not lane:
                    progress.note(f"{each.name} shares the device, and is stopped until either lane is started")
            return {"lane": lane.name, "state": lane.route.state, "cause": None, "requests_cut": group.cut - cut_before}
