"""Change some words of a command in a file, and leave its other words, its lines and its comments as they are."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

from lanewright.errors import LanewrightError

# A comment line, a continuation, or a word with its quotes.
_PIECE = re.compile(
    r"""^[ \t]*+[#;].*|\\[ \t]*+$|((?:"(?:\\.|[^"\\])*+"|'[^']*+'|\\\S|[^\s\\]|\\(?![ \t]*+$) ?)++)""", re.MULTILINE
)
_MOST_NESTED = 20
MAX_WORDS = 1000  # comparing two commands takes time in the square of this


@dataclass(frozen=True)
class Syntax:
    """How one kind of file writes a command."""

    words: Callable[[str], list[str]]  # that a written word stands for, with its macros or variables filled in
    spelt_out: Callable[[str], str]  # a written word that stands for several, with those in its place
    quoted: Callable[[str], str]
    replaced: Callable[[str, str], str]  # what to write for a word, given what was written in its place


@dataclass(frozen=True)
class _Written:
    start: int
    end: int
    word: str
    alone: bool  # no other word comes from the same text


def written_words(text: str) -> list[str]:
    return [match[1] for match in _PIECE.finditer(text) if match[1]]


def command_words(text: str, syntax: Syntax) -> list[str]:
    return [each.word for each in _read(text, syntax)]


def _read(text: str, syntax: Syntax) -> list[_Written]:
    found: list[_Written] = []
    for match in (match for match in _PIECE.finditer(text) if match[1]):
        words = syntax.words(match[1])
        found += [_Written(*match.span(), word, len(words) == 1) for word in words]
        if len(found) > MAX_WORDS:
            raise LanewrightError(f"the command has over {MAX_WORDS:,} words", remedy="use --emit command")
    return found


def _differences(written: Sequence[_Written], wanted: Sequence[str]) -> Iterator[tuple[int, int, Sequence[str]]]:
    """Yield each stretch of words to replace, from the last to the first, with what takes its place."""
    matcher = SequenceMatcher(None, [each.word for each in written], wanted, autojunk=False)
    for tag, first, last, new_first, new_last in reversed(matcher.get_opcodes()):
        if tag == "replace" and last - first == new_last - new_first:  # each stays on its line
            yield from ((at, at + 1, [wanted[new_first + at - first]]) for at in reversed(range(first, last)))
        elif tag != "equal":
            yield first, last, wanted[new_first:new_last]


def with_words(text: str, wanted: Sequence[str], syntax: Syntax) -> str:
    """Return the text, changed so that it gives these words. A macro that must change is spelt out in its place."""
    for _ in range(_MOST_NESTED):
        written = _read(text, syntax)
        differences = list(_differences(written, wanted))
        shared = {(each.start, each.end) for first, last, _ in differences for each in _shared(written, first, last)}
        if not shared:
            break
        for start, end in sorted(shared, reverse=True):
            text = text[:start] + syntax.spelt_out(text[start:end]) + text[end:]
    else:
        raise LanewrightError("a flag to change is part of a longer word", remedy="write that flag plainly")
    for first, last, words in differences:
        for each in reversed(written[first + bool(words) : last]):
            text = _without(text, each.start, each.end)
        if words and first < last:
            start, end = written[first].start, written[first].end
            is_one = len(words) == 1 == last - first
            new = syntax.replaced(text[start:end], words[0]) if is_one else " ".join(map(syntax.quoted, words))
            text = text[:start] + new + text[end:]
        elif words:
            text = _inserted(text, written, first, words, syntax)
    return text


def _shared(written: Sequence[_Written], first: int, last: int) -> list[_Written]:
    """Return the words of this stretch that share their text with others. An empty stretch may be between two such."""
    if first == last and 0 < first < len(written) and written[first - 1].start == written[first].start:
        return [written[first]]
    return [each for each in written[first:last] if not each.alone]


def _inserted(text: str, written: Sequence[_Written], at: int, words: Sequence[str], syntax: Syntax) -> str:
    """Add words. In a command of several lines, new flags after a line's last word get a line each."""
    if at == 0:
        return f"{text[: written[0].start]}{' '.join(map(syntax.quoted, words))} {text[written[0].start :]}"
    end = written[at - 1].end
    line = text[text.rfind("\n", 0, end) + 1 : end]
    ends_line = re.match(r"[ \t]*+\\?[ \t]*+(\n|\Z)", text[end:]) and "\n" in text[written[0].start : end]
    indent = line[: len(line) - len(line.lstrip())]
    line_break = (" \\\n" if re.search(r"\\[ \t]*+\n", text) else "\n") + indent if ends_line else " "
    new = "".join((line_break if re.match(r"--?[A-Za-z]", word) else " ") + syntax.quoted(word) for word in words)
    return text[:end] + new + text[end:]


def _without(text: str, start: int, end: int) -> str:
    """Remove a word, and its line if that leaves it empty."""
    line_start = text.rfind("\n", 0, start) + 1
    rest = re.match(r"[ \t]*+(\\)?[ \t]*+(?=\n|\Z)", text[end:])
    if text[line_start:start].strip():
        return text[:start].rstrip(" \t") + text[end:]
    if not (rest and line_start):
        return text[:start] + text[end:].lstrip(" \t")
    before = text[: line_start - 1]
    if not rest[1]:  # it was the last line, so the one before it must not go on
        last = next((match for match in reversed([*_PIECE.finditer(before)]) if match[0].strip()[0] not in "#;"), None)
        before = before[: last.start()].rstrip(" \t") + before[last.end() :] if last and not last[1] else before
    return before + text[end + rest.end() :]
