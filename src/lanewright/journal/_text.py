"""What counts as text, and how it is cut. The Go port follows the same rules, so none comes from Unicode's tables."""

from __future__ import annotations

import datetime
import operator
import re
from typing import Any

from ._errors import InputError

MAX_TEXT_BYTES = 1 << 20
MAX_NAME_BYTES = 256
MAX_COUNT = 1_000_000_000

BREAKS = "\n\v\f\r\x1c\x1d\x1e\x85\u2028\u2029"
SPACES = BREAKS + " \t\xa0\u3000\ufeff"
LINE_BREAK = re.compile(f"\r\n|[{BREAKS}]")
_SPACE = re.compile(f"[{SPACES}]+")
_SENTENCE_END = re.compile("[.!?][\"')]? |[\u3002\uff01\uff1f]+")
_SURROGATE = re.compile("[\ud800-\udfff]")


def is_unicode(text: str) -> bool:
    return not _SURROGATE.search(text)


def is_blank(text: object) -> bool:
    return text is None or (isinstance(text, str) and not str.strip(text, SPACES))


def check_text(where: str, text: object, *, optional: bool = False, limit: int = MAX_TEXT_BYTES) -> str:
    """The text as a plain `str`: a subclass, such as an enum, may print otherwise than it is stored."""
    if not isinstance(text, str):
        raise InputError(f"{where} is of type {type(text).__name__}; give a string")
    text = str.__str__(text)
    if len(text) <= limit and not is_unicode(text):
        raise InputError(f"{where} is not valid Unicode; decode it again, replacing what is broken")
    if len(text) > limit or len(text.encode()) > limit:
        raise InputError(f"{where} is longer than {limit} bytes; split or shorten it")
    if not (text.strip(SPACES) or (optional and not text)):
        raise InputError(f"{where} is empty; give some text, or leave it out")
    return text


def check_name(where: str, name: object, *, optional: bool = False) -> str:
    name = check_text(where, name, optional=optional, limit=MAX_NAME_BYTES)
    if LINE_BREAK.search(name):
        raise InputError(f"{where} has a line break; keep it to one line")
    return name


def check_label(where: str, name: object) -> str:
    """A speaker or a pin's id. It stands before a colon, so it must not look like anything else."""
    name = check_name(where, name)
    if ":" in name or name[0] in "#-" + SPACES:
        raise InputError(f"{where} has a colon, or starts with a space, '#' or '-'; choose a plainer name")
    return name


def check_when(where: str, when: object) -> str:
    if isinstance(when, datetime.date):
        return when.isoformat()
    return check_name(where, "" if when is None else when, optional=True)


def _whole(number: Any) -> int:
    try:
        return int(operator.index(number))
    except TypeError:
        return -1


def check_count(where: str, number: object, least: int) -> int:
    if not least <= (whole := _whole(number)) <= MAX_COUNT:
        raise InputError(f"{where} is {number!r:.40}; give a whole number from {least} to {MAX_COUNT}")
    return whole


def weigh(text: str) -> int:
    """The cheap estimate, in quarters of a token. Characters beyond ASCII weigh more, as they do in tokenizers."""
    return 2 * len(text.encode()) - len(text)


def is_question(text: str) -> bool:
    return text.rstrip(SPACES).endswith(("?", "\uff1f"))


def one_line(text: str) -> str:
    return _SPACE.sub(" ", text).strip(" ")


def sentences(text: str) -> list[str]:
    """Pieces that join up to `one_line(text)`."""
    text = one_line(text)
    ends = [match.end() for match in _SENTENCE_END.finditer(text)]
    return [text[start:end] for start, end in zip([0, *ends], [*ends, len(text)], strict=True) if start < end]


def clip(text: str, weight: int) -> str:
    """One line of at most that weight, cut at a space if one is near."""
    text = one_line(text)
    if weigh(text) <= weight:
        return text
    end, room = 0, weight - len("...")
    while (room := room - weigh(text[end])) >= 0:
        end += 1
    space = text.rfind(" ", end // 2, end + 1)
    return text[: space if space > 0 else end] + "..."
