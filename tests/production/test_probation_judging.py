"""From a reply's bytes to a finding, with no server."""

import json
from itertools import count

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.probation_simulation import one_probation
from lanewright.production.gateway.proxy import PATHS
from lanewright.production.gateway.taps import Observation
from lanewright.production.probation import saved
from lanewright.production.probation.judging import Experience, Probation
from lanewright.production.probation.outcome import Outcome, outcome_of
from lanewright.production.probation.repeats import Repeats
from lanewright.stats.rates import crashes_more

SCHEMA = {"type": "object", "properties": {"port": {"type": "string"}}, "required": ["port"]}
TOOLS = {"tools": [{"type": "function", "function": {"name": "tide", "parameters": SCHEMA}}]}
NUMBERS = count(1)


def seen(body, *events, path="/v1/chat/completions", status=200):
    observation = Observation(path, json.dumps(body).encode(), 1, 0, status=status, is_broken=status >= 500)
    observation.is_stream = len(events) > 1
    text = "".join(f"data: {json.dumps(each)}\r\n\r\n" for each in events) if events[1:] else json.dumps(events[0])
    for at in range(0, len(text), 7):
        observation.add(text[at : at + 7].encode())
    return observation


def said(finish="stop", tokens=50, **message):
    usage = {"prompt_tokens": 9, "completion_tokens": tokens}
    return {"choices": [{"message": message, "finish_reason": finish}], "usage": usage}


def piece(**function):
    return {"choices": [{"delta": {"tool_calls": [{"index": 0, "function": function}]}}]}


def anthropic_call(arguments):
    start = {"type": "content_block_start", "index": 0, "content_block": {"type": "tool_use", "name": "tide"}}
    delta = {"type": "content_block_delta", "index": 0, "delta": {"partial_json": arguments}}
    return seen({"tools": [{"name": "tide", "input_schema": SCHEMA}]}, start, delta, path="/v1/messages")


@pytest.mark.parametrize(
    ("observation", "faults"),
    [
        (seen({}, said(content="Yes")), []),
        (seen({}, said(content="")), ["empty"]),
        (seen({"max_tokens": 50}, said("length", content="Yes")), []),
        (seen({"max_tokens": 200}, said("length", content="Yes")), ["cut_off"]),
        (seen({"max_tokens": 8000}, said("length", 8000, content="Yes")), ["cut_off"]),
        (seen({}, {"choices": [{"text": "", "finish_reason": "length"}]}, path="/v1/completions"), []),
        (seen(TOOLS, piece(name="tide", arguments='{"port"'), piece(arguments=': "Dover"}')), []),
        (seen(TOOLS, piece(name="tide", arguments='{"port"'), piece(arguments=": 1}")), ["tool_calls"]),
        (seen(TOOLS, said(content='<tool_call>{"name": "tide"}')), ["tool_calls"]),
        (anthropic_call('{"port": "Dover"}'), []),
        (anthropic_call('{"port": "Dov'), ["tool_calls"]),
        (seen({"response_format": {"type": "json_object"}}, said(content="{")), ["json"]),
        (seen({}, {}, status=500), ["errors"]),
        (seen({}, "not a reply"), ["errors"]),
        (seen({}, {}, status=400), ["refusals"]),
        (seen({}, {}, status=501), ["refusals"]),
    ],
)
def test_what_is_wrong_with_a_reply(observation, faults):
    assert [name for name, is_fault in outcome_of(observation).faults.items() if is_fault] == faults


def test_a_stream_without_usage_is_still_counted_and_timed():
    words = [{"choices": [{"delta": {"content": "Yes"}}]}] * 9
    timings = {"timings": {"cache_n": 90, "prompt_n": 10, "predicted_n": 30}}

    counted, bare = outcome_of(seen({}, *words, timings)), outcome_of(seen({}, *words))

    assert (counted.new_tokens, counted.is_cached, counted.output_tokens) == (10, True, 30)
    assert (bare.new_tokens, bare.is_cached, list(bare.seconds)) == (None, None, ["ttft", "tpot"])


KEYS = st.sampled_from(
    "messages role user content tools function name choices delta tool_calls usage type stop".split()
)
VALUES = st.recursive(
    st.none() | st.integers() | KEYS, lambda part: st.lists(part) | st.dictionaries(KEYS, part), max_leaves=12
)


@settings(max_examples=60)
@given(st.dictionaries(KEYS, VALUES, max_size=4), st.lists(VALUES, min_size=1, max_size=2), st.sampled_from(PATHS[:5]))
def test_any_request_and_reply_can_be_read(body, events, path):
    assert outcome_of(seen(body, *events, path=path)).faults["refusals"] is False


