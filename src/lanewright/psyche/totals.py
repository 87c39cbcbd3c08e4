"""Add up a run's events. A count that the engine did not give is None, never zero."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from lanewright.store.runs import Record

_COUNTS = (
    *("epochs", "past_epochs", "dreams", "crossings", "reminiscences", "silences"),
    *("requests", "unknown_requests", "prompt_tokens", "cached_tokens", "output_tokens"),
)
_SUMMED = ("prompt_tokens", "cached_tokens", "output_tokens", "request_seconds")
_TABLES = ("situations", "refused_drafts")


def empty() -> Record:
    return dict.fromkeys(_COUNTS, 0) | {name: {} for name in _TABLES}


def add(sums: Record, event: Mapping[str, Any]) -> None:
    if event.get("seeded"):
        sums["past_epochs"] += event["kind"] == "epoch"
        return
    sums[f"{event['kind']}s"] += 1
    for request in event["requests"]:
        sums["requests"] += 1
        sums["output_tokens"] += request["output_tokens"] or 0
        if request["cached_tokens"] is None:
            sums["unknown_requests"] += 1
        else:
            sums["prompt_tokens"] += request["prompt_tokens"]
            sums["cached_tokens"] += request["cached_tokens"]
    if event["kind"] == "epoch":
        situation = event["situation"]
        sums["crossings"] += event["heard"] is not None
        sums["reminiscences"] += sum(len(turn["memories"]) for turn in event["turns"])
        sums["silences"] += sum(turn["silent"] for turn in event["turns"])
        sums["situations"] = _merged([sums["situations"], {situation["source"]: 1}])
        reasons = Counter(each["reason"] for each in situation["rejected"])
        sums["refused_drafts"] = _merged([sums["refused_drafts"], reasons])


def _merged(tables: Iterable[Mapping[str, int]]) -> dict[str, int]:
    return dict(sum(map(Counter, tables), Counter[str]()))


def overall(lives: Sequence[Record]) -> Record:
    """Sum the lives' totals. Prompt and cached tokens count only requests for which the engine gave both."""
    sums: Record = {name: sum(life[name] for life in lives) for name in _COUNTS}
    sums |= {name: _merged(life[name] for life in lives) for name in _TABLES}
    known = sums["prompt_tokens"] > 0
    return sums | {
        "epochs": lives[0]["epochs"],
        "output_tokens": sums["output_tokens"] or (None if sums["requests"] else 0),
        "warm_share": sums["cached_tokens"] / sums["prompt_tokens"] if known else None,
        **({} if known else {"prompt_tokens": None, "cached_tokens": None}),
    }


def telemetry(events: Iterable[Record]) -> Iterator[Record]:
    """Yield a row for each voice and epoch. A dream counts with the epoch that it made room for."""
    rows: dict[tuple[int, str, str], list[Record]] = {}
    dreams, memories = Counter[tuple[int, str, str]](), Counter[tuple[int, str, str]]()
    for event in (event for event in events if not event.get("seeded")):
        epoch, life = event["epoch"] + (event["kind"] == "dream"), event["life"]
        if event["kind"] == "dream":
            dreams[epoch, life, event["voice"]] += 1
            rows.setdefault((epoch, life, event["voice"]), [])
        for request in event["requests"]:
            rows.setdefault((epoch, life, request["voice"]), []).append(request)
        for turn in event.get("turns", ()):
            memories[epoch, life, turn["speaker"]] += len(turn["memories"])
    for key in sorted(rows, key=lambda key: key[:2]):
        requests = rows[key]
        usage = [request["kv_usage"] for request in requests if request["kv_usage"] is not None]
        yield {
            **dict(zip(("epoch", "life", "voice"), key, strict=True)),
            "requests": len(requests),
            **{name: _sum(requests, name) for name in _SUMMED},
            "first_token_seconds": requests[-1]["first_token_seconds"] if requests else None,
            "dreams": dreams[key],
            "reminiscences": memories[key],
            "kv_usage": max(usage, default=None),
        }


def _sum(requests: Sequence[Record], name: str) -> float | None:
    values = [request[name] for request in requests]
    return None if None in values or not values else round(sum(values), 3)
