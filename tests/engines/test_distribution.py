import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lanewright.engines.distribution import TOP_TOKENS, distance, kl_divergence


def listed(chances):
    return {str(token): float(chances[token]) for token in np.argsort(-chances)[:TOP_TOKENS]}


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum()


tops = st.lists(st.floats(-30, 0), min_size=1, max_size=40).map(lambda logits: listed(softmax(np.array(logits))))


def test_distance_is_total_variation():
    assert distance({"a": 0.6, "b": 0.4}, {"a": 0.6, "b": 0.4}) == 0
    assert distance({"a": 0.6, "b": 0.4}, {"a": 0.5, "b": 0.5}) == pytest.approx(0.1)
    assert distance({"a": 0.9}, {"b": 0.9}) == pytest.approx(0.9)
    assert distance({"a": 0.9}, {"a": 0.5}) == pytest.approx(0.4)


def test_kl_is_exact_where_every_token_is_listed():
    assert kl_divergence({"a": 0.6, "b": 0.4}, {"a": 0.3, "b": 0.7}) == pytest.approx(0.19204, abs=1e-5)


@given(tops, tops)
def test_kl_is_finite_never_negative_and_nothing_between_equals(first, second):
    assert 0 <= kl_divergence(first, second) < np.inf
    assert kl_divergence(first, first) == 0


def test_a_favourite_that_the_candidate_does_not_even_list_counts_in_full():
    assert kl_divergence({"a": 0.9, "b": 0.05}, {"c": 0.9, "b": 0.05}) > 0.9 * np.log(0.9 / 0.05)


@pytest.mark.parametrize("noise", [0.05, 0.2, 0.5])
@pytest.mark.parametrize("slope", [1.1, 1.6])
def test_twenty_tokens_give_the_kl_of_the_whole_vocabulary(noise, slope):
    random, logits = np.random.default_rng(0), -slope * np.log(np.arange(1, 5001))
    baseline = softmax(logits)
    candidates = [softmax(logits + random.normal(0, noise, len(logits))) for _ in range(200)]

    estimated = np.mean([kl_divergence(listed(baseline), listed(each)) for each in candidates])

    assert estimated == pytest.approx(np.mean([baseline @ np.log(baseline / each) for each in candidates]), rel=0.15)
