"""The checks of the user's own requests: each passes on a sound server and fails on a broken one."""

import asyncio
import json
import os
from pathlib import Path

import pytest

from lanewright.checks.base import Pair
from lanewright.checks.load.traffic import as_arrived
from lanewright.checks.plan import Plan
from lanewright.checks.replay.arrivals import ArrivalsCheck
from lanewright.checks.replay.outcomes import Said, change_of, is_as_expected, outcome_of
from lanewright.checks.replay.replies import ReplayRepliesCheck
from lanewright.checks.replay.shape import Shape
from lanewright.checks.sizes import choose_sizes
from lanewright.checks.table import comparison_checks
from lanewright.compare.loop import compare
from lanewright.compare.report.html import html
from lanewright.compare.report.markdown import markdown
from lanewright.compare.report.terminal import verdict_lines
from lanewright.completion import Completion, ToolCall
from lanewright.errors import LanewrightError
from lanewright.lane import Gate
from lanewright.progress import Progress
from lanewright.servers.url import endpoint_at
from lanewright.workloads.replay import read_request_log
from tests.support.servers import profile, setup

SCHEMA = {"type": "object", "properties": {"port": {"type": "string"}}, "required": ["port"]}
ASKED = [{"role": "user", "content": "My private <b>boat</b> is in Bergen."}]
AGENT = {
    "/v1/chat/completions": {
        "messages": ASKED,
        "tools": [{"type": "function", "function": {"name": "private_tide", "parameters": SCHEMA}}],
    },
    "/v1/messages": {
        "messages": ASKED,
        "tools": [{"name": "private_tide", "input_schema": SCHEMA}],
        "tool_choice": {"type": "auto"},
        "stream": True,
    },
    "/v1/responses": {
        "input": ASKED,
        "tools": [{"type": "function", "name": "private_tide", "parameters": SCHEMA}],
        "tool_choice": "auto",
    },
}
CALLS = [{"url": route, "body": body} for route, body in AGENT.items()]


def log_of(folder, records):
    (folder / "w.jsonl").write_text("\n".join(map(json.dumps, records)))
    return read_request_log(folder / "w.jsonl")


def replayed(bench, baseline, candidate, records, checks=("workload_replies",), **options):
    plan = Plan(workload=log_of(bench.folder, records), checks=checks, gate=Gate(slowdown=9), **options)
    sides = [
        endpoint_at(bench.server(f"agent-routes,{faults}"), None, None, None, 60) for faults in (baseline, candidate)
    ]
    return compare(*sides, comparison_checks(plan), plan, Progress())


def stored():
    return b"".join(path.read_bytes() for path in Path(os.environ["LANEWRIGHT_HOME"]).rglob("*") if path.is_file())


def test_a_sound_server_passes_on_every_route_and_what_it_cannot_serve_is_named(bench):
    records = [*CALLS, {"url": "/infill", "body": {"input_prefix": "def"}}, {"url": "/rerank", "body": {}}]

    run = replayed(bench, "", "", records, ("workload_fidelity", "workload_speed"))

    assert {run.check(f"workload_{name}").verdict for name in ("replies", "calls", "fidelity", "speed")} == {"pass"}
    assert (run.replay.replies, run.replay.same_calls, run.replay.differing) == (3, 3, ())
    assert [each.rpartition("/")[2] for each in run.warnings] == [
        "w.jsonl:5: this request's input is not text",
        "w.jsonl:4: the baseline answers 404",
    ]
    assert b"private" not in stored()


@pytest.mark.parametrize(
    ("fault", "words"),
    [("bad-arguments", "call does not parse: "), ("wrong-parser", "call left as text: "), ("no-tools", "no call: ")],
)
def test_broken_calls_fail_without_a_word_of_the_users_being_kept(bench, fault, words):
    run = replayed(bench, "", fault, CALLS)

    check, shown = run.check("workload_replies"), [html(run, []), markdown(run), *verdict_lines(run, everything=True)]
    assert (check.verdict, words in check.evidence) == ("fail", True)
    assert "3 got worse and 0 better" in check.summary
    assert {each.route for each in run.replay.differing} == set(AGENT)
    assert all("The replies that differ most" in text for text in shown[:2])
    assert not any(word in text for word in ("private", "Bergen") for text in (*shown, stored().decode("latin-1")))


def test_valid_calls_that_differ_every_time_fail(bench):
    run = replayed(bench, "", "shouts", CALLS[:1])

    assert (run.check("workload_replies").verdict, run.check("workload_calls").verdict) == ("pass", "fail")


@pytest.mark.parametrize(
    ("arguments", "thought", "differs"),
    [
        ({"text": "b" * 40, "port": "Oslo"}, "", False),
        ({"port": "Lima", "text": "a" * 40}, "", True),
        ({"port": "Oslo", "text": ["a"] * 40}, "", True),
        ({"port": "Lima", "text": "a" * 40}, "Hm.", False),
    ],
)
def test_only_what_chance_would_seldom_repeat_counts_as_another_call(arguments, thought, differs):
    first = Said(calls=(("note", {"port": "Oslo", "text": "a" * 40}),))

    assert first.has_plainly_other_calls(Said("", thought, (("note", arguments),))) == differs


