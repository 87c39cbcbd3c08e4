"""List what is in the cache and the home. Only what Lanewright provably put in the cache may be removed."""

from __future__ import annotations

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from lanewright import claims, paths
from lanewright.models.selection import split_parts
from lanewright.upkeep.reading import DAMAGE, children, exists, listed_in

RECEIPT = "lanewright.json"
LEFTOVER = ".removing-"
BUILD = re.compile(r"(llama\.cpp|ollama)-\d[\w.]*-(cpu|cuda|mps)")  # a copy under another name is the user's

_CONVERTED = re.compile(r"(.+)-[0-9a-f]{12}-(\w+)\.(gguf|partial)")
_NOTES = ("claims", "devices", "digests", "help", "stores")
_HOME = (
    ("runs", "the run store", paths.STORE_FILES, "runs, and production's history"),
    ("logs", "logs of running canaries", ("live",), "they move into the store"),
    ("logs", "logs of failed twins", ("logs",), "yours to delete"),
    ("logs", "logs of production", ("production",), "`serve` keeps the last few"),
    ("psyches", "lives and their journals", ("psyches",), "they cannot be had again"),
    ("traffic", "recorded requests", ("traffic",), "`lanewright traffic --forget` erases them"),
    ("notes", "notes of the home", ("demo", claims.UNFINISHED), "Lanewright's own notes"),
)
_BESIDE_PACKAGES = (RECEIPT, "CACHEDIR.TAG", "conda-meta/history")
_RATTLERS = re.compile(r"\..*|.*\.lock|[0-9a-f]{8}\..*|shards-v\d+")  # temporary folders, locks and channel listings


@dataclass(frozen=True)
class DiskItem:
    """Files that `disk` shows, keeps or removes as one, such as a build or a model."""

    kind: str
    name: str
    path: Path
    parts: tuple[Path, ...]  # in the order in which they are removed
    indexes: tuple[Path, ...] = ()  # through which a hub name leads to it
    kept: str | None = None  # why it is never removed


def _entries(folder: Path) -> list[Path]:
    """List a folder, unless it is a link: what lies behind one is not Lanewright's."""
    with suppress(OSError):
        return [] if folder.is_symlink() else sorted(folder.iterdir())
    return []


def _is_folder(path: Path) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)  # noqa: PTH112, PTH114 - Path's raise without permission


def _lock(path: Path) -> Path:
    return path.with_name(f"{path.name}.lock")


def _other(path: Path, parts: Iterable[Path] = ()) -> DiskItem:
    reason = "a link, which is not followed" if path.is_symlink() else "not known to be Lanewright's"
    return DiskItem("other", path.name, path, tuple(parts) or (path,), kept=reason)


def _stray(path: Path) -> Iterator[DiskItem]:
    if path.name.startswith(LEFTOVER) and _is_folder(path):
        yield DiskItem("leftover", "of an interrupted removal", path, (path,))
    elif path.suffix != ".lock":
        yield _other(path)


def _engines(folder: Path) -> Iterator[DiskItem]:
    for path in (entries := _entries(folder)):
        whole = path / RECEIPT in _entries(path)
        if _is_folder(path) and BUILD.fullmatch(path.name) and (whole or _lock(path) in entries):
            yield DiskItem("engine", path.name if whole else f"{path.name} (unfinished)", path, (path, _lock(path)))
        else:
            yield from _stray(path)


def _packages(folder: Path) -> Iterator[DiskItem]:
    own = [path for path in _entries(folder) if path.name in ("packages", "repodata") and _is_folder(path)]
    if own:
        yield DiskItem("packages", "conda-forge's package cache", folder, tuple(own))
    for path in (path for path in _entries(folder) if path not in own):
        yield from _stray(path)


def _conversions(folder: Path) -> Iterator[DiskItem]:
    """Yield converted models. Their lock files tell them from files that the user has named in the same way."""
    for path in (entries := _entries(folder)):
        match = _CONVERTED.fullmatch(path.name)
        if match and _lock(path.with_suffix(".gguf")) in entries and not _is_folder(path):
            whole, name = path.with_suffix(".gguf"), f"{match[1]}:{match[2]}"
            parts = (path, _lock(path)) if path == whole else (path,)
            yield DiskItem("conversion", name if path == whole else f"{name} (unfinished)", whole, parts)
        else:
            yield from _stray(path)


