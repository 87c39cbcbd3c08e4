"""Run a coroutine for as long as a block does."""

from __future__ import annotations

from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def in_background(work: Coroutine[Any, Any, None]) -> Iterator[None]:
    """Start `work` on the running loop, and cancel it when the block ends."""
    import asyncio  # slow to import, and --help needs this module

    task = asyncio.create_task(work)
    try:
        yield
    finally:
        task.cancel()
