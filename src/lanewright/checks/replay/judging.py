"""From the two sides' replies to a finding on their faults, their calls and the expected answers. No I/O."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter

from lanewright.checks.base import Setup
from lanewright.checks.replay.comparing import Compared, is_one_model, is_trade, score_of, with_calls
from lanewright.checks.replay.outcomes import Change
from lanewright.checks.tools.faults import wanted_json
from lanewright.stats.flips import SLIGHT, Finding, Flips, judge_changes, judge_flips

REPLIES, CALLS, EXPECTED = "workload_replies", "workload_calls", "workload_expected"

_GRAVEST_FIRST: tuple[Finding, ...] = ("worse", "ask again", "too few", "no worse")

_Turns = Sequence[Compared]


@dataclass(frozen=True)
class Line:
    """One line of the verdict."""

    finding: Finding | None  # None if it is only reported
    summary: str
    samples: int
    losses: Sequence[str] = ()  # each kind, with its places
    in_doubt: Sequence[int] = ()  # the turns that a second look is for


def lines_of(first: _Turns, again: _Turns | None, setup: Setup) -> dict[str, Line]:
    """`first` has each turn that the baseline serves, and `again` any second look."""
    lines = {REPLIES: _replies_line(first, again, setup)}
    if calling := with_calls(first):
        lines[CALLS] = _calls_line(calling, again, setup)
    if scored := [each for each in first if each.turn.expected is not None]:
        line = _flips_line(scored, again, attrgetter("expected_change"), setup, setup.plan.risk)
        score = score_of(scored, setup)
        summary = f"{score.baseline} → {score.candidate} of {score.of} are as expected; {line.summary}"
        lines[EXPECTED] = replace(line, summary=summary)
    return lines


def _replies_line(first: _Turns, again: _Turns | None, setup: Setup) -> Line:
    """Calls and JSON are judged apart, or a few broken ones would be lost among prose that flips by chance."""
    groups = defaultdict(list)
    for each in first:
        body = each.turn.logged.body
        groups["with tools or JSON" if body.get("tools") or wanted_json(body) is not None else "in prose"].append(each)
    risk = setup.plan.risk / len(groups)
    parts = {kind: _flips_line(turns, again, attrgetter("change"), setup, risk) for kind, turns in groups.items()}
    return Line(
        next(finding for finding in _GRAVEST_FIRST if any(part.finding == finding for part in parts.values())),
        "; ".join(f"of {part.samples} {kind}, {part.summary}" for kind, part in parts.items()),
        len(first),
        [loss for part in parts.values() for loss in part.losses],
        [at for part in parts.values() for at in part.in_doubt],
    )


def _flips_line(
    first: _Turns, again: _Turns | None, change: Callable[[Compared], Change], setup: Setup, risk: float
) -> Line:
    flips, changed = Flips.of(change(each).sign for each in first), [each.at for each in first if change(each).sign]
    second = None if again is None else Flips.of(change(each).sign for each in again if each.at in changed)
    judge = partial(judge_flips, flips, is_trade=is_trade(setup), risk=risk)
    summary, is_in_doubt = _flips_text(flips), judge(None) == "ask again"
    if second and is_in_doubt:
        summary += f", and asked again {second.pairs} times, {_flips_text(second)}"
    elif judge(None) == "no worse" and flips.worse > flips.better:
        summary += f", where a trade may lose {SLIGHT:.0%}"
    places = defaultdict(list)
    for each in (each for each in first if change(each).sign < 0):
        places[change(each).why].append(each.turn.where)
    losses = [f"{why}: {places_text(places[why])}" for why in sorted(places, key=lambda why: -len(places[why]))]
    return Line(judge(second), summary, len(first), losses, changed if is_in_doubt else [])


def _calls_line(calling: _Turns, again: _Turns | None, setup: Setup) -> Line:
    same = sum(not each.has_other_calls for each in calling)
    summary = f"{same} of {len(calling)} replies with calls have the same names and arguments"
    if not is_one_model(setup):
        return Line(None, f"another model may call otherwise; {summary}", len(calling))

    def flips_of(turns: Iterable[Compared]) -> Flips:
        return Flips.of(-1 if each.has_plainly_other_calls else 1 for each in turns)

    others = {each.at: each.turn.where for each in calling if each.has_plainly_other_calls}
    second = None if again is None else flips_of(each for each in again if each.at in others)
    judge = partial(judge_changes, flips_of(calling), is_trade=is_trade(setup), risk=setup.plan.risk)
    if judge(None) != "ask again":
        return Line("no worse", summary, len(calling))
    summary += f"; asked again {second.pairs} times, {second.worse} differ" if second else ""
    return Line(judge(second), summary, len(calling), [f"another call: {places_text([*others.values()])}"], [*others])


def _flips_text(flips: Flips) -> str:
    if not (flips.worse or flips.better):
        return "none got worse or better"
    chance = min(flips.chance_of_worse, flips.chance_of_better)
    odds = "p < 0.001" if chance < 0.001 else f"p = {chance:.2g}"
    return f"{flips.worse} got worse and {flips.better} better" + f" ({odds})" * (flips.worse != flips.better)


def places_text(places: Sequence[str]) -> str:
    return places[0] + f" and {len(places) - 1} more" * (len(places) > 1)
