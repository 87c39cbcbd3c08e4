"""Make the difference between a run's two sides in someone's own list of engine flags."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest

from lanewright.engines.base import Engine
from lanewright.engines.flags import options

Flag = tuple[str, tuple[str, ...], list[str]]  # its usual spelling, its values, and its words as written


def _flags(words: Sequence[str], engine: Engine) -> list[Flag]:
    usual = {spelling: flag for knob in engine.knobs.values() for spelling, flag in knob.spellings.items()}
    found = options(words)
    return [
        (usual.get(option.flag, option.flag), option.values, list(words[option.position : end]))
        for option, end in zip_longest(found, [option.position for option in found[1:]])
    ]


def _values(flags: Sequence[Flag], name: str) -> list[tuple[str, ...]]:
    return [given for flag, given, _ in flags if flag == name]


def changed_flags(before: Sequence[str], after: Sequence[str], engine: Engine) -> list[str]:
    old, new = _flags(before, engine), _flags(after, engine)
    names = dict.fromkeys(flag for flag, *_ in (*old, *new))
    return [name for name in names if _values(old, name) != _values(new, name)]


def patched(
    words: Sequence[str], before: Sequence[str], after: Sequence[str], engine: Engine
) -> tuple[list[str], list[str]]:
    """Return `words` with the change made, and the flags in which they are not the baseline."""
    theirs, old, new = (_flags(each, engine) for each in (words, before, after))
    changed = changed_flags(before, after, engine)
    owed = {name: [word for flag, _, written in new if flag == name for word in written] for name in changed}
    result = list(words[: len(words) - sum(len(written) for *_, written in theirs)])
    for flag, given, written in theirs:
        if flag not in changed:
            result += written
            continue
        known = [*_values(old, flag), *_values(new, flag)]
        own = next((len(each) for each in known if each and given[: len(each)] == each), max(map(len, known)))
        result += [*owed.pop(flag, []), *given[own:]]  # what follows its values stays, such as a model named last
    result += [word for written in owed.values() for word in written]
    present = dict.fromkeys(flag for flag, *_ in theirs)
    tested = {flag for knob in engine.knobs.values() for flag in knob.spellings.values()}
    return result, [flag for flag in present if flag in tested and _values(theirs, flag) != _values(old, flag)]


def lacking(words: Sequence[str], tried: Sequence[str], engine: Engine) -> str:
    present = {flag for flag, *_ in _flags(words, engine)}
    return " ".join(word for flag, _, written in _flags(tried, engine) if flag not in present for word in written)
