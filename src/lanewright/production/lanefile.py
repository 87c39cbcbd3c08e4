"""Keep the lane file in step with production.

The history changes first and the file after it. The store knows which revision the file was last given, so a rewrite
that a kill cut short is finished later, and is not mistaken for an edit.
"""

from __future__ import annotations

import json
import os
from contextlib import suppress
from pathlib import Path

from lanewright.config.diff import value_text
from lanewright.config.document import read_bytes
from lanewright.config.edit import edited
from lanewright.errors import LanewrightError
from lanewright.files import replacing
from lanewright.production.settings import DeclaredLane, Settings, as_edits, delta, differing, readable, unmasked
from lanewright.progress import Progress
from lanewright.redact import MASK
from lanewright.servers.launch.launch import lane_redactor
from lanewright.store.production import ProductionStore


def _rewritten(file: DeclaredLane, change: Settings, sources: list[DeclaredLane]) -> bytes:
    path = file.lane.path
    return edited(read_bytes(path), str(path), as_edits(_pending_edits(file, change, sources)))


def _pending_edits(file: DeclaredLane, change: Settings, sources: list[DeclaredLane]) -> Settings:
    """Return the settings that the file still lacks. Raise if a secret would go, since it may be the only copy."""
    masked, written = file.masked, file.settings
    pending = unmasked({name: value for name, value in change.items() if masked.get(name) != value}, [file, *sources])
    kept = json.dumps(written | pending)
    for name in (name for name in pending if masked.get(name) != written.get(name)):
        secrets = [written[name]] if masked[name] == MASK else lane_redactor(file.lane).secrets
        spellings = (json.dumps(secret)[1:-1] for secret in secrets)
        if any(spelt in json.dumps(written[name]) and spelt not in kept for spelt in spellings):
            raise LanewrightError(
                f"this would delete the secret in {name}, of which Lanewright keeps no copy",
                where=file.lane.where(*name.split(".")),
                remedy="save it elsewhere, take it out of the file yourself, and try again",
            )
    return pending


def check_keeps_secrets(path: Path, old: Settings, new: DeclaredLane) -> None:
    for file in readable([path]):
        _pending_edits(file, delta(old, new.masked), [new])


def _conflicts(file: DeclaredLane, old: Settings, change: Settings) -> list[str]:
    return [name for name, value in change.items() if file.masked.get(name) not in (old.get(name), value)]


def check_rewritable(path: Path, old: Settings, new: Settings, sources: list[DeclaredLane]) -> None:
    """Raise now if the file could not be given the new settings once production has changed."""
    file, change = DeclaredLane.read(path), delta(old, new)
    for name in _conflicts(file, old, change):
        raise LanewrightError(
            f"{name} has been edited to {value_text(file.masked.get(name))}, and promoting would overwrite that",
            where=file.lane.where(*name.split(".")),
            remedy=f"set it back to {value_text(old.get(name))}, or to {value_text(change[name])}",
        )
    if _rewritten(file, change, sources) != read_bytes(path) and not _writable(path.resolve()):
        raise LanewrightError(
            "the lane file cannot be written",
            where=str(path),
            remedy="allow that, or make the change in it yourself first",
        )


def _writable(path: Path) -> bool:
    return os.access(path, os.W_OK) and os.access(path.parent, os.W_OK)


def catch_up(store: ProductionStore, name: str, sources: list[DeclaredLane], progress: Progress) -> bool:
    """Write the current revision's changes to the lane file, and nothing else. Return False if that fails."""
    current, known = store.current(name), store.file(name)
    if current is None or known is None or known[1] == current.number:
        return True
    path, written = known[0], store.revision(name, known[1])
    assert written
    change = delta(written.settings, current.settings)
    try:
        file = DeclaredLane.read(path)
        text = _rewritten(file, change, [*sources, *readable([Path(current.described["file"])])])
        if text != read_bytes(path):
            replace_file(path.resolve(), text)
    except (LanewrightError, OSError) as error:
        progress.warn(f"{path} does not yet hold revision {current.number} ({error}); `serve` tries again at its start")
        return False
    store.file_holds(name, path, current.number)
    for setting in _conflicts(file, written.settings, change):
        edit = value_text(file.masked.get(setting))
        progress.warn(f"{path}: {setting} had been edited to {edit}, and was overwritten")
    if edits := differing(current.settings, file.masked).keys() - change.keys():
        progress.warn(f"{path} also has edits that production does not run: {', '.join(sorted(edits))}")
    return True


def replace_file(path: Path, text: bytes) -> None:
    """Replace a file atomically, keeping its owner and permissions, since it may hold secrets."""
    status = path.stat()
    with replacing(path) as partial:
        partial.touch(0o600, exist_ok=False)
        with partial.open("wb") as stream:
            with suppress(PermissionError):
                os.chown(partial, status.st_uid, status.st_gid)
            partial.chmod(status.st_mode)
            stream.write(text)
            stream.flush()
            os.fsync(stream.fileno())
