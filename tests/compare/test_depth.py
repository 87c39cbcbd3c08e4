"""What a short prompt cannot show: the full context, and the ceiling."""

from dataclasses import asdict

import pytest

from lanewright.checks.context import FullContextCheck
from lanewright.checks.deep_prompt import DeepPrompt
from lanewright.checks.long_prompt import LongPrompt
from tests.support.servers import judged
from tests.support.workbench import named, verdicts


def test_an_engine_that_dies_only_past_a_depth_fails_unless_the_canary_is_quick(bench):
    lane = bench.scripted_lane()

    run = bench.canary(lane, "env.FAULT=dies-deep")
    quick = bench.run("canary", lane, "--set", "env.FAULT=dies-deep", "--quick")

    check = named(run["checks"])["full_context"]
    assert [name for name, verdict in verdicts(run).items() if verdict == "fail"] == ["full_context"]
    assert "died while serving a prompt of 2,016 tokens" in check["summary"]
    assert "out of memory" in check["evidence"], "and not the error that the over-long probe provoked"
    assert quick.returncode == 0
    assert "the full context was not tried" in quick.stdout.splitlines()[0]
    assert "next:  run it without --quick" in quick.stdout
    assert "`lanewright promote 2" in quick.stdout


@pytest.mark.parametrize(
    ("baseline", "depth", "verdict"),
    [("dies-deep", 1300, "skipped"), ("dies-deep", 800, "fail"), ("refuses-deep", 1300, "fail")],
)
def test_only_a_baseline_that_dies_as_soon_excuses_a_death(bench, baseline, depth, verdict):
    run = bench.canary(bench.scripted_lane(baseline), "env.FAULT=dies-deep", f"env.DEPTH={depth}")

    assert verdicts(run)["full_context"] == verdict
    assert any("baseline fails full_context too" in warning for warning in run["warnings"]) == (baseline == "dies-deep")


@pytest.mark.parametrize("outcome", ["hung", "died", "refused", "error", "cut", "garbled"])
def test_a_baseline_that_hangs_is_not_said_to_be_both_sides(outcome):
    pair = [asdict(LongPrompt(900, each, f"it {each}")) for each in ("hung", outcome)]

    check = judged(FullContextCheck(DeepPrompt()), [pair])

    opening = "neither side answers" if outcome == "hung" else "the baseline does not answer"
    assert (check.verdict, check.summary) == ("inconclusive", f"{opening}; the candidate: it {outcome}")


def test_a_longer_context_is_tried_at_its_own_length(bench):
    run = bench.canary(bench.scripted_lane("dies-deep", knobs={"max_context": 1024}), "max_context=4096")

    assert "4,064 tokens" in named(run["checks"])["full_context"]["summary"]
    assert run["verdict"] == "fail"


@pytest.mark.parametrize(
    ("fault", "outcome", "depth"),
    [("dies-deep", "died", 19_800), ("refuses-deep", "refused", 700), ("cuts", "cut", 5000)],
)
def test_the_ceiling_is_found_to_within_five_percent_and_a_safe_context_confirmed(bench, fault, outcome, depth):
    lane = bench.scripted_lane(fault, env={"DEPTH": str(depth), "REQUESTS": "requests"}, knobs={"max_context": 32768})

    found = bench.json("ceiling", lane)

    assert 0.95 * depth <= found["ceiling_tokens"] <= depth + 4 < found["failure"]["prompt_tokens"] + 4
    assert (found["verdict"], found["failure"]["outcome"], found["confirmed"]) == ("fail", outcome, True)
    assert 0.8 * found["ceiling_tokens"] - 256 < found["recommended_context_tokens"] <= 0.8 * found["ceiling_tokens"]
    deaths = sum(attempt["outcome"] == "died" for attempt in found["attempts"][:-1])
    assert bench.lines("events").count("engine up") == 2 + deaths
    assert all(request["cached"] == 0 for request in bench.requests() if request["tokens"] > 150)


def test_a_hang_is_told_from_a_death(bench):
    fields = {"knobs": {"max_context": 1024}, "twin": {"request_timeout": 6}}

    done = bench.run("ceiling", bench.scripted_lane("hangs-deep", env={"DEPTH": "980"}, **fields))

    assert done.returncode == 1
    assert "992     hung" in done.stdout
    assert "set max_context: 768" in done.stdout


@pytest.mark.parametrize(
    ("fault", "verdict", "context"), [("", "pass", 2048), ("nearly", "pass", 768), ("overflow-dies", "fail", 2048)]
)
def test_a_lane_that_serves_its_context_keeps_it_unless_it_nearly_failed(bench, fault, verdict, context):
    found = bench.json("ceiling", bench.scripted_lane(fault))

    assert (found["verdict"], found["ceiling_tokens"], found["recommended_context_tokens"]) == (verdict, 2014, context)
    assert bool(found["attempts"][1]["near_misses"]) == (fault == "nearly")


def test_a_lane_that_does_not_boot_has_no_ceiling(bench):
    done = bench.run("ceiling", bench.scripted_lane("crashes"))

    assert done.returncode == 2
    assert "tensor table is inconsistent" in done.stderr


def test_a_probe_alone_boots_a_twin_and_explains_its_death(bench):
    found = bench.json("bench", "Full-Context", bench.scripted_lane(), "--set", "env.FAULT=dies-deep")

    assert found["verdict"] == "fail"
    assert "out of memory" in found["checks"][0]["evidence"]
