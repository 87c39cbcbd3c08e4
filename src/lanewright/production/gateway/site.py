"""A listening socket, and the guard in front of whatever routes it is given."""

from __future__ import annotations

import asyncio
import ipaddress
import socket
import time
from collections.abc import Callable
from typing import cast

from aiohttp import web
from aiohttp.typedefs import Handler

from lanewright.production.gateway.access import Access
from lanewright.production.gateway.connection import Connection
from lanewright.production.gateway.limits import Limits
from lanewright.production.gateway.refusal import RefusalError

_BACKLOG = 4096
_FLUSH_SECONDS = 2  # for replies that are complete but not yet sent


class Site:
    """Routes are added to `app` before it listens."""

    def __init__(self, access: Access, limits: Limits | None = None) -> None:
        self.access, self._limits = access, limits or Limits()
        self.public: set[str] = set()  # routes that need no key, or check one of their own
        self.on_loopback = False
        self.on_closing: list[Callable[[], None]] = []  # called before anything drains
        self._connections: set[Connection] = set()
        self.app = web.Application(middlewares=[self._guard])
        if access.origins:
            self.app.on_response_prepare.append(self._allow_origin)
        self._runner = web.AppRunner(self.app, handler_cancellation=True, shutdown_timeout=_FLUSH_SECONDS)

    async def listen(self, bound: socket.socket) -> None:
        self.on_loopback = ipaddress.ip_address(bound.getsockname()[0]).is_loopback
        await self._runner.setup()
        server = cast(web.Server, self._runner.server)
        self._listener = await asyncio.get_running_loop().create_server(
            lambda: Connection(server, self._limits, self._connections), sock=bound, backlog=_BACKLOG
        )
        self._sweeper = asyncio.create_task(self._sweep())

    def stop_listening(self) -> None:
        self._listener.close()
        while self.on_closing:
            self.on_closing.pop()()

    async def close(self) -> None:
        self.stop_listening()
        self._sweeper.cancel()
        await self._runner.cleanup()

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
            self.access.check_site(headers)
            if request.method == "OPTIONS" and "Origin" in headers:  # a browser asks first, and without its key
                asked = headers.get("Access-Control-Request-Headers", "")
                allowed = asked if asked.isascii() else ""
                return web.Response(status=204, headers={"Access-Control-Allow-Headers": allowed})
            if not (self.access.admits(headers) or self._is_public(request)):
                raise RefusalError(401, "invalid_api_key", "give the gateway's key as `Authorization: Bearer KEY`")
            return await handler(request)
        except web.HTTPClientError as error:
            code = "unknown_route" if error.status in (404, 405) else "invalid_request"
            what = f"{request.method} {request.path[:100]}: {error.reason.lower()}"
            return _refused(request, RefusalError(error.status, code, what))
        except RefusalError as refusal:
            if refusal.status in (401, 403):
                self._turned_away(refusal.status)
            return _refused(request, refusal)
        finally:
            connection.answering(False)

    def _is_public(self, request: web.Request) -> bool:
        resource = request.match_info.route.resource
        return resource is not None and resource.canonical in self.public

    async def _allow_origin(self, request: web.Request, response: web.StreamResponse) -> None:
        if (origin := request.headers.get("Origin")) in self.access.origins:
            response.headers.update({"Access-Control-Allow-Origin": origin, "Vary": "Origin"})

    def _turned_away(self, status: int) -> None:
        """For a site that counts them."""


def _refused(request: web.Request, refusal: RefusalError) -> web.Response:
    response = refusal.response()
    if not request.content.is_eof():  # what is left of its body would be read as the next request
        response.force_close()
    return response
