"""What each format of log provides."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, ClassVar

from lanewright.workloads.logged import LoggedRequest
from lanewright.workloads.logs.bodies import UnusableError


class Reader:
    """Reads the records of one format. One is made for each log, so it may keep what later records need."""

    name: ClassVar[str]

    def recognises(self, record: dict[str, Any]) -> bool:
        raise NotImplementedError

    def read(self, record: dict[str, Any], where: str) -> Iterator[LoggedRequest | UnusableError]:
        """Yield the record's requests. Raise `UnusableError` for the whole record, or yield it for a part."""
        raise NotImplementedError

    def finish(self) -> Iterator[LoggedRequest | UnusableError]:
        """Yield the requests that were spread over several records."""
        return iter(())
