"""The example engine is complete: a lane that names it goes through a real canary."""

import json
import os

import pytest

from examples.minimal_engine import TINY
from lanewright import run_canary
from lanewright.engines.registry import ENGINES
from tests.support.workbench import ROOT, named


@pytest.fixture
def canary(bench, monkeypatch):
    monkeypatch.setitem(ENGINES, TINY.name, TINY)
    monkeypatch.setenv("PATH", f"{bench.folder}{os.pathsep}{os.environ['PATH']}")
    path = bench.folder / bench.scripted_lane(knobs={"threads": 2, "prefix_caching": True})
    (bench.folder / "server").rename(bench.folder / TINY.name)
    path.write_text(json.dumps(json.loads(path.read_text()) | {"engine": TINY.name, "build": {}}))
    return lambda changes: run_canary(path, changes, quick=True)


def test_it_is_under_100_lines():
    assert len((ROOT / "examples" / "minimal_engine.py").read_text().splitlines()) < 100


def test_a_change_is_proven_and_passes(canary):
    run = canary({"threads": 3})

    proofs = named(run["proofs"], "knob")
    assert (proofs["threads"]["status"], proofs["threads"]["observed"]) == ("proven", 3)
    assert proofs["prefix_caching"]["status"] == "proven"
    assert run["verdict"] == "pass"


def test_a_knob_that_the_engine_ignores_fails(canary):
    run = canary({"threads": 3, "env.FAULT": "one-thread"})

    assert named(run["proofs"], "knob")["threads"]["status"] == "overridden"
    assert run["verdict"] == "fail"


def test_a_dead_boot_is_explained_by_its_rule(canary):
    run = canary({"env.FAULT": "crashes"})

    assert run["verdict"] == "fail"
    assert "the model file is damaged" in json.dumps(run)
