"""Map model names to engines, and queue a lane's requests while it has no engine."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from lanewright.production.gateway.props import Props
from lanewright.production.gateway.refusal import RefusalError
from lanewright.production.gateway.state import LaneState
from lanewright.production.gateway.suspects import Casualties, Suspects
from lanewright.production.gateway.taps import Observer

_LONGEST_NAME = 100


@dataclass(eq=False)
class Upstream:
    """One running engine."""

    url: str
    model: str | None  # what it calls its model; None leaves every request as it came
    api_key: str | None = field(default=None, repr=False)
    gets_client_key: bool = False
    revision: int = 0
    picking: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # the fields that pick each adapter
    picking_none: Mapping[str, Any] = field(default_factory=dict)
    deaf_routes: Sequence[str] = ()  # where the engine would ignore them
    quick: bool = False  # its last reply was
    in_flight: int = 0
    used: float = field(default_factory=time.monotonic)  # when a request last ended
    heard: float = field(default_factory=time.monotonic)  # when it last sent what its model had computed
    request_timeout: float | None = None
    unresponsive: str | None = None  # why it is in doubt; new requests wait meanwhile
    check_if_down: Callable[[], Awaitable[bool]] | None = None  # called when a request has failed
    retired: bool = False  # it was stopped on purpose, so a request that it cuts is not to blame
    last_sent: float = 0  # when it was last given a request
    suspects_in_flight: int = 0
    last_suspect_sent: float = 0
    casualties: Casualties = field(default_factory=Casualties)

    def release(self) -> None:
        self.in_flight -= 1
        self.used = time.monotonic()


@dataclass(eq=False)
class Route:
    """One lane as the gateway sees it: its names, its state, its engine and its queue."""

    name: str
    aliases: Sequence[str] = ()
    retired: Sequence[str] = ()
    queue_size: int = 256
    queue_timeout: float = 1200
    state: LaneState = LaneState.STARTING
    restarts: int = 0
    wakes: int = 0
    in_flight: int = 0  # on any of its engines
    adapters: Sequence[str] = ()  # other models of its engine, which reach it under their own names
    picks: Sequence[str] = ()  # adapters that clients ask for as LANE:ADAPTER
    props: Props | None = None  # as its last engine showed them
    upstream: Upstream | None = None
    refusal: str | None = None
    waiting: dict[asyncio.Future[Upstream], float] = field(default_factory=dict)  # each with when it came
    suspects: Suspects = field(default_factory=Suspects)
    boot_stalled: Callable[[], object] = lambda: False
    records_by_model: bool = False  # it stands for a server with any number of models
    observer: Observer | None = None

    @property
    def shown_state(self) -> LaneState:
        return LaneState.UNRESPONSIVE if self.upstream and self.upstream.unresponsive else self.state

    def recorded_as(self, model: str | None) -> str:
        """Return the name under which a request for this model is recorded."""
        if self.records_by_model and model and len(model) <= _LONGEST_NAME and model.isprintable():
            return model
        return self.name

    def open(self, upstream: Upstream) -> None:
        """Route to this engine. Waiting requests count as in flight at once, so all are served before a sleep."""
        self.upstream, self.refusal, self.state = upstream, None, LaneState.READY
        if upstream.unresponsive:
            return
        for waiter in self._take_waiting():
            upstream.in_flight += 1
            waiter.set_result(upstream)

    def hold(self, state: LaneState) -> None:
        self.upstream, self.refusal, self.state = None, None, state

    def refuse(self, state: LaneState, why: str) -> None:
        self.upstream, self.refusal, self.state = None, why, state
        for waiter in self._take_waiting():
            waiter.set_exception(RefusalError(503, "lane_unavailable", why))

    def _take_waiting(self) -> list[asyncio.Future[Upstream]]:
        waiting, self.waiting = self.waiting, {}
        return [waiter for waiter in waiting if not waiter.done()]

    async def acquire(self) -> Upstream:
        """Wait for the lane's engine. The caller must `release` it."""
        if self.upstream and not self.upstream.unresponsive:
            self.upstream.in_flight += 1
            return self.upstream
        if self.refusal:
            raise RefusalError(503, "lane_unavailable", self.refusal)
        if len(self.waiting) >= self.queue_size:
            what = f"{self.name} is {self.shown_state}, and {len(self.waiting)} requests are already waiting for it"
            raise RefusalError(429, "queue_full", f"{what}; try again shortly")
        waiter: asyncio.Future[Upstream] = asyncio.get_running_loop().create_future()
        self.waiting[waiter] = time.monotonic()
        try:
            async with asyncio.timeout(self.queue_timeout):
                return await waiter
        except (asyncio.CancelledError, TimeoutError) as error:
            self.waiting.pop(waiter, None)
            if waiter.done() and not waiter.cancelled() and not waiter.exception():  # its turn came as it left
                waiter.result().release()
            if isinstance(error, TimeoutError):
                what = f"{self.name} was still {self.shown_state} after {self.queue_timeout:g} s; try again later"
                raise RefusalError(503, "queue_timeout", what) from None
            raise


class Routes:
    """Finds the lane for a request's model name."""

    def __init__(self, routes: Iterable[Route]) -> None:
        self.all = list(routes)
        self._named = {name: route for route in self.all for name in (route.name, *route.aliases)}
        self._successors = {name: route.name for route in self.all for name in route.retired}

    def names(self) -> dict[str, Route]:
        adapters = {name: route for route in self.all for name in route.adapters if name not in self._successors}
        adapters |= {f"{route.name}:{name}": route for route in self.all for name in route.picks}
        return self._named | {name: route for name, route in adapters.items() if name not in self._named}

    def find(self, name: str | None) -> Route:
        if name is None:
            if len(self.all) == 1:  # llama.cpp's own clients name no model
                return self.all[0]
            # A guess could wake a large model at each keystroke in an editor, and put another to sleep.
            what = f"name a model, in `model` or by starting the path with /upstream/NAME: {', '.join(self.names())}"
            raise RefusalError(400, "model_required", what, "model")
        if route := self._named.get(name) or self.names().get(name):
            return route
        if successor := self._successors.get(name):
            raise RefusalError(400, "model_retired", f"{name} is retired; its successor is {successor}", "model")
        what = f"there is no model {name[:100]!r}; choose from {', '.join(self.names())}"
        raise RefusalError(404, "model_not_found", what, "model")
