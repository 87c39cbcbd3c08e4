"""When a parked Canary is due: its trigger has a digest that it has not run for."""

from __future__ import annotations

import math
import time
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial

from lanewright.errors import LanewrightError
from lanewright.operator import allowance, images, twins
from lanewright.operator.api import Api
from lanewright.operator.launch import pod_launch
from lanewright.operator.names import Object, dig
from lanewright.operator.spec import CanarySpec, LaneSpec, Parked, parsed
from lanewright.operator.status import Status
from lanewright.operator.work import Key, Work, in_background


@dataclass
class _Look:
    image: str
    found: Future[str | None]
    ended: float = math.inf


class Shelf:
    def __init__(self, api: Api, work: Work) -> None:
        self._api, self._work = api, work
        self._looks: dict[Key, _Look] = {}

    def is_looking(self, key: Key) -> bool:
        return key in self._looks and not self._looks[key].found.done()

    def forget(self, key: Key) -> None:
        self._looks.pop(key, None)

    def is_due(self, key: Key, canary: Object, spec: CanarySpec, lane: Object | None, status: Status) -> bool:
        parked = spec.parked
        assert parked
        try:
            image_id = self._image_id(key, canary, parked, spec, lane)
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

    def _image_id(self, key: Key, canary: Object, parked: Parked, spec: CanarySpec, lane: Object | None) -> str | None:
        serving = dig(lane, "status", "serving")
        if not (lane and serving and parked.image):  # a Lane's changes wake its parked Canaries
            found: str | None = None if parked.image else dig(serving, "image_id")
            return found
        look = self._looks.get(key)
        if not self.is_looking(key) and not (look and look.image == parked.image and _age(look) < parked.every):
            own = parsed(LaneSpec, lane["spec"]).running(serving["settings"])
            allowance.check_image(own, parked.image, "parked.image")
            launch, node = pod_launch(own, spec.lane, parked.image), allowance.place(own, spec)[0]
            task = partial(twins.look_up, self._api.patient(), canary, own, launch, node)
            look = self._looks[key] = _Look(parked.image, Future())
            look.found = in_background(task, partial(self._ended, key, look))
        assert look
        if not look.found.done():
            return None
        self._work.add(key, parked.every - max(0, _age(look)))
        return look.found.result() if look.image == parked.image else None

    def _ended(self, key: Key, look: _Look) -> None:
        look.ended = time.monotonic()
        self._work.add(key)


def _age(look: _Look) -> float:
    return time.monotonic() - look.ended
