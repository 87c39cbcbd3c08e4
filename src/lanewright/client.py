"""The one OpenAI-protocol client: streaming, timing, usage and typed errors."""

from __future__ import annotations

import json
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from typing import Any

import aiohttp

from lanewright.completion import Completion, absorb, whole_text
from lanewright.errors import LanewrightError

MAX_REPLY_BYTES = 32 << 20
COMPLETIONS, CHAT = "/v1/completions", "/v1/chat/completions"
# Whoever sets this is told the path and body of each request that is posted in that context.
on_post: ContextVar[Callable[[str, Mapping[str, Any]], None]] = ContextVar("on_post", default=lambda *_: None)
USER_AGENT = "lanewright"  # by which the gateway keeps probes out of a recording and out of probation


class RequestError(LanewrightError):
    """A request brought no usable reply."""


class UnreachableError(RequestError):
    """Nothing listens there, or the connection broke."""


class StalledError(RequestError):
    """The deadline passed."""


class GarbledError(RequestError):
    """The reply does not follow the protocol."""


class RefusedError(RequestError):
    """The server answered with an error status."""

    def __init__(self, path: str, status: int, body: str) -> None:
        super().__init__(f"{path} answered {status}: {' '.join(body.split())[:300]}")
        self.status = status
        self.body = body

    @property
    def turned_away(self) -> bool:
        """For who sent it or how often, which says nothing about the request or the engine."""
        return self.status in (401, 403, 429)

    @property
    def unparsed(self) -> bool:
        """llama.cpp's answer when the model itself wrote something that does not parse, such as half a character."""
        messages = ("Failed to parse input", "output that does not match the expected")  # the second from 1.0 on
        return self.status == 500 and any(message in self.body for message in messages)


