"""A `tune` as lines of text, tables and charts."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from pathlib import PurePath

from markupsafe import Markup

from lanewright.compare.report import svg, words
from lanewright.compare.report.tables import Table
from lanewright.compare.run import Run
from lanewright.compare.tuning import Rejected, TuneTrial, Tuning

_MIB = 1 << 20
_UNITS = {"seconds": "s", "requests_per_second": "requests/s"}


def changes_text(changes: Sequence[str]) -> str:
    """Name a model's file without its folder."""
    short = (f"model={PurePath(each[6:]).name}" if each.startswith("model=/") else each for each in changes)
    return ", ".join(short) or "the lane as it is"


def answer(tuning: Tuning) -> str:
    """Say in one sentence what the search came to."""
    if not (gain := tuning.gain):
        return tuning.summary and f"{tuning.summary[0].upper()}{tuning.summary[1:]}."
    sides = f"{words.number(gain.baseline)} → {words.number(gain.candidate)} {_UNITS.get(gain.unit, gain.unit)}"
    if gain.name == "context":
        return f"A context {gain.ratio:.1f} times as long: {sides}."
    return f"{gain.ratio:.2f} times as fast [{gain.low:.2f}, {gain.high:.2f}] on fresh prompts: {gain.name} {sides}."


def _result(each: TuneTrial | Rejected, tuning: Tuning) -> str:
    if tuning.goal == "context" and each.context_tokens:
        return f"{each.context_tokens:,} tokens"
    return f"{each.speedup:.2f}×" if each.speedup else ""


def _outcome(trial: TuneTrial) -> str:
    said = {"measured": "", "dropped": "dropped early", "ruled_out": "not booted", "unfinished": "out of time"}
    return ": ".join(filter(None, (said.get(trial.outcome, trial.outcome), trial.reason)))


def trial_line(tuning: Tuning) -> str:
    """Say what the last trial showed, and what leads."""
    trial = tuning.trials[-1]
    found = ", ".join(filter(None, (_result(trial, tuning), _outcome(trial))))
    label = "canary" if trial.stage == "confirmation" else f"trial {len(tuning.trials)}"
    line = f"{label}, {changes_text(trial.set)}: {found}"
    if trial.stage == "confirmation" or not tuning.best:
        return line
    leader = next(at for at, each in enumerate(tuning.trials) if each.set == tuning.best)
    return f"{line}; best so far: " + ("this" if trial.set == tuning.best else f"trial {leader + 1}")


def tables(tuning: Tuning) -> list[Table]:
    return [table for table in (_rejected_table(tuning), _trials_table(tuning)) if table.rows]


def _rejected_table(tuning: Tuning) -> Table:
    title = "Longer, and refused" if tuning.goal == "context" else "Faster, and refused"
    rows = [[changes_text(each.set), _result(each, tuning), each.reason] for each in tuning.rejected]
    return Table(title, ["changes", "gain", "why"], rows, wrapping=["changes", "why"])


def _trials_table(tuning: Tuning) -> Table:
    rows = [
        [
            str(number) if each.stage == "search" else "canary",
            changes_text(each.set),
            _result(each, tuning),
            "" if each.kl is None else f"{each.kl:.4f}",
            words.size_text(each.memory_bytes) if each.memory_bytes else "",
            _outcome(each),
        ]
        for number, each in enumerate(tuning.trials, 1)
    ]
    note = "A trial's gain comes from a few requests, and allows for drift. Only a canary's is confirmed."
    columns = ["trial", "changes", "gain", "KL", "memory", "outcome"]
    return Table("Every trial", columns, rows, [note], wrapping=["changes", "outcome"])


def tuning_lines(run: Run, *, everything: bool = False) -> Iterator[str]:
    tuning = run.tuning
    assert tuning
    yield f"{run.outcome.upper()}  {run.lane}: tuned for {tuning.goal}"
    yield from [f"  {said}"] if (said := run.error or answer(tuning)) else ()
    yield ""
    if tuning.set:
        yield f"  changes      {changes_text(tuning.set)}"
    if tuning.best and tuning.best != tuning.set and not tuning.complete:
        yield f"  unconfirmed  {changes_text(tuning.best)}"
    for at, each in enumerate(tuning.rejected):
        yield f"  {'' if at else 'refused':11}  {changes_text(each.set)} {_result(each, tuning)}".rstrip()
        yield f"  {'':11}    {each.reason}"
    yield f"  boots        {tuning.boots.get('search', 0)} to search, {tuning.boots.get('confirmation', 0)} to confirm"
    yield from ["", *_trials_table(tuning).lines()] if everything else ()
    yield ""
    yield f"  run {run.id}" + (f", {run.timing.wall_seconds:.0f} s" if run.timing else "")
    steps = [f"`lanewright promote {tuning.run}` adopts the changes"] if tuning.run else []
    steps += [] if tuning.complete else ["the search is not finished: the same command carries on from here"]
    steps += [f"`lanewright report {run.id}` plots the trials"]
    yield from (f"  {'' if at else 'next:':5}  {step}" for at, step in enumerate(steps))


def charts(tuning: Tuning) -> Markup:
    """Plot speed against quality, where that was measured, and against memory. Points bear their trials' numbers."""
    # A canary's figures take the place of the search's, and a configuration keeps the number of its first trial.
    numbers: dict[tuple[str, ...], int] = {}
    merged: dict[tuple[str, ...], TuneTrial] = {}
    for number, trial in enumerate(tuning.trials, 1):
        numbers.setdefault(key := tuple(trial.set), number)
        merged[key] = merged.get(key, trial).model_copy(
            update=trial.model_dump(exclude_none=True, exclude={"speeds", "gain"})
        )
    refused = {tuple(each.set) for each in tuning.rejected} | {key for key, each in merged.items() if each.reason}
    chosen = {tuple(tuning.set)} - {()}
    groups: list[tuple[str, set[tuple[str, ...]], str]] = [
        ("confirmed", chosen, svg.GREEN),
        ("the lane", {()}, svg.GREY),
        ("refused", refused - chosen - {()}, svg.RED),
        ("tried", set(merged) - refused - chosen - {()}, svg.BLUE),
    ]

    def panel(across: svg.Axis, value: Callable[[TuneTrial], float | None]) -> Markup:
        series = []
        for name, keys, colour in groups:
            shown = [
                (key, each) for key, each in merged.items() if key in keys and each.speedup and value(each) is not None
            ]
            points = [svg.Point(value(each), each.speedup, str(numbers[key]), changes_text(key)) for key, each in shown]
            series += [svg.Series(name, points, colour)] if points else []
        return svg.scatter(svg.Axis("speed, as a multiple of the lane's"), across, series) if series else Markup()

    quality = panel(svg.Axis("KL from the lane's answers"), lambda each: each.kl)
    return quality + panel(
        svg.Axis("weights and KV cache, MiB"), lambda each: each.memory_bytes and each.memory_bytes / _MIB
    )
