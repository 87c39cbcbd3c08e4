"""Lanes that embed and rerank, on real engines, with models from the hub."""

import pytest

from tests.real.test_vllm import PYTHON
from tests.support.cpu_vllm import ON_A_CPU
from tests.support.workbench import named, verdicts

EMBEDDER, RERANKER = "sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"


@pytest.fixture(autouse=True)
def untimed(bench):
    bench.options = ["--only", "quality"]  # a shared test machine's noise must not decide these verdicts


def on_llamacpp(bench, model, flag):
    return bench.lane(engine="llama.cpp", model=model, args=[flag], knobs={"threads": 1}, twin={"device": "cpu"})


@pytest.mark.llamacpp
def test_a_harmless_change_keeps_the_vectors_and_a_wrong_pooling_does_not(bench):
    lane = on_llamacpp(bench, EMBEDDER, "--embeddings")
    harmless = bench.canary(lane, "flash_attention=off")
    pooled = bench.canary(lane, options=["--flag=--pooling=cls"])

    assert (harmless["verdict"], harmless["quality"]["label"]) == ("pass", "same")
    assert "12 → 12 of 12" in named(harmless["checks"])["ranking"]["summary"]
    assert (pooled["verdict"], verdicts(pooled)["embeddings"]) == ("fail", "fail")


@pytest.mark.slow
def test_a_reranker_fails_once_its_batch_is_shorter_than_its_context(bench):
    run = bench.canary(on_llamacpp(bench, RERANKER, "--reranking"), options=["--flag=--ubatch-size=128"])

    assert (verdicts(run)["ranking"], verdicts(run)["long_input"]) == ("pass", "fail")


@pytest.mark.vllm
def test_a_wrong_pooling_on_vllm(bench):
    fields = {"build": {"executable": str(PYTHON)}, "env": ON_A_CPU, "args": ["--enforce-eager"]}
    lane = bench.lane(engine="vllm", model=EMBEDDER, **fields)
    run = bench.canary(lane, options=['--flag=--pooler-config={"pooling_type":"CLS"}'])

    assert (run["verdict"], verdicts(run)["embeddings"]) == ("fail", "fail")
