"""What takes space and who needs it; and removing what can be had again and nobody needs."""

from __future__ import annotations

import secrets
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from datetime import UTC, datetime
from pathlib import Path

from lanewright import claims, paths
from lanewright.errors import LanewrightError
from lanewright.progress import Progress
from lanewright.store.runs import Record
from lanewright.upkeep import foreign, inventory, sizes, users
from lanewright.upkeep.inventory import Item
from lanewright.upkeep.needs import Needs
from lanewright.upkeep.reading import is_locked, is_there, why

_DAY = 86_400


def survey(progress: Progress, *, free: bool = False, keep: Sequence[Path] = (), older_than_days: float = 0) -> Record:
    """Unless `free` is set, nothing is changed."""
    cache, home = _real(paths.cache(), "XDG_CACHE_HOME"), _real(paths.home(), "LANEWRIGHT_HOME")
    needs = Needs([cache, home / "adapters"])
    for file in keep:
        needs.add_file(file.absolute())
    failures: list[str] = []
    with claims.gate(exclusive=True) if free and is_there(cache) else nullcontext():
        progress.step("looking at what is needed")
        items = inventory.cache_items(cache) + inventory.home_items(home)
        # Claims before records: a process that ends in between has then stored what it did.
        held = [any(_is_held(file) for file in _claims_on(item, cache)) for item in items]
        users.add_all(needs)
        rows = [_row(item, needs, busy, cache, older_than_days) for item, busy in zip(items, held, strict=True)]
        progress.step("measuring")
        usages = [sizes.usage(item.parts) for item in items]
        aside = [(row, _set_aside(item, row, cache, failures)) for item, row in zip(items, rows, strict=True) if free]
    for row, folders in aside:  # the slow part, with other commands free to go on
        for folder in folders:
            progress.step(f"removing {row['name']}")
            _remove_tree(folder, row, failures)
    for row, usage in zip(rows, usages, strict=True):
        row["size_bytes"] = sizes.taken([usage])

    def of_state(state: str) -> int:
        return sizes.given_back(usage for row, usage in zip(rows, usages, strict=True) if row["state"] == state)

    own = [usage for item, usage in zip(items, usages, strict=True) if item.kind != "hub cache"]
    return {
        "verdict": "fail" if failures else "inconclusive" if needs.unknown else "pass",
        "cache": str(cache),
        "home": str(home),
        "size_bytes": sizes.taken(own) - of_state("freed"),
        "unneeded_bytes": of_state("unneeded"),
        "freed_bytes": of_state("freed"),
        "items": rows,
        "warnings": [*needs.unknown, *failures],
    }


def _real(folder: Path, variable: str) -> Path:
    """Behind a link that leads nowhere may be a disk that is not mounted, with records on it."""
    for place in (folder, *folder.parents):
        if place.is_symlink() and not place.exists():
            remedy = f"mount its disk, mend the link, or set {variable}"
            raise LanewrightError("it is a link that leads nowhere", where=str(place), remedy=remedy)
    return folder.resolve()


def _claims_on(item: Item, cache: Path) -> Iterator[Path]:
    """On the item itself, on a folder around it, or on an index that leads to it."""
    for place in (item.path, *item.path.parents, *item.indexes):
        if cache in place.parents:
            yield claims.claim_file("entry", paths.cache() / place.relative_to(cache))


def _is_held(claim: Path) -> bool:
    try:
        return is_locked(claim, by_readers=True)
    except OSError:
        return True


def _last_used(item: Item, cache: Path) -> float | None:
    times = []
    for file in (*item.parts, *_claims_on(item, cache)):
        with suppress(OSError):
            times.append(file.lstat().st_mtime)
    return max(times, default=None)


def _row(item: Item, needs: Needs, held: bool, cache: Path, older_than_days: float) -> Record:
    used = _last_used(item, cache)
    needed_by = [*needs.of([*item.parts, *item.indexes]), *(["a running command"] if held else [])]
    kept = item.kept
    if item.kind in ("leftover", "notes"):
        needed_by = []
    elif not (kept or needed_by) and needs.unknown:
        kept = "a record cannot be read"
    elif not (kept or needed_by) and older_than_days and time.time() - (used or 0) < older_than_days * _DAY:
        kept = "it was used lately"
    elif not (kept or needed_by):
        kept = foreign.reason_to_keep(item)
    return {
        "kind": item.kind,
        "name": item.name,
        "path": str(item.path),
        "size_bytes": None,
        "last_used": used and datetime.fromtimestamp(used, UTC).isoformat(timespec="seconds"),
        "state": "needed" if needed_by else "kept" if kept else "unneeded",
        "needed_by": needed_by,
        "reason": None if needed_by else kept,
    }


def _set_aside(item: Item, row: Record, cache: Path, failures: list[str]) -> list[Path]:
    """A file goes at once and a folder loses its name at once, so nothing half removed looks installed."""
    folders: list[Path] = []
    if row["state"] != "unneeded":
        return folders
    try:
        for part in item.parts:
            if part.is_dir() and not part.is_symlink():
                folders.append(part.rename(part.with_name(f"{inventory.LEFTOVER}{secrets.token_hex(4)}")))
            else:
                part.unlink(missing_ok=True)
        row["state"] = "freed"
    except OSError as error:
        _failed(row, error, failures)
    with suppress(OSError):  # up to the first folder that is not empty
        for folder in item.parts[0].parents[: -len(cache.parts) - 1]:
            folder.rmdir()
    return folders


def _remove_tree(folder: Path, row: Record, failures: list[str]) -> None:
    try:
        shutil.rmtree(folder)
    except FileNotFoundError:  # another `disk --free` has taken it over
        pass
    except OSError as error:
        _failed(row, error, failures)


def _failed(row: Record, error: OSError, failures: list[str]) -> None:
    row |= {"state": "kept", "reason": "it could not be removed"}
    failures.append(f"cannot remove {row['path']} ({why(error)}); check its permissions, and run this again")
