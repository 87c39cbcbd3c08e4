"""Recognise headings: numbered chapters and parts, and the titles of front and back matter."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

Style = Literal["chapter", "letter", "division", "roman", "arabic", "spelt"]
LAST = 10_000  # "Chapter the Last"

_UNITS = """one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen
eighteen nineteen""".split()
_ORDINALS = """first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth thirteenth fourteenth
fifteenth sixteenth seventeenth eighteenth nineteenth""".split()
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety".split()
_VALUES = (
    {word: value for words in (_UNITS, _ORDINALS) for value, word in enumerate(words, 1)}
    | {form: 10 * value for value, word in enumerate(_TENS, 2) for form in (word, f"{word[:-1]}ieth")}
    | {"hundred": 100, "hundredth": 100, "last": LAST, "premier": 1}
)
_ROMAN_VALUES = {"i": 1, "v": 5, "x": 10, "l": 50, "c": 100}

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


def _any(words: list[str]) -> str:
    return f"(?:{'|'.join(sorted(words, key=len, reverse=True))})"


_SMALL = _any(_UNITS + _ORDINALS)
_BELOW_100 = rf"(?:{_any([word for word in _VALUES if word[:-1] + 'y' in _TENS or word.endswith('ieth')])}"
_BELOW_100 += rf"(?:[- ]{_SMALL})?|{_SMALL})"
_NUMBER = (
    r"(?:(?P<arabic>\d{1,3})(?:st|nd|rd|th)?|(?P<roman>(?=[ivxlc])c{0,3}(?:xc|xl|l?x{0,3})(?:ix|iv|v?i{0,4}))"
    rf"|(?:the )?(?P<spelt>(?:one )?hundred(?:th)?(?: (?:and )?{_BELOW_100})?|{_BELOW_100}|last|premier))"
    r"(?![\w'\u2019]|(?-i:-[a-z\d])|[.,:]\d)"
)
_STYLES: dict[str, Style] = {
    **dict.fromkeys("chapter chap ch stave canto chapitre kapitel capitulo capítulo capitolo".split(), "chapter"),
    **dict.fromkeys("letter lettre".split(), "letter"),
    **dict.fromkeys("volume vol book part phase epoch period tome livre partie".split(), "division"),
}
_KEYWORD = rf"(?P<keyword>{_any(list(_STYLES))})"
_FORMS = tuple(
    re.compile(rf"{form}(?P<rest>.*)", re.IGNORECASE)
    for form in (
        rf"{_KEYWORD}(?:\. ?|:? |(?=\d)){_NUMBER}",
        rf"{_NUMBER} {_KEYWORD}\b",
        rf"(?:(?:adventure|story|tale|episode|day|section|no\.|§) ?)?{_NUMBER}",
    )
)
_DECORATION = " \t\u00a0*_=~[]<>-—–·•"
_SEPARATORS = " .:)]-—–_*·|"
_SMALL_WORDS = frozenset(
    "a an and as at but by de du for from in into is la le of on or the to upon von with without".split()
)
_NUMERALS: tuple[Style, ...] = ("arabic", "roman", "spelt")
_LONGEST = 500


@dataclass(frozen=True)
class TextBlock:
    """Lines that belong together: a paragraph, a stanza or a heading."""

    lines: tuple[str, ...]
    gap: int = 1  # blank lines before it
    level: int = 0  # of a heading that the source marks as one

    @cached_property
    def text(self) -> str:
        return " ".join(" ".join(self.lines).split())

    @cached_property
    def words(self) -> int:
        return self.text.count(" ") + 1


@dataclass(frozen=True)
class Heading:
    """A line that could be a numbered heading."""

    style: Style
    number: int
    title: str


def parse_heading(line: str) -> Heading | None:
    if len(line) > _LONGEST:
        return None
    text = " ".join(line.strip(_DECORATION).split())
    if re.fullmatch(r"\( ?\w+ ?\)", text):
        text = text.strip("( )")
    elif re.match(r"(?:\w ){4}", text):  # C H A P T E R   I
        text = " ".join(word.replace(" ", "") for word in line.strip(_DECORATION).split("  ") if word.strip())
    match = next(filter(None, (form.match(text) for form in _FORMS)), None)
    if not match or not (found := next((name for name in _NUMERALS if match[name]), None)):
        return None
    keyword, rest = match.groupdict().get("keyword"), match["rest"]
    if keyword and rest.startswith(",") and is_title(rest):
        rest = f":{rest[1:]}"
    title = rest.strip(_SEPARATORS)
    if title[:1] in tuple(",;!?") or (text[0].islower() and (title or not keyword)):
        return None
    set_off = rest.lstrip()[:1] in tuple(".:)]-—–|") or f"  {title[:9]}" in line
    if title and (title[0].islower() or not (set_off or is_title(title))) and not (keyword and set_off):
        return None  # "Chapter three was dull", "I went"
    style = _STYLES.get(keyword.casefold(), "chapter") if keyword else found
    if style == "division" and (inner := parse_heading(title)) and inner.style == "chapter":
        return inner  # "BOOK II. CHAPTER I."
    return Heading(style, _value(found, match[found].casefold()), title)


def _value(form: str, text: str) -> int:
    if form == "arabic":
        return int(text)
    if form == "spelt":
        return sum(_VALUES.get(word, 0) for word in re.split("[- ]", text.replace("one hundred", "hundred")))
    values = [_ROMAN_VALUES.get(letter, 1) for letter in text]
    return sum(-value if value < after else value for value, after in zip(values, [*values[1:], 0], strict=True))


def is_title(text: str) -> bool:
    """Return whether a text is in capitals, or has each word that matters capitalised."""
    words = re.findall(r"(?<![\w'\u2019-])[^\W\d_]+", text)
    return bool(words) and words[0][0].isupper() and all(word[0].isupper() or word in _SMALL_WORDS for word in words)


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
    """Return whether this is a printer's or a publisher's line. A story may have one, so ask only at its two ends."""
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
