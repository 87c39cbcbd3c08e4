"""An engine's Prometheus page."""

from __future__ import annotations

import math
from dataclasses import dataclass

from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from lanewright.client import Client, GarbledError, RefusedError
from lanewright.engines.log import LONGEST_LINE

MAX_BYTES = 1 << 20  # without its comments and histograms; an engine's are a few kilobytes


@dataclass(frozen=True)
class MetricNames:
    """What an engine calls the metrics that the checks read. None where it has no such metric."""

    kv_usage: tuple[str, ...] = ()  # a share of the pool, under each name that it has had
    preemptions: str | None = None
    prefix_queries: str | None = None
    prefix_hits: str | None = None
    drafts: str | None = None
    drafted_tokens: str | None = None
    accepted_tokens: str | None = None
    accepted_by_position: str | None = None


@dataclass(frozen=True)
class Metrics:
    """The samples of one reading of a Prometheus page."""

    samples: tuple[Sample, ...] = ()

    def values(self, *names: str | None) -> list[float]:
        return [sample.value for sample in self.samples if sample.name in names]

    def total(self, name: str | None) -> float | None:
        """Return the sum over all labels, or None if the engine has no such metric."""
        values = self.values(name)
        return sum(values) if values else None

    def by_label(self, name: str | None, label: str) -> dict[str, float]:
        totals: dict[str, float] = {}
        for sample in self.samples:
            if sample.name == name and label in sample.labels:
                totals[sample.labels[label]] = totals.get(sample.labels[label], 0) + sample.value
        return totals


async def read_metrics(client: Client) -> Metrics:
    """Read /metrics. The result is empty if the page is missing or too large: a part would give wrong totals."""
    try:
        page = await client.text("/metrics")
    except (RefusedError, GarbledError):
        return Metrics()
    # Histograms are most of the page, and parsing them would hold up a client that is timing requests.
    lines = [line for line in page.split("\n") if "_bucket{" not in line and not line.startswith("#")]
    if sum(map(len, lines)) + len(lines) > MAX_BYTES:
        return Metrics()
    # The parser's time grows with the square of a line's labels.
    return Metrics(tuple(sample for line in lines if len(line) <= LONGEST_LINE for sample in _samples(line)))


def _samples(line: str) -> list[Sample]:
    try:
        families = text_string_to_metric_families(line)
        return [sample for family in families for sample in family.samples if math.isfinite(sample.value)]
    except (ValueError, IndexError, OverflowError):
        return []
