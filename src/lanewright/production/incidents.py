"""Entries of the history that change no revision."""

from __future__ import annotations

import sqlite3
from contextlib import suppress

from lanewright.progress import Progress
from lanewright.servers.processes.detached import DetachedProcess
from lanewright.store.production import ProductionStore


async def record(store: ProductionStore, lane: str, action: str, outcome: str, cause: str | None = None) -> bool:
    """Return whether it was written."""
    await store.until_writable()
    with suppress(sqlite3.Error):  # a full disk must not keep a lane down
        store.append(lane, action, outcome, {"cause": cause})
        return True
    return False


async def record_stop_error(store: ProductionStore, ended: DetachedProcess, progress: Progress) -> None:
    """The command is not tried again later, when it could end another engine with the same name or port."""
    if error := ended.notes.get("stop_error"):
        cause = f"the stop command failed ({error}), so the engine on port {ended.notes['port']} may still run"
        progress.warn(f"{ended.notes['lane']}: {cause}")
        await record(store, ended.notes["lane"], "stop", "failed", cause)
