"""An engine's replies, and requests to the gateway and the Observatory. All are on loopback, in the one child."""

import asyncio
import gzip
import json
from contextlib import asynccontextmanager
from itertools import repeat

import aiohttp
from aiohttp import web

from benchmarks.limits.capped import Trial, limit, nothing
from benchmarks.limits.inputs import DEEP, HUGE, each, filled, nested
from lanewright import client
from lanewright.engines import metrics
from lanewright.errors import LanewrightError
from lanewright.production.address import bind, url_of
from lanewright.production.gateway.access import Access
from lanewright.production.gateway.app import Gateway
from lanewright.production.gateway.body import MAX_FIELDS
from lanewright.production.gateway.limits import Limits
from lanewright.production.gateway.routes import Route, Routes, Upstream
from lanewright.web.app import mount
from lanewright.web.body import MAX_BODY_BYTES

_LIMITS = Limits()
_JSON = {"Content-Type": "application/json"}
_USAGE = '"usage": {"prompt_tokens": 1, "completion_tokens": 1}'
_PIECE = f"data: {json.dumps({'choices': [{'index': 0, 'delta': {'content': ' word'}, 'finish_reason': None}]})}\n\n"


@asynccontextmanager
async def _engine(chunks, headers=_JSON):
    async def answer(request):
        await request.release()
        response = web.StreamResponse(headers=headers)
        await response.prepare(request)
        try:
            for chunk in chunks():
                await response.write(chunk)
        except ConnectionError:
            pass
        return response

    runner = web.ServerRunner(web.Server(answer), shutdown_timeout=0.1)
    await runner.setup()
    await web.SockSite(runner, bound := bind("127.0.0.1", 0)).start()
    try:
        yield url_of(bound)
    finally:
        await runner.cleanup()


def _asking(question, chunks, headers):
    async def ask(size):
        async with _engine(lambda: chunks(size), headers) as url:
            asking = client.Client(url)
            try:
                await question(asking)
            finally:
                await asking.close()

    return lambda size: asyncio.run(ask(size))


def _reply(chunks, stream=False, **headers):
    kind = {"Content-Type": "text/event-stream"} if stream else _JSON
    return _asking(lambda asking: asking.chat([], 1, stream=stream), chunks, kind | headers)


def _metrics(piece, start="", end=""):
    return _asking(metrics.read_metrics, lambda size: [filled(size, each(piece), start, end).encode()], {})


def _whole(size):
    return [filled(size, repeat("word " * 200), '{"choices": [{"text": "', f'"}}], {_USAGE}}}').encode()]


def _stream(size):
    return [filled(size, repeat(_PIECE), "", f"\ndata: {{{_USAGE}}}\n\n").encode()]


def _endless(_):
    return repeat(b"data: " * 10_000)


def _bomb(size):
    return gzip.compress(b" " * size)


def _at_gateway(ask, awake=True):
    """`ask` gives the refusal that it met, if any."""

    async def run(size):
        async with _engine(lambda: [b"{}"]) as url, aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as s:
            route = Route("chat", queue_timeout=600)
            if awake:
                route.open(Upstream(url, "model"))
            mount(gateway := Gateway(Routes([route]), Access()))
            await gateway.listen(bound := bind("127.0.0.1", 0))
            refusal = await ask(size, s, url_of(bound), route, url)
        if refusal:
            raise LanewrightError(refusal)

    return lambda size: asyncio.run(run(size))


async def _post(session, url, body, headers=None):
    async def pieces():  # so that the client holds no copy, and the memory is the gateway's
        for start in range(0, len(body), 1 << 16):
            yield body[start : start + (1 << 16)]

    headers = _JSON | {"Content-Length": str(len(body))} | (headers or {})
    async with session.post(url, data=pieces(), headers=headers) as response:
        return None if response.ok else f"{response.status} {await response.text()}"


def _posting(body, headers=None, path=client.CHAT):
    return _at_gateway(lambda size, session, url, *_: _post(session, url + path, body(size), headers))


def _request(size):
    return filled(
        size, repeat('{"role": "user", "content": "Go on."},' * 20), '{"model": "chat", "messages": [', "{}]}"
    ).encode()


