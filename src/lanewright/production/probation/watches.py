"""Run the watch of every lane of one `serve`."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Coroutine, Iterator
from contextlib import asynccontextmanager
from typing import Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from yarl import URL

from lanewright.production.probation import webhook
from lanewright.production.probation.watch import LaneWatch
from lanewright.production.supervisor import Supervisor
from lanewright.progress import Progress
from lanewright.store.runs import Record


class Watches(Collector):
    """Joins the watches to the supervisor, the webhook and /metrics."""

    def __init__(self, supervisor: Supervisor, webhook_url: URL | None, log: Progress) -> None:
        self._supervisor, self._webhook_url, self._log = supervisor, webhook_url, log
        self._tasks: set[asyncio.Task[None]] = set()
        watched = (lane for lane in supervisor.lanes.values() if lane.options.probation != "off")
        self._watches = {lane.name: LaneWatch(lane, self._roll_back, self._tell, log) for lane in watched}

    def shown(self, lane: str) -> Record | None:
        return self._watches[lane].shown() if lane in self._watches else None

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        for watch in self._watches.values():
            self._start(watch.run())
        try:
            yield
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)

    async def _roll_back(self, lane: str, to: int, reason: str) -> Record | None:
        if self._supervisor.commands_on(lane):
            return None
        request = {"command": "rollback", "lane": lane, "to": to, "reason": reason}
        return await self._supervisor.handle(request, self._log)

    def _tell(self, event: Record) -> None:
        if self._webhook_url:
            self._start(webhook.tell(self._webhook_url, event, self._log))

    def collect(self) -> Iterator[Metric]:
        watching = GaugeMetricFamily("lanewright_probation", "1 while the revision is on probation.", labels=["lane"])
        alarms = CounterMetricFamily("lanewright_probation_alarms", "Alarms, with rollbacks.", labels=["lane"])
        rollbacks = CounterMetricFamily("lanewright_probation_rollbacks", "Automatic rollbacks.", labels=["lane"])
        for lane, watch in self._watches.items():
            watching.add_metric([lane], watch.probation is not None)
            alarms.add_metric([lane], watch.alarms)
            rollbacks.add_metric([lane], watch.rollbacks)
        yield from (watching, alarms, rollbacks)
