"""A server: anything that answers requests, or has answered them."""

from __future__ import annotations

import asyncio
import math
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from lanewright.client import Client, GarbledError, RefusedError
from lanewright.completion import Completion
from lanewright.engines.base import Engine, PoolingTask
from lanewright.engines.log import EngineLog
from lanewright.engines.openai import OPENAI
from lanewright.errors import LanewrightError
from lanewright.progress import Progress
from lanewright.servers import thinking
from lanewright.servers.boot import LOADING
from lanewright.servers.launch.launch import Launch
from lanewright.servers.pooling import PINGS, pool
from lanewright.workloads.prose import unrepeated
from lanewright.workloads.tokenizer import Tokenizer

BASELINE, CANDIDATE = "baseline", "candidate"

_SHORT_QUESTION = "What is the capital of Spain? Be brief."  # even a small model ends its reply to this
_NO_SUCH_ROUTE = (404, 405, 501)
_SAMPLE_WORDS = 160
_IDLE_WINDOW, _IDLE_WINDOWS = 0.05, 40


class ServerError(LanewrightError):
    """A server could not be measured. `role` says which one."""

    def __init__(self, role: str, what: str, *, where: str | None = None, remedy: str | None = None) -> None:
        super().__init__(what, where=where, remedy=remedy)
        self.role = role


