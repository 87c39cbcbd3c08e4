"""Listen on a socket, and guard its routes with access checks and with deadlines for each connection."""

from __future__ import annotations

import asyncio
import ipaddress
import logging
import socket
import time
from collections.abc import Callable
from functools import partial
from typing import cast

from aiohttp import web
from aiohttp.typedefs import Handler

from lanewright.production.gateway.access import Access
from lanewright.production.gateway.limits import Limits
from lanewright.production.gateway.refusal import RefusalError

_BACKLOG = 4096
_FLUSH_SECONDS = 2  # for replies that are complete but not yet sent
_IDLE_SECONDS = 75
# aiohttp's own messages quote the bytes that it could not parse, which may be a key or a prompt.
_SILENT = logging.Logger("gateway", logging.CRITICAL + 1)


class Site:
    """An HTTP server with access checks and limits. Add routes to `app` before it listens."""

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

    async def listen(self, *sockets: socket.socket) -> None:
        self.on_loopback = all(ipaddress.ip_address(bound.getsockname()[0]).is_loopback for bound in sockets)
        await self._runner.setup()
        connect = partial(Connection, cast(web.Server, self._runner.server), self._limits, self._connections)
        loop = asyncio.get_running_loop()
        self._listeners = [await loop.create_server(connect, sock=bound, backlog=_BACKLOG) for bound in sockets]
        self._sweeper = asyncio.create_task(self._sweep())

    def stop_listening(self) -> None:
        for listener in self._listeners:
            listener.close()
        while self.on_closing:
            self.on_closing.pop()()

    async def close(self) -> None:
        self.stop_listening()
        self._sweeper.cancel()
        await self._runner.cleanup()

    async def _sweep(self) -> None:
        """Enforce all connections' deadlines with one timer, since one for each request would slow every request."""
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
        """Note a refused key, host or origin. A site that counts them overrides this."""


def _refused(request: web.Request, refusal: RefusalError) -> web.Response:
    response = refusal.response()
    if not request.content.is_eof():  # what is left of its body would be read as the next request
        response.force_close()
    return response


class Connection(web.RequestHandler):
    """A client's connection, with the deadlines that aiohttp leaves to a proxy in front of it."""

    def __init__(self, server: web.Server, limits: Limits, others: set[Connection]) -> None:
        loop = asyncio.get_running_loop()
        super().__init__(
            server,
            loop=loop,
            keepalive_timeout=_IDLE_SECONDS,
            logger=_SILENT,
            access_log=_SILENT,
            auto_decompress=False,
        )
        self._limits, self._others = limits, others
        self._answering = False
        self._asking_since: float | None = time.monotonic()
        self._stalled_since: float | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._others.add(self)
        if len(self._others) > self._limits.connections:
            what = f"the gateway holds at most {self._limits.connections:,} connections; try again shortly"
            self._turn_away(RefusalError(503, "too_many_connections", what))

    def connection_lost(self, exc: BaseException | None) -> None:
        self._others.discard(self)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if data and not self._answering and self._asking_since is None:
            self._asking_since = time.monotonic()
        super().data_received(data)

    def pause_writing(self) -> None:
        self._stalled_since = time.monotonic()
        super().pause_writing()

    def resume_writing(self) -> None:
        self._stalled_since = None
        super().resume_writing()

    def answering(self, now: bool) -> None:
        self._answering, self._asking_since = now, None

    def handle_error(
        self, request: web.BaseRequest, status: int = 500, exc: BaseException | None = None, message: str | None = None
    ) -> web.StreamResponse:
        if request.writer.output_size:
            raise ConnectionError("the reply has begun")
        if status == 400:
            response = RefusalError(400, "invalid_http", "this is not HTTP, or its headers are too long").response()
        else:
            response = RefusalError(status, "internal_error", f"the gateway failed ({type(exc).__name__})").response()
        response.force_close()
        return response

    def enforce_deadlines(self, now: float) -> None:
        if self._stalled_since and now - self._stalled_since > self._limits.stall_seconds and self.transport:
            self.transport.abort()  # which cancels its request, and so frees the engine
        elif self._asking_since and now - self._asking_since > self._limits.header_seconds:
            what = f"a request's headers must arrive within {self._limits.header_seconds:g} s"
            self._turn_away(RefusalError(408, "request_timeout", what))

    def _turn_away(self, refusal: RefusalError) -> None:
        if self.transport and not self.transport.is_closing():
            self.transport.write(refusal.on_the_wire())
            self.transport.close()
