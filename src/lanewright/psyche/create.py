"""Create a new run's folder. It appears whole, or not at all."""

from __future__ import annotations

import secrets
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from lanewright import paths
from lanewright.errors import LanewrightError
from lanewright.progress import Progress
from lanewright.psyche import runs, totals
from lanewright.psyche.budget import fitting_budget, refuse_if_too_small
from lanewright.psyche.cast import USUAL_BUDGET, Cast, read_cast
from lanewright.psyche.life import open_lives
from lanewright.psyche.place import Place, check_place, context_at
from lanewright.psyche.record import open_record
from lanewright.psyche.seed import Past, read_seeds, relive

_DISK_BYTES_NEEDED = 32_000_000


def new_run(
    place: Place,
    file: Path | None,
    progress: Progress,
    lives: int,
    seeds: Sequence[str],
    shared: bool,
    usual_budget: int = USUAL_BUDGET,
    **changes: Any,
) -> Path:
    """Create a run from a cast file and `changes` to it. A budget that nobody chose is lowered to fit the lane."""
    cast, names = read_cast(file, usual_budget, **changes)
    if (context := context_at(place)) and (budget := fitting_budget(cast, context)):
        fitted, _ = read_cast(file, budget, **changes)
        if fitted != cast:
            progress.note(f"the lane's context is {context:,} tokens, so each journal holds {budget:,}")
        cast = fitted
    return create_run(cast, names[:lives], place, progress, shared=shared, pasts=read_seeds(seeds, names[:lives]))


def create_run(
    cast: Cast, names: Sequence[str], place: Place, progress: Progress, *, shared: bool, pasts: Mapping[str, Past]
) -> Path:
    if shared and len(names) < 2:
        raise LanewrightError("one life has nobody to share its archives with", remedy="add --pair")
    refuse_if_too_small(cast)
    check_place(place, cast, len(names))
    paths.require_space(paths.private_folder(runs.FOLDER), _DISK_BYTES_NEEDED, "a life")
    now = datetime.now(UTC)
    # Ids sort by age, even within a second.
    folder = runs.root() / f"{now:%Y%m%d-%H%M%S}-{now.microsecond * 256 // 1_000_000:02x}{secrets.token_hex(1)}"
    partial = folder.with_name(f".{folder.name}")
    partial.mkdir(mode=0o700)
    try:
        with open_record(partial) as run:
            with run.transaction():
                run.set(started=now.isoformat(timespec="seconds"), names=names, cast=asdict(cast), place=asdict(place))
                run.set(shared_archives=shared, totals={name: totals.empty() for name in names}, warnings={})
                run.set(living=False, until_epoch=None, cause=None, step=None, kv_usage_source=None)
            with open_lives(run) as lives:
                for life in (life for life in lives if life.name in pasts):
                    relive(run, life, pasts[life.name], progress)
        return partial.rename(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
