import asyncio
import json
import math

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from lanewright.client import Client, GarbledError, RefusedError, StalledError

USAGE = {"prompt_tokens": 9, "completion_tokens": 2}


async def complete(*chunks, status=200, stream=False, pause=0.0, timeout=30):
    async def answer(request):
        response = web.StreamResponse(status=status)
        await response.prepare(request)
        for chunk in chunks:
            await response.write(chunk if isinstance(chunk, bytes) else json.dumps(chunk).encode())
            await asyncio.sleep(pause)
        return response

    app = web.Application()
    app.router.add_post("/v1/completions", answer)
    async with TestServer(app) as server:
        client = Client(str(server.make_url("")), timeout=timeout)
        try:
            return await client.complete("x", 2, stream=stream)
        finally:
            await client.close()


@pytest.mark.parametrize(
    ("extra", "cached"),
    [
        ({"usage": USAGE | {"prompt_tokens_details": {"cached_tokens": 0}}}, 0),
        ({"usage": USAGE | {"prompt_tokens_details": None}}, None),
        ({"usage": USAGE, "timings": {"prompt_n": 1}}, 8),
    ],
)
async def test_cached_tokens_are_unknown_unless_reported(extra, cached):
    assert (await complete({"choices": [{"text": "a"}], **extra})).cached_tokens == cached


@pytest.mark.parametrize(
    "logprobs",
    [
        {"token_logprobs": [None], "top_logprobs": [{"a": math.log(0.5)}]},
        {"content": [{"logprob": None, "top_logprobs": [{"token": "a", "logprob": math.log(0.25)}] * 2}]},
    ],
)
async def test_both_engines_log_probabilities_read_alike(logprobs):
    [token] = (await complete({"choices": [{"text": "a", "logprobs": logprobs}], "usage": USAGE})).tokens

    assert math.isnan(token.logprob)
    assert token.top == pytest.approx({"a": 0.5})


@pytest.mark.parametrize("size", [1, 2, 7, 1000])
async def test_a_stream_may_be_cut_anywhere(size):
    events = [{"choices": [{"text": "é"}]}, {"choices": [{"text": "b"}]}, {"choices": [], "usage": USAGE}]
    raw = (
        ": ping\r\n" + "".join(f"data: {json.dumps(event, ensure_ascii=False)}\r\n\r\n" for event in events)
    ).encode()
    reply = await complete(*(raw[at : at + size] for at in range(0, len(raw), size)), b"data: [DONE]\n\n", stream=True)

    assert (reply.text, reply.output_tokens) == ("éb", 2)
    assert 0 < reply.first_token_seconds <= reply.seconds


async def test_a_streamed_chat_is_timed_from_its_first_output_and_its_calls_are_joined():
    deltas = [
        {"role": "assistant", "content": None},
        {"reasoning_content": "Hm."},
        {"tool_calls": [{"index": 0, "function": {"name": "f", "arguments": '{"a"'}}]},
        {"tool_calls": [{"index": 0, "function": {"arguments": ": 1}"}}]},
        {},
    ]
    events = [*({"choices": [{"delta": delta}]} for delta in deltas), {"choices": [], "usage": USAGE}]
    reply = await complete(*(f"data: {json.dumps(event)}\n\n".encode() for event in events), stream=True)

    assert (reply.reasoning, reply.content, len(reply.arrivals)) == ("Hm.", "", 3)
    assert vars(reply.tool_calls[0]) == {"name": "f", "arguments": '{"a": 1}'}


@pytest.mark.parametrize(
    ("chunk", "options", "error"),
    [
        (b"<html>", {}, GarbledError),
        ([1], {}, GarbledError),
        ({"choices": "x", "usage": USAGE}, {}, GarbledError),
        (b'data: {"choices": [{"text": "a"}]}\n\n', {"stream": True}, GarbledError),
        (b'data: {"error": {"message": "dead"}}\n\n', {"stream": True}, RefusedError),
        (b"slow down", {"status": 429}, RefusedError),
        (b"", {"pause": 0.5, "timeout": 0.1}, StalledError),
    ],
)
async def test_a_bad_reply_is_a_typed_error(chunk, options, error):
    with pytest.raises(error):
        await complete(chunk, **options)
