"""Bytes on the disk. Engine builds are hard links into the package cache, so a file may belong to several items."""

from __future__ import annotations

import os
import stat
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class Node(NamedTuple):
    device: int
    inode: int
    size: int
    links: int


Usage = Counter[Node]  # how many of each node's links were seen


def _nodes(path: str) -> Iterator[Node]:
    with suppress(OSError):  # it has just gone, or may not be read
        found = os.lstat(path)
        folder = stat.S_ISDIR(found.st_mode)
        yield Node(found.st_dev, found.st_ino, found.st_blocks * 512, 1 if folder else found.st_nlink)
        for entry in list(os.scandir(path)) if folder else ():
            yield from _nodes(entry.path)


def usage(parts: Iterable[Path]) -> Usage:
    return Counter(node for part in parts for node in _nodes(str(part)))


def taken(usages: Iterable[Usage]) -> int:
    return sum(node.size for node in set[Node]().union(*usages))


def given_back(usages: Iterable[Usage]) -> int:
    """What removing all of these frees: the files that have no link elsewhere."""
    together = Usage()
    for each in usages:
        together.update(each)
    return sum(node.size for node, seen in together.items() if seen >= node.links)


def size_text(size: int | None) -> str:
    if size is None:
        return "unknown"
    if size >= 999_500_000:
        return f"{size / 1e9:,.1f} GB"
    return f"{size / 1e6:.0f} MB" if size >= 999_500 else f"{size / 1e3:.0f} kB"