def test_a_fault_that_the_baseline_shares_or_that_is_mended_passes(bench):
    assert replayed(bench, "wrong-parser", "wrong-parser", CALLS).check("workload_replies").verdict == "pass"
    assert replayed(bench, "wrong-parser", "", CALLS).replay.better == 3


def test_kept_replies_are_shown_side_by_side_only_when_that_is_asked_for_too(bench):
    run = replayed(bench, "", "wrong-parser", CALLS[:1], keep_replies=True)

    page = html(run, [], with_text=True)
    assert "private" not in html(run, []) + markdown(run)
    assert all(text in page for text in ("private &lt;b&gt;boat", "private_tide({&#34;port", "&lt;tool_call&gt;"))
    assert "private &lt;b&gt;boat" in bench.run("report", "--markdown", "--replies").stdout


def test_a_workload_that_the_baseline_cannot_serve_is_no_pass(bench):
    run = replayed(bench, "picky", "picky", [{"prompt": "forbidden"}])

    assert (run.verdict, run.check("workload_replies").summary) == (
        "inconclusive",
        "the baseline answers no request: refused (400)",
    )


@pytest.mark.parametrize("kind", ["", "foreign"])
def test_distributions_that_drift_on_the_users_text_fail_whether_or_not_the_engine_can_score(bench, kind):
    run = replayed(bench, kind, f"{kind},drifts-in-chat", CALLS, ("workload_fidelity",))

    assert [check.name for check in run.deciding if check.verdict == "fail"] == ["workload_fidelity"]


def judged(log, baseline, candidate, /, **fields):
    """Judge the first look at replies with these texts."""
    check = ReplayRepliesCheck(log)

    def sample(texts, start):
        places = range(start, min(start + 8, len(texts)))
        replies = {at: Completion(texts[at], finish_reason="stop") for at in places}
        outcomes = [{"turn": at} | outcome_of(log.turns[at], reply) for at, reply in replies.items()]
        return {"replies": outcomes, "_said": [*map(Said.of, replies.values())]}

    pairs = [Pair(sample(baseline, start), sample(candidate, start)) for start in range(0, len(baseline), 8)]
    return check.results(pairs, setup(**fields)), check.run_fields(pairs, setup(**fields))["replay"]


@pytest.mark.parametrize(
    ("before", "after", "verdict", "label"),
    [(10, 18, "pass", "better"), (18, 10, "fail", "worse"), (10, 11, "pass", "unknown")],
)
def test_expected_answers_say_whether_another_model_is_better(tmp_path, before, after, verdict, label):
    log = log_of(tmp_path, [{"prompt": f"{at} + 1", "expected": at + 1} for at in range(20)])
    sides = ([f"It is {at + (at < right)}." for at in range(20)] for right in (before, after))

    (replies, expected), replay = judged(log, *sides, candidate=profile(digest="b"))

    assert (replies.verdict, expected.verdict, replay.expected.label) == ("pass", verdict, label)
    assert expected.summary.startswith(f"{before} → {after} of 20 are as expected")


def test_broken_json_is_not_lost_among_prose_that_flips_by_chance(tmp_path):
    asked = [{"messages": [{"role": "user", "content": str(at)}]} for at in range(48)]
    log = log_of(tmp_path, [each | {"response_format": {"type": "json_object"}} for each in asked[:8]] + asked[8:])

    [result], _ = judged(log, ["{}"] * 8 + ["a", ""] * 20, ["{"] * 8 + ["", "a"] * 20)

    assert (result.verdict, result.evidence.splitlines()[0][:14]) == ("fail", "invalid JSON: ")


def test_the_replies_that_differ_most_come_first(tmp_path):
    log = log_of(tmp_path, [{"messages": [{"role": "user", "content": str(at)}]} for at in range(4)])

    _, replay = judged(log, ["a b c"] * 4, ["a b c", "a b d", "x y z", ""])

    assert [(each.where[-1], each.change) for each in replay.differing] == [
        ("4", "worse"),
        ("3", "other text"),
        ("2", "other text"),
    ]


CALLED = Completion(tool_calls={0: ToolCall("tide", '{"port": "Oslo", "days": 1}')})


@pytest.mark.parametrize(
    ("expected", "reply", "is_right"),
    [
        ("paris", Completion("It is  PARIS."), True),
        ("Paris", Completion("<think>Paris?</think>Parisian."), False),
        (4, Completion("So 2 + 2 = 4."), True),
        (4, Completion("14, 4.5, 0.4 or -4"), False),
        ("東京", Completion("首都は東京です"), True),
        (["no", "never"], Completion("Never!"), True),
        ({"name": "tide", "arguments": {"port": "Oslo"}}, CALLED, True),
        ({"name": "tide", "arguments": {"days": True}}, CALLED, False),
        ({"mood": "glad"}, Completion('```json\n{"mood": "glad", "why": 1}\n```'), True),
        ({"mood": "glad"}, Completion("glad"), False),
    ],
)
def test_an_expected_answer_is_a_text_a_call_or_json(expected, reply, is_right):
    assert is_as_expected(expected, reply) == is_right


