"""The tables of language.json, which the Go port embeds too. Neither side asks its runtime about Unicode."""

from __future__ import annotations

import json
from importlib import resources
from types import MappingProxyType

_PACKAGE = resources.files(__name__.rpartition(".")[0])
_TABLES = json.loads(_PACKAGE.joinpath("language.json").read_text(encoding="utf-8"))


def _items(name: str) -> list[str]:
    return " ".join(_TABLES[name]).split(" ")


def _pairs(name: str) -> list[tuple[str, str]]:
    return [(left, right) for left, _, right in (item.partition(":") for item in _items(name))]


def _ranges(name: str) -> list[range]:
    return [range(int(ends[0], 16), int(ends[-1], 16) + 1) for ends in (item.split("-") for item in _items(name))]


def _character_class(name: str) -> str:
    return "".join(f"\\U{span[0]:08x}-\\U{span[-1]:08x}" for span in _ranges(name))


BREAKS = _character_class("breaks")
UNSPACED = _character_class("unspaced")
IDEOGRAPHS = _character_class("ideographs")
FOLDS = {code: "" for span in _ranges("dropped") for code in span} | {
    ord(source): target for target, sources in _pairs("folds") for source in sources
}
STOP_WORDS = frozenset(_items("stop_words"))
PLAIN_WORDS = tuple(_items("plain_words"))
FORMS = MappingProxyType({form: base for base, forms in _pairs("forms") for form in forms.split(",")})
SUFFIXES = tuple(_pairs("suffixes"))
MONTHS = tuple(_items("months"))
TIME_WORDS = tuple(_items("time_words"))
