"""What lies in the cache and in the home. Only what Lanewright can be shown to have put in the cache is disposable."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from lanewright import claims
from lanewright.models.selection import split_parts
from lanewright.upkeep.reading import DAMAGE, STORE_FILE, listed_in

RECEIPT = "lanewright.json"
LEFTOVER = ".removing-"
BUILD = re.compile(r"llama\.cpp-\d[\w.]*-(cpu|cuda|mps)")  # a copy under another name is the user's

_CONVERTED = re.compile(r"(.+)-[0-9a-f]{12}-(\w+)\.(gguf|partial)")
_NOTES = ("claims", "devices", "digests", "help")
_STORE_FILES = (*(f"{STORE_FILE}{end}" for end in ("", "-wal", "-shm")), "runs.lock")
_HOME = (
    ("runs", "the run store", _STORE_FILES, "runs, and production's history"),
    ("logs", "logs of running canaries", ("live",), "they move into the store"),
    ("logs", "logs of failed twins", ("logs",), "yours to delete"),
    ("logs", "logs of production", ("production",), "`serve` keeps the last few"),
    ("psyches", "lives and their journals", ("psyches",), "they cannot be had again"),
    ("notes", "notes of the home", ("demo", claims.UNFINISHED), "Lanewright's own notes"),
)


@dataclass(frozen=True)
class Item:
    kind: str
    name: str
    path: Path
    parts: tuple[Path, ...]  # in the order in which they are removed
    indexes: tuple[Path, ...] = ()  # through which a hub name leads to it
    kept: str | None = None  # why it is never removed


def _entries(folder: Path) -> list[Path]:
    """Of a real folder only: what lies behind a link is not Lanewright's to go through."""
    with suppress(OSError):
        return [] if folder.is_symlink() else sorted(folder.iterdir())
    return []


def _is_folder(path: Path) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)  # noqa: PTH112, PTH114 - Path's raise without permission


def _lock(path: Path) -> Path:
    return path.with_name(f"{path.name}.lock")


def _other(path: Path, parts: Iterable[Path] = ()) -> Item:
    reason = "a link, which is not followed" if path.is_symlink() else "not known to be Lanewright's"
    return Item("other", path.name, path, tuple(parts) or (path,), kept=reason)


def _stray(path: Path) -> Iterator[Item]:
    if path.name.startswith(LEFTOVER) and _is_folder(path):
        yield Item("leftover", "of an interrupted removal", path, (path,))
    elif path.suffix != ".lock":
        yield _other(path)


def _engines(folder: Path) -> Iterator[Item]:
    for path in (entries := _entries(folder)):
        whole = path / RECEIPT in _entries(path)
        if _is_folder(path) and BUILD.fullmatch(path.name) and (whole or _lock(path) in entries):
            yield Item("engine", path.name if whole else f"{path.name} (unfinished)", path, (path, _lock(path)))
        else:
            yield from _stray(path)


def _packages(folder: Path) -> Iterator[Item]:
    own = [path for path in _entries(folder) if path.name in ("packages", "repodata") and _is_folder(path)]
    if own:
        yield Item("packages", "conda-forge's package cache", folder, tuple(own))
    for path in (path for path in _entries(folder) if path not in own):
        yield from _stray(path)


def _conversions(folder: Path) -> Iterator[Item]:
    """The lock tells one from a file that the user has quantised beside it, and named in the same way."""
    for path in (entries := _entries(folder)):
        match = _CONVERTED.fullmatch(path.name)
        if match and _lock(path.with_suffix(".gguf")) in entries and not _is_folder(path):
            whole, name = path.with_suffix(".gguf"), f"{match[1]}:{match[2]}"
            parts = (path, _lock(path)) if path == whole else (path,)
            yield Item("conversion", name if path == whole else f"{name} (unfinished)", whole, parts)
        else:
            yield from _stray(path)


