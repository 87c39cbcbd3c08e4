"""Decide when a parked Canary runs again: when the image that it watches has a new digest."""

from __future__ import annotations

import math
import time
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial

from lanewright.errors import LanewrightError
from lanewright.operator import images, policy, twins
from lanewright.operator.api import Api
from lanewright.operator.launch import pod_launch
from lanewright.operator.names import Object, dig
from lanewright.operator.spec import CanarySpec, LaneSpec, parsed
from lanewright.operator.status import Status
from lanewright.operator.work import Key, WorkQueue, in_background


@dataclass
class _Lookup:
    image: str
    found: Future[str | None]
    ended: float = math.inf


class TriggerWatcher:
    """Looks up the digests that parked Canaries watch, in the background."""

    def __init__(self, api: Api, work: WorkQueue) -> None:
        self._api, self._work = api, work
        self._lookups: dict[Key, _Lookup] = {}

    def is_looking_up(self, key: Key) -> bool:
        return key in self._lookups and not self._lookups[key].found.done()

    def forget(self, key: Key) -> None:
        self._lookups.pop(key, None)

    def is_due(self, key: Key, canary: Object, spec: CanarySpec, lane: Object | None, status: Status) -> bool:
        parked = spec.parked
        assert parked
        try:
            image_id = self._image_id(key, canary, spec, lane)
        except LanewrightError as error:
            if status.set("Parked", True, "TriggerUnknown", f"its trigger cannot be read: {error}"):
                status.event("TriggerUnknown", str(error), warning=True)
            return False
        watched, digest = parked.image or "the Lane's image", images.digest(image_id)
        if digest or not status.condition("Parked"):
            status.set("Parked", True, "Watching", f"until {watched} has another digest: {parked.reason}")
        if not digest:
            return False
        ran = dig(status["run"], "candidate" if parked.image else "baseline", "build", "digest")
        known = status["trigger"] if dig(status["trigger"], "image") == parked.image else None
        status["trigger"] = {"digest": digest} | ({"image": parked.image} if parked.image else {})
        if (dig(known, "digest") or ran or digest) == digest:
            return False
        status["retrial"] = images.pinned(parked.image, image_id) if parked.image else None
        status.event("Due", f"{watched} is now {digest}, so it runs again")
        return True

    def _image_id(self, key: Key, canary: Object, spec: CanarySpec, lane: Object | None) -> str | None:
        parked, serving = spec.parked, dig(lane, "status", "serving")
        if not (lane and serving and parked):
            return None
        if not parked.image:  # a Lane's changes wake its parked Canaries
            return dig(serving, "image_id") or None
        lookup = self._lookups.get(key)
        is_fresh = lookup and lookup.image == parked.image and _age(lookup) < parked.every
        if not (is_fresh or self.is_looking_up(key)):
            own = parsed(LaneSpec, lane["spec"]).running(serving["settings"])
            policy.check_image(own, parked.image, "parked.image")
            launch, node = pod_launch(own, spec.lane, parked.image), policy.place(own, spec)[0]
            task = partial(twins.look_up, self._api.with_retries(), canary, own, launch, node)
            lookup = self._lookups[key] = _Lookup(parked.image, Future())
            lookup.found = in_background(task, partial(self._ended, key, lookup))
        assert lookup
        if not lookup.found.done():
            return None
        self._work.add(key, parked.every - max(0, _age(lookup)))
        return lookup.found.result() if lookup.image == parked.image else None

    def _ended(self, key: Key, lookup: _Lookup) -> None:
        lookup.ended = time.monotonic()
        self._work.add(key)


def _age(lookup: _Lookup) -> float:
    return time.monotonic() - lookup.ended
