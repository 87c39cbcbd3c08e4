"""A build and the package cache are removed as whole folders, so first look for a file that the user has put in."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

from lanewright.upkeep.inventory import RECEIPT, Item
from lanewright.upkeep.reading import DAMAGE, children, is_there

_BESIDE_PACKAGES = (RECEIPT, "CACHEDIR.TAG", "conda-meta/history")
_RATTLERS = re.compile(r"\..*|.*\.lock|[0-9a-f]{8}\..*|shards-v\d+")  # temporary folders, locks and channel listings


def reason_to_keep(item: Item) -> str | None:
    try:
        found = _in_build(item.path) if item.kind == "engine" else _in_packages(item)
        return next((f"it holds {file}, which Lanewright did not put there" for file in found), None)
    except DAMAGE:
        return "which of its files are Lanewright's cannot be told"


def _in_build(prefix: Path) -> Iterator[Path]:
    if not is_there(prefix / RECEIPT):  # it lists nothing yet, and the next install would clear it anyway
        return
    lists = [file for file in children(prefix / "conda-meta") if file.suffix == ".json"]
    names = {*_BESIDE_PACKAGES, *(name for file in lists for name in json.loads(file.read_bytes())["files"])}
    installed = {*lists, *(prefix / name for name in names)}
    for folder, _, files in os.walk(prefix):
        for file in (Path(folder, name) for name in sorted(files)):
            if file not in installed and file.suffix != ".pyc" and not file.is_symlink():
                yield file


def _in_packages(item: Item) -> Iterator[Path]:
    for folder in item.parts if item.kind == "packages" else ():
        for path in children(folder):
            if not (_RATTLERS.fullmatch(path.name) or is_there(path.with_name(f"{path.name}.lock"))):
                yield path
