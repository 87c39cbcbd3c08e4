"""Schedule the reconciling of resources, and run long work in the background."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import NamedTuple, TypeVar

from lanewright.errors import LanewrightError

Result = TypeVar("Result")
_FIRST_RETRY, _LAST_RETRY = 0.1, 10
logger = logging.getLogger("lanewright")


class Key(NamedTuple):
    """Identifies one resource in the cluster."""

    plural: str
    namespace: str
    name: str


class WorkQueue:
    """The keys that are due. A key added many times is handled once, and never by two threads at a time."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._due: dict[Key, float] = {}
        self._busy: set[Key] = set()
        self._failures: dict[Key, int] = {}

    def add(self, key: Key, delay: float = 0) -> None:
        when = time.monotonic() + delay
        with self._changed:
            if when < self._due.get(key, float("inf")):
                self._due[key] = when
                self._changed.notify()

    def start(self, handle: Callable[[Key], float | None], threads: int) -> None:
        """Start the worker threads. `handle` may return the seconds after which it wants the key again."""
        for _ in range(threads):
            threading.Thread(target=self._serve, args=(handle,), daemon=True).start()

    def _take(self) -> Key:
        with self._changed:
            while True:
                key = min(self._due.keys() - self._busy, key=self._due.__getitem__, default=None)
                if key and self._due[key] <= time.monotonic():
                    del self._due[key]
                    self._busy.add(key)
                    self._changed.notify()  # another thread must now watch the clock
                    return key
                self._changed.wait(self._due[key] - time.monotonic() if key else None)

    def _serve(self, handle: Callable[[Key], float | None]) -> None:
        while True:
            key = self._take()
            try:
                again = handle(key)
                self._failures.pop(key, None)
            except Exception as error:  # one resource must not stop the others
                failures = self._failures[key] = self._failures.get(key, 0) + 1
                again = min(_LAST_RETRY, _FIRST_RETRY * 2 ** min(failures, 10))
                if failures > 1 or not isinstance(error, LanewrightError):  # one conflict is no news
                    logger.warning("%s: %s", "/".join(key), error, exc_info=not isinstance(error, LanewrightError))
            with self._changed:
                self._busy.remove(key)
            if again is not None:
                self.add(key, again)


def in_background(task: Callable[[], Result], then: Callable[[], None]) -> Future[Result]:
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(task())
        except BaseException as error:  # a cancelled canary among them
            future.set_exception(error)
        then()

    threading.Thread(target=run, daemon=True).start()
    return future
