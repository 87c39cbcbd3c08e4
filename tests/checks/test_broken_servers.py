"""Noise, scores that are no log-probabilities, and equal faults on both sides are never a pass."""

import pytest

from lanewright.checks.extras import Extras
from lanewright.checks.paired import judge_pairs
from lanewright.checks.probes import chat, generation, serving, slips
from lanewright.checks.probes.turn import TURN
from lanewright.compare.bench import bench as run_bench
from lanewright.progress import Progress
from lanewright.servers.remote import server_at
from tests.checks.test_audit import BIG, audited
from tests.checks.test_bench import run
from tests.support.workbench import verdicts


@pytest.mark.parametrize(
    ("fault", "words"), [("logits", "logits"), ("negative-logits", "logits"), ("one-hot", "after sampling")]
)
async def test_scores_that_are_no_log_probabilities_are_noticed(bench, fault, words):
    result = await run(bench.server(fault), "fidelity")

    assert result.verdict == "inconclusive"
    assert words in result.checks[0].summary


async def test_noise_with_finite_log_probabilities_is_not_healthy(bench):
    assert (await run(bench.server("bangs"), "health")).verdict == "fail"


def test_a_measurement_of_a_broken_server_is_no_pass(bench):
    server = server_at(bench.server("nan,salad"), None, None, None, 60)

    found = run_bench("likelihood", server, Extras(), {}, Progress())

    assert (found["verdict"], verdicts(found)) == ("fail", {"likelihood": "pass", "health": "fail"})


@pytest.mark.parametrize("fault", ["foreign,chat-only,salad", "ponders"])
async def test_an_audit_that_saw_no_sensible_reply_is_no_pass(bench, fault):
    assert (await audited(bench.server(fault, *BIG)))["verdict"] == "inconclusive"


def test_speed_is_not_skipped_where_both_sides_answer_with_nothing():
    empty = {"fault": "answers a turn with no text", "broken": True}

    assert judge_pairs(TURN, [(empty, empty)] * 8, TURN.rule, 0.15, 0.025).verdict == "inconclusive"


@pytest.mark.parametrize("reply", ["", "!" * 40, " the" * 40])
def test_noise_is_not_excused_by_a_baseline_that_writes_noise_too(reply):
    assert generation.judge(reply, reply).verdict == "inconclusive"


@pytest.mark.parametrize("both", [chat.Chat(""), chat.Chat("!!!!"), chat.Chat(refusal="answered 500: oops")])
def test_a_broken_chat_is_not_excused_by_the_baseline(both):
    assert chat.judge(both, both).verdict == "inconclusive"


def test_a_base_model_need_not_chat():
    refused = chat.Chat(refusal="answered 400: no chat template", offered=False)

    assert chat.judge(refused, refused).verdict == "skipped"


@pytest.mark.parametrize(
    ("name", "verdict"), [("content", "inconclusive"), ("loops", "inconclusive"), ("tags", "skipped")]
)
def test_replies_that_are_always_empty_or_loop_are_not_excused_by_the_baseline(name, verdict):
    [probe] = [probe for probe in serving.REPLIES if probe.name == name]
    always = slips.Result(slips.SlipError("wrong"), 1)

    assert slips.judge(probe, always, always).verdict == verdict
