"""Each check passes on a sound engine and fails on a broken one."""

import json

import pytest

from lanewright.compare.change import lane_changes
from lanewright.compare.report.terminal import next_lines
from lanewright.compare.run import load_run
from lanewright.config.load import load_lane
from lanewright.progress import Progress
from lanewright.servers.launch.prepare import prepare_launch
from tests.support.workbench import named, verdicts, write_gguf


def test_a_sound_lane_passes_against_itself(bench):
    run = bench.canary(bench.scripted_lane(knobs={"max_context": 1024}))

    assert (run["verdict"], run["state"], run["changes"]) == ("pass", "finished", [])
    assert verdicts(run) == {
        **dict.fromkeys(["boot", "proofs", "health", "warm_repeat", "fidelity", "recall", "typical_turn"], "pass"),
        **dict.fromkeys(
            ["chat", "generation", "content", "tags", "loops", "answers", "streaming", "json_schema"], "pass"
        ),
        **dict.fromkeys(["tool_calls", "vision", "overflow", "truncation", "pressure", "full_context"], "pass"),
        **dict.fromkeys(["sampling", "history", "tool_calls_deep", "deep_fidelity"], "pass"),
        **dict.fromkeys(["placement", "likelihood"], "skipped"),
        **{"prefill": "pass", "decode": "skipped"},  # this engine sends a reply in one piece
    }
    assert {proof["status"] for proof in run["proofs"]} == {"proven"}
    assert run["baseline"]["model"]["digest"].startswith("sha256:")
    assert run["baseline"]["build"]["digest"].startswith("sha256:")


@pytest.mark.parametrize(
    ("fault", "check", "words"),
    [
        ("empty", "health", "no text"),
        ("nan", "health", "not finite"),
        ("no-logprobs", "health", "no log-probabilities"),
        ("mute", "chat", "no text"),
        ("garbles", "generation", "garbles"),
        ("cold", "warm_repeat", "loses the prefix cache"),
        ("drifts", "fidelity", "KL 0.256"),
        ("forgets", "recall", "48 → 0 of 48"),
        ("slow", "typical_turn", "margin +900%"),
        ("terse", "typical_turn", "stops after 3 of the 64"),
    ],
)
def test_a_fault_fails_its_check(bench, fault, check, words):
    run = bench.canary(bench.scripted_lane(), f"env.FAULT={fault}")

    found = named(run["checks"])[check]
    assert (run["verdict"], found["verdict"]) == ("fail", "fail")
    assert words in found["summary"]
    assert fault != "cold" or "prefix_caching is inert" in named(run["checks"])["proofs"]["summary"]
    assert "promote" not in "".join(next_lines(load_run(run)))


def test_a_new_chat_template_is_pointed_out(bench):
    assert any(
        "21 → 31 tokens" in text for text in bench.canary(bench.scripted_lane(), "env.FAULT=template")["warnings"]
    )


def test_a_fallback_that_only_the_candidate_logs_is_a_warning(bench):
    def warned(lane, *settings):
        return any("dropped to make it fit" in text for text in bench.canary(lane, *settings)["warnings"])

    assert warned(bench.scripted_lane(), "env.FAULT=shifts")
    assert not warned(bench.scripted_lane("shifts"))


def test_a_silent_fall_back_to_the_cpu_fails(bench):
    lane = bench.scripted_lane("gpu")

    assert verdicts(bench.canary(lane))["placement"] == "pass"
    assert verdicts(bench.canary(lane, "env.FAULT=none"))["placement"] == "fail"


@pytest.mark.parametrize(("fault", "verdict"), [("drifts", "pass"), ("worse", "fail")])
def test_another_model_is_judged_by_its_price_and_not_by_how_far_apart_it_is(bench, fault, verdict):
    write_gguf(bench.folder / "other.gguf", context=4096)
    run = bench.canary(bench.scripted_lane(), "model=other.gguf", f"env.FAULT={fault}")

    assert (run["verdict"], verdicts(run)["likelihood"], verdicts(run)["fidelity"]) == (verdict, verdict, "skipped")
    assert named(run["checks"])["fidelity"]["estimate"] == pytest.approx(0.256 if fault == "drifts" else 0, abs=1e-3)


def test_a_copy_of_the_model_is_the_same_model(bench):
    write_gguf(bench.folder / "copy.gguf")

    assert verdicts(bench.canary(bench.scripted_lane(), "model=copy.gguf", "env.FAULT=drifts"))["fidelity"] == "fail"


