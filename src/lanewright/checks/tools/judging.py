"""From two sides' tries to a verdict on tool calls. No I/O."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from lanewright.checks.result import Result
from lanewright.checks.serving import MORE_ROOM
from lanewright.checks.tools.asking import Cell, Try, works
from lanewright.workloads.workload import Sample

_MOST_LINES = 12
_FAULTS = ("broken", "refused")
_REMEDY = "compare the two sides' tool parser, reasoning parser and chat template"

Cells = dict[Cell, list[Try]]


def as_sample(tries: Iterable[Try], **fields: Any) -> Sample:
    return {"tries": [each._asdict() | {"cell": list(each.cell)} for each in tries], **fields}


def cells_of(sample: Sample) -> Cells:
    cells: Cells = defaultdict(list)
    for each in sample.get("tries", ()):
        cell = Cell(*each["cell"])
        cells[cell].append(Try(**each | {"cell": cell}))
    return dict(cells)


def in_doubt(cells: Cells) -> Cells:
    """Return the cells that do not work, and that a baseline which can do them would make a failure."""
    return {cell: tries for cell, tries in cells.items() if not works(tries) and tries[-1].kind != "moot"}


def compared(name: str, baseline: Cells, candidate: Cells) -> Result:
    """Fail for what the baseline does and the candidate does not."""
    doubts = in_doubt(candidate)
    lost = {cell: tries for cell, tries in doubts.items() if _is_lost(tries, baseline)}
    if not any(map(works, candidate.values())) and _lost_every_call(candidate, baseline):
        lost = doubts
    if lost:
        return _failure(name, lost)
    endless = {cell: tries for cell, tries in doubts.items() if _only_thinks(tries) and works(baseline.get(cell, []))}
    if endless:
        return Result(name, "inconclusive", _line(next(iter(endless.values()))), remedy=MORE_ROOM)
    return _what_works(name, candidate, "in the baseline too, ")


def alone(name: str, cells: Cells) -> Result:
    """With no baseline, fail for faults of the engine, and for a server that takes tools and never calls one."""
    doubts = in_doubt(cells)
    if broken := {cell: tries for cell, tries in doubts.items() if sum(each.kind == "broken" for each in tries) > 1}:
        return _failure(name, broken)
    if not any(map(works, cells.values())) and any(tries[-1].kind == "chosen" for tries in doubts.values()):
        return _failure(name, doubts)
    return _what_works(name, cells, "the server does not offer this: ")


def _is_lost(tries: Sequence[Try], baseline: Cells) -> bool:
    cell, last = tries[-1].cell, tries[-1].kind
    if last == "unserved":
        return any(works(theirs) for other, theirs in baseline.items() if other.route == cell.route)
    if not works(baseline.get(cell, [])):
        return False
    if all(each.kind == "refused" for each in tries):
        return True
    # What a model chooses depends on the wording and not on the route, so the case's other cells speak for this one.
    theirs = [each for other in baseline for each in baseline[other] if other.case == cell.case]
    missed = [each for each in theirs if each.kind == "chosen" or (each.cell == cell and each.kind in _FAULTS)]
    steady = {each.wording for each in theirs if each.kind == "right"} - {each.wording for each in missed}
    kinds = [each.kind for each in tries if each.wording in steady]
    faults = sum(kind in _FAULTS for kind in kinds)
    never_right = all(each.kind != "right" for each in tries)
    return faults > 1 or (never_right and not missed and faults + kinds.count("chosen") > 1)


def _lost_every_call(candidate: Cells, baseline: Cells) -> bool:
    """A weak baseline excuses a few misses, but not a candidate that never calls where it did so three times."""
    right = {(cell.case, each.wording) for cell in baseline for each in baseline[cell] if each.kind == "right"}
    tries = [each for tries in candidate.values() for each in tries if each.kind not in ("thinking", "moot")]
    missed = {(each.cell.case, each.wording) for each in tries}
    return all(each.kind != "right" for each in tries) and len(missed & right) >= 3


def _only_thinks(tries: Sequence[Try]) -> bool:
    return all(each.kind == "thinking" for each in tries)


def _line(tries: Sequence[Try]) -> str:
    """Name a cell and its gravest fault."""
    worst = min((each for each in tries if each.kind != "right"), key=lambda each: each.kind in ("chosen", "thinking"))
    return f"{worst.cell.route if worst.kind == 'unserved' else worst.cell}: {worst.fault}"


def _listed(cells: Iterable[Sequence[Try]]) -> str | None:
    lines = list(map(_line, cells))
    more = [f"and {len(lines) - _MOST_LINES} more"] * (len(lines) > _MOST_LINES)
    return "\n".join(lines[:_MOST_LINES] + more) or None


def _failure(name: str, cells: Cells) -> Result:
    first, *others = cells.values()
    return Result(name, "fail", _line(first), _listed(others), _REMEDY)


def _what_works(name: str, cells: Cells, excuse: str) -> Result:
    working = [cell for cell, tries in cells.items() if works(tries)]
    lacking = [tries for tries in cells.values() if not works(tries)]
    if not working:
        if all(map(_only_thinks, lacking)):
            return Result(name, "inconclusive", _line(lacking[0]), remedy=MORE_ROOM)
        return Result(name, "skipped", excuse + _line(lacking[0]))
    cases, routes = (dict.fromkeys(names) for names in zip(*(cell[:2] for cell in working), strict=True))
    summary = f"calls work on {', '.join(routes)}: {', '.join(cases)}"
    if untried := dict.fromkeys(_gap(tries[-1], cases) for tries in lacking):
        summary += f"; not tried: {', '.join(untried)}"
    return Result(name, "pass", summary, _listed(lacking))


def _gap(last: Try, working_cases: Iterable[str]) -> str:
    if last.kind == "unserved":
        return last.cell.route
    return str(last.cell) if last.cell.case in working_cases else last.cell.case
