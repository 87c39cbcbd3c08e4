"""`serve`: run the gateway, the supervisor and its control socket in one process."""

from __future__ import annotations

import asyncio
import gc
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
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
from lanewright.production.probation import webhook
from lanewright.production.probation.watches import Watches
from lanewright.production.recording import traffic
from lanewright.production.recording.recorder import Recorder
from lanewright.production.serving import Sockets, announce, on_stop_signals, prepare_process
from lanewright.production.startup import Startup
from lanewright.production.supervisor import Supervisor
from lanewright.progress import Progress
from lanewright.store.production import open_production
from lanewright.store.traffic.store import Bounds

Pages = Callable[[Site], str]  # adds routes to the gateway, and gives their path

_LOCK_SECONDS = 3  # another command may hold it for a moment


def serve(
    files: Sequence[Path],
    listen: Callable[[], tuple[Sockets, Access]],
    log: Progress,
    pages: Pages,
    record: Bounds | None = None,
) -> None:
    """Serve the lanes until SIGTERM or SIGINT."""
    webhook_url = webhook.url_from_environment()
    with prepare_process(), _only_supervisor(), open_production() as store, ExitStack() as closing:
        startup = Startup(store, log)
        startup.read(files)
        sockets, access = listen()
        for bound in sockets:
            closing.enter_context(bound)
        supervisor = Supervisor(startup.prepare(), store, log, startup.left_out)
        watches = Watches(supervisor, webhook_url, log)
        recorder = Recorder(record, access.keys, log) if record else None

        async def run() -> None:
            gateway = Gateway(Routes(supervisor.routes()), access, recorder=recorder)
            gateway.metrics.register(watches)
            if recorder:
                gateway.metrics.register(recorder)
            async with recorder.running() if recorder else traffic.expiring():
                await _run(supervisor, watches, gateway, sockets, log, pages)

        gc.freeze()  # or each full collection would walk every imported module, while requests wait
        uvloop.run(run())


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


async def _run(
    supervisor: Supervisor, watches: Watches, gateway: Gateway, sockets: Sockets, log: Progress, pages: Pages
) -> None:
    url = address.url_of(sockets[0])
    watched_at = pages(gateway)
    stopping, working = asyncio.Event(), set[asyncio.Task[Any]]()

    async def handle(request: Message, progress: Progress) -> Message:
        if request["command"] == "status":
            lanes = {name: lane | {"probation": watches.shown(name)} for name, lane in supervisor.status().items()}
            return {"url": url, "pid": os.getpid(), "lanes": lanes}
        if stopping.is_set():
            raise LanewrightError("`serve` is shutting down", remedy="try again when it has ended")
        return await supervisor.handle(request, progress)

    def on_signal() -> None:
        if stopping.is_set():
            supervisor.cut_short()
        stopping.set()

    on_stop_signals(on_signal)
    commands = await control.listen(handle, working, log)
    await gateway.listen(*sockets)
    announce(sockets, gateway.access, log)
    log.note(f"the Observatory is at {url}{watched_at}")
    running, waiting = asyncio.create_task(supervisor.run()), asyncio.create_task(stopping.wait())
    async with watches.running():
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
