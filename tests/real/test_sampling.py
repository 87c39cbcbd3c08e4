"""The server's own sampling, on a real llama.cpp."""

import pytest

from tests.support.workbench import SMALL_MODEL, named

quick, slow = pytest.mark.llamacpp, pytest.mark.slow


@pytest.mark.parametrize(
    ("flags", "verdict", "words"),
    [
        pytest.param("--temp 0.7", "pass", "are sound", marks=quick),
        pytest.param("--n-predict 16", "fail", "cut off after 16 tokens", marks=quick),
        pytest.param("--temp 5 --top-k 0 --top-p 1 --min-p 0", "fail", "own sampler", marks=slow),
        pytest.param("--temp 5", "fail", "temperature in effect", marks=slow),
    ],
)
def test_a_default(bench, flags, verdict, words):
    fields = {"args": flags.split(), "knobs": {"max_context": 512, "threads": 1}, "twin": {"device": "cpu"}}
    found = bench.json("bench", "sampling", bench.lane(engine="llama.cpp", model=SMALL_MODEL, **fields))

    check = named(found["checks"])["sampling"]
    assert check["verdict"] == verdict
    assert words in check["summary"]
