"""A server that is already running, known only by its URL."""

from __future__ import annotations

import asyncio
import os
import re
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import psutil

from lanewright.client import Client, GarbledError, RefusedError, RequestError, StalledError, UnreachableError
from lanewright.engines.base import Engine
from lanewright.engines.evidence import Evidence, dig
from lanewright.engines.log import EngineLog
from lanewright.engines.openai import OPENAI
from lanewright.engines.registry import ENGINES
from lanewright.errors import LanewrightError
from lanewright.progress import Progress
from lanewright.redact import GATEWAY_KEY_VARIABLE, Redactor
from lanewright.servers.devices import local_hardware
from lanewright.servers.server import Server, ServerError, wait_for_idle_cpu

READ_THE_LOG = "read the server's log; `lanewright explain` may name the cause"
_CONTEXT_FIELDS = ("max_model_len", "context_length", "max_context_length", "context_window", "n_ctx")
_LARGEST_CONTEXT = 20_000_000
_NOT_OPENAI = "check that this is an OpenAI-compatible server, and give the URL that stands before /v1"
_THIS_MACHINE = re.compile(r"localhost|127(\.\d+){3}|0\.0\.0\.0|::1?")
_FORWARDERS = ("ssh", "sshd", "kubectl", "socat", "nginx", "haproxy", "caddy", "traefik", "envoy")
_CONTAINER_PROXIES = ("docker-proxy", "rootlessport", "rootlesskit")
_SPIN_SECONDS = 1  # the longest that an engine's threads spin after a request


@dataclass(frozen=True)
class Endpoint:
    """How to reach a running server."""

    url: str
    api_key: str | None
    model: str | None
    context: int | None
    timeout: float
    # For a server with several models, if none is named: one to use if it is listed, and whether the first will do.
    likely_model: str | None = None
    any_model: bool = True

    @property
    def redactor(self) -> Redactor:
        return Redactor([self.api_key] if self.api_key else [])

    @property
    def host(self) -> str:
        host = urlsplit(self.url).hostname or ""
        return "localhost" if _THIS_MACHINE.fullmatch(host) else host


def looks_like_url(text: str) -> bool:
    return bool(re.match(r"(?i)https?://|([\w.-]+|\[[\d:a-f]+\]):\d+(/|$)", text.strip()))


def endpoint_at(url: str, key_variable: str | None, model: str | None, context: int | None, timeout: float) -> Endpoint:
    """Describe the server at a URL. It gets a key only from a variable that was named for it."""
    try:
        parts = urlsplit(url.strip() if "://" in url else f"http://{url.strip()}")
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and " " not in parts.netloc
    except ValueError:
        usable = False
    if not usable:
        raise LanewrightError("this is not an http or https URL", remedy="give one such as http://localhost:8000")
    if "@" in parts.netloc or parts.query:
        remedy = "remove it; put any key in a variable, and name that with --api-key-env"
        raise LanewrightError("the URL has a password or a query", where=parts.hostname, remedy=remedy)
    key = key_in(key_variable) if key_variable else None
    path = re.sub(r"(?i)(/v1(/models|/completions|/chat/completions|/embeddings|/rerank)?)?/*$", "", parts.path)
    return Endpoint(f"{parts.scheme}://{parts.netloc}{path}", key, model, context, timeout)


def key_in(variable: str) -> str:
    if not (key := os.environ.get(variable, "").strip()):
        # Not quoted, since it may be the key itself.
        raise LanewrightError("that variable is not set", where="--api-key-env", remedy="give a variable's name")
    if not (key.isascii() and key.isprintable()):
        raise LanewrightError("the API key has characters that no header can hold", remedy="set it again")
    return key


