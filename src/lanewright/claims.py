"""Who uses the cache, noted in the cache itself, since several homes may share it.

A claim is a small file that names a home, a lane file or a cache entry. An entry's claim is locked for as long as a
process that uses it lives, and its time says when it was last used. `disk --free` holds the folder of claims while it
decides and removes, so whoever claims an entry before looking for it never has it taken away.
"""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Literal

from lanewright import paths
from lanewright.files import lock, write_atomically

FORMAT_VERSION = 1
UNFINISHED = "unfinished"  # in a home

Kind = Literal["home", "lane", "entry"]

_held: dict[Path, int] = {}
_until_exit = ExitStack()


def folder() -> Path:
    return paths.cache() / "claims"


def claim_file(kind: Kind, path: Path) -> Path:
    """Return a claim's path. An entry is named by its place in the cache, which several paths may lead to."""
    name = path.relative_to(paths.cache()) if kind == "entry" else path
    return folder() / f"{kind}-{hashlib.sha256(os.fsencode(name)).hexdigest()[:32]}"


def gate(*, exclusive: bool = False) -> AbstractContextManager[int]:
    """Lock the folder of claims: shared to add a claim, exclusive to remove from the cache."""
    folder().mkdir(parents=True, exist_ok=True)
    return lock(folder(), shared=not exclusive)


def hold(entry: Path) -> None:
    """Keep this file or folder of the cache until the process ends. Call it before looking whether it is there."""
    with suppress(OSError), gate():  # a cache that cannot be written to can still be used
        if entry not in _held:
            _held[entry] = _until_exit.enter_context(lock(claim_file("entry", entry), shared=True))
        os.utime(_held[entry])


def note_lane(file: Path) -> None:
    """From now on, keep what this lane file and this home's records need."""
    with suppress(OSError), gate():
        _note("home", paths.home())
        if file.is_file():
            _note("lane", file.absolute())


def _note(kind: Kind, path: Path) -> None:
    if not (file := claim_file(kind, path)).exists():
        real = path.resolve()
        mount = next(parent for parent in (real, *real.parents) if os.path.ismount(parent))  # tells gone from away
        write_atomically(file, json.dumps({"version": FORMAT_VERSION, "path": str(path), "mount": str(mount)}))


@contextmanager
def kept_until_done(name: str) -> Iterator[None]:
    """Keep the entries that this process holds, if the block is cut short, for the command that resumes it."""
    file = paths.private_folder(UNFINISHED) / f"{name}.json"
    entries = [str(entry.relative_to(paths.cache())) for entry in list(_held) if entry.is_relative_to(paths.cache())]
    write_atomically(file, json.dumps({"version": FORMAT_VERSION, "entries": entries}))
    yield
    file.unlink(missing_ok=True)
