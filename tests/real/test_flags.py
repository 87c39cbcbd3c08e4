"""Flags that are no knobs, on a real llama.cpp."""

import pytest

from tests.support.workbench import SMALL_MODEL, named

pytestmark = pytest.mark.llamacpp


@pytest.fixture
def lane(bench):
    bench.options = ["--only", "settings"]
    knobs = {"max_context": 1024, "threads": 1}
    return bench.lane(engine="llama.cpp", model=SMALL_MODEL, knobs=knobs, args=["--jinja"], twin={"device": "cpu"})


def statuses(run):
    return {proof["knob"]: proof["status"] for proof in run["proofs"] if proof["knob"].startswith("-")}


def test_a_flag_that_acts_is_proven_and_the_others_stay(bench, lane):
    run = bench.canary(lane, options=["--flag=--temp=0.2"])

    assert (run["verdict"], statuses(run)) == ("pass", {"--jinja": "unproven", "--temp": "proven"})
    assert (run["changes"], run["side_effects"]) == ([{"setting": "--temp", "baseline": None, "candidate": "0.2"}], [])


def test_a_flag_that_is_ignored_does_not_pass(bench, lane):
    run = bench.canary(lane, options=["--flag=--swa-full", "--flag=--poll=0", "--without=--jinja"])

    assert (run["verdict"], statuses(run)) == ("fail", {"--swa-full": "inert", "--jinja": "inert", "--poll": "unknown"})
    assert run["side_effects"] == []


def test_k_and_v_can_have_different_types(bench, lane):
    run = bench.canary(lane, options=["--flag=-ctk=q8_0"])

    proof = named(run["proofs"], "knob")["kv_cache_dtype"]
    assert (proof["status"], proof["observed"], run["side_effects"]) == ("proven", "q8_0/f16", [])
