"""The two searches: for a smallest set of changes that fails, and for the first build that does. No I/O.

A mixture may be impossible to judge, and any answer may be wrong by chance. So nothing is returned until a further
trial agrees with it, and a trial that disagrees sends the search back.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Generic, Literal, TypeVar

Outcome = Literal["good", "bad", "skipped"]
Mixture = frozenset[int]  # the changes that it has, by their positions
Key = TypeVar("Key", bound=Hashable)

_MOST_REVERSALS = 3  # after more, the check is taken to be too unsteady to search by


class Answers(Generic[Key]):
    """The latest outcome of everything that has been tried."""

    def __init__(self, attempt: Callable[[Key], Outcome], known: Mapping[Key, Outcome], *, noisy: bool = False) -> None:
        self.known = dict(known)
        self._attempt, self._noisy = attempt, noisy
        self._failed_twice: set[Key] = set()
        self._reversals = 0

    @property
    def are_steady(self) -> bool:
        return self._reversals <= _MOST_REVERSALS

    def get(self, key: Key) -> Outcome:
        if key not in self.known:
            self.known[key] = self._attempt(key)
        return self.known[key]

    def fails_afresh(self, key: Key) -> bool:
        """Try it, even if it has been tried before."""
        before, self.known[key] = self.known.get(key), self._attempt(key)
        fails = self.known[key] == "bad"
        self._reversals += before is not None and fails != (before == "bad")
        if fails and before == "bad":
            self._failed_twice.add(key)
        return fails

    def fails_twice(self, key: Key) -> bool:
        return (key in self._failed_twice and self.known[key] == "bad") or self.fails_afresh(key)

    def confirms(self, key: Key) -> bool:
        """Try what the other answers point to. Where they are noisy, it has to fail twice running."""
        return self.fails_afresh(key) and (not self._noisy or self.fails_twice(key))


def causes(changes: Mixture, answers: Answers[Mixture]) -> Iterator[Mixture]:
    """Yield a set of the changes that fails and has none to spare, then one among the rest, until those do not fail."""
    while changes and answers.get(changes) == "bad" and (found := _cause(changes, answers)):
        yield found
        changes -= found


def smallest_bad(changes: Mixture, answers: Answers[Mixture]) -> Mixture | None:
    failing = (mixture for mixture, outcome in answers.known.items() if outcome == "bad" and mixture <= changes)
    return min(failing, key=len, default=None)


def _cause(changes: Mixture, answers: Answers[Mixture]) -> Mixture | None:
    # If they have failed once and then passed, a third trial decides.
    while answers.are_steady and (smallest_bad(changes, answers) or answers.fails_afresh(changes)):
        found = _needed(smallest_bad(changes, answers) or changes, answers)
        if found and (len(found) == 1 or not any(answers.fails_afresh(found - {each}) for each in sorted(found))):
            return found
    return None


def _needed(failing: Mixture, answers: Answers[Mixture]) -> Mixture | None:
    """Collect the changes that tip the outcome, until they fail by themselves. None if a failure does not repeat."""
    found: Mixture = frozenset()
    while True:
        passing, failing = _close_in(found, failing, answers)
        found |= failing - passing
        if answers.confirms(found):
            return found
        # They need a partner, unless the failure that led here was chance.
        if found == failing or not answers.fails_twice(failing):
            return None


def _close_in(passing: Mixture, failing: Mixture, answers: Answers[Mixture]) -> tuple[Mixture, Mixture]:
    """Bring two mixtures within one change of each other, or as near as those between can be judged.

    This is the isolating form of Zeller and Hildebrandt's delta debugging.
    """
    while True:
        between = (passing | part for part in _parts(sorted(failing - passing)))
        mixture = next((each for each in between if answers.get(each) != "skipped"), None)
        if mixture is None:
            return passing, failing
        passing, failing = (passing, mixture) if answers.known[mixture] == "bad" else (mixture, failing)


def _parts(changes: Sequence[int]) -> Iterator[Mixture]:
    """Yield the halves, then the quarters and all but each quarter, and so on down to single changes."""
    size = len(changes)
    while size > 1:
        size = math.ceil(size / 2)
        parts = [frozenset(changes[start : start + size]) for start in range(0, len(changes), size)]
        yield from parts
        yield from (frozenset(changes) - part for part in parts)


def find_first_bad(answers: Answers[int]) -> bool:
    """Narrow `bounds` over builds that are numbered from 0, which is not bad. Return whether they were confirmed."""
    last = max(answers.known)
    while answers.are_steady:
        low, high = bounds(answers)
        if untried := [build for build in range(low + 1, high) if build not in answers.known]:
            answers.get(untried[len(untried) // 2])
        elif (high == last or answers.fails_twice(high)) and not (low and answers.fails_afresh(low)):
            return True
    return False


def bounds(answers: Answers[int]) -> tuple[int, int]:
    """Return the last good build before the first bad one, and that one."""
    high = min(build for build, outcome in answers.known.items() if outcome == "bad")
    good = (build for build, outcome in answers.known.items() if outcome == "good" and build < high)
    return max(good, default=0), high
