"""The gateway's routes."""

from __future__ import annotations

import time
from functools import partial
from typing import Any

from aiohttp import web

from lanewright.production.gateway.access import Access
from lanewright.production.gateway.limits import Limits
from lanewright.production.gateway.metrics import GatewayMetrics
from lanewright.production.gateway.props import context_fields, props_page
from lanewright.production.gateway.proxy import PATHS, Proxy
from lanewright.production.gateway.routes import Route, Routes
from lanewright.production.gateway.site import Site
from lanewright.production.gateway.state import SERVABLE, LaneState
from lanewright.production.gateway.taps import Recorder

_ONE_MODEL = "/upstream/{name:.+?}"  # as in llama-swap, for clients that take a URL and cannot name a model


class Gateway(Site):
    """The OpenAI-compatible endpoint in front of all lanes, with /health and /metrics."""

    def __init__(
        self, routes: Routes, access: Access, limits: Limits | None = None, recorder: Recorder | None = None
    ) -> None:
        super().__init__(access, limits)
        self._routes = routes
        self.metrics = GatewayMetrics(routes)
        self._proxy = Proxy(routes, self._limits, self.metrics, recorder)
        self._created = int(time.time())
        for prefix in ("", _ONE_MODEL):
            # The longest first, or the /v1 of /v1/completions would be taken for the end of a name.
            for path in sorted(PATHS, key=len, reverse=True):
                self.app.router.add_post(prefix + path, partial(self._proxy.handle, path))
            pages = {"/v1/models": self._models, "/models": self._models, "/props": self._props}
            self.app.add_routes([web.get(prefix + path, handler) for path, handler in pages.items()])
        self.app.add_routes(
            [web.get("/v1/models/{name:.+}", self._model), web.get(f"{_ONE_MODEL}/health", self._ready)]
        )
        self.app.add_routes([web.get("/health", self._health), web.get("/metrics", self.metrics.handle)])
        self.public.add("/health")

    async def close(self) -> None:
        await super().close()
        await self._proxy.close()

    def _turned_away(self, status: int) -> None:
        self.metrics.requests["", "", status] += 1

    def _card(self, name: str, route: Route) -> dict[str, Any]:
        card = {"id": name, "object": "model", "created": self._created, "owned_by": "lanewright", "root": route.name}
        return card | context_fields(route.props) | {"status": {"value": "loaded" if route.upstream else "unloaded"}}

    async def _models(self, request: web.Request) -> web.Response:
        only = request.match_info.get("name")
        listed = {only: self._routes.find(only)} if only else self._routes.names()
        return web.json_response({"object": "list", "data": [self._card(*each) for each in listed.items()]})

    async def _model(self, request: web.Request) -> web.Response:
        name = request.match_info["name"]
        return web.json_response(self._card(name, self._routes.find(name)))

    async def _props(self, request: web.Request) -> web.Response:
        """Answer from what the engine showed at its boot, so that a client which polls wakes no lane."""
        name = request.match_info.get("name") or request.query.get("model") or None
        route = self._routes.find(name)
        if route.props is None:
            (await route.acquire()).release()
        return web.json_response(props_page(route.props or {}, name or route.name, route.state == LaneState.ASLEEP))

    async def _ready(self, request: web.Request) -> web.Response:
        state = self._routes.find(request.match_info["name"]).shown_state
        servable = state in SERVABLE
        return web.json_response({"status": "ok" if servable else state}, status=200 if servable else 503)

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
