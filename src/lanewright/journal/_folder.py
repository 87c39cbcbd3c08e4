"""A journal's folder: whether its two files belong together, and to this mind.

A dream syncs its entries to the archive first, and then its one record to the journal. After a crash between the two,
the epochs are in both files and are not added twice. An archive that lacks what a dream put there is restored from the
journal, so a damaged one may be cut or emptied.
"""

from __future__ import annotations

import re
from contextlib import ExitStack, closing
from pathlib import Path

from ._archive import Archive
from ._errors import StoreError
from ._log import Log
from ._state import State

_JOURNAL, _ARCHIVE = "journal.jsonl", "archive.jsonl"
_DREAMT = re.compile("epoch-[0-9]+-[0-9a-f]{16}")


def read_life(folder: Path, state: State, owner: str, speaker: str, read_only: bool, opened: ExitStack) -> Log:
    log = opened.enter_context(closing(Log(folder / _JOURNAL, "journal", state.apply, read_only=read_only)))
    if not (owner or state.owner):
        raise StoreError(f"{log.path}: holds no life yet; check the path, or give the owner")
    for name, stored, given in ("owner", state.owner, owner), ("speaker", state.speaker, speaker):
        if stored and given and stored != given:
            raise StoreError(f"{log.path}: its {name} is '{stored}', not '{given}'; give each mind a folder of its own")
    return log


def read_past(folder: Path, state: State, archive: Archive, read_only: bool, opened: ExitStack) -> Log:
    if state.archived and not (folder / _ARCHIVE).exists():
        raise StoreError(
            f"{folder / _ARCHIVE}: missing; restore it, give the archive that this life was kept with, "
            "or put an empty file there to rebuild it from the journal"
        )
    return opened.enter_context(closing(archive._load(folder / _ARCHIVE, read_only)))


def check_not_wiped(folder: Path, state: State, archive: Archive, only_of: str) -> None:
    """An archive elsewhere may be shared with an earlier life, so only the one beside the journal tells."""
    beside = folder / _ARCHIVE
    if state.owner or not (archive.path and archive.path.resolve() == beside.resolve()):
        return
    if any(_DREAMT.fullmatch(entry.episode) and only_of in ("", entry.owner) for entry in archive):
        raise StoreError(
            f"{folder / _JOURNAL}: holds no life, but {beside} holds the past of one; restore it, or use a new folder"
        )
