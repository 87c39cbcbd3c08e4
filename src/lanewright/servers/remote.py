"""A server that is already running, known only by its URL."""

from __future__ import annotations

import os
import re
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import urlsplit

from lanewright.client import Client, GarbledError, RefusedError, RequestError, StalledError, UnreachableError
from lanewright.engines.base import Engine
from lanewright.engines.evidence import Evidence
from lanewright.engines.log import Log
from lanewright.engines.registry import ENGINES
from lanewright.errors import LanewrightError
from lanewright.progress import Progress
from lanewright.redact import GATEWAY_KEY_VARIABLE, Redactor
from lanewright.servers.server import Target
from lanewright.workloads.prose import unrepeated

KEY_VARIABLE = GATEWAY_KEY_VARIABLE
READ_THE_LOG = "read the server's log; `lanewright explain` may name the cause"
_CONTEXT_FIELDS = ("max_model_len", "context_length", "max_context_length", "context_window", "n_ctx")
_LARGEST_CONTEXT = 20_000_000
_SAMPLE_WORDS = 160
_NOT_OPENAI = "check that this is an OpenAI-compatible server, and give the URL that stands before /v1"


@dataclass(frozen=True)
class Server:
    url: str
    api_key: str | None
    model: str | None
    context: int | None
    timeout: float

    @property
    def redactor(self) -> Redactor:
        return Redactor([self.api_key] if self.api_key else [])


def looks_like_url(text: str) -> bool:
    return bool(re.match(r"(?i)https?://|([\w.-]+|\[[\d:a-f]+\]):\d+(/|$)", text.strip()))


def server_at(url: str, key_variable: str | None, model: str | None, context: int | None, timeout: float) -> Server:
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
    path = re.sub(r"(?i)(/v1(/models|/completions|/chat/completions)?)?/*$", "", parts.path)
    return Server(f"{parts.scheme}://{parts.netloc}{path}", key, model, context, timeout)


def key_in(variable: str) -> str:
    if not (key := os.environ.get(variable, "").strip()):
        # Not quoted, since it may be the key itself.
        raise LanewrightError("that variable is not set", where="--api-key-env", remedy="give a variable's name")
    if not (key.isascii() and key.isprintable()):
        raise LanewrightError("the API key has characters that no header can hold", remedy="set it again")
    return key


@asynccontextmanager
async def connected(
    server: Server, progress: Progress, *, sample: str | None = "", needs_counts: bool = True
) -> AsyncIterator[Target]:
    """Any request that fails inside becomes a plain message.

    Where tokens are estimated, it is from `sample`. With None, the server is asked to complete nothing.
    """
    client = Client(server.url, api_key=server.api_key, timeout=server.timeout)
    client.needs_counts = needs_counts
    try:
        yield await _identified(client, server, sample, progress)
    except RequestError as error:
        what = server.redactor.text(error.what)
        raise LanewrightError(what, where=server.url, remedy=_remedy(error, server)) from None
    finally:
        await client.close()


def _remedy(error: RequestError, server: Server) -> str:
    match error:
        case RefusedError(status=401 | 403) if server.api_key:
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
            return "this probe needs a server that reports usage, in streams too"
        case GarbledError() if "broke off" not in error.what:
            return _NOT_OPENAI
    return READ_THE_LOG


async def _identified(client: Client, server: Server, sample: str | None, progress: Progress) -> Target:
    progress.step(f"asking {server.url} what it serves")
    entry = _chosen(await client.json("/v1/models"), server, progress)
    client.model = entry["id"]
    engine = next((engine for engine in ENGINES.values() if engine.owner == entry.get("owned_by")), None)
    if engine and not await _has_tokenizer(client, engine):
        engine = None
    context = server.context or _stated_context(entry)
    if engine and not context:
        facts = await engine.gather(client, {}, (), progress)
        context = engine.capacity(Evidence({}, Log(), facts)).context
    target = Target(client, engine, context, salt=secrets.token_hex(4))
    if sample is None:
        return target
    try:
        short = await target.nudge()
    except RefusedError as error:
        if error.turned_away:
            raise
        target = replace(target, chat_only=True)
        short = await target.nudge()
    if engine:
        return target
    sample = sample or "".join(unrepeated("sample", _SAMPLE_WORDS)[1:])
    added = (await target.say(f"Hello there{sample}", 1)).prompt_tokens - short.prompt_tokens
    return replace(target, tokens_per_byte=added / len(sample.encode()) if added > 0 else 1 / 4)


def _chosen(listing: Any, server: Server, progress: Progress) -> dict[str, Any]:
    entries = listing.get("data") if isinstance(listing, dict) else None
    if not isinstance(entries, list):
        raise GarbledError("the reply from /v1/models is not a list of models")
    models = {entry["id"]: entry for entry in entries if isinstance(entry, dict) and isinstance(entry.get("id"), str)}
    names = ", ".join(list(models)[:20])
    if not models or (server.model and server.model not in models):
        what = f"the server does not list {repr(server.model) if server.model else 'any model'}"
        raise LanewrightError(what, where=server.url, remedy=f"it has: {names}" if models else "load one")
    name = server.model or next(iter(models))
    if len(models) > 1 and not server.model:
        progress.note(f"using the model {name}; --model takes any of {names}")
    return models[name]


def _stated_context(entry: dict[str, Any]) -> int | None:
    fields = (entry["meta"] if isinstance(entry.get("meta"), dict) else {}) | entry
    stated = (fields.get(name) for name in _CONTEXT_FIELDS)
    return next((value for value in stated if type(value) is int and 0 < value <= _LARGEST_CONTEXT), None)


async def _has_tokenizer(client: Client, engine: Engine) -> bool:
    """A proxy may pass on only the standard routes."""
    try:
        return bool(await engine.tokenize(client, "Hello there"))
    except (RefusedError, GarbledError):
        return False
