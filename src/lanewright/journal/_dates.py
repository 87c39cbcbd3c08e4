"""Dates as people write them, so that "in May 2023" can favour what happened then."""

from __future__ import annotations

import re
from typing import NamedTuple

from ._language import MONTHS
from ._words import words

_ISO = re.compile("(?:^|[^0-9])([0-9]{4})-([0-9]{2})(?:-([0-9]{2}))?(?:$|[^0-9])")
_DAY = re.compile("([0-9]{1,2})(?:st|nd|rd|th)?")
_YEAR = re.compile("[0-9]{4}")
_DAYS_BEFORE = (0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334)
_MONTH_NUMBERS = {name[:length]: number for number, name in enumerate(MONTHS, 1) for length in (3, len(name))}
_LEADS = ("in", "of", "during", "last", "early", "late")


class Date(NamedTuple):
    year: int  # 0 if not given, like the day
    month: int
    day: int


def find_date(text: str) -> Date | None:
    """The first date that has a month. Forms like 01/02/2024 are ambiguous, and are not guessed at."""
    if (iso := _ISO.search(text)) and 1 <= int(iso[2]) <= 12:
        return Date(int(iso[1]), int(iso[2]), int(iso[3] or 0))
    found = ["", "", *words(text), "", ""]
    for place, word in enumerate(found):
        if month := _MONTH_NUMBERS.get(word):
            before, after = found[place - 1], found[place + 1 : place + 3]
            day = _DAY.fullmatch(found[place - 2] if before == "of" else before) or _DAY.fullmatch(after[0])
            year = next(filter(_YEAR.fullmatch, after), "0")
            if day or year != "0" or before in _LEADS:  # "may" and "march" are verbs too
                return Date(int(year), month, int(day[1]) if day else 0)
    return None


def is_about(asked: Date, told: Date) -> bool:
    """Whether something told on one date may be about the date asked for. Events are mostly told a little later."""
    days = _DAYS_BEFORE[told.month - 1] - _DAYS_BEFORE[asked.month - 1] + max(told.day, 1) - max(asked.day, 1)
    if asked.year and told.year:
        days += 365 * (told.year - asked.year)
    return -3 <= days <= 10 if asked.day and told.day else -asked.day <= days < 38 - asked.day
