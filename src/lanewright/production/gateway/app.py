"""The gateway's routes, the guard in front of them, and its listening socket."""

from __future__ import annotations

import asyncio
import socket
import time
from typing import Any, cast

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_LATEST

from lanewright.production.gateway.access import Access
from lanewright.production.gateway.connection import Connection
from lanewright.production.gateway.limits import Limits
from lanewright.production.gateway.metrics import Metrics
from lanewright.production.gateway.proxy import PATHS, Proxy
from lanewright.production.gateway.refusal import RefusalError
from lanewright.production.gateway.routes import Route, Routes
from lanewright.production.gateway.state import SERVABLE, State

_BACKLOG = 4096
_FLUSH_SECONDS = 2  # for replies that are complete but not yet sent


class Gateway:
    """Routes that are added to `app` before it listens get the same access rules."""

    def __init__(self, routes: Routes, access: Access, limits: Limits | None = None) -> None:
        self._routes, self._access, self._limits = routes, access, limits or Limits()
        self._metrics = Metrics(routes)
        self._proxy = Proxy(routes, self._limits, self._metrics)
        self._connections: set[Connection] = set()
        self._created = int(time.time())
        self.app = web.Application(middlewares=[self._guard])
        self.app.add_routes([web.post(path, self._proxy.handle) for path in PATHS])
        self.app.add_routes([web.get("/v1/models", self._models), web.get("/v1/models/{name:.+}", self._model)])
        self.app.add_routes([web.get("/health", self._health), web.get("/metrics", self._metrics_page)])
        if access.origins:
            self.app.on_response_prepare.append(self._allow_origin)
        self._runner = web.AppRunner(self.app, handler_cancellation=True, shutdown_timeout=_FLUSH_SECONDS)

    async def listen(self, bound: socket.socket) -> None:
        await self._runner.setup()
        server = cast(web.Server, self._runner.server)
        self._listener = await asyncio.get_running_loop().create_server(
            lambda: Connection(server, self._limits, self._connections), sock=bound, backlog=_BACKLOG
        )
        self._sweeper = asyncio.create_task(self._sweep())

    def stop_listening(self) -> None:
        self._listener.close()

    async def close(self) -> None:
        self.stop_listening()
        self._sweeper.cancel()
        await self._runner.cleanup()
        await self._proxy.close()

    async def _sweep(self) -> None:
        """One timer for all connections, since one for each request would slow every request."""
        while True:
            await asyncio.sleep(min(1, self._limits.header_seconds / 4, self._limits.stall_seconds / 4))
            now = time.monotonic()
            for connection in list(self._connections):
                connection.enforce_deadlines(now)

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        connection, headers = cast(Connection, request.protocol), request.headers
        connection.answering(True)
        try:
            self._access.check_site(headers)
            if request.method == "OPTIONS" and "Origin" in headers:  # a browser asks first, and without its key
                asked = headers.get("Access-Control-Request-Headers", "")
                allowed = asked if asked.isascii() else ""
                return web.Response(status=204, headers={"Access-Control-Allow-Headers": allowed})
            if not self._access.admits(headers) and request.path != "/health":
                raise RefusalError(401, "invalid_api_key", "give the gateway's key as `Authorization: Bearer KEY`")
            return await handler(request)
        except web.HTTPClientError as error:
            code = "unknown_route" if error.status in (404, 405) else "invalid_request"
            what = f"{request.method} {request.path[:100]}: {error.reason.lower()}"
            return _refused(request, RefusalError(error.status, code, what))
        except RefusalError as refusal:
            if refusal.status in (401, 403):
                self._metrics.requests["", "", refusal.status] += 1
            return _refused(request, refusal)
        finally:
            connection.answering(False)

    async def _allow_origin(self, request: web.Request, response: web.StreamResponse) -> None:
        if (origin := request.headers.get("Origin")) in self._access.origins:
            response.headers.update({"Access-Control-Allow-Origin": origin, "Vary": "Origin"})

    def _card(self, name: str, route: Route) -> dict[str, Any]:
        return {"id": name, "object": "model", "created": self._created, "owned_by": "lanewright", "root": route.name}

    async def _models(self, _: web.Request) -> web.Response:
        cards = [self._card(name, route) for name, route in self._routes.names().items()]
        return web.json_response({"object": "list", "data": cards})

    async def _model(self, request: web.Request) -> web.Response:
        name = request.match_info["name"]
        return web.json_response(self._card(name, self._routes.find(name)))

    async def _health(self, request: web.Request) -> web.Response:
        states = {route.name: route.state for route in self._routes.all}
        servable = sum(state in SERVABLE for state in states.values())
        if State.STARTING in states.values():
            status = "starting"
        else:
            status = "ok" if servable == len(states) else "degraded" if servable else "down"
        page = {"status": status} | ({"lanes": states} if self._access.admits(request.headers) else {})
        return web.json_response(page, status=200 if status in ("ok", "degraded") else 503)

    async def _metrics_page(self, _: web.Request) -> web.Response:
        return web.Response(body=self._metrics.page(), headers={"Content-Type": CONTENT_TYPE_LATEST})


def _refused(request: web.Request, refusal: RefusalError) -> web.Response:
    response = refusal.response()
    if not request.content.is_eof():  # what is left of its body would be read as the next request
        response.force_close()
    return response
