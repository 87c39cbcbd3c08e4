"""The test of right-to-wrong against wrong-to-right keeps its error rate, and finds real harm."""

from collections import Counter
from random import Random

import pytest

from lanewright.stats.flips import Flips, judge_flips
from lanewright.stats.rules import RISK


def findings(turns, to_wrong, to_right, *, again, is_trade=False, runs=2000):
    """Each turn flips with these chances at the first look, and with those of `again` each time it is asked anew."""
    random, found = Random(0), Counter()

    def flips(count, worse, better):
        return Flips.of(random.choices((-1, 1, 0), (worse, better, 1 - worse - better), k=count))

    for _ in range(runs):
        first = flips(turns, to_wrong, to_right)
        finding = judge_flips(first, None, is_trade=is_trade, risk=RISK)
        if finding == "ask again":
            finding = judge_flips(first, flips(24, *again), is_trade=is_trade, risk=RISK)
        found[finding] += 1 / runs
    return found


@pytest.mark.parametrize("is_trade", [False, True])
@pytest.mark.parametrize(("turns", "chance", "again"), [(4, 0.2, 0.2), (32, 0.1, 0.5), (256, 0.01, 0), (256, 0.2, 0.2)])
def test_equal_sides_are_seldom_called_worse(turns, chance, again, is_trade):
    found = findings(turns, chance, chance, again=(again, again), is_trade=is_trade)

    assert found["worse"] <= RISK
    assert found["no worse"] > 0.95


def test_a_loss_of_a_tenth_is_found_among_chance_flips():
    assert findings(256, 0.12, 0.02, again=(0, 0), is_trade=True, runs=500)["worse"] > 0.95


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


def test_the_chance_is_the_binomial_tail():
    assert Flips(20, 8, 2).chance_of_worse == Flips(20, 2, 8).chance_of_better == (45 + 10 + 1) / 1024
