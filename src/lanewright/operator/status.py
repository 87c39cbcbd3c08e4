"""Write a resource's status when it has changed, and post the events that go with it."""

from __future__ import annotations

import logging
from copy import deepcopy
from datetime import UTC, datetime
from typing import Any

from lanewright.operator import pods
from lanewright.operator.api import Api, ApiError
from lanewright.operator.names import Object

_LONGEST_MESSAGE = 1000  # an event's limit is 1,024
logger = logging.getLogger("lanewright")


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class Status:
    """A resource's status while it is being edited. Nothing reaches the cluster until `save`."""

    def __init__(self, api: Api, plural: str, resource: Object) -> None:
        self._api, self._plural, self._resource = api, plural, resource
        self._fields: Object = deepcopy(resource.get("status", {}))
        self._events: list[tuple[str, str, bool]] = []
        self["observedGeneration"] = resource["metadata"]["generation"]

    def __getitem__(self, name: str) -> Any:
        return self._fields.get(name)

    def __setitem__(self, name: str, value: Any) -> None:
        if value is None:
            self._fields.pop(name, None)
        else:
            self._fields[name] = value

    def condition(self, kind: str) -> Object:
        return pods.condition({"status": self._fields}, kind)

    def set(self, kind: str, holds: bool | None, reason: str, message: str) -> bool:
        """Set a condition, and return whether its status or reason changed."""
        old, status = self.condition(kind), "Unknown" if holds is None else str(holds)
        new = {"type": kind, "status": status, "reason": reason, "message": message[:_LONGEST_MESSAGE]}
        new |= {"lastTransitionTime": old["lastTransitionTime"] if old.get("status") == status else now()}
        self.unset(kind)
        self["conditions"] = sorted([*self["conditions"], new], key=lambda each: each["type"])
        return (old.get("status"), old.get("reason")) != (status, reason)

    def unset(self, kind: str) -> None:
        self["conditions"] = [each for each in self["conditions"] or () if each["type"] != kind]

    def event(self, reason: str, message: str, *, warning: bool = False) -> None:
        """Queue an event. It is posted after the status is saved, so that a retried write does not repeat it."""
        self._events.append((reason, message[:_LONGEST_MESSAGE], warning))

    def save(self) -> None:
        """Write the status and post the events. Fails with 409 if the resource has changed since it was read."""
        for condition in self["conditions"] or ():
            condition["observedGeneration"] = self["observedGeneration"]
        if self._fields != self._resource.get("status"):
            self._resource = self._api.put_status(self._plural, self._resource | {"status": self._fields})
        while self._events:
            self._post(*self._events.pop(0))

    def _post(self, reason: str, message: str, warning: bool) -> None:
        own, kind = self._resource["metadata"], self._resource["kind"]
        logger.info("%s %s/%s: %s: %r", kind, own["namespace"], own["name"], reason, message)
        about = {"apiVersion": self._resource["apiVersion"], "kind": kind}
        event = {
            "metadata": {"generateName": f"{own['name']}.", "namespace": own["namespace"]},
            "involvedObject": about | {key: own[key] for key in ("name", "namespace", "uid")},
            "type": "Warning" if warning else "Normal",
            "source": {"component": "lanewright"},
            **{"reason": reason, "message": message, "count": 1, "firstTimestamp": now(), "lastTimestamp": now()},
        }
        try:
            self._api.create("events", event)
        except ApiError as error:  # the status says the same
            logger.warning("cannot post an event: %s", error)
