"""What every layer raises, and the command line prints."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager


class LanewrightError(Exception):
    """Bad input, or work that could not run: what went wrong, where, and what to do."""

    def __init__(self, what: str, *, where: str | None = None, remedy: str | None = None) -> None:
        super().__init__(what)
        self.what = what
        self.where = where
        self.remedy = remedy

    def __str__(self) -> str:
        place = f"{self.where}: " if self.where else ""
        return f"{place}{self.what}" + (f"; {self.remedy}" if self.remedy else "")

    def at(self, where: str) -> LanewrightError:
        """Give the error a place, unless the layer that raised it knew a better one."""
        self.where = self.where or where
        return self


class DiskFullError(LanewrightError):
    """A write failed for lack of space."""

    def __init__(self, where: str | None, reason: str | None = None) -> None:
        remedy = "free some space on it (`lanewright disk` shows what Lanewright holds) and try again"
        super().__init__("the disk is full" + (f" ({reason})" if reason else ""), where=where, remedy=remedy)


def is_out_of_space(error: BaseException) -> bool:
    """Return whether a write failed on a full disk, a quota or a limit on the size of files."""
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def plain_errors() -> Iterator[None]:
    """Turn a file that cannot be read or written into an error like any other bad input."""
    try:
        yield
    except OSError as error:
        where = os.fsdecode(error.filename) if error.filename else None
        if is_out_of_space(error):
            raise DiskFullError(where, error.strerror) from error
        remedy = "check the path and its permissions"
        raise LanewrightError(error.strerror or str(error), where=where, remedy=remedy) from error
