"""Publish the epoch in progress for the Observatory. It is no part of the run's record."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from lanewright.files import write_atomically
from lanewright.psyche.runs import LIVE_FILE
from lanewright.store.runs import Record

_FRAME_SECONDS = 0.08


@dataclass
class EpochView:
    """What one life has said so far in the current epoch."""

    epoch: int
    situation: Record | None = None
    turns: list[Record] = field(default_factory=list)
    busy: str | None = None  # a mind's name
    dreaming: bool = False
    saying: Callable[[], str] = str

    def frame(self) -> Record:
        return vars(self) | {"saying": self.saying()}


async def publish(views: dict[str, EpochView], folder: Path) -> None:
    shown = ""
    try:
        while True:
            frame = json.dumps({life: view.frame() for life, view in views.items()})
            if frame != shown:
                with suppress(OSError):  # the next checkpoint will say what is wrong with the disk
                    write_atomically(folder / LIVE_FILE, shown := frame)
            await asyncio.sleep(_FRAME_SECONDS)
    finally:
        (folder / LIVE_FILE).unlink(missing_ok=True)


def read_live(folder: Path) -> Record:
    try:
        return dict(json.loads((folder / LIVE_FILE).read_bytes()))
    except (OSError, ValueError):
        return {}
