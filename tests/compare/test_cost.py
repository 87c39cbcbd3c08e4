"""A canary says what it will cost before production stops, always ends, and can be carried on or run in part."""

import json
import os
import re
import signal
from copy import copy
from unittest.mock import Mock

import pytest

from lanewright import paths
from lanewright.checks.plan import Plan
from lanewright.checks.result import Result
from lanewright.checks.table import comparison_checks
from lanewright.compare import cost, loop, unfinished
from lanewright.compare.canary import run_canary
from lanewright.compare.judging import OUT_OF_TIME
from lanewright.compare.recorder import Recorder
from lanewright.compare.run import Run, RunOptions
from lanewright.compare.sampling import Sampler
from lanewright.compare.trials import Trials
from lanewright.config.load import load_lane
from lanewright.errors import LanewrightError
from lanewright.production import policy
from lanewright.progress import Progress
from lanewright.redact import Redactor
from lanewright.servers.devices import Device
from lanewright.servers.launch.prepare import prepare_launch
from lanewright.store.runs import open_store
from tests.support.workbench import Workbench, named, verdicts, wait_until


def test_the_cost_is_said_before_production_stops_and_is_learnt_from_the_last_run(bench):
    lane = bench.scripted_lane(twin={"schedule": "turns", "production": {"stop": "true", "start": "true"}})

    first = bench.run("canary", lane, "--quick", "--json")
    run = json.loads(first.stdout)
    second = bench.run("canary", lane, "--quick", "--matrix", "env.FAULT=crashes,never-ready", "--time-limit", "1")

    said = first.stderr.partition("stopping production")[0]
    assert re.search(r"cost: 4 boots and about \d+ min \(a guess", said)
    assert re.search(r"it stops after \d+ min at the latest", said)
    assert "production will be down" in said
    assert run["boots"] == len(run["logs"]) == 4
    said = second.stderr.partition("stopping production")[0]
    assert re.search(rf"cost: 8 boots and about 2 s.* in run {run['id']}", said)
    assert "it stops after 2 s at the latest, and each run after 1 s" in said


def test_a_quick_failure_costs_two_boots_and_no_timing_of_the_candidate(bench):
    run = bench.canary(bench.scripted_lane(twin={"schedule": "turns"}), "env.FAULT=drifts,worse")

    samples = bench.json("runs", "last", "--samples")["samples"]
    assert (verdicts(run)["fidelity"], run["boots"]) == ("fail", 2)
    assert not [each for each in samples if each["side"] == "candidate" and "boot" in each["reading"]]
    assert named(run["checks"])["prefill"]["summary"] == "the candidate had already failed"


def test_the_control_of_twins_that_take_turns_is_the_baselines_own(bench):
    run = bench.canary(bench.scripted_lane(twin={"schedule": "turns"}), "env.FAULT=drifts")

    assert (verdicts(run)["fidelity"], run["quality"]["control_kl"]["estimate"]) == ("fail", 0)
    assert run["boots"] <= 4


def test_a_canary_ends_by_itself_with_no_time_limit_given(bench):
    file = bench.folder / bench.scripted_lane()

    run = run_canary(load_lane(file), load_lane(file, ["env.FAULT=never-ready"]), Progress(), Plan(default_limit=1))

    assert (run.verdict, run.plan.time_limit_seconds) == ("inconclusive", None)
    assert run.check("time_limit").summary == "the run was stopped after 1 s, its default limit"


@pytest.mark.parametrize(
    ("fields", "plan"),
    [
        ({"knobs": {"max_context": 131_072}}, Plan()),
        ({"twin": {"boot_timeout": 3600}}, Plan()),
        ({}, Plan(max_input_tokens=100_000)),
    ],
)
def test_the_default_limit_allows_for_deep_prompts_and_slow_boots(tmp_path, fields, plan):
    def limit(fields, plan):
        launch = prepare_launch(load_lane(tmp_path / Workbench(tmp_path).scripted_lane(**fields)), Progress())
        with open_store(paths.home()) as store:
            return cost.forecast([launch, launch], plan, Device(None, ()), store).limit

    usual = limit({}, Plan())
    assert usual <= 30 * 60 < 2 * 3600 < limit(fields, plan)


