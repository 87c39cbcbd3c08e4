"""Export the gateway's Prometheus metrics."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator

from aiohttp import web
from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from lanewright.production.gateway.routes import Route, Routes
from lanewright.production.gateway.state import LaneState

_BOUNDS = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600)
_FIRST_BYTE = "From a request's arrival to the first byte of its reply's body, with any wait in the queue."
_OF_A_LANE: dict[str, tuple[str, Callable[[Route], float | None]]] = {
    "lane_ready": ("1 if requests go straight to an engine.", lambda route: route.shown_state == LaneState.READY),
    "lane_revision": ("The revision that takes requests.", lambda route: getattr(route.upstream, "revision", None)),
    "requests_in_flight": ("Requests that an engine of the lane has.", lambda route: route.in_flight),
    "requests_waiting": ("Requests in the lane's queue.", lambda route: len(route.waiting)),
    "restarts_total": ("Times that the lane's engine died.", lambda route: route.restarts),
    "wakes_total": ("Times that the lane woke.", lambda route: route.wakes),
}


class GatewayMetrics(Collector):
    """Counts and times requests, and reads each lane's state when the page is asked for."""

    def __init__(self, routes: Routes) -> None:
        self._routes = routes
        self.requests: Counter[tuple[str, str, int]] = Counter()  # labels never come from a client
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry = CollectorRegistry()
        self.register(self)
        ProcessCollector(registry=self._registry)
        self.first_byte_seconds = self._histograms("first_byte", _FIRST_BYTE)
        self.request_seconds = self._histograms("request", "From a request's arrival to the end of its reply.")

    def _histograms(self, name: str, summary: str) -> dict[str, Histogram]:
        """Make a histogram for each lane now, so that a request need not look up its labels."""
        family = Histogram(f"lanewright_{name}_seconds", summary, ["lane"], registry=self._registry, buckets=_BOUNDS)
        return {route.name: family.labels(route.name) for route in self._routes.all}

    def register(self, collector: Collector) -> None:
        self._registry.register(collector)

    async def handle(self, _: web.Request) -> web.Response:
        return web.Response(body=generate_latest(self._registry), headers={"Content-Type": CONTENT_TYPE_LATEST})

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
