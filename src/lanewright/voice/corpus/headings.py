"""What one line would mean, if it were a heading."""

from __future__ import annotations

import re
from dataclasses import dataclass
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
_LONGEST = 500


@dataclass(frozen=True)
class Heading:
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
    if not match or not (found := next((name for name in ("arabic", "roman", "spelt") if match[name]), None)):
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
    style = _STYLES.get(keyword.casefold(), "chapter") if keyword else _BARE[found]
    if style == "division" and (inner := parse_heading(title)) and inner.style == "chapter":
        return inner  # "BOOK II. CHAPTER I."
    return Heading(style, _value(found, match[found].casefold()), title)


_BARE: dict[str, Style] = {"arabic": "arabic", "roman": "roman", "spelt": "spelt"}


def _value(form: str, text: str) -> int:
    if form == "arabic":
        return int(text)
    if form == "spelt":
        return sum(_VALUES.get(word, 0) for word in re.split("[- ]", text.replace("one hundred", "hundred")))
    values = [_ROMAN_VALUES.get(letter, 1) for letter in text]
    return sum(-value if value < after else value for value, after in zip(values, [*values[1:], 0], strict=True))


def is_title(text: str) -> bool:
    """In capitals, or with each word that matters capitalised."""
    words = re.findall(r"(?<![\w'\u2019-])[^\W\d_]+", text)
    return bool(words) and words[0][0].isupper() and all(word[0].isupper() or word in _SMALL_WORDS for word in words)
