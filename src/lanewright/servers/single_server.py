"""Boot twins of one lane, for commands that store no run."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from lanewright import paths
from lanewright.errors import LanewrightError
from lanewright.lane import Lane
from lanewright.progress import Progress
from lanewright.servers.device_lease import DeviceLease, lease_device
from lanewright.servers.launch.launch import Launch
from lanewright.servers.launch.prepare import check_lane, prepare_launch
from lanewright.servers.managed import ManagedServer


@dataclass
class SingleServer:
    """A prepared lane with its device. The logs are deleted afterwards, unless something went wrong."""

    launch: Launch
    lease: DeviceLease
    log_folder: Path
    progress: Progress
    keep_logs: bool = False

    @asynccontextmanager
    async def booted(self, variant: Launch | None = None) -> AsyncIterator[ManagedServer]:
        """Boot a twin of the lane, or of a variant of it."""
        role = "changed" if variant else "twin"
        server = ManagedServer(variant or self.launch, role, self.lease, self.log_folder, self.progress)
        try:
            await server.start()
            await server.read_context()
            yield server
        finally:
            await server.stop()


def prepared(lane: Lane, progress: Progress, beside: Launch | None = None) -> Launch:
    """Fetch what a lane needs, and warn of settings that are known to cause trouble."""
    check_lane(lane)
    launch = prepare_launch(lane, progress, beside=beside)
    for warning in launch.known_issues():
        progress.warn(warning)
    return launch


@contextmanager
def single_server(lane: Lane, progress: Progress) -> Iterator[SingleServer]:
    launch, logs = prepared(lane, progress), paths.private_folder("logs")
    with lease_device([lane], progress) as reserved, reserved.without_production(progress) as lease:
        single = SingleServer(launch, lease, Path(tempfile.mkdtemp(prefix="twin-", dir=logs)), progress)
        try:
            yield single
        except LanewrightError as error:
            single.keep_logs, error.what = True, launch.redactor.text(error.what)
            raise
        finally:
            if single.keep_logs and any(single.log_folder.iterdir()):
                progress.note(f"the twin's logs are in {single.log_folder}")
            else:
                shutil.rmtree(single.log_folder, ignore_errors=True)
