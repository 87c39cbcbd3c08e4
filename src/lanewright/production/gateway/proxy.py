"""Forward one request to its lane's engine, and the reply back as it comes."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache

import aiohttp
from aiohttp import web
from aiohttp.http import HttpProcessingError
from yarl import URL

from lanewright.production.gateway.body import Bodies, model_of, with_fields
from lanewright.production.gateway.limits import Limits
from lanewright.production.gateway.metrics import Metrics
from lanewright.production.gateway.refusal import RefusalError
from lanewright.production.gateway.routes import Route, Routes, Upstream

# All that is ever forwarded. Engines also have routes that load adapters, write files or run code.
PATHS = (
    "/v1/chat/completions",
    "/v1/completions",
    "/v1/embeddings",
    "/v1/responses",
    "/v1/messages",
    "/v1/messages/count_tokens",
    "/v1/rerank",
    "/v2/rerank",
    "/rerank",
    "/tokenize",
    "/detokenize",
)
_REQUEST_HEADERS = ("Anthropic-Version", "Anthropic-Beta", "X-Request-Id", "Traceparent", "Tracestate")
_REPLY_HEADERS = ("Content-Type", "Content-Encoding", "X-Request-Id", "Retry-After")
# In llama.cpp an open connection holds one of a few threads even while it is idle, and others queue behind it. So
# connections are reused only while replies are quick enough for that to matter, and are not kept for long.
_QUICK_SECONDS, _IDLE_SECONDS = 0.25, 0.25
_KNOCKS, _KNOCK_SECONDS = 100, 0.1  # the supervisor notices a dead engine long before these run out
_CLIENT_LEFT = 499

_url = lru_cache(maxsize=256)(URL)


@dataclass(slots=True)
class _Exchange:
    request: web.Request
    started: float
    lane: str = ""
    status: int = _CLIENT_LEFT


class Proxy:
    def __init__(self, routes: Routes, limits: Limits, metrics: Metrics) -> None:
        self._routes, self._metrics, self._bodies = routes, metrics, Bodies(limits)
        self._pooled = _session(aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS))
        self._fresh = _session(aiohttp.TCPConnector(limit=0, force_close=True))

    async def close(self) -> None:
        await self._pooled.close()
        await self._fresh.close()

    async def handle(self, request: web.Request) -> web.StreamResponse:
        exchange, metrics, body = _Exchange(request, time.monotonic()), self._metrics, b""
        try:
            body = await self._bodies.read(request)
            asked = model_of(body)
            route = self._routes.find(asked)
            exchange.lane = route.name
            return await self._forward(exchange, route, body, asked)
        except RefusalError as refusal:
            exchange.status = refusal.status
            raise
        finally:
            self._bodies.release(body)
            metrics.requests[exchange.lane, request.path, exchange.status] += 1
            if exchange.lane:
                metrics.observe("request", exchange.lane, time.monotonic() - exchange.started)

    async def _forward(self, exchange: _Exchange, route: Route, body: bytes, asked: str | None) -> web.StreamResponse:
        for _ in range(_KNOCKS):
            upstream = await route.acquire()
            route.in_flight += 1
            try:
                reply = await self._send(exchange, upstream, _for_engine(body, asked, route, upstream, exchange))
                if reply is not None:
                    try:
                        return await self._relay(exchange, upstream, reply)
                    finally:
                        upstream.quick = time.monotonic() - exchange.started < _QUICK_SECONDS
                        reply.release()  # closes a connection that is in mid-reply, which makes the engine stop
            finally:
                route.in_flight -= 1
                upstream.release()
            await asyncio.sleep(_KNOCK_SECONDS)
        raise RefusalError(502, "engine_unreachable", f"the engine of {route.name} takes no connections")

    async def _send(self, exchange: _Exchange, upstream: Upstream, body: bytes) -> aiohttp.ClientResponse | None:
        """None if the request never reached the engine, and so may wait for the next one."""
        given = exchange.request.headers
        headers = {name: given[name] for name in _REQUEST_HEADERS if name in given and given[name].isascii()}
        headers["Content-Type"] = "application/json"
        if upstream.api_key:
            headers["Authorization"] = f"Bearer {upstream.api_key}"
        url = _url(upstream.url + exchange.request.path)
        # A pooled connection may have been closed just as it was taken, so that failure earns one more try. It goes to
        # the same engine: a request that killed one must not be given the next.
        sessions = (self._pooled, self._fresh) if upstream.quick else (self._fresh,)
        for session in sessions:
            try:
                return await session.post(url, data=body, headers=headers, allow_redirects=False)
            except aiohttp.ClientError as error:
                if isinstance(error, aiohttp.ClientConnectorError) and session is sessions[0]:
                    return None
        raise RefusalError(502, "engine_failed", f"the engine of {exchange.lane} ended before it answered")

    async def _relay(
        self, exchange: _Exchange, upstream: Upstream, reply: aiohttp.ClientResponse
    ) -> web.StreamResponse:
        given = reply.headers
        headers = {name: given[name] for name in _REPLY_HEADERS if name in given and given[name].isprintable()}
        headers["X-Lanewright-Revision"] = str(upstream.revision)
        content, request = reply.content, exchange.request
        if content.is_eof():  # all of it is here, so one write will do
            self._first_byte(exchange, upstream)
            exchange.status = reply.status
            return web.Response(status=reply.status, body=content.read_nowait(), headers=headers)
        events = reply.content_type == "text/event-stream"
        if events:  # or a proxy further out would hold them back
            headers |= {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
        response = web.StreamResponse(status=reply.status, headers=headers)
        response.content_length = None if events else reply.content_length
        first = True
        with _ending_if_garbled(reply):
            await response.prepare(request)
            while True:
                try:
                    chunk = await content.readany()
                except (aiohttp.ClientError, HttpProcessingError):
                    exchange.status = 502
                    return await _cut(request, response, events, exchange.lane)
                if not chunk:
                    break
                if first:
                    self._first_byte(exchange, upstream)
                first, upstream.heard = False, time.monotonic()
                # A slow client blocks this write, which stops the reading, which fills the engine's own socket.
                await response.write(chunk)
        exchange.status = reply.status
        return response

    def _first_byte(self, exchange: _Exchange, upstream: Upstream) -> None:
        upstream.heard = time.monotonic()
        self._metrics.observe("first_byte", exchange.lane, upstream.heard - exchange.started)


def _for_engine(body: bytes, asked: str | None, route: Route, upstream: Upstream, exchange: _Exchange) -> bytes:
    """Whoever asks for an adapter is never answered by the base model, even if the engine has since lost it."""
    if asked is None or asked in (upstream.model, route.name) or asked in route.aliases:
        fields = upstream.picking_none
    elif (name := asked.removeprefix(f"{route.name}:")) == asked or asked in route.adapters:
        return body
    elif name in upstream.picking:
        fields = upstream.picking[name]
    else:
        raise RefusalError(404, "model_not_found", f"{route.name} no longer has the adapter {name}", "model")
    if fields and (path := exchange.request.path) in upstream.deaf_routes:
        what = f"the engine of {route.name} cannot keep its adapters apart on {path}; use /v1/chat/completions"
        raise RefusalError(400, "route_not_supported", what)
    return with_fields(body, {"model": upstream.model, **fields}) if fields or asked != upstream.model else body


@contextmanager
def _ending_if_garbled(reply: aiohttp.ClientResponse) -> Iterator[None]:
    """At a malformed chunk aiohttp closes the connection, but leaves whoever reads the body waiting for ever."""
    protocol = reply.connection.protocol if reply.connection else None
    closed = getattr(protocol, "closed", None)  # which an older aiohttp lacks

    def look(_: object = None) -> None:
        if closed and closed.done() and not closed.cancelled():
            closed.exception()  # or asyncio would log that nobody had
        error = None if protocol is None else protocol.exception()
        if isinstance(error, HttpProcessingError) and not reply.content.is_eof():
            reply.content.set_exception(error)

    look()
    if closed:
        closed.add_done_callback(look)
    try:
        yield
    finally:
        if closed:
            closed.remove_done_callback(look)


async def _cut(request: web.Request, response: web.StreamResponse, events: bool, lane: str) -> web.StreamResponse:
    """The status has been sent, so say it in the stream, and end without the mark of a whole reply."""
    if events:
        refusal = RefusalError(502, "engine_failed", f"the engine of {lane} ended in mid-reply")
        await response.write(b"\n\nevent: error\ndata: " + refusal.body + b"\n\n")
    if request.transport:
        request.transport.close()
    return response


def _session(connector: aiohttp.TCPConnector) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=connector,
        timeout=aiohttp.ClientTimeout(),  # a reply takes as long as its client will wait
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
        skip_auto_headers=("Accept-Encoding", "User-Agent"),
        read_bufsize=1 << 16,
    )
