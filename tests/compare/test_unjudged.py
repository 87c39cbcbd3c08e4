"""A run that could not judge quality, or whose two sides are equally broken, is no pass."""

import pytest

from tests.support.workbench import named, verdicts

QUICK = ["--quick"]


def test_two_broken_engines_are_inconclusive_and_are_not_promoted(bench):
    lane = bench.scripted_lane("nan,nan-below,salad")

    done = bench.run("canary", lane, "--set", "threads=3")

    assert (done.returncode, done.stdout.split()[0]) == (3, "INCONCLUSIVE")
    assert "the baseline gives log-probabilities that are not finite" in done.stdout
    assert "try: repair the lane first" in done.stdout
    refused = bench.run("promote", "last")
    assert (refused.returncode, "inconclusive (quality)" in refused.stderr) == (2, True)


@pytest.mark.parametrize(("fault", "words"), [("max-logprobs", "--max-logprobs"), ("salad", "known answer")])
def test_a_fault_that_both_sides_have_is_no_pass_if_it_leaves_the_answers_unknown(bench, fault, words):
    run = bench.canary(bench.scripted_lane(fault), options=QUICK)

    found = named(run["checks"]).get("quality", {})
    assert run["verdict"] == found.get("verdict") == "inconclusive"
    assert words in f"{found['summary']} {found['remedy']}"


def test_a_weak_model_still_passes_on_fidelity(bench):
    run = bench.canary(bench.scripted_lane("forgets,no-tools,no-vision,misses-the-point"), options=QUICK)

    assert (run["verdict"], verdicts(run)["recall"], verdicts(run)["fidelity"]) == ("pass", "skipped", "pass")


@pytest.mark.slow
def test_a_calibration_that_cannot_measure_distance_is_inconclusive(bench):
    words = ["--repeats", "1", "--harmless", "threads=3", "--harmful", "env.FAULT=no-logprobs,forgets"]

    found = bench.json("calibrate", bench.scripted_lane("no-logprobs"), *words)

    assert found["verdict"] == "inconclusive"
    assert any("could not be compared" in warning for warning in found["warnings"])
