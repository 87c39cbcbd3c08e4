"""Run the operator's process. kopf keeps the watches, and each change puts a key on the work queue.

Only kopf's event handlers are used. Its others keep their state in annotations and finalizers, which would be writes to
resources that Git owns.
"""

from __future__ import annotations

import itertools
import logging
import re
from datetime import UTC, datetime, timedelta
from typing import Any

import kopf

from lanewright.errors import LanewrightError
from lanewright.operator import names
from lanewright.operator.api import Api
from lanewright.operator.canaries import CanaryController
from lanewright.operator.lanes import LaneController
from lanewright.operator.names import GROUP, VERSION, Object, dig
from lanewright.operator.work import Key, WorkQueue

_THREADS = 4
_EVERYTHING = Key("everything", "", "")
_SWEEP_SECONDS = 300  # a watch that broke off can miss a deletion
_LOGIN = timedelta(minutes=10)  # a pod's token is replaced well before it expires
_ADDRESS = re.compile(r"([\w.-]+|\[[0-9A-Fa-f:]+\]):\d{1,5}", re.ASCII)
_OWNED = (("apps", "v1", "deployments"), ("", "v1", "services"), ("", "v1", "pods"))
logger = logging.getLogger("lanewright")


class Controller:
    """Turns watch events into work for the Lane and Canary controllers."""

    def __init__(self, api: Api) -> None:
        self._api, self.work = api, WorkQueue()
        self._lanes, self.canaries = LaneController(api, self.work), CanaryController(api, self.work)
        self._lane_of: dict[Key, Key] = {}  # for each Canary

    def handle(self, key: Key) -> float | None:
        if key != _EVERYTHING:
            return (self._lanes if key.plural == "lanes" else self.canaries).reconcile(key)
        for plural in ("lanes", "canaries"):
            for resource in self._api.all(plural, None, cached=True):
                self.enqueue(plural, resource)
        for pod in self._api.all("pods", None, names.CANARY, cached=True):
            self.enqueue("pods", pod)
        return _SWEEP_SECONDS

    def enqueue(self, plural: str, resource: Object, gone: bool = False) -> None:
        own = resource["metadata"]
        if plural not in ("lanes", "canaries"):
            for label, owners in ((names.LANE, "lanes"), (names.CANARY, "canaries")):
                if name := dig(own, "labels", label):
                    self.work.add(Key(owners, own["namespace"], name))
            return
        key = Key(plural, own["namespace"], own["name"])
        self.work.add(key)
        if plural == "lanes":
            for canary, lane in self._lane_of.copy().items():  # a copy, because two threads call this
                if lane == key:
                    self.work.add(canary)
        elif gone:
            self._lane_of.pop(key, None)
        else:
            self._lane_of[key] = Key("lanes", key.namespace, resource["spec"]["lane"])


def _registry(api: Api, controller: Controller) -> kopf.OperatorRegistry:
    registry = kopf.OperatorRegistry()

    @kopf.on.login(registry=registry)
    def login(**_: Any) -> kopf.ConnectionInfo:
        found = api.client.configuration
        scheme, _space, token = (found.get_api_key_with_prefix("BearerToken") or "").partition(" ")
        return kopf.ConnectionInfo(
            server=found.host,
            ca_path=found.ssl_ca_cert,
            insecure=not found.verify_ssl,
            certificate_path=found.cert_file,
            private_key_path=found.key_file,
            scheme=scheme or None,
            token=token or None,
            proxy_url=found.proxy,
            expiration=datetime.now(UTC) + _LOGIN,
        )

    async def changed(event: kopf.RawEvent, resource: kopf.Resource, **_: Any) -> None:
        controller.enqueue(resource.plural, dict(event["object"]), gone=event["type"] == "DELETED")

    for group, version, plural in ((GROUP, VERSION, "lanes"), (GROUP, VERSION, "canaries"), *_OWNED):
        kopf.on.event(group, version, plural, registry=registry, id=plural)(changed)
    return registry


def _settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.posting.enabled = False  # events go with changes of status
    settings.scanning.disabled = True  # which would need the right to list CRDs and namespaces
    settings.networking.error_backoffs = itertools.repeat(1)  # a watch outlasts any outage
    settings.watching.reconnect_backoff = 0.5
    for group, version, plural in _OWNED:
        settings.watching.label_selectors[group, version, plural] = names.selector(names.MANAGED)
    return settings


def operate(api: Api, health: str | None) -> None:
    """Run the operator until SIGTERM."""
    if health is not None and not (_ADDRESS.fullmatch(health) and int(health.rpartition(":")[2]) < 1 << 16):
        raise LanewrightError(f"{health!r:.60} is not an address", where="--health", remedy="write it as 0.0.0.0:8080")
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    for name in ("kopf", "aiohttp.access"):  # the second would log each of the kubelet's probes
        logging.getLogger(name).setLevel(logging.WARNING)
    controller = Controller(api)
    canaries = api.with_retries(30).all("canaries", None)  # which fails plainly, where kopf would wait
    controller.canaries.queue.restore(canaries)
    controller.work.add(_EVERYTHING, _SWEEP_SECONDS)
    controller.work.start(controller.handle, _THREADS)
    logger.info("watching Lanes and Canaries at %s", api.client.configuration.host)
    try:
        kopf.run(
            registry=_registry(api, controller),
            settings=_settings(),
            clusterwide=True,
            standalone=True,
            liveness_endpoint=health and f"http://{health}/healthz",
        )
    finally:
        controller.canaries.close()
