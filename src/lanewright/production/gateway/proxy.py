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

from lanewright.client import USER_AGENT
from lanewright.production.gateway import passed_headers
from lanewright.production.gateway.body import Bodies, model_of, with_fields
from lanewright.production.gateway.limits import Limits
from lanewright.production.gateway.metrics import GatewayMetrics
from lanewright.production.gateway.refusal import NO_RETRY, RefusalError
from lanewright.production.gateway.routes import Route, Routes, Upstream
from lanewright.production.gateway.suspects import request_key
from lanewright.production.gateway.taps import Observation, Recorder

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
    "/v1/reranking",
    "/reranking",
    "/infill",
    "/completion",
    "/completions",
    "/tokenize",
    "/detokenize",
)
# In llama.cpp an open connection holds one of a few threads even while it is idle, and others queue behind it. So
# connections are reused only while replies are quick enough for that to matter, and are not kept for long.
_QUICK_SECONDS, _IDLE_SECONDS = 0.25, 0.25
_CONNECT_ATTEMPTS, _RETRY_SECONDS = 100, 0.1  # the supervisor notices a dead engine long before these run out
_CLIENT_LEFT = 499
# An engine's HTTP server answers these by itself, and may send a stream's opening events or a keep-alive comment too.
WITHOUT_THE_MODEL = ("/tokenize", "/detokenize", "/v1/messages/count_tokens")
_OPENING_SECONDS = 1
_SUSPECT_HEAD_START, _LONGEST_SUSPECT_WAIT = 10, 60  # seconds; the next suspect goes sooner if this one finishes
_PAGE_TIMEOUT = aiohttp.ClientTimeout(total=30)
_TAIL_BYTES = 4096  # of a stream, in which an engine that fails after its 200 says so

_url = lru_cache(maxsize=256)(URL)


@dataclass(slots=True)
class _Exchange:
    request: web.Request
    path: str  # on the engine
    started: float
    lane: str = ""
    status: int = _CLIENT_LEFT
    sent: float = 0  # when the engine was given it
    stream: web.StreamResponse | None = None  # once the reply has begun
    finished: bool = False  # the engine gave a whole reply, and no error of its own
    is_traffic: bool = True  # and not a probe of Lanewright's own
    observation: Observation | None = None


