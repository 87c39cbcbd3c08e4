"""Read a YAML file as people save it, remembering each value's line.

Every scalar stays text, so `1.10`, `on` and `010` reach the engine as written; a field's own type converts it later.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.events import CollectionEndEvent, CollectionStartEvent
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from lanewright import files
from lanewright.errors import LanewrightError

MAX_BYTES = 128 << 10
MAX_DEPTH = 20
MAX_VALUES = 10_000
MAX_DOCUMENTS = 100

Keys = tuple[str, ...]
_CORE_TAG = "tag:yaml.org,2002:"
_PASTED_SPACES = re.compile(r"(?m)(?:^|(?<=[:-]))[ \xa0]+")  # web pages indent with no-break spaces


@dataclass
class Document:
    """A YAML file's data, with the file and line of each value."""

    data: Any
    places: dict[Keys, str] = field(default_factory=dict)


def spelt_key(under: Keys, key: str) -> str:
    """Return a key in lower case, unless the user chose it: a variable, or a key inside a knob."""
    return key if under == ("env",) or (under[:1] == ("knobs",) and len(under) > 1) else key.lower()


def read_document(path: Path) -> Document:
    return parse_document(read_text(path), str(path))


def read_text(path: Path) -> str:
    return decode(read_bytes(path), str(path))


def read_bytes(path: Path, most: int = MAX_BYTES) -> bytes:
    """Read one byte more than `most` at the most, which shows whether the file is too large."""
    try:
        with path.open("rb") as stream:
            return stream.read(most + 1)
    except OSError as error:
        raise LanewrightError(
            f"cannot read this file ({error.strerror})", where=str(path), remedy="check the path"
        ) from error


def decode(raw: bytes, name: str) -> str:
    """Return the text of a small file, or raise an error that names it."""
    if len(raw) > MAX_BYTES:
        raise LanewrightError(f"the file is larger than {MAX_BYTES >> 10} KiB", where=name, remedy="check the path")
    if (text := files.decode(raw)) is None:
        raise LanewrightError("this is not UTF-8 or UTF-16 text", where=name, remedy="save the file as UTF-8")
    return text


def compose(text: str, name: str) -> Any:
    """Return the root node, or None. Its marks are positions in `text`."""
    text = _PASTED_SPACES.sub(lambda match: " " * len(match[0]), text)
    try:
        _check_size(text, name)
        return YAML(typ="safe", pure=True).compose(text)
    except (YAMLError, ValueError, OverflowError, AssertionError) as error:
        raise _syntax_error(error, text, name) from None  # the original quotes the line, which may hold a secret


def parse_document(text: str, name: str, *, keep_case: bool = False, repeats: list[str] | None = None) -> Document:
    """A key that is given twice is an error. With `repeats`, the last one counts, and a note on it is added there."""
    root, builder = compose(text, name), _Builder(name, keep_case, repeats)
    if root is None:
        return Document(None, {(): f"{name}:1"})
    return Document(builder.build(root, ()), {(): builder.place(root), **builder.places})


def parse_documents(text: str, name: str, repeats: list[str] | None = None) -> Iterator[tuple[int, Any]]:
    """Yield the first line and the data of each document of a file that may hold several. Keys keep their case."""
    pieces = re.split(r"(?m)^---(?!\S)", re.sub(r"(?m)^%.*", "", files.unix_newlines(text)))
    if len(pieces) > MAX_DOCUMENTS:
        raise LanewrightError(f"it has over {MAX_DOCUMENTS} documents", where=name, remedy="give the workload's")
    above = 0
    for piece in pieces:
        try:
            yield above + 1, parse_document(piece, name, keep_case=True, repeats=repeats).data
        except LanewrightError:  # again, for the error to have its line in the whole file
            parse_document("\n" * above + piece, name, keep_case=True, repeats=repeats)
            raise
        above += piece.count("\n")


def _check_size(text: str, name: str) -> None:
    depth = 0
    for count, event in enumerate(YAML(typ="safe", pure=True).parse(text)):
        if count > 3 * MAX_VALUES + 4:  # each value with a key and an end, inside a stream and a document
            where = f"{name}:{event.start_mark.line + 1}"
            what = f"the file is too large (the limit is {MAX_VALUES:,} values)"
            raise LanewrightError(what, where=where, remedy="check the path")
        depth += isinstance(event, CollectionStartEvent) - isinstance(event, CollectionEndEvent)
        if depth > MAX_DEPTH:
            where = f"{name}:{event.start_mark.line + 1}"
            raise LanewrightError(f"values are nested more than {MAX_DEPTH} deep", where=where, remedy="flatten them")


