import pytest

from benchmarks.gate_simulation import rows, simulate


@pytest.mark.parametrize("row", rows(), ids=lambda row: row.name)
def test_the_gate_keeps_its_error_rates_over_repeated_looks(row):
    equal, at_the_margin, at_twice = (simulate(row, margins) for margins in (0, 1, 2))

    assert at_the_margin["pass"] <= 0.05
    assert at_twice["fail"] >= 0.90
    assert equal["fail"] <= 0.01
    assert equal["pass"] >= 0.97
