"""`serve`: run the gateway, the supervisor and its control socket in one process."""

from __future__ import annotations

import asyncio
import gc
import os
import resource
import signal
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import uvloop

from lanewright import paths
from lanewright.errors import LanewrightError
from lanewright.production import address, control, home
from lanewright.production.control import Message
from lanewright.production.gateway.access import Access
from lanewright.production.gateway.app import Gateway
from lanewright.production.gateway.routes import Routes
from lanewright.production.gateway.site import Site
from lanewright.production.startup import Startup
from lanewright.production.supervisor import Supervisor
from lanewright.progress import Progress
from lanewright.store.production import open_production

Sockets = list[socket.socket]  # the first is the one that commands on this machine use
Pages = Callable[[Site], str]  # adds routes to the gateway, and gives their path

_LOCK_SECONDS = 3  # another command may hold it for a moment
_OPEN_FILES = 65_536  # each stream takes two, and the usual limit is 1,024


def serve(files: Sequence[Path], listen: Callable[[], tuple[Sockets, Access]], log: Progress, pages: Pages) -> None:
    """Serve the lanes until SIGTERM or SIGINT."""
    with _ignoring_sighup(), _only_supervisor(), open_production() as store, ExitStack() as closing:
        startup = Startup(store, log)
        startup.read(files)
        sockets, access = listen()
        for bound in sockets:
            closing.enter_context(bound)
        supervisor = Supervisor(startup.prepare(), store, log, startup.left_out)
        _allow_more_files()
        gc.freeze()  # or each full collection would walk every imported module, while requests wait
        uvloop.run(_run(supervisor, sockets, access, log, pages))


@contextmanager
def _ignoring_sighup() -> Iterator[None]:
    """Ignore SIGHUP. It comes from a closed terminal, a log rotation or a habit of reloading, and none means stop."""
    before = signal.signal(signal.SIGHUP, lambda *_: None)  # engines would inherit SIG_IGN
    try:
        yield
    finally:
        signal.signal(signal.SIGHUP, before)


def _allow_more_files() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    most = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(_OPEN_FILES, hard)
    if 0 < soft < most:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, hard))


@contextmanager
def _only_supervisor() -> Iterator[None]:
    deadline = time.monotonic() + _LOCK_SECONDS
    while time.monotonic() < deadline:
        with home.exclusive() as mine:
            if mine:
                yield
                return
        time.sleep(0.1)
    raise LanewrightError(
        "another `serve`, or a command that changes production, is running",
        where=str(paths.home()),
        remedy="give one `serve` all the lanes, or set another LANEWRIGHT_HOME",
    )


async def _run(supervisor: Supervisor, sockets: Sockets, access: Access, log: Progress, pages: Pages) -> None:
    url = address.url_of(sockets[0])
    gateway = Gateway(Routes(supervisor.routes()), access)
    watched_at = pages(gateway)
    stopping, working = asyncio.Event(), set[asyncio.Task[Any]]()

    async def handle(request: Message, progress: Progress) -> Message:
        if request["command"] == "status":
            return {"url": url, "pid": os.getpid(), "lanes": supervisor.status()}
        if stopping.is_set():
            raise LanewrightError("`serve` is shutting down", remedy="try again when it has ended")
        return await supervisor.handle(request, progress)

    def on_signal() -> None:
        if stopping.is_set():
            supervisor.cut_short()
        stopping.set()

    for number in (signal.SIGTERM, signal.SIGINT):
        if number == signal.SIGTERM or signal.getsignal(number) is not signal.SIG_IGN:  # as in a shell's background
            asyncio.get_running_loop().add_signal_handler(number, on_signal)
    commands = await control.listen(handle, working, log)
    await gateway.listen(*sockets)
    log.note(f"listening on {url}/v1, {'with' if access.keys else 'without'} an API key")
    for bound in sockets[1:]:
        log.note(f"containers reach it at http://{address.DOCKER_HOST_NAME}:{bound.getsockname()[1]}/v1")
    log.note(f"the Observatory is at {url}{watched_at}")
    running, waiting = asyncio.create_task(supervisor.run()), asyncio.create_task(stopping.wait())
    await asyncio.wait((running, waiting), return_when=asyncio.FIRST_COMPLETED)
    if running.done():
        running.result()  # a bug leaves the engines up, for the next supervisor
    else:
        log.note("draining; a second signal cuts the requests in flight")
    gave_up = not stopping.is_set()
    stopping.set()
    gateway.stop_listening()
    for task in (running, *working):
        task.cancel()
    await asyncio.gather(running, *working, return_exceptions=True)
    await supervisor.shut_down()
    await gateway.close()
    commands.close()
    if gave_up:
        causes = "; ".join(f"{name}: {lane.cause}" for name, lane in supervisor.lanes.items())
        raise LanewrightError(f"no lane could start. {causes}")
    log.note("stopped")
