"""One twin of a lane, for commands that compare nothing."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from lanewright import paths
from lanewright.compare.stage import Stage, reserved_stage
from lanewright.compare.twins import Twins
from lanewright.engines.evidence import Evidence
from lanewright.errors import LanewrightError
from lanewright.lane import Lane
from lanewright.progress import Progress
from lanewright.servers.launch.launch import Launch
from lanewright.servers.launch.prepare import check_lane, prepare_launch


@dataclass
class Solo:
    launch: Launch
    stage: Stage
    folder: Path
    progress: Progress
    keep_logs: bool = False

    @asynccontextmanager
    async def twins(self, launch: Launch | None = None) -> AsyncIterator[Twins]:
        """With a booted twin of the lane, or of a variation on it."""
        folder = self.folder / "changed" if launch else self.folder
        folder.mkdir(exist_ok=True)
        launch = launch or self.launch
        twins = Twins({"twin": launch}, self.stage.device, folder, self.stage.hold, self.progress)
        try:
            async with twins.using("twin") as target:
                facts = await launch.engine.gather(target.client, {}, (), self.progress)
            evidence = Evidence(launch.knobs, twins.log("twin").without(launch.engine.echo), facts)
            twins.contexts["twin"] = launch.engine.capacity(evidence).context
            yield twins
        finally:
            await twins.close()


@contextmanager
def solo(lane: Lane, progress: Progress) -> Iterator[Solo]:
    """No run is stored, so the twin's logs are kept in a folder if something went wrong."""
    check_lane(lane)
    launch = prepare_launch(lane, progress)
    for hazard in launch.hazards():
        progress.warn(hazard)
    logs = paths.private_folder("logs")
    with reserved_stage([lane], progress) as reserved, reserved.cleared(progress) as stage:
        held = Solo(launch, stage, Path(tempfile.mkdtemp(prefix="twin-", dir=logs)), progress)
        try:
            yield held
        except LanewrightError as error:
            held.keep_logs, error.what = True, launch.redactor.text(error.what)
            raise
        finally:
            if held.keep_logs and any(held.folder.iterdir()):
                progress.note(f"the twin's logs are in {held.folder}")
            else:
                shutil.rmtree(held.folder, ignore_errors=True)
