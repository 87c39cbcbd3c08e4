"""Keep the lane file in step with production.

The history changes first and the file after it. The store knows which revision the file was last given, so a rewrite
that a kill cut short is finished later, and is not mistaken for an edit.
"""

from __future__ import annotations

import json
import os
import tempfile
from contextlib import suppress
from pathlib import Path

from lanewright.config.document import read_bytes
from lanewright.config.edit import edited
from lanewright.errors import LanewrightError
from lanewright.production.settings import Declared, Settings, as_edits, delta, differing, readable, shown, unmasked
from lanewright.progress import Progress
from lanewright.redact import MASK
from lanewright.servers.launch.launch import lane_redactor
from lanewright.store.production import ProductionStore


def _rewritten(file: Declared, change: Settings, donors: list[Declared]) -> bytes:
    path = file.lane.path
    return edited(read_bytes(path), str(path), as_edits(_owed(file, change, donors)))


def _owed(file: Declared, change: Settings, donors: list[Declared]) -> Settings:
    """Raises if a secret would go: the file may hold its only copy."""
    masked, written = file.masked, file.settings
    owed = unmasked({name: value for name, value in change.items() if masked.get(name) != value}, [file, *donors])
    kept = json.dumps(written | owed)
    for name in (name for name in owed if masked.get(name) != written.get(name)):
        secrets = [written[name]] if masked[name] == MASK else lane_redactor(file.lane).secrets
        spellings = (json.dumps(secret)[1:-1] for secret in secrets)
        if any(spelt in json.dumps(written[name]) and spelt not in kept for spelt in spellings):
            raise LanewrightError(
                f"this would delete the secret in {name}, of which Lanewright keeps no copy",
                where=file.lane.where(*name.split(".")),
                remedy="save it elsewhere, take it out of the file yourself, and try again",
            )
    return owed


def check_keeps_secrets(path: Path, old: Settings, new: Declared) -> None:
    for file in readable([path]):
        _owed(file, delta(old, new.masked), [new])


def _conflicts(file: Declared, old: Settings, change: Settings) -> list[str]:
    return [name for name, value in change.items() if file.masked.get(name) not in (old.get(name), value)]


def check_rewritable(path: Path, old: Settings, new: Settings, donors: list[Declared]) -> None:
    """Raise now for whatever would go wrong once production has changed."""
    file, change = Declared.read(path), delta(old, new)
    for name in _conflicts(file, old, change):
        raise LanewrightError(
            f"{name} has been edited to {shown(file.masked.get(name))}, and promoting would overwrite that",
            where=file.lane.where(*name.split(".")),
            remedy=f"set it back to {shown(old.get(name))}, or to {shown(change[name])}",
        )
    if _rewritten(file, change, donors) != read_bytes(path) and not _writable(path.resolve()):
        raise LanewrightError(
            "the lane file cannot be written",
            where=str(path),
            remedy="allow that, or make the change in it yourself first",
        )


def _writable(path: Path) -> bool:
    return os.access(path, os.W_OK) and os.access(path.parent, os.W_OK)


def catch_up(store: ProductionStore, name: str, donors: list[Declared], progress: Progress) -> bool:
    """Write what the file is owed, and nothing else. False if it is still behind."""
    current, known = store.current(name), store.file(name)
    if current is None or known is None or known[1] == current.number:
        return True
    path, written = known[0], store.revision(name, known[1])
    assert written
    change = delta(written.settings, current.settings)
    try:
        file = Declared.read(path)
        text = _rewritten(file, change, [*donors, *readable([Path(current.described["file"])])])
        if text != read_bytes(path):
            replace_file(path.resolve(), text)
    except (LanewrightError, OSError) as error:
        progress.warn(f"{path} does not yet hold revision {current.number} ({error}); `serve` tries again at its start")
        return False
    store.file_holds(name, path, current.number)
    for setting in _conflicts(file, written.settings, change):
        progress.warn(f"{path}: {setting} had been edited to {shown(file.masked.get(setting))}, and was overwritten")
    if edits := differing(current.settings, file.masked).keys() - change.keys():
        progress.warn(f"{path} also has edits that production does not run: {', '.join(sorted(edits))}")
    return True


def replace_file(path: Path, text: bytes) -> None:
    """In one step, with its permissions: it may hold secrets."""
    status = path.stat()
    descriptor, partial = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(descriptor, "wb") as stream:
            with suppress(PermissionError):
                os.fchown(descriptor, status.st_uid, status.st_gid)
            os.fchmod(descriptor, status.st_mode)
            stream.write(text)
            stream.flush()
            os.fsync(descriptor)
        Path(partial).replace(path)
    finally:
        Path(partial).unlink(missing_ok=True)
