"""Where state and downloads live. State is its owner's alone; downloads stay readable, for containers to mount."""

from __future__ import annotations

import os
import re
import shutil
import stat
from contextlib import suppress
from pathlib import Path

import platformdirs

from lanewright.errors import LanewrightError

STORE_FILE = "runs.sqlite"
STORE_FILES = (STORE_FILE, f"{STORE_FILE}-wal", f"{STORE_FILE}-shm", f"{STORE_FILE}-journal", "runs.lock")
# The folders of a home, and how the entries of each are named, which tells it from a user's folder of the same name.
_FOLDERS = {
    "adapters": r"[0-9a-f]{16}|gate-.+",
    "demo": r"chat\d*\.yaml",
    "live": r"\d{8}-[0-9a-f]+",
    "logs": r"twin-.+",
    "production": r"engines|control|.*lock|observatory-key|probation",
    "psyches": r"\.?\d{8}-\d{6}-[0-9a-f]+",
    "traffic": r"traffic\..+",
    "unfinished": r".+\.json",
}
_OTHER_USERS = stat.S_IRWXG | stat.S_IRWXO


def home() -> Path:
    chosen = os.environ.get("LANEWRIGHT_HOME")
    try:
        return Path(chosen).expanduser().absolute() if chosen else platformdirs.user_data_path("lanewright")
    except RuntimeError:
        what = f"{chosen or '~'} starts with a home folder that does not exist"
        raise LanewrightError(what, where="LANEWRIGHT_HOME", remedy="set it to a whole path") from None


def cache() -> Path:
    return platformdirs.user_cache_path("lanewright").absolute()


def make_private_home(folder: Path) -> None:
    """Create a home if it is missing, and keep other users out of it and out of what Lanewright has stored there.

    A folder that has other uses, such as $HOME or /tmp, keeps its mode.
    """
    holds_cache = cache().is_relative_to(folder)
    folder.mkdir(mode=0o777 if holds_cache else 0o700, parents=True, exist_ok=True)
    own_names = "|".join(map(re.escape, (*STORE_FILES, *_FOLDERS)))
    is_default = folder == platformdirs.user_data_path("lanewright")
    is_user_home = os.path.realpath(folder) == os.path.realpath(os.path.expanduser("~"))  # noqa: PTH111 - never raises
    if not (holds_cache or is_user_home):
        _keep_others_out(folder, only_if_it_holds=None if is_default else own_names)
    for name in STORE_FILES:
        _keep_others_out(folder / name)
    for name, entries in _FOLDERS.items():
        _keep_others_out(folder / name, only_if_it_holds=entries)


def private_folder(name: str) -> Path:
    """Return one of the home's folders, creating it if it is missing."""
    make_private_home(home())
    (folder := home() / name).mkdir(mode=0o700, exist_ok=True)
    return folder


def _keep_others_out(path: Path, only_if_it_holds: str | None = None) -> None:
    with suppress(OSError):  # it is missing, or on a disk that is read-only or has no modes
        mode = (status := path.stat()).st_mode
        is_mine = status.st_uid == path.lstat().st_uid == os.geteuid()
        if not (mode & _OTHER_USERS and is_mine) or mode & stat.S_ISVTX:
            return
        if only_if_it_holds is None or all(re.fullmatch(only_if_it_holds, entry.name) for entry in path.iterdir()):
            path.chmod(stat.S_IMODE(mode) & ~_OTHER_USERS)


def require_space(folder: Path, size: int, purpose: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    free = shutil.disk_usage(folder).free
    if free < size:
        raise LanewrightError(
            f"the disk is too full for {purpose}: {folder} has {free / 1e6:,.0f} MB free and needs {size / 1e6:,.0f}",
            remedy="free some space, or move that folder with LANEWRIGHT_HOME (runs) or XDG_CACHE_HOME (downloads)",
        )