def _syntax_error(error: Exception, text: str, name: str) -> LanewrightError:
    mark = getattr(error, "problem_mark", None)
    line = mark.line + 1 if mark else text.count("\n", 0, getattr(error, "position", 0)) + 1
    problem = getattr(error, "problem", None) or getattr(error, "reason", None) or "it cannot be parsed"
    remedy = "check the indentation, and quote values that hold special characters"
    if "'\\t'" in problem:
        problem, remedy = "it has a tab", "indent with spaces"
    elif "'`'" in problem:
        problem, remedy = "it has a backtick", "remove the ``` lines of a Markdown block"
    elif "another document" in problem:
        problem, remedy = "a second document starts here", "keep one lane in each file"
    elif "undefined alias" in problem or "tag handle" in problem:
        problem, remedy = "a value starts with * or !", "put it in quotes"
    return LanewrightError(f"not valid YAML: {problem}", where=f"{name}:{line}", remedy=remedy)


class _Builder:
    def __init__(self, name: str, keep_case: bool, repeats: list[str] | None) -> None:
        self.name = name
        self.keep_case = keep_case
        self.repeats = repeats
        self.places: dict[Keys, str] = {}
        self.values = 0
        self.characters = 0

    def place(self, node: Node) -> str:
        return f"{self.name}:{node.start_mark.line + 1}"

    def build(self, node: Node, keys: Keys, depth: int = 0) -> Any:
        self.values += 1
        self.characters += len(node.value) if isinstance(node, ScalarNode) else 0
        if self.values > MAX_VALUES or self.characters > 2 * MAX_BYTES or depth > MAX_DEPTH:
            raise LanewrightError(
                f"the file, with its aliases expanded, is too large (the limit is {MAX_VALUES:,} values)",
                where=self.place(node),
                remedy="remove aliases that repeat each other",
            )
        tag = str(node.tag)
        if not tag.startswith(_CORE_TAG) or "python" in tag:
            raise LanewrightError("YAML tags are not read", where=self.place(node), remedy="put the value in quotes")
        if isinstance(node, ScalarNode):
            if "\0" in node.value or any("\ud800" <= letter <= "\udfff" for letter in node.value):
                raise LanewrightError("this escape is not a character", where=self.place(node), remedy="remove it")
            return None if tag == f"{_CORE_TAG}null" else node.value
        if isinstance(node, MappingNode):
            return self.mapping(node, keys, depth)
        for index, item in enumerate(node.value):
            self.places[(*keys, str(index))] = self.place(item)
        return [self.build(item, (*keys, str(index)), depth + 1) for index, item in enumerate(node.value)]

    def mapping(self, node: MappingNode, keys: Keys, depth: int) -> dict[str, Any]:
        inherited: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key_node, value_node in sorted(node.value, key=lambda pair: pair[0].value != "<<"):
            if not isinstance(key_node, ScalarNode):
                raise LanewrightError(
                    "a key must be plain text", where=self.place(key_node), remedy="quote values that hold braces"
                )
            if key_node.value == "<<":
                inherited = self.merged(value_node, keys, depth) | inherited
                continue
            key = key_node.value if self.keep_case else spelt_key(keys, key_node.value)
            if key in own and self.repeats is None:
                raise LanewrightError(
                    f"{key!r} is given twice (first at {self.places[(*keys, key)]})",
                    where=self.place(key_node),
                    remedy="keep one",
                )
            self.places[(*keys, key)] = self.place(key_node)
            value = self.build(value_node, (*keys, key), depth + 1)
            if self.repeats is not None and own.get(key, value) != value:
                self.repeats.append(f"`{'.'.join((*keys, key))}` is given twice, and the last one counts")
            own[key] = value
        return inherited | own

    def merged(self, node: Node, keys: Keys, depth: int) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        for source in node.value if isinstance(node, SequenceNode) else [node]:
            if not isinstance(source, MappingNode):
                raise LanewrightError("<< takes a mapping", where=self.place(source), remedy="point it at one")
            merged = self.build(source, keys, depth + 1) | merged
        return merged
