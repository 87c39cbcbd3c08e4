"""The user's books, notes and conversations, stacked into one long text."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lanewright.engines.log import cleaned
from lanewright.errors import LanewrightError
from lanewright.workloads.files import MAX_BYTES, EmptyFileError, UserFile, json_records, lowered, read_file

_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_TEXT_SUFFIXES = (".txt", ".md", *_JSON_SUFFIXES)
_HOLDERS = ("messages", "conversations", "conversation", "chat_messages", "turns", "body", "message")
_SPEAKERS = ("speaker", "name", "role", "from", "sender", "author")
_TEXTS = ("content", "text", "value", "mes", "message", "prompt", "parts")
# Each piece carries the space before it. Text without stops is cut every few hundred letters.
_SENTENCE = re.compile(
    r"""(?s)\s*(?:.{1,400}?(?:[.!?]["'\u201d\u2019)]*(?=\s)|[\u3002\uff01\uff1f]|(?=\n)|\Z)|.{1,400}(?=\s)|.{1,400})"""
)


@dataclass(frozen=True)
class Material:
    """The user's own text, to measure recall on."""

    text: str
    files: tuple[dict[str, str], ...]

    def sentences(self, letters: int) -> list[str]:
        """Return the sentences in its first `letters`."""
        found = _SENTENCE.findall(self.text, 0, letters)
        return found if letters >= len(self.text) else found[:-1]

    def too_short(self, has: str, wanted: int) -> LanewrightError:
        return LanewrightError(
            f"the material has {has}, too few for a depth of {wanted:,} tokens",
            where=self.files[0]["file"] if len(self.files) == 1 else "--material",
            remedy="give more files, or a lower --max-input-tokens",
        )


def read_material(paths: Sequence[Path]) -> Material:
    """Read the user's files as one text. A folder stands for the text and JSON files in it, by name."""
    texts, files, size = [], [], 0
    for file in (file for path in paths for file in (_inside(path) if path.is_dir() else [read_file(path)])):
        size += len(file.text)
        if size > MAX_BYTES:
            what = f"the material is larger than {MAX_BYTES >> 20} MiB in all"
            raise LanewrightError(what, where=str(file.path), remedy="give fewer files")
        is_json = file.path.suffix.lower() in _JSON_SUFFIXES or re.match(r'\s*\{\s*"', file.text)
        texts.append(_conversation(file) if is_json else _prose(file.text))
        files.append(file.describe())
    # JSON can spell half a character, which no engine takes.
    return Material("".join(f"\n\n{cleaned(text)}" for text in texts).encode(errors="replace").decode(), tuple(files))


def _inside(folder: Path) -> Iterator[UserFile]:
    """Folders of notes hold empty ones, which are passed over."""
    count = 0
    for path in sorted(folder.iterdir()):
        if path.suffix.lower() in _TEXT_SUFFIXES and path.name[0] != "." and path.is_file():
            with suppress(EmptyFileError):
                yield read_file(path)
                count += 1
    if not count:
        what = f"this folder has no {', '.join(_TEXT_SUFFIXES)} file with any text"
        raise LanewrightError(what, where=str(folder), remedy="name the files, or the folders that hold them")


def _prose(text: str) -> str:
    paragraphs = "\n".join(line.strip() for line in text.split("\n")).split("\n\n")
    return "\n\n".join(filter(None, (" ".join(paragraph.split()) for paragraph in paragraphs)))


def _conversation(file: UserFile) -> str:
    lines = [turn for _, record in json_records(file) for turn in _turns(record)]
    if not lines:
        remedy = 'give lines such as {"role": "user", "content": "…"} or {"messages": […]}'
        raise LanewrightError("no record has any text", where=str(file.path), remedy=remedy)
    return "\n".join(lines)


def _turns(record: Any) -> Iterator[str]:
    match record:
        case [str(speaker), str(text)]:
            yield from _turns({"speaker": speaker, "text": text})
        case list():
            yield from (turn for item in record for turn in _turns(item))
        case {"mapping": dict(nodes), "current_node": str(last)}:  # ChatGPT keeps a tree of edits
            yield from _turns(_branch(nodes, last))
        case dict():
            fields = lowered(record)
            held = next((fields[name] for name in _HOLDERS if isinstance(fields.get(name), list | dict)), None)
            if held is not None:
                yield from _turns(held)
            elif text := " ".join(_first(fields, _TEXTS).split()):
                speaker = " ".join(_first(fields, _SPEAKERS).split())
                yield f"{speaker}: {text}" if speaker else text


def _branch(nodes: dict[str, Any], last: Any) -> list[Any]:
    left, branch = dict(nodes), []
    while isinstance(last, str) and isinstance(node := left.pop(last, None), dict):
        branch.append(node)
        last = node.get("parent")
    return branch[::-1]


def _first(value: Any, names: Sequence[str]) -> str:
    """Text that may be a string, a list of parts, or a record that has one of `names`."""
    if isinstance(value, dict):
        return next(filter(None, (_first(value.get(name), names) for name in names)), "")
    if isinstance(value, list):
        return " ".join(filter(None, (_first(part, names) for part in value)))
    return value if isinstance(value, str) else ""
