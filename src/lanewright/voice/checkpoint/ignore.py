"""Whether a quantisation's ignore list covers a module."""

from __future__ import annotations

import fnmatch
import re
import warnings

MAX_PATTERNS = 2000
_LONGEST = 300  # of a pattern, and of a name that one is tried on
# A repeated group, or many repeats in a row, can take for ever to fail.
_MAY_NOT_END = re.compile(r"\)[*+{]|(?:\.[*+].*){4}|(?:[*+?{].*){9}")


class IgnoreList:
    def __init__(self, entries: list[str], method: str | None) -> None:
        # compressed-tensors matches whole names. The others also match a part of one.
        self._whole = method == "compressed-tensors"
        self._names = {entry for entry in entries if not entry.startswith("re:") and "*" not in entry}
        self._patterns: list[re.Pattern[str]] = []
        self.untried: list[str] = []
        for entry in entries:
            if entry not in self._names:
                self._add(entry)

    def _add(self, entry: str) -> None:
        is_regex = entry.startswith("re:")
        if len(self._patterns) >= MAX_PATTERNS or len(entry) > _LONGEST or (is_regex and _MAY_NOT_END.search(entry)):
            self.untried.append(entry)
            return
        try:
            with warnings.catch_warnings(action="ignore"):  # of what a later Python may make of "[["
                self._patterns.append(re.compile(entry[3:] if is_regex else fnmatch.translate(entry)))
        except (re.error, ValueError, OverflowError):
            self.untried.append(entry)

    def names(self, module: str) -> bool:
        return module in self._names

    def covers(self, module: str) -> bool:
        module = module[:_LONGEST]
        if self.names(module) or any(pattern.match(module) for pattern in self._patterns):
            return True
        words = [] if self._whole else module.split(".")
        return any(".".join(words[a:b]) in self._names for a in range(len(words)) for b in range(a + 1, len(words) + 1))
