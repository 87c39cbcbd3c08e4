"""A run as lines of text: the answer first, then its evidence."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from lanewright.checks.result import Replies, Result
from lanewright.compare.report import words
from lanewright.compare.report.parts import Row, check_row, proof_row
from lanewright.compare.report.replies import has_text, reply_tables
from lanewright.compare.report.summary import change_text, changes_model, summarise, worst_first
from lanewright.compare.report.tables import figure_tables, quant_table
from lanewright.compare.report.tuning import tuning_lines
from lanewright.compare.run import AdapterRun, Run
from lanewright.config.diff import changes_text, value_text
from lanewright.servers.proofs import Proof
from lanewright.servers.side import Side

_MATCHES, _SIDE_EFFECTS = 5, 8
_WIDEST = 160  # a side effect can be a whole chat template


def verdict_lines(run: Run, *, everything: bool = False) -> Iterator[str]:
    """Lay out a run. `everything` adds each check, proof and measure to the summary."""
    if run.kind == "tune":
        yield from tuning_lines(run, everything=everything)
        return
    summary = summarise(run)
    yield f"{run.outcome.upper()}  {run.lane}: {summary.change}" + (summary.caveat and f" ({summary.caveat})")
    if summary.answer:
        yield f"  {summary.answer}"
    details = _every_row(run) if everything else summary.details
    for rows in ([*summary.parts, *_side_effect_rows(run, everything)], details):
        yield from ["", *_aligned(rows)] if rows else ()
    yield ""
    for match in run.matches[: None if everything else _MATCHES] if isinstance(run, AdapterRun) else ():
        yield f"  copied  {match['words']} words of {match['source']}: {match['text']}"
    deep = run.plan.material or run.plan.max_input_tokens or run.plan.recall_style == "question"
    for name, table in figure_tables(run.figures).items():
        if everything or name in ("load", "gauges", "workload_arrivals") or (deep and name.startswith("recall")):
            yield from table.lines()
    if run.quants:
        yield from quant_table(run.quants, run.gate["confidence"]).lines()
    if everything:
        yield from (line for table in reply_tables(run) for line in table.lines())
        for each in run.replay.differing if run.replay else ():
            yield from ["", f"  {each.change}: {each.where}", *_side_by_side(each.text)] if each.text else ()
        for replies in run.replies if changes_model(run) else ():
            yield from _side_by_side(replies)
    yield from warning_lines(summary.warnings)
    yield f"  run {run.id}" + (f", {run.timing.wall_seconds:.0f} s" if run.timing else "")


def _side_by_side(replies: Replies) -> Iterator[str]:
    said = {"asked": replies.question, "baseline": replies.baseline, "candidate": replies.candidate}
    return _aligned([Row(name, "", " ".join(text.split())) for name, text in said.items()])


def _side_effect_rows(run: Run, everything: bool) -> list[Row]:
    lines = [changes_text([change]) for change in run.side_effects]
    lines = [line if everything or len(line) <= _WIDEST else f"{line[:_WIDEST]}…" for line in lines]
    if len(lines) > _SIDE_EFFECTS and not everything:
        lines[_SIDE_EFFECTS - 1 :] = [
            f"and {len(lines) - _SIDE_EFFECTS + 1} more, which `lanewright runs {run.id}` lists"
        ]
    return [Row("side effects", "", lines[0], lines[1:])] if lines else []


def _every_row(run: Run) -> list[Row]:
    return [
        *map(check_row, worst_first(run.checks)),
        *(replace(proof_row(proof), notes=[f"emitted: {proof.emitted or 'no flag'}"]) for proof in run.proofs),
        *(Row(words.label_of(gain.name), words.gain_direction(gain), words.gain_text(gain)) for gain in run.gains),
    ]


def canary_lines(run: Run) -> Iterator[str]:
    yield from verdict_lines(run)
    yield from next_lines(run)


def next_lines(run: Run) -> Iterator[str]:
    """Say what the user can do with this verdict."""
    replies = ", with replies side by side" if has_text(run) or (run.replies and changes_model(run)) else ""
    evidence = f"`lanewright report {run.id}{' --replies' * has_text(run)}` writes every check as a page{replies}"
    promote = f"lanewright promote {run.id}"
    if run.verdict == "inconclusive":
        steps = [f"nothing failed, but this is no pass: see {', '.join(check.name for check in run.deciding)} above"]
        steps += [f"`{promote} --override REASON` goes ahead all the same"] * bool(run.changes and run.kind == "canary")
    elif run.kind != "canary":
        steps = [evidence]
    elif run.verdict == "fail":
        steps = ["keep the lane as it is; the canary changed nothing", *_bisect(run), evidence]
    elif run.changes and run.plan.only:
        steps = ["run it without --only, for a verdict that `promote` takes", evidence]
    elif run.changes:
        steps = ["run it without --quick, to try the full context too"] if run.plan.quick else []
        steps += _deeper(run)
        steps += [f"`{promote}` adopts the change", "add `--emit command` or `--emit compose` to only print it"]
        steps += [evidence]
    else:
        steps = ["try a change, with --set KNOB=VALUE", evidence]
    yield from (f"  {'' if number else 'next:':5}  {step}" for number, step in enumerate(steps))


def _bisect(run: Run) -> list[str]:
    if len(run.changes) > 1:
        return [f"`lanewright bisect {run.id}` finds which of the {len(run.changes)} changes fail"]
    is_upgrade = any(change.setting == "build" for change in run.changes)
    return [f"`lanewright bisect {run.id}` finds the first bad build"] if is_upgrade else []


def _deeper(run: Run) -> list[str]:
    """The usual depth is chosen to be quick, and may be a small part of the context."""
    if not (run.shape and run.candidate):  # no long prompt was sent
        return []
    depth, context = run.shape.recall_depth_tokens or 0, run.candidate.knobs.get("max_context")
    if run.plan.max_input_tokens or run.plan.material or (context and 2 * depth > context):
        return []
    return [f"recall was tried to {depth:,} tokens; for longer prompts, add --max-input-tokens {context or 'N'}"]


def detail_lines(run: Run) -> Iterator[str]:
    for role, side in run.sides.items():
        yield f"  {role}: {side.label}" + (f", measured at {side.recorded_at}" if side.recorded_at else "")
        yield f"    build  {side.build.label}, {side.build.digest or 'digest unknown'}"
        yield f"    model  {side.model.name}, {side.model.digest or 'digest unknown'}"
        if side.shown and not side.settings:
            yield f"    shows  {shown_text(side)}"
    yield f"  logs: {', '.join(run.logs) or 'none stored'}"


def shown_text(side: Side) -> str:
    return ", ".join(f"{name} {value_text(value)}" for name, value in side.shown.items())


def history_lines(runs: Sequence[Run]) -> Iterator[str]:
    width = max((len(run.outcome) for run in runs), default=0)
    for run in runs:
        started = run.started[:16].replace("T", " ")
        yield f"{run.outcome.upper():{width}}  {run.id}  {started} UTC  {run.lane}: {change_text(run)}"


def check_lines(checks: Sequence[Result]) -> Iterator[str]:
    """Lay out checks, the failures first."""
    return _aligned([check_row(check) for check in sorted(checks, key=lambda check: check.verdict != "fail")])


def proof_lines(proofs: Sequence[Proof]) -> Iterator[str]:
    return _aligned([proof_row(proof) for proof in proofs])


def warning_lines(warnings: Iterable[str]) -> Iterator[str]:
    return (f"  warning: {warning}" for warning in warnings)


def _aligned(rows: Sequence[Row]) -> Iterator[str]:
    names = max((len(row.name) for row in rows), default=0)
    states = max((len(row.word) for row in rows), default=0)
    for row in rows:
        yield f"  {row.name:{names}}  " + (row.word and f"{row.word:{states}}  ") + row.text
        notes = [*row.notes, *(row.evidence or "").splitlines(), *([f"try: {row.remedy}"] if row.remedy else [])]
        yield from (f"  {'':{names}}  {note}" for note in notes)
