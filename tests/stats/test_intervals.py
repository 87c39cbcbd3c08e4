import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from lanewright.stats.intervals import Interval, bounded_mean, centre, mean
from lanewright.stats.order import interleaved
from lanewright.stats.rules import RECALL_DROP, judge, overall
from lanewright.stats.timing import SLOWDOWN, WORKLOAD_SLOWDOWN, ratio

VALUES = [0.31, -0.12, 0.08, 0.55, 0.021, 0.19, -0.043, 0.27, 0.113, 0.9, 0.152, 0.067]


def test_the_rank_interval_inverts_scipys_exact_test():
    low = centre(VALUES, 0.01).low

    def chance(shift):
        return stats.wilcoxon([value - shift for value in VALUES], alternative="greater", method="exact").pvalue

    assert chance(low - 1e-9) <= 0.01 < chance(low + 1e-9)


@pytest.mark.parametrize("risk", [0.025, 0.005, 0.005 / 64])
def test_students_interval_agrees_with_scipys(risk):
    for count in (2, 3, 4, 5, 12, 33, 96, 199, 200):
        values = (VALUES * 17)[:count]
        found, oracle = mean(values, risk), stats.ttest_1samp(values, 0).confidence_interval(1 - 2 * risk)

        assert (found.low, found.high) == pytest.approx(tuple(oracle), rel=1e-8)


@given(st.lists(st.floats(-1, 1), min_size=1, max_size=60))
def test_an_interval_holds_its_estimate_and_mirrors_with_the_sides(values):
    for interval in (lambda data: bounded_mean(data, -1, 1, 0.025), lambda data: centre(data, 0.005)):
        found, mirrored = interval(values), interval([-value for value in values])
        assert found.low - 1e-9 <= found.estimate <= found.high + 1e-9
        assert found.high == pytest.approx(-mirrored.low, abs=1e-5)


def test_a_little_agreement_is_not_a_pass():
    assert judge(RECALL_DROP.interval([0] * 29, 0.10), 0.10) == "inconclusive"
    assert judge(RECALL_DROP.interval([0] * 48, 0.10), 0.10) == "pass"
    assert judge(SLOWDOWN.interval([0.0] * 6, 0.15), 0.15) == "inconclusive"
    assert judge(SLOWDOWN.interval([0.0] * 8, 0.15), 0.15) == "pass"


def test_one_stall_does_not_decide_the_speed():
    assert judge(SLOWDOWN.interval([0.01, -0.01] * 9 + [0.0, math.log(50)], 0.15), 0.15) == "pass"


def test_very_steady_timings_near_the_margin_decide_nothing():
    verdicts = [judge(SLOWDOWN.interval([math.log1p(loss)] * 96, 0.15), 0.15) for loss in (0.08, 0.09, 0.21, 0.23)]

    assert verdicts == ["pass", "inconclusive", "inconclusive", "fail"]


def test_verdicts():
    assert [judge(Interval(0, *ends), 0.1) for ends in ((0, 0.09), (0, 0.1), (0.1, 1), (0.11, 1))] == [
        "pass",
        "inconclusive",
        "inconclusive",
        "fail",
    ]
    assert overall(["pass", "skipped"]) == "pass"
    assert overall(["pass", "inconclusive"]) == "inconclusive"
    assert overall(["inconclusive", "fail"]) == "fail"


def test_a_ratio_is_geometric():
    assert ratio([2, 8], [1, 1]).estimate == pytest.approx(4)


def test_one_stall_widens_a_ratio_and_does_not_move_it():
    found = ratio([500, 1, 1, 1], [1, 1, 1, 1])

    assert found.low < found.estimate == 1 < 100 < found.high


def test_a_steady_difference_as_small_as_that_between_boots_is_no_gain():
    assert ratio([1.03] * 4, [1] * 4).low < 1 < ratio([1.1] * 4, [1] * 4).low


@given(st.lists(st.integers(0, 5), min_size=1, max_size=4))
def test_both_sides_run_every_trial_at_the_same_average_time(halves):
    groups = [[(group, trial) for trial in range(2 * half)] for group, half in enumerate(halves)]
    order = interleaved(groups, "a", "b")

    for group in groups:
        times = {side: [at for at, step in enumerate(order) if step[0] == side and step[1] in group] for side in "ab"}
        assert len(times["a"]) == len(times["b"]) == len(group)
        assert sum(times["a"]) == sum(times["b"])


def test_a_workload_whose_slow_part_is_a_minority_does_not_pass():
    ratios = ([0.0] * 7 + [math.log(10)]) * 12

    assert judge(SLOWDOWN.interval(ratios, 0.15), 0.15) == "pass"
    assert judge(WORKLOAD_SLOWDOWN.interval(ratios, 0.15), 0.15) != "pass"
