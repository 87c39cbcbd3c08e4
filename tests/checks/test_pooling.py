"""Lanes that serve embeddings or rerank, on the scripted engine."""

import asyncio
import json

import pytest

from lanewright.checks.base import Pair
from lanewright.checks.pooling import AgreementCheck, pooling_fault
from lanewright.client import GarbledError, RefusedError
from lanewright.engines.evidence import Capacity
from lanewright.servers.pooling import pool
from lanewright.servers.server import Server
from tests.support.servers import profile, setup
from tests.support.workbench import ROOT, named, verdicts


@pytest.fixture
def measured(monkeypatch):
    """Measure the scripted model in this process."""
    monkeypatch.syspath_prepend(ROOT / "tests" / "support")
    import scripted_pooling

    class Client:
        model = "vectors"

        def __init__(self, faults):
            self.faults = faults

        async def json(self, route, body):
            try:
                return getattr(scripted_pooling, route.removeprefix("/v1/"))(body, self.faults)
            except scripted_pooling.RefusalError as refusal:
                raise RefusedError(route, refusal.status, refusal.message) from None

    async def measure(task, fault):
        server, check = Server(Client(fault.split(",")), pooling=task), AgreementCheck(embeds=task == "embeddings")
        side = profile(Capacity(1024))
        return await check.measure(server, await check.workload(server, setup(side, side), 0))

    return lambda task, fault: asyncio.run(measure(task, fault))


@pytest.mark.parametrize(
    ("task", "fault", "label", "failed", "words"),
    [
        ("embeddings", "", "same", None, ""),
        ("embeddings", "rounds", "same", None, ""),
        ("embeddings", "coarse", "different", "embeddings", "1 - cosine is 0.04"),
        ("embeddings", "first-word", "worse", "embeddings", "another pooling or model"),
        ("embeddings", "other-space", "different", "embeddings", "do not fit stored ones"),
        ("embeddings", "narrow", "different", "embeddings", "256 → 128 dimensions"),
        ("embeddings", "unnormalised", "different", "embeddings", "3.00 times as long"),
        ("embeddings", "small-batch", "same", "long_input", "too large to process"),
        ("embeddings", "truncates", "different", "long_input", "only 100 of"),
        ("embeddings", "nan", "unknown", "ranking", "not finite"),
        ("rerank", "rounds", "same", None, ""),
        ("rerank", "sigmoid", "different", "ranking", "100% of pairs keep their order; the scores disagree"),
        ("rerank", "reversed", "worse", "ranking", "→ 0 of 12 queries"),
        ("rerank", "small-batch", "same", "long_input", "too large to process"),
    ],
)
def test_a_change(measured, task, fault, label, failed, words):
    check, pairs = AgreementCheck(embeds=task == "embeddings"), [Pair(measured(task, ""), measured(task, fault))]
    results = {result.name: result for result in check.results(pairs, setup())}

    assert check.run_fields(pairs, setup())["quality"].label == label
    if failed:
        assert results[failed].verdict == "fail"
        assert words in results[failed].summary
    else:
        assert {name: result.verdict for name, result in results.items()} == dict.fromkeys(check.names, "pass")


def judged(measured, task, before, after, **fields):
    pairs = [Pair(measured(task, before), measured(task, after))]
    results = AgreementCheck(embeds=task == "embeddings").results(pairs, setup(**fields))
    return {result.name: result.verdict for result in results}


def test_the_margin_is_the_lanes_to_set(measured):
    assert judged(measured, "embeddings", "", "coarse", gate={"disagreement": 0.1})["embeddings"] == "pass"


def test_another_reranker_may_score_otherwise_but_not_rank_worse(measured):
    other = profile(digest="b")

    assert judged(measured, "rerank", "", "sigmoid", candidate=other)["ranking"] == "pass"
    assert judged(measured, "rerank", "", "reversed", candidate=other)["ranking"] == "fail"


