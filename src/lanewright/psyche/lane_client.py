"""Send a mind's requests to the lane, with its own model and adapter, and retry those that fail."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

from tenacity import AsyncRetrying, RetryCallState, stop_after_attempt, wait_chain, wait_fixed

from lanewright.client import Client, RefusedError, RequestError
from lanewright.completion import Completion
from lanewright.config.messages import suggestion
from lanewright.errors import LanewrightError
from lanewright.journal import Journal, Tail
from lanewright.progress import Progress
from lanewright.psyche import texts
from lanewright.psyche.cast import Cast, Mind
from lanewright.psyche.home import Home
from lanewright.psyche.meter import RequestMeter
from lanewright.store.runs import Record

Fields = dict[str, Any]

_WAITS = (0.5, 1.5, 4)  # before each further try
_TRANSIENT_STATUSES = (408, 409, 425, 429)


async def model_cards(client: Client) -> dict[str, Any]:
    listing = (await client.json("/v1/models"))["data"]
    return {card["id"]: card for card in listing if isinstance(card, dict) and isinstance(card.get("id"), str)}


async def request_fields(client: Client, cast: Cast) -> dict[str, Fields]:
    cards = await model_cards(client)
    # llama.cpp lists its adapters apart from its model, and applies them unless a request says otherwise.
    files = await client.page("/lora-adapters") if cards[client.model].get("owned_by") == "llamacpp" else None
    adapters = [(PurePath(each["path"]).stem, each["id"], each.get("scale", 1)) for each in files or ()]
    return {mind.name: _fields(mind, client.model, cards, adapters) for mind in cast.minds}


def _base(model: str, cards: Mapping[str, Any]) -> str:
    """Return an adapter's base model: its parent in vLLM, or its root behind the gateway."""
    base = cards[model].get("root" if cards[model].get("owned_by") == "lanewright" else "parent")
    return base if isinstance(base, str) and base in cards else model


def _fields(mind: Mind, usual: str, cards: Mapping[str, Any], adapters: Sequence[tuple[str, int, float]]) -> Fields:
    model = mind.model or usual
    if model not in cards:
        raise LanewrightError(f"{mind.name}'s model {model!r} is not served", remedy=suggestion(model, cards))
    base, files = _base(model, cards), [name for name, _, _ in adapters]

    def scaled(scales: Iterable[float]) -> Fields:
        """State every scale, or the request may get a prefix that was cached with another adapter."""
        listed = [{"id": number, "scale": scale} for (_, number, _), scale in zip(adapters, scales, strict=True)]
        return {"lora": listed} if listed else {}

    if not mind.adapter and mind.name != texts.NARRATOR:
        return {"model": model} | scaled(scale for _, _, scale in adapters)
    if not mind.adapter or mind.adapter in files:
        return {"model": base} | scaled(float(name == mind.adapter) for name in files)
    named = {name.removeprefix(f"{base}:"): name for name in cards if name != base and _base(name, cards) == base}
    if listed := named.get(mind.adapter.removeprefix(f"{base}:")):
        return {"model": listed}
    remedy = suggestion(mind.adapter, [*files, *named]) if files or named else "add it to the lane first"
    raise LanewrightError(f"{mind.name}'s adapter {mind.adapter!r} is not loaded on this lane", remedy=remedy)


@dataclass
class LaneRequests:
    """Collects the telemetry of one mind's requests for one purpose."""

    life: str
    voice: str
    purpose: str
    rows: list[Record] = field(default_factory=list)
    watch: Callable[[Completion], None] = lambda _: None


class LaneClient:
    """Sends the minds' requests, and records what each one cost."""

    def __init__(self, home: Home, fields: Mapping[str, Fields], meter: RequestMeter, progress: Progress) -> None:
        self.target, self.fields, self.meter, self._progress = home.target, fields, meter, progress
        # Voices that hear each other soon say the same. Another server may refuse a field that it does not know.
        engine = home.gauged and home.gauged.engine
        self.against_copying = engine.against_copying if engine else {"frequency_penalty": 0.3}
        self._thinkers: set[str] = set()

    async def answer(self, log: LaneRequests, mind: Mind, journal: Journal, tail: Tail) -> Completion:
        """Ask a mind to reply to its journal and a tail, and tell the journal the prompt's true size."""
        options = {"temperature": mind.temperature, **self.against_copying}
        reply = await self.ask(log, journal.messages(tail), mind.reply_tokens, **options)
        if reply.prompt_tokens:
            journal.observe(reply.prompt_tokens, tail)
        return reply

    async def ask(
        self, log: LaneRequests, messages: Sequence[Mapping[str, str]], max_tokens: int, **options: Any
    ) -> Completion:
        """Request a reply. A model that spends all its tokens on thinking is given room for that from then on."""
        request = {"messages": messages, **self.fields[log.voice], **options}
        prompt_tokens = None
        if request["model"] not in self._thinkers:
            reply = await self._send(log, request | {"max_tokens": max_tokens})
            thought = reply.reasoning or "<think>" in reply.content
            if not (thought and reply.finish_reason == "length"):
                return reply
            self._thinkers.add(request["model"])
            prompt_tokens = reply.prompt_tokens
        prompt_tokens = prompt_tokens or sum(len(each["content"].encode()) // 3 + 8 for each in messages)
        room = self.target.thinking_tokens + max_tokens
        if self.target.context:
            room = max(max_tokens, min(room, self.target.context - prompt_tokens - 1))
        return await self._send(log, request | {"max_tokens": room})

    async def _send(self, log: LaneRequests, request: Mapping[str, Any]) -> Completion:
        note = f"the request of {log.life}'s {log.voice} failed; trying again"
        async for attempt in AsyncRetrying(
            retry=_is_worth_retrying,
            stop=stop_after_attempt(len(_WAITS) + 1),
            wait=wait_chain(*map(wait_fixed, _WAITS)),
            before_sleep=lambda _: self._progress.step(note),
            reraise=True,
        ):
            with attempt:
                log.watch(reply := Completion())
                self.meter.begin(log.life, log.voice)
                await self.target.client.generate(request, stream=True, into=reply)
        log.rows.append(self.meter.row(log.life, log.voice, log.purpose, reply))
        return reply


def _is_worth_retrying(state: RetryCallState) -> bool:
    """Return whether to send a request again. One that the server refused for good gets only a second try."""
    error = state.outcome and state.outcome.exception()
    if isinstance(error, RefusedError) and error.status < 500 and error.status not in _TRANSIENT_STATUSES:
        return state.attempt_number == 1
    return isinstance(error, RequestError)
