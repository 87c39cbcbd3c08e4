"""The behaviour that a flag should move. Each side is asked the same few requests, and only if such a flag changed."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Awaitable, Callable, Iterable
from itertools import takewhile
from typing import Any

from lanewright.client import GarbledError, RefusedError
from lanewright.engines.base import Effect
from lanewright.engines.distribution import TOP_TOKENS, distance
from lanewright.engines.evidence import COPYING_PROMPT, dig
from lanewright.servers.server import Server
from lanewright.workloads.workload import HEADROOM

_TOOL = {"name": "tide", "parameters": {"type": "object", "properties": {"port": {"type": "string"}}}}
_TOOLS: dict[str, Any] = {"tools": [{"type": "function", "function": _TOOL | {"description": "Look up the tide."}}]}
_QUESTION = [{"role": "user", "content": "Is the tide out at Wick?"}]
_SHORT_QUESTION = [{"role": "user", "content": "What is the capital of France? Be brief."}]  # so that the reply ends
_CHAT = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Hello."},
    {"role": "assistant", "content": "Good evening.", "reasoning_content": "A greeting."},
    *_QUESTION,
]
# One call, as the commonest families of models write it. Which of these a server parses tells its parser.
_CALLS = {
    "Hermes": '<tool_call>\n{"name": "tide", "arguments": {"port": "Wick"}}\n</tool_call>',
    "Llama": '{"name": "tide", "parameters": {"port": "Wick"}}',
    "Mistral": '[TOOL_CALLS][{"name": "tide", "arguments": {"port": "Wick"}}]',
    "Python": '[tide(port="Wick")]',
    "XML": "<tool_call>\n<function=tide>\n<parameter=port>\nWick\n</parameter>\n</function>\n</tool_call>",
}
_THOUGHTS = {
    "think tags": "<think>Low.</think>Yes.",
    "Granite": "Here is my thought process: Low. Here is my response: Yes.",
}
_REUSED_TOKENS = 600  # more than the usual smallest pieces that a cache may move, 256 and 512
_QUOTED = 60


async def _logits(server: Server) -> dict[str, float] | None:
    # Its first word is new, so neither side has any of it cached.
    reply = await server.client.complete(f"Ledger. {COPYING_PROMPT[:200]}", 1, logprobs=TOP_TOKENS)
    top = reply.tokens[0].top if reply.tokens else {}
    return top if top and all(map(math.isfinite, top.values())) else None


async def _sampling(server: Server) -> str:
    replies = [await server.say("My favourite day was", 24, temperature=None, seed=seed) for seed in (1, 2)]
    return " | ".join(reply.text for reply in replies)


async def _prompt(server: Server) -> str | None:
    chats: list[dict[str, Any]] = [
        {"messages": _QUESTION},
        {"messages": _CHAT},
        {"messages": _CHAT[:3]},
        {"messages": _QUESTION, **_TOOLS},
    ]
    render = server.engine.render_chat
    rendered = [await render(server.client, chat) for chat in chats] if render else []
    # Some templates print the date.
    return re.sub(r"\d", "0", "\n".join(each or "(refused)" for each in rendered)) if any(rendered) else None


async def _tools(server: Server) -> str:
    if server.engine.forcing is None:
        await server.client.chat(_QUESTION, 1, **_TOOLS)
        return "taken"
    parsed = []
    for family, call in _CALLS.items():
        forced = server.engine.forcing(call) | server.no_thinking
        if (await server.client.chat(_QUESTION, len(call), **_TOOLS, **forced)).tool_calls:
            parsed.append(family)
    return f"taken, and parsed as {' or '.join(parsed) or 'none of the common families'} would write a call"


async def _reasoning(server: Server) -> str:
    reply = await server.client.chat(_SHORT_QUESTION, 32)
    parts = {"reasoning": reply.reasoning, "tags in content": re.search(r"</?think>|<\|", reply.content)}
    found = [f"its own words: {' and '.join(part for part, present in parts.items() if present) or 'only content'}"]
    if force := server.engine.forcing:
        for name, thought in _THOUGHTS.items():
            content = (await server.client.chat(_SHORT_QUESTION, 32, **force(thought))).content
            found.append(f"{name}: {'left in the content' if 'Low.' in content else 'taken out'}")
    return "; ".join(found)


async def _reuse(server: Server) -> str:
    tokens = min(_REUSED_TOKENS, (server.context or _REUSED_TOKENS) - 2 * HEADROOM)
    text = "".join(await server.prose("reuse", tokens))
    await server.say(f"Notes. These few words will be left out. {text}", 1)
    again = await server.say(f"Notes. {text}", 1)
    return "found in the cache" if (again.cached_tokens or 0) > again.prompt_tokens / 2 else "computed again"


async def _embeddings(server: Server) -> str:
    reply = await server.client.json("/v1/embeddings", {"model": server.client.model, "input": "The tide is out."})
    start = [dig(reply, "data", 0, "embedding", position) for position in range(4)]
    return f"[{''.join(f'{value:.2f}, ' for value in start if isinstance(value, int | float))}…]"


_PROBES: dict[Effect, tuple[Callable[[Server], Awaitable[Any]], str]] = {
    "logits": (_logits, "the next-token distribution"),
    "sampling": (_sampling, "a seeded reply with no sampler fields"),
    "prompt": (_prompt, "a chat through the template"),
    "tools": (_tools, "a request with tools"),
    "reasoning": (_reasoning, "the make-up of a reply"),
    "reuse": (_reuse, "a prompt with a few early words left out"),
    "embeddings": (_embeddings, "a request for an embedding"),
}


async def observe(server: Server, effects: Iterable[Effect]) -> dict[str, Any]:
    """Return what the server does in each of these respects. What cannot be seen is left out."""
    seen = {}
    for effect in effects:
        try:
            seen[effect] = await _PROBES[effect][0](server)
        except RefusedError as error:
            await server.check_alive_after(error)
            seen[effect] = None if effect == "logits" else "refused"
        except GarbledError:
            continue
    return {str(effect): found for effect, found in seen.items() if found is not None}


def compared(effect: Effect, before: Any, after: Any, noise: float) -> tuple[bool, str]:
    """Return whether the behaviour moved, and an account of it. `noise` is how far two boots' logits may be apart."""
    what = _PROBES[effect][1]
    if effect == "logits":
        apart = distance(before, after)
        return apart > noise, f"{what} moved by {apart:.4f}"
    if before == after:
        return False, f"{what} is the same on both sides" + f": {after}" * (effect not in ("prompt", "sampling"))
    if effect in ("prompt", "sampling"):
        start = max(0, sum(takewhile(bool, map(str.__eq__, before, after))) - _QUOTED // 3)
        before, after = (json.dumps(text[start : start + _QUOTED], ensure_ascii=False) for text in (before, after))
    return True, f"{what} changed: {before} → {after}"
