"""Send commands to the supervisor, as lines of JSON over a Unix socket in production's private folder.

It is not HTTP and has no port, so no inference key and no web page can reach it.
"""

from __future__ import annotations

import asyncio
import json
import os
import socket
import time
import traceback
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any

from lanewright.errors import LanewrightError
from lanewright.production import home
from lanewright.progress import Progress

Message = dict[str, Any]
Handler = Callable[[Message, Progress], Awaitable[Message]]

VERSION = 1
_NAME = "control"
_LONGEST_ADDRESS = 100
_STEP_SECONDS = 0.2
_ANSWER_SECONDS = 20
_PATIENCE = 120


@contextmanager
def _address() -> Iterator[str]:
    """Yield the socket's path. That is limited to about 100 bytes, so a longer one is reached through /proc."""
    path = home.folder() / _NAME
    descriptor = os.open(path.parent, os.O_RDONLY)
    try:
        yield str(path) if len(os.fsencode(path)) <= _LONGEST_ADDRESS else f"/proc/self/fd/{descriptor}/{_NAME}"
    finally:
        os.close(descriptor)


class _Relay(Progress):
    """Sends progress to the command that asked, and to the supervisor's log. Any thread may call it."""

    def __init__(self, writer: asyncio.StreamWriter, log: Progress) -> None:
        self._writer, self._log, self._loop = writer, log, asyncio.get_running_loop()
        self._last_step = 0.0

    def send(self, **message: Any) -> None:
        self._loop.call_soon_threadsafe(self._write, json.dumps(message).encode() + b"\n")

    def _write(self, line: bytes) -> None:
        if not self._writer.is_closing():
            self._writer.write(line)

    def step(self, text: str) -> None:
        if time.monotonic() - self._last_step > _STEP_SECONDS:
            self._last_step = time.monotonic()
            self.send(step=text)

    def note(self, text: str) -> None:
        self._log.note(text)
        self.send(note=text)

    def warn(self, text: str) -> None:
        self._log.warn(text)
        self.send(warn=text)


async def _request(reader: asyncio.StreamReader) -> Message:
    try:
        request = json.loads(await asyncio.wait_for(reader.readline(), _ANSWER_SECONDS))
    except (ValueError, RecursionError, TimeoutError, ConnectionError):
        raise LanewrightError("`serve` could not read that command", remedy="check that no name is too long") from None
    if not isinstance(request, dict) or request.get("version") != VERSION:
        raise LanewrightError("`serve` is of another Lanewright version", remedy="restart it")
    return request


async def listen(handler: Handler, working: set[asyncio.Task[Any]], log: Progress) -> asyncio.Server:
    """Start answering commands. A command's work is finished even if its client goes away."""

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        relay = _Relay(writer, log)
        try:
            relay.send(result=await handler(await _request(reader), relay))
        except LanewrightError as error:
            relay.send(error={"what": error.what, "where": error.where, "remedy": error.remedy})
        except Exception as error:
            what = error.strerror if isinstance(error, OSError) else type(error).__name__
            # Without the error's own text, which may hold a secret.
            frames = traceback.extract_tb(error.__traceback__)
            log.warn(f"a command failed ({what}) at {' > '.join(f'{at.filename}:{at.lineno}' for at in frames)}")
            relay.send(error={"what": f"`serve` could not do that ({what})", "remedy": "its log says where"})
        finally:
            asyncio.get_running_loop().call_soon(writer.close)  # after what was sent

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.create_task(answer(reader, writer))
        working.add(task)
        task.add_done_callback(working.discard)

    (home.folder() / _NAME).unlink(missing_ok=True)
    bound = socket.socket(socket.AF_UNIX)
    with _address() as address:
        bound.bind(address)
    return await asyncio.start_unix_server(accept, sock=bound)


def ask(request: Message, progress: Progress, timeout: float | None = None) -> Message | None:
    """Send a request and return its result, or None if no supervisor is listening."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(timeout)
        try:
            with _address() as address:
                connection.connect(address)
        except (FileNotFoundError, ConnectionRefusedError):
            return None
        try:
            connection.sendall(json.dumps(request | {"version": VERSION}).encode() + b"\n")
            for line in connection.makefile("rb"):
                [(kind, content)] = json.loads(line).items()
                if kind == "error":
                    raise LanewrightError(content["what"], where=content.get("where"), remedy=content["remedy"])
                if kind == "result":
                    return dict(content)
                getattr(progress, kind)(content)
        except TimeoutError:
            raise LanewrightError(f"`serve` gave no answer in {timeout:g} s", remedy="restart it") from None
        except (ConnectionError, ValueError):
            pass
    raise LanewrightError(
        "`serve` ended before it answered",
        remedy="start it again; `lanewright history` then says whether the lane changed",
    )


def live() -> Message | None:
    """Return the supervisor's `url`, `pid` and `lanes`, or None if there is no supervisor."""
    return ask({"command": "status"}, Progress(), _ANSWER_SECONDS)


def order(request: Message, progress: Progress) -> Message:
    """Send a request that only a supervisor can carry out, and raise if there is none."""
    if (result := ask(request, progress)) is None:
        raise LanewrightError("`serve` is not running", remedy="start it with `lanewright serve LANE.yaml`")
    return result


def ask_or_do(request: Message, alone: Callable[[], Message], progress: Progress) -> Message:
    """Send a request to the supervisor. If there is none, call `alone` while holding production's lock."""
    deadline = time.monotonic() + _PATIENCE
    while (result := ask(request, progress)) is None:
        with home.exclusive() as mine:
            if mine:
                return alone()
        if time.monotonic() > deadline:
            raise LanewrightError("another command is in charge of production", remedy="try again when it has finished")
        progress.step("waiting for another command that is in charge of production")
        time.sleep(0.1)
    return result