def test_two_sides_that_are_broken_alike_do_not_pass(measured):
    assert judged(measured, "rerank", "reversed", "reversed")["ranking"] == "inconclusive"
    assert judged(measured, "embeddings", "nan", "")["ranking"] == "inconclusive"


class Canned:
    model = "vectors"

    def __init__(self, *vectors, indices=(0, 1)):
        self.reply = {"data": [{"index": at, "embedding": each} for at, each in zip(indices, vectors, strict=False)]}

    async def json(self, route, body):
        return self.reply


@pytest.mark.parametrize(
    "client",
    [
        Canned([1.0]),
        Canned([1.0], [1.0, 2.0]),
        Canned("AAAA", "AAAA"),
        Canned([], []),
        Canned([1], [1], indices=(0, 0)),
    ],
)
def test_a_reply_out_of_form_is_garbled(client):
    with pytest.raises(GarbledError):
        asyncio.run(pool(client, {"input": ["a", "b"]}))


@pytest.mark.parametrize(
    ("vectors", "words"),
    [(([0.0], [1.0]), "zeros"), (([None], [1.0]), "not finite"), (([1.0], [1.0]), "same result"), (([1.0], [2.0]), "")],
)
def test_health(vectors, words):
    fault = asyncio.run(pooling_fault(Server(Canned(*vectors), pooling="embeddings")))

    assert words in fault if words else fault is None


@pytest.mark.parametrize("schedule", ["together", "turns"])
def test_a_canary_runs_only_the_checks_that_apply(bench, schedule):
    run = bench.canary(bench.scripted_lane("embeds", twin={"schedule": schedule}), "threads=3")

    assert (run["verdict"], run["quality"]["label"]) == ("pass", "same")
    passed = dict.fromkeys(("boot", "proofs", "health", "embeddings", "ranking", "long_input", "batch"), "pass")
    assert verdicts(run) == passed | {"placement": "skipped"}
    assert run["boots"] <= 4
    for words in (["runs", "last"], ["report", "last", "--out", "report.html"]):
        assert bench.run(*words).returncode == 0
    assert "1 - cosine is" in (bench.folder / "report.html").read_text()


def test_a_pass_is_printed_with_what_to_do_next(bench):
    done = bench.run("canary", bench.scripted_lane("reranks"), "--set", "threads=3")

    assert (done.returncode, done.stdout.split()[0]) == (0, "PASS")
    assert "adopts the change" in done.stdout


def test_a_slower_reranker_fails(bench):
    run = bench.canary(bench.scripted_lane("reranks", gate={"slowdown": 1}), "env.FAULT=reranks,slow")

    assert (verdicts(run)["ranking"], verdicts(run)["batch"]) == ("pass", "fail")


@pytest.mark.parametrize(("before", "after"), [("", "embeds"), ("embeds", ""), ("embeds", "reranks")])
def test_a_candidate_that_serves_something_else_fails_at_once(bench, before, after):
    done = bench.run("compare", bench.server(before), bench.server(after), "--json")

    assert done.returncode == 1
    assert "and the candidate serves" in named(json.loads(done.stdout)["checks"])["health"]["summary"]


def test_a_snapshot_of_a_url_of_an_unknown_engine_is_compared_later(bench):
    taken = bench.run("snapshot", f"{bench.server('embeds,foreign')}/v1/embeddings", "--out", "then.json")
    same = bench.json("compare", "then.json", bench.server("embeds,foreign,rounds"), "--only", "quality")
    moved = bench.run("compare", "then.json", bench.server("embeds,foreign,first-word"))

    assert (taken.returncode, same["quality"]["label"], verdicts(same)["embeddings"]) == (0, "same", "pass")
    assert "batch" not in verdicts(same)
    assert moved.returncode == 1
    assert "another pooling or model" in " ".join(moved.stdout.split())


@pytest.mark.parametrize("words", [["audit"], ["bench", "recall"]])
def test_a_probe_of_text_says_what_to_use_instead(bench, words):
    done = bench.run(*words, bench.server("embeds"))

    assert done.returncode == 2
    assert "writes no text" in done.stderr
