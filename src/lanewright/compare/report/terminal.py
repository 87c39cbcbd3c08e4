"""A run as lines of text: the answer first, then its evidence."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from lanewright.checks.result import UNKNOWN, Gain, Result
from lanewright.checks.table import serving_checks
from lanewright.compare.report.tables import figure_tables, gain_direction, gain_text
from lanewright.compare.run import AdapterRun, Run
from lanewright.compare.verdict import doubt_of_pass
from lanewright.config.diff import changes_text, value_text
from lanewright.servers.proofs import Proof
from lanewright.servers.side import Side

_Row = tuple[str, str, list[str]]
_MATCHES = 5
_QUICK = "--quick: the full context was not tried"
_SERVING = {"chat", "generation", "truncation", *(check.name for check in serving_checks())}
_OPTIONAL = {check.name for check in serving_checks() if check.optional}


def change_text(run: Run) -> str:
    """Say in a few words what a run tried."""
    if run.baseline and run.candidate:
        if run.kind == "compare" and not (run.baseline.settings and run.candidate.settings):
            against = f"against {_short_label(run.baseline)}"
            return f"{against}: {changes_text(run.changes)}" if run.changes else against
        return changes_text(run.changes) or "against itself"
    return f"bench {run.checks[0].name}" if run.kind == "bench" and run.checks else run.kind


def _short_label(side: Side) -> str:
    return side.label if side.label == side.url else Path(side.label).name


def caveat_text(run: Run) -> str:
    """Say what a verdict leaves out, which belongs in its first line."""
    turn = run.check("typical_turn")
    gaps = ["speed was not judged"] if turn and is_unknown(turn) else []
    gaps += [_QUICK] if run.plan.quick and run.candidate and not run.candidate.url else []
    return "; ".join(gaps)


def verdict_lines(run: Run, *, everything: bool = False) -> Iterator[str]:
    """Lay out a run. Only `everything` includes unchanged, proven knobs and checks that do not apply."""
    yield f"{run.outcome.upper()}  {run.lane}: {change_text(run)}" + (caveat_text(run) and f" ({caveat_text(run)})")
    if run.error:
        yield f"  {run.error}"
    if doubt := doubt_of_pass(run):
        yield f"  warning: this run did not judge quality, so `promote` needs an override: {doubt}"
    changed = {change.setting for change in run.changes}
    booted = any(check.name == "boot" and check.verdict == "pass" for check in run.checks)
    proofs = [each for each in run.proofs if everything or each.knob in changed or (booted and each.status != "proven")]
    checks = [check for check in run.checks if everything or _worth_showing(check, bool(proofs))]
    deciding = [check for check in checks if check in run.deciding]
    rows = [*map(_check_row, deciding), *(_proof_row(proof, everything) for proof in proofs)]
    rows += [] if everything else _serving_rows(run.checks)
    rows += [_check_row(check) for check in checks if check not in deciding]
    yield from _aligned(rows if everything else [*rows, *_unknown_rows(run.checks)])
    if gains := [gain for gain in run.gains if everything or not gain.low == gain.high == 1]:
        caveat = " (times are from only four pairs, so other work on the machine can move them)"
        yield "  gains, not judged" + caveat * any(gain.low != gain.high for gain in gains)
        yield from (f"  {line}" for line in _aligned([*map(_gain_row, gains)]))
    for match in run.matches[: None if everything else _MATCHES] if isinstance(run, AdapterRun) else ():
        yield f"  copied  {match['words']} words of {match['source']}: {match['text']}"
    deep = run.plan.material or run.plan.max_input_tokens or run.plan.recall_style == "question"
    for name, table in figure_tables(run.figures).items():
        if everything or name in ("load", "gauges") or (deep and name.startswith("recall")):
            yield from table.lines()
    yield from warning_lines(run.warnings)
    yield f"  run {run.id}" + (f", {run.timing.wall_seconds:.0f} s" if run.timing else "")


def canary_lines(run: Run) -> Iterator[str]:
    yield from verdict_lines(run)
    yield from next_lines(run)


def next_lines(run: Run) -> Iterator[str]:
    """Say what the user can do with this verdict."""
    evidence = f"`lanewright report {run.id}` writes the evidence as a page"
    promote = f"lanewright promote {run.id}"
    if run.verdict == "inconclusive":
        steps = [f"nothing failed, but this is no pass: see {', '.join(check.name for check in run.deciding)} above"]
        steps += [f"`{promote} --override REASON` goes ahead all the same"] * bool(run.changes and run.kind == "canary")
    elif run.kind != "canary":
        steps = [evidence]
    elif run.verdict == "fail":
        steps = ["keep the lane as it is; the canary changed nothing", evidence]
    elif run.changes:
        steps = ["run it without --quick, to try the full context too"] if run.plan.quick else []
        steps += _deeper(run)
        steps += [f"`{promote}` adopts the change", "add `--emit command` or `--emit compose` to only print it"]
    else:
        steps = ["try a change, with --set KNOB=VALUE", evidence]
    yield from (f"  {'' if number else 'next:':5}  {step}" for number, step in enumerate(steps))


def _deeper(run: Run) -> list[str]:
    """The usual depth is chosen to be quick, and may be a small part of the context."""
    assert run.shape and run.candidate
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


def is_unknown(check: Result) -> bool:
    return check.verdict == "skipped" and check.summary.startswith(UNKNOWN)


def _unknown_rows(checks: Sequence[Result]) -> list[_Row]:
    """Return a row for each reason why checks could not be made."""
    names: dict[str, list[str]] = {}
    for check in checks:
        if is_unknown(check) and check.estimate is None:
            names.setdefault(check.summary.removeprefix(UNKNOWN), []).append(check.name)
    return [("not seen", "unknown", [f"{', '.join(each)}: {reason}"]) for reason, each in names.items()]


def _worth_showing(check: Result, proofs_shown: bool) -> bool:
    if is_unknown(check):
        return check.estimate is not None
    if check.name == "proofs":
        return not proofs_shown
    if check.name in _SERVING and (check.verdict == "pass" or _not_offered(check)):
        return False
    if check.verdict == "skipped":  # a check that the baseline cannot do is a gap in the verdict
        return check.estimate is not None or (check.name != "placement" and "baseline" in check.summary)
    return bool(check.name != "boot" or check.verdict != "pass")


def _not_offered(check: Result) -> bool:
    return check.name in _OPTIONAL and check.verdict == "skipped" and "baseline" in check.summary


def _serving_rows(checks: Sequence[Result]) -> list[_Row]:
    passed = [check.name for check in checks if check.name in _SERVING and check.verdict == "pass"]
    lacking = [check.name for check in checks if _not_offered(check)]
    notes = [f"skipped, since the baseline lacks them too: {', '.join(lacking)}"] if lacking else []
    return [("serving", "pass", [", ".join(passed), *notes])] if passed else []


def check_lines(checks: Sequence[Result]) -> Iterator[str]:
    """Lay out checks, the failures first."""
    return _aligned([_check_row(check) for check in sorted(checks, key=lambda check: check.verdict != "fail")])


def proof_lines(proofs: Sequence[Proof]) -> Iterator[str]:
    return _aligned([_proof_row(proof, everything=False) for proof in proofs])


def warning_lines(warnings: Iterable[str]) -> Iterator[str]:
    return (f"  warning: {warning}" for warning in warnings)


def _notes(item: Result | Proof) -> list[str]:
    return [*(item.evidence or "").splitlines(), *([f"try: {item.remedy}"] if item.remedy else [])]


def _proof_row(proof: Proof, everything: bool) -> _Row:
    if proof.status == "unproven":
        return proof.knob, "unproven", [f"passed through as {proof.emitted}"]
    lead = f"asked {value_text(proof.requested)}"
    if proof.observed is not None:
        lead += f", engine {'shows' if proof.status in ('unknown', 'inert') else 'gave'} {value_text(proof.observed)}"
    emitted = [f"emitted: {proof.emitted or 'no flag'}"] if everything else []
    return proof.knob, proof.status, [lead, *emitted, *_notes(proof)]


def _check_row(check: Result) -> _Row:
    state = "unknown" if is_unknown(check) else check.verdict
    return check.name, state, [check.summary.removeprefix(UNKNOWN), *_notes(check)]


def _gain_row(gain: Gain) -> _Row:
    return gain.name, gain_direction(gain), [gain_text(gain)]


def _aligned(rows: Sequence[_Row]) -> Iterator[str]:
    names, states = (max((len(row[column]) for row in rows), default=0) for column in (0, 1))
    for name, state, (lead, *notes) in rows:
        yield f"  {name:{names}}  {state:{states}}  {lead}"
        yield from (f"  {'':{names}}  {note}" for note in notes)