def request(size=1000, seconds=None, **faults):
    number = next(NUMBERS)
    outcome = Outcome(size, {"errors": False} | faults, number, number, number, number + 0.5)
    outcome.seconds = {"ttft": seconds} if seconds else {}
    return outcome


def changed(outcome, **fields):
    vars(outcome).update(fields)
    return outcome


def findings(before, after, contexts=(None, None), continues=False):
    repeats, earlier = Repeats(), Experience(context=contexts[0])
    for outcome in filter(repeats.counts, before):
        earlier.add(outcome, continues)
    probation = Probation(2, 1, 0, earlier, 0.15)
    for outcome in filter(repeats.counts, after):
        probation.add(outcome, continues, contexts[1])
    return [(finding.signal, finding.is_harm) for finding in probation.findings]


def calls(number, broken_one_in, size=1000):
    return [request(size, tool_calls=at % broken_one_in == broken_one_in - 1) for at in range(number)]


def test_a_rate_is_compared_at_like_lengths():
    before = calls(400, 1000) + calls(60, 3, size=30_000)

    assert findings(before, calls(300, 3, size=30_000)) == []
    assert findings(before, calls(40, 3)) == [("tool_calls", True)]


def test_a_length_that_was_rare_before_is_compared_with_its_neighbours_too():
    before = calls(300, 1000, size=15_000) + calls(9, 1000, size=30_000)

    assert findings(before, calls(60, 5, size=30_000)) == [("tool_calls", True)]


def test_harm_that_begins_late_is_still_caught_soon():
    assert findings(calls(500, 200), calls(5000, 200) + calls(150, 4)) == [("tool_calls", True)]


def test_with_nothing_to_compare_with_only_the_engines_own_faults_are_harm():
    assert findings([], calls(30, 1)) == [("tool_calls", False)]
    assert findings([], [request(errors=True) for _ in range(5)]) == [("errors", True)]


def test_one_mishap_counts_once():
    before = [request() for _ in range(100)]
    retried = [changed(request(errors=True), request=-1) for _ in range(50)]
    cut_by_one_crash = [changed(request(errors=True), sent=0) for _ in range(50)]
    one_confused_agent = [changed(request(errors=True), conversation=-1) for _ in range(12)]
    used_to_work = [changed(request(errors=True), request=before[0].request) for _ in range(5)]

    assert [findings(before, each) for each in (retried, cut_by_one_crash, one_confused_agent)] == [[], [], []]
    assert findings(before, used_to_work) == [("errors", True)]


def test_a_prompt_that_no_longer_fits_is_harm_and_any_other_refusal_an_alarm():
    before = [request(refusals=False) for _ in range(50)]
    too_long = [changed(request(refusals=True), is_too_long=True) for _ in range(9)]

    assert findings(before, too_long, (8192, 2048)) == [("errors", True)]
    assert findings(before, too_long, (8192, 8192)) == [("refusals", False)]


def test_a_slowdown_or_a_cold_cache_is_an_alarm_and_longer_prompts_are_no_slowdown():
    before = [changed(request(size, size / 5000), is_cached=True) for size in (1000, 16_000) for _ in range(30)]

    assert findings(before, [request(16_000, 3.6) for _ in range(50)]) == []
    assert findings(before, [request(1000, 0.4) for _ in range(20)]) == [("ttft", False)]
    assert findings(before, [changed(request(), is_cached=False) for _ in range(9)], continues=True) == [
        ("cache", False)
    ]


@pytest.mark.parametrize(
    ("counts", "is_harm"),
    [((2, 0, 0, 5000), False), ((3, 10, 0, 50), True), ((3, 1000, 0, 300), False), ((9, 90, 50, 500), False)],
)
def test_crashes(counts, is_harm):
    assert crashes_more(*counts, 0.001) is is_harm


def test_simulated_traffic_is_not_rolled_back_unless_its_tool_calls_break():
    assert [one_probation(seed, 10, 0.005)[0] for seed in range(20)] == [None] * 20
    assert sum((one_probation(seed, 10, 0.005, 0.2)[0] or 999) <= 100 for seed in range(20)) >= 18


def test_what_was_saved_comes_back_and_a_damaged_file_starts_afresh():
    earlier = Experience()
    earlier.add(request(seconds=1), False)
    state = saved.Saved(revision=2, probation=Probation(2, 1, 0, earlier, 0.15))
    state.probation.add(request(errors=True), False, None)

    saved.save("org/chat", msgspec.json.encode(state))
    assert saved.load("org/chat") == state
    saved.save("org/chat", b'{"revision": "two"')
    assert saved.load("org/chat") == saved.Saved()
