"""Read and write `names.yaml`, the names that were found, for the user to correct. Edits are never overwritten."""

from __future__ import annotations

import io
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NoReturn, get_args

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.events import CollectionEndEvent, CollectionStartEvent
from ruamel.yaml.parser import RoundTripParser

from lanewright.config.messages import suggestion
from lanewright.errors import LanewrightError
from lanewright.voice.corpus.sources import book_text
from lanewright.voice.corpus.typography import normalise
from lanewright.voice.rename.lexicon import fold
from lanewright.voice.rename.survey import WORD
from lanewright.voice.stored import too_new

FORMAT_VERSION = 1
MAP = "names.yaml"
MAX_BYTES = 4 << 20
MAX_DEPTH = 8
NameKind = Literal["female", "male", "surname", "place", "other", "unsure", "keep"]
_NAME = re.compile(r"(?=..)[^\W\d_]+(?:(?:\.? |[-']|' )[^\W\d_]+)*")
_FIELDS = ("kind", "to", "only_in", "review", "count", "why")
_GROUPS = {  # by whether an entry is held, and whether it is kept
    (True, False): "Held for review. Until you say what they are, these get a name that fits anyone.",
    (True, True): "Held for review. These stay as they are, unless you give them a kind.",
    (False, False): "Replaced.",
    (False, True): "Kept.",
}
_PREAMBLE = """\
# The names that were found. Edit this file, then run the same `lanewright adapter rename` again.
#
#   kind     female, male, surname or place: the pool that the new name comes from
#            other, unsure: a name that fits anyone or anything; keep: not replaced
#   to       a new name of your own, or a list with one for each copy
#   only_in  the works in which a common word is a name
#   review   why you should look; delete it when you have
#
# To add a name or a phrase that was missed, write a line such as `Old Tom: male`.
"""


@dataclass(frozen=True)
class NameEntry:
    """One line of the map: a name, its kind, and what it is to become."""

    name: str
    kind: NameKind
    count: int = 0
    why: str = ""
    review: str = ""
    only_in: tuple[str, ...] = ()
    to: tuple[str, ...] = ()
    where: str | None = None

    @property
    def held(self) -> bool:
        return self.kind == "unsure" or (self.kind == "keep" and bool(self.review))


@dataclass(frozen=True)
class NameMap:
    """A parsed map, with its text and the digest of the corpus that it was made for."""

    corpus: str
    entries: list[NameEntry]
    text: str


def key_of(name: str) -> tuple[str, ...]:
    return tuple(map(fold, WORD.findall(name)))


def new_map(corpus: str, entries: list[NameEntry]) -> str:
    lines = [_PREAMBLE, f"version: {FORMAT_VERSION}", f"corpus: {corpus}", "names:"]
    for group, heading in _GROUPS.items():
        if members := [_line(entry) for entry in entries if (entry.held, entry.kind == "keep") == group]:
            lines += ["", f"  # {heading}", *members]
    return "\n".join(lines) + "\n"


def extended_map(old: NameMap, corpus: str, found: list[NameEntry]) -> str:
    """Add newly found names to the user's map, for a corpus that has changed."""
    known, yaml = {key_of(entry.name) for entry in old.entries}, YAML()
    yaml.width, yaml.preserve_quotes = 4096, True
    document, text = yaml.load(old.text), io.StringIO()
    document["corpus"], document["names"] = corpus, document.get("names") or {}
    document["names"].update(yaml.load("\n".join(_line(e) for e in found if key_of(e.name) not in known)) or {})
    yaml.dump(document, text)
    return text.getvalue()


def _line(entry: NameEntry) -> str:
    fields = {"count": entry.count, "only_in": list(entry.only_in), "why": entry.why, "review": entry.review}
    rest = "".join(f", {name}: {json.dumps(value, ensure_ascii=False)}" for name, value in fields.items() if value)
    name = json.dumps(entry.name) if entry.name in ("Null", "True", "False") else entry.name
    return f"  {name}: {{kind: {entry.kind}{rest}}}"


