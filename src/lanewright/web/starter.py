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
from lanewright.psyche.budget import short_budget, smallest_budget
from lanewright.psyche.cast import USUAL_BUDGET, Cast, read_cast
from lanewright.psyche.create import new_run
from lanewright.psyche.place import Place, check_usable
from lanewright.psyche.record import PsycheRun, open_record
from lanewright.redact import GATEWAY_KEY_VARIABLE
from lanewright.store.runs import Record
from lanewright.web.wording import for_page

MAX_STARTED = 3  # at once; each may boot a small lane
SMALL = "a small local lane"


@dataclass(frozen=True)
class StartChoices:
    """The cast and the place that the page may use. Only the command line names files and URLs."""

    cast: Path | None = None
    place: Place | None = None


class ResumeRequest(Section):
    """A page's request to go on with a run."""

    epochs: Annotated[int, Field(ge=1, le=10**9)] | None = None


class StartRequest(ResumeRequest):
    """A page's request to start a run."""

    short_memory: bool = False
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

    def offer(self) -> Record:
        """Return what the page's form needs: the cast's defaults, and each place with why it cannot be used."""
        cast, names = read_cast(self.choices.cast)
        smallest = self._smallest(cast)

        def problem(place: Place) -> str | None:
            try:
                check_usable(place, smallest, 1)
            except LanewrightError as error:
                return for_page("; ".join(filter(None, (error.what, error.remedy))))
            return None

        lanes = [{"name": name, "problem": problem(place)} for name, place in self.places().items()]
        return {"lanes": lanes, "names": names[:2], "opening": cast.opening, "memory_can_be_short": smallest != cast}

    def _smallest(self, cast: Cast) -> Cast:
        """Return the cast as far as it can be shrunk to fit a lane. A budget that its file sets stays."""
        return read_cast(self.choices.cast, min(USUAL_BUDGET, smallest_budget(cast)))[0]

    def begin(self, asked: StartRequest) -> str:
        places = self.places()
        if (lane := asked.lane or next(iter(places))) not in places:
            raise LanewrightError(f"there is no lane {lane!r:.80} here", remedy=suggestion(lane, places))
        place, lives, opening = places[lane], 1 + asked.pair, asked.opening.strip()
        cast, _ = read_cast(self.choices.cast)
        check_usable(place, self._smallest(cast), lives)
        seeds = [runs.find(asked.past).name] if asked.past else []
        budget = short_budget(cast) if asked.short_memory else USUAL_BUDGET
        changes = {"names": asked.names, "opening": opening}
        with self._lock:
            self._refuse_if_full()
            folder = new_run(
                place, self.choices.cast, Progress(), lives, seeds, asked.share_archives, budget, **changes
            )
            with open_record(folder) as run:
                if seeds and opening:  # a life with a past has had its opening, so it meets this one as an event
                    run.inject(opening, None, None)
                self._spawn(run, asked.epochs)
        return folder.name

    def resume(self, run: PsycheRun, epochs: int | None) -> None:
        check_usable(Place(**run.fact("place")), run.cast, len(run.names))
        with self._lock:
            self._refuse_if_full()
            self._spawn(run, epochs)

    def _refuse_if_full(self) -> None:
        self._started = {process: folder for process, folder in self._started.items() if process.poll() is None}
        if self._closed:
            raise LanewrightError("the Observatory is shutting down")
        if len(self._started) >= MAX_STARTED:
            raise LanewrightError(f"{MAX_STARTED} runs from this page are running already", remedy="stop one")

    def _spawn(self, run: PsycheRun, epochs: int | None) -> None:
        """Start a run's worker. It inherits the lock, so the run is never seen as stopped while it starts."""
        place = Place(**run.fact("place"))
        served = place.lane and not place.file
        key = next(iter(self._keys), None) if served else None
        env = os.environ | ({GATEWAY_KEY_VARIABLE: key} if key else {})
        with runs.held(run, epochs) as lock:
            command = [sys.executable, "-P", "-m", "lanewright.web.worker", str(run.folder)]
            quiet = subprocess.DEVNULL
            process = subprocess.Popen(
                command, env=env, pass_fds=[lock], stdin=quiet, stdout=quiet, start_new_session=True
            )
        self._started[process] = run.folder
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
