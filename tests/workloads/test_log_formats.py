"""Each tool's log gives back the requests that were sent. Most logs here are real: see fixtures/README.md."""

import base64
import copy
import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lanewright.errors import LanewrightError
from lanewright.workloads.logs import mooncake, read_log

LOGS = Path(__file__).parents[1] / "fixtures/requests"
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "weather", "description": "Get the weather.", "parameters": SCHEMA}}]
CALL = {"id": "call_1", "type": "function", "function": {"name": "weather", "arguments": '{"city": "Tromsø"}'}}
AGENT = {
    "messages": [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Is it raining in Tromsø?"},
        {"role": "assistant", "content": None, "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "call_1", "content": "Rain, 4 degrees."},
    ],
    "tools": TOOLS,
    "max_tokens": 8,
    "top_p": 0.9,
}
ASK = [{"role": "user", "content": "Name a city."}]
SHAPED = {"type": "json_schema", "json_schema": {"name": "reply", "schema": SCHEMA}}
STORY = {"prompt": "Once upon a", "max_tokens": 4}


def records(name):
    return [json.loads(line) for line in (LOGS / name).read_text(encoding="utf-8").splitlines()]


def log_of(folder, *given):
    (folder / "log").write_text("".join(json.dumps(record) + "\n" for record in given))
    return read_log(folder / "log")


def why_skipped(folder, *given):
    [skipped] = log_of(folder, STORY, *given).skipped
    return skipped.reason


def sent(request):
    return {name: value for name, value in request.body.items() if name not in ("model", "stream")}


@pytest.mark.parametrize(
    "name",
    ["litellm-payload.jsonl", "litellm-spend.jsonl", "otel-current.jsonl", "otel-current.txt", "otel-indexed.jsonl"],
)
def test_a_real_log_gives_back_what_was_sent_and_when(name):
    log = read_log(LOGS / name)

    agent, shaped, story = log.requests[:3]
    assert log.format == ("LiteLLM" if "litellm" in name else "OpenTelemetry")
    assert (agent.route, sent(agent)) == ("/v1/chat/completions", AGENT)
    assert (shaped.body["messages"], shaped.body["response_format"]) == (ASK, SHAPED)
    assert (story.route, sent(story)) == ("/v1/completions", STORY)
    assert 1.79e9 < agent.arrived < shaped.arrived < story.arrived < agent.arrived + 10


def test_litellms_spend_log_keeps_each_route_and_none_of_the_proxys_fields():
    log = read_log(LOGS / "litellm-spend.jsonl")

    assert [request.route for request in log.requests[3:]] == ["/v1/messages", "/v1/responses"]
    assert log.requests[3].body["system"] == "Be brief."
    assert "accept-encoding" in (LOGS / "litellm-spend.jsonl").read_text()
    assert not any(word in repr([each.body for each in log.requests]) for word in ("accept-encoding", "litellm"))
    assert [(each.reason, each.places[0][-2:]) for each in log.skipped] == [("LiteLLM cut this request short", ":6")]


def test_litellms_spend_log_is_also_read_as_its_api_lists_it(tmp_path):
    row = records("litellm-spend.jsonl")[0]
    row["proxy_server_request"] = json.loads(row["proxy_server_request"])

    assert [sent(request) for request in log_of(tmp_path, [row, row]).requests] == [AGENT, AGENT]


@pytest.mark.parametrize(
    ("name", "change", "reason"),
    [
        ("payload", {"messages": [{"role": "user", "content": "redacted-by-litellm"}]}, "LiteLLM redacted"),
        ("payload", {"messages": "[{'role...truncated by litellm, this logger does not"}, "cut this request short"),
        ("payload", {"call_type": "aembedding"}, "a request for embedding"),
        ("payload", {"call_type": "anthropic_messages"}, "does not keep the system prompt"),
        ("spend", {"proxy_server_request": "{}"}, "does not have its request"),
        ("spend", {"cache_hit": "True"}, "no engine saw it"),
    ],
)
def test_what_litellm_did_not_keep_whole_is_not_replayed(tmp_path, name, change, reason):
    assert reason in why_skipped(tmp_path, records(f"litellm-{name}.jsonl")[0] | change)


def test_ollamas_dumps_become_openai_requests():
    log = read_log(LOGS / "ollama-0.24")

    agent, shaped, story, anthropic = log.requests
    expected = json.dumps(AGENT).replace("call_1", "call00200").replace("null", '""')
    assert (log.format, agent.body) == ("Ollama", json.loads(expected))
    assert shaped.body == {"messages": ASK, "max_tokens": 8, "stop": ["END"], "response_format": SHAPED}
    assert (story.route, story.body, anthropic.route) == ("/v1/completions", STORY, "/v1/messages")
    assert shaped.arrived - agent.arrived == pytest.approx(0.396, abs=0.001)
    assert ["loads or unloads" in each.reason for each in log.skipped] == [True]


def test_an_ollama_body_is_known_without_its_file_name(tmp_path):
    calls = [{"function": {"name": name, "arguments": {}}} for name in "ab"]
    results = [{"role": "tool", "tool_name": name, "content": name} for name in "ba"]
    said = [{"role": "user", "content": "Look", "images": ["/9j/AA"]}, {"role": "assistant", "tool_calls": calls}]
    chat = {"model": "m", "messages": said + results, "think": False, "format": "json", "options": {"num_predict": -2}}
    openai = {"model": "m", "messages": ASK, "keep_alive": 0, "max_tokens": 5}

    own, other = (request.body for request in log_of(tmp_path, chat, openai).requests)

    user, assistant, *tools = own.pop("messages")
    assert user["content"][0] == {"type": "image_url", "image_url": {"url": "data:image/jpeg;base64,/9j/AA"}}
    assert [each["tool_call_id"] for each in tools] == [call["id"] for call in reversed(assistant["tool_calls"])]
    assert own == {"response_format": {"type": "json_object"}, "chat_template_kwargs": {"enable_thinking": False}}
    assert other == openai
    assert "`context`" in why_skipped(tmp_path, {"model": "m", "prompt": "And?", "context": [1], "options": {}})


def capture(path, body):
    encoded = base64.b64encode(json.dumps(body).encode()).decode()
    return {"id": 1, "req_path": path, "req_headers": {"X-Key": "secret"}, "req_body": encoded, "resp_body": ""}


def test_llama_swaps_captures_are_decoded(tmp_path):
    whole = capture("/upstream/chat/v1/chat/completions", AGENT)
    cut = whole | {"req_body": whole["req_body"][:40]}

    log = log_of(tmp_path, whole, capture("/v1/embeddings", {"input": "a"}), cut, whole | {"req_body": None})

    [request] = log.requests
    assert (log.format, request.route, request.body) == ("llama-swap", "/v1/chat/completions", AGENT)
    assert [each.count for each in log.skipped] == [1, 1, 1]


@pytest.mark.parametrize("name", ["otel-events.jsonl", "otel-events.txt", "otel-official.jsonl"])
def test_events_join_their_span_and_a_call_whose_tools_were_not_recorded_is_skipped(name):
    log = read_log(LOGS / name)

    shaped = {"messages": ASK, "max_tokens": 8, "stop": ["END"], "response_format": {"type": "json_object"}}
    assert [request.body for request in log.requests] == [shaped]
    assert [(each.count, "definitions of its tools" in each.reason) for each in log.skipped] == [(1, True)]


def test_message_events_in_another_file_give_the_whole_conversation(tmp_path):
    spans, events = records("otel-events.jsonl")
    tools = {"key": "gen_ai.tool.definitions", "value": {"stringValue": json.dumps(TOOLS)}}
    spans["resourceSpans"][0]["scopeSpans"][0]["spans"][0]["attributes"].append(tools)
    (tmp_path / "logs.json").write_text(json.dumps(events))
    (tmp_path / "traces.json").write_text(json.dumps(spans))

    assert read_log(tmp_path).requests[0].body == AGENT


def span(attributes, span_id="0x01", **more):
    attributes = {"gen_ai.operation.name": "chat"} | {f"gen_ai.{name}": value for name, value in attributes.items()}
    return {"context": {"span_id": span_id}, "attributes": attributes, "resource": {}, **more}


def said(text):
    return {"input.messages": json.dumps([{"role": "user", "parts": [{"type": "text", "content": text}]}])}


@pytest.mark.parametrize(
    ("record", "reason"),
    [
        (span({}), "does not have its messages' content"),
        (span({}, events=[{"name": "gen_ai.user.message"}]), "does not have its messages' content"),
        (span({"input.messages": said("Hello")["input.messages"][:50]}), "cut short or broken"),
        (span(said("[REDACTED]")), "was redacted"),
        (span(said("Hello… [truncated]")), "seems to be cut short"),
        (span(said("Hello") | {"usage.input_tokens": 900}), "less text than the server counted"),
        (span(said("Hello"), droppedAttributesCount=2), "were dropped"),
        (span({"prompt.0.role": "user", "prompt.0.content": "a" * 4096}), "seems to be cut short"),
        (span({"prompt.3.role": "user", "prompt.3.content": "Hello"}), "lost its first messages"),
        (span({"operation.name": "embeddings"}), "no span is a call to a model"),
    ],
)
def test_a_span_that_is_not_whole_is_not_replayed(tmp_path, record, reason):
    assert reason in why_skipped(tmp_path, record)


def test_a_frameworks_span_around_its_clients_is_one_request(tmp_path):
    inner = span(said("inner") | {"system_instructions": '[{"type": "text", "content": "Be brief."}]'}, "0x02")

    [request] = log_of(tmp_path, inner | {"parent_id": "0x01"}, span(said("outer"))).requests

    assert [message["content"] for message in request.body["messages"]] == ["Be brief.", "inner"]


def traced(tokens, hashes, timestamp=0):
    return {"timestamp": timestamp, "input_length": tokens, "output_length": 7, "hash_ids": hashes}


@settings(max_examples=30)
@given(st.sampled_from([16, 64, 512]), st.integers(0, 5), st.integers(1, 15), st.integers(1, 15))
def test_a_traces_prompts_have_its_lengths_and_share_the_blocks_that_it_says(tmp_path_factory, block, shared, a, b):
    lengths = (shared + 1) * block + a, (shared + 1) * block + b
    trace = traced(lengths[0], [*range(shared), 90, 91], 500), traced(lengths[1], [*range(shared), 92, 93], 2000)

    first, second = log_of(tmp_path_factory.getbasetemp(), *trace).requests

    words = [request.body["prompt"].split() for request in (first, second)]
    assert tuple(map(len, words)) == lengths
    assert [a == b for a, b in zip(*words, strict=False)].index(False) == shared * block
    assert (second.arrived - first.arrived, first.timing_only, first.body["max_tokens"]) == (1.5, True, 7)


def test_text_is_made_for_only_the_start_of_a_huge_trace(tmp_path, monkeypatch):
    monkeypatch.setattr(mooncake, "MAX_TOKENS", 250_000)

    log = log_of(tmp_path, *[traced(100_000.0, [])] * 2000)

    assert (len({each.body["prompt"][:50] for each in log.requests}), log.skipped[0].count) == (2, 1998)


def test_a_log_of_spans_without_content_says_how_to_capture_it(tmp_path):
    with pytest.raises(LanewrightError, match="CAPTURE_MESSAGE_CONTENT"):
        log_of(tmp_path, span({}), span({}, "0x02"))


SAMPLES = [
    *(records(name)[0] for name in ("litellm-payload.jsonl", "litellm-spend.jsonl", "otel-indexed.jsonl")),
    records("otel-events.jsonl")[1],
    span({"input.messages": [{"role": "user", "parts": [{"type": "text", "content": "Hello"}]}]}),
    json.loads(min((LOGS / "ollama-0.24").glob("*.json")).read_text()),
    capture("/v1/completions", STORY),
    traced(600, [1, 2]),
    {"version": 1, "time": 1, "url": "/v1/chat/completions", "body": AGENT},
]


def places(value):
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(inner, dict | list):
            yield from places(inner)


@settings(max_examples=200)
@given(
    st.sampled_from(SAMPLES), st.sampled_from([None, True, -1, -(10**400), "private", [], [1], {}, {"a": 1}]), st.data()
)
def test_any_field_may_hold_anything_and_only_its_record_is_lost(tmp_path_factory, sample, junk, data):
    record = copy.deepcopy(sample)
    fields = list(places(record))
    holder, key = fields[data.draw(st.integers(0, len(fields) - 1))]
    holder[key] = junk

    log = log_of(tmp_path_factory.getbasetemp(), record, {"prompt": "last"})

    assert {"prompt": "last"} in [request.body for request in log.requests]
    assert len(log.requests) > 1 or log.skipped
    assert not any("private" in each.reason for each in log.skipped)
