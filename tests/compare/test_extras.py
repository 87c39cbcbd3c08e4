"""Serving checks, the user's material and workload, and load, inside a canary."""

import json
import os
from pathlib import Path

import pytest

from tests.support.lives import diary
from tests.support.workbench import named, verdicts


def failed(run):
    return {name for name, verdict in verdicts(run).items() if verdict == "fail"}


def stored():
    return b"".join(path.read_bytes() for path in Path(os.environ["LANEWRIGHT_HOME"]).rglob("*") if path.is_file())


@pytest.mark.parametrize("schedule", ["together", "turns"])
def test_a_serving_fault_fails_only_if_the_baseline_lacks_it(bench, schedule):
    lane = bench.scripted_lane("leaks,no-vision,shy-at-Dover,overflow-vague", twin={"schedule": schedule})

    run = bench.canary(lane, "env.FAULT=leaks,no-vision,no-tools,overflow-cuts,crosstalk")

    assert failed(run) == {"tool_calls", "overflow", "pressure"}
    assert (verdicts(run)["tags"], verdicts(run)["vision"]) == ("skipped", "skipped")
    assert any("baseline fails tags too" in warning for warning in run["warnings"])
    assert not any("vision" in warning for warning in run["warnings"])


def test_forgetting_at_depth_is_found_on_the_users_material_whose_text_is_not_stored(bench):
    (bench.folder / "diary.txt").write_text(diary(300))

    run = bench.canary(
        bench.scripted_lane(), "env.FAULT=forgets-deep", "env.DEPTH=900", options=["--material", "diary.txt"]
    )

    assert failed(run) == {"recall"}
    before, after = ([band["recall"] for band in bands] for bands in run["figures"]["recall_by_depth"].values())
    assert (before, after[:2], after[-3:]) == ([1] * 6, [1, 1], [0, 0, 0])
    assert run["plan"]["material"][0]["digest"].startswith("sha256:")
    assert b"near the mill" not in stored()


def test_forgetting_only_the_deepest_needles_is_not_averaged_away(bench):
    lane = bench.scripted_lane(knobs={"max_context": 8192})

    run = bench.canary(lane, "env.FAULT=forgets-deep", "env.DEPTH=7400", options=["--max-input-tokens", "8000"])

    recall = named(run["checks"])["recall"]
    assert recall["estimate"] < recall["margin"]
    assert recall["verdict"] == "fail"


@pytest.mark.parametrize(
    ("lane", "change", "check", "verdict"),
    [("forgets", "forgets", "recall", "inconclusive"), ("", "quotes", "full_context", "fail")],
)
def test_recall_that_was_asked_for_and_cannot_be_measured_is_no_pass(bench, lane, change, check, verdict):
    (bench.folder / "diary.txt").write_text(diary(300))

    run = bench.canary(bench.scripted_lane(lane), f"env.FAULT={change}", options=["--material", "diary.txt"])

    assert run["verdict"] == verdicts(run)[check] == verdict
    assert b"near the mill" not in stored()


@pytest.mark.parametrize(("sentences", "boots"), [(3, 0), (40, 2)])
def test_material_that_is_too_short_gives_no_verdict(bench, sentences, boots):
    (bench.folder / "diary.txt").write_text(diary(sentences))

    done = bench.run("canary", bench.scripted_lane(knobs={"max_context": 2048}), "--material", "diary.txt")

    assert done.returncode == 2
    assert "too few for a depth of" in done.stderr
    assert bench.lines("events").count("engine up") == boots


