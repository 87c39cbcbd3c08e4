"""A client's connection, with the deadlines that aiohttp leaves to a proxy in front of it."""

from __future__ import annotations

import asyncio
import logging
import time

from aiohttp import web

from lanewright.production.gateway.limits import Limits
from lanewright.production.gateway.refusal import RefusalError

_IDLE_SECONDS = 75
# aiohttp's own messages quote the bytes that it could not parse, which may be a key or a prompt.
_SILENT = logging.Logger("gateway", logging.CRITICAL + 1)


class Connection(web.RequestHandler):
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
