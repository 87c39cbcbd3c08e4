import pytest

from benchmarks.quality_simulation import ROWS, ours, rates


@pytest.mark.parametrize("name", [name for name in ROWS if "at the margin" in name or "at the budget" in name])
def test_a_candidate_at_the_margin_seldom_passes(name):
    assert rates(ours, ROWS[name], 200)[0]["pass"] <= 0.05


@pytest.mark.parametrize("name", [name for name, (_, loss, _) in ROWS.items() if not loss])
def test_an_equal_candidate_almost_never_fails(name):
    assert rates(ours, ROWS[name], 200)[0]["fail"] < 0.01
