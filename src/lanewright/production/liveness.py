"""Tell an engine that has frozen from one that is busy with a long prefill.

Silence alone never decides it: a prefill sends nothing for minutes, and /health may wait while all of the HTTP
threads are taken. Nor does /health clear an engine, since its HTTP server can outlive the part that computes. An engine
is frozen when it sends nothing and something else shows that it is not working either.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from lanewright.client import GarbledError, RefusedError, RequestError, StalledError, UnreachableError
from lanewright.production.activity import Activity, ActivityMeter, gpus_are_idle
from lanewright.servers.devices import Device

if TYPE_CHECKING:
    from lanewright.production.instance import Instance

FROZEN_SECONDS = 24.0  # with the pulses before it and the 10 s that a process gets to end, well within a minute
# An engine that spins looks like one that works, so it gets this long without output, or request_timeout if longer.
LONGEST_SILENCE = 600.0
LAST_CHANCE_SECONDS = 120.0  # then, to finish the batch of a request that has timed out, and answer the probe
_MOST_HEALTH_FAILURES = 3
_PULSES_BEFORE_PROBE, _PULSES_BEFORE_UNRESPONSIVE = 2, 3
_ERROR_CHECK_SECONDS = 2
_PREFILL_LOGGED = b"prompt processing"  # llama.cpp logs this for each batch
_LOG_TAIL_BYTES = 1 << 16


class Liveness:
    """Watches one engine that serves. While it is in doubt, `upstream.unresponsive` says why, and new requests wait."""

    def __init__(self, instance: Instance, device: Device, on_recovery: Callable[[], None]) -> None:
        self._instance, self._upstream, self._device = instance, instance.upstream, device
        self._on_recovery = on_recovery
        self._meter = ActivityMeter(instance.launch, instance.process)
        self._health: asyncio.Task[bool | None] | None = None
        self._probe: asyncio.Task[bool] | None = None
        self._health_failures = 0
        self._heard, self._used, self._log_size = self._upstream.heard, self._upstream.used, self._size_of_log()
        self._silence = 0.0  # seconds for which it has owed output and sent none
        self._suspect_pulses, self._suspect_since = 0, 0.0
        # /health needs a free HTTP thread. llama.cpp has at least two more of them than it has slots.
        self._load_with_spare_thread: int = instance.launch.knobs.get("max_sequences", 1) + 1
        self._load_when_asked = 0
        self.frozen = False

    async def until_lost(self, pulse_seconds: float) -> str:
        """Return the symptom, once the engine must be replaced."""
        self._upstream.check_if_down = self._check_if_down
        try:
            while True:
                started = time.monotonic()
                if self._health is None:  # a slow answer is waited for over several pulses
                    self._health = asyncio.create_task(self._ask_health())
                    self._load_when_asked = self._upstream.in_flight
                await asyncio.sleep(pulse_seconds)
                if symptom := await self._pulse(started):
                    return symptom
        finally:
            self._upstream.check_if_down = None
            for task in filter(None, (self._health, self._probe)):
                task.cancel()

    async def _check_if_down(self) -> bool:
        """Check at once, because a request has failed. vLLM answers 500 for a while before it exits."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_ERROR_CHECK_SECONDS):
                if await self._ask_health() is False:
                    self._upstream.unresponsive = "a request failed, and so does /health"
                    if self._health and self._health.done():  # that answer is out of date
                        self._health = None
                    return True
        return False

    async def _ask_health(self) -> bool | None:
        """Return whether it is healthy, or None if it gave no answer."""
        try:
            await self._instance.client.text("/health")
        except StalledError:
            return None
        except UnreachableError:
            return False
        except (RefusedError, GarbledError) as error:
            return getattr(error, "status", 0) < 500
        return True

    async def _ask_for_a_token(self) -> bool:
        try:
            await self._instance.warm()
        except RequestError as error:
            return not isinstance(error, StalledError | UnreachableError)
        return True

    async def _pulse(self, started: float) -> str | None:
        upstream = self._upstream
        alive = self._made_progress()
        some_ended, self._used = upstream.used != self._used, upstream.used
        owes_output = bool(upstream.in_flight or upstream.casualties.any_since(started) or self._probe)
        in_doubt = not alive and (owes_output or not (self._health and self._health.done()))
        activity = Activity.UNKNOWN
        if in_doubt or not (alive or self._device.host):  # a look at an idle engine is not worth a connection over ssh
            activity = await asyncio.to_thread(self._activity, in_doubt)
        alive |= self._made_progress()
        if self._health is None:
            return None
        healthy = self._take_health(self._health)
        if healthy and not some_ended:  # so it did not have to wait for a request's thread
            self._load_with_spare_thread = max(self._load_with_spare_thread, self._load_when_asked)
        if self._health_failures >= _MOST_HEALTH_FAILURES:
            return f"/health failed {self._health_failures} times in a row"
        if alive:
            self._silence = 0
        elif in_doubt:
            self._silence += time.monotonic() - started
        sign = None if alive else self._sign_of_freeze(activity, healthy is not None, owes_output)
        self._suspect_pulses = self._suspect_pulses + 1 if sign else 0
        if self._suspect_pulses == 1:
            self._suspect_since = time.monotonic()
        # A probe takes a slot and may evict its cached prompt, so an engine that is seen to work is spared it.
        if healthy and (self._suspect_pulses >= _PULSES_BEFORE_PROBE or self._silence >= self._longest_silence):
            self._send_probe()
        if sign and self._suspect_pulses >= _PULSES_BEFORE_UNRESPONSIVE:
            upstream.unresponsive = sign
            self.frozen = time.monotonic() - self._suspect_since >= FROZEN_SECONDS
        elif upstream.unresponsive and healthy is not False:
            upstream.unresponsive = None
            self._on_recovery()
        return f"it froze ({sign})" if self.frozen else None

    def _take_health(self, asked: asyncio.Task[bool | None]) -> bool | None:
        if not asked.done():
            return None
        self._health = None
        if (healthy := asked.result()) is not None:
            self._health_failures = 0 if healthy else self._health_failures + 1
        return healthy

    @property
    def _longest_silence(self) -> float:
        return max(self._instance.launch.lane.twin.request_timeout, LONGEST_SILENCE)

    def _sign_of_freeze(self, activity: Activity, health_answers: bool, owes_output: bool) -> str | None:
        if activity is Activity.STOPPED:
            return "one of its processes is suspended"
        if not health_answers:
            has_spare_thread = self._load_when_asked <= self._load_with_spare_thread
            may_be_busy = activity is Activity.WORKING or (activity is Activity.UNKNOWN and not has_spare_thread)
            if not (self._upstream.in_flight and may_be_busy):
                return "it does not answer /health"
        elif owes_output and activity is Activity.IDLE:
            return "it has requests, but sends nothing and uses neither CPU nor GPU"
        if self._silence >= self._longest_silence + LAST_CHANCE_SECONDS:
            return f"it has had requests, but sent nothing, for {self._silence:.0f} s"
        return None

    def _activity(self, in_doubt: bool) -> Activity:
        """Read the engine's activity. One on a GPU may work with an idle CPU, so its GPUs must be idle too."""
        activity = self._meter.read()
        if activity is Activity.IDLE and (self._device.gpus or self._instance.notes["evidence"]["on_gpu"]):
            return Activity.IDLE if in_doubt and gpus_are_idle(self._device) else Activity.UNKNOWN
        return activity

    def _send_probe(self) -> None:
        awake = self._instance.notes["usable"] and not self._instance.notes["asleep"]  # a request kills a sleeping vLLM
        if awake and (self._probe is None or self._probe.done()):
            self._probe = asyncio.create_task(self._ask_for_a_token())

    def _made_progress(self) -> bool:
        """Return whether it has sent output, answered the probe or logged a prefill since the last call."""
        spoke, self._heard = self._upstream.heard != self._heard, self._upstream.heard
        answered = bool(self._probe and self._probe.done() and self._probe.result())
        progress = self._logged_prefill() or spoke or answered
        if progress and self._probe:
            self._probe.cancel()
            self._probe = None
        return progress

    def _size_of_log(self) -> int:
        try:
            return self._instance.process.log.stat().st_size
        except OSError:
            return 0

    def _logged_prefill(self) -> bool:
        before, self._log_size = self._log_size, self._size_of_log()
        grown = min(self._log_size - before, _LOG_TAIL_BYTES)
        if grown > 0:
            with suppress(OSError), self._instance.process.log.open("rb") as log:
                log.seek(self._log_size - grown)
                return _PREFILL_LOGGED in log.read(grown)
        return False
