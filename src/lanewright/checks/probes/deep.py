"""One very long prompt: is it served whole, and is one that is too long refused?"""

from __future__ import annotations

import re
from dataclasses import dataclass
from random import Random
from typing import Literal

from lanewright.checks.probes.soundness import repeats
from lanewright.client import Completion, RefusedError
from lanewright.servers.server import Target
from lanewright.workloads.needles import THINGS
from lanewright.workloads.prose import unrepeated

Outcome = Literal["served", "refused", "cut", "garbled", "error", "died", "hung"]

REPLY_ROOM = 32
_OUTPUT_TOKENS = 16
_CLEAN_REFUSALS = (400, 413, 422)
_ABOUT_LENGTH = re.compile(r"(?i)context|length|token|long|large|limit")
_TEMPLATE_ROOM = 64
_ESTIMATE_ERROR = 0.05


@dataclass(frozen=True)
class Deep:
    tokens: int
    outcome: Outcome
    account: str
    reply: Completion | None = None
    remembered: bool = False  # whether the reply has the word that the prompt opened with


def deepest(target: Target) -> int | None:
    """The longest prompt that the server must take."""
    if target.context is None:
        return None
    safe = target.context if target.engine else int(target.context * (1 - _ESTIMATE_ERROR))
    return safe - REPLY_ROOM - (_TEMPLATE_ROOM if target.chat_only else 0)


async def _prompt(target: Target, tokens: int, seed: str) -> tuple[str, int, str]:
    """It opens with a word and ends by asking for it. Returns the text, its length and that word."""
    seed = f"{target.salt}{seed} {tokens}"
    word, (heading, *words) = Random(seed).choice(THINGS), unrepeated(seed, tokens)
    opening, ending = f"{heading} The harbour password is {word}.", "\n\nThe harbour password is"
    room = tokens - await target.count(opening + ending) - 1
    text = opening + "".join(await target.fit(words, room, slack=tokens // 2000)) + ending
    return text, await target.count(text), word


def counted_short(target: Target, sent: int, reply: Completion) -> str | None:
    # Without the server's tokenizer, only a large difference means anything.
    least = sent - 4 if target.engine else sent * (1 - 2 * _ESTIMATE_ERROR)
    if not 0 < reply.prompt_tokens < least:
        return None
    about = "" if target.engine else "about "
    return f"a prompt of {about}{sent:,} tokens is answered with 200, but only {reply.prompt_tokens:,} are read"


async def send(target: Target, tokens: int) -> Deep:
    """Raises, like any request, if the engine has died or does not answer."""
    text, sent, word = await _prompt(target, tokens, "deep")
    try:
        reply = await target.say(text, _OUTPUT_TOKENS, stream=True, **target.exact_length)
    except RefusedError as error:
        await target.check_alive_after(error)
        outcome: Outcome = (
            "refused" if error.status in _CLEAN_REFUSALS and _ABOUT_LENGTH.search(error.body) else "error"
        )
        return Deep(sent, outcome, f"a prompt of {sent:,} tokens is not served: {error.what}")
    if cut := counted_short(target, sent, reply):
        return Deep(sent, "cut", cut, reply)
    remembered = word in reply.text.lower()
    if not remembered and (not reply.text.strip() or repeats(reply.text.strip(), longest=1)):
        return Deep(sent, "garbled", f"a prompt of {sent:,} tokens is answered with {reply.text[:40]!r}", reply)
    sent = reply.prompt_tokens or sent
    account = f"a prompt of {sent:,} tokens is served whole, in {reply.seconds:.1f} s"
    return Deep(sent, "served", account, reply, remembered)


async def overflow(target: Target, context: int) -> Deep:
    """`refused` is the sound outcome, and only with a message that names the limit."""
    text, sent, _ = await _prompt(target, context + max(64, context // (50 if target.engine else 5)), "overflow")
    try:
        reply = await target.say(text, 1)
    except RefusedError as error:
        await target.check_alive_after(error)
        if error.status not in _CLEAN_REFUSALS:
            return Deep(sent, "error", f"an over-long prompt gets {error.status} and not 400: {error.what}")
        if not any(0.99 * context - 8 <= number <= context for number in _numbers(error.body)):
            return Deep(sent, "error", f"the refusal does not name the limit of {context:,}: {error.what}")
        return Deep(sent, "refused", f"an over-long prompt gets {error.status}, which names the limit of {context:,}")
    if reply.prompt_tokens > context and not counted_short(target, sent, reply):
        return Deep(
            sent, "served", f"a prompt of {reply.prompt_tokens:,} tokens is taken past the limit of {context:,}"
        )
    silent = f"a prompt past the limit of {context:,} tokens is answered with 200"
    return Deep(sent, "cut", counted_short(target, sent, reply) or silent, reply)


def _numbers(message: str) -> list[int]:
    return [int(digits.replace(",", "")) for digits in re.findall(r"\d{1,3}(?:,\d{3}){1,3}\b|\d{1,12}", message[:4000])]
