"""The device that twins run on: who else is using it, and how much room it has."""

from __future__ import annotations

import os
import platform
import re
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from lanewright.errors import LanewrightError
from lanewright.lane import Lane
from lanewright.progress import Progress
from lanewright.servers.containers.client import Docker
from lanewright.servers.containers.docker_run import variables_of
from lanewright.servers.containers.gpus import named_gpus, sees_every_card
from lanewright.servers.gpus import MIB, all_gpus
from lanewright.servers.gpus import Gpu as Gpu
from lanewright.servers.launch import launcher
from lanewright.servers.launch.invocation import docker_run_of

_RELEASE_SECONDS = 120


@dataclass(frozen=True)
class Device:
    """Some GPUs; or, with none, a host's CPU."""

    host: str | None
    gpus: tuple[str, ...]
    unseen: bool = False  # a container is given GPUs that cannot be read from here

    @property
    def label(self) -> str:
        place = (
            f"GPU {','.join(self.gpus)}"
            if self.gpus
            else "an unknown device"
            if self.host or self.unseen
            else "the CPU"
        )
        return f"{place} on {self.host}" if self.host else place

    def survey(self) -> list[Gpu]:
        return [gpu for gpu in all_gpus(self.host) if gpu.number in self.gpus] if self.gpus else []

    def free(self) -> list[int]:
        """Free bytes on each part of the device; nothing where that cannot be read."""
        if self.gpus:
            return [gpu.total - gpu.used for gpu in self.survey()]
        return [] if self.host or self.unseen else [psutil.virtual_memory().available]

    def hardware(self) -> str | None:
        """Describe the device well enough to tell whether two timings came from the same kind."""
        if self.host or self.unseen:
            return ", ".join(gpu.name for gpu in self.survey()) or None
        return local_hardware(self.survey())


def local_hardware(gpus: Sequence[Gpu] | None = None) -> str | None:
    """Describe this machine's CPU, with these GPUs or else all. None if a server could be on either of two kinds."""
    if gpus is None:
        try:
            gpus = all_gpus(None)
        except LanewrightError:
            return None
        if len({gpu.name for gpu in gpus}) > 1:
            return None
    cpu = platform.machine()
    with suppress(OSError):  # "AMD EPYC" alone is the name of several generations
        fields = re.findall(r"(?m)^(?:cpu family|model|model name)\s*: (.+)", Path("/proc/cpuinfo").read_text())
        cpu = " ".join(reversed(fields[:3])) or cpu
    return ", ".join([f"{os.cpu_count()} × {cpu}", *(gpu.name for gpu in gpus)])


def find_device(lanes: Sequence[Lane], progress: Progress) -> Device:
    """Return the device that holds every GPU which any of these lanes can reach."""
    lane = lanes[0]
    settings = lane.twin
    if settings.device == "cpu":
        return Device(settings.host, ())
    try:
        gpus = all_gpus(settings.host)
    except LanewrightError as error:
        if not settings.share_device:
            raise error.at(lane.where("twin", "device")) from None
        return Device(settings.host, ())
    partitioned = "MIG-" in lane.env.get("CUDA_VISIBLE_DEVICES", os.environ.get("CUDA_VISIBLE_DEVICES", ""))
    unseen = not gpus and any(_asks_for_nvidia(each) for each in lanes)
    if partitioned or unseen or (not gpus and (settings.host or settings.device != "auto")):
        progress.warn("this device cannot be read, so whether something else is using it is unknown")
    if settings.device == "auto":
        reachable = {gpu.number for each in lanes for gpu in _reachable(each, gpus)}
        return Device(settings.host, tuple(gpu.number for gpu in gpus if gpu.number in reachable), unseen)
    numbers = tuple(dict.fromkeys(settings.device.split(",")))
    if gpus and (missing := set(numbers) - {gpu.number for gpu in gpus}):
        raise LanewrightError(
            f"there is no GPU {min(missing)}",
            where=lane.where("twin", "device"),
            remedy=f"choose from {', '.join(gpu.number for gpu in gpus)}",
        )
    return Device(settings.host, numbers)


def _asks_for_nvidia(lane: Lane) -> bool:
    run = docker_run_of(lane)
    return run is not None and named_gpus(run, lane.env) != [] and not sees_every_card(run)


def _reachable(lane: Lane, gpus: list[Gpu]) -> list[Gpu]:
    """Return the cards that the lane's engine can use, when twin.device leaves that to the lane."""
    run = docker_run_of(lane) if gpus else None
    if run is None:
        if launcher.starts_container(lane):  # how it numbers its cards is unknown
            return gpus
        return _visible(gpus, lane.env if lane.twin.host else {**os.environ, **lane.env})
    names = named_gpus(run, lane.env)
    if names == [] and not Docker(lane, run).gives_gpus_unasked():
        return []
    given = [gpu for gpu in gpus if any(gpu.is_named(name) for name in names)] if names else gpus
    passed = {name: value for name, value in lane.env.items() if not launcher.drops(lane, name)}
    return _visible(given or gpus, passed | variables_of(run.options))


def _visible(gpus: list[Gpu], env: Mapping[str, str]) -> list[Gpu]:
    """The variable counts among the cards that its process is shown."""
    visible = env.get("CUDA_VISIBLE_DEVICES" if any(gpu.uuid for gpu in gpus) else "HIP_VISIBLE_DEVICES")
    if visible is None:
        return gpus
    names = [name.strip() for name in visible.split(",")]
    return [gpu for at, gpu in enumerate(gpus) if any(replace(gpu, number=str(at)).is_named(name) for name in names)]


def refuse_if_busy(device: Device, lane: Lane, progress: Progress) -> None:
    if device.unseen and not (lane.twin.production or lane.twin.share_device):
        raise LanewrightError(
            "the container is given a GPU, and there is no nvidia-smi to say whether production is using it",
            where=lane.where("build"),
            remedy="put nvidia-smi on the PATH, or set twin.production, twin.share_device: true or twin.device: cpu",
        )
    if not device.gpus and not device.host and (load := psutil.cpu_percent(0.1)) > 40:
        progress.warn(f"other work is using {load:.0f}% of the CPU, which makes timings noisy")
    # Production may hold its memory for a while after its stop command returns.
    deadline = time.monotonic() + (_RELEASE_SECONDS if lane.twin.production else 0)
    while not lane.twin.share_device and (busy := [gpu for gpu in device.survey() if gpu.busy]):
        if time.monotonic() >= deadline:
            gpu = busy[0]
            raise LanewrightError(
                f"GPU {gpu.number} ({gpu.name}) is in use by {', '.join(gpu.users) or 'something else'}, "
                f"with {gpu.used // MIB:,} of {gpu.total // MIB:,} MiB taken",
                where=lane.where("twin", "device"),
                remedy="choose a free twin.device, give twin.production commands that stop and start it, "
                "or set twin.share_device: true",
            )
        progress.step(f"waiting for production to leave GPU {busy[0].number}")
        time.sleep(1)