def _indexes(folder: Path) -> dict[Path, list[Path]]:
    """For each file, the indexes that list it."""
    listed = defaultdict(list)
    for index in _entries(folder):
        with suppress(*DAMAGE):  # a lane that leads to it keeps everything
            for file in listed_in(index):
                listed[file.parent.resolve() / file.name].append(index)
    return listed


def _files(folder: Path) -> Iterator[Path]:
    for path in _entries(folder):
        yield from _files(path) if _is_folder(path) else (path,)


def _downloads(repo: str, folder: Path, listed: dict[Path, list[Path]]) -> Iterator[Item]:
    """Each GGUF is a model of its own; the other files are one together."""
    files, models, others = set(_files(folder)), defaultdict(list), []
    for file in sorted(file for file in files if file.suffix != ".lock"):
        whole = file.with_name(file.name.removesuffix(".partial"))
        if whole not in listed and _lock(whole) not in files:
            others.append(file)
        elif whole.suffix.lower() == ".gguf":
            models[whole.with_name(split_parts(whole.name)[0])].append((file, whole))
        else:
            models[folder].append((file, whole))
    for path, pairs in models.items():
        name = repo if path == folder else f"{repo} {path.name}"
        parts = (*(file for file, _ in pairs), *(_lock(whole) for _, whole in pairs))
        indexes = tuple({index for _, whole in pairs for index in listed.get(whole, ())})
        unfinished = any(file != whole for file, whole in pairs)
        yield Item("download", f"{name} (unfinished)" if unfinished else name, path, parts, indexes)
    yield from map(_other, others)


def _borrowed(cache: Path, listed: dict[Path, list[Path]]) -> Iterator[Item]:
    """Lanewright puts nothing in the hub's own cache. It only links to what other programs fetched."""
    repos = defaultdict(list)
    for file in listed:
        with suppress(OSError, RuntimeError):
            real = file.resolve(strict=True)
            root = next((parent for parent in real.parents if parent.name.startswith("models--")), None)
            if root and not real.is_relative_to(cache):
                repos[root].append((real, file))
    for root, pairs in repos.items():
        name = root.name.removeprefix("models--").replace("--", "/", 1)
        reason = "another program fetched it; it is in no total"
        indexes = tuple({index for _, file in pairs for index in listed[file]})
        yield Item("hub cache", name, root, tuple(real for real, _ in pairs), indexes, reason)


def _models(folder: Path) -> Iterator[Item]:
    listed = _indexes(folder / "index")
    for path in _entries(folder):
        if not _is_folder(path):
            yield from _stray(path)
        elif path.name == "converted":
            yield from _conversions(path)
        elif "--" in path.name:
            for commit in _entries(path):
                repo = path.name.replace("--", "/", 1)
                yield from _downloads(repo, commit, listed) if _is_folder(commit) else _stray(commit)
        elif path.name != "index":
            yield _other(path)
    yield from _borrowed(folder.parent, listed)


_READERS = {"engines": _engines, "models": _models, "conda": _packages}


def cache_items(cache: Path) -> list[Item]:
    """`cache` has no link in it."""
    items: list[Item] = []
    for path in _entries(cache):
        if path.name in _READERS and _is_folder(path):
            items += _READERS[path.name](path)
        elif path.name not in _NOTES:
            items += _stray(path)
    notes = tuple(path for path in (*_entries(cache), *_entries(cache / "models")) if path.name in (*_NOTES, "index"))
    return items + ([Item("notes", "notes of the cache", cache, notes, kept="Lanewright's own notes")] if notes else [])


def home_items(home: Path) -> list[Item]:
    """Nothing here can be had again, so nothing here is ever removed."""
    there = _entries(home)
    items = [
        Item(kind, name, parts[0], parts, kept=reason)
        for kind, name, names, reason in _HOME
        if (parts := tuple(home / each for each in names if home / each in there))
    ]
    shelves = _entries(home / "adapters")
    return items + [Item("adapter", path.name, path, (path,), kept="it may be the only copy") for path in shelves]
