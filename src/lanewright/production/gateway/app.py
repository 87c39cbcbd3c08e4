"""The gateway's routes."""

from __future__ import annotations

import time
from typing import Any

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST

from lanewright.production.gateway.access import Access
from lanewright.production.gateway.limits import Limits
from lanewright.production.gateway.metrics import GatewayMetrics
from lanewright.production.gateway.proxy import PATHS, Proxy
from lanewright.production.gateway.routes import Route, Routes
from lanewright.production.gateway.site import Site
from lanewright.production.gateway.state import SERVABLE, LaneState


class Gateway(Site):
    """The OpenAI-compatible endpoint in front of all lanes, with /health and /metrics."""

    def __init__(self, routes: Routes, access: Access, limits: Limits | None = None) -> None:
        super().__init__(access, limits)
        self._routes = routes
        self._metrics = GatewayMetrics(routes)
        self._proxy = Proxy(routes, self._limits, self._metrics)
        self._created = int(time.time())
        self.app.add_routes([web.post(path, self._proxy.handle) for path in PATHS])
        self.app.add_routes([web.get("/v1/models", self._models), web.get("/v1/models/{name:.+}", self._model)])
        self.app.add_routes([web.get("/health", self._health), web.get("/metrics", self._metrics_page)])
        self.public.add("/health")

    async def close(self) -> None:
        await super().close()
        await self._proxy.close()

    def _turned_away(self, status: int) -> None:
        self._metrics.requests["", "", status] += 1

    def _card(self, name: str, route: Route) -> dict[str, Any]:
        return {"id": name, "object": "model", "created": self._created, "owned_by": "lanewright", "root": route.name}

    async def _models(self, _: web.Request) -> web.Response:
        cards = [self._card(name, route) for name, route in self._routes.names().items()]
        return web.json_response({"object": "list", "data": cards})

    async def _model(self, request: web.Request) -> web.Response:
        name = request.match_info["name"]
        return web.json_response(self._card(name, self._routes.find(name)))

    async def _health(self, request: web.Request) -> web.Response:
        states = {route.name: route.shown_state for route in self._routes.all}
        servable = sum(state in SERVABLE for state in states.values())
        starting = [route for route in self._routes.all if route.state == LaneState.STARTING]
        # A lane that hangs at boot must not make a load balancer turn away from those that serve.
        if starting and not (servable and all(route.boot_stalled() for route in starting)):
            status = "starting"
        else:
            status = "ok" if servable == len(states) else "degraded" if servable else "down"
        page = {"status": status, "lanes": states if self.access.admits(request.headers) else None}
        return web.json_response(page, status=200 if status in ("ok", "degraded") else 503)

    async def _metrics_page(self, _: web.Request) -> web.Response:
        return web.Response(body=self._metrics.page(), headers={"Content-Type": CONTENT_TYPE_LATEST})
