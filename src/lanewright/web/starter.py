"""Start psyches for the page. Each lives in its own process, so that none can slow or break the gateway."""

from __future__ import annotations

import asyncio
import os
import subprocess
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import Field

from lanewright.config.messages import suggestion
from lanewright.errors import LanewrightError
from lanewright.lane import Section
from lanewright.production import control
from lanewright.production.gateway.access import Keys
from lanewright.progress import Progress
from lanewright.psyche import runs
from lanewright.psyche.create import new_run
from lanewright.psyche.place import Place, check_place
from lanewright.psyche.record import open_record
from lanewright.redact import GATEWAY_KEY_VARIABLE

MAX_STARTED = 3  # at once; each may boot a small lane
SMALL = "a small local lane"


@dataclass(frozen=True)
class StartChoices:
    """The cast and the place that the page may use. Only the command line names files and URLs."""

    cast: Path | None = None
    place: Place | None = None


class StartRequest(Section):
    """A page's request to start a run."""

    epochs: Annotated[int, Field(ge=1, le=10**9)] | None = None
    pair: bool = False
    names: Annotated[list[str], Field(max_length=2)] = Field(default_factory=list)
    opening: str = ""
    lane: str = ""
    past: Annotated[str, Field(pattern=r"^[0-9a-f-]*$")] = ""
    share_archives: bool = False


class Starter:
    """Starts and resumes runs in worker processes, and stops them when the Observatory closes."""

    def __init__(self, choices: StartChoices, gateway_keys: Keys) -> None:
        self.choices, self._keys = choices, gateway_keys
        self._started: dict[subprocess.Popen[bytes], Path] = {}
        self._lock = threading.Lock()
        self._closed = False

    def places(self) -> dict[str, Place]:
        """List the places where a run may start, by label. The first is the default."""
        offered = {str(place.url or Path(str(place.lane)).name): place} if (place := self.choices.place) else {}
        served = control.live() or {"lanes": ()}
        others = {name: Place(lane=name, name=name) for name in served["lanes"] if name not in offered}
        return offered | others | {SMALL: Place()}

    def begin(self, asked: StartRequest) -> str:
        places = self.places()
        if (lane := asked.lane or next(iter(places))) not in places:
            raise LanewrightError(f"there is no lane {lane!r:.80} here", remedy=suggestion(lane, places))
        changes = {"names": asked.names, "opening": asked.opening.strip()}
        lives, seeds = 1 + asked.pair, [runs.find(asked.past).name] if asked.past else []
        with self._lock:
            self._refuse_if_full()
            folder = new_run(places[lane], self.choices.cast, Progress(), lives, seeds, asked.share_archives, **changes)
            self._spawn(folder, asked.epochs)
        return folder.name

    def resume(self, folder: Path) -> None:
        with self._lock:
            self._refuse_if_full()
            self._spawn(folder, None)

    def _refuse_if_full(self) -> None:
        self._started = {process: folder for process, folder in self._started.items() if process.poll() is None}
        if self._closed:
            raise LanewrightError("the Observatory is shutting down", remedy="use `lanewright psyche`")
        if len(self._started) >= MAX_STARTED:
            raise LanewrightError(f"{MAX_STARTED} runs from this page are living already", remedy="stop one")

    def _spawn(self, folder: Path, epochs: int | None) -> None:
        """Start a run's worker. It inherits the lock, so the run is never seen as stopped while it starts."""
        with open_record(folder) as run:
            place = Place(**run.fact("place"))
            check_place(place, run.cast, len(run.names))
            served = place.lane and not place.file
            key = next(iter(self._keys), None) if served else None
            env = os.environ | ({GATEWAY_KEY_VARIABLE: key} if key else {})
            with runs.held(run, epochs) as lock:
                command = [sys.executable, "-P", "-m", "lanewright.web.worker", str(folder)]
                quiet = subprocess.DEVNULL
                process = subprocess.Popen(
                    command, env=env, pass_fds=[lock], stdin=quiet, stdout=quiet, start_new_session=True
                )
        self._started[process] = folder
        threading.Thread(target=process.wait, daemon=True).start()  # or it would stay a zombie

    def stop_all(self) -> None:
        self._closed = True
        for process, folder in list(self._started.items()):
            if process.returncode is None:
                with suppress(OSError):
                    (folder / runs.STOP_FILE).touch()

    async def wait(self) -> None:
        def wait() -> None:
            with self._lock:  # one may have been starting
                self.stop_all()
                for process in self._started:
                    process.wait()

        await asyncio.to_thread(wait)