@pytest.mark.parametrize(
    ("fault", "checks", "words"),
    [
        ("none", set(), ""),
        ("slow-chat", {"workload_speed"}, "margin +300%"),
        ("drifts-in-chat", {"workload_fidelity"}, "KL 0."),
        ("picky", {"workload_replies"}, "answers 400 to w.jsonl:2, which the baseline serves"),
    ],
)
def test_a_workload_finds_what_the_usual_probes_miss(bench, fault, checks, words):
    talk = [{"role": role, "content": "my private words"} for role in ("user", "assistant", "user")]
    lines = [{"messages": talk}, {"prompt": "forbidden", "max_tokens": 32}, {"prompt": "too long " * 2000}]
    (bench.folder / "w.jsonl").write_text("\n".join(map(json.dumps, lines)))

    lane = bench.scripted_lane(gate={"depth": 256, "slowdown": 3 if fault == "slow-chat" else 9})

    run = bench.canary(lane, f"env.FAULT={fault}", options=["--workload", "w.jsonl"])

    assert failed(run) == checks
    assert all(words in named(run["checks"])[name]["summary"] for name in checks)
    assert checks or "1 that the baseline refuses" in named(run["checks"])["workload_speed"]["summary"]
    assert b"private words" not in stored()


@pytest.mark.parametrize(("fault", "checks"), [("none", set()), ("shouts", {"workload_calls"})])
def test_twins_that_take_turns_replay_a_workload_and_ask_again_within_their_boots(bench, fault, checks):
    tools = [{"type": "function", "function": {"name": "tide"}}]
    request = {"messages": [{"role": "user", "content": "A boat is in Bergen."}], "tools": tools}
    (bench.folder / "w.jsonl").write_text(json.dumps(request))
    options = ["--workload", "w.jsonl", "--only", "quality", "--quick"]

    run = bench.canary(bench.scripted_lane(twin={"schedule": "turns"}), f"env.FAULT={fault}", options=options)

    assert (failed(run), run["boots"]) == (checks, 3 if checks else 2)
    assert checks or verdicts(run)["workload_fidelity"] == "pass"


@pytest.mark.parametrize(("change", "checks"), [("env.FAULT=none", set()), ("env.FAULT=sheds", {"load_errors"})])
def test_both_sides_get_the_same_sweep_and_new_errors_fail(bench, change, checks):
    lane = bench.scripted_lane(env={"TURN": "0.03"})

    run = bench.canary(lane, change, options=["--concurrency", "2,12", "--requests", "12"])

    assert failed(run) == checks
    assert verdicts(run)["load"] == ("skipped" if checks else "pass")
    before, after = (
        [(each["concurrency"], each["rate"]) for each in sweep["levels"]] for sweep in run["figures"]["load"].values()
    )
    assert before == after
    assert len(before) == 4


def test_pressure_that_passes_under_load_does_not_hide_that_it_was_inconclusive_before(bench):
    options = ["--quick", "--concurrency", "2", "--requests", "2", "--rate", "none"]

    run = bench.canary(bench.scripted_lane(), "env.FAULT=parrots-short-lists", options=options)

    assert verdicts(run)["load_errors"] == "pass"
    assert run["verdict"] == verdicts(run)["pressure"] == "inconclusive"
    assert "cannot continue a counted list" in named(run["checks"])["pressure"]["summary"]


def test_a_lane_that_is_as_quick_alone_but_starves_a_crowd_fails_on_load(bench):
    lane = bench.scripted_lane(env={"TURN": "0.1"}, gate={"depth": 256, "slowdown": 0.5})

    run = bench.canary(lane, "env.FAULT=serial", options=["--concurrency", "4", "--requests", "4", "--rate", "none"])

    assert failed(run) == {"load"}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["canary", "lane.yaml", "--concurrency", "0"], "--concurrency: cannot use '0'"),
        (["canary", "lane.yaml", "--rate", "nan"], "--rate: cannot use"),
        (["canary", "lane.yaml", "--workload", "lane.yaml"], "lane.yaml:1: this request has no messages"),
        (["bench", "recal", "lane.yaml"], "did you mean 'recall'?"),
        (["bench", "workload", "lane.yaml"], "--workload FILE"),
        (["canary", "lane.yaml", "--workload", "recorded"], "no requests are recorded for 'chat'"),
    ],
)
def test_bad_options_are_refused_before_anything_boots(bench, words, message):
    bench.scripted_lane()

    done = bench.run(*words)

    assert (done.returncode, bench.lines("events")) == (2, [])
    assert message in done.stderr
