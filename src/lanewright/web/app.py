"""Serve the Observatory. Its files hold no data and need no key; access.py guards everything under api/."""

from __future__ import annotations

import asyncio
import signal
import socket
from collections.abc import Awaitable, Callable
from importlib import resources
from pathlib import PurePath

from aiohttp import web
from aiohttp.typedefs import Handler

from lanewright.errors import LanewrightError, plain_errors
from lanewright.production.address import url_of
from lanewright.production.gateway.access import Access
from lanewright.production.gateway.app import Gateway
from lanewright.production.gateway.refusal import RefusalError
from lanewright.production.gateway.site import Site
from lanewright.production.key_file import KeyFile
from lanewright.progress import Progress
from lanewright.web.access import ObservatoryAccess
from lanewright.web.lanes import LaneRoutes
from lanewright.web.orders import OrderRoutes
from lanewright.web.psyches import PsycheRoutes, RunWatcher
from lanewright.web.runs import RunRoutes
from lanewright.web.starter import StartChoices, Starter

PATH = "/observatory/"

_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HEADERS = {
    # A report is shown in a frame that runs no script, and brings its own styles.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; connect-src 'self'; style-src 'self' 'unsafe-inline'; "
        "img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def mount(site: Site, choices: StartChoices | None = None, *, keyed: bool = False) -> str:
    """Add the Observatory to a site, and return its path. If `keyed`, or on a keyed gateway, everyone needs its key."""
    gateway_keys = site.access.keys if isinstance(site, Gateway) else ()
    guard = ObservatoryAccess(site, keyed or bool(gateway_keys))
    starter = Starter(choices or StartChoices(), gateway_keys)
    watcher = RunWatcher()
    psyches, lanes = PsycheRoutes(starter, watcher), LaneRoutes()

    async def to_the_page(_: web.Request) -> web.Response:
        return web.Response(status=302, headers={"Location": PATH})

    async def access(request: web.Request) -> web.Response:
        """Say what the caller may do, so that the page can ask for a key without first being refused."""
        admitted, administers = await guard.admits(request), await guard.administers(request)
        return web.json_response({"admitted": admitted, "administers": administers})

    public: dict[str, Handler] = {"/": to_the_page, PATH.rstrip("/"): to_the_page, f"{PATH}access": access}
    for file in resources.files(__package__).joinpath("static").iterdir():
        if kind := _TYPES.get(PurePath(file.name).suffix):
            public[PATH + file.name.replace("index.html", "")] = _file(file.read_bytes(), kind)
    site.public |= public.keys()
    site.app.add_routes(web.get(path, _with_plain_errors(handler)) for path, handler in public.items())
    for allows, routes in (
        (guard.admits, (*RunRoutes().routes(), *lanes.routes(), *psyches.routes())),
        (guard.administers, (*OrderRoutes().admin_routes(), *lanes.admin_routes(), *psyches.admin_routes())),
    ):
        for method, path, handler in routes:
            resource = site.app.router.add_resource(f"{PATH}api/{path}")
            resource.add_route(method, _with_plain_errors(_guarded(handler, allows)))
            site.public.add(resource.canonical)
    site.on_closing += [psyches.close, starter.stop_all]
    site.app.on_cleanup.extend([lambda _: starter.wait(), lambda _: watcher.close()])
    return PATH


def _file(body: bytes, kind: str) -> Handler:
    async def send(_: web.Request) -> web.Response:
        return web.Response(body=body, content_type=kind, charset="utf-8")

    return send


def _guarded(handler: Handler, allows: Callable[[web.Request], Awaitable[bool]]) -> Handler:
    async def check(request: web.Request) -> web.StreamResponse:
        if not await allows(request):
            what = "the Observatory has a key of its own; `lanewright observatory --show-key` prints it"
            raise RefusalError(401, "invalid_api_key", what)
        return await handler(request)

    return check


def _with_plain_errors(handler: Handler) -> Handler:
    async def answer(request: web.Request) -> web.StreamResponse:
        try:
            with plain_errors():
                response = await handler(request)
        except LanewrightError as error:
            response = web.json_response({"error": {"message": str(error)}}, status=400)
        response.headers.update(_HEADERS)
        return response

    return answer


def serve_alone(bound: socket.socket, access: Access, choices: StartChoices, log: Progress, *, keyed: bool) -> None:
    """Serve the Observatory with no lanes behind it, until SIGTERM or SIGINT."""

    async def run() -> None:
        site, told = Site(access), asyncio.Event()
        path = mount(site, choices, keyed=keyed)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            if number == signal.SIGTERM or signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
                asyncio.get_running_loop().add_signal_handler(number, told.set)
        if isinstance(access.keys, KeyFile):  # SIGHUP then means "read it again", which every request does
            asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, lambda: None)
        await site.listen(bound)
        log.note(f"the Observatory is at {url_of(bound)}{path}")
        await told.wait()
        await site.close()

    with bound:
        asyncio.run(run())
