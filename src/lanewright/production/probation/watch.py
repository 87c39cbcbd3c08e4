"""Follow one lane's traffic, put each promotion on probation, and act on what that finds."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from datetime import datetime

import msgspec

from lanewright.client import RequestError
from lanewright.errors import LanewrightError
from lanewright.production.gateway.props import context_fields
from lanewright.production.gateway.proxy import WITHOUT_THE_MODEL
from lanewright.production.gateway.state import LaneState
from lanewright.production.gateway.taps import Observation
from lanewright.production.probation import saved
from lanewright.production.probation.judging import Experience, Finding, Probation
from lanewright.production.probation.outcome import Outcome, outcome_of
from lanewright.production.probation.probes import Probes
from lanewright.production.probation.repeats import Repeats
from lanewright.production.served import ServedLane
from lanewright.progress import Progress
from lanewright.servers.server import Server
from lanewright.store.production import Revision
from lanewright.store.runs import Record

# Beyond these, requests are sampled. That costs the tests nothing, and bounds what a busy gateway spends on them.
MAX_READ_PER_SECOND = 20
MAX_READ_AT_ONCE = 64
_BURST = 200
_TICK = 0.2
_SAVE_SECONDS, _SAVE_SECONDS_ON_PROBATION = 30, 1
QUIET_SECONDS, PROBE_SECONDS, MOST_PROBE_ROUNDS = 600, 3600, 24
_RECENT_SECONDS = 86_400

# Rolls a lane back to a revision, for a reason. It returns None if another command is changing the lane.
RollBack = Callable[[str, int, str], Awaitable[Record | None]]


def _read(observations: Iterable[Observation]) -> list[tuple[int, Outcome]]:
    """Return each one's revision and outcome. A reply that cannot be read must not keep the others unread."""
    outcomes = []
    for each in observations:
        with suppress(Exception):
            outcomes.append((each.revision, outcome_of(each)))
    return outcomes