class Proxy:
    """Handles every route that is forwarded to an engine."""

    def __init__(self, routes: Routes, limits: Limits, metrics: GatewayMetrics, recorder: Recorder | None) -> None:
        self._routes, self._metrics, self._bodies, self._recorder = routes, metrics, Bodies(limits), recorder
        self._pooled = _session(aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS))
        self._fresh = _session(aiohttp.TCPConnector(limit=0, force_close=True))

    async def close(self) -> None:
        await self._pooled.close()
        await self._fresh.close()

    async def handle(self, path: str, request: web.Request) -> web.StreamResponse:
        """Forward a request to `path` on its engine. A model named in the URL outranks the body's."""
        exchange, metrics, body = _Exchange(request, path, time.monotonic()), self._metrics, b""
        try:
            body = await self._bodies.read(request)
            in_body = model_of(body)
            asked = request.match_info.get("name") or in_body or None  # llama.vim's default is an empty name
            route = self._routes.find(asked)
            exchange.lane = route.name
            exchange.is_traffic = request.headers.get("User-Agent") != USER_AGENT
            if self._recorder and exchange.is_traffic:
                keys = passed_headers.keys_in_use(request.headers, route.upstream)
                self._recorder.add(route.recorded_as(asked), path, body, keys)
            named = with_fields(body, {"model": asked}) if asked and asked != in_body else body
            return await self._forward(exchange, route, named, asked)
        except RefusalError as refusal:
            exchange.status = refusal.status
            raise
        finally:
            self._bodies.release(body)
            metrics.requests[exchange.lane, path, exchange.status] += 1
            if exchange.lane:
                metrics.request_seconds[exchange.lane].observe(time.monotonic() - exchange.started)

    async def fetch(self, request: web.Request, upstream: Upstream) -> web.Response:
        """Get the page that a request asks for from an engine."""
        url = URL(upstream.url + request.path).with_query(request.query)
        headers = passed_headers.for_engine(request.headers, upstream)
        async with self._fresh.get(url, headers=headers, allow_redirects=False, timeout=_PAGE_TIMEOUT) as reply:
            headers = passed_headers.for_client(reply.headers, upstream)
            return web.Response(status=reply.status, body=await reply.read(), headers=headers)

    async def _forward(self, exchange: _Exchange, route: Route, body: bytes, asked: str | None) -> web.StreamResponse:
        for _ in range(_CONNECT_ATTEMPTS):
            upstream, is_suspect = await _admit(route, exchange.path, body)
            route.in_flight += 1
            upstream.suspects_in_flight += is_suspect
            try:
                sent = _for_engine(body, asked, route, upstream, exchange)
                if route.observer and exchange.is_traffic and route.observer.wants(exchange.path):
                    exchange.observation = Observation(exchange.path, body, upstream.revision, upstream.in_flight - 1)
                response = await self._try_engine(exchange, upstream, sent)
                if response is not None:
                    return response
            finally:
                route.in_flight -= 1
                upstream.suspects_in_flight -= is_suspect
                upstream.release()
                _note_outcome(exchange, route, upstream, body)
                if exchange.observation:
                    _hand_over(exchange, exchange.observation, route, upstream)
            await asyncio.sleep(_RETRY_SECONDS)
        raise RefusalError(502, "engine_unreachable", f"the engine of {route.name} takes no connections")

    async def _try_engine(self, exchange: _Exchange, upstream: Upstream, body: bytes) -> web.StreamResponse | None:
        """Send the request and relay the reply. Return None if it never reached the engine, and so may be resent."""
        exchange.sent = upstream.last_sent = time.monotonic()
        try:
            async with asyncio.timeout(upstream.request_timeout):
                if (reply := await self._send(exchange, upstream, body)) is None:
                    exchange.sent = 0
                    return None
                try:
                    return await self._relay(exchange, upstream, reply)
                finally:
                    upstream.quick = time.monotonic() - exchange.started < _QUICK_SECONDS
                    reply.release()  # closes a connection that is in mid-reply, which makes the engine stop
        except TimeoutError:
            what = f"{exchange.lane} did not finish within its twin.request_timeout ({upstream.request_timeout:g} s)"
            refusal = RefusalError(504, "engine_timeout", what, final=True)
        except (aiohttp.ClientError, HttpProcessingError):
            if _client_has_left(exchange.request):
                raise
            await _is_down(upstream)
            what = f"the engine of {exchange.lane} ended {'in mid-reply' if exchange.stream else 'before it answered'}"
            refusal = RefusalError(502, "engine_failed", what, final=not upstream.retired)
        exchange.status = refusal.status
        if exchange.stream is None:
            raise refusal
        return await _cut(exchange.request, exchange.stream, refusal)

    async def _send(self, exchange: _Exchange, upstream: Upstream, body: bytes) -> aiohttp.ClientResponse | None:
        headers = passed_headers.for_engine(exchange.request.headers, upstream) | {"Content-Type": "application/json"}
        url = _url(upstream.url + exchange.path)
        # A pooled connection may have been closed just as it was taken, so that failure earns one more try. It goes to
        # the same engine: a request that killed one must not be given the next.
        pooled = upstream.quick
        try:
            session = self._pooled if pooled else self._fresh
            return await session.post(url, data=body, headers=headers, allow_redirects=False)
        except aiohttp.ClientConnectorError:
            return None
        except aiohttp.ClientError:
            if not pooled:
                raise
        return await self._fresh.post(url, data=body, headers=headers, allow_redirects=False)

    async def _relay(
        self, exchange: _Exchange, upstream: Upstream, reply: aiohttp.ClientResponse
    ) -> web.StreamResponse:
        headers, observation = passed_headers.for_client(reply.headers, upstream), exchange.observation
        if reply.status >= 500 and await _is_down(upstream):
            headers |= NO_RETRY
        content, request = reply.content, exchange.request
        events = reply.content_type == "text/event-stream"
        if observation:
            observation.is_stream = events
        if content.is_eof():  # all of it is here, so one write will do
            self._first_byte(exchange)
            body = content.read_nowait()
            if observation:
                observation.add(body)
            await _end(exchange, upstream, reply.status, body[-_TAIL_BYTES:] if events else b"")
            return web.Response(status=reply.status, body=body, headers=headers)
        if events:  # or a proxy further out would hold them back
            headers |= {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
        response = web.StreamResponse(status=reply.status, headers=headers)
        response.content_length = None if events else reply.content_length
        previous = last = b""
        with _ending_if_garbled(reply):
            await response.prepare(request)
            exchange.stream = response
            while chunk := await content.readany():
                if not last:
                    self._first_byte(exchange)
                previous, last, now = last, chunk, time.monotonic()
                if now - exchange.sent > _OPENING_SECONDS and not chunk.startswith(b":"):
                    upstream.heard = now
                if observation:
                    observation.add(chunk)
                # A slow client blocks this write, which stops the reading, which fills the engine's own socket.
                await response.write(chunk)
        tail = (previous + last)[-_TAIL_BYTES:] if events else b""
        # A stream without chunks ends by closing its connection, just as it does when its engine dies.
        if events and "Transfer-Encoding" not in reply.headers and b"[DONE]" not in tail and await _is_down(upstream):
            raise aiohttp.ClientPayloadError
        await _end(exchange, upstream, reply.status, tail)
        return response

    def _first_byte(self, exchange: _Exchange) -> None:
        self._metrics.first_byte_seconds[exchange.lane].observe(time.monotonic() - exchange.started)


def _hand_over(exchange: _Exchange, observation: Observation, route: Route, upstream: Upstream) -> None:
    """Give the observer a request that has ended. It has no status unless the engine decided how it ended."""
    if exchange.sent and exchange.status != _CLIENT_LEFT and not upstream.retired:
        observation.status, observation.is_broken = exchange.status, not exchange.finished
    observation.ended, exchange.observation = time.monotonic(), None
    assert route.observer
    route.observer.observe(observation)


async def _admit(route: Route, path: str, body: bytes) -> tuple[Upstream, bool]:
    """Return the engine for a request, which the caller must release, and whether the request is a suspect."""
    key = request_key(path, body) if route.suspects else None
    if key:
        route.suspects.refuse_if_quarantined(key, route.name)
    waited = 0.0
    while True:
        upstream = await route.acquire()
        if not route.suspects:
            return upstream, False
        key = key or request_key(path, body)
        try:
            route.suspects.refuse_if_quarantined(key, route.name)  # an engine may have died while it waited
        except RefusalError:
            upstream.release()
            raise
        if key not in route.suspects:
            return upstream, False
        now = time.monotonic()
        another_has_turn = upstream.suspects_in_flight and now - upstream.last_suspect_sent < _SUSPECT_HEAD_START
        if not another_has_turn or waited >= _LONGEST_SUSPECT_WAIT:
            upstream.last_suspect_sent = now
            return upstream, True
        upstream.release()
        await asyncio.sleep(_RETRY_SECONDS)
        waited += _RETRY_SECONDS


def _note_outcome(exchange: _Exchange, route: Route, upstream: Upstream, body: bytes) -> None:
    if exchange.finished and route.suspects:
        route.suspects.finished(request_key(exchange.path, body))
    elif exchange.sent and not exchange.finished:
        under_way = exchange.stream is not None or upstream.last_sent - exchange.sent > _OPENING_SECONDS
        overtaken = under_way and upstream.last_sent > exchange.sent
        route.suspects.unfinished(request_key(exchange.path, body), upstream.casualties, overtaken=overtaken)


async def _is_down(upstream: Upstream) -> bool:
    return upstream.casualties.engine_died or bool(upstream.check_if_down and await upstream.check_if_down())


async def _end(exchange: _Exchange, upstream: Upstream, status: int, stream_tail: bytes) -> None:
    """Note how a reply ended. In the model's own text the quotes would be escaped, so only a key can match."""
    exchange.status = status
    if b'"error":{' in stream_tail or b'"error": {' in stream_tail:
        await _is_down(upstream)
        return
    exchange.finished = status < 500
    if status == 200 and exchange.path not in WITHOUT_THE_MODEL:
        upstream.heard = time.monotonic()


def _client_has_left(request: web.Request) -> bool:
    """Tell a departed client from a broken engine, since a write to either raises the same errors."""
    return request.transport is None or request.transport.is_closing()


def _for_engine(body: bytes, asked: str | None, route: Route, upstream: Upstream, exchange: _Exchange) -> bytes:
    """Rewrite the body for the engine. A request for an adapter is refused before the base model answers it."""
    if upstream.model is None:
        return body
    if asked is None or asked in (upstream.model, route.name) or asked in route.aliases:
        fields = upstream.picking_none
    elif (name := asked.removeprefix(f"{route.name}:")) == asked or asked in route.adapters:
        return body
    elif name in upstream.picking:
        fields = upstream.picking[name]
    else:
        raise RefusalError(404, "model_not_found", f"{route.name} no longer has the adapter {name}", "model")
    if fields and exchange.path in upstream.deaf_routes:
        what = f"the engine of {route.name} cannot keep its adapters apart on {exchange.path}; use /v1/chat/completions"
        raise RefusalError(400, "route_not_supported", what)
    return with_fields(body, {"model": upstream.model, **fields}) if fields or asked != upstream.model else body


@contextmanager
def _ending_if_garbled(reply: aiohttp.ClientResponse) -> Iterator[None]:
    """Wake the reader at a malformed chunk. aiohttp closes the connection, but leaves it waiting for ever."""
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


async def _cut(request: web.Request, response: web.StreamResponse, refusal: RefusalError) -> web.StreamResponse:
    """Abort a reply whose status has been sent: put the error in the stream, and omit the final chunk."""
    if response.content_type == "text/event-stream":
        await response.write(b"\n\nevent: error\ndata: " + refusal.body + b"\n\n")
    if request.transport:
        request.transport.close()
    return response


def _session(connector: aiohttp.TCPConnector) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=connector,
        timeout=aiohttp.ClientTimeout(),  # each lane has its own
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
        skip_auto_headers=("Accept-Encoding", "User-Agent"),
        read_bufsize=1 << 16,
    )