def test_one_name_for_two_models_is_a_change(bench):
    (bench.folder / "new").mkdir()
    write_gguf(bench.folder / "new" / "model.gguf", context=4096)
    files = bench.scripted_lane(), bench.scripted_lane(file="new/lane.yaml", build={"executable": "../server"})

    found = lane_changes(*(prepare_launch(load_lane(bench.folder / file), Progress()) for file in files))

    assert (found[0].setting, found[0].candidate) == ("model", str(bench.folder / "new" / "model.gguf"))


def test_a_probe_that_the_baseline_cannot_do_is_skipped_with_the_reason(bench):
    run = bench.canary(bench.scripted_lane("forgets,no-logprobs"))

    checks = named(run["checks"])
    assert [checks[name]["verdict"] for name in ("recall", "fidelity", "health")] == ["skipped"] * 3
    assert checks["recall"]["summary"] == "the baseline recalls only 0 of 24 needles"
    assert any("baseline is not sound" in warning for warning in run["warnings"])


def test_missing_cached_tokens_are_unknown_and_never_a_pass(bench):
    run = bench.canary(bench.scripted_lane(), "env.FAULT=no-usage-details")

    assert run["verdict"] == "inconclusive"
    assert named(run["proofs"], "knob")["prefix_caching"]["status"] == "unknown"


def test_a_fault_of_the_baseline_is_a_warning_until_its_knob_changes(bench):
    lane = bench.scripted_lane("one-thread", knobs={"threads": 4})

    unchanged = bench.canary(lane, "max_context=1024")
    assert unchanged["verdict"] == "pass"
    assert any("threads is overridden in the baseline too" in warning for warning in unchanged["warnings"])
    assert bench.canary(lane, "threads=3")["verdict"] == "fail"


def test_turning_the_cache_off_on_purpose_is_proven(bench):
    run = bench.canary(bench.scripted_lane(), "prefix_caching=off")

    assert (run["verdict"], verdicts(run)["warm_repeat"]) == ("pass", "skipped")
    assert named(run["proofs"], "knob")["prefix_caching"]["observed"] is False


def test_the_candidate_cannot_loosen_the_gate(bench):
    loose = bench.scripted_lane("drifts", "loose.yaml", gate={"kl": 0.9})
    run = bench.canary(bench.scripted_lane(), candidate=loose)

    assert (run["verdict"], run["gate"]["kl"]) == ("fail", 0.01)
    assert any("gate section is not used" in warning for warning in run["warnings"])


def test_an_effect_at_the_margin_spends_the_budget_and_is_inconclusive(bench):
    lane = bench.scripted_lane(gate={"depth": 256, "slowdown": 9, "distance": 0.12})
    done = bench.run("canary", lane, "--set", "env.FAULT=wobbles", "--json")

    run = json.loads(done.stdout)
    assert "round 4 of at most 5 leaves fidelity" in done.stderr
    fidelity = named(run["checks"])["fidelity"]
    assert (run["verdict"], fidelity["samples"] > 1500) == ("inconclusive", True)
    assert "budget" in fidelity["evidence"]
    assert fidelity["remedy"].startswith("another run would say the same")
    assert "see fidelity" in next(next_lines(load_run(run)))


def test_a_time_limit_ends_a_canary_as_inconclusive_and_never_as_a_pass(bench):
    run = bench.canary(bench.scripted_lane(), "env.FAULT=stalls", options=["--time-limit", "3"])

    stopped = named(run["checks"])["time_limit"]
    assert (run["verdict"], run["state"], verdicts(run)["typical_turn"]) == ("inconclusive", "finished", "skipped")
    assert "typical_turn" in stopped["evidence"]


def test_the_shape_of_the_turn_is_the_lanes(bench):
    turn = {"prefix_tokens": 200, "new_tokens": 30, "output_tokens": 64}
    run = bench.canary(bench.scripted_lane(gate={"depth": 256, "slowdown": 9, "turn": turn}))

    samples = bench.json("runs", run["id"], "--samples")["samples"]
    turns = [sample["reading"] for sample in samples if sample["probe"] == "typical_turn"]
    assert {(each["prompt_tokens"], each["cached_tokens"], each["output_tokens"]) for each in turns} == {(230, 200, 64)}
    assert max(depth for sample in samples for depth in sample["reading"].get("depths", [])) <= 256
