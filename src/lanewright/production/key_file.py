"""Read API keys from the environment or a file, and follow the file as it is edited."""

from __future__ import annotations

import os
import re
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from lanewright.config.document import read_text
from lanewright.errors import LanewrightError
from lanewright.production.gateway.access import ChangingKeys, Keys
from lanewright.progress import Progress
from lanewright.redact import GATEWAY_KEY_VARIABLE

_KEY = re.compile(r"[!-~]+")
# A file that changed this recently may still be being written, and may change again within one tick of its timestamp.
SETTLE_SECONDS = 1.0


def load_keys(file: Path | None, log: Progress) -> Keys:
    """Return the keys that a server starts with. A pipe can be read only once, so its keys never change."""
    keys = read_keys(file)
    return KeyFile(file.absolute(), keys, log) if file and file.is_file() else keys


def read_keys(file: Path | None) -> tuple[str, ...]:
    """Return the file's keys, one to a line, or else the one in the environment. Raise if any cannot be used."""
    if file:
        keys = {f"{file}:{number}": key for number, key in _key_lines(read_text(file)).items()}
    else:
        key = os.environ.get(GATEWAY_KEY_VARIABLE, "").strip()
        keys = {GATEWAY_KEY_VARIABLE: key} if key else {}
    if not keys and (file or GATEWAY_KEY_VARIABLE in os.environ):
        where = str(file or GATEWAY_KEY_VARIABLE)
        raise LanewrightError("there is no key here", where=where, remedy="give one, or none at all")
    for where, key in keys.items():
        _check_key(key, where)
    return tuple(keys.values())


def _key_lines(text: str) -> dict[int, str]:
    lines = enumerate(map(str.strip, text.splitlines()), 1)
    return {number: line for number, line in lines if line and not line.startswith("#")}


def _check_key(key: str, where: str) -> None:
    if key.startswith(f"{GATEWAY_KEY_VARIABLE}=") or key[0] == key[-1] in "'\"":  # no client would send all of that
        raise LanewrightError("this holds more than the key", where=where, remedy="leave out any NAME= and quotes")
    if not _KEY.fullmatch(key):
        raise LanewrightError("a key must be ASCII with no spaces", where=where, remedy="give one key to a line")


class KeyFile(ChangingKeys):
    """The keys that a file holds at the moment of asking. One that is empty, gone or unreadable holds none."""

    def __init__(self, path: Path, keys: tuple[str, ...], log: Progress) -> None:
        self._path, self._keys, self._log = path, keys, log
        self._ever_held = set(keys)
        self._version = self._file_version()
        self._changed_at = time.monotonic()
        self._settled = False
        self._problems: list[str] = []
        self._lock = threading.Lock()  # the Observatory asks from another thread

    def __iter__(self) -> Iterator[str]:
        with self._lock:
            if (version := self._file_version()) != self._version:
                self._version, self._changed_at, self._settled = version, time.monotonic(), False
            if not self._settled:
                self._reload()
            return iter(self._keys)

    def _file_version(self) -> tuple[int, ...] | None:
        with suppress(OSError):
            status = self._path.stat()
            return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        return None

    def _reload(self) -> None:
        try:
            if not self._path.is_file():  # opening a pipe would block every request
                raise LanewrightError("this file is gone", where=str(self._path), remedy="put it back")
            written_ago = time.time() - self._path.stat().st_ctime
            text = read_text(self._path)
        except (LanewrightError, OSError) as error:  # it stays unsettled, since the cause may pass by itself
            self._use((), [str(error)])
            return
        self._settled = max(written_ago, time.monotonic() - self._changed_at) >= SETTLE_SECONDS
        self._use(*self._usable_keys(text))

    def _usable_keys(self, text: str) -> tuple[tuple[str, ...], list[str]]:
        """Return the keys, and what is wrong with the other lines. One bad line must not keep a removed key alive."""
        keys, problems = [], []
        unended_line = 0 if text[-1:].isspace() else len(text.splitlines())
        for number, key in _key_lines(text).items():
            where = f"{self._path}:{number}"
            # Half a key is easier to guess than the whole.
            may_be_partial = number == unended_line and key not in self._ever_held
            if may_be_partial and not self._settled:
                continue
            try:
                _check_key(key, where)
                if may_be_partial and any(held.startswith(key) for held in self._ever_held):
                    raise LanewrightError("this key looks cut short", where=where, remedy="end its line if it is whole")
                keys.append(key)
            except LanewrightError as error:
                problems.append(str(error))
        return tuple(keys), problems

    def _use(self, keys: tuple[str, ...], problems: list[str]) -> None:
        for problem in (problem for problem in problems if problem not in self._problems):
            self._log.warn(problem)
        if keys != self._keys and keys:
            self._log.note(f"{self._path} has changed; keys in use: {len(keys)}")
        elif keys != self._keys:
            self._log.warn(f"{self._path} has no usable key, so every request is refused until it has one")
        self._keys, self._problems = keys, problems
        self._ever_held.update(keys)
