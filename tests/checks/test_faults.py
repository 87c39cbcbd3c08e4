"""What is wrong with a reply, by its request's own tools and schemas."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lanewright.checks.tools.faults import fault_of
from lanewright.checks.tools.schemas import schema_breach
from lanewright.client import CHAT, COMPLETIONS
from lanewright.completion import Completion, ToolCall

SCHEMA = {
    "$schema": "http://json-schema.org/draft-07/schema#",
    "type": "object",
    "properties": {"port": {"$ref": "#/definitions/port"}, "days": {"type": ["integer", "null"]}},
    "required": ["port"],
    "definitions": {"port": {"enum": ["Oslo", "Lima"]}},
}
TOOLS = {
    CHAT: {"tools": [{"type": "function", "function": {"name": "tide", "parameters": SCHEMA}}]},
    "/v1/responses": {"tools": [{"type": "function", "name": "tide", "parameters": SCHEMA}]},
    "/v1/messages": {"tools": [{"name": "tide", "input_schema": SCHEMA}]},
}


def said(text, reason="stop", **fields):
    return Completion(content=text, finish_reason=reason, **fields)


def called(arguments, name="tide", reason="tool_calls"):
    return said("", reason, tool_calls={0: ToolCall(name, arguments)})


@pytest.mark.parametrize("route", TOOLS)
@pytest.mark.parametrize(
    ("reply", "fault"),
    [
        (called('{"port": "Oslo", "days": null}'), None),
        (said("It is high at noon."), None),
        (said('{"name": "Ada"}'), None),
        (called('{"port": "Os'), "call does not parse"),
        (called('{"port": "Os', reason="length"), "cut off"),
        (called('"Oslo"'), "call does not parse"),
        (called('{"port": "Oslo"}', "functions.tide"), "unknown tool"),
        (called('{"port": "Rome"}'), "arguments break the schema"),
        (called('{"port": "Oslo", "days": "2"}'), "arguments break the schema"),
        (called(""), "arguments break the schema"),
        (said('<tool_call>{"name": "tide"}</tool_call>'), "call left as text"),
        (said("", reasoning="<function=tide>"), "call left as text"),
        (said("<think>Well.</think> "), "empty"),
    ],
)
def test_a_reply_is_held_to_the_tools_of_its_request(route, reply, fault):
    assert fault_of(TOOLS[route], route, reply) == fault


@pytest.mark.parametrize("choice", ["required", {"type": "any"}, {"type": "function", "function": {"name": "tide"}}])
def test_a_required_call_must_be_made(choice):
    assert fault_of(TOOLS[CHAT] | {"tool_choice": choice}, CHAT, said("No.")) == "required call missing"


@pytest.mark.parametrize(
    "body",
    [
        {"response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}}},
        {"text": {"format": {"type": "json_schema", "schema": SCHEMA}}},
        {"output_config": {"format": {"type": "json_schema", "schema": SCHEMA}}},
        {"json_schema": SCHEMA},
    ],
)
def test_json_that_was_asked_for_must_parse_and_keep_its_schema(body):
    faults = [fault_of(body, CHAT, said(text)) for text in ('{"port": "Lima"}', "{}", "```json\n{}\n```")]

    assert faults == [None, "JSON breaks the schema", "invalid JSON"]


def test_what_cannot_be_known_is_no_fault():
    assert fault_of({}, COMPLETIONS, said("")) is None
    assert fault_of({"tools": [{"type": "web_search"}]}, CHAT, called("{}", "search")) is None


def test_a_schema_cannot_hold_the_judge_up():
    doubling = {f"a{at}": {"allOf": [{"$ref": f"#/$defs/a{at + 1}"}] * 2} for at in range(40)} | {"a40": {}}
    endless = "(a+)+$"

    assert schema_breach(1, {"$ref": "#/$defs/a0", "$defs": doubling}) is None
    assert schema_breach("a" * 60 + "b", {"pattern": endless}) is None
    assert schema_breach({"a" * 60 + "b": 1}, {"patternProperties": {endless: {}}}) is None
    assert schema_breach(1, {"$ref": "#"}) is None


def test_a_reference_outside_the_schema_is_not_read(tmp_path):
    (tmp_path / "never.json").write_text("false")

    assert schema_breach(1, {"$ref": (tmp_path / "never.json").as_uri()}) is None


KEYS = "tools function name parameters type tool_choice response_format schema json_schema required $ref".split()
VALUES = st.recursive(
    st.none() | st.integers() | st.sampled_from(["tide", "json_schema"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=3),
    max_leaves=6,
)


@given(st.dictionaries(st.sampled_from(KEYS), VALUES, max_size=3))
def test_no_request_makes_it_raise(body):
    assert {type(fault_of(body, CHAT, reply)) for reply in (called("{}"), said("{}"))} <= {str, type(None)}
