"""Living a run in this process: reach its lane, follow a script, and end at a checkpoint when told to."""

from __future__ import annotations

import asyncio
import os
import signal
import threading
import warnings
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from lanewright.errors import LanewrightError
from lanewright.journal import JournalWarning
from lanewright.progress import Progress
from lanewright.psyche import live, models, runs
from lanewright.psyche.epochs import Living
from lanewright.psyche.home import Opener, prepared
from lanewright.psyche.life import Life, open_lives
from lanewright.psyche.link import Link
from lanewright.psyche.meter import Meter
from lanewright.psyche.place import Place
from lanewright.psyche.record import Run

Script = Callable[[Living], Awaitable[None]]

_LOOK_SECONDS = 0.02


class _Shown(Progress):
    """Keeps the warnings in the record, and until the first epoch the steps too, for a page that shows the run."""

    def __init__(self, run: Run, progress: Progress) -> None:
        self._run, self._progress = run, progress
        self._warnings: dict[str, str] = {}
        self._thread = threading.get_ident()  # a download reports from others, which may not use the record
        self._step = ""
        self.starting = True
        run.set(warnings={})

    def step(self, text: str) -> None:
        self._progress.step(text)
        if self.starting and text != self._step and threading.get_ident() == self._thread:
            self._step = text
            self._run.set(step=text)

    def note(self, text: str) -> None:
        self._progress.note(text)

    def warn(self, text: str) -> None:
        self.warn_of(text, text)

    def warn_of(self, subject: str, text: str) -> None:
        if self._warnings.get(subject) != text:
            self._warnings[subject] = text
            self._progress.warn(text)
            if threading.get_ident() == self._thread:
                self._run.set(warnings=self._warnings)


def conduct(run: Run, progress: Progress, script: Script | None = None) -> None:
    """For whoever holds the run. A Stop, from anywhere, arrives as Ctrl-C does, and neither is an error."""
    shown = _Shown(run, progress)
    script = script or (lambda living: living.until(run.fact("until_epoch")))
    try:
        with suppress(KeyboardInterrupt), _interrupted_by_stop(run), warnings.catch_warnings():
            warnings.simplefilter("always", JournalWarning)
            warnings.showwarning = lambda message, *_, **__: shown.warn(str(message))
            with open_lives(run) as lives:
                opener = prepared(Place(**run.fact("place")), run.cast, len(lives), run.folder, shown)
                asyncio.run(_live(run, lives, opener, script, shown))
    except LanewrightError as error:
        run.set(living=False, cause=str(error))
        raise
    except Exception as error:
        run.set(living=False, cause=error.strerror if isinstance(error, OSError) else f"a bug ({type(error).__name__})")
        raise
    run.set(living=False)


@contextmanager
def _interrupted_by_stop(run: Run) -> Iterator[None]:
    """A thread watches, because a download does not yield to an event loop."""
    ended = threading.Event()

    def watch() -> None:
        while not ended.wait(_LOOK_SECONDS):
            if (run.folder / runs.STOP_FILE).exists():
                os.kill(os.getpid(), signal.SIGTERM)
                return

    def interrupt(*_: object) -> None:
        if not ended.is_set():
            ended.set()
            (run.folder / runs.STOP_FILE).touch()
            handler = signal.getsignal(signal.SIGINT)  # asyncio's, while it runs
            (handler if callable(handler) else signal.default_int_handler)(signal.SIGINT, None)

    before = signal.signal(signal.SIGTERM, interrupt)
    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        ended.set()
        watcher.join()
        signal.signal(signal.SIGTERM, before)


async def _live(run: Run, lives: Sequence[Life], opener: Opener, script: Script, shown: _Shown) -> None:
    async with opener() as home:
        fields = await models.request_fields(home.target.client, run.cast)
        meter = Meter(home, len(lives) * len(run.cast.minds), shown.warn_of)
        await meter.find_gauge()
        living = Living(run, lives, Link(home, fields, meter, shown), shown)
        shown.starting = False
        run.set(step=None, kv_usage_source=meter.kv_source)
        aside = [asyncio.create_task(each) for each in (meter.watch(), live.publish(living.views, run.folder))]
        try:
            await script(living)
            run.set(living=False)
        except asyncio.CancelledError:
            run.set(living=False)  # the lives have ended, though an engine may take longer to
            raise
        finally:
            for task in aside:
                task.cancel()
            await asyncio.gather(*aside, return_exceptions=True)
