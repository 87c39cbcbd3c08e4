"""Prometheus metrics. A request only adds to plain numbers; they become samples when someone asks."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import accumulate

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from lanewright.production.gateway.routes import Route, Routes
from lanewright.production.gateway.state import State

_BOUNDS = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600)
_HISTOGRAMS = {
    "first_byte": "From a request's arrival to the first byte of its reply's body, with any wait in the queue.",
    "request": "From a request's arrival to the end of its reply.",
}
_OF_A_LANE: dict[str, tuple[str, Callable[[Route], float | None]]] = {
    "lane_ready": ("1 if requests go straight to an engine.", lambda route: route.shown_state == State.READY),
    "lane_revision": ("The revision that takes requests.", lambda route: getattr(route.upstream, "revision", None)),
    "requests_in_flight": ("Requests that an engine of the lane has.", lambda route: route.in_flight),
    "requests_waiting": ("Requests in the lane's queue.", lambda route: len(route.waiting)),
    "restarts_total": ("Times that the lane's engine died.", lambda route: route.restarts),
    "wakes_total": ("Times that the lane woke.", lambda route: route.wakes),
}


@dataclass
class _Histogram:
    counts: list[int] = field(default_factory=lambda: [0] * (len(_BOUNDS) + 1))
    total: float = 0


class Metrics(Collector):
    def __init__(self, routes: Routes) -> None:
        self._routes = routes
        self.requests: Counter[tuple[str, str, int]] = Counter()  # labels never come from a client
        self._histograms: dict[tuple[str, str], _Histogram] = defaultdict(_Histogram)
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def observe(self, histogram: str, lane: str, seconds: float) -> None:
        found = self._histograms[histogram, lane]
        found.counts[bisect_left(_BOUNDS, seconds)] += 1
        found.total += seconds

    def page(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        summary = "Requests, by how they ended. Status 499 means that the client left."
        requests = CounterMetricFamily("lanewright_requests", summary, labels=("lane", "route", "status"))
        for (lane, path, status), count in self.requests.items():
            requests.add_metric((lane, path, str(status)), count)
        yield requests
        for name, (summary, read) in _OF_A_LANE.items():
            kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            family = kind(f"lanewright_{name}", summary, labels=("lane",))
            for route in self._routes.all:
                if (value := read(route)) is not None:
                    family.add_metric((route.name,), value)
            yield family
        for name, summary in _HISTOGRAMS.items():
            histogram = HistogramMetricFamily(f"lanewright_{name}_seconds", summary, labels=("lane",))
            for route in self._routes.all:
                found = self._histograms[name, route.name]
                buckets = zip(
                    (*(str(float(bound)) for bound in _BOUNDS), "+Inf"), accumulate(found.counts), strict=True
                )
                histogram.add_metric((route.name,), list(buckets), found.total)
            yield histogram