class LaneWatch:
    """A lane's observer in the gateway. It learns how each revision does, since any may be the next one's baseline."""

    def __init__(self, lane: ServedLane, roll_back: RollBack, tell: Callable[[Record], None], log: Progress) -> None:
        self._lane, self._roll_back, self._tell, self._log = lane, roll_back, tell, log
        self._saved, self._written, self._written_at = saved.load(lane.name), b"", 0.0
        self._repeats = Repeats()
        self._unread: list[Observation] = []
        self._reading, self._allowance, self._allowed_at = 0, float(_BURST), time.monotonic()
        self._crashes_seen = 0
        self._next_probe, self._probe_failed = 0.0, False
        self.alarms = self.rollbacks = 0
        lane.route.observer = self

    def wants(self, path: str) -> bool:
        now = time.monotonic()
        self._allowance = min(_BURST, self._allowance + (now - self._allowed_at) * MAX_READ_PER_SECOND)
        self._allowed_at = now
        if self._allowance < 1 or self._reading >= MAX_READ_AT_ONCE or path in WITHOUT_THE_MODEL:
            return False
        self._allowance -= 1
        self._reading += 1
        return True

    def observe(self, observation: Observation) -> None:
        self._reading -= 1
        if observation.status and len(self._unread) < _BURST:
            self._unread.append(observation)

    def shown(self) -> Record | None:
        self._follow_revision()
        return self._saved.shown()

    @property
    def probation(self) -> Probation | None:
        """The one that is under way."""
        probation = self._saved.probation
        return probation if probation and not probation.has_ended else None

    async def run(self) -> None:
        try:
            while True:
                await asyncio.sleep(_TICK)
                try:
                    await self._look()
                except Exception as error:  # production must go on; the error's own words might quote a request
                    self._log.warn(f"{self._lane.name}: probation failed ({type(error).__name__}), and tries again")
                    await asyncio.sleep(10)
        finally:
            self._add_all(_read(self._unread))
            with suppress(OSError):
                saved.save(self._lane.name, msgspec.json.encode(self._saved))

    async def _look(self) -> None:
        if unread := self._unread[:]:
            outcomes = await asyncio.to_thread(_read, unread)
            del self._unread[: len(unread)]
            self._add_all(outcomes)
        self._count_crashes()
        self._follow_revision()
        if probation := self.probation:
            await self._probe_if_quiet(probation)
        if probation and probation is self.probation:
            await self._act_on(probation)
        if self._saved.rollback_is_due:
            await self._try_rollback()
        await self._save(_SAVE_SECONDS_ON_PROBATION if self.probation else _SAVE_SECONDS)

    def _follow_revision(self) -> None:
        """Start afresh if the lane's revision has changed. Only a promotion is put on probation, so nothing flaps."""
        revision, old = self._lane.revision, self._saved
        if revision is None or revision.number == old.revision:
            return
        self._saved, self._written_at = saved.Saved(revision=revision.number), 0
        self._next_probe, self._probe_failed = 0, False
        if old.probation and (old.probation.revision, old.probation.against) == (old.revision, revision.number):
            self._saved.experience = old.probation.earlier
            if old.rollback_is_due:
                ended = msgspec.structs.replace(old.probation, state="rolled_back", earlier=Experience(), tallies={})
                self._saved.probation = ended
        elif revision.parent and self._is_new_promotion(revision, old.revision):
            earlier = old.experience if old.revision == revision.parent else Experience()
            slowdown = self._lane.declared.lane.gate.slowdown
            self._saved.probation = Probation(revision.number, revision.parent, time.time(), earlier, slowdown)
            self._log.note(f"{self._lane.name}: revision {revision.number} is on probation")

    def _is_new_promotion(self, revision: Revision, last_watched: int | None) -> bool:
        """One from long before this lane was first watched has proven itself."""
        change = self._lane.store.last_change(self._lane.name)
        is_recent = time.time() - datetime.fromisoformat(change["at"]).timestamp() < _RECENT_SECONDS
        return change["action"] == "promote" and (is_recent or last_watched == revision.parent)

    def _add_all(self, outcomes: Iterable[tuple[int, Outcome]]) -> None:
        for revision, outcome in outcomes:
            if revision != self._saved.revision:
                self._follow_revision()
            continues, experience = self._repeats.continues(outcome), self._saved.experience
            if revision == self._saved.revision and self._repeats.counts(outcome):
                experience.context = context_fields(self._lane.route.props).get("context_length")
                experience.add(outcome, continues)
                if self.probation:
                    self.probation.add(outcome, continues, experience.context)

    def _count_crashes(self) -> None:
        for _ in range(self._crashes_seen, self._lane.crashes):
            self._saved.experience.crashes += 1
            if self.probation:
                self.probation.add_crash()
        self._crashes_seen = self._lane.crashes

    async def _probe_if_quiet(self, probation: Probation) -> None:
        """Probe an engine that has long been idle. It takes two rounds in a row to show harm."""
        lane, now = self._lane, time.monotonic()
        instance, run = lane.active, lane.revision and lane.revision.run
        if not (instance and run and lane.route.upstream is instance.upstream) or now < self._next_probe:
            return
        upstream = instance.upstream
        is_quiet = not (upstream.in_flight or upstream.unresponsive) and now - upstream.used >= QUIET_SECONDS
        if not is_quiet or probation.probes >= MOST_PROBE_ROUNDS or instance.launch.knobs.get("idle_sleep_seconds"):
            return
        self._next_probe = now + PROBE_SECONDS
        if not (probes := Probes.of_run(lane.store.runs, run)).passages:
            return
        server = Server(instance.client, instance.launch.engine, instance.launch)
        upstream.in_flight += 1  # so that it is not put to sleep meanwhile; its idle time goes on
        try:
            fault = await probes.fault(server, probation.probes)
        except RequestError:  # it has died or frozen, which the supervisor sees to
            return
        finally:
            upstream.in_flight -= 1
        probation.probes += 1
        if fault and self._probe_failed:
            probation.find(Finding("probes", True, fault))
        self._probe_failed = bool(fault)
        self._next_probe = 0 if fault else self._next_probe

    async def _act_on(self, probation: Probation) -> None:
        options, new = self._lane.options, probation.findings[self._saved.findings_told :]
        self._saved.findings_told = len(probation.findings)
        if any(finding.is_harm for finding in new):
            probation.state, probation.has_ended = "harmed", True
            self._saved.rollback_is_due = options.probation == "rollback"
            await self._save()
            if not self._saved.rollback_is_due:
                await self._report("harmed", f"revision {probation.revision} does harm: {probation.summary}", probation)
        elif new:
            probation.state = "alarm"
            evidence = "; ".join(finding.evidence for finding in new)
            await self._report("alarm", f"on revision {probation.revision}, {evidence}", probation)
        elif probation.has_run_its_course(time.time(), options.probation_hours):
            probation.has_ended = True
            if probation.state == "watching":
                probation.state = "passed"
                await self._report("passed", f"revision {probation.revision} passed: {probation.summary}", probation)

    async def _try_rollback(self) -> None:
        """Roll back once. Whether or not that works, the rest is left to a person."""
        harmed, lane = self._saved, self._lane
        probation = harmed.probation
        assert probation
        if lane.route.state == LaneState.STOPPED or not lane.revision or lane.revision.number != probation.revision:
            return
        try:
            result = await self._roll_back(lane.name, probation.against, f"probation: {probation.summary}")
            if result is None:
                return
            cause = result["cause"] if result["outcome"] == "failed" else None
        except LanewrightError as error:
            cause = error.what
        self._follow_revision()
        harmed.rollback_is_due = False
        if cause:
            text = f"revision {probation.revision} does harm, and could not be rolled back ({cause})"
        else:
            text = f"revision {probation.revision} was rolled back to {probation.against}"
            self.rollbacks += 1
        await self._report("harmed" if cause else "rolled_back", f"{text}: {probation.summary}", probation)

    async def _report(self, event: str, text: str, probation: Probation) -> None:
        name, is_alarm = self._lane.name, event != "passed"
        self.alarms += is_alarm
        (self._log.warn if is_alarm else self._log.note)(f"{name}: {text}")
        revisions = {"revision": probation.revision, "against": probation.against}
        self._tell({"event": event, "lane": name, "text": f"{name}: {text}", **revisions})
        await self._lane.store.record_event(name, "alarm" if is_alarm else "probation", "done", text)
        await self._save()

    async def _save(self, unless_within: float = 0) -> None:
        if time.monotonic() - self._written_at >= unless_within:
            self._written_at = time.monotonic()
            if (encoded := msgspec.json.encode(self._saved)) != self._written:
                with suppress(OSError):  # a full disk; the counts are still in memory
                    await asyncio.to_thread(saved.save, self._lane.name, encoded)
                    self._written = encoded
