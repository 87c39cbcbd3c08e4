"""`tune` from the command line, on a scripted engine whose TURN variable sets how long a turn takes."""

import json
import os
import signal

import pytest

from tests.support.workbench import SMALL_WORKLOAD, wait_until

WINDOW = {"stop": 'echo production stopped >> "$EVENTS"', "start": 'echo production started >> "$EVENTS"'}
# The scripted engine shows only its threads.
PINS = [f"--pin={name}" for name in ("threads", "speculation", "flash_attention", "micro_batch_tokens")]
TRIES = ["--try", "env.TURN=0.004", "--try", "env.FAULT=crashes"]


@pytest.mark.lengthy
def test_a_killed_search_restores_production_and_carries_on_to_a_run_that_promote_takes(bench):
    gate = {"depth": 256, "slowdown": 9, "turn": {"output_tokens": 64}}
    lane = bench.folder / bench.scripted_lane(env={"TURN": "0.4"}, twin={"production": WINDOW}, gate=gate)
    lane.write_text(f"# mine\n{lane.read_text()}")
    words = ["tune", lane.name, *PINS, *TRIES, "--lossless", "--quick", "--out", "fast.yaml", "--json"]
    process = bench.start(*words)
    wait_until(lambda: len(bench.lines("pids")) >= 3, 120)  # so two trials are stored
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    wait_until(lambda: not bench.survivors())
    assert bench.lines("events")[-1] == "production started"

    done = bench.run(*words)

    found = json.loads(done.stdout)
    assert "carrying on after" in done.stderr
    assert (done.returncode, found["set"], found["complete"]) == (0, ["env.TURN=0.004"], True), done.stderr
    assert found["gain"]["low"] > 1
    [crashed] = [each for each in found["trials"] if "env.FAULT=crashes" in each["set"]]
    assert "the tensor table is inconsistent" in bench.run("runs", crashed["run"], "--log", "candidate").stdout
    assert 0 <= len(bench.lines("pids")) - sum(found["boots"].values()) <= 2  # those that were killed
    assert bench.lines("events").count("production stopped") == bench.lines("events").count("production started") == 2
    assert (bench.folder / "fast.yaml").read_text() == lane.read_text().replace('"0.4"', '"0.004"')
    assert bench.run("promote", found["run"]).returncode == 0
    assert lane.read_text() == (bench.folder / "fast.yaml").read_text()
    for run in (found["id"], found["run"]):
        assert bench.run("report", run, "--out", "report.html").returncode == 0
        assert "speed, as a multiple" in (bench.folder / "report.html").read_text()
    assert "tune's goal: fresh requests -" in bench.run("runs", found["run"]).stdout
    assert {run["kind"] for run in bench.json("runs")["runs"]} == {"tune", "canary"}


def test_a_limit_that_comes_before_the_first_boot_ends_is_inconclusive(bench):
    lane = bench.scripted_lane("never-ready")

    done = bench.run("tune", lane, "--time-limit", "1", "--out", "same.yaml", "--json")

    found = json.loads(done.stdout)
    assert (done.returncode, found["run"], found["gain"], found["rejected"]) == (3, None, None, [])
    assert (bench.folder / "same.yaml").read_bytes() == (bench.folder / lane).read_bytes()


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--try", "threads=many"], "--try threads"),
        (["--try", "model=missing.gguf"], "missing.gguf"),
        (["--concurrency", "4"], "use --for throughput"),
        (["--max-ttft", "nan"], "give seconds"),
        (["--out", "model.gguf/fast.yaml"], "cannot be written"),
    ],
)
def test_bad_input_is_refused_before_production_is_stopped(bench, words, said):
    done = bench.run("tune", bench.scripted_lane(twin={"production": WINDOW}), *words)

    assert (done.returncode, bench.lines("events")) == (2, [])
    assert said in done.stderr


@pytest.mark.lengthy
def test_the_context_is_raised_to_below_the_depth_at_which_the_engine_dies(bench):
    lane = bench.scripted_lane("dies-deep", env={"DEPTH": "1600"}, knobs={"max_context": 1024})

    found = bench.json("tune", lane, "--for", "context", "--try", "max_context=1536,4096", *PINS, "--lossless")

    assert (found["set"], found["gain"]["ratio"]) == (["max_context=1536"], 1.5)
    assert [(each["set"], "out of memory" in each["reason"]) for each in found["rejected"]] == [
        (["max_context=4096"], True)
    ]


@pytest.mark.lengthy
@pytest.mark.parametrize("goal", ["latency", "throughput"])
def test_a_workload_is_timed_against_the_users_limits(bench, goal):
    (bench.folder / "mine.jsonl").write_text(SMALL_WORKLOAD)
    options = ["--for", goal, "--workload", "mine.jsonl", "--max-ttft", "1e-6", "--pin", "max_sequences", "--lossless"]
    lane = bench.scripted_lane(env={"REQUESTS": str(bench.folder / "requests")})

    found = bench.json("tune", lane, *PINS, *options, "--try", "env.TURN=0.001")

    assert (found["verdict"], found["run"], found["boots"]["confirmation"]) == ("fail", None, 0)
    assert "over the limit of 1e-06 s" in found["summary"]
    assert any("Count to 20" in line for line in bench.lines("requests"))
    assert "Count to 20" not in json.dumps(found)
