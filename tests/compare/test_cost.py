"""A canary says what it will cost before production stops, and spends no boot that cannot help."""

import json
import re
from unittest.mock import Mock

from lanewright.checks.probes.turn import TURN
from lanewright.compare import twins
from lanewright.compare.loop import run_canary
from lanewright.compare.plan import Plan
from lanewright.compare.sampling import Sampler
from lanewright.config.load import load_lane
from lanewright.lane import Gate
from lanewright.progress import Progress
from tests.support.workbench import named


def test_the_cost_is_said_before_production_stops_and_is_learnt_from_the_last_run(bench):
    lane = bench.scripted_lane(twin={"schedule": "turns", "production": {"stop": "true", "start": "true"}})

    first = bench.run("canary", lane, "--quick", "--json")
    run = json.loads(first.stdout)
    second = bench.run("canary", lane, "--matrix", "env.FAULT=crashes,never-ready", "--time-limit", "1")

    said = first.stderr.partition("stopping production")[0]
    assert re.search(r"cost: 6 boots and about \d+ min, or up to 42 boots .*\(a guess", said)
    assert "production will be down" in said
    assert run["boots"] == len(run["logs"]) >= 6
    assert re.search(
        rf"cost: 12 boots and about 2 s.* in run {run['id']}", second.stderr.partition("stopping production")[0]
    )


def test_slow_boots_are_not_spent_on_rounds_of_untimed_probes(bench, monkeypatch):
    monkeypatch.setattr(twins, "_SLOW_BOOT_SECONDS", 0, raising=False)
    gate = {"depth": 256, "slowdown": 99, "distance": 0.3}
    file = bench.folder / bench.scripted_lane(twin={"schedule": "turns"}, gate=gate)

    run = run_canary(load_lane(file), load_lane(file, ["env.FAULT=drifts"]), Progress(), Plan(quick=True))

    fidelity = named(run["checks"])["fidelity"]
    assert (fidelity["verdict"], fidelity["samples"]) == ("inconclusive", 12 * 48)
    assert len(run["logs"]) == 7


async def test_twins_stop_taking_turns_once_more_boots_could_not_settle_the_speed():
    async def take(wanted, _):
        [(probe, total)] = wanted
        for side, seconds in (("baseline", 1), ("candidate", 1.14)):
            sampler._samples[probe.name, side] = {number: {"seconds": seconds} for number in range(total)}

    recorder = Mock(verdict="pass")
    sampler = Sampler(Mock(together=False), None, Gate(), True, Plan(), {}, recorder, Progress(), float("inf"))
    sampler._take = take

    await sampler.run([TURN])

    check = recorder.check.call_args.args[0]
    assert (check.verdict, check.samples) == ("inconclusive", 16)
    assert "too close to the margin" in check.evidence
