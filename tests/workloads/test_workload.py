import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lanewright.errors import LanewrightError
from lanewright.workloads.replay import MOST_TURNS, read_request_log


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


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"prompt": "cut', "not JSON"),
        ("{'prompt': 'python'}", "not JSON"),
        ('{"prompt": "x", "top_p": NaN}', "not JSON"),
        ('{"prompt": "x", "top_p": 1e999}', "not JSON"),
        ("[1]", "must be a JSON object"),
        ({"input": "embed this"}, "no messages"),
        ({"messages": "Hi"}, "a list of objects"),
        ({"messages": []}, "nothing for the model to answer"),
        ({"messages": [{"role": "robot", "content": "Hi"}]}, "message 1 has no known role"),
        ({"messages": [{"role": "user"}]}, "message 1 has no text"),
        ({"prompt": "x", "max_tokens": "many"}, "max_tokens is not a whole number"),
    ],
)
def test_a_malformed_line_is_named_by_its_number(tmp_path, line, message):
    with pytest.raises(LanewrightError, match=rf"w\.jsonl:3: .*{message}"):
        workload_of(tmp_path, {"prompt": "fine"}, "", line, {"prompt": "fine"})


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
        | st.dictionaries(st.sampled_from("messages role content prompt body max_tokens".split()), inner)
    ),
    max_leaves=10,
)


@given(VALUES)
def test_any_record_gives_requests_or_an_error_with_a_place(tmp_path_factory, record):
    try:
        turns = workload_of(tmp_path_factory.getbasetemp(), {"prompt": "first"}, json.dumps(record)).turns
    except LanewrightError as error:
        assert error.where.endswith("w.jsonl:2")
    else:
        assert all(turn.request("salt")["max_tokens"] > 0 for turn in turns)
