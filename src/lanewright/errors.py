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


@contextmanager
def plain_errors() -> Iterator[None]:
    """A file that cannot be read or written is bad input like any other."""
    try:
        yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = "free some disk space" if full else "check the path and its permissions"
        where = os.fsdecode(error.filename) if error.filename else None
        raise LanewrightError(error.strerror or str(error), where=where, remedy=remedy) from error
