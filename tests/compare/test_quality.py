"""Whole canaries: the control, the deep prompt, and replies side by side."""

from tests.support.workbench import named, verdicts, write_gguf

DEEP = {"gate": {"slowdown": 9}, "knobs": {"max_context": 2048}}
ONLY = ["--only", "quality"]


def test_a_touchy_model_passes_within_reach_of_its_control_and_no_twin_is_booted_for_that(bench):
    run = bench.canary(bench.scripted_lane("touchy"), "env.FAULT=touchy,drifts", options=ONLY)

    assert (verdicts(run)["fidelity"], run["quality"]["label"], run["boots"]) == ("pass", "same", 2)
    assert run["quality"]["kl"]["estimate"] > 0.2 < 2 * run["quality"]["control_kl"]["estimate"]


def test_harm_that_shows_only_at_depth_fails_by_default(bench):
    lane = bench.scripted_lane(**DEEP)

    drifts, forgets = (
        bench.canary(lane, f"env.FAULT={fault}", options=ONLY) for fault in ("drifts-deep", "forgets-deep")
    )

    assert (verdicts(drifts)["fidelity"], verdicts(drifts)["deep_fidelity"]) == ("pass", "fail")
    assert (drifts["quality"]["kl"]["estimate"], drifts["deep_quality"]["label"]) == (0, "different")
    assert (verdicts(forgets)["deep_fidelity"], verdicts(forgets)["recall"]) == ("pass", "fail")


def test_a_baseline_that_dies_on_the_deep_prompt_is_not_held_against_the_candidate(bench):
    run = bench.canary(bench.scripted_lane("dies-deep", **DEEP, env={"DEPTH": "1600"}), "env.FAULT=none", options=ONLY)

    assert (run["verdict"], verdicts(run)["fidelity"]) == ("pass", "pass")
    assert named(run["checks"])["deep_fidelity"]["summary"] == "the baseline died on the deep prompt"


def test_only_a_change_of_model_shows_replies_side_by_side(bench):
    write_gguf(bench.folder / "other.gguf", context=4096)
    lane = bench.scripted_lane()

    assert bench.canary(lane, options=ONLY)["replies"] == []
    replies = bench.canary(lane, "model=other.gguf", "env.FAULT=leaks", options=ONLY)["replies"]
    assert {(each["baseline"], each["candidate"]) for each in replies} == {("A skiff.", "A skiff.<|im_end|>")}
