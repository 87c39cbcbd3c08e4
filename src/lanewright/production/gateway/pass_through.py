"""The gateway in front of a server that someone else runs."""

from __future__ import annotations

from functools import partial

import aiohttp
from aiohttp import web

from lanewright.production.gateway.access import Access
from lanewright.production.gateway.metrics import GatewayMetrics
from lanewright.production.gateway.proxy import PATHS, Proxy
from lanewright.production.gateway.refusal import RefusalError
from lanewright.production.gateway.routes import Route, Routes
from lanewright.production.gateway.site import Site
from lanewright.production.gateway.taps import Recorder

_PAGES = ("/v1/models", "/models", "/props", "/health")


class _OneRoute(Routes):
    def find(self, name: str | None) -> Route:
        """The server itself knows which models it has."""
        return self.all[0]


class PassThrough(Site):
    """Forwards the gateway's routes to one server, with each body as it came."""

    def __init__(self, route: Route, access: Access, recorder: Recorder | None) -> None:
        super().__init__(access)
        routes = _OneRoute([route])
        self.metrics = GatewayMetrics(routes)
        self._route, self._proxy = route, Proxy(routes, self._limits, self.metrics, recorder)
        self.app.add_routes([web.post(path, partial(self._proxy.handle, path)) for path in PATHS])
        self.app.add_routes([web.get(path, self._page) for path in _PAGES])
        self.app.add_routes([web.get("/metrics", self.metrics.handle)])

    async def close(self) -> None:
        await super().close()
        await self._proxy.close()

    async def _page(self, request: web.Request) -> web.Response:
        assert self._route.upstream
        try:
            return await self._proxy.fetch(request, self._route.upstream)
        except (aiohttp.ClientError, TimeoutError):
            raise RefusalError(502, "engine_unreachable", f"{self._route.name} does not answer") from None
