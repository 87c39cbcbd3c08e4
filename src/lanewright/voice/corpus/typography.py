"""Spell quotes and dashes in one way, so that no typesetter's habit passes for an author's."""

from __future__ import annotations

import re
import unicodedata

_MARKS = str.maketrans(
    dict.fromkeys("“”„‟«»″＂", '"')  # noqa: RUF001
    | dict.fromkeys("\u2018\u2019\u201a\u201b\u2039\u203a\u2032\u02bc`\u00b4", "'")
    | dict.fromkeys("\u2010\u2011\u2212", "-")
    | dict.fromkeys("\u00a0\u2002\u2003\u2007\u2009\u200a\u202f\t", " ")
    | dict.fromkeys("\u00ad\u200b\u200c\u200d\u2060\ufeff", "")
    | {"\u2012": "–", "\u2015": "—", "\u2e3a": "——", "\u2e3b": "——", "…": "..."}
    | {"ﬀ": "ff", "ﬁ": "fi", "ﬂ": "fl", "ﬃ": "ffi", "ﬄ": "ffl"}
)
# Each with what a text must hold for it to match: a pattern that opens with a lookbehind is tried at every place.
_REWRITES = tuple(
    (needed, re.compile(pattern), new)
    for needed, pattern, new in (
        (["''"], r"(?<=[.,;:!?-])''(?!')", '"'),
        (["  "], r"(?<=\S)  +", " "),
        (["___"], r"_{3,}", "——"),
        (["_"], r"(?<![^\W_])_+(?=[^\s_])|(?<=[^\s_])_+(?![^\W_])", ""),  # italics, which an EPUB does not spell out
        ([". . ."], r"(?<=\S) ?\. \. \.", "..."),
        (["----", "———"], r"-{4,}|—{3,}", "——"),  # a name left blank
        (["–"], r"(?<=\d)–(?=\d)", "-"),
        (["--", "—-", "–", " - "], r"-{2,3}|—-|–|(?<=\S) -(?= )", "—"),
        ([" —"], r"(?<=[^\s—]) —(?!—)", "—"),
        (["— "], r"(?<!—)— (?!—)(?![\"'](?:\s|$))", "—"),
    )
)
_EMPHASIS = (
    ("*", re.compile(r"(?<![\w*])(\*{1,3})(?=[\w\"'\u201c\u2018])([^*]*[^\s*])\1(?![\w*])")),
    ("_", re.compile(r"(?<!\w)(_)([^\W_]+)_(?=[^\W_])")),
    ("_", re.compile(r"(?<=[^\W_])(_)([^\W_]+)_(?!\w)")),
)
_QUOTE = re.compile(r"['\"]")
_ELISION = re.compile(r"(?i)(?:tis|twas|twere|twill|twould|em|un|ere|till?|cause|bout|ud|\d\ds?)\b")
_OPENS_AFTER = ' \n([—"'
_CLOSES_AFTER = '.,;:!?—)"'


def normalise(text: str) -> str:
    """Straighten quotes, close up em dashes, spell out ellipses and drop marks for italics. No letter changes."""
    text = unicodedata.normalize("NFC", text).replace("``", '"')
    text = re.sub("\u00ab[ \u00a0\u202f]|[ \u00a0\u202f]\u00bb", '"', text).translate(_MARKS)
    for needed, pattern, new in _REWRITES:
        if any(map(text.__contains__, needed)):
            text = pattern.sub(new, text)
    return text


def without_emphasis(text: str) -> str:
    """Remove Markdown's stars, and the underscores around part of a word."""
    for mark, pattern in _EMPHASIS:
        if mark in text:
            text = pattern.sub(r"\2", text)
    return text


def speaks_in_single_quotes(paragraphs: list[str]) -> bool:
    single = sum(paragraph.startswith("'") and not _ELISION.match(paragraph, 1) for paragraph in paragraphs)
    return single > 2 * sum(paragraph.startswith('"') for paragraph in paragraphs)


def with_double_quotes(paragraph: str) -> str:
    """Put speech into double quotes, and quotations within it into single ones. Apostrophes stay."""
    marks = list(paragraph)
    speaking = False
    doubtful: int | None = None  # after a letter: it closes the speech only if nothing plainer does
    for match in _QUOTE.finditer(paragraph):
        at = match.start()
        before, after = paragraph[at - 1] if at else " ", paragraph[at + 1 : at + 2] or " "
        if match[0] == '"':
            marks[at] = "'" if speaking else '"'
        elif before in _OPENS_AFTER and (after.isalnum() or after in '"(.' or (after == "—" and before == " ")):
            if speaking and doubtful is not None:
                marks[doubtful], speaking = '"', False
            if not speaking and (at == 0 or not _ELISION.match(paragraph, at + 1)):
                marks[at], speaking, doubtful = '"', True, None
        elif after.isalnum():
            continue
        elif before in _CLOSES_AFTER:
            marks[at], speaking, doubtful = '"', False, None
        elif speaking:
            doubtful = at
    if speaking and doubtful is not None:
        marks[doubtful] = '"'
    return "".join(marks)