class Client:
    """Sends requests to one OpenAI-compatible server."""

    def __init__(self, url: str, *, api_key: str | None = None, timeout: float = 600) -> None:
        api_key = (api_key or "").strip()  # a file saved on Windows leaves a carriage return
        if not api_key.isprintable():
            raise RequestError("the API key holds a line break or a control character", remedy="copy it again")
        self.url = url.rstrip("/")
        self.model = ""
        self.busy_seconds = 0.0
        self.needs_counts = True  # whether a reply without usage is an error
        self.timeout = timeout
        self._requests, self._busy_since = 0, 0.0
        self._session = aiohttp.ClientSession(
            headers={"User-Agent": USER_AGENT} | ({"Authorization": f"Bearer {api_key}"} if api_key else {}),
            timeout=aiohttp.ClientTimeout(total=timeout),
            # Engines drop idle connections after a few seconds, and reusing one as it closes looks like a death.
            connector=aiohttp.TCPConnector(force_close=True, limit=0),
            read_bufsize=1 << 20,
        )

    async def close(self) -> None:
        await self._session.close()

    async def models(self) -> Any:
        """Return the entries of /v1/models. They are a list, if it keeps to the protocol."""
        listing = await self.json("/v1/models")
        return listing.get("data") if isinstance(listing, dict) else None

    async def find_model(self) -> None:
        entries = await self.models()
        with expected_form("/v1/models"):
            self.model = entries[0]["id"]

    async def model_entry(self) -> dict[str, Any]:
        """Return what the server says of the model that is being asked."""
        entries = await self.models() or []
        return next((each for each in entries if isinstance(each, dict) and each.get("id") == self.model), {})

    def spellings(self, model: str) -> list[str]:
        """Return the names under which the server may list a model."""
        return [model]

    async def routed(self, body: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        """Return the route and body of a request. An engine's own client may use a route of its own."""
        return CHAT if "messages" in body else COMPLETIONS, body

    def read_events(self, path: str, response: aiohttp.ClientResponse, stream: bool) -> AsyncIterator[dict[str, Any]]:
        """Yield the events of a reply to such a request, in OpenAI's form."""
        return _events(path, response, stream)

    async def text(self, path: str, body: Mapping[str, Any] | None = None) -> str:
        """GET, or POST when there is a body."""
        async with self._request(path, body) as response:
            return await _read(path, response)

    async def json(self, path: str, body: Mapping[str, Any] | None = None) -> Any:
        text = await self.text(path, body)
        with expected_form(path):
            return json.loads(text)

    async def page(self, path: str, body: Mapping[str, Any] | None = None) -> Any:
        """Fetch JSON from a route that this server may not have. Return None if it does not."""
        try:
            return await self.json(path, body)
        except (RefusedError, GarbledError):
            return None

    async def complete(
        self, prompt: str | Sequence[int], max_tokens: int, *, stream: bool = False, **options: Any
    ) -> Completion:
        """Request a greedy completion. Options such as `logprobs` go into the request as they are."""
        return await self.generate({"prompt": prompt, "max_tokens": max_tokens, **options}, stream=stream)

    async def ping(self, **options: Any) -> None:
        """Ask for one token, to see that the engine works. A one-token prompt would be logged as a cache failure."""
        await self.complete("Hello there", 1, **options)

    async def chat(
        self, messages: Sequence[Mapping[str, Any]], max_tokens: int, *, stream: bool = False, **options: Any
    ) -> Completion:
        return await self.generate({"messages": messages, "max_tokens": max_tokens, **options}, stream=stream)

    async def generate(
        self, request: Mapping[str, Any], *, stream: bool = False, into: Completion | None = None
    ) -> Completion:
        """Request a greedy reply to a chat or a prompt. A caller can watch `into` fill."""
        body = {"model": self.model, "temperature": 0, **request}
        if body["temperature"] is None:  # the server's own
            del body["temperature"]
        if stream:
            body |= {"stream": True, "stream_options": {"include_usage": True}}
        path, body = await self.routed(body)
        completion = into or Completion()
        started = time.perf_counter()
        try:
            async with self._request(path, body) as response:
                stream = stream and response.content_type != "application/json"  # some servers ignore the wish
                async for event in self.read_events(path, response, stream):
                    with expected_form(path):
                        said_something = absorb(completion, event)
                    if stream and said_something:
                        completion.arrivals.append(time.perf_counter() - started)
        except (StalledError, UnreachableError) as error:
            if completion.arrivals:
                how = "stalled" if isinstance(error, StalledError) else "broke"
                error.what = f"the stream {how} after {len(completion.arrivals)} pieces: {error.what}"
            raise
        completion.seconds = time.perf_counter() - started
        completion.content, completion.reasoning = whole_text(completion.content), whole_text(completion.reasoning)
        if stream and not (completion.prompt_tokens or completion.finish_reason):
            raise GarbledError(f"the stream from {path} broke off after {len(completion.arrivals)} pieces")
        if self.needs_counts and not completion.prompt_tokens:
            raise GarbledError(f"the reply from {path} ended without its token counts")
        return completion

    async def events(self, path: str, request: Mapping[str, Any]) -> list[tuple[float, dict[str, Any]]]:
        """Request a greedy reply on a route of another protocol.

        Return a stream's events, or else the one reply, each with its time in seconds from the request.
        """
        started, stream = time.perf_counter(), bool(request.get("stream"))
        async with self._request(path, {"model": self.model, "temperature": 0, **request}) as response:
            return [(time.perf_counter() - started, event) async for event in _events(path, response, stream)]

    @asynccontextmanager
    async def _request(self, path: str, body: Mapping[str, Any] | None) -> AsyncIterator[aiohttp.ClientResponse]:
        method = "GET" if body is None else "POST"
        if body is not None:
            on_post.get()(path, body)
        self._busy_since = self._busy_since if self._requests else time.perf_counter()
        self._requests += 1
        try:
            async with self._session.request(method, self.url + path, json=body, allow_redirects=False) as response:
                if response.status != 200:
                    raise RefusedError(path, response.status, await _read(path, response))
                yield response
        except TimeoutError as error:
            raise StalledError(f"{path} gave no whole answer in {self.timeout:g} s") from error
        except aiohttp.ClientError as error:
            raise UnreachableError(f"the connection for {path} failed ({error})") from error
        finally:
            self._requests -= 1
            self.busy_seconds += 0 if self._requests else time.perf_counter() - self._busy_since


@contextmanager
def expected_form(path: str) -> Iterator[None]:
    """Blame the reply for any error in taking it apart."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise GarbledError(f"the reply from {path} is not in the expected form ({error!r:.200})") from error


async def _chunks(path: str, response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    size = 0
    async for chunk in response.content.iter_any():
        size += len(chunk)
        if size > MAX_REPLY_BYTES:
            raise GarbledError(f"the reply from {path} is larger than {MAX_REPLY_BYTES >> 20} MiB")
        yield chunk


async def _read(path: str, response: aiohttp.ClientResponse) -> str:
    return b"".join([chunk async for chunk in _chunks(path, response)]).decode(errors="replace")


async def lines_of(path: str, response: aiohttp.ClientResponse, *, with_last: bool = False) -> AsyncIterator[str]:
    """Yield a reply's lines as they come. `with_last` includes one that no line break ends."""
    pending = bytearray()
    async for chunk in _chunks(path, response):
        pending += chunk
        if b"\n" in chunk:
            *lines, pending = pending.split(b"\n")
            for line in lines:
                yield line.decode(errors="replace")
    if with_last:
        yield pending.decode(errors="replace")


async def _payloads(path: str, response: aiohttp.ClientResponse) -> AsyncIterator[str]:
    async for line in lines_of(path, response):
        name, _, payload = line.partition(":")
        if name == "error":  # how older llama.cpp builds report a failure in mid-stream
            raise RefusedError(path, 500, payload)
        if name == "data" and payload.strip() not in ("", "[DONE]"):
            yield payload


async def _events(path: str, response: aiohttp.ClientResponse, stream: bool) -> AsyncIterator[dict[str, Any]]:
    def parse(payload: str) -> dict[str, Any]:
        with expected_form(path):
            event: dict[str, Any] = json.loads(payload)
            if event.get("error"):
                code = event["error"].get("code", 500) if isinstance(event["error"], dict) else 500
                raise RefusedError(path, code if code in range(400, 600) else 500, json.dumps(event["error"]))
        return event

    if stream:
        async for payload in _payloads(path, response):
            yield parse(payload)
    else:
        reply = parse(await _read(path, response))
        if path in (CHAT, COMPLETIONS) and not reply.get("choices"):
            raise GarbledError(f"the reply from {path} has no choices")
        yield reply
