"""Serving checks: what clients rely on besides the model's own skill."""

from __future__ import annotations

import base64
import json
import struct
import zlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from lanewright.client import Completion, RefusedError
from lanewright.measure.check import Check
from lanewright.measure.probes import deep, pressure
from lanewright.measure.probes.soundness import leaked_tag, repeats
from lanewright.measure.target import Target

PRESSURE_REQUESTS = 6  # more than llama.cpp's four slots


@dataclass(frozen=True)
class ServingProbe:
    name: str
    sound: str
    fault: Callable[[Target, int], Awaitable[str | None]]  # at the numbered try
    tries: int = 3  # several, where a weak model could fail one by chance
    optional: bool = False  # not every server offers it
    needs_context: bool = False


@dataclass(frozen=True)
class Result:
    fault: str | None = None
    refused: bool = False
    unknown: str | None = None


async def measure(probe: ServingProbe, target: Target, *, strict: bool = False) -> Result:
    """A fault counts if it comes on the first try and on another. With `strict`, for a baseline, any fault counts."""
    if probe.needs_context and target.context is None:
        return Result(unknown="the server does not say how long its context is")
    first: Result | None = None
    for number in range(probe.tries):
        found = await _try(probe, target, number)
        if found.fault and (strict or first or found.refused or probe.tries == 1):
            return first or found
        if not (found.fault or strict or first):
            break
        first = first or (found if found.fault else None)
    return Result()


async def _try(probe: ServingProbe, target: Target, number: int) -> Result:
    try:
        return Result(await probe.fault(target, number))
    except RefusedError as error:
        await target.check_alive_after(error)
        return Result(f"the request is refused: {error.what}", refused=True)


def judge(probe: ServingProbe, baseline: Result, candidate: Result) -> Check:
    if candidate.unknown:
        return Check(probe.name, "inconclusive", candidate.unknown, remedy="set max_context")
    if candidate.fault is None:
        return Check(probe.name, "pass", probe.sound)
    if baseline.fault:
        return Check(probe.name, "skipped", f"in the baseline too, {baseline.fault}")
    return Check(probe.name, "fail", candidate.fault)


def judge_alone(probe: ServingProbe, result: Result) -> Check:
    if result.refused and probe.optional:
        return Check(probe.name, "skipped", f"the server does not offer this: {result.fault}")
    if result.unknown:
        return Check(probe.name, "inconclusive", result.unknown, remedy="give it with --context")
    return judge(probe, Result(), result)


def _shown(reply: Completion) -> str:
    return repr(reply.content[:80])


_SMALL_TALK = ("Say hello.", "Say thank you.", "Say good night.")


async def _content(target: Target, number: int) -> str | None:
    reply = await target.answer(_SMALL_TALK[number], 16)
    if reply.content.strip():
        return None
    where = "; all of its text is in the reasoning field" if reply.reasoning else ""
    return f"a reply's content is empty or null after {reply.output_tokens} tokens{where}"


async def _tags(target: Target, number: int) -> str | None:
    # A reply that is sure to end, since an end-of-turn mark comes last.
    reply = await target.answer(("What is 2 + 2? Be brief.", *_SMALL_TALK)[number], 32)
    tag = leaked_tag(reply.content)
    return f"{tag} leaks into a reply: {_shown(reply)}" if tag else None


async def _loops(target: Target, number: int) -> str | None:
    topic = ("a harbour", "a bakery", "a garden")[number]
    reply = await target.client.chat([{"role": "user", "content": f"Describe {topic} in one sentence."}], 96)
    unit = repeats(reply.text) if reply.finish_reason != "stop" else None
    return f"a reply loops on {unit[:60]!r} until it is cut off" if unit else None


