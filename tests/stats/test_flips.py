"""The test of right-to-wrong against wrong-to-right keeps its error rate, and finds real harm."""

from random import Random

import pytest

from benchmarks.replay_simulation import EQUAL, HARMED, rates
from lanewright.stats.flips import Flips, judge_changes, judge_flips
from lanewright.stats.rules import RISK


@pytest.mark.parametrize("row", EQUAL)
def test_equal_sides_are_seldom_called_worse(row):
    found = rates(*EQUAL[row], runs=1000)

    assert found["worse"] <= RISK
    assert found["no worse"] > 0.95


def test_a_loss_of_a_tenth_is_found_among_chance_flips():
    assert rates(*HARMED["a trade that loses a tenth, 4% flip"], runs=200)["worse"] > 0.95


@pytest.mark.parametrize(
    ("first", "again", "is_trade", "finding"),
    [
        (Flips(256, 7, 0), None, True, "worse"),
        (Flips(256, 6, 0), None, True, "no worse"),
        (Flips(256, 1, 0), None, False, "ask again"),
        (Flips(256, 1, 0), Flips(12, 12, 0), False, "worse"),
        (Flips(256, 1, 0), Flips(12, 1, 0), False, "no worse"),
        (Flips(256, 1, 0), Flips(12, 5, 0), False, "too few"),
        (Flips(256, 1, 0), Flips(), False, "too few"),
        (Flips(4, 1, 0), Flips(12, 12, 0), True, "too few"),
        (Flips(40, 9, 9), None, False, "no worse"),
    ],
)
def test_one_request_that_always_breaks_fails_a_change_that_should_alter_nothing(first, again, is_trade, finding):
    assert judge_flips(first, again, is_trade=is_trade, risk=RISK) == finding


@pytest.mark.parametrize(
    ("differing", "again", "is_trade", "finding"),
    [
        (0, None, False, "no worse"),
        (1, None, False, "ask again"),
        (1, Flips(12, 12, 0), False, "worse"),
        (1, Flips(12, 5, 7), False, "no worse"),
        (2, None, True, "no worse"),
        (3, Flips(24, 24, 0), True, "too few"),
        (9, Flips(27, 25, 2), True, "worse"),
    ],
)
def test_other_calls_fail_if_they_recur_and_a_trade_has_an_allowance(differing, again, is_trade, finding):
    assert judge_changes(Flips(40, differing, 40 - differing), again, is_trade=is_trade, risk=RISK) == finding


def test_other_calls_by_chance_seldom_fail():
    random = Random(0)
    tries = (Flips.of(random.choice((-1, 1)) for _ in range(24)) for _ in range(1000))

    assert sum(judge_changes(Flips(40, 2, 38), each, is_trade=False, risk=RISK) == "worse" for each in tries) <= 25


def test_the_chance_is_the_binomial_tail():
    assert Flips(20, 8, 2).chance_of_worse == Flips(20, 2, 8).chance_of_better == (45 + 10 + 1) / 1024
