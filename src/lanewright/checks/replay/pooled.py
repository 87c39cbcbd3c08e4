"""The user's own texts on a lane that embeds or reranks: do their vectors and scores stay where they were?"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from lanewright.checks.base import Check, Pair, Setup
from lanewright.checks.pooling import within_margin
from lanewright.checks.result import Result
from lanewright.client import GarbledError, RefusedError
from lanewright.engines.base import PoolingTask
from lanewright.servers.pooling import ROUTES, pool
from lanewright.servers.server import Server
from lanewright.stats import agreement
from lanewright.workloads.logged import LoggedRequest
from lanewright.workloads.replay import RequestLog
from lanewright.workloads.workload import Sample, Workload

_MOST_TEXTS = 32  # of one request
_LEAST_LOSSES = 2


def pooled_requests(log: RequestLog, task: PoolingTask) -> list[LoggedRequest]:
    return [each for each in log.pooled if each.route == ROUTES[task]]


class ReplayPooledCheck(Check):
    """Each request is sent once."""

    name, part, setting = "workload_fidelity", "quality", "disagreement"
    sends = "each of your requests once"

    def __init__(self, log: RequestLog, task: PoolingTask) -> None:
        self._requests, self._embeds = pooled_requests(log, task), task == "embeddings"

    def skip_reason(self, setup: Setup) -> str | None:
        return None if self._embeds or setup.same_model else "the model changes, so its scores have another scale"

    async def measure(self, server: Server, workload: Workload) -> Sample:
        """A vector can be turned back into its text, so none is stored."""
        rows: list[list[list[float]] | None] = []
        texts = "input" if self._embeds else "documents"
        for number, request in enumerate(self._requests, 1):
            server.progress.step(f"request {number} of {len(self._requests)}")
            body = {name: request.body[name] for name in ("query", "dimensions") if name in request.body}
            try:
                rows.append((await pool(server.client, body | {texts: request.body[texts][:_MOST_TEXTS]})).rows)
            except RefusedError as error:
                await server.check_alive_after(error)
                rows.append(None)
            except GarbledError:
                rows.append(None)
        return {"_rows": [each if each and all(math.isfinite(sum(row)) for row in each) else None for each in rows]}

    def judge(self, pairs: Sequence[Pair], setup: Setup) -> Result:
        sides = zip(self._requests, *(sample["_rows"] for sample in pairs[0]), strict=True)
        served = [(request, before, after) for request, before, after in sides if before]
        if lost := [request for request, before, after in served if np.shape(after) != np.shape(before)]:
            return Result(self.name, "fail", f"the candidate does not answer {lost[0].where} as the baseline does")
        if self._embeds:
            losses = [each for _, *rows in served for each in agreement.cosine_distances(*map(np.array, rows))]
        else:
            before, after = ([row for each in served for row in each[side]] for side in (1, 2))
            losses = agreement.score_disagreement(np.array(before), np.array(after)) if served else []
        if len(losses) < _LEAST_LOSSES:
            summary = f"the baseline answers {len(served)} of {len(self._requests)} requests, which is too few texts"
            return Result(self.name, "inconclusive", summary, remedy="give more requests")
        refused = len(self._requests) - len(served)
        lead = f"{len(losses)} of your texts" + f", without {refused} requests that the baseline refuses" * bool(
            refused
        )
        measure = "1 - cosine is" if self._embeds else "the scores disagree by"
        return within_margin(self.name, losses, setup.gate.disagreement, f"{lead}; {measure}")
