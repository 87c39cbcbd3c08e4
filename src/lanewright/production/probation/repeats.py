"""Keep one mishap from counting many times. The tests take faults to be independent, and these are not."""

from __future__ import annotations

from collections import OrderedDict
from typing import TypeVar

from lanewright.production.probation.outcome import Outcome

_REMEMBERED = 2000
_Value = TypeVar("_Value")


class Repeats:
    """Remembers hashes of a lane's latest requests, in memory alone."""

    def __init__(self) -> None:
        self._has_worked: OrderedDict[int, bool] = OrderedDict()  # by request
        self._streaks: OrderedDict[int, int] = OrderedDict()  # the faults in a row, by conversation
        self._last_error = float("-inf")

    def continues(self, outcome: Outcome) -> bool:
        """Return whether it is a later turn of a conversation that has been seen."""
        return outcome.conversation in self._streaks

    def counts(self, outcome: Outcome) -> bool:
        """Note an outcome, and return whether it is news."""
        is_faulty, has_worked = any(outcome.faults.values()), self._has_worked.get(outcome.request)
        _keep(self._has_worked, outcome.request, has_worked or not is_faulty)
        if is_faulty and has_worked is False:  # a retry of what may never work
            return False
        if outcome.faults["errors"]:
            if outcome.sent < self._last_error:  # a crash takes every request in flight
                return False
            self._last_error = outcome.ended
        streak = self._streaks.get(outcome.conversation, 0) + 1 if is_faulty else 0
        _keep(self._streaks, outcome.conversation, streak)
        # A confused model goes on failing, so of a streak only the 1st, 2nd, 4th, 8th and so on count.
        return bool(has_worked) or streak.bit_count() <= 1


def _keep(latest: OrderedDict[int, _Value], key: int, value: _Value) -> None:
    latest[key] = value
    latest.move_to_end(key)
    if len(latest) > _REMEMBERED:
        latest.popitem(last=False)