class UrlServer(Server):
    """A server that Lanewright only sends requests to. Without its tokenizer, tokens are estimated from `sample`.

    If `sample` is None, connecting asks it to complete nothing.
    """

    def __init__(
        self,
        endpoint: Endpoint,
        progress: Progress,
        role: str = "server",
        sample: str | None = "",
        *,
        needs_counts: bool,
    ) -> None:
        super().__init__(role=role, progress=progress, context=endpoint.context, salt=secrets.token_hex(4))
        self.endpoint, self._sample, self._needs_counts = endpoint, sample, needs_counts
        self._connected = False
        self._listener: psutil.Process | None = None

    @property
    def running(self) -> bool:
        return self._connected

    async def start(self) -> None:
        if self._connected:
            return
        self._connect(Client)
        async with self.watching():
            await self._identify()
            if self._sample is not None:
                await self.find_work(partial(self._try_a_completion, self._sample))
                self.chat_only &= not self.pooling
                if self.engine.stage:  # it loads a model when that is first asked
                    await self._read_context()
        self._listener = _listener(self.endpoint)

    def _connect(self, kind: type[Client]) -> None:
        self.client = kind(self.endpoint.url, api_key=self.endpoint.api_key, timeout=self.endpoint.timeout)
        self.client.needs_counts, self._connected = self._needs_counts, True

    async def stop(self) -> None:
        if self._connected:
            self._connected, self.engine_seconds = False, self.client.busy_seconds
            await self.client.close()

    @asynccontextmanager
    async def watching(self, during: str = "") -> AsyncIterator[None]:
        try:
            yield
        except RequestError as error:
            what = self.endpoint.redactor.text(error.what)
            raise ServerError(self.role, what, where=self.endpoint.url, remedy=_remedy(error, self.endpoint)) from None

    def hardware(self) -> str | None:
        """Return this machine's, unless the port may only lead on to another."""
        listener = self._listener
        is_here = listener is not None and (_name(listener) in _CONTAINER_PROXIES or not _forwards(listener))
        return local_hardware() if is_here else None

    async def wait_until_idle(self) -> None:
        listener = self._listener
        if listener is None or _name(listener) in (*_FORWARDERS, *_CONTAINER_PROXIES):
            await asyncio.sleep(_SPIN_SECONDS)  # its engine cannot be seen from here
            return
        with suppress(psutil.Error):
            tree = [listener, *listener.children(recursive=True)]
            await wait_for_idle_cpu(lambda: sum(sum(process.cpu_times()[:2]) for process in tree))

    async def _identify(self) -> None:
        self.progress.step(f"asking {self.endpoint.url} what it serves")
        entries = await self.client.models()
        if recognised := await _recognised(self.client, entries):
            await self.client.close()
            self._connect(recognised.client)
            entries = await self.client.models()
        entry = self._chosen(entries)
        self.client.model = entry["id"]
        engine = next((engine for engine in ENGINES.values() if _owns(engine, entry)), OPENAI)
        self.engine = recognised or (engine if await _has_tokenizer(self.client, engine) else OPENAI)
        if not isinstance(self.client, self.engine.client):
            await self.client.close()
            self._connect(self.engine.client)
            self.client.model = entry["id"]
        self.context = self.context or _stated_context(entry)
        if not self.context:
            await self._read_context()

    async def _read_context(self) -> None:
        facts = await self.engine.gather(self.client, {}, (), self.progress)
        was, now = self.context, self.engine.capacity(Evidence({}, EngineLog(), facts)).context
        if was and now and was != now and not self.endpoint.context:
            self.progress.warn(f"a client had loaded the model with a context of {was:,}; any other gets {now:,}")
        self.context = self.endpoint.context or now or was

    async def _try_a_completion(self, sample: str) -> None:
        try:
            short = await self.ping()
        except RefusedError as error:
            if error.turned_away:
                raise
            self.chat_only = True
            short = await self.ping()
        await self.calibrate(short, sample)

    def _chosen(self, entries: Any) -> dict[str, Any]:
        if not isinstance(entries, list):
            raise GarbledError("the reply from /v1/models is not a list of models")
        models = {each["id"]: each for each in entries if isinstance(each, dict) and isinstance(each.get("id"), str)}
        names, url, wanted = ", ".join(list(models)[:20]), self.endpoint.url, self.endpoint.model
        wanted = wanted and next((name for name in self.client.spellings(wanted) if name in models), wanted)
        if not models or (wanted and wanted not in models):
            what = f"the server does not list {repr(wanted) if wanted else 'any model'}"
            raise ServerError(self.role, what, where=url, remedy=f"it has: {names}" if models else "load one")
        wanted = wanted or (self.endpoint.likely_model if self.endpoint.likely_model in models else None)
        name = wanted or next(iter(models))
        # vLLM lists each adapter and each alias as a model of its own.
        distinct = {str(each.get("root") or each["id"]) for each in models.values() if not each.get("parent")}
        if len(distinct) > 1 and not (wanted or self.endpoint.any_model):
            raise ServerError(self.role, f"it serves several models: {names}", where=url, remedy="choose with --model")
        if len(models) > 1 and not wanted:
            self.progress.note(f"using the model {name}; --model takes any of {names}")
        return models[name]


