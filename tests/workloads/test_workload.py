import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lanewright.errors import LanewrightError
from lanewright.workloads import replay
from lanewright.workloads.as_chat import as_chat
from lanewright.workloads.replay import MOST_TURNS, read_request_log, read_workload
from lanewright.workloads.turns import length_field


def workload_of(folder, *records, ending="\n", encoding="utf-8"):
    text = "".join((record if isinstance(record, str) else json.dumps(record)) + ending for record in records)
    (folder / "w.jsonl").write_bytes(text.encode(encoding))
    return read_request_log(folder / "w.jsonl")


def talk(*roles):
    return [{"role": role, "content": f"{role} {number}"} for number, role in enumerate(roles)]


LONG = talk("system", "user", "assistant", "user", "assistant", "tool", "assistant")


def test_a_conversation_is_replayed_turn_by_turn_with_its_recorded_replies(tmp_path):
    turns = workload_of(tmp_path, {"messages": LONG}).turns

    assert [turn.request()["messages"] for turn in turns] == [LONG[:2], LONG[:4], LONG[:6]]
    assert turns[2].request(earlier=True)["messages"] == LONG[:4]


def test_a_log_that_repeats_earlier_turns_replays_each_once(tmp_path):
    turns = workload_of(tmp_path, *({"messages": LONG[:end]} for end in (2, 4, 6))).turns

    assert [(turn.end, turn.previous) for turn in turns] == [(2, 0), (4, 2), (6, 4)]


def test_options_are_kept_except_those_that_would_make_the_sides_differ(tmp_path):
    body = {"model": "x", "temperature": 1, "n": 3, "stream": True, "stop": ["."], "max_completion_tokens": 9000}
    [turn] = workload_of(tmp_path, {"custom_id": "1", "body": body | {"Prompt": ["Hi"]}}).turns

    assert turn.request("[1] ") == {"stop": ["."], "max_tokens": 256, "prompt": "[1] Hi"}


@pytest.mark.parametrize(("ending", "encoding"), [("\r\n", "utf-8-sig"), ("\n\n", "utf-16"), ("  \r", "utf-8")])
def test_a_file_reads_alike_however_it_was_saved(tmp_path, ending, encoding):
    records = [{"prompt": "é\u2028"}, {"messages": [{"Role": "User", "content": "Hi"}]}]
    turns = workload_of(tmp_path, *records, ending=ending, encoding=encoding).turns

    assert [turn.said for turn in turns] == ["é\u2028", [{"role": "user", "content": "Hi"}]]


def test_what_cannot_be_used_is_named_and_the_rest_is_replayed(tmp_path):
    embeddings = {"url": "/v1/embeddings", "body": {"input": "a"}}
    log = workload_of(tmp_path, {"prompt": "fine"}, embeddings, embeddings, '{"prompt": "cut')

    on_a_text_lane, on_a_vector_lane = log.left_out(None), log.left_out("/v1/embeddings")

    assert [turn.said for turn in log.turns] == ["fine"]
    assert "w.jsonl:4: this is not JSON" in on_a_text_lane[0]
    assert on_a_text_lane[1].endswith("w.jsonl:2 and 1 more: the server answers no request for /v1/embeddings")
    assert on_a_vector_lane[1].endswith("w.jsonl:1: the server answers no request for text")


def test_live_traffic_is_replayed_as_it_was_asked_with_each_conversation_together(tmp_path):
    other = [{"role": "user", "content": "other"}, *LONG[2:]]
    sent = [LONG[:4], other[:1], LONG[:6], other[:3], LONG[:6]]

    log = workload_of(tmp_path, *({"time": at, "messages": messages} for at, messages in enumerate(sent)))

    assert [turn.request()["messages"] for turn in log.turns] == [LONG[:4], LONG[:6], other[:1], other[:3]]
    assert [turn.request()["messages"] for turn in log.busiest] == sent


def test_the_busiest_stretch_is_found(tmp_path):
    times = [*range(0, 3000, 10), *(3000 + at / 10 for at in range(MOST_TURNS)), *range(4000, 7000, 10)]

    busiest = workload_of(tmp_path, *({"time": time, "prompt": "a"} for time in times)).busiest

    assert (busiest[0].logged.arrived, len(busiest)) == (3000, MOST_TURNS)