def shared(bench):
    samples = bench.json("runs", "last", "--samples")["samples"]
    return {each["side"] for each in samples if each["probe"] == "fidelity" and each["reading"].get("shared")}


def test_ctrl_c_shows_the_estimates_so_far_and_the_same_command_carries_on(bench):
    lane = bench.scripted_lane("stalls")
    process = bench.start("canary", lane)
    wait_until(lambda: "fidelity" in verdicts({"checks": []} | bench.json("runs", "last")))

    os.killpg(process.pid, signal.SIGINT)
    out, err = process.communicate()
    stopped = bench.json("runs", "last")

    assert (process.returncode, stopped["state"], stopped["verdict"]) == (130, "interrupted", None)
    assert re.search(r"KL 0\.0+", out)
    assert "the same command carries on" in err
    again = bench.run("canary", lane, "--only", "quality")  # the timed requests would stall again
    assert (again.returncode, shared(bench)) == (0, {"baseline", "candidate"})
    assert f"carrying on from the samples of run {stopped['id']}" in again.stderr
    bench.canary(lane, options=["--only", "quality"])
    assert shared(bench) == {"baseline"}


def test_every_check_can_be_judged_wherever_a_run_is_stopped(bench, monkeypatch):
    """After each sample, a copy of every open check is cut short as the limit or Ctrl-C would cut it."""
    samplers, looks, keep = [], [], Trials._keep
    monkeypatch.setattr(loop, "Sampler", lambda *given: samplers.append(Sampler(*given)) or samplers[0])

    def keep_and_look(self, *given):
        keep(self, *given)
        for question in map(copy, samplers[0]._open()):
            question._recorder = Recorder(Run(), Mock(), Redactor([]))
            question.cut_short(OUT_OF_TIME)
            looks.extend((question, result) for result in question._recorder.run.checks)

    monkeypatch.setattr(Trials, "_keep", keep_and_look)
    lane = load_lane(bench.folder / bench.scripted_lane("paced"))

    run_canary(lane, lane, Progress())

    unplanned = [result for question, result in looks if len(question.pairs) not in question.totals]
    assert {"fidelity", "recall", "prefill"} <= {result.name for result in unplanned if result.estimate is not None}
    assert {result.verdict for result in unplanned} <= {"inconclusive", "skipped"}


@pytest.mark.parametrize(
    ("part", "harmless_here", "harmful_here", "judges", "leaves_out"),
    [
        ("quality", "ignores-schema", "drifts", "fidelity", "prefill"),
        ("speed", "drifts", "crashes", "prefill", "fidelity"),
        ("settings", "drifts", "cold", "warm_repeat", "fidelity"),
    ],
)
def test_only_one_part_is_run_and_judged(bench, part, harmless_here, harmful_here, judges, leaves_out):
    lane = bench.scripted_lane()

    run = bench.canary(lane, f"env.FAULT={harmless_here}", options=["--only", part])

    assert (run["verdict"], run["plan"]["only"], verdicts(run)[judges]) == ("pass", part, "pass")
    assert not {leaves_out, "content"} & verdicts(run).keys()
    assert f"--only {part}" in bench.run("runs", "last").stdout
    assert bench.canary(lane, f"env.FAULT={harmful_here}", options=["--only", part])["verdict"] == "fail"


@pytest.mark.parametrize(("speed", "doubted"), [("skipped", True), ("pass", False)])
def test_a_part_of_which_nothing_could_be_judged_is_no_pass(speed, doubted):
    checks = [check for row in comparison_checks(Plan()) for check in row]
    run = Run(plan=RunOptions(only="speed"), checks=[Result("health", "pass", ""), Result("prefill", speed, "")])

    assert bool(unfinished.doubt_of_part(checks, run)) == doubted


def test_a_run_of_one_part_is_promoted_only_with_an_override():
    run = Run(id="1", state="finished", verdict="pass", plan=RunOptions(only="speed"))

    with pytest.raises(LanewrightError, match="tried only speed"):
        policy.check_verdict(run, None)
    policy.check_verdict(run, "quality was tried yesterday")
    assert "run 1 tried only speed" in policy.cautions(run)


def test_an_option_for_a_part_that_is_left_out_is_refused(bench):
    done = bench.run("canary", bench.scripted_lane(), "--only", "quality", "--load")

    assert (done.returncode, "--only quality has no use for --load" in done.stderr) == (2, True)
