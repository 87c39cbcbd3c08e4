"""The canary's runtime in a cluster: a twin is a pod that its Canary owns."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lanewright.errors import LanewrightError
from lanewright.operator import images, objects, pods
from lanewright.operator.api import Api, ApiError
from lanewright.operator.launch import PodLaunch
from lanewright.operator.names import Object, dig, is_ending
from lanewright.operator.pods import GracePeriod, Trouble
from lanewright.operator.spec import LaneSpec
from lanewright.servers.devices import Device
from lanewright.servers.gpus import Gpu
from lanewright.servers.launch.launch import Launch
from lanewright.servers.processes.base import Ending, Process

_LEAVING_SECONDS = 120


class StuckError(LanewrightError):
    """A twin's pod cannot start."""

    def __init__(self, trouble: Trouble) -> None:
        super().__init__(trouble.message)
        self.reason = trouble.reason


@dataclass(frozen=True)
class NodeDevice(Device):
    """The scheduler knows what is free on it, and the operator does not."""

    @property
    def label(self) -> str:
        return f"{'the GPU' if self.gpus else 'the CPU'} of {self.host or 'one node'}"

    def survey(self) -> list[Gpu]:
        return []

    def hardware(self) -> None:
        return None

    def free(self) -> list[int]:
        return []


class TwinPod:
    """A twin's pod, seen as a process with a log."""

    def __init__(self, api: Api, pod: Object, log: Path) -> None:
        self._api, self.pod, self._log = api, pod, log
        self._stopped, self._rotated, self._newest = False, "", ""
        log.touch()

    def refresh(self) -> Object:
        self.pod = _as_it_is(self._api, self.pod)
        return self.pod

    @property
    def alive(self) -> bool:
        """An engine that Kubernetes has started again is not the one that was proven."""
        return pods.death(self.refresh()) is None

    @property
    def log(self) -> Path:
        if not self._stopped:
            self._copy_log()
        return self._log

    def _copy_log(self) -> None:
        """A kubelet starts a new file at 10 MiB, and serves only that. The proofs are in the first, so it is kept."""
        text = pods.steady_log(self._api, self.refresh(), self.refresh)
        if not text.startswith(self._newest):
            self._rotated += self._newest
        self._newest = text
        self._log.write_text(self._rotated + text, encoding="utf-8")

    def memory(self) -> int:
        return 0

    def cpu_seconds(self) -> float:
        return 0

    def stop(self) -> Ending:
        with suppress(LanewrightError):
            self._copy_log()
        self._stopped = True
        remove(self._api, self.pod)
        return Ending(dig(pods.death(self.pod), "exitCode"), None)


def remove(api: Api, pod: Object) -> None:
    """Delete a pod, and wait until it has left its device."""
    own, started = pod["metadata"], time.monotonic()
    api.delete("pods", pod)
    while api.find("pods", own["namespace"], own["name"]):
        if (waited := time.monotonic() - started) > _LEAVING_SECONDS:
            raise StuckError(Trouble("PodLost", f"pod {own['name']} does not end; check its node"))
        time.sleep(_pause(waited))


def _pause(waited: float) -> float:
    return min(2, 0.05 + waited / 20)


def _create(api: Api, pod: Object) -> Object:
    try:
        return api.create("pods", pod)
    except ApiError as error:
        if error.status != 409:  # the answer to an earlier try was lost
            raise
        return pod


def _as_it_is(api: Api, pod: Object) -> Object:
    """Losing a pod says nothing of its engine, so it is an error and not a verdict."""
    own = pod["metadata"]
    found = api.find("pods", own["namespace"], own["name"])
    if found is None or is_ending(found):
        raise StuckError(Trouble("PodLost", f"pod {own['name']} was deleted or evicted"))
    if (trouble := pods.obstacle(found)) and trouble.final:
        raise StuckError(trouble)
    return found


async def _until(api: Api, pod: Object, spec: LaneSpec, reached: Callable[[Object], object]) -> Object:
    started, patience = time.monotonic(), GracePeriod()
    while not reached(pod := _as_it_is(api, pod)):
        waited, trouble = time.monotonic() - started, pods.obstacle(pod)
        if patience.spent(trouble, spec.stuck_timeout) or waited > spec.twin.boot_timeout:
            message = f"pod {pod['metadata']['name']} did not start within twin.boot_timeout; see `kubectl get events`"
            raise StuckError(trouble or Trouble("BootTimeout", message))
        await asyncio.sleep(_pause(waited))
    return pod


class Pods:
    """Every boot goes to the node of the first, and gets the digest that its side first had."""

    def __init__(
        self, api: Api, canary: Object, spec: LaneSpec, sides: dict[str, PodLaunch], node: str | None, device: str
    ) -> None:
        self._api, self._canary, self._spec, self._sides, self._device = api.with_retries(), canary, spec, sides, device
        self.node = node
        self.image_ids: dict[str, str | None] = {}
        self._task: asyncio.Task[Any] | None = None
        self._cancelled = False

    def cancel(self) -> None:
        """Cancel the run. It is called from another thread."""
        if not self._cancelled:
            self._cancelled = True
            with suppress(RuntimeError):  # its loop has ended
                if self._task:
                    self._task.get_loop().call_soon_threadsafe(self._task.cancel)

    async def start(self, launch: Launch, log: Path) -> tuple[Process, str]:
        self._task = asyncio.current_task()
        if self._cancelled:
            raise asyncio.CancelledError
        side, own = next((side, each) for side, each in self._sides.items() if each is launch)
        own = replace(own, build=replace(own.build, label=images.pinned(own.build.label, self.image_ids.get(side))))
        made = _create(self._api, objects.twin(self._canary, side, self._spec, own, self.node, self._device))
        try:
            pod = await _until(self._api, made, self._spec, pods.has_started)
        except BaseException:
            self._api.delete("pods", made)
            raise
        self.node = pod["spec"]["nodeName"]
        self.image_ids.setdefault(side, pods.image_id(pod))
        return TwinPod(self._api, pod, log), pods.url(pod)


def look_up(api: Api, canary: Object, spec: LaneSpec, launch: PodLaunch, node: str | None) -> str | None:
    """Return a tag's digest. A node pulls it, so the operator needs no registry address or password."""
    made = _create(api, objects.digest_lookup_pod(canary, spec, launch, node))
    try:
        return pods.image_id(asyncio.run(_until(api, made, spec, pods.image_id)))
    finally:
        api.delete("pods", made)
