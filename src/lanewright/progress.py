"""Report the progress of long work to its caller."""

from __future__ import annotations

import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

from lanewright.files import lock
from lanewright.tasks import in_background


class Progress:
    """Receives progress messages. This base class discards them; the command line's subclasses print them."""

    def step(self, text: str) -> None:
        """Say what is happening now. The next step replaces it."""

    def note(self, text: str) -> None:
        """Report a decision or a result that should stay on the screen."""

    def warn(self, text: str) -> None:
        """Report something that the user should act on."""


@asynccontextmanager
async def ticking(progress: Progress, text: str) -> AsyncIterator[None]:
    """Count the seconds of one long wait."""
    import asyncio  # slow to import, and --help needs this module

    async def tick(started: float) -> None:
        while True:
            progress.step(f"{text}: {time.monotonic() - started:.0f} s")
            await asyncio.sleep(1)

    with in_background(tick(time.monotonic())):
        yield


@contextmanager
def one_at_a_time(target: Path, progress: Progress) -> Iterator[None]:
    """Keep two commands from building the same cache entry, and say so while waiting."""
    target.parent.mkdir(parents=True, exist_ok=True)
    waiting = f"waiting for another command that is preparing {target.name}"
    with lock(target.with_name(f"{target.name}.lock"), on_wait=lambda: progress.step(waiting)):
        yield


class QuietProgress(Progress):
    """Shows the notes of one run of a search as passing steps, so that the search's own lines stay readable."""

    def __init__(self, progress: Progress, label: str) -> None:
        self._progress, self._label = progress, label

    def step(self, text: str) -> None:
        self._progress.step(f"{self._label}: {text}")

    note = step

    def warn(self, text: str) -> None:
        self._progress.warn(text)
