"""Whether both twins fit on the device at once."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from lanewright.servers.devices import Device
from lanewright.servers.launch.launch import Launch
from lanewright.servers.processes.base import Process

_UNSEEN_MARGIN = 4  # a candidate that has not booted yet may be this much larger than the baseline
_SEEN_MARGIN = 1.25  # buffers grow at depth


@dataclass
class Room:
    device: Device
    launches: Sequence[Launch]  # the baseline's first
    schedule: str
    _baseline_size: list[int] = field(default_factory=list)

    def weigh_baseline(self, free_before: Sequence[int], process: Process) -> None:
        if not self._baseline_size:
            taken = [max(0, before - after) for before, after in zip(free_before, self.device.free(), strict=False)]
            # Mapped weights count as available memory, though a twin needs them resident.
            self._baseline_size = taken if self.device.gpus else [max(size, process.memory()) for size in taken]

    def candidate_plainly_fits(self) -> bool:
        """Beside the baseline, before its own size is known. A crowded engine quietly takes less."""
        sizes = [launch.model.size for launch in self.launches]
        return self._is_free(_UNSEEN_MARGIN * max(1, sizes[1] / sizes[0] if all(sizes) else 1))

    def baseline_fits(self) -> bool:
        """Beside a candidate that is up."""
        return self._is_free(_SEEN_MARGIN)

    def _is_free(self, baselines: float) -> bool:
        if self.schedule != "auto":
            return self.schedule == "together"
        launchers = [launch.lane.build.launcher for launch in self.launches]
        if all(launcher and "{port}" not in launcher.stop for launcher in launchers):
            return False  # such a stop command cannot tell two twins apart
        free = self.device.free()
        if not any(self._baseline_size) or len(free) != len(self._baseline_size):
            return False
        return all(room >= size * baselines for room, size in zip(free, self._baseline_size, strict=True))
