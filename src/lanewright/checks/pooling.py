"""Checks for a lane that serves embeddings or reranks, and writes no text."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from lanewright.checks.base import Check, Need, Pair, Setup
from lanewright.checks.result import REPAIR_BASELINE, Gain, Label, Quality, Result, ends_of
from lanewright.checks.speed import gain_of
from lanewright.checks.timing import TimedCheck
from lanewright.client import GarbledError, RefusedError
from lanewright.servers.pooling import pool
from lanewright.servers.server import Server
from lanewright.stats import agreement
from lanewright.stats.intervals import Interval, mean
from lanewright.stats.rules import RISK, Verdict, judge
from lanewright.workloads.retrieval import QUERIES_AND_PASSAGES
from lanewright.workloads.workload import Sample, TrialRequest, Workload

_QUERIES, _PASSAGES = (list(texts) for texts in zip(*QUERIES_AND_PASSAGES, strict=True))
_RIVALS = 6  # passages that a reranker scores for each query; every pair costs it a pass through the model
_ALONE = 3  # passages that are also sent singly, where no padding is involved
_LONG_TOKENS, _ASSUMED_CONTEXT, _ROOM = (128, 256, 512, 2048), 512, 32
_BATCH_TEXTS, _BATCH_TOKENS = 4, 64

_SAME = 0.1  # of the margin
_OUTLIER = 10  # times the margin, for any one text
_LENGTH_CHANGE = 0.05
_LEAST_TOKENS_READ = 0.9
_LEAST_SAME_ORDER = 0.85
_LEAST_FOUND, _MOST_LOST = 0.5, 2  # of the queries' own passages: a share for any sound model, and a count
_REBUILD = "if this is meant, embed the stored texts again, and ship it with `promote --override`"


def _request(server: Server, query: str, texts: Sequence[str], **notes: Any) -> TrialRequest:
    body = {"input": list(texts)} if server.pooling == "embeddings" else {"query": query, "documents": list(texts)}
    return TrialRequest(body=body, notes=notes)


async def _pooled(server: Server, body: dict[str, Any]) -> Sample:
    try:
        reply = await pool(server.client, body)
    except RefusedError as error:
        await server.check_alive_after(error)
        return {"fault": f"is refused: {error.what}"}
    except GarbledError as error:
        return {"fault": f"is garbled: {error.what}"}
    if not all(math.isfinite(value) for row in reply.rows for value in row):
        return {"fault": "gets numbers that are not finite"}
    if "input" in body and not all(map(any, reply.rows)):
        return {"fault": "gets a vector of zeros"}
    return {"rows": [[float(f"{value:.5g}") for value in row] for row in reply.rows], "tokens": reply.tokens}


async def pooling_fault(server: Server) -> str | None:
    """Return what is wrong with the results for two texts, if anything is."""
    reply = await _pooled(server, _request(server, _QUERIES[0], [_PASSAGES[0], _PASSAGES[4]]).body)
    if "fault" in reply:
        return f"a request {reply['fault']}"
    return "any text gets the same result" if reply["rows"][0] == reply["rows"][1] else None


class PoolingHealthCheck(Check):
    """Two texts get finite results that differ."""

    name, part, blocking = "health", None, True

    async def measure(self, server: Server, workload: Workload) -> Sample:
        fault = await pooling_fault(server)
        return {"fault": fault} if fault else {}

    def judge(self, pairs: Sequence[Pair], setup: Setup) -> Result:
        [(baseline, candidate)] = pairs
        if "fault" in candidate:
            return Result(self.name, "fail", candidate["fault"])
        if "fault" in baseline:
            return Result(self.name, "inconclusive", f"in the baseline, {baseline['fault']}", remedy=REPAIR_BASELINE)
        return Result(self.name, "pass", "two texts get finite results that differ")


class AgreementCheck(Check):
    """Vectors stay where they were, so that stored ones remain of use, and passages are ranked as before."""

    name, part, reusable, setting = "ranking", "quality", True, "disagreement"
    sends = "about 80 short texts, and a few of up to 2,048 tokens"

    def __init__(self, *, embeds: bool) -> None:
        self._embeds = embeds

    @property
    def names(self) -> tuple[str, ...]:
        return ("embeddings", "ranking", "long_input") if self._embeds else ("ranking", "long_input")

    async def workload(self, server: Server, setup: Setup, trial: int) -> Workload:
        if self._embeds:
            batches = [_QUERIES, _PASSAGES, *([passage] for passage in _PASSAGES[:_ALONE])]
            requests = [_request(server, "", texts) for texts in batches]
        else:  # each query's own passage is the first, and its near miss is among the rest
            nearby = [(_PASSAGES * 2)[at - at % 2 :][:_RIVALS] for at in range(len(_PASSAGES))]
            requests = [
                _request(server, query, sorted(texts, key=own.__ne__))
                for query, own, texts in zip(_QUERIES, _PASSAGES, nearby, strict=True)
            ]
        asked = setup.plan.max_input_tokens
        contexts = (side.capacity.context or asked or _ASSUMED_CONTEXT for side in (setup.baseline, setup.candidate))
        longest = min(*contexts, asked or _LONG_TOKENS[-1])
        for tokens in (*(each for each in _LONG_TOKENS if each < longest), longest):
            words = await server.prose(f"pooling {tokens}", max(_ROOM, tokens - _ROOM))
            requests.append(_request(server, _QUERIES[0], ["".join(words)], long=tokens))
        return Workload(requests=requests)

    async def measure(self, server: Server, workload: Workload) -> Sample:
        sample: Sample = {"short": [], "long": []}
        for request in workload.requests:
            reply = await _pooled(server, request.body)
            if "long" in request.notes:
                sample["long"].append(reply | {"asked": request.notes["long"]})
            elif "fault" in reply:
                return {"fault": reply["fault"]}
            else:
                sample["short"].append(reply["rows"])
        server.new_log_lines()
        if self._embeds and len({len(row) for row in _rows(sample, range(len(sample["long"])))}) > 1:
            return {"fault": "gets vectors of several sizes"}
        return sample

    def results(self, pairs: Sequence[Pair], setup: Setup) -> list[Result]:
        pair = pairs[0]
        if "fault" in pair.candidate:
            return [Result(self.name, "fail", f"a batch of short texts {pair.candidate['fault']}")]
        if "fault" in pair.baseline:
            summary = f"in the baseline, a batch of short texts {pair.baseline['fault']}"
            return [Result(self.name, "inconclusive", summary, remedy=REPAIR_BASELINE)]
        vectors = [_judge_vectors(pair, setup.gate.disagreement)] if self._embeds else []
        return [*vectors, self._judge_ranking(pair, setup), _judge_long_inputs(pair, setup.same_model)]

    def run_fields(self, pairs: Sequence[Pair], setup: Setup) -> dict[str, Any]:
        return {"quality": Quality(self._label(pairs[0], setup), trades=tuple(setup.trades))}

    def _label(self, pair: Pair, setup: Setup) -> Label:
        results = [result for result in self.results([pair], setup) if result.name != "long_input"]
        if any("fault" in side for side in pair) or {result.verdict for result in results} == {"inconclusive"}:
            return "unknown"
        before, after = (self._found(side) for side in pair)
        if abs(after - before) > _MOST_LOST:
            return "better" if after > before else "worse"
        near = _SAME * setup.gate.disagreement
        is_same = all(each.verdict == "pass" and each.high is not None and each.high < near for each in results)
        return "same" if is_same else "different"

    def _scores(self, sample: Sample) -> agreement.Matrix:
        """Return a row for each query, whose first entry is for its own passage."""
        if not self._embeds:
            return np.array(sample["short"])[:, :, 0]
        cosines = agreement.unit(sample["short"][0]) @ agreement.unit(sample["short"][1]).T
        return np.array([np.roll(row, -at) for at, row in enumerate(cosines)])

    def _found(self, sample: Sample) -> int:
        scores = self._scores(sample)
        return int((scores[:, 0] > scores[:, 1:].max(axis=1)).sum())

    def _judge_ranking(self, pair: Pair, setup: Setup) -> Result:
        before, after = (self._scores(side) for side in pair)
        found_before, found_after = (self._found(side) for side in pair)
        same_order = agreement.same_order(before, after)
        facts = (
            f"the right passage comes first for {found_before} → {found_after} of {len(before)} queries, "
            f"and {same_order:.0%} of pairs keep their order"
        )
        if found_before - found_after > _MOST_LOST:
            return Result(self.name, "fail", facts)
        if max(found_before, found_after) < _LEAST_FOUND * len(before):
            summary = f"neither side finds the right passages, so both may be broken: {facts}"
            return Result(self.name, "inconclusive", summary, remedy="check the lane's pooling and its model")
        losses = agreement.score_disagreement(before, after)
        result = within_margin(self.name, losses, setup.gate.disagreement, f"{facts}; the scores disagree by")
        if result.verdict != "pass" and not (self._embeds or setup.same_model):  # nothing stored depends on the scores
            return Result(self.name, "pass", f"{facts}; the model changes, so check any threshold on its scores")
        return Result(self.name, "fail", facts) if same_order < _LEAST_SAME_ORDER else result


def _rows(sample: Sample, long_inputs: Sequence[int]) -> list[list[float]]:
    batches = [*sample["short"], *(sample["long"][at].get("rows", ()) for at in long_inputs)]
    return [row for rows in batches for row in rows]


def _judge_vectors(pair: Pair, margin: float) -> Result:
    name = "embeddings"
    shared = [at for at, sides in enumerate(_long_inputs(pair)) if all("rows" in each for each in sides)]
    before, after = (np.array(_rows(side, shared)) for side in pair)
    if before.shape != after.shape:
        return Result(name, "fail", f"vectors have {before.shape[1]} → {after.shape[1]} dimensions", remedy=_REBUILD)
    losses = agreement.cosine_distances(before, after)
    if np.median(losses) > _OUTLIER * margin:
        cosine = 1 - np.mean(losses)
        summary = f"the vectors do not fit stored ones (mean cosine {cosine:.2f}): another pooling or model"
        return Result(name, "fail", summary, remedy=f"check the pooling; {_REBUILD}")
    if abs((growth := agreement.length_ratio(before, after)) - 1) > _LENGTH_CHANGE:
        summary = f"vectors are {growth:.2f} times as long, which changes dot products and distances"
        return Result(name, "fail", summary, remedy=f"check the normalisation; {_REBUILD}")
    if max(losses) > _OUTLIER * margin:
        far = sum(loss > _OUTLIER * margin for loss in losses)
        return Result(name, "fail", f"{far} of {len(losses)} vectors have moved, to a cosine of {1 - max(losses):.2f}")
    return within_margin(name, losses, margin, f"{len(losses)} vectors of {before.shape[1]} dimensions; 1 - cosine is")


def _long_inputs(pair: Pair) -> Iterator[tuple[Sample, Sample]]:
    return zip(pair.baseline["long"], pair.candidate["long"], strict=True)


def _judge_long_inputs(pair: Pair, same_model: bool) -> Result:
    name, longest = "long_input", None
    for before, after in _long_inputs(pair):
        if "fault" in before:
            continue
        if "fault" in after:
            remedy = "make the batch as large as the longest input: an encoder reads a text in one step"
            return Result(name, "fail", f"a text of nearly {after['asked']:,} tokens {after['fault']}", remedy=remedy)
        if same_model and before["tokens"] and (after["tokens"] or math.inf) < _LEAST_TOKENS_READ * before["tokens"]:
            return Result(name, "fail", f"only {after['tokens']:,} of a text's {before['tokens']:,} tokens are read")
        longest = after["asked"]
    if longest is None:
        return Result(name, "skipped", f"in the baseline too, a long text {pair.baseline['long'][0]['fault']}")
    return Result(name, "pass", f"a text of nearly {longest:,} tokens is read")


def within_margin(name: str, losses: Sequence[float], margin: float, lead: str) -> Result:
    found = mean(losses, RISK)
    found = Interval(found.estimate, max(0, found.low), found.high)
    verdict: Verdict = judge(found, margin)
    summary = f"{lead} {found.estimate:.4f} [{found.low:.4f}, {found.high:.4f}]; margin {margin:g}"
    return Result(name, verdict, summary, **ends_of(found), margin=margin, samples=len(losses))


class BatchCheck(TimedCheck):
    """A batch of texts is not much slower."""

    name, sends = "batch", f"{_BATCH_TEXTS} texts of {_BATCH_TOKENS} tokens"
    needs: tuple[Need, ...] = ()

    async def workload(self, server: Server, setup: Setup, trial: int) -> Workload:
        seeds = (f"{server.salt}batch {trial} {number}" for number in range(_BATCH_TEXTS))
        texts = ["".join(await server.prose(seed, _BATCH_TOKENS)) for seed in seeds]
        return Workload(requests=[_request(server, _QUERIES[0], texts)])

    async def measure(self, server: Server, workload: Workload) -> Sample:
        [body] = workload.bodies()
        await server.ping()  # wakes an engine that slept while the other side ran
        started = time.perf_counter()
        try:
            await pool(server.client, body)
        except RefusedError as error:
            await server.check_alive_after(error)
            return {"fault": f"refuses a batch: {error.what}", "broken": True}
        return {"seconds": time.perf_counter() - started}

    def gains(self, pairs: Sequence[Pair], setup: Setup) -> Iterator[Gain]:
        return gain_of(self.name, "seconds", [[sample.get("seconds") for sample in pair] for pair in pairs], setup)
