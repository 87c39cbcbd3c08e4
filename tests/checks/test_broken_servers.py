"""Noise, scores that are no log-probabilities, and equal faults on both sides are never a pass."""

from unittest.mock import AsyncMock, Mock

import pytest

from lanewright.checks.health import ChatCheck, GenerationCheck
from lanewright.checks.serving import CheckFailedError
from lanewright.checks.table import reply_checks
from lanewright.checks.turn import TurnCheck
from lanewright.client import RefusedError
from lanewright.completion import Completion
from lanewright.servers.server import Server
from tests.checks.test_audit import BIG, audited
from tests.checks.test_bench import run
from tests.support.servers import judged
from tests.support.workbench import verdicts


@pytest.mark.parametrize(
    ("fault", "words"), [("logits", "logits"), ("negative-logits", "logits"), ("one-hot", "after sampling")]
)
def test_scores_that_are_no_log_probabilities_are_noticed(bench, fault, words):
    result = run(bench.server(fault), "fidelity")

    assert result["verdict"] == "inconclusive"
    assert words in result["checks"][0]["summary"]


def test_noise_with_finite_log_probabilities_is_not_healthy(bench):
    assert run(bench.server("bangs"), "health")["verdict"] == "fail"


def test_a_measurement_of_a_broken_server_is_no_pass(bench):

    found = run(bench.server("nan,salad"), "likelihood")

    assert (found["verdict"], verdicts(found)) == ("fail", {"likelihood": "measured", "health": "fail"})


@pytest.mark.parametrize("fault", ["foreign,chat-only,salad", "ponders"])
def test_an_audit_that_saw_no_sensible_reply_is_no_pass(bench, fault):
    assert audited(bench.server(fault, *BIG))["verdict"] == "inconclusive"


def test_speed_is_not_skipped_where_both_sides_answer_with_nothing():
    empty = {"fault": "answers a turn with no text", "broken": True}

    assert judged(TurnCheck(), [(empty, empty)] * 8).verdict == "inconclusive"


@pytest.mark.parametrize("reply", ["", "!" * 40, " the" * 40])
def test_noise_is_not_excused_by_a_baseline_that_writes_noise_too(reply):
    assert judged(GenerationCheck(), [[{"reply": reply, "right": False}] * 2]).verdict == "inconclusive"


async def chat_sample(reply):
    return await ChatCheck().measure(Server(Mock(chat=AsyncMock(side_effect=[reply]))), None)


@pytest.mark.parametrize("reply", [Completion(""), Completion("!!!!"), RefusedError("/chat", 500, "oops")])
async def test_a_broken_chat_is_not_excused_by_the_baseline(reply):
    both = await chat_sample(reply)

    assert judged(ChatCheck(), [(both, both)]).verdict == "inconclusive"


async def test_a_base_model_need_not_chat():
    refused = await chat_sample(RefusedError("/chat", 400, "no chat template"))

    assert judged(ChatCheck(), [(refused, refused)]).verdict == "skipped"


@pytest.mark.parametrize(
    ("name", "verdict"), [("content", "inconclusive"), ("loops", "inconclusive"), ("tags", "skipped")]
)
def test_replies_that_are_always_empty_or_loop_are_not_excused_by_the_baseline(name, verdict):
    [probe] = [probe for probe in reply_checks() if probe.name == name]
    always = CheckFailedError("wrong").as_sample(1)

    assert judged(probe, [(always, always)]).verdict == verdict
