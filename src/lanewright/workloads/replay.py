"""The user's own requests, from a log or the gateway's recording, as a sample of turns to replay."""

from __future__ import annotations

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any

from lanewright.errors import LanewrightError
from lanewright.workloads.logged import LoggedRequest
from lanewright.workloads.logs import Log, checked_log, read_log
from lanewright.workloads.logs.other_routes import POOLING_ROUTES
from lanewright.workloads.recording import recorded_requests
from lanewright.workloads.turns import LoggedTurn, options_of, said_in, turn_ends

MOST_TURNS = 256
RECORDED = "recorded"
_LEAST_OF_A_KIND = 8  # in a sample, however rare that kind of request is


@dataclass(frozen=True)
class RequestLog:
    """A sample of the user's requests."""

    turns: tuple[LoggedTurn, ...]  # a conversation's are together, so that each finds the last in the cache
    busiest: tuple[LoggedTurn, ...]  # the requests of the busiest stretch, in the order of their arrival
    pooled: tuple[LoggedRequest, ...]  # for embeddings or reranking
    turns_in_file: int
    source: Mapping[str, Any]
    warnings: tuple[str, ...]
    pooled_in_file: Mapping[str, int]  # by route

    @property
    def judged(self) -> list[int]:
        """The places of the turns whose replies mean something."""
        return [at for at, turn in enumerate(self.turns) if not turn.logged.timing_only]

    def left_out(self, pooling_route: str | None) -> list[str]:
        """Say which requests are of no use to a server that has this route, or that writes text."""
        first = {each.route: each.where for each in reversed(self.pooled)}
        groups = [(first.get(route, route), count, route) for route, count in self.pooled_in_file.items()]
        groups += [(self.turns[0].where, self.turns_in_file, "text")] if pooling_route and self.turns else []
        return [
            *self.warnings,
            *(
                f"skipped {where}{f' and {count - 1:,} more' * (count > 1)}: the server answers no request for {what}"
                for where, count, what in groups
                if what != pooling_route
            ),
        ]

    def describe(self) -> dict[str, Any]:
        return {**self.source, "turns": len(self.turns), "turns_in_file": self.turns_in_file}


def read_workload(text: str, lane: str | None = None) -> RequestLog:
    """Read what --workload names: a log, `recorded` for this lane's recording, or `recorded:LANE` for another's."""
    word, colon, named = text.strip().partition(":")
    if word.lower() != RECORDED:
        return read_request_log(Path(text))
    if not (lane := named.strip() if colon else lane):
        remedy = f"write {RECORDED}:LANE; `lanewright traffic` lists the recordings"
        raise LanewrightError("there is no lane to say whose recording is meant", where="--workload", remedy=remedy)
    log = checked_log(recorded_requests(lane))
    return _sampled(log, {RECORDED: lane} | {key: each for key, each in log.describe().items() if key != "file"})


def read_again(described: Mapping[str, Any]) -> RequestLog:
    """Read the workload that a stored run describes, as it is now."""
    if RECORDED in described:
        return read_workload(RECORDED, described[RECORDED])
    return read_request_log(Path(described["file"]))


def read_request_log(path: Path) -> RequestLog:
    log = read_log(path)
    return _sampled(log, log.describe())


def _sampled(log: Log, source: Mapping[str, Any]) -> RequestLog:
    turns, timed = _turns(each for each in log.requests if each.route not in POOLING_ROUTES)
    pooled = [each for each in log.requests if each.route in POOLING_ROUTES]
    kept = tuple(pooled[at] for at in sorted(Random(0).sample(range(len(pooled)), min(len(pooled), MOST_TURNS))))
    counts = Counter(each.route for each in pooled)
    return RequestLog(_sample(turns), _busiest(timed), kept, len(turns), source, tuple(log.warnings()), counts)


def _turns(requests: Iterable[LoggedRequest]) -> tuple[list[LoggedTurn], list[LoggedTurn]]:
    """Return the distinct turns, and the last turn of each request that has a time. Each message is read once.

    A request with no time may be a whole conversation, so the turns of its history count too. One with a time is from
    live traffic, where those turns were requests of their own, or are examples that nobody asked.
    """
    distinct: dict[bytes, LoggedTurn] = {}
    conversations: dict[bytes, int] = {}
    timed = []
    for logged in requests:
        ends = turn_ends(logged)
        digests = _digests(logged, ends)
        conversation = conversations.setdefault(digests[0], len(conversations))
        for previous, end, digest in zip([0, *ends], ends[:-1], digests, strict=False):
            if logged.arrived is None and digest not in distinct:
                distinct[digest] = LoggedTurn(logged, conversation, end, previous, is_last=False)
        last = LoggedTurn(logged, conversation, ends[-1], [0, *ends][-2])
        key = digests[-1]
        if key in distinct and distinct[key].is_last and _asks(distinct[key]) != _asks(last):
            key += hashlib.sha256(_spelt(_asks(last))).digest()
        if key not in distinct or not distinct[key].is_last:
            distinct[key] = last
        if logged.arrived is not None:
            timed.append(last)
    return list(distinct.values()), timed


def _digests(logged: LoggedRequest, ends: Sequence[int]) -> list[bytes]:
    """Digest what has been said by each of these ends."""
    so_far, said, digests = hashlib.sha256(logged.route.encode()), said_in(logged), []
    for start, end in zip([0, *ends], ends, strict=False):
        so_far.update(_spelt(said[start:end] if end else said))
        digests.append(so_far.digest())
    return digests


def _asks(turn: LoggedTurn) -> list[Any]:
    return [options_of(turn.logged), turn.own_limit, turn.streams, turn.expected]


def _spelt(value: Any) -> bytes:
    return json.dumps(value, sort_keys=True).encode()


def _sample(turns: Sequence[LoggedTurn]) -> tuple[LoggedTurn, ...]:
    """Draw from the whole log: some of every kind, then those with an expected answer, then any."""
    order, seen, rank = list(range(len(turns))), Counter[object](), {}
    Random(0).shuffle(order)
    for at in order:
        seen[kind := turns[at].kind] += 1
        rank[at] = seen[kind] > _LEAST_OF_A_KIND, turns[at].expected is None
    kept = sorted(order, key=rank.__getitem__)[:MOST_TURNS]
    return tuple(turns[at] for at in sorted(kept, key=lambda at: (turns[at].conversation, at)))


def _busiest(timed: list[LoggedTurn]) -> tuple[LoggedTurn, ...]:
    timed.sort(key=lambda turn: turn.logged.arrived or 0)
    times, count = [turn.logged.arrived or 0 for turn in timed], min(len(timed), MOST_TURNS)
    start = min(range(len(timed) - count + 1), key=lambda at: times[at + count - 1] - times[at] if count else 0)
    return tuple(timed[start : start + count])
