"""The order in which the two sides run their trials, so that drift falls on both alike."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

Side = TypeVar("Side")
Job = TypeVar("Job")


def interleaved(groups: Sequence[Sequence[Job]], first: Side, second: Side) -> list[tuple[Side, Job]]:
    """ABBA, trial by trial."""
    return [
        (side, job)
        for group in groups
        for index, job in enumerate(group)
        for side in ((second, first) if index % 2 else (first, second))
    ]


def in_turns(groups: Sequence[Sequence[Job]], first: Side, second: Side) -> list[tuple[Side, Job]]:
    """ABBA, boot by boot: half of each group on one side, all of it on the other, then the other half.

    The order is a mirror image about its middle, so both sides' trials have the same average time.
    """
    early = [job for group in groups for job in group[: len(group) // 2]]
    late = [job for group in reversed(groups) for job in group[len(group) // 2 :]]
    return [(first, job) for job in early] + [(second, job) for job in early + late] + [(first, job) for job in late]
