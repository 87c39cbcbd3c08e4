"""Closeness in meaning, by the caller's embedding function. Vectors are made at the first search, and not stored."""

from __future__ import annotations

import math
from array import array
from collections.abc import Callable, Iterable, Sequence
from operator import add, mul

from ._errors import InputError
from ._values import Entry

Embed = Callable[[list[str]], Iterable[Iterable[float]]]

_BATCH = 64  # entries; each is two texts


def _dot(one: Iterable[float], other: Iterable[float]) -> float:
    total: float = sum(map(mul, one, other))
    return total


def _unit(vector: Sequence[float]) -> list[float]:
    length = math.sqrt(_dot(vector, vector)) or 1
    return [value / length for value in vector]


def _said(entry: Entry) -> str:
    return f"{entry.speaker}: {entry.text}" if entry.speaker else entry.text


class Vectors:
    def __init__(self, embed: Embed, embed_query: Embed | None) -> None:
        self._embed, self._embed_query = embed, embed_query or embed
        self._rows: list[array[float]] = []
        self._sum: list[float] = []
        self._mean: list[float] = []
        self._spans: list[float] = []  # each row's distance from the mean

    def closeness(self, entries: Sequence[Entry], previous: Sequence[int], queries: tuple[str, str]) -> list[float]:
        """Each entry's cosine about the archive's mean, as a standard score, so that no model needs a threshold."""
        self._catch_up(entries, previous)
        [query] = self._blend(self._embed_query, [queries])
        query = [value - mean for value, mean in zip(query, self._mean, strict=True)]
        offset = _dot(self._mean, query)
        found = [
            (_dot(row, query) - offset) / span if span > 1e-3 else 0.0
            for row, span in zip(self._rows, self._spans, strict=True)
        ]
        mean = sum(found) / len(found)
        deviation = math.sqrt(sum((value - mean) ** 2 for value in found) / len(found))
        return [(value - mean) / deviation if deviation > 1e-6 else 0.0 for value in found]

    def _catch_up(self, entries: Sequence[Entry], previous: Sequence[int]) -> None:
        def readings(place: int) -> tuple[str, str]:
            """Alone, and with what leads up to it."""
            entry, before = entries[place], previous[place]
            lead = [entry.key, _said(entries[before]) if before >= 0 else ""]
            return _said(entry), "\n".join(filter(None, [*lead, _said(entry)]))

        for start in range(len(self._rows), len(entries), _BATCH):
            places = range(start, min(start + _BATCH, len(entries)))
            for vector in self._blend(self._embed, [readings(place) for place in places]):
                self._rows.append(row := array("f", vector))
                self._sum = list(map(add, self._sum, row) if self._sum else row)
        if len(self._spans) != len(self._rows):
            self._mean = [value / len(self._rows) for value in self._sum]
            self._spans = [math.dist(row, self._mean) for row in self._rows]

    def _blend(self, embed: Embed, pairs: Sequence[tuple[str, str]]) -> list[list[float]]:
        """One vector for each pair of texts."""
        texts = list(dict.fromkeys(text for pair in pairs for text in pair))
        answer = embed(texts)
        try:
            vectors = [[float(value) for value in vector] for vector in answer]
        except (TypeError, ValueError):
            vectors = []
        size = len(self._sum or (vectors and vectors[0]))
        sound = all(len(vector) == size and math.isfinite(_dot(vector, vector)) for vector in vectors)
        if len(vectors) != len(texts) or not size or not sound:
            raise InputError("the embedding function must give one vector of finite numbers a text, all of one length")
        units = dict(zip(texts, map(_unit, vectors), strict=True))
        return [_unit(list(map(add, units[first], units[second]))) for first, second in pairs]
