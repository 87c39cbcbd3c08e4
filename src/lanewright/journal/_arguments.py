"""Checks of the arguments that are not text."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar

from ._errors import InputError

T = TypeVar("T")


def wrong_type(where: str, value: object, wanted: str) -> InputError:
    return InputError(f"{where} is of type {type(value).__name__}; give {wanted}")


def check_optional(where: str, value: object, kind: type) -> None:
    if not (value is None or isinstance(value, kind)):
        raise wrong_type(where, value, f"an instance of {kind.__name__}")


def check_function(where: str, value: object) -> None:
    if not (value is None or callable(value)):
        raise wrong_type(where, value, "a function")


def check_list(where: str, values: object, kind: type[T]) -> list[T]:
    wanted = f"a list of {kind.__name__}"
    if not isinstance(values, Iterable) or isinstance(values, (str, kind)):
        raise wrong_type(where, values, wanted)
    found = list(values)
    for value in found:
        if not isinstance(value, kind):
            raise wrong_type(f"an item of {where}", value, wanted)
    return found


def check_path(path: object) -> Path | None:
    if path is None:
        return None
    name = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(name, str):
        raise wrong_type("path", path, "a string or a Path")
    if not name or "\0" in name:  # an unset variable would otherwise mean the working directory
        raise InputError(f"path is {name!r:.80}; give a real one, or None to stay in memory")
    return Path(name)
