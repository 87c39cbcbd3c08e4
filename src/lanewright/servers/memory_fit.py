"""Measure the memory that an engine takes, and decide whether another fits beside it.

Sizes are lists of bytes, one for each GPU of the device or one for the host's memory. An empty list means unknown.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from lanewright.servers.devices import Device
from lanewright.servers.launch.launch import Launch
from lanewright.servers.processes.base import Process
from lanewright.servers.processes.detached import DetachedProcess

MARGIN = 1.25  # buffers grow with the length of a prompt
# For an engine that has not booted yet. It is wide, because an engine short of memory may silently offload layers.
UNMEASURED_MARGIN = 4


def memory_taken(
    device: Device, free_before: Sequence[int], launch: Launch, process: Process | DetachedProcess
) -> list[int]:
    """Return the size of an engine that has just booted. `free_before` is `device.free()` from before its boot."""
    fall = [max(0, before - after) for before, after in zip(free_before, device.free(), strict=False)]
    if device.gpus or not fall:
        return fall
    # Mapped weights count as available memory, though they must be resident. A container's are not in our processes.
    return [max(process.memory(), fall[0] if launch.lane.runs_elsewhere else 0)]


def estimated_size(launch: Launch, like: Launch, measured: Sequence[int]) -> list[float]:
    """Scale the measured size of the engine `like` up to the model of `launch`, if that model is larger."""
    known = launch.model.size and like.model.size
    growth = max(1, launch.model.size / like.model.size) if known else 1
    return [size * growth for size in measured]


def fits(device: Device, size: Sequence[float], margin: float = MARGIN) -> bool:
    """Return whether an engine of this size fits in what is free now. An unknown size does not."""
    free = device.free()
    known = any(size) and len(free) == len(size)
    return known and all(room >= part * margin for room, part in zip(free, size, strict=True))


def can_stop_separately(launches: Iterable[Launch]) -> bool:
    """Return False if a launcher's stop command names no port, so that it might end the other engine too."""
    launchers = [launch.lane.build.launcher for launch in launches]
    return all("{port}" in launcher.stop for launcher in launchers if launcher)