@dataclass(eq=False)
class Server(Tokenizer):
    """Answers requests. This base class is a server that is already up and that someone else looks after.

    A launch, a log and a restart are optional abilities. ManagedServer has all three.
    """

    client: Client = field(default=None)  # type: ignore[assignment]  # a subclass connects in start()
    engine: Engine = OPENAI
    launch: Launch | None = None
    read_log: Callable[[], EngineLog] = EngineLog
    role: str = "server"
    progress: Progress = field(default_factory=Progress)
    context: int | None = None
    chat_only: bool = False
    pooling: PoolingTask | None = None  # what it serves in place of text
    tokens_per_byte: float = 1 / 3  # for a server that shows no tokenizer
    thinking_tokens: int = 2048
    salt: str = ""  # varies the prompts, for a server whose cache may hold those of an earlier run
    engine_seconds: float = 0  # that it spent booting and answering, up to its last stop
    kept_replies: dict[str, Completion] = field(default_factory=dict)  # that several checks read

    @property
    def running(self) -> bool:
        return True

    async def start(self) -> None:
        """Make it ready to answer, unless it is."""

    async def stop(self) -> None:
        """Free whatever `start` took."""

    @asynccontextmanager
    async def watching(self, during: str = "") -> AsyncIterator[None]:
        """Turn a request that fails inside into an error that says what became of the server."""
        yield

    async def wait_until_idle(self) -> None:
        """Return once it no longer competes with the other side for the CPU."""

    def new_log_lines(self) -> EngineLog:
        """Return what it has logged since the last call. Those lines are not blamed for a later failure."""
        return EngineLog()

    def hardware(self) -> str | None:
        """Describe the hardware that it runs on, if that is known."""
        return None

    @property
    def is_generic(self) -> bool:
        """Whether only the standard routes are known to work. Its token counts are then estimates."""
        return self.engine.tokenize is None

    async def count(self, text: str) -> int:
        if self.engine.tokenize is None:
            return math.ceil(len(text.encode(errors="replace")) * self.tokens_per_byte)
        return len(await self.engine.tokenize(self.client, text))

    async def calibrate(self, short: Completion, sample: str = "") -> None:
        """Estimate its tokens per byte, if it shows no tokenizer. `short` is its reply to a ping."""
        if self.is_generic:
            sample = sample or "".join(unrepeated("sample", _SAMPLE_WORDS)[1:])
            added = (await self.say(f"Hello there{sample}", 1)).prompt_tokens - short.prompt_tokens
            self.tokens_per_byte = added / len(sample.encode()) if added > 0 else 1 / 4

    @property
    def exact_length(self) -> dict[str, bool]:
        """Options for a reply of just the length asked for. Other servers may refuse a field that they do not know."""
        return {} if self.is_generic else {"ignore_eos": True}

    def request(self, text: str, max_tokens: int, **options: Any) -> dict[str, Any]:
        """Build a request for plain text, on whichever route the server has."""
        said = {"messages": [{"role": "user", "content": text}]} if self.chat_only else {"prompt": text}
        return {**said, "max_tokens": max_tokens, **options}

    async def say(self, text: str, max_tokens: int, *, stream: bool = False, **options: Any) -> Completion:
        return await self.client.generate(self.request(text, max_tokens, **options), stream=stream)

    async def ping(self) -> Completion:
        """Ask for one token, on whichever route the server has. One that writes no text gives an empty reply."""
        if self.pooling:
            await pool(self.client, PINGS[self.pooling])
            return Completion()
        return await self.say("Hello there", 1)

    async def find_pooling(self) -> RefusedError | None:
        """Set `pooling` if it serves embeddings or reranks. Otherwise return any refusal by a route that it has."""
        refusal = None
        for task in self.engine.pooling_tasks:
            try:
                await pool(self.client, PINGS[task])
            except RefusedError as error:
                if error.status in LOADING and not self.is_generic:  # a proxy may say so of any route that it lacks
                    raise
                refusal = refusal or (None if error.turned_away or error.status in _NO_SUCH_ROUTE else error)
            except GarbledError:
                continue
            else:
                self.pooling = task
                return None
        return refusal

    async def find_work(self, ask_for_text: Callable[[], Awaitable[object]]) -> None:
        """Find out whether it writes text, or raise if it answers nothing.

        llama.cpp may complete a prompt with an embedding model, or die of it, so a known engine is asked that last.
        Other servers may embed with any model, and are asked for text first.
        """
        refusal = None if self.is_generic else await self.find_pooling()
        try:
            await (self.ping() if self.pooling else ask_for_text())
        except RefusedError as error:
            if error.turned_away or error.status in LOADING:
                raise
            if self.is_generic:
                await self.find_pooling()
            if refusal:
                error.what += f"; {refusal.what}"
            if not self.pooling:
                raise

    async def check_alive_after(self, error: RefusedError) -> None:
        """Raise unless the refusal was of that one request. A dying engine also answers 500."""
        if error.turned_away:
            raise error
        if error.status >= 500:
            await self.ping()

    @property
    def no_thinking(self) -> dict[str, Any]:
        """Options that turn thinking off where the template can. Other servers may refuse the field."""
        return {} if self.is_generic else thinking.SWITCHED_OFF

    async def answer(self, content: Any, max_tokens: int, **options: Any) -> Completion:
        """Return a chat reply. A model that will not finish thinking is asked again with thinking off."""
        reply = await self.answer_with_thinking(content, max_tokens, **options)
        if thinking.is_unfinished(reply) and self.no_thinking:
            return await self.answer_with_thinking(content, max_tokens, **options, **self.no_thinking)
        return reply

    async def answer_with_thinking(self, content: Any, max_tokens: int, **options: Any) -> Completion:
        """Return a chat reply, with more room if it was cut off while thinking or in the middle of a call."""
        messages = [{"role": "user", "content": content}]
        reply = await self.client.chat(messages, max_tokens, **options)
        if reply.finish_reason != "length":
            return reply
        in_markup = reply.tool_calls or reply.content.lstrip()[:1] in ("", "<", "[", "{")
        room = self.thinking_room(reply.prompt_tokens)
        if room > max_tokens and (reply.reasoning or in_markup or await self.thinks_in_content()):
            reply = await self.client.chat(messages, room, **options)
        if reply.finish_reason != "length" or reply.reasoning or thinking.has_closing_tag(reply):
            return reply
        if thinking.shows_thinking(reply) or (not in_markup and await self.thinks_in_content()):
            return replace(reply, reasoning=reply.content, content="")  # as a reasoning parser would give it
        return reply

    def thinking_room(self, prompt_tokens: int) -> int:
        return min(self.thinking_tokens, self.context - prompt_tokens - 1) if self.context else self.thinking_tokens

    async def thinks_in_content(self) -> bool:
        """Return whether thinking comes back as content, as it does when the engine has no reasoning parser.

        If the template opens the think block in the prompt, only the closing tag tells thinking from rambling.
        """
        if _SHORT_QUESTION not in self.kept_replies:
            messages = [{"role": "user", "content": _SHORT_QUESTION}]
            room = self.thinking_room((await self.client.chat(messages, 1)).prompt_tokens)
            self.kept_replies[_SHORT_QUESTION] = await self.client.chat(messages, max(1, room))
        return thinking.has_closing_tag(self.kept_replies[_SHORT_QUESTION])


async def wait_for_idle_cpu(cpu_seconds: Callable[[], float]) -> None:
    """Wait out the second or so for which an engine's threads spin after a request."""
    for _ in range(_IDLE_WINDOWS):
        before = cpu_seconds()
        await asyncio.sleep(_IDLE_WINDOW)
        if cpu_seconds() - before < _IDLE_WINDOW / 3:
            return
