"""The order in which the two sides run their trials, so that drift falls on both alike."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

Side = TypeVar("Side")
Job = TypeVar("Job")


def interleaved(groups: Sequence[Sequence[Job]], first: Side, second: Side) -> list[tuple[Side, Job]]:
    """Order the trials ABBA, trial by trial."""
    return [
        (side, job)
        for group in groups
        for index, job in enumerate(group)
        for side in ((second, first) if index % 2 else (first, second))
    ]


def one_side_first(groups: Sequence[Sequence[Job]], first: Side, second: Side) -> list[tuple[Side, Job]]:
    """Order the trials AB. It suits trials that are not timed, which drift cannot bias."""
    return [(side, job) for side in (first, second) for group in groups for job in group]