def _fields(count):
    return b'{"model":"chat"' + b"".join(b',"%x":0' % number for number in range(count - 1)) + b"}"


def _queueing(body_bytes):
    """Requests wait for a lane that starts only once they have all come, or one has been refused."""

    async def ask(count, session, url, route, engine):
        body, posts = _request(body_bytes), []
        for sent in range(1, count + 1):
            posts.append(asyncio.create_task(_post(session, url + client.CHAT, body)))
            while len(route.waiting) < sent and not posts[-1].done():
                await asyncio.sleep(0.002)
        route.open(Upstream(engine, "model"))
        return next(filter(None, await asyncio.gather(*posts)), None)

    return _at_gateway(ask, awake=False)


async def _raw(url, request):
    reader, writer = await asyncio.open_connection("127.0.0.1", int(url.rpartition(":")[2]))
    writer.write(request.encode())
    said = (await reader.read(4096)).decode()
    return None if said.startswith("HTTP/1.1 200") else said


async def _claim(size, _, url, *__):
    return await _raw(url, f"POST {client.CHAT} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {size}\r\n\r\n")


async def _header(size, _, url, *__):
    return await _raw(url, f"GET /health HTTP/1.1\r\nHost: localhost\r\nX-More: {'a' * size}\r\n\r\n")


def _event(size):
    return filled(size, (), '{"text": "A knock."', "}").encode()


async def _inject(size, session, url, *_):
    """There is no such run, which is found out only once the body has been taken."""
    refusal = await _post(session, f"{url}/observatory/api/psyches/0/inject", _event(size))
    return refusal if "KiB" in refusal else None


TRIALS = [
    *limit("reply/bytes", client.MAX_REPLY_BYTES, nothing, _reply(_whole), "32 MiB", grows=True),
    Trial("reply/stream", nothing, _reply(_stream, stream=True), client.MAX_REPLY_BYTES, grows=True),
    Trial("reply/endless", nothing, _reply(_endless), says="32 MiB"),
    Trial("reply/endless-line", nothing, _reply(_endless, stream=True), says="32 MiB"),
    Trial(
        "reply/gzip-bomb", nothing, _reply(lambda n: [_bomb(n)], **{"Content-Encoding": "gzip"}), 256 << 20, "32 MiB"
    ),
    Trial("reply/deep", nothing, _reply(lambda n: [nested(n).encode()]), DEEP, "expected form"),
    Trial("metrics/bytes", nothing, _metrics(lambda n: f'gauge{{slot="{n}"}} 1\n'), metrics.MAX_BYTES - 1, grows=True),
    Trial("metrics/ignored", nothing, _metrics(lambda _: "a 1\n" * 1000), client.MAX_REPLY_BYTES),
    Trial("metrics/one-line", nothing, _metrics(lambda n: f'a{n}="",', "a{", "} 1"), metrics.MAX_BYTES - 1),
    *limit("gateway/body", _LIMITS.body_bytes, nothing, _posting(_request), "413.*33,554,432", grows=True),
    *limit(
        "gateway/all-bodies",
        _LIMITS.held_bytes // _LIMITS.body_bytes,
        nothing,
        _queueing(_LIMITS.body_bytes),
        "gateway_full",
    ),
    *limit("gateway/fields", MAX_FIELDS, nothing, _posting(_fields), "400.*1,000 fields"),
    Trial("gateway/all-fields", nothing, _posting(_fields), 3_000_000, "400.*1,000 fields"),
    *limit("gateway/queue", Route.queue_size, nothing, _queueing(100), "429.*256 requests", grows=True),
    Trial("gateway/claims-body", nothing, _at_gateway(_claim), HUGE, "413"),
    Trial("gateway/long-header", nothing, _at_gateway(_header), 9000, "400"),
    Trial("gateway/gzip-bomb", nothing, _posting(_bomb, {"Content-Encoding": "gzip"}), 64 << 20, "415.*uncompressed"),
    Trial("gateway/deep", nothing, _posting(lambda n: f'{{"a": {nested(n)}}}'.encode()), DEEP, "400.*nested"),
    *limit("observatory/body", MAX_BODY_BYTES, nothing, _at_gateway(_inject), "400.*16 KiB"),
]