def read_map(path: Path) -> NameMap:
    if path.stat().st_size > MAX_BYTES:
        raise LanewrightError(f"the map is larger than {MAX_BYTES >> 20} MiB", where=str(path), remedy="delete it")
    try:
        text = book_text(path.read_bytes())[0].replace("\u00a0", " ")
    except LanewrightError as error:
        raise LanewrightError("this is not a text file", where=str(path), remedy="save it as UTF-8") from error
    try:
        document = _load(text, path)
    except (YAMLError, ValueError, TypeError, OverflowError, AssertionError) as error:
        marked = isinstance(error, MarkedYAMLError) and error.problem_mark
        where = f"{path}:{marked.line + 1}" if marked else str(path)
        problem = re.sub(
            r" with value.*", "", getattr(error, "problem", None) or "a value cannot be read", flags=re.DOTALL
        )
        raise LanewrightError(f"this is not YAML ({problem:.100})", where=where, remedy="mend the line") from error
    if not isinstance(document, dict) or "names" not in document or not isinstance(document["names"] or {}, dict):
        raise LanewrightError("this is not a map of names", where=str(path), remedy="delete it to have a new one made")
    if (version := document.get("version", 1)) not in (FORMAT_VERSION, str(FORMAT_VERSION)):
        raise too_new(version, FORMAT_VERSION, path)
    for key in document.keys() - {"version", "corpus", "names"}:
        _refuse(f"{key!r:.60} is outside `names`", str(path), "indent its line by two spaces")
    names: Any = document["names"] or {}
    entries: dict[tuple[str, ...], NameEntry] = {}
    for name, value in names.items():
        line = names.lc.data.get(name, [0])[0] + 1
        entry = _entry(str(name), value, f"{path}:{line}")
        if earlier := entries.get(key_of(entry.name)):
            _refuse(f"{entry.name!r} is also at {earlier.where}", entry.where, "keep one of them")
        entries[key_of(entry.name)] = entry
    return NameMap(str(document.get("corpus")), list(entries.values()), text)


def _load(text: str, path: Path) -> Any:
    """Parse YAML without aliases or deep nesting. A map needs neither, and either can take for ever to load."""

    class _BoundedParser(RoundTripParser):
        depth = 0

        def get_event(self) -> Any:
            event = super().get_event()
            self.depth += isinstance(event, CollectionStartEvent) - isinstance(event, CollectionEndEvent)
            where = f"{path}:{event.start_mark.line + 1}"
            if self.depth > MAX_DEPTH:
                _refuse(f"values are nested more than {MAX_DEPTH} deep", where, "close the brackets, or remove them")
            if getattr(event, "anchor", None) or getattr(event, "tag", None):
                _refuse("a value starts with &, * or !", where, "write it out, or put it in quotes")
            return event

    yaml = YAML(typ="rt")
    yaml.Parser = _BoundedParser
    return yaml.load(text)


def _entry(name: str, value: Any, where: str) -> NameEntry:
    fields = {str(key).lower(): each for key, each in value.items()} if isinstance(value, dict) else {"kind": value}
    name = normalise(name)
    name = " ".join((name.title() if name.islower() or name.isupper() else name).split())
    if not 0 < len(key_of(name)) <= 8 or not (_NAME.fullmatch(name) and name[0].isupper()):
        _refuse(f"{name!r:.60} is not a name", where, "write one to eight words, starting with a capital")
    for field in fields.keys() - set(_FIELDS):
        _refuse(f"unknown field {field!r:.40}", where, suggestion(field, _FIELDS))
    given = fields.get("kind", "other")
    kind: Any = given.strip().lower() if isinstance(given, str) else ""
    if kind not in get_args(NameKind):
        _refuse(f"unknown kind {kind!r:.40} for {name!r:.60}", where, suggestion(kind, get_args(NameKind)))
    count = fields["count"] if isinstance(fields.get("count"), int) else 0
    review = fields["review"] if isinstance(fields.get("review"), str) else ""
    only_in, to = (_texts(field, fields.get(field), where) for field in ("only_in", "to"))
    if to and kind == "keep":
        _refuse(f"{name!r:.60} is both kept and given a new name", where, "change its kind, or delete `to`")
    return NameEntry(name, kind, count, "", review, only_in, to, where)


def _texts(field: str, value: Any, where: str) -> tuple[str, ...]:
    values = value if isinstance(value, list) else [] if value is None else [value]
    if not all(isinstance(each, str | int) and str(each).strip() for each in values):
        _refuse(f"{field} is not text", where, "write a word, or a list such as [one, two]")
    return tuple(" ".join(str(each).split()) for each in values)


def _refuse(what: str, where: str | None, remedy: str) -> NoReturn:
    raise LanewrightError(what, where=where, remedy=remedy)
