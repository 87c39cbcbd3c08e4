"""The speed gate's error rates, on seeded times from boots that differ by 3%."""

import math

import numpy as np
import pytest

from benchmarks.gate_simulation import BUSY, MARGIN, SHARED, STEADY, simulate
from lanewright.stats.timing import ratio


@pytest.mark.parametrize("machine", [STEADY, SHARED], ids=["steady", "shared"])
@pytest.mark.parametrize("schedule", ["together", "turns"])
def test_the_gate_keeps_its_error_rates_over_repeated_looks(schedule, machine):
    assert simulate(schedule, machine, {"prefill": MARGIN}, 500)["pass"] <= 0.05
    assert simulate(schedule, machine, {}, 500)["fail"] < 0.01


@pytest.mark.parametrize("schedule", ["together", "turns"])
def test_on_a_steady_machine_the_gate_decides_and_does_not_trust_one_boot(schedule):
    assert simulate(schedule, STEADY, {}, 100)["pass"] >= 0.85
    assert simulate(schedule, STEADY, {"decode": 3 * MARGIN}, 100)["fail"] >= 0.95
    assert simulate(schedule, STEADY, {"prefill": MARGIN}, 200)["pass"] <= 0.05


def test_on_a_busy_machine_the_gate_soon_gives_up():
    found = simulate("together", BUSY, {}, 100)

    assert found["inconclusive"] >= 0.95
    assert found["pairs"] <= 24


def test_a_machine_that_drifts_passes_against_its_snapshot_and_a_twofold_slowdown_does_not():
    assert simulate("snapshot", SHARED, {}, 100)["pass"] >= 0.98
    assert simulate("snapshot", SHARED, {"prefill": 1, "decode": 1}, 100)["fail"] >= 0.9


@pytest.mark.parametrize("spread", [0.01, 0.134])
def test_four_pairs_from_equal_sides_are_hardly_ever_a_gain(spread):
    random = np.random.default_rng(4)
    draws = (random.normal(random.normal(0, 0.03), spread, 4) for _ in range(2000))

    assert sum(ratio([math.exp(each) for each in logs], [1] * 4).low > 1 for logs in draws) <= 10
