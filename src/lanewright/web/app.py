"""The Observatory's routes. Its files hold no data and need no key; access.py guards everything under api/."""

from __future__ import annotations

from importlib import resources
from pathlib import PurePath

from aiohttp import web
from aiohttp.typedefs import Handler

from lanewright.errors import LanewrightError, plain_errors
from lanewright.production.gateway.app import Gateway
from lanewright.production.gateway.refusal import RefusalError
from lanewright.production.gateway.site import Site
from lanewright.web import boards
from lanewright.web.access import ObservatoryAccess
from lanewright.web.psyches import Psyches
from lanewright.web.starter import Offer, Starter
from lanewright.web.watching import Watching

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


def mount(site: Site, offer: Offer | None = None, *, keyed: bool = False) -> str:
    """Add the Observatory to a site, and return its path. If `keyed`, or on a keyed gateway, everyone needs its key."""
    gateway_keys = site.access.keys if isinstance(site, Gateway) else ()
    guard = ObservatoryAccess(site, keyed or bool(gateway_keys))
    starter = Starter(offer or Offer(), gateway_keys)
    watching = Watching()
    psyches = Psyches(starter, watching)

    async def to_the_page(_: web.Request) -> web.Response:
        return web.Response(status=302, headers={"Location": PATH})

    async def access(request: web.Request) -> web.Response:
        """So that the page can ask for a key without first being refused."""
        return web.json_response({"admitted": await guard.admits(request)})

    public: dict[str, Handler] = {"/": to_the_page, PATH.rstrip("/"): to_the_page, f"{PATH}access": access}
    for file in resources.files(__package__).joinpath("static").iterdir():
        if kind := _TYPES.get(PurePath(file.name).suffix):
            public[PATH + file.name.replace("index.html", "")] = _file(file.read_bytes(), kind)
    site.public |= public.keys()
    site.app.add_routes(web.get(path, _answered(handler)) for path, handler in public.items())
    for method, path, handler in (*boards.Boards().routes(), *psyches.routes()):
        resource = site.app.router.add_resource(f"{PATH}api/{path}")
        resource.add_route(method, _answered(_guarded(handler, guard)))
        site.public.add(resource.canonical)
    site.on_closing += [psyches.close, starter.stop_all]
    site.app.on_cleanup.extend([lambda _: starter.wait(), lambda _: watching.close()])
    return PATH


def _file(body: bytes, kind: str) -> Handler:
    async def send(_: web.Request) -> web.Response:
        return web.Response(body=body, content_type=kind, charset="utf-8")

    return send


def _guarded(handler: Handler, guard: ObservatoryAccess) -> Handler:
    async def check(request: web.Request) -> web.StreamResponse:
        if not await guard.admits(request):
            what = "the Observatory has a key of its own; `lanewright observatory --show-key` prints it"
            raise RefusalError(401, "invalid_api_key", what)
        return await handler(request)

    return check


def _answered(handler: Handler) -> Handler:
    async def answer(request: web.Request) -> web.StreamResponse:
        try:
            with plain_errors():
                response = await handler(request)
        except LanewrightError as error:
            response = web.json_response({"error": {"message": str(error)}}, status=400)
        response.headers.update(_HEADERS)
        return response

    return answer
