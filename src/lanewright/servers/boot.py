"""Wait for an engine to answer, and say why it did not. Twins and production engines both boot through here."""

from __future__ import annotations

import asyncio
import signal
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from lanewright.client import RefusedError, RequestError, StalledError, UnreachableError
from lanewright.engines.diagnosis import diagnose
from lanewright.engines.findings import Finding
from lanewright.engines.log import EngineLog
from lanewright.progress import Progress
from lanewright.servers.launch.launch import Launch

LOADING = (502, 503, 504)
_DYING_SECONDS = 5  # an engine answers 500, or drops the connection, a moment before it exits
_LAST_LINES = 500  # an error that it outlived long ago is not why it died


class LoggedProcess(Protocol):
    """An engine's process, wherever it runs."""

    @property
    def log(self) -> Path: ...

    @property
    def alive(self) -> bool: ...


@dataclass(frozen=True)
class Diagnosis:
    """Why an engine stopped answering."""

    summary: str
    finding: Finding
    exit_code: int | None  # None if it was still running


async def wait_until_ready(
    process: LoggedProcess, launch: Launch, ask: Callable[[], Awaitable[None]], name: str, progress: Progress
) -> str | None:
    """Repeat `ask` until the engine answers it. Return the symptom if it never does."""
    started, limit = time.monotonic(), launch.lane.twin.boot_timeout
    while process.alive:
        waited = time.monotonic() - started
        progress.step(f"booting {name}: {waited:.0f} s")
        try:
            async with asyncio.timeout(limit - waited):
                await asyncio.sleep(min(1, 0.02 + waited / 50))
                await ask()
            return None
        except TimeoutError:
            return f"no answer within twin.boot_timeout ({limit:g} s)"
        except (UnreachableError, StalledError):
            continue
        except RequestError as error:
            if not (isinstance(error, RefusedError) and error.status in LOADING):
                return error.what
    return "it exited"


async def stop_and_diagnose(
    process: LoggedProcess,
    launch: Launch,
    stop: Callable[[], Awaitable[int | None]],
    symptom: str,
    old_lines: int | None,
    during: str = "",
) -> Diagnosis:
    """Stop a failed engine, and look for the cause in its log.

    `stop` returns its exit code. `old_lines` of its log are known to be harmless; None means that it never served.
    """
    deadline = time.monotonic() + _DYING_SECONDS
    while process.alive and time.monotonic() < deadline:
        await asyncio.sleep(0.05)
    log = await asyncio.to_thread(
        EngineLog.read, process.log
    )  # first, since being stopped makes it print errors of its own
    exit_code, served, during = await stop(), old_lines is not None, during and f" {during}"
    if exit_code is None:
        what = f"the engine {'stopped serving' if served else 'never served'}{during}: {symptom}"
    else:
        log = await asyncio.to_thread(EngineLog.read, process.log)
        how = signal.strsignal(-exit_code) if exit_code < 0 else f"exit code {exit_code}"
        what = f"the engine died {'while serving' if served else 'as it started'}{during} ({how})"
    if old_lines is not None:
        log = EngineLog(log.after(old_lines).lines[-_LAST_LINES:])
    finding = await asyncio.to_thread(diagnose, launch.engine, log, exit_code)
    return Diagnosis(f"{what}: {finding.cause}" if finding.known else what, finding, exit_code)
