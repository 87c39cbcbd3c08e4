"""The manual's example of a check needs nothing but its place in the table."""

import inspect

import pytest

from examples.stop_check import StopCheck
from lanewright.checks.plan import Plan
from lanewright.checks.table import comparison_checks
from lanewright.compare.loop import compare
from lanewright.compare.report.terminal import verdict_lines
from lanewright.lane import Gate
from lanewright.progress import Progress
from lanewright.servers.url import endpoint_at
from tests.support.workbench import ROOT


@pytest.mark.parametrize(("fault", "verdict"), [("", "pass"), ("ignores-stop", "fail")])
def test_it_decides_a_run_and_is_reported(bench, fault, verdict):
    sides = [endpoint_at(bench.server(each), None, None, None, 60) for each in ("", fault)]
    plan = Plan(gate=Gate(depth=256, slowdown=9))

    run = compare(*sides, [[StopCheck()], *comparison_checks(plan)], plan, Progress())

    assert (run.verdict, run.check("stop").verdict) == (verdict, verdict)
    assert "stop sequence" in "".join(verdict_lines(run, everything=True))


def test_the_manual_shows_it_whole():
    assert inspect.getsource(StopCheck) in (ROOT / "docs" / "architecture.md").read_text()