def _indexes(folder: Path) -> dict[Path, list[Path]]:
    """Map each file to the indexes that list it."""
    listed = defaultdict(list)
    for index in _entries(folder):
        with suppress(*DAMAGE):  # a lane that leads to it keeps everything
            for file in listed_in(index):
                listed[file.parent.resolve() / file.name].append(index)
    return listed


def _files(folder: Path) -> Iterator[Path]:
    for path in _entries(folder):
        yield from _files(path) if _is_folder(path) else (path,)


def _downloads(repo: str, folder: Path, listed: dict[Path, list[Path]]) -> Iterator[DiskItem]:
    """Yield a repository's downloads: each GGUF as a model of its own, and the other files as one."""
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
        yield DiskItem("download", f"{name} (unfinished)" if unfinished else name, path, parts, indexes)
    yield from map(_other, others)


def _hub_cache(cache: Path, listed: dict[Path, list[Path]]) -> Iterator[DiskItem]:
    """Yield the models in the hub's own cache. Lanewright only links to those, and never puts any there."""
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
        yield DiskItem("hub cache", name, root, tuple(real for real, _ in pairs), indexes, reason)


def _models(folder: Path) -> Iterator[DiskItem]:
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
    yield from _hub_cache(folder.parent, listed)


_READERS = {"engines": _engines, "models": _models, "conda": _packages}


def cache_items(cache: Path) -> list[DiskItem]:
    """List the cache's items. `cache` must be a resolved path."""
    items: list[DiskItem] = []
    for path in _entries(cache):
        if path.name in _READERS and _is_folder(path):
            items += _READERS[path.name](path)
        elif path.name not in _NOTES:
            items += _stray(path)
    notes = tuple(path for path in (*_entries(cache), *_entries(cache / "models")) if path.name in (*_NOTES, "index"))
    if notes:
        items.append(DiskItem("notes", "notes of the cache", cache, notes, kept="Lanewright's own notes"))
    return items


def home_items(home: Path) -> list[DiskItem]:
    """List the home's items. None can be fetched again, so none is ever removed."""
    there = _entries(home)
    items = [
        DiskItem(kind, name, parts[0], parts, kept=reason)
        for kind, name, names, reason in _HOME
        if (parts := tuple(home / each for each in names if home / each in there))
    ]
    adapters = _entries(home / "adapters")
    return items + [DiskItem("adapter", path.name, path, (path,), kept="it may be the only copy") for path in adapters]


def reason_to_keep(item: DiskItem) -> str | None:
    """Look for a user's own file in a build or the package cache, since those are removed as whole folders."""
    try:
        found = _in_build(item.path) if item.kind == "engine" else _in_packages(item)
        return next((f"it holds {file}, which Lanewright did not put there" for file in found), None)
    except DAMAGE:
        return "which of its files are Lanewright's cannot be told"


def _in_build(prefix: Path) -> Iterator[Path]:
    if not exists(prefix / RECEIPT):  # it lists nothing yet, and the next install would clear it anyway
        return
    lists = [file for file in children(prefix / "conda-meta") if file.suffix == ".json"]
    names = {*_BESIDE_PACKAGES, *(name for file in lists for name in json.loads(file.read_bytes())["files"])}
    installed = {*lists, *(prefix / name for name in names)}
    for folder, _, files in os.walk(prefix):
        for file in (Path(folder, name) for name in sorted(files)):
            if file not in installed and file.suffix != ".pyc" and not file.is_symlink():
                yield file


def _in_packages(item: DiskItem) -> Iterator[Path]:
    for folder in item.parts if item.kind == "packages" else ():
        for path in children(folder):
            if not (_RATTLERS.fullmatch(path.name) or exists(path.with_name(f"{path.name}.lock"))):
                yield path
