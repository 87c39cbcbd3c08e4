"""Tool calls pass on a sound server, fail for an engine's faults, and do not fail for a model's own choices."""

import pytest

from lanewright.checks.plan import Plan
from lanewright.checks.tools import judging
from lanewright.checks.tools.asking import Cell, Try
from lanewright.checks.tools.cases import AUTO, CASES, NESTED, REQUIRED, SECOND_TURN
from lanewright.checks.tools.check import DeepToolCallCheck, ToolCallsCheck
from lanewright.checks.tools.replies import outcome_of
from lanewright.checks.tools.routes import ROUTES, Ask
from lanewright.client import CHAT
from lanewright.compare.loop import compare
from lanewright.completion import Completion, ToolCall
from lanewright.progress import Progress
from lanewright.servers.url import endpoint_at
from tests.support.servers import judged

AGENT = "agent-routes,reasons"


def compared(bench, baseline, candidate, deep=False, **plan):
    """Run only the tool checks on two scripted servers, and return the last one's result."""
    sides = [endpoint_at(bench.server(fault), None, None, None, 60) for fault in (baseline, candidate)]
    table = [[ToolCallsCheck()], [DeepToolCallCheck()]][: 1 + deep]
    return compare(*sides, table, Plan(**plan), Progress()).check(table[-1][0].name)


def test_a_sound_server_is_asked_each_case_once_on_each_route_and_the_baseline_nothing(bench):
    result = compared(bench, AGENT, AGENT)

    assert (result.verdict, result.evidence) == ("pass", None)
    assert all(name in result.summary for name in (*(case.name for case in CASES), *(route.path for route in ROUTES)))
    asked = [request for request in bench.requests() if " tool " in request["prompt"][:90]]
    assert len(asked) == 1 + len(CASES) * len(ROUTES) * 2


@pytest.mark.parametrize(
    ("fault", "place", "words"),
    [
        ("wrong-parser", f"required choice on {CHAT}", "left in the text"),
        ("drops-tools", f"required choice on {CHAT}", "leaves the tools out"),
        ("bad-arguments", f"required choice on {CHAT}", "does not parse"),
        ("only-forced", f"auto choice on {CHAT}", "no parsed call"),
        ("call-ends-as-text", f"auto choice on {CHAT}", "ends for the reason 'stop'"),
        ("ignores-named", f"named choice on {CHAT}", "get_wind is named"),
        ("one-call", f"parallel calls on {CHAT}", "one comes back"),
        ("one-id", f"parallel calls on {CHAT}", "no id of its own"),
        ("one-block", "streamed parallel calls on /v1/messages", "does not parse"),
        ("loses-a-piece", "streamed required choice on /v1/responses", "not the finished call"),
        ("flattens", f"nested non-ASCII arguments on {CHAT}", "which is no object"),
        ("splits-characters", f"streamed nested non-ASCII arguments on {CHAT}", "not among its values"),
        ("drops-results", f"second turn on {CHAT}", "I cannot tell"),
        ("call-in-reasoning", f"call after reasoning on {CHAT}", "left in the reasoning"),
    ],
)
def test_what_the_candidate_loses_fails_by_its_case_and_route(bench, fault, place, words):
    result = compared(bench, AGENT, f"{AGENT},{fault}")

    assert (result.verdict, result.summary.partition(": ")[0]) == ("fail", place)
    assert words in result.summary


def test_a_forced_call_stands_in_for_one_that_the_model_gets_wrong_but_hides_no_loss(bench):
    weak = compared(bench, "own-keys", "own-keys")
    weakened = compared(bench, "", "own-keys")

    assert (weak.verdict, "forced nested" in weak.summary.partition(";")[0]) == ("pass", True)
    assert (weakened.verdict, weakened.summary[:6]) == ("fail", "nested")


def test_a_route_that_goes_away_fails(bench):
    result = compared(bench, AGENT, "reasons")

    assert (result.verdict, result.summary) == ("fail", "/v1/responses: the route is not served (404)")


def test_what_the_baseline_cannot_do_is_not_tried(bench):
    result = compared(bench, "only-forced,ignores-named", "only-forced,ignores-named")

    works, _, untried = result.summary.partition("; not tried: ")
    assert result.verdict == "pass"
    assert works.endswith("required choice, forced parallel calls, forced nested non-ASCII arguments, second turn")
    assert untried == "auto choice, /v1/responses, /v1/messages, named choice, forced call after reasoning"


@pytest.mark.parametrize("fault", ["shy-at-Dover", "chokes-on-Dover", "thinks-aloud", "thinking-off"])
def test_one_missed_wording_or_a_change_in_thinking_is_no_loss_of_calls(bench, fault):
    candidate = "agent-routes" if fault == "thinking-off" else f"{AGENT},{fault}"

    assert compared(bench, AGENT, candidate).verdict == "pass"


def test_a_template_without_tools_costs_each_side_two_requests(bench):
    result = compared(bench, "drops-tools", "drops-tools")

    assert (result.verdict, result.summary[:19]) == ("skipped", "in the baseline too")
    assert sum("Bergen" in request["prompt"] for request in bench.requests()) == 4


