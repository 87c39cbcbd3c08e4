"""`serve URL`: stand in front of a deployment that the user keeps, to record what it is sent."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from urllib.parse import urlsplit

import uvloop

from lanewright.client import Client, RefusedError, RequestError
from lanewright.errors import LanewrightError
from lanewright.production.gateway.access import Access
from lanewright.production.gateway.pass_through import PassThrough
from lanewright.production.gateway.routes import Route, Upstream
from lanewright.production.recording.recorder import Recorder
from lanewright.production.serving import Sockets, announce, on_stop_signals, prepare_process
from lanewright.progress import Progress
from lanewright.servers.url import Endpoint
from lanewright.store.traffic.store import Bounds

_ANSWER_SECONDS = 20


def serve_in_front(
    endpoint: Endpoint, name: str | None, listen: Callable[[], tuple[Sockets, Access]], bounds: Bounds, log: Progress
) -> None:
    """Forward and record until SIGTERM or SIGINT. Requests are recorded under `name`, or else the model's."""
    with prepare_process(), ExitStack() as closing:
        first_model = uvloop.run(_first_model(replace(endpoint, timeout=_ANSWER_SECONDS), log))
        sockets, access = listen()
        for bound in sockets:
            closing.enter_context(bound)
        route = Route(name or first_model or urlsplit(endpoint.url).netloc, records_by_model=not name)
        # With no key on either side, whoever checks the clients' keys today goes on doing so.
        has_no_key = not (access.keys or endpoint.api_key)
        route.open(Upstream(endpoint.url, None, endpoint.api_key, gets_client_key=has_no_key))
        uvloop.run(_run(route, sockets, access, Recorder(bounds, access.keys, log), log))


async def _first_model(endpoint: Endpoint, log: Progress) -> str | None:
    """Check that a server is there, which also shows that it is not this gateway's own port."""
    client = Client(endpoint.url, api_key=endpoint.api_key, timeout=endpoint.timeout)
    try:
        await client.find_model()
        return str(client.model)
    except RequestError as error:
        if isinstance(error, RefusedError) and error.turned_away and not endpoint.api_key:
            log.note(f"{endpoint.url} needs a key: your clients' own, or the one that --api-key-env names")
            return None
        remedy = "start it first, and give the URL that stands before /v1"
        raise LanewrightError(endpoint.redactor.text(error.what), where=endpoint.url, remedy=remedy) from None
    finally:
        await client.close()


async def _run(route: Route, sockets: Sockets, access: Access, recorder: Recorder, log: Progress) -> None:
    gateway, signals = PassThrough(route, access, recorder), asyncio.Semaphore(0)
    gateway.metrics.register(recorder)
    on_stop_signals(signals.release)
    async with recorder.running():
        await gateway.listen(*sockets)
        announce(sockets, access, log)
        await signals.acquire()
        log.note("draining; a second signal cuts the requests in flight")
        gateway.stop_listening()
        while route.in_flight and signals.locked():
            await asyncio.sleep(0.05)
        await gateway.close()
    log.note("stopped")
