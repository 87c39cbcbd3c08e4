"""When each resource is looked at next, and long work that must not hold the others up."""

from __future__ import annotations

import heapq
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
    plural: str
    namespace: str
    name: str


class Work:
    """A key that is added many times is handled once, and never by two threads at the same time."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._due: dict[Key, float] = {}
        self._heap: list[tuple[float, Key]] = []
        self._busy: set[Key] = set()
        self._failures: dict[Key, int] = {}

    def add(self, key: Key, delay: float = 0) -> None:
        when = time.monotonic() + delay
        with self._changed:
            if when < self._due.get(key, float("inf")):
                self._due[key] = when
                heapq.heappush(self._heap, (when, key))
                self._changed.notify()

    def start(self, handle: Callable[[Key], float | None], threads: int) -> None:
        """`handle` may return the seconds after which it wants the key again."""
        for _ in range(threads):
            threading.Thread(target=self._serve, args=(handle,), daemon=True).start()

    def _take(self) -> Key:
        with self._changed:
            while True:
                wait = self._heap[0][0] - time.monotonic() if self._heap else None
                if wait is None or wait > 0:
                    self._changed.wait(wait)
                    continue
                when, key = heapq.heappop(self._heap)
                if self._due.get(key) == when and key not in self._busy:
                    del self._due[key]
                    self._busy.add(key)
                    self._changed.notify()  # another thread must now watch the clock
                    return key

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
                if key in self._due:
                    heapq.heappush(self._heap, (self._due[key], key))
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
