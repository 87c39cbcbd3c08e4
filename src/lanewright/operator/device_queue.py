"""Give each device to one Canary at a time, oldest first, across namespaces."""

from __future__ import annotations

import threading
from dataclasses import dataclass, replace

from lanewright.operator import names
from lanewright.operator.api import Api
from lanewright.operator.names import Object, annotation, dig
from lanewright.operator.work import Key, WorkQueue

_LEAVING_SECONDS = 1


@dataclass(frozen=True)
class DeviceClaim:
    """A Canary's request for a device on a node."""

    node: str | None  # None until the scheduler has chosen, and so possibly any
    device: str
    since: str = ""
    held: bool = False

    def overlaps(self, other: DeviceClaim) -> bool:
        if self.node and other.node and self.node != other.node:
            return False
        cards = [set(claim.device.split(",")) for claim in (self, other)]
        # A card's number and its UUID cannot be told to be different cards.
        kinds = {"number" if card.isdecimal() else card.partition("-")[0] for card in cards[0] | cards[1]}
        return kinds not in ({"number"}, {"GPU"}, {"MIG"}) or bool(cards[0] & cards[1])


class DeviceQueue:
    """The claims of all queued and running Canaries."""

    def __init__(self, api: Api, work: WorkQueue) -> None:
        self._api, self._work = api, work
        self._claims: dict[Key, DeviceClaim] = {}
        self._lock = threading.Lock()

    def restore(self, canaries: list[Object]) -> None:
        """Rebuild the queue after a restart, so that the first Canary reconciled does not pass older ones."""
        for canary in canaries:
            own = canary["metadata"]
            if dig(canary, "status", "phase") in ("Queued", "Running"):
                claim = DeviceClaim(canary["status"].get("node"), "auto", own["creationTimestamp"])
                self._claims[key := Key("canaries", own["namespace"], own["name"])] = claim
                self._work.add(key)  # it may be deleted before any watch begins

    def acquire(self, key: Key, claim: DeviceClaim) -> str | None:
        """Take the device and return None, or return what the Canary must wait for."""
        with self._lock:
            self._claims[key] = claim
            ahead = [
                other
                for other, theirs in self._claims.items()
                if other != key
                and theirs.overlaps(claim)
                and (theirs.held or (theirs.since, other) < (claim.since, key))
            ]
            if ahead:
                first = min(ahead, key=lambda other: (not self._claims[other].held, self._claims[other].since, other))
                return f"the Canary {first.name}" if first.namespace == key.namespace else "another namespace's Canary"
            for pod in self._api.all("pods", None, f"{names.selector(names.MANAGED)},{names.TWIN}"):
                if "nodeName" in pod["spec"] and claim.overlaps(_claim_of(pod)):
                    self._work.add(key, _LEAVING_SECONDS)
                    return f"an earlier twin to leave {pod['spec']['nodeName']}"
            self._claims[key] = replace(claim, held=True)
            return None

    def set_node(self, key: Key, node: str | None) -> None:
        with self._lock:
            if node and key in self._claims and not self._claims[key].node:
                self._claims[key] = replace(self._claims[key], node=node)
                self._wake()

    def release(self, key: Key) -> None:
        with self._lock:
            if self._claims.pop(key, None):
                self._wake()

    def _wake(self) -> None:
        for key, claim in self._claims.items():
            if not claim.held:
                self._work.add(key)


def _claim_of(pod: Object) -> DeviceClaim:
    return DeviceClaim(pod["spec"]["nodeName"], annotation(pod, names.DEVICE) or "auto")