@pytest.mark.parametrize(
    ("baseline", "candidate", "verdict"),
    [(AGENT, AGENT, "pass"), (AGENT, f"{AGENT},no-calls-deep", "fail"), ("no-calls-deep", "no-calls-deep", "skipped")],
)
def test_a_call_is_asked_for_near_the_full_context(bench, baseline, candidate, verdict):
    result = compared(bench, baseline, candidate, deep=True, stress=True)

    assert result.verdict == verdict
    assert all(route.path in result.summary for route in ROUTES[: 3 if verdict == "pass" else 1])
    assert 1850 < max(request["tokens"] for request in bench.requests()) < 2048 - 80


@pytest.mark.parametrize(
    ("fault", "plan", "words"),
    [
        ("", {}, "--stress"),
        ("", {"stress": True, "quick": True}, "--quick"),
        ("no-tools", {"stress": True}, "no short"),
    ],
)
def test_the_deep_call_is_left_out_where_it_is_not_allowed_or_cannot_work(bench, fault, plan, words):
    result = compared(bench, fault, fault, deep=True, **plan)

    assert (result.verdict, words in result.summary) == ("skipped", True)
    assert max(request["tokens"] for request in bench.requests()) < 500


def sample(**cases):
    """Each case's tries on the chat route, a letter for each wording: right, chosen, broken, thinking or Refused."""
    kinds = {"r": "right", "c": "chosen", "b": "broken", "t": "thinking", "R": "refused"}
    return judging.as_sample(
        Try(Cell(case, CHAT, False), wording, kinds[letter], kinds[letter])
        for case, letters in cases.items()
        for wording, letter in enumerate(letters)
    )


@pytest.mark.parametrize(
    ("baseline", "candidate", "verdict"),
    [
        ("rrr", "ccc", "fail"),
        ("rrr", "ccr", "pass"),
        ("rrc", "ccc", "pass"),
        ("r", "ccc", "pass"),
        ("rrr", "bbr", "fail"),
        ("rrc", "bbc", "fail"),
        ("rrr", "brr", "pass"),
        ("rbr", "bbc", "pass"),
        ("bbb", "bbb", "pass"),
        ("r", "RRR", "fail"),
        ("ccr", "RRR", "pass"),
        ("rrr", "Rrr", "pass"),
        ("rrr", "Rbr", "fail"),
        ("rrr", "ttt", "inconclusive"),
        ("ttt", "ttt", "pass"),
    ],
)
def test_a_models_choice_must_change_on_every_wording_and_an_engines_fault_show_on_two(baseline, candidate, verdict):
    pair = sample(first="r", second=baseline), sample(first="r", second=candidate)

    assert judged(ToolCallsCheck(), [pair]).verdict == verdict


@pytest.mark.parametrize(("baseline", "verdict"), [("rrc", "fail"), ("ccc", "skipped")])
def test_an_unsteady_baseline_does_not_excuse_a_candidate_that_never_calls(baseline, verdict):
    pair = sample(required="rcr", auto=baseline), sample(required="ccc", auto="ccc")

    assert judged(ToolCallsCheck(), [pair]).verdict == verdict


def called(arguments, name="ship", **fields):
    return Completion(tool_calls={0: ToolCall(name, arguments, "c1")}, **{"finish_reason": "tool_calls"} | fields)


SHIPMENT = '{"to": {"port": "\\u91dc\\u5c71"}, "crates": [{"label": "緑茶 🍵", "count": 3}]}'
TIDE = '{"port": "Dover"}'


@pytest.mark.parametrize(
    ("case", "reply", "kind", "words"),
    [
        (NESTED, called(SHIPMENT), "right", ""),
        (NESTED, called(SHIPMENT.replace("3}", '"3"}')), "broken", "arguments.crates[0].count is '3'"),
        (NESTED, called(SHIPMENT.replace(" 🍵", "🍵")), "broken", "not among its values"),
        (NESTED, called(SHIPMENT.replace("crates", "boxes")), "chosen", "has the keys"),
        (NESTED.forced, called(SHIPMENT.replace("crates", "boxes")), "broken", "has the keys"),
        (NESTED, called("{}"), "broken", "has the keys []"),
        (NESTED, called(SHIPMENT, name="send"), "chosen", "no tool's name"),
        (NESTED, called(SHIPMENT[:20], finish_reason="length"), "chosen", "still calling"),
        (NESTED, called(SHIPMENT, name="shipship"), "broken", "no tool's name"),
        (AUTO, called(TIDE, "get_tide", content='So {"name": "get_tide"} it is.</think>'), "right", ""),
        (AUTO, called(TIDE, "get_tide", content="</tool_call>"), "broken", "markup leaks"),
        (AUTO, Completion("The tide is high.", finish_reason="stop"), "chosen", "no parsed call"),
        (AUTO, Completion(finish_reason="stop"), "broken", "the call is lost"),
        (REQUIRED, called(TIDE, "get_tide", finish_reason="stop"), "right", ""),
        (SECOND_TURN, Completion("At 4:17?</think>No idea.", finish_reason="stop"), "chosen", "No idea"),
    ],
)
def test_a_reply_is_blamed_on_the_engine_or_on_the_model(case, reply, kind, words):
    found = outcome_of(Ask(case, case.wordings[0], 80), reply)

    assert (found.kind, words in found.fault) == (kind, True)
