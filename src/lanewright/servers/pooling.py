"""Servers that write no text: they pool a text into a vector, or a query and a document into a score."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lanewright.client import Client, GarbledError
from lanewright.engines.base import PoolingTask

ROUTES: dict[PoolingTask, str] = {"embeddings": "/v1/embeddings", "rerank": "/v1/rerank"}
PINGS: dict[PoolingTask, dict[str, Any]] = {
    "embeddings": {"input": ["Hello there"]},
    "rerank": {"query": "Hello", "documents": ["there"]},
}


@dataclass(frozen=True)
class Pooled:
    """A reply, in the order of the request."""

    rows: list[list[float]]  # a vector for each text, or one score for each document; NaN where the engine sent null
    tokens: int | None


async def pool(client: Client, body: Mapping[str, Any]) -> Pooled:
    """Send a request for embeddings, which has an `input`, or one to rerank `documents`."""
    embeds = "input" in body
    route, asked = (ROUTES["embeddings"], body["input"]) if embeds else (ROUTES["rerank"], body["documents"])
    reply = await client.json(route, {"model": client.model, **body})
    try:
        entries = sorted(reply["data" if embeds else "results"], key=lambda entry: entry["index"])
        rows = [_numbers(entry["embedding"] if embeds else [entry["relevance_score"]]) for entry in entries]
        usage = reply.get("usage") or {}
        tokens = int(usage.get("prompt_tokens") or usage.get("total_tokens") or 0)
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
        raise GarbledError(f"the reply from {route} is not in the expected form ({error!r:.200})") from error
    count = 1 if isinstance(asked, str) else len(asked)
    if [entry["index"] for entry in entries] != list(range(count)) or len({*map(len, rows)} - {0}) != 1:
        raise GarbledError(f"the reply from {route} does not have one result of one size for each of {count} texts")
    return Pooled(rows, tokens or None)


def _numbers(values: Sequence[Any]) -> list[float]:
    if not (isinstance(values, list) and values):
        raise TypeError("a vector is not a list of numbers")
    return [math.nan if value is None else float(value) for value in values]
