"""What each format of log provides."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

from lanewright.errors import LanewrightError
from lanewright.workloads.logged import LoggedRequest
from lanewright.workloads.logs.bodies import UnusableError


class Reader:
    """Reads the records of one format. One is made for each log, so it may keep what later records need."""

    name: ClassVar[str]

    def recognises(self, record: dict[str, Any], where: str) -> bool:
        raise NotImplementedError

    def read(self, record: dict[str, Any], where: str) -> Iterator[LoggedRequest]:
        """Yield the record's requests, or raise `UnusableError`. It runs inside `shaped`."""
        raise NotImplementedError

    def finish(self) -> Iterator[LoggedRequest | LanewrightError]:
        """Yield the requests that were spread over several records, or for each the reason that it is unusable."""
        return iter(())


@contextmanager
def shaped(format_name: str) -> Iterator[None]:
    """Let a reader assume its format's shape, and skip a record that has another."""
    try:
        yield
    except (LookupError, TypeError, AttributeError, ValueError, OverflowError):
        raise UnusableError(f"this {format_name} record lacks a field, or has one of the wrong type") from None
