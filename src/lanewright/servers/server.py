"""A running engine, as probes see it."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any

from lanewright.client import Client, Completion, RefusedError
from lanewright.engines.base import Engine
from lanewright.servers import thinking
from lanewright.workloads.tokenizer import Tokenizer

_SHORT_QUESTION = "What is the capital of Spain? Be brief."  # even a small model ends its reply to this


@dataclass(frozen=True)
class Target(Tokenizer):
    client: Client
    engine: Engine | None  # None for a server of another kind, whose tokens are estimated
    context: int | None = None
    chat_only: bool = False
    tokens_per_byte: float = 1 / 3
    thinking_tokens: int = 2048
    salt: str = ""  # varies the seeds, for a server whose cache may hold an earlier run's prompts
    kept: dict[str, Completion] = field(default_factory=dict, compare=False)  # replies that several checks read

    async def count(self, text: str) -> int:
        if self.engine is None:
            return math.ceil(len(text.encode(errors="replace")) * self.tokens_per_byte)
        return len(await self.engine.tokenize(self.client, text))

    @property
    def exact_length(self) -> dict[str, bool]:
        """Options for a reply of just the length asked for. Other servers may refuse a field that they do not know."""
        return {"ignore_eos": True} if self.engine else {}

    def request(self, text: str, max_tokens: int, **options: Any) -> dict[str, Any]:
        """For plain text, on whichever route the server has."""
        said = {"messages": [{"role": "user", "content": text}]} if self.chat_only else {"prompt": text}
        return {**said, "max_tokens": max_tokens, **options}

    async def say(self, text: str, max_tokens: int, *, stream: bool = False, **options: Any) -> Completion:
        return await self.client.generate(self.request(text, max_tokens, **options), stream=stream)

    async def nudge(self) -> Completion:
        """As the client's, on whichever route the server has."""
        return await self.say("Hello there", 1)

    async def check_alive_after(self, error: RefusedError) -> None:
        """Raise unless the refusal was of that one request. A dying engine also answers 500."""
        if error.turned_away:
            raise error
        if error.status >= 500:
            await self.nudge()

    @property
    def no_thinking(self) -> dict[str, Any]:
        """Options that turn thinking off where the template can. Other servers may refuse the field."""
        return thinking.SWITCHED_OFF if self.engine else {}

    async def answer(self, content: Any, max_tokens: int, **options: Any) -> Completion:
        """Return a chat reply. A model that will not finish thinking is asked again with thinking off."""
        reply = await self.considered_answer(content, max_tokens, **options)
        if thinking.is_unfinished(reply) and self.no_thinking:
            return await self.considered_answer(content, max_tokens, **options, **self.no_thinking)
        return reply

    async def considered_answer(self, content: Any, max_tokens: int, **options: Any) -> Completion:
        """Return a chat reply, with more room if it was cut off while thinking or in the middle of a call."""
        messages = [{"role": "user", "content": content}]
        reply = await self.client.chat(messages, max_tokens, **options)
        if reply.finish_reason != "length":
            return reply
        in_markup = reply.tool_calls or reply.content.lstrip()[:1] in ("", "<", "[", "{")
        room = self._thinking_room(reply.prompt_tokens)
        if room > max_tokens and (reply.reasoning or in_markup or await self._thinks_in_content()):
            reply = await self.client.chat(messages, room, **options)
        if reply.finish_reason != "length" or reply.reasoning or thinking.has_closing_tag(reply):
            return reply
        if thinking.shows_thinking(reply) or (not in_markup and await self._thinks_in_content()):
            return replace(reply, reasoning=reply.content, content="")  # as a reasoning parser would give it
        return reply

    def _thinking_room(self, prompt_tokens: int) -> int:
        return min(self.thinking_tokens, self.context - prompt_tokens - 1) if self.context else self.thinking_tokens

    async def _thinks_in_content(self) -> bool:
        """Return whether thinking comes back as content, as it does when the engine has no reasoning parser.

        If the template opens the think block in the prompt, only the closing tag tells thinking from rambling.
        """
        if _SHORT_QUESTION not in self.kept:
            messages = [{"role": "user", "content": _SHORT_QUESTION}]
            room = self._thinking_room((await self.client.chat(messages, 1)).prompt_tokens)
            self.kept[_SHORT_QUESTION] = await self.client.chat(messages, max(1, room))
        return thinking.has_closing_tag(self.kept[_SHORT_QUESTION])