@asynccontextmanager
async def connected(
    endpoint: Endpoint, progress: Progress, *, sample: str | None = "", needs_counts: bool = True
) -> AsyncIterator[Server]:
    """Connect to a server. A request that fails inside becomes a plain message."""
    server = UrlServer(endpoint, progress, sample=sample, needs_counts=needs_counts)
    try:
        await server.start()
        async with server.watching():
            yield server
    finally:
        await server.stop()


def _listener(endpoint: Endpoint) -> psutil.Process | None:
    """Find the process of this machine that listens on the URL's port, if it can be seen."""
    if endpoint.host != "localhost":
        return None
    port = urlsplit(endpoint.url).port
    with suppress(psutil.Error):
        for each in psutil.net_connections("tcp"):
            if each.status == psutil.CONN_LISTEN and each.laddr and each.laddr.port == port and each.pid:
                return psutil.Process(each.pid)
    # Docker's proxy belongs to root, whose sockets are hidden but whose command lines are not.
    proxies = (each for each in psutil.process_iter(["name", "cmdline"]) if each.info["name"] == "docker-proxy")
    return next((each for each in proxies if f"-host-port {port} " in " ".join(each.info["cmdline"] or ())), None)


def _forwards(process: psutil.Process) -> bool:
    """Return whether a listener is a known proxy, or is connected to another machine as a tunnel is."""
    try:
        sockets = process.net_connections("tcp")
    except psutil.Error:
        return True
    own_ports = {each.laddr.port for each in sockets if each.status == psutil.CONN_LISTEN}
    peers = [each.raddr.ip for each in sockets if each.raddr and each.laddr.port not in own_ports]
    return _name(process) in _FORWARDERS or not all(map(_THIS_MACHINE.fullmatch, peers))


def _name(process: psutil.Process) -> str:
    return str(process.as_dict(["name"])["name"]) if process.is_running() else ""


def _remedy(error: RequestError, endpoint: Endpoint) -> str:
    match error:
        case RefusedError(status=401 | 403) if endpoint.api_key:
            return "the server does not accept that API key"
        case RefusedError(status=401 | 403):
            return (
                "name the variable that holds its API key with --api-key-env; "
                f"{GATEWAY_KEY_VARIABLE} is sent unasked only to this home's own `serve`"
            )
        case RefusedError(status=429):
            return "the server is limiting requests; try again later"
        case RefusedError(status=404 | 405 | 301 | 302 | 307 | 308):
            return _NOT_OPENAI
        case StalledError():
            return "raise --timeout, or see whether the server is stuck"
        case UnreachableError():
            return "check the address, and that the server is still running"
        case GarbledError() if "token counts" in error.what:
            return "this check needs a server that reports usage, in streams too"
        case GarbledError() if "broke off" not in error.what:
            return _NOT_OPENAI
    return READ_THE_LOG


def _stated_context(entry: dict[str, Any]) -> int | None:
    fields = (entry["meta"] if isinstance(entry.get("meta"), dict) else {}) | entry
    stated = (fields.get(name) for name in _CONTEXT_FIELDS)
    return next((value for value in stated if type(value) is int and 0 < value <= _LARGEST_CONTEXT), None)


def _owns(engine: Engine, entry: Any) -> bool:
    return engine.owner is not None and engine.owner == dig(entry, "owned_by")


async def _recognised(client: Client, entries: Any) -> Engine | None:
    """Return the engine, if it is one that its list of models does not name."""
    if not any(_owns(engine, dig(entries, 0)) for engine in ENGINES.values()):
        for engine in ENGINES.values():
            with suppress(RequestError):
                if engine.recognises and await engine.recognises(client):
                    return engine
    return None


async def _has_tokenizer(client: Client, engine: Engine) -> bool:
    """A proxy may pass on only the standard routes."""
    try:
        return engine.tokenize is not None and bool(await engine.tokenize(client, "Hello there"))
    except (RefusedError, GarbledError):
        return False