def _object(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


_TOOL = {"name": "get_tide", "description": "Today's tides at a port.", "parameters": _object(port={"type": "string"})}


async def _tool_calls(target: Target, number: int) -> str | None:
    port = ("Bergen", "Cadiz", "Hobart")[number]
    ask = f"Call get_tide for the port of {port}. Say nothing else."
    reply = await target.answer(ask, 24, tools=[{"type": "function", "function": _TOOL}])
    if not reply.tool_calls:
        return f"a tool is asked for, and the reply has no parsed call: {_shown(reply)}"
    call = next(iter(reply.tool_calls.values()))
    match call.name, _parsed(call.arguments):
        case "get_tide", {"port": str(given)} if port.lower() in given.lower():
            return None
    return f"a tool call is wrong or does not parse: {call.name[:40]!r} with {call.arguments[:80]!r}"


async def _json_schema(target: Target, number: int) -> str | None:
    # Only the schema names the field and its values, so a model that is not held to it cannot guess them.
    schema = {"name": "sea", "strict": True, "schema": _object(phase={"type": "string", "enum": ["ebb", "neap"]})}
    ask = f"Describe the {('tide', 'sea', 'water')[number]} as JSON."
    reply = await target.answer(ask, 32, response_format={"type": "json_schema", "json_schema": schema})
    kept = _parsed(reply.content) in ({"phase": "ebb"}, {"phase": "neap"})
    return None if kept else f"a reply breaks its JSON schema: {_shown(reply)}"


async def _streaming(target: Target, number: int) -> str | None:
    async def text(stream: bool) -> tuple[str, str]:
        ask = [{"role": "user", "content": f"Count from {number + 1} to 20, with commas."}]
        reply = await target.client.chat(ask, 12, stream=stream)
        return reply.reasoning.strip(), reply.content.strip()

    whole, streamed = await text(False), await text(True)
    # The first was computed cold and the second from the cache, which can tip a near tie.
    if streamed == whole or streamed == await text(False):
        return None
    return f"a streamed reply differs: {''.join(streamed)[:60]!r}, and unstreamed {''.join(whole)[:60]!r}"


def solid_png(colour: tuple[int, int, int], side: int = 224) -> bytes:
    def chunk(kind: bytes, body: bytes) -> bytes:
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    header, rows = struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0), (b"\0" + bytes(colour) * side) * side
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


# A blind model that guesses is unlikely to start with green.
_COLOURS = (("green", (0, 170, 0)), ("yellow", (255, 235, 0)), ("red", (230, 0, 0)))


async def _vision(target: Target, number: int) -> str | None:
    name, colour = _COLOURS[number]
    image = {"url": f"data:image/png;base64,{base64.b64encode(solid_png(colour)).decode()}"}
    parts = [{"type": "image_url", "image_url": image}, {"type": "text", "text": "Name this image's colour in a word."}]
    reply = await target.answer(parts, 24)
    return None if name in reply.content.lower() else f"a {name} image is described as {_shown(reply)}"


async def _overflow(target: Target, _: int) -> str | None:
    assert target.context
    found = await deep.overflow(target, target.context)
    return None if found.outcome == "refused" else found.account


def pressure_probe(requests: int = PRESSURE_REQUESTS, prefix_tokens: int = 0) -> ServingProbe:
    sound = f"{requests} requests at once each get their own right answer"
    return ServingProbe("pressure", sound, partial(pressure.fault, requests, prefix_tokens))


REPLIES = (
    ServingProbe("content", "a finished reply has content", _content),
    ServingProbe("tags", "no template or think tag leaks into a reply", _tags),
    ServingProbe("loops", "a reply does not loop", _loops),
    ServingProbe("streaming", "streamed and unstreamed text agree", _streaming),
)
FEATURES = (
    ServingProbe("json_schema", "a reply keeps to its JSON schema", _json_schema, optional=True),
    ServingProbe("tool_calls", "a tool call is parsed", _tool_calls, optional=True),
    ServingProbe("vision", "a solid colour is named", _vision, optional=True),
)
OVERFLOW = ServingProbe(
    "overflow", "an over-long prompt gets a 400 that names the limit", _overflow, tries=1, needs_context=True
)
SERVING = (*REPLIES, *FEATURES, OVERFLOW, pressure_probe())
