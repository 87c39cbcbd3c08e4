"""Send one very long prompt, and see what becomes of it and of the server."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import Any, Literal

from lanewright.checks.text_faults import repeats
from lanewright.client import RefusedError, StalledError
from lanewright.completion import Completion
from lanewright.engines.diagnosis import scan
from lanewright.progress import ticking
from lanewright.servers.managed import EngineFailedError
from lanewright.servers.profile import LOG_DELAY, Profile
from lanewright.servers.server import Server
from lanewright.workloads.needles import THINGS
from lanewright.workloads.prose import unrepeated

Outcome = Literal["served", "refused", "cut", "garbled", "error", "died", "hung"]

REPLY_ROOM = 32
_OUTPUT_TOKENS = 16
_CLEAN_REFUSALS = (400, 413, 422)
_ABOUT_LENGTH = re.compile(r"(?i)context|length|token|long|large|limit")
_TEMPLATE_ROOM = 64
_ESTIMATE_ERROR = 0.05
_WAIT_LONGER = "if it is only slow, raise twin.request_timeout"


@dataclass(frozen=True)
class LongPrompt:
    """What came of one long prompt."""

    tokens: int
    outcome: Outcome
    summary: str
    remembered: bool = False  # whether the reply has the word that the prompt opened with
    # From the reply, if there was one.
    seconds: float | None = None
    first_token_seconds: float | None = None
    seconds_per_token: float | None = None
    counted_tokens: int = 0
    cached_tokens: int | None = None
    # From the log, if there is one.
    evidence: str | None = None
    remedy: str | None = None
    near_misses: Sequence[str] = ()


def _times(reply: Completion) -> dict[str, Any]:
    names = ("seconds", "first_token_seconds", "seconds_per_token", "cached_tokens")
    return {name: getattr(reply, name) for name in names} | {"counted_tokens": reply.prompt_tokens}


def deepest(context: int | None, server: Server | Profile) -> int | None:
    """Return the longest prompt that the server must take."""
    if context is None:
        return None
    safe = int(context * (1 - _ESTIMATE_ERROR)) if server.is_generic else context
    return safe - REPLY_ROOM - (_TEMPLATE_ROOM if server.chat_only else 0)


async def _prompt(server: Server, tokens: int, seed: str, start: str = "") -> tuple[str, int, str]:
    """Build a prompt that gives a word after `start`, and ends by asking for it. Return it, its length and the word."""
    seed = f"{server.salt}{seed} {tokens}"
    word, (heading, *words) = Random(seed).choice(THINGS), unrepeated(seed, tokens)
    opening, ending = f"{start or heading} The harbour password is {word}.", "\n\nThe harbour password is"
    room = tokens - await server.count(opening + ending) - 1
    text = opening + "".join(await server.fit(words, room, slack=tokens // 2000)) + ending
    return text, await server.count(text), word


def counted_short(server: Server, sent: int, reply: Completion) -> str | None:
    # Without the server's tokenizer, only a large difference means anything.
    least = sent * (1 - 2 * _ESTIMATE_ERROR) if server.is_generic else sent - 4
    if not 0 < reply.prompt_tokens < least:
        return None
    about = "about " if server.is_generic else ""
    return f"a prompt of {about}{sent:,} tokens is answered with 200, but only {reply.prompt_tokens:,} are read"


def _quotes(message: str, text: str) -> bool:
    """Return whether a message has any three words of a text in a row."""
    words = message.split()
    return any(" ".join(words[at : at + 3]) in text for at in range(len(words) - 2))


async def send(server: Server, tokens: int, start: str = "") -> LongPrompt:
    """Send a prompt of this length. Like any request, it raises if the engine dies or does not answer."""
    text, sent, word = await _prompt(server, tokens, "deep", start)
    try:
        reply = await server.say(text, _OUTPUT_TOKENS, stream=True, **server.exact_length)
    except RefusedError as error:
        await server.check_alive_after(error)
        outcome: Outcome = (
            "refused" if error.status in _CLEAN_REFUSALS and _ABOUT_LENGTH.search(error.body) else "error"
        )
        # The deep prompt may be the user's text, which a refusal may quote.
        what = f"the server answers {error.status}" if start and _quotes(error.what, start) else error.what
        return LongPrompt(sent, outcome, f"a prompt of {sent:,} tokens is not served: {what}")
    if cut := counted_short(server, sent, reply):
        return LongPrompt(sent, "cut", cut, **_times(reply))
    remembered = word in reply.text.lower()
    if not remembered and (not reply.text.strip() or repeats(reply.text.strip(), longest=1)):
        return LongPrompt(
            sent, "garbled", f"a prompt of {sent:,} tokens is answered with {reply.text[:40]!r}", **_times(reply)
        )
    sent = reply.prompt_tokens or sent
    summary = f"a prompt of {sent:,} tokens is served whole, in {reply.seconds:.1f} s"
    return LongPrompt(sent, "served", summary, remembered, **_times(reply))


async def attempt(server: Server, tokens: int, deadline: float | None = None, start: str = "") -> LongPrompt:
    """Send a prompt that may kill the engine, which is first booted if an earlier one did."""
    await server.start()
    server.new_log_lines()
    doing = f"a prompt of {tokens:,} tokens"
    try:
        async with server.watching(doing):
            try:
                async with ticking(server.progress, f"{doing} on the {server.role}"), asyncio.timeout(deadline):
                    found = await send(server, tokens, start)
            except TimeoutError:
                raise StalledError(f"no answer in {deadline:.0f} s") from None
            await server.ping()  # it may die just after answering
            await asyncio.sleep(LOG_DELAY)
    except EngineFailedError as error:
        only_slow = error.outcome == "hung" and not error.finding.known
        evidence, remedy = (None, _WAIT_LONGER) if only_slow else (error.evidence, error.remedy)
        return LongPrompt(tokens, error.outcome, error.summary, evidence=evidence, remedy=remedy)
    logged = scan(server.engine, server.new_log_lines().lines)
    near_misses = [f"{each.cause} ({each.line.quote})" for each in logged if each.memory and each.line]
    for miss in near_misses:
        server.progress.warn(f"a near miss at {found.tokens:,} tokens: {miss}")
    return replace(found, near_misses=near_misses)


async def overflow(server: Server, context: int) -> LongPrompt:
    """Send a prompt past the context. The sound outcome is `refused`, with a message that names the limit."""
    text, sent, _ = await _prompt(server, context + max(64, context // (5 if server.is_generic else 50)), "overflow")
    try:
        reply = await server.say(text, 1)
    except RefusedError as error:
        await server.check_alive_after(error)
        if error.status not in _CLEAN_REFUSALS:
            return LongPrompt(sent, "error", f"an over-long prompt gets {error.status} and not 400: {error.what}")
        if not any(0.99 * context - 8 <= number <= context for number in _numbers(error.body)):
            return LongPrompt(sent, "error", f"the refusal does not name the limit of {context:,}: {error.what}")
        return LongPrompt(
            sent, "refused", f"an over-long prompt gets {error.status}, which names the limit of {context:,}"
        )
    if reply.prompt_tokens > context and not counted_short(server, sent, reply):
        return LongPrompt(
            sent, "served", f"a prompt of {reply.prompt_tokens:,} tokens is taken past the limit of {context:,}"
        )
    silent = f"a prompt past the limit of {context:,} tokens is answered with 200"
    return LongPrompt(sent, "cut", counted_short(server, sent, reply) or silent, **_times(reply))


def _numbers(message: str) -> list[int]:
    return [int(digits.replace(",", "")) for digits in re.findall(r"\d{1,3}(?:,\d{3}){1,3}\b|\d{1,12}", message[:4000])]