def test_a_rare_kind_and_expected_answers_are_kept_in_a_sample(tmp_path):
    plain = [{"prompt": str(number)} for number in range(5000)]
    rare = [{"messages": LONG[:2], "tools": [{}]}, {"prompt": "2 + 2", "expected": 4}]

    turns = workload_of(tmp_path, *plain, *rare).turns

    assert (turns[-2].route, turns[-1].expected) == ("/v1/chat/completions", 4)


def test_a_long_conversation_is_read_once_and_held_once(tmp_path, monkeypatch):
    spelt, spell = [], replay._spelt
    monkeypatch.setattr(replay, "_spelt", lambda value: spelt.append(spell(value)) or spelt[-1])

    log = workload_of(tmp_path, {"messages": talk(*["user", "assistant"] * 2000)})

    assert (log.turns_in_file, len({id(turn.said) for turn in log.turns})) == (2000, 1)
    assert sum(map(len, spelt)) < 1.1 * (tmp_path / "w.jsonl").stat().st_size


CALL = {"id": "c1", "type": "function", "function": {"name": "tide", "arguments": '{"port": "Oslo"}'}}
AS_CHAT = {
    "messages": [
        {"role": "system", "content": "[1] Be brief."},
        {"role": "user", "content": "When?"},
        {"role": "assistant", "content": "", "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "c1", "content": "At noon."},
    ],
    "max_tokens": 40,
    "tools": [{"type": "function", "function": {"name": "tide", "description": "", "parameters": {"type": "object"}}}],
    "tool_choice": "required",
}
ANTHROPIC = {
    "system": [{"type": "text", "text": "Be brief."}],
    "messages": [
        {"role": "user", "content": "When?"},
        {"role": "assistant", "content": [{"type": "tool_use", "id": "c1", "name": "tide", "input": {"port": "Oslo"}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "At noon."}]},
    ],
    "max_tokens": 40,
    "tools": [{"name": "tide", "input_schema": {"type": "object"}}],
    "tool_choice": {"type": "any"},
}
RESPONSES = {
    "instructions": "Be brief.",
    "input": [
        {"role": "user", "content": [{"type": "input_text", "text": "When?"}]},
        {"type": "function_call", "call_id": "c1", **CALL["function"]},
        {"type": "function_call_output", "call_id": "c1", "output": "At noon."},
    ],
    "max_output_tokens": 40,
    "tools": [{"type": "function", "name": "tide", "parameters": {"type": "object"}}],
    "tool_choice": "required",
}


@pytest.mark.parametrize(("route", "body"), [("/v1/messages", ANTHROPIC), ("/v1/responses", RESPONSES)])
def test_another_route_keeps_its_own_format_and_has_a_chat_form_for_distributions(tmp_path, route, body):
    first, last = workload_of(tmp_path, {"url": route, "body": body}).turns

    assert (first.route, first.end, last.end) == (route, 1, 3)
    assert body.items() <= last.request().items()
    assert as_chat(route, last.request("[1] ")) == AS_CHAT


def test_recorded_needs_a_lane_that_has_a_recording():
    with pytest.raises(LanewrightError, match="recorded:LANE"):
        read_workload("recorded")
    with pytest.raises(LanewrightError, match="no requests are recorded for 'other'"):
        read_workload("Recorded:other", "chat")


def test_a_long_file_is_sampled_throughout_and_in_order(tmp_path):
    workload = workload_of(tmp_path, *({"prompt": str(number)} for number in range(1000)))

    numbers = [int(turn.said) for turn in workload.turns]
    assert (len(numbers), workload.turns_in_file) == (MOST_TURNS, 1000)
    assert numbers == sorted(numbers)
    assert numbers[-1] > 950


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.sampled_from(["user", "assistant", ""]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from("messages role content prompt input input_prefix system type max_tokens".split()), inner
        )
    ),
    max_leaves=10,
)


@given(st.sampled_from(["", "/v1/messages", "/v1/responses", "/infill", "/completion", "/rerank"]), VALUES)
def test_any_record_is_replayed_or_named(tmp_path_factory, route, body):
    log = workload_of(tmp_path_factory.getbasetemp(), {"prompt": "first"}, {"url": route, "body": body})

    for turn in log.turns:
        assert turn.request("salt")[length_field(turn.route)] > 0
        assert as_chat(turn.route, turn.request()) != {}
        assert isinstance(turn.text() + turn.question(), str)
    assert len(log.turns) > 1 or "w.jsonl:2" in log.left_out(None)[0]
