import asyncio
import json
import math
from contextlib import suppress

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from hypothesis import given, settings
from hypothesis import strategies as st

from lanewright.client import Client, GarbledError, RefusedError, RequestError, StalledError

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
        {"tool_calls": [{"index": 0, "id": "c1", "function": {"name": "f", "arguments": '{"a"'}}]},
        {"tool_calls": [{"index": 0, "function": {"arguments": ": 1}"}}]},
        {},
    ]
    events = [*({"choices": [{"delta": delta}]} for delta in deltas), {"choices": [], "usage": USAGE}]
    reply = await complete(*(f"data: {json.dumps(event)}\n\n".encode() for event in events), stream=True)

    assert (reply.reasoning, reply.content, len(reply.arrivals)) == ("Hm.", "", 3)
    assert vars(reply.tool_calls[0]) == {"name": "f", "arguments": '{"a": 1}', "id": "c1"}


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


FIELDS = "choices text delta content tool_calls function index logprobs token_logprobs usage timings error code".split()
JSON = st.recursive(
    st.sampled_from([None, True, 1, 1e999, "a", "\ud83d"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(FIELDS), inner, max_size=2),
    max_leaves=4,
)


@settings(max_examples=60)
@given(st.sampled_from(FIELDS), JSON, st.booleans())
async def test_any_event_gives_text_that_can_be_stored_or_a_typed_error(field, value, in_choice):
    event = {"choices": [{field: value}]} if in_choice else {field: value}
    with suppress(RequestError):
        reply = await complete(
            *(f"data: {json.dumps(each)}\n\n".encode() for each in (event, {"usage": USAGE})), stream=True
        )
        assert (reply.text.encode().decode(), reply.output_tokens) == (reply.text, 2)


async def test_halves_of_a_character_are_joined_across_events_or_replaced():
    events = [*({"choices": [{"text": half}]} for half in ("\ud83d", "\ude00", "\ud83d")), {"usage": USAGE}]
    reply = await complete(*(f"data: {json.dumps(event)}\n\n".encode() for event in events), stream=True)

    assert reply.text == "\U0001f600\ufffd"


async def test_a_key_that_cannot_be_sent_is_named_and_not_shown():
    with pytest.raises(RequestError, match="line break") as caught:
        Client("http://127.0.0.1:1", api_key="open\nsesame")

    assert "sesame" not in str(caught.value)
