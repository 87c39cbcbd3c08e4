"""How long work tells its caller what it is doing."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout


class Progress:
    """Says nothing; the command line overrides each method."""

    def step(self, text: str) -> None:
        """What is happening now. The next step replaces it."""

    def note(self, text: str) -> None:
        """Something decided or finished, worth leaving on the screen."""

    def warn(self, text: str) -> None:
        """Something that the user should act on."""


@contextmanager
def one_at_a_time(target: Path, progress: Progress) -> Iterator[None]:
    """Keep two commands from building the same cache entry, and say so while waiting."""
    target.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(target.with_name(f"{target.name}.lock"))
    try:
        lock.acquire(timeout=0)
    except Timeout:
        progress.step(f"waiting for another command that is preparing {target.name}")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
