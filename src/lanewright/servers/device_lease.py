"""Reserve a device for twins, and keep production off it meanwhile."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

from lanewright import paths
from lanewright.files import lock
from lanewright.lane import Lane
from lanewright.progress import Progress
from lanewright.redact import inherited_env
from lanewright.servers.devices import Device, find_device, refuse_if_busy
from lanewright.servers.launch.invocation import for_client
from lanewright.servers.launch.launch import lane_redactor
from lanewright.servers.processes.local import production_window


@dataclass(frozen=True)
class DeviceLease:
    """A device that no other comparison of this user's may use."""

    device: Device
    held: tuple[int, ...] = ()  # descriptors that each twin's watchdog must keep open
    lanes: Sequence[Lane] = ()  # whose production may still be on the device; the first has the commands that stop it

    @contextmanager
    def without_production(self, progress: Progress, *locks: int) -> Iterator[DeviceLease]:
        """Stop production if the lane says how. Only the outermost call does, so a series of runs stops it once."""
        held = (*self.held, *locks)
        if not self.lanes:
            yield replace(self, held=held)
            return
        lane = self.lanes[0]
        # A container's variables would change what `docker compose` fills in, and where it is found.
        env = inherited_env() | ({} if lane.build.container else for_client(lane, lane.env))
        with production_window(lane, env, lane_redactor(*self.lanes), held, progress) as held:
            if lane.twin.production:
                refuse_if_busy(self.device, lane, progress)
            yield DeviceLease(self.device, held)


@contextmanager
def lease_device(lanes: Sequence[Lane], progress: Progress) -> Iterator[DeviceLease]:
    """Reserve every device that these lanes can reach, queueing behind this user's other runs."""
    if not lanes:
        yield DeviceLease(Device(None, ()))
        return
    device, folder = find_device(lanes, progress), paths.cache() / "devices"
    folder.mkdir(parents=True, exist_ok=True)

    def say_waiting() -> None:
        progress.note(waiting := f"waiting for another canary to leave {device.label}")
        progress.step(waiting)  # which a run that has already begun shows in the Observatory

    with ExitStack() as stack:
        files = (folder / f"{device.host or 'local'}-{part}.lock" for part in sorted(device.gpus) or ["cpu"])
        held = tuple(stack.enter_context(lock(file, on_wait=say_waiting)) for file in files)
        if not lanes[0].twin.production:
            refuse_if_busy(device, lanes[0], progress)
        yield DeviceLease(device, held, lanes)
