"""The serving checks judge a thinking model's answer, with or without a reasoning parser."""

import pytest

from tests.checks.test_bench import run


def verdicts_on(bench, fault):
    return {check["name"]: check["verdict"] for check in run(bench.server(fault), "serving")["checks"]}


def test_with_no_reasoning_parser_the_answer_after_the_thinking_is_judged(bench):
    sound, blind = verdicts_on(bench, "thinks-aloud"), verdicts_on(bench, "thinks-aloud,blind")

    assert {name for name, verdict in sound.items() if verdict != "pass"} == {"tags"}
    assert blind["vision"] == "fail", "the thinking names every colour, and the answer none"


def test_needles_are_found_after_thinking_that_no_parser_took_out(bench):
    result = run(bench.server("thinks-aloud"), "recall", max_input_tokens=900, recall_style="question")

    assert result["checks"][0]["summary"].startswith("64 of 64")


@pytest.mark.parametrize("word", ["France", "JSON"], ids=["one wording", "every wording"])
def test_a_question_on_which_the_thinking_never_ends_does_not_decide_a_check(bench, word):
    assert set((verdicts_on(bench, f"dwells-on-{word}")).values()) == {"pass"}


@pytest.mark.parametrize("probe", ["content", "serving"])
def test_a_server_that_never_gets_to_an_answer_is_no_pass(bench, probe):
    assert run(bench.server("ponders"), probe)["verdict"] == "inconclusive"


@pytest.mark.parametrize(
    ("fault", "probe"), [("thinks,stream-swallows", "streaming"), ("loops,dwells-on-Describe", "loops")]
)
def test_a_fault_that_comes_only_after_the_thinking_is_seen(bench, fault, probe):
    assert run(bench.server(fault), probe)["verdict"] == "fail"
