"""The searches, against made-up answers."""

import math
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lanewright.search.bisect.narrow import Answers, bounds, causes, find_first_bad


def search(count, outcome, noisy=False):
    """Return the causes among this many changes, and every mixture that was tried."""
    tried, every = [], frozenset(range(count))

    def attempt(mixture):
        tried.append(mixture)
        return outcome(mixture)

    return list(causes(every, Answers(attempt, {frozenset(): "good", every: "bad"}, noisy=noisy))), tried


def failing_with(*sets):
    return lambda mixture: "bad" if any(set(each) <= mixture for each in sets) else "good"


@pytest.mark.parametrize("count", [1, 2, 3, 8, 13, 64])
def test_one_culprit_takes_a_binary_search_a_confirmation_and_a_try_of_the_rest(count):
    for culprit in range(count):
        found, tried = search(count, failing_with([culprit]))

        assert found == [{culprit}]
        assert len(tried) <= math.ceil(math.log2(count)) + 2
        assert {culprit} in tried and frozenset() not in tried


@given(st.permutations(range(12)), st.lists(st.integers(1, 3), min_size=1, max_size=3))
def test_every_independent_cause_is_found_whole(order, sizes):
    positions = iter(order)
    planted = {frozenset(next(positions) for _ in range(size)) for size in sizes}

    found, _ = search(12, failing_with(*planted))

    assert sorted(map(sorted, found)) == sorted(map(sorted, planted))


@given(st.permutations(range(10)), st.booleans(), st.booleans())
def test_settings_that_need_each_other_are_named_only_if_the_culprit_is_one(order, is_mutual, is_guilty):
    needy, needed, other = order[:3]
    culprit = needy if is_guilty else other

    def outcome(mixture):
        does_not_boot = (needy in mixture) != (needed in mixture) and (is_mutual or needy in mixture)
        return "skipped" if does_not_boot else failing_with([culprit])(mixture)

    assert search(10, outcome)[0] == [{needy, needed} if is_guilty else {other}]


@given(st.integers(1, 7), st.randoms(use_true_random=False))
def test_whatever_the_answers_a_cause_fails_and_has_no_change_to_spare(count, random):
    table = {frozenset(): "good", frozenset(range(count)): "bad"}

    def outcome(mixture):
        return table.setdefault(mixture, random.choice(["good", "bad", "skipped"]))

    found, _ = search(count, outcome)

    assert found
    for cause in found:
        assert table[cause] == "bad" and all(table[cause - {each}] != "bad" for each in cause)


def wrong_once(outcome, at):
    """Turn round the answer of one trial."""
    trials = iter(range(1000))
    return lambda key: {"good": "bad", "bad": "good"}[outcome(key)] if next(trials) == at else outcome(key)


@pytest.mark.parametrize("planted", [*([each] for each in range(8)), [0, 7], [2, 3], [1, 4]])
def test_no_one_wrong_answer_changes_what_is_found(planted):
    for at in range(16):
        assert search(8, wrong_once(failing_with(planted), at), noisy=True)[0] == [set(planted)]


def test_a_failure_that_was_chance_names_nothing_and_ends_soon():
    found, tried = search(8, lambda _: "good")

    assert found == [] and len(tried) == 6


def test_with_one_answer_in_twenty_wrong_the_culprit_is_still_named():
    named = []
    for seed in range(400):
        random = Random(seed)

        def outcome(mixture, random=random, culprit=seed % 8):
            return "bad" if (culprit in mixture) != (random.random() < 0.05) else "good"

        named.append(search(8, outcome)[0] == [{seed % 8}])

    assert sum(named) >= 0.95 * len(named)


def test_answers_that_are_pure_chance_end_the_search():
    for seed in range(100):
        answers = iter(Random(seed).choices(["good", "bad"], k=200))

        assert len(search(8, lambda _, answers=answers: next(answers))[1]) < 100


@given(st.integers(2, 40), st.data())
def test_the_first_bad_build_lies_between_the_nearest_that_boot(count, data):
    first_bad = data.draw(st.integers(1, count - 1))
    broken = data.draw(st.sets(st.integers(0, count - 1), max_size=6)) - {0, count - 1}
    tried = []

    def attempt(build):
        tried.append(build)
        return "skipped" if build in broken else "bad" if build >= first_bad else "good"

    answers = Answers(attempt, {0: "good", count - 1: "bad"})

    assert find_first_bad(answers)
    assert bounds(answers) == (max(set(range(first_bad)) - broken), min(set(range(first_bad, count)) - broken))
    assert len(tried) <= math.ceil(math.log2(count)) + 2 + len(broken)


@pytest.mark.parametrize("first_bad", range(1, 15))
def test_no_one_wrong_answer_moves_the_first_bad_build(first_bad):
    for at in range(6):
        answers = Answers(wrong_once(lambda build: "bad" if build >= first_bad else "good", at), {0: "good", 14: "bad"})

        assert find_first_bad(answers) and bounds(answers) == (first_bad - 1, first_bad)
