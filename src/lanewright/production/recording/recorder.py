"""Hand each request to the writer, without ever waiting for it."""

from __future__ import annotations

import asyncio
import sys
import time
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, suppress

import msgspec
from prometheus_client.core import CounterMetricFamily, Metric
from prometheus_client.registry import Collector

from lanewright.production.gateway.access import Keys
from lanewright.production.recording import writer
from lanewright.progress import Progress
from lanewright.redact import inherited_env, without_keys
from lanewright.store.traffic.store import Bounds

MAX_UNWRITTEN_BYTES = 64 << 20  # waiting in memory for a slow disk
_RESTART_SECONDS = 10
_LAST_WRITE_SECONDS = 10
_WARNING_SECONDS = 600  # between two that say the same


class Recorder(Collector):
    """Records requests while it is `running`. One that cannot be recorded is counted, and is served all the same."""

    def __init__(self, bounds: Bounds, keys: Keys, log: Progress) -> None:
        """`keys` are masked wherever a request's text holds them."""
        self._bounds, self._keys, self._log = bounds, keys, log
        self._pipe: asyncio.StreamWriter | None = None
        self._warned: dict[str, float] = {}
        self.lost = 0

    def add(self, lane: str, route: str, body: bytes, secrets: Iterable[str] = ()) -> None:
        pipe = self._pipe
        if pipe is None or pipe.is_closing():
            self._lose(1, "the process that writes them has ended")
        elif pipe.transport.get_write_buffer_size() + len(body) > MAX_UNWRITTEN_BYTES:
            self._lose(1, "the disk cannot keep up")
        else:
            frame = msgspec.msgpack.encode((lane, time.time(), route, without_keys(body, (*self._keys, *secrets))))
            pipe.write(writer.LENGTH.pack(len(frame)) + frame)

    def _lose(self, count: int, why: str) -> None:
        self.lost += count
        if time.monotonic() >= self._warned.get(why, 0):
            self._warned[why] = time.monotonic() + _WARNING_SECONDS
            self._log.warn(f"requests are served, but not all are recorded: {why}")

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        self._process = await self._start_writer()
        self._log.note(f"recording requests, up to {self._bounds.megabytes:g} MB and for {self._bounds.days:g} days")
        listening = asyncio.create_task(self._keep_writing())
        try:
            yield
        finally:
            listening.cancel()
            if self._pipe:
                self._pipe.close()
            with suppress(TimeoutError):  # it then finishes by itself
                await asyncio.wait_for(self._process.wait(), _LAST_WRITE_SECONDS)

    async def _start_writer(self) -> asyncio.subprocess.Process:
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", writer.__name__, str(self._bounds.megabytes), str(self._bounds.days)),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.DEVNULL,  # a traceback could quote a request
            env=inherited_env(),
        )
        self._pipe = process.stdin
        return process

    async def _keep_writing(self) -> None:
        while True:
            assert self._process.stdout
            async for line in self._process.stdout:
                count, _, why = line.decode().strip().partition(" ")
                self._lose(int(count), why)
            self._pipe = None
            await self._process.wait()
            await asyncio.sleep(_RESTART_SECONDS)
            with suppress(OSError):
                self._process = await self._start_writer()

    def collect(self) -> Iterator[Metric]:
        yield CounterMetricFamily("lanewright_unrecorded_requests", "Requests that could not be recorded.", self.lost)
