"""Headings that open something other than a numbered chapter."""

from __future__ import annotations

import re
from typing import Literal

from lanewright.voice.corpus.book import TextBlock
from lanewright.voice.corpus.headings import is_title

Matter = Literal["contents", "notes", "transcriber", "end of volume", "end", "other"]

_MORE = r"(?:\s*[.:—–-]+\s*\S.{0,80}| (?:to|of|on|by|from|for) .{1,80}| [\dA-Z]{1,4})?"
_KINDS: dict[Matter, str] = {
    "contents": rf"(?:(?:table of |detailed )?contents|(?:list of )?(?:illustrations|plates)){_MORE}",
    "notes": rf"(?:foot-?notes?|end-?notes|notes){_MORE}",
    "end of volume": r"(?:the )?end of (?:the )?(?:\w+ )?(?:vol|volume|book|part)\b.{0,20}",
    "end": r"the ?end|finis|fin|end",
    "other": r"(?:the )?(?:(?:author|editor|translator|publisher)s?'?s? |biographical |historical |introductory )?"
    r"(?:preface|foreword|introduction|dedication|afterword|appendix|appendices|glossary|index|errata|bibliography"
    r"|acknowledge?ments?|advertisements?|colophon|imprint|(?:un)?copyright|title page|cover|note"
    r"|half[ -]?title(?: page)?|(?:reading group|readers?'?s?) guide|discussion questions|questions for discussion"
    r"|also available|an excerpt|excerpt|sneak peek|newsletter|permissions"
    rf"|about the (?:author|publisher|type)|a note|also by .+|(?:other )?(?:books|works|novels) by .+|praise){_MORE}"
    r"|by the same author|printed (?:by|in|at|for) .{1,120}",
}
_PATTERNS = {kind: re.compile(pattern, re.IGNORECASE) for kind, pattern in _KINDS.items()}
_TRANSCRIBER = re.compile(
    r"(?i)\W{0,12}(?:original )?(?:transcriber|e-?text editor)['\u2019]?s?['\u2019]? "
    r"(?:notes?|amendments|corrections|changes|bookmarks)(?:\W*$|\s*[:.—–|-])"
    r"|\W{0,12}(?:notes?|(?:\w+ )?errors corrected|corrections(?: made)?) (?:by|from|of) (?:the )?(?:e-?text )?"
    r"transcriber\s*(?:[:.]|$)"
)
_IMPRINT = re.compile(
    r"(?:(?i:copyright),? (?:©|\([cC]\)|\d{4})|©|(?i:all rights reserved)|ISBN\b"
    r"|(?!.*\b(?:I|me|my|we|he|his|she|her|it|they|is|was|were|had)\b)"  # a sentence of the story has one of these
    r"(?:(?i:printed|(?:first )?published) (?i:by|in|at|for) (?:the )?[A-Z\d]|(?i:(?:the )?end of )[A-Z].*, by [A-Z]"
    r"|[A-Z][^\"]{0,80}, (?:Printers?|PRINTERS?)[,.]))"
)
_VOLUME_ENDS = re.compile(r"(?i)(?:the )?end of (?:the \w+ (?:volume|book|part)|(?:volume|book|part) \w+)")
# These are the story's, unless set well apart.
_STORYS_OWN = re.compile(r"(?i)(?:an? |the )?(?:note|advertisement|cover|praise|printed|excerpt|newsletter)\b")
_OPENING = re.compile(rf"(?i)(?:the )?(?:prologue|prelude|proem|induction){_MORE}")
_CLOSING = re.compile(rf"(?i)(?:the )?(?:epilogue|conclusion|finale|interlude|l'envoi|postlude){_MORE}")


def matter_of(block: TextBlock) -> Matter | None:
    if _TRANSCRIBER.match(block.lines[0].strip()[:80]):
        return "transcriber"
    text = _as_heading(block.lines[0]) if len(block.lines) > 2 else _as_heading(block.text)
    if _VOLUME_ENDS.fullmatch(text) and text[0].isupper():
        return "end of volume"
    if not text or not (block.level or is_title(text) or (block.gap > 1 and " " not in text) or text == "The end"):
        return None
    kind = next((kind for kind, pattern in _PATTERNS.items() if pattern.fullmatch(text)), None)
    if kind in ("other", "notes") and not (block.level or block.gap > 1) and _STORYS_OWN.match(text):
        return None
    return kind


def is_imprint(block: TextBlock) -> bool:
    """A printer's or a publisher's line. A story may have the like, so it counts only at a book's two ends."""
    return block.words <= 80 and bool(_IMPRINT.match(block.text.replace("_", "")))


def is_byline(text: str) -> bool:
    return text.lower() == "by" or (text[:3].lower() == "by " and len(text) < 80 and is_title(text[3:]))


def is_prologue(block: TextBlock) -> bool:
    return _is(_OPENING, block)


def is_epilogue(block: TextBlock) -> bool:
    return _is(_CLOSING, block)


def _is(pattern: re.Pattern[str], block: TextBlock) -> bool:
    text = _as_heading(block.text)
    return bool(pattern.fullmatch(text)) and bool(block.level or is_title(text))


def _as_heading(text: str) -> str:
    if len(text) > 160:
        return ""
    text = text.strip(" .:*_=~[]—–-").replace("\u2019", "'")
    return text.replace(" ", "") if re.fullmatch(r"(?:\w +){3,}\w", text) else text
