"""The questions of the serving checks. Each takes a wording's number, and raises if the answer is wrong."""

from __future__ import annotations

import base64
import struct
import zlib
from dataclasses import replace
from typing import Any

from lanewright.checks.long_prompt import overflow
from lanewright.checks.serving import CheckFailedError
from lanewright.checks.text_faults import leaked_tag, repeats
from lanewright.checks.tools.cases import object_of
from lanewright.checks.tools.routes import parsed
from lanewright.completion import Completion
from lanewright.servers import thinking
from lanewright.servers.server import Server


def _shown(reply: Completion) -> str:
    return repr(reply.content[:80])


async def _finished(server: Server, content: Any, max_tokens: int, **options: Any) -> Completion:
    reply = _unless_thinking(await server.answer(content, max_tokens, **options))
    return replace(reply, content=thinking.final_answer(reply))


def _unless_thinking(reply: Completion) -> Completion:
    if thinking.is_unfinished(reply):
        raise CheckFailedError(f"the model is still thinking after {reply.output_tokens:,} tokens", "thinking")
    return reply


_CAPITALS = (("France", "Paris"), ("Italy", "Rome"), ("Japan", "Tokyo"))


def _capital_question(number: int) -> str:
    return f"What is the capital of {_CAPITALS[number][0]}? Be brief."


async def _capital(server: Server, number: int) -> Completion:
    """A reply that even a small model ends, which matters since an end-of-turn mark comes last. It is asked once.

    Thinking stays as clients get it, so that a broken reasoning parser, or thinking that never ends, shows.
    """
    question = _capital_question(number)
    if question not in server.kept_replies:
        server.kept_replies[question] = await server.answer_with_thinking(question, 48)
    return _unless_thinking(server.kept_replies[question])


async def content(server: Server, number: int) -> None:
    reply = await _capital(server, number)
    if not reply.content.strip():
        where = "; all of its text is in the reasoning field" if reply.reasoning else ""
        raise CheckFailedError(f"a reply's content is empty or null after {reply.output_tokens} tokens{where}")


async def tags(server: Server, number: int) -> None:
    reply = await _capital(server, number)
    if tag := leaked_tag(reply.content):
        raise CheckFailedError(f"{tag} leaks into a reply: {_shown(reply)}")


async def loops(server: Server, number: int) -> None:
    topic = ("a harbour", "a bakery", "a garden")[number]
    ask = [{"role": "user", "content": f"Describe {topic} in one sentence."}]
    reply = await server.client.chat(ask, 96, **server.no_thinking)  # or these few tokens would all be thinking
    if reply.finish_reason != "stop" and (unit := repeats(reply.text)):
        raise CheckFailedError(f"a reply loops on {unit[:60]!r} until it is cut off")


async def answers(server: Server, number: int) -> None:
    """Check that the reply is right and ends. Under another model's template, a model often rambles on."""
    country, reply = _CAPITALS[number][0], await _capital(server, number)
    await names_capital(server, number)
    if reply.finish_reason == "length":
        raise CheckFailedError(f"asked for the capital of {country}, it does not end its turn: {_shown(reply)}")


async def names_capital(server: Server, number: int) -> None:
    (country, city), reply = _CAPITALS[number], await _capital(server, number)
    if city not in (answer := thinking.final_answer(reply)):
        raise CheckFailedError(f"asked for the capital of {country}, it says {answer[:80]!r}")


_PADDING = " The boats came in one by one, and the gulls followed them all the way up to the harbour wall."
_LEAST_PADDING_TOKENS = 10


async def history(server: Server, number: int) -> None:
    """Check that a longer earlier message makes a longer prompt. That needs no skill of the model's."""

    async def prompt_tokens(roles: tuple[str, ...], padded: int | None) -> int:
        earlier = [{"role": role, "content": "Hello." + _PADDING * (at == padded)} for at, role in enumerate(roles)]
        return (await server.client.chat([*earlier, {"role": "user", "content": "Go on."}], 1)).prompt_tokens

    for roles in (("user", "assistant"), ("system",)):
        if not (short := await prompt_tokens(roles, None)):
            raise CheckFailedError("the server does not count a prompt's tokens", "unable")
        for at, role in enumerate(roles):
            if await prompt_tokens(roles, at) < short + _LEAST_PADDING_TOKENS:
                raise CheckFailedError(f"an earlier {role} message is left out of the prompt", "silent")


async def json_schema(server: Server, number: int) -> None:
    # Only the schema names the field and its values, so a model that is not held to it cannot guess them.
    schema = {"name": "sea", "strict": True, "schema": object_of(phase={"type": "string", "enum": ["ebb", "neap"]})}
    ask = f"Describe the {('tide', 'sea', 'water')[number]} as JSON."
    reply = await _finished(server, ask, 32, response_format={"type": "json_schema", "json_schema": schema})
    if parsed(reply.content) not in ({"phase": "ebb"}, {"phase": "neap"}):
        raise CheckFailedError(f"a reply breaks its JSON schema: {_shown(reply)}")


async def streaming(server: Server, number: int) -> None:
    async def text(stream: bool) -> tuple[str, str]:
        ask = [{"role": "user", "content": f"Count from {number + 1} to 20, with commas."}]
        reply = await server.client.chat(ask, 12, stream=stream)
        if stream and reply.text and not reply.arrivals:
            raise CheckFailedError("a stream is asked for, and the reply comes whole")
        return reply.reasoning.strip(), reply.content.strip()

    whole, streamed = await text(False), await text(True)
    # The first was computed cold and the second from the cache, which can tip a near tie.
    if streamed != whole and streamed != await text(False):
        raise CheckFailedError(
            f"a streamed reply differs: {''.join(streamed)[:60]!r}, and unstreamed {''.join(whole)[:60]!r}"
        )
    if whole[0]:
        await _streams_past_thinking(server, number)


async def _streams_past_thinking(server: Server, number: int) -> None:
    """A reasoning parser has separate code for streams. Long thinking varies, so the texts are not compared."""
    whole = await _capital(server, number)
    streamed = _unless_thinking(await server.answer_with_thinking(_capital_question(number), 48, stream=True))
    if whole.content.strip() and not streamed.content.strip():
        raise CheckFailedError("a streamed reply has no content after its thinking, though an unstreamed one has")
    if (tag := leaked_tag(streamed.content)) and not leaked_tag(whole.content):
        raise CheckFailedError(f"{tag} leaks into a streamed reply: {_shown(streamed)}")


def _solid_png(colour: tuple[int, int, int]) -> bytes:
    def chunk(kind: bytes, body: bytes) -> bytes:
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    side = 224
    header, rows = struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0), (b"\0" + bytes(colour) * side) * side
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


# A blind model that guesses is unlikely to start with green.
_COLOURS = (("green", (0, 170, 0)), ("yellow", (255, 235, 0)), ("red", (230, 0, 0)))


async def vision(server: Server, number: int) -> None:
    name, colour = _COLOURS[number]
    image = {"url": f"data:image/png;base64,{base64.b64encode(_solid_png(colour)).decode()}"}
    parts = [{"type": "image_url", "image_url": image}, {"type": "text", "text": "Name this image's colour in a word."}]
    reply = await _finished(server, parts, 24)
    if name not in reply.content.lower():
        raise CheckFailedError(f"a {name} image is described as {_shown(reply)}")


async def refuses_overflow(server: Server, _: int) -> None:
    if server.context is None:
        raise CheckFailedError("the server does not say how long its context is", "unable")
    found = await overflow(server, server.context)
    if found.outcome != "refused":
        raise CheckFailedError(found.summary, "wrong" if found.outcome == "error" else "silent")
