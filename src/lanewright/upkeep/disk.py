"""`disk`: show what takes space and who needs it, and remove what nobody needs and can be fetched again."""

from __future__ import annotations

import os
import secrets
import shutil
import stat
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from lanewright import claims, paths
from lanewright.errors import LanewrightError
from lanewright.progress import Progress
from lanewright.store.runs import Record
from lanewright.upkeep import inventory
from lanewright.upkeep.inventory import DiskItem
from lanewright.upkeep.needs import Needs, add_all_users
from lanewright.upkeep.reading import error_text, exists, is_locked

_DAY = 86_400


def survey(progress: Progress, *, free: bool = False, keep: Sequence[Path] = (), older_than_days: float = 0) -> Record:
    """List every item with its size and who needs it. With `free`, remove those that are unneeded."""
    cache, home = _real(paths.cache(), "XDG_CACHE_HOME"), _real(paths.home(), "LANEWRIGHT_HOME")
    needs = Needs([cache, home / "adapters"])
    for file in keep:
        needs.add_file(file.absolute())
    failures: list[str] = []
    with claims.gate(exclusive=True) if free and exists(cache) else nullcontext():
        progress.step("looking at what is needed")
        items = inventory.cache_items(cache) + inventory.home_items(home)
        # Claims before records: a process that ends in between has then stored what it did.
        held = [any(_is_held(file) for file in _claims_on(item, cache)) for item in items]
        add_all_users(needs)
        rows = [_row(item, needs, busy, cache, older_than_days) for item, busy in zip(items, held, strict=True)]
        progress.step("measuring")
        usages = [_usage(item.parts) for item in items]
        aside = [(row, _set_aside(item, row, cache, failures)) for item, row in zip(items, rows, strict=True) if free]
    for row, folders in aside:  # the slow part, with other commands free to go on
        for folder in folders:
            progress.step(f"removing {row['name']}")
            _remove_tree(folder, row, failures)
    for row, usage in zip(rows, usages, strict=True):
        row["size_bytes"] = _bytes_taken([usage])

    def of_state(state: str) -> int:
        return _bytes_freed(usage for row, usage in zip(rows, usages, strict=True) if row["state"] == state)

    own = [usage for item, usage in zip(items, usages, strict=True) if item.kind != "hub cache"]
    return {
        "verdict": "fail" if failures else "inconclusive" if needs.unknown else "pass",
        "cache": str(cache),
        "home": str(home),
        "size_bytes": _bytes_taken(own) - of_state("freed"),
        "unneeded_bytes": of_state("unneeded"),
        "freed_bytes": of_state("freed"),
        "items": rows,
        "warnings": [*needs.unknown, *failures],
    }


def _real(folder: Path, variable: str) -> Path:
    """Resolve a folder. Refuse a dangling link, which may lead to an unmounted disk with records on it."""
    for place in (folder, *folder.parents):
        if place.is_symlink() and not place.exists():
            remedy = f"mount its disk, mend the link, or set {variable}"
            raise LanewrightError("it is a link that leads nowhere", where=str(place), remedy=remedy)
    return folder.resolve()


def _claims_on(item: DiskItem, cache: Path) -> Iterator[Path]:
    """Yield the claims on the item itself, on a folder around it, or on an index that leads to it."""
    for place in (item.path, *item.path.parents, *item.indexes):
        if cache in place.parents:
            yield claims.claim_file("entry", paths.cache() / place.relative_to(cache))


def _is_held(claim: Path) -> bool:
    try:
        return is_locked(claim, by_readers=True)
    except OSError:
        return True


def _last_used(item: DiskItem, cache: Path) -> float | None:
    times = []
    for file in (*item.parts, *_claims_on(item, cache)):
        with suppress(OSError):
            times.append(file.lstat().st_mtime)
    return max(times, default=None)


def _row(item: DiskItem, needs: Needs, held: bool, cache: Path, older_than_days: float) -> Record:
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
        kept = inventory.reason_to_keep(item)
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


def _set_aside(item: DiskItem, row: Record, cache: Path, failures: list[str]) -> list[Path]:
    """Delete an unneeded item's files and rename its folders, so that nothing half removed looks installed."""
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
    failures.append(f"cannot remove {row['path']} ({error_text(error)}); check its permissions, and run this again")


class _Inode(NamedTuple):
    """A file on the disk. Builds are hard links into the package cache, so one may belong to several items."""

    device: int
    inode: int
    size: int
    links: int


_Usage = Counter[_Inode]  # how many of each node's links were seen


def _nodes(path: str) -> Iterator[_Inode]:
    with suppress(OSError):  # it has just gone, or may not be read
        found = os.lstat(path)
        folder = stat.S_ISDIR(found.st_mode)
        yield _Inode(found.st_dev, found.st_ino, found.st_blocks * 512, 1 if folder else found.st_nlink)
        for entry in list(os.scandir(path)) if folder else ():
            yield from _nodes(entry.path)


def _usage(parts: Iterable[Path]) -> _Usage:
    return Counter(node for part in parts for node in _nodes(str(part)))


def _bytes_taken(usages: Iterable[_Usage]) -> int:
    return sum(node.size for node in set[_Inode]().union(*usages))


def _bytes_freed(usages: Iterable[_Usage]) -> int:
    """Return what removing all of these frees: the files that have no link elsewhere."""
    together = _Usage()
    for each in usages:
        together.update(each)
    return sum(node.size for node, seen in together.items() if seen >= node.links)
