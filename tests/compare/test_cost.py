"""A canary says what it will cost before production stops, and spends no boot that cannot help."""

import json
import re
from itertools import cycle
from unittest.mock import Mock

import pytest

from lanewright.checks.plan import Plan
from lanewright.checks.timing import TimedCheck
from lanewright.compare import schedule
from lanewright.compare.canary import run_canary
from lanewright.compare.recorder import Recorder
from lanewright.compare.run import Run
from lanewright.compare.sampling import Sampler
from lanewright.config.load import load_lane
from lanewright.progress import Progress
from lanewright.redact import Redactor
from lanewright.servers.server import Server
from lanewright.workloads.workload import Workload
from tests.support.servers import setup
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
    monkeypatch.setattr(schedule, "_SLOW_BOOT_SECONDS", 0)
    gate = {"depth": 256, "slowdown": 99, "distance": 0.3}
    file = bench.folder / bench.scripted_lane(twin={"schedule": "turns"}, gate=gate)

    run = run_canary(load_lane(file), load_lane(file, ["env.FAULT=drifts"]), Progress(), Plan(quick=True)).document()

    fidelity = named(run["checks"])["fidelity"]
    assert (fidelity["verdict"], fidelity["samples"]) == ("inconclusive", 12 * 48)
    assert len(run["logs"]) == 7


class NearTheMargin(TimedCheck):
    """The candidate is 14% slower, give or take `scatter`, and each trial moves the clock on by five seconds."""

    name, now = "turn", 0

    def __init__(self, scatter=0.0):
        self._ratios = cycle([1.14 + scatter, 1.14 - scatter])

    async def workload(self, *_):
        return Workload()

    async def measure(self, server, _):
        self.now += 5
        return {"seconds": next(self._ratios) if server.role == "candidate" else 1}


async def sampled(kind, check, deadline=float("inf")):
    recorder = Recorder(Run(), Mock(), Redactor([]))
    sampler, sides = Sampler(recorder, Progress()), [Server(role=role) for role in ("baseline", "candidate")]
    sampler.deadline = deadline
    await sampler.run_row([check], schedule.Schedule(kind, sides), setup(schedule=kind))
    return recorder.run.checks[0]


async def test_timing_stops_once_more_samples_could_not_settle_the_speed():
    result = await sampled("together", NearTheMargin())

    assert (result.verdict, result.samples) == ("inconclusive", 8)
    assert "too close to the margin" in result.evidence


@pytest.mark.parametrize(("deadline", "pairs"), [(139, 8), (141, 14)])
async def test_no_round_is_begun_that_would_pass_the_time_limit(monkeypatch, deadline, pairs):
    check = NearTheMargin(scatter=0.2)
    monkeypatch.setattr("lanewright.compare.sampling.time", Mock(monotonic=lambda: check.now))

    result = await sampled("together", check, deadline)

    assert (result.samples, "time limit" in result.evidence) == (pairs, True)
