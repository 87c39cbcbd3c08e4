"""The device, held for twins: reserved, and with production out of the way."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from lanewright.lane import Lane
from lanewright.progress import Progress
from lanewright.redact import inherited_env
from lanewright.servers.devices import Device, find_device, refuse_if_busy, reserved
from lanewright.servers.launch.invocation import for_client
from lanewright.servers.launch.launch import lane_redactor
from lanewright.servers.processes.local import production_window


@dataclass(frozen=True)
class Stage:
    lanes: Sequence[Lane]  # the first says where twins go
    device: Device
    hold: tuple[int, ...]  # what each twin's keeper must keep open
    clear: bool = False

    @contextmanager
    def cleared(self, progress: Progress, *locks: int) -> Iterator[Stage]:
        """Production is stopped by the outermost call, so a series of canaries stops it once."""
        lane, hold = self.lanes[0], (*self.hold, *locks)
        if self.clear:
            yield Stage(self.lanes, self.device, hold, clear=True)
            return
        # A container's variables would change what `docker compose` fills in, and where it is found.
        env = inherited_env() | ({} if lane.build.container else for_client(lane, lane.env))
        with production_window(lane, env, lane_redactor(*self.lanes), hold, progress) as hold:
            if lane.twin.production:
                refuse_if_busy(self.device, lane, progress)
            yield Stage(self.lanes, self.device, hold, clear=True)


@contextmanager
def reserved_stage(lanes: Sequence[Lane], progress: Progress) -> Iterator[Stage]:
    device = find_device(lanes, progress)
    with reserved(device, progress) as locks:
        if not lanes[0].twin.production:
            refuse_if_busy(device, lanes[0], progress)
        yield Stage(lanes, device, tuple(locks))
