"""Canary several values of several knobs or flags: which cells there are."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

from lanewright.checks.plan import Plan
from lanewright.compare import ranking
from lanewright.compare.canary import checked_candidate
from lanewright.compare.ranking import Changes
from lanewright.compare.run import Run
from lanewright.compare.series import Cell, run_series
from lanewright.config.flags import WITHOUT, is_flag_change
from lanewright.errors import LanewrightError
from lanewright.lane import Lane
from lanewright.progress import Progress
from lanewright.servers.launch.launch import lane_redactor

MOST_CELLS = 64

Load = Callable[[Sequence[str]], Lane]


def split_values(text: str) -> list[str]:
    """Split at commas that are outside brackets, so that a list or a mapping is one value."""
    values, depth = [""], 0
    for letter in text:
        depth += (letter in "[{") - (letter in "]}")
        if letter == "," and depth <= 0:
            values.append("")
        else:
            values[-1] += letter
    return [value.strip() for value in values]


def _settings(lane: Lane) -> dict[str, Any]:
    return lane.model_dump(mode="json", exclude={"name", "gate", "twin"})


def changes_in(text: str, option: str = "--matrix") -> list[tuple[str, str]]:
    """Return the changes in one --matrix, each with the name of its axis. Each switch is an axis of its own."""
    name, equals, values = re.sub(r"^(--)?flag=", "", text).partition("=")
    name = name.strip()
    if name in ("without", "--without") and equals:
        return [(flag, WITHOUT + flag) for flag in split_values(values)]
    if is_flag_change(name) and not equals:
        return [(flag, flag) for flag in split_values(name)]
    if not (equals and name):
        remedy = f"write {option} KNOB=A,B, or {option}=--FLAG=A,B"
        raise LanewrightError("it needs a name and values", where=option, remedy=remedy)
    if is_flag_change(name):
        return [(name, f"{name}={value}" if value else WITHOUT + name) for value in split_values(values)]
    return [(name.lower(), f"{name}={value}") for value in split_values(values)]


def _axes(given: Sequence[str], load: Load) -> list[list[str]]:
    """Each knob's changes, less any that repeats another or leaves the lane as it is."""
    axes: dict[str, list[str]] = {}
    for text in given:
        if text.count(",") > 20 * MOST_CELLS:
            raise _too_many()
        for axis_name, change in changes_in(text.strip()):
            axes.setdefault(axis_name, []).append(change)
    kept = []
    for changes in axes.values():
        seen, axis = [_settings(load(()))], []
        for change in changes:
            if (settings := _settings(_loaded(load, (change,)))) not in seen:
                seen.append(settings)
                axis.append(change)
        kept.append(axis)
    return kept


def _loaded(load: Load, changes: Changes) -> Lane:
    try:
        return load(changes)
    except LanewrightError as error:
        error.where = error.where and re.sub(r"^--(set|flag|without)\b", "--matrix", error.where)
        raise


def _too_many() -> LanewrightError:
    remedy = "give fewer values, or use --one-at-a-time"
    return LanewrightError(f"the matrix has more than {MOST_CELLS} cells", where="--matrix", remedy=remedy)


def _combinations(axes: Sequence[Sequence[str]], one_at_a_time: bool) -> Iterator[Changes]:
    """Every axis may also stay as the lane has it, which is what shows an interaction. Fewer changes come first."""
    count = sum(map(len, axes)) if one_at_a_time else math.prod(len(axis) + 1 for axis in axes) - 1
    if count > MOST_CELLS:
        raise _too_many()
    if one_at_a_time:
        yield from [(), *((change,) for axis in axes for change in axis)]
    else:
        cells = (tuple(filter(None, reversed(picked))) for picked in product(*(["", *axis] for axis in axes[::-1])))
        yield from sorted(cells, key=len)


def run_matrix(
    baseline: Lane, load: Load, given: Sequence[str], one_at_a_time: bool, plan: Plan, progress: Progress
) -> Run:
    """Return the best cell's run, with the whole table under `matrix`. `load` makes a candidate from changes."""
    lanes: dict[Changes, Lane] = {}
    left_out: dict[Changes, LanewrightError] = {}
    for changes in _combinations(_axes(given, load), one_at_a_time):
        try:
            lane = checked_candidate(baseline, _loaded(load, changes))
            if _settings(lane) != _settings(baseline):
                lanes[changes] = lane
        except LanewrightError as error:
            left_out[changes] = error
    # A value may make sense only beside another; one that makes sense nowhere is a mistake.
    tried = {change for changes in lanes for change in changes}
    for changes, refusal in left_out.items():
        if set(changes) - tried:
            raise refusal
    if not lanes:
        raise LanewrightError("every value is the lane's own", where="--matrix", remedy="give values that differ")

    plan = replace(plan, risk=plan.risk / len(lanes))  # so that the chance of any wrong cell is that of one canary
    reasons = [{"set": changes, "error": error.what} for changes, error in left_out.items()]
    cells = [Cell.of_lanes(changes, baseline, lane, plan, progress) for changes, lane in lanes.items()]
    runs = run_series("matrix", cells, progress, plan.fresh)
    matrix = ranking.matrix_of(runs)
    matrix.left_out = lane_redactor(baseline, *lanes.values()).data(reasons)
    best = next(run for run in runs if run.id == matrix.cells[0].run)
    if not best.verdict:
        raise LanewrightError(f"no cell could be measured; the first: {best.error}")
    return best.model_copy(update={"matrix": matrix})
