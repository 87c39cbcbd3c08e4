"""What the trials' inputs are made of."""

import os
from collections.abc import Callable, Iterable
from functools import cache
from itertools import count
from pathlib import Path
from random import Random

from benchmarks.limits.capped import Step
from lanewright.workloads.prose import filler_sentence

HUGE = 1 << 40
DEEP = 50_000
_LEVELS = [f"&a{n} [{', '.join([f'*a{n - 1}' if n else 'x'] * 9)}]" for n in range(12)]
ALIAS_BOMB = f"[{', '.join(_LEVELS)}]"  # 9 ** 12 values


def written(name: str, content: Callable[[int], str | bytes]) -> Step:
    def make(size: int) -> None:
        data = content(size)
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(data.encode() if isinstance(data, str) else data)

    return make


def sparse(name: str, start: str | bytes = b"", before: Step | None = None) -> Step:
    """A file of that size, which takes no room on the disk."""

    def make(size: int) -> None:
        if before:
            before(size)
        written(name, lambda _: start)(size)
        os.truncate(name, size)

    return make


def filled(size: int, pieces: Iterable[str], start: str = "", end: str = "") -> str:
    """Exactly `size` bytes of ASCII: as many whole pieces as fit, and spaces for the rest."""
    kept, room = [], size - len(start) - len(end)
    for piece in pieces:
        if len(piece) > room:
            break
        kept.append(piece)
        room -= len(piece)
    return f"{start}{''.join(kept)}{' ' * room}{end}"


def each(piece: Callable[[int], str]) -> Iterable[str]:
    return map(piece, count())


def nested(depth: int, inner: str = "1") -> str:
    return f"{'[' * depth}{inner}{']' * depth}"


def sentence(number: int) -> str:
    return _sentences()[number % 9973]


def paragraph(number: int) -> str:
    return f"{number:,} days had passed. {' '.join(sentence(number * step) for step in (1, 2, 3, 5))}"


def word(number: int) -> str:
    """A name that no other number has."""
    return "".join("ba ke di lo mu na pe ri so tu".split()[int(digit)] for digit in f"{number:03}").title()


@cache
def _sentences() -> list[str]:
    random = Random(0)
    return ["".join(filler_sentence(random)).strip() for _ in range(9973)]
