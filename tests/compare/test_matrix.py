import os
import signal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lanewright.compare import ranking
from lanewright.compare.run import Run
from lanewright.search.matrix import split_values
from tests.support.workbench import wait_until

WINDOW = {"stop": 'echo production stopped >> "$EVENTS"', "start": 'echo production started >> "$EVENTS"'}
AXES = ["--matrix", "threads=2,3", "--matrix", "env.FAULT=drifts"]


def test_a_matrix_is_ranked_shares_its_baseline_and_resumes(bench):
    lane = bench.scripted_lane(knobs={"threads": 2}, twin={"production": WINDOW})
    process = bench.start("canary", lane, *AXES)
    wait_until(lambda: bench.lines("events").count("engine up") >= 3, 120)
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    wait_until(lambda: not bench.survivors())
    first = bench.json("runs")["runs"][-1]

    best = bench.canary(lane, options=AXES)

    cells = best["matrix"]["cells"]
    assert (best["id"], cells[0]["set"]) == (first["id"], ["threads=3"])
    assert [(cell["verdict"], cell["decided_by"]) for cell in cells] == [("pass", [])] + [("fail", ["fidelity"])] * 2
    assert best["gate"]["confidence"] == pytest.approx(1 - 0.05 / 3)
    assert sum(run["state"] == "finished" for run in bench.json("runs")["runs"]) == 3
    assert bench.lines("events").count("production stopped") == 2
    assert "| fail | threads=3, env.FAULT=drifts |" in bench.run("report", best["id"], "--markdown").stdout
    samples = bench.json("runs", cells[-1]["run"], "--samples")["samples"]
    shared = {(each["probe"], each["side"]) for each in samples if each["reading"].get("shared")}
    assert shared == {("fidelity", "baseline"), ("fidelity:control", "baseline")}


def test_a_finished_matrix_is_measured_again_and_a_cell_that_cannot_be_is_shown(bench):
    words = ["canary", bench.scripted_lane(), "--matrix", "max_context=128", "--matrix", "threads=3", "--one-at-a-time"]

    tables = [bench.run(*words).stdout for _ in range(2)]

    assert tables[0].startswith("PASS  chat: 1 of 2 configurations pass")
    assert "too short for the probes" in tables[1]
    assert len(bench.json("runs")["runs"]) == 4


@pytest.mark.parametrize(
    ("axes", "message"),
    [
        (["threads"], "write --matrix KNOB=A,B"),
        (["treads=1,2"], "--matrix treads: unknown knob"),
        (["threads=2"], "every value is the lane's own"),
        (["speculative_tokens=4,8", "speculation=none"], "does nothing while speculation is none"),
        ([f"{knob}=11,12,13,14" for knob in ("threads", "max_sequences", "max_batch_tokens")], "more than 64 cells"),
    ],
)
def test_a_bad_matrix_is_refused_before_anything_boots(bench, axes, message):
    lane = bench.scripted_lane(knobs={"threads": 2, "speculation": "none"})

    done = bench.run("canary", lane, *(word for axis in axes for word in ("--matrix", axis)))

    assert (done.returncode, bench.lines("events")) == (2, [])
    assert message in done.stderr


@given(st.lists(st.sampled_from(["a", "", "[3,1]", "{a: 1, b: [2, 3]}"]), min_size=1))
def test_values_are_split_only_outside_brackets(values):
    assert split_values(", ".join(values)) == values


def run(verdict, slowdown, reach=0.05):
    check = {"name": "typical_turn", "verdict": verdict, "summary": "", "estimate": slowdown}
    return Run(verdict=verdict, checks=[check | {"low": slowdown - reach, "high": slowdown + reach}])


@pytest.mark.parametrize(
    ("both", "kinds"),
    [(run("pass", -0.34), []), (run("pass", 0.05), ["speed"]), (run("fail", 0.6), ["verdict", "speed"])],
)
def test_an_interaction_is_what_the_changes_alone_do_not_foretell(both, kinds):
    runs = {("a",): run("pass", -0.2), ("b",): run("pass", -0.2), ("a", "b"): both}

    assert [each.kind for each in ranking.interactions(runs)] == kinds


def test_a_change_that_every_cell_has_is_counted_once():
    runs = {changes: run("pass", -0.5) for changes in [(), ("a",), ("b",), ("a", "b")]}

    assert ranking.interactions(runs) == []


def test_passes_come_first_and_the_quickest_of_them():
    runs = {"a": run("fail", -0.9), "b": run("pass", 0.1), "c": run("inconclusive", 0), "d": run("pass", -0.1)}

    assert ranking.ranked(runs) == ["d", "b", "c", "a"]


def test_calibration_ends_with_margins_that_a_lane_file_takes(bench):
    words = ["--repeats", "1", "--harmless", "threads=3", "--harmful", "env.FAULT=drifts"]

    done = bench.run("calibrate", bench.scripted_lane(), *words)

    assert done.returncode == 0
    assert next(line for line in done.stdout.splitlines() if "drifts" in line).split()[-1] == "fidelity"
    (bench.folder / "pasted.yaml").write_text("name: x\nengine: vllm\nmodel: a/b\n" + done.stdout.split("\n\n")[-1])
    assert bench.run("render", "pasted.yaml").returncode == 0