def test_no_rule_favours_a_side():
    outcomes = [{"refused": 400}] + [
        {"wrong": wrong, "calls": calls, "output_tokens": tokens}
        for wrong in (None, "cut off", "empty")
        for calls in (0, 1)
        for tokens in (3, 9, 90)
    ]
    signs = {
        (a, b): change_of(first, second, one_model=True, is_trade=False).sign
        for a, first in enumerate(outcomes)
        for b, second in enumerate(outcomes)
    }

    assert all(sign == -signs[b, a] for (a, b), sign in signs.items())
    assert (signs[3, 1], signs[2, 1], signs[7, 13]) == (-1, 0, -1)  # far shorter; a little; cut off, and then empty


@pytest.mark.parametrize(
    ("shape", "gate", "sizes"),
    [
        (Shape(3000, 5000, 2500, 120, 300), {}, (3000, 2500, 120, 300, 5000)),
        (Shape(30, 40, 0, 3, None), {}, (512, 0, 8, 64, 512)),
        (Shape(90_000, 90_000, 80_000, 1000, 128), {}, (8128, 7000, 1000, 128, 8128)),
        (Shape(3000, 5000, 2500, 120, 300), {"depth": 256, "turn": {"new_tokens": 9}}, (256, 128, 9, 64, 256)),
    ],
)
def test_a_workload_sets_the_depth_and_the_turn_unless_the_gate_does(shape, gate, sizes):
    found = choose_sizes(setup(gate=gate), 512, None, Progress(), shape)

    turn = found.prefix_tokens, found.new_tokens, found.output_tokens
    assert (found.depth_tokens, *turn, found.recall_depth_tokens) == sizes


def test_the_sizes_come_from_the_replies_to_the_workload(bench):
    talk = [{"role": role, "content": f"{role[0]}{at} " * 100} for at, role in enumerate(["user", "assistant"] * 4)]

    shape = replayed(bench, "", "", [{"messages": talk}], ("workload_replies", "truncation"), time_limit=120).shape

    assert (shape.prefix_tokens, shape.new_tokens) == pytest.approx((207, 204), abs=10)
    assert shape.output_tokens == 8


async def test_arrivals_overlap_as_they_did_and_idle_time_is_left_out():
    open_at_start, running = [], set()

    class Holding:
        async def generate(self, request, stream):
            running.add(request["n"])
            open_at_start.append(len(running))
            while len(open_at_start) < 2:
                await asyncio.sleep(0)
            running.remove(request["n"])
            return Completion("a")

    arrivals = [(due, {"n": at}) for at, due in enumerate([5, 5.01, 86_400])]
    traffic = await asyncio.wait_for(as_arrived(Holding(), arrivals), 60)

    assert (open_at_start, len(traffic.served)) == ([1, 2, 1], 3)


@pytest.mark.parametrize(("fault", "verdict"), [("", "pass"), ("sheds", "fail")])
def test_requests_that_fail_only_when_they_overlap_fail_at_their_arrival_times(bench, fault, verdict):
    records = [{"time": 0, "prompt": f"{at} is", "max_tokens": 64} for at in range(3)]

    run = replayed(bench, "", fault, records, ("workload_arrivals",), arrivals=2.0, rounds=1)

    assert ("fails requests at 2× the recorded rate" in run.check("workload_arrivals").summary) == (verdict == "fail")
    assert "Your requests at their arrival times" in "".join(verdict_lines(run))


@pytest.mark.parametrize(("after", "verdict"), [(1.0, "pass"), (1.5, "fail")])
def test_a_longer_tail_fails(tmp_path, after, verdict):
    check = ArrivalsCheck(log_of(tmp_path, [{"time": at, "prompt": "a"} for at in range(2)]), 1)
    pairs = [Pair(*({"seconds": each, "errors": {}} for each in (1, after + at / 1000))) for at in range(8)]

    assert check.judge(pairs, setup()).verdict == verdict


def test_arrivals_need_times(tmp_path):
    with pytest.raises(LanewrightError, match="--arrivals: the workload has no arrival times"):
        Plan(workload=log_of(tmp_path, CALLS), arrivals=1)


@pytest.mark.parametrize(
    ("task", "fault", "verdict"),
    [("embeds", "", "pass"), ("embeds", "coarse", "fail"), ("reranks", "reversed", "fail")],
)
def test_a_lane_that_writes_no_text_is_judged_on_its_own_kind_of_request(bench, task, fault, verdict):
    texts = [f"private {word} tide" for word in ("boat", "harbour", "gull", "rope")]
    asked = {"/v1/embeddings": {"input": texts}, "/rerank": {"query": "boat tide", "documents": texts}}
    records = [*CALLS, *({"url": url, "body": body} for url, body in asked.items())]

    run = replayed(bench, task, f"{task},{fault}", records, ("workload_fidelity",))

    assert (run.check("workload_fidelity").verdict, len(run.warnings)) == (verdict, 2)
    assert b"private" not in stored()
