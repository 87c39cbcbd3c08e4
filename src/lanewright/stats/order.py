"""The order in which the two sides run their trials, so that drift falls on both alike."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

Side = TypeVar("Side")
Job = TypeVar("Job")

BLOCK = 4  # timed trials that one side runs before the other runs the same ones


def interleaved(groups: Sequence[Sequence[Job]], first: Side, second: Side) -> list[tuple[Side, Job]]:
    """Order the trials ABBA, trial by trial."""
    return [
        (side, job)
        for group in groups
        for index, job in enumerate(group)
        for side in ((second, first) if index % 2 else (first, second))
    ]


def one_side_first(groups: Sequence[Sequence[Job]], first: Side, second: Side) -> list[tuple[Side, Job]]:
    """Order the trials AB, with one reboot. It suits trials that are not timed, which drift cannot bias."""
    return [(side, job) for side in (first, second) for group in groups for job in group]


def in_turns(groups: Sequence[Sequence[Job]], first: Side, second: Side) -> list[tuple[Side, Job]]:
    """Order the trials ABBA by boot: half of each group on one side, all on the other, then the other half.

    Each cycle is a mirror image about its middle, so both sides' trials have the same average time. The last group is
    the one that is timed: it runs next to the reboots, and takes as many cycles as it needs to keep its blocks short.
    """
    *others, timed = groups
    order = []
    for start in range(0, max(1, len(timed)), 2 * BLOCK):
        cycle = [*(others if start == 0 else []), timed[start : start + 2 * BLOCK]]
        early = [job for group in cycle for job in group[: len(group) // 2]]
        late = [job for group in reversed(cycle) for job in group[len(group) // 2 :]]
        order += [(side, job) for side, jobs in ((first, early), (second, early + late), (first, late)) for job in jobs]
    return order
