"""A mind's request to the lane, tried again within bounds."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from lanewright.client import Completion, RefusedError, RequestError
from lanewright.journal import Journal, Tail
from lanewright.progress import Progress
from lanewright.psyche.cast import Mind
from lanewright.psyche.home import Home
from lanewright.psyche.meter import Meter
from lanewright.psyche.models import Fields
from lanewright.store.runs import Record

_WAITS = (0.5, 1.5, 4)  # before each further try
_PASSING = (408, 409, 425, 429)


@dataclass
class Asking:
    """One mind's requests for one purpose, and their telemetry."""

    life: str
    voice: str
    purpose: str
    rows: list[Record] = field(default_factory=list)
    watch: Callable[[Completion], None] = lambda _: None


class Link:
    def __init__(self, home: Home, fields: Mapping[str, Fields], meter: Meter, progress: Progress) -> None:
        self.target, self.fields, self.meter, self._progress = home.target, fields, meter, progress
        # Voices that hear each other soon say the same. Another server may refuse a field that it does not know.
        engine = home.gauged and home.gauged.engine
        self.against_copying = engine.against_copying if engine else {"frequency_penalty": 0.3}
        self._thinkers: set[str] = set()

    async def answer(self, asking: Asking, mind: Mind, journal: Journal, tail: Tail) -> Completion:
        """A mind's reply to a tail, whose true size its journal then knows."""
        options = {"temperature": mind.temperature, **self.against_copying}
        reply = await self.ask(asking, journal.messages(tail), mind.reply_tokens, **options)
        if reply.prompt_tokens:
            journal.observe(reply.prompt_tokens, tail)
        return reply

    async def ask(
        self, asking: Asking, messages: Sequence[Mapping[str, str]], max_tokens: int, **options: Any
    ) -> Completion:
        """A model that spends its whole reply on thinking is asked again with room for it, and from then on."""
        request = {"messages": messages, **self.fields[asking.voice], **options}
        prompt_tokens = None
        if request["model"] not in self._thinkers:
            reply = await self._tried(asking, request | {"max_tokens": max_tokens})
            thought = reply.reasoning or "<think>" in reply.content
            if not (thought and reply.finish_reason == "length"):
                return reply
            self._thinkers.add(request["model"])
            prompt_tokens = reply.prompt_tokens
        prompt_tokens = prompt_tokens or sum(len(each["content"].encode()) // 3 + 8 for each in messages)
        room = self.target.thinking_tokens + max_tokens
        if self.target.context:
            room = max(max_tokens, min(room, self.target.context - prompt_tokens - 1))
        return await self._tried(asking, request | {"max_tokens": room})

    async def _tried(self, asking: Asking, request: Mapping[str, Any]) -> Completion:
        waits = list(_WAITS)
        while True:
            asking.watch(reply := Completion())
            self.meter.begin(asking.life, asking.voice)
            try:
                await self.target.client.generate(request, stream=True, into=reply)
            except RequestError as error:
                lasting = isinstance(error, RefusedError) and error.status < 500 and error.status not in _PASSING
                if not waits or (lasting and len(waits) < len(_WAITS)):
                    raise
                self._progress.step(f"the request of {asking.life}'s {asking.voice} failed; trying again")
                await asyncio.sleep(waits.pop(0))
            else:
                asking.rows.append(self.meter.row(asking.life, asking.voice, asking.purpose, reply))
                return reply
