"""A run as lines of text: the answer first, then its evidence."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import Any

from lanewright.checks.probes.serving import SERVING
from lanewright.checks.quality import doubt_of_pass
from lanewright.compare.report.tables import figure_tables, gain_direction, gain_text
from lanewright.store.runs import Record

_Row = tuple[str, str, list[str]]
_MATCHES = 5
_SERVING = {"chat", "generation", "truncation", *(probe.name for probe in SERVING)}
_OPTIONAL = {probe.name for probe in SERVING if probe.optional}


def outcome(run: Record) -> str:
    return str(run["verdict"] or run["state"])


def value_text(value: Any) -> str:
    return "unset" if value is None else value if isinstance(value, str) and value else json.dumps(value)


def change_text(run: Record) -> str:
    parts = [
        f"{change['setting']} {value_text(change['baseline'])} → {value_text(change['candidate'])}"
        for change in run["changes"]
    ]
    return ", ".join(parts) or "against itself"


def quick_note(run: Record) -> str:
    return "--quick: the full context was not tried" if run.get("plan", {}).get("quick") else ""


def verdict_lines(run: Record, *, everything: bool = False) -> Iterator[str]:
    """Without `everything`, knobs that are unchanged and proven, and checks that do not apply, are left out."""
    yield f"{outcome(run).upper()}  {run['lane']}: {change_text(run)}" + (quick_note(run) and f" ({quick_note(run)})")
    if run["error"]:
        yield f"  {run['error']}"
    if doubt := doubt_of_pass(run):
        yield f"  warning: this run did not judge quality, so `promote` needs an override: {doubt}"
    changed = {change["setting"] for change in run["changes"]}
    booted = any(check["name"] == "boot" and check["verdict"] == "pass" for check in run["checks"])
    proofs = [
        proof
        for proof in run["proofs"]
        if everything or proof["knob"] in changed or (booted and proof["status"] != "proven")
    ]
    checks = [check for check in run["checks"] if everything or _worth_showing(check, bool(proofs))]
    deciding = [check for check in checks if check["verdict"] == run["verdict"] != "pass"]
    rows = [*map(_check_row, deciding), *(_proof_row(proof, everything) for proof in proofs)]
    rows += [] if everything else _serving_rows(run["checks"])
    rows += [_check_row(check) for check in checks if check not in deciding]
    yield from _aligned(rows)
    if gains := [gain for gain in run["gains"] if everything or not gain["low"] == gain["high"] == 1]:
        caveat = " (times are from only four pairs, so other work on the machine can move them)"
        yield "  gains, not judged" + caveat * any(gain["low"] != gain["high"] for gain in gains)
        yield from (f"  {line}" for line in _aligned([*map(_gain_row, gains)]))
    for match in run.get("matches", [])[: None if everything else _MATCHES]:
        yield f"  copied  {match['words']} words of {match['source']}: {match['text']}"
    plan = run.get("plan", {})
    deep = plan.get("material") or plan.get("max_input_tokens") or plan.get("recall_style") == "question"
    for name, table in figure_tables(run.get("figures", {})).items():
        if everything or name in ("load", "gauges") or (deep and name.startswith("recall")):
            yield from table.lines()
    yield from warning_lines(run)
    took = f", {run['timing']['wall_seconds']:.0f} s" if run["timing"] else ""
    yield f"  run {run['id']}{took}"


def canary_lines(run: Record) -> Iterator[str]:
    yield from verdict_lines(run)
    yield from next_lines(run)


def next_lines(run: Record) -> Iterator[str]:
    """What the user can do with this verdict."""
    evidence = f"`lanewright report {run['id']}` writes the evidence as a page"
    promote = f"lanewright promote {run['id']}"
    if run["verdict"] == "fail":
        steps = ["keep the lane as it is; the canary changed nothing", evidence]
    elif run["verdict"] == "inconclusive":
        undecided = ", ".join(check["name"] for check in run["checks"] if check["verdict"] == "inconclusive")
        steps = [f"nothing failed, but this is no pass: see {undecided} above"]
        steps += [f"`{promote} --override REASON` goes ahead all the same"] if run["changes"] else []
    elif run["changes"]:
        steps = ["run it without --quick, to try the full context too"] if quick_note(run) else []
        steps += _deeper(run)
        steps += [f"`{promote}` adopts the change", "add `--emit command` or `--emit compose` to only print it"]
    else:
        steps = ["try a change, with --set KNOB=VALUE", evidence]
    yield from (f"  {'' if number else 'next:':5}  {step}" for number, step in enumerate(steps))


def _deeper(run: Record) -> list[str]:
    """The usual depth is chosen to be quick, and may be a small part of the context."""
    depth, context = run["shape"]["recall_depth_tokens"], run["candidate"]["knobs"].get("max_context")
    if run["plan"]["max_input_tokens"] or run["plan"]["material"] or (context and 2 * depth > context):
        return []
    return [f"recall was tried to {depth:,} tokens; for longer prompts, add --max-input-tokens {context or 'N'}"]


def detail_lines(run: Record) -> Iterator[str]:
    for side in ("baseline", "candidate"):
        build, model = run[side]["build"], run[side]["model"]
        yield f"  {side}: {run[side]['file']}"
        yield f"    build  {build['label']}, {build['digest'] or 'digest unknown'}"
        yield f"    model  {model['name']}, {model['digest'] or 'digest unknown'}"
    yield f"  logs: {', '.join(run['logs']) or 'none stored'}"


def history_lines(runs: Sequence[Record]) -> Iterator[str]:
    width = max((len(outcome(run)) for run in runs), default=0)
    for run in runs:
        started = run["started"][:16].replace("T", " ")
        yield f"{outcome(run).upper():{width}}  {run['id']}  {started} UTC  {run['lane']}: {change_text(run)}"


def _worth_showing(check: Record, proofs_shown: bool) -> bool:
    if check["name"] == "proofs":
        return not proofs_shown
    if check["name"] in _SERVING and (check["verdict"] == "pass" or _not_offered(check)):
        return False
    if check["verdict"] == "skipped":  # a probe that the baseline cannot do is a gap in the verdict
        return check["estimate"] is not None or (check["name"] != "placement" and "baseline" in check["summary"])
    return bool(check["name"] != "boot" or check["verdict"] != "pass")


def _not_offered(check: Record) -> bool:
    return check["name"] in _OPTIONAL and check["verdict"] == "skipped" and "baseline" in check["summary"]


def _serving_rows(checks: Sequence[Record]) -> list[_Row]:
    passed = [check["name"] for check in checks if check["name"] in _SERVING and check["verdict"] == "pass"]
    lacking = [check["name"] for check in checks if _not_offered(check)]
    notes = [f"skipped, since the baseline lacks them too: {', '.join(lacking)}"] if lacking else []
    return [("serving", "pass", [", ".join(passed), *notes])] if passed else []


def check_lines(checks: Sequence[Record]) -> Iterator[str]:
    """The failures first."""
    return _aligned([_check_row(check) for check in sorted(checks, key=lambda check: check["verdict"] != "fail")])


def proof_lines(proofs: Sequence[Record]) -> Iterator[str]:
    return _aligned([_proof_row(proof, everything=False) for proof in proofs])


def warning_lines(found: Record) -> Iterator[str]:
    return (f"  warning: {warning}" for warning in found["warnings"])


def _notes(item: Record) -> list[str]:
    return [*(item["evidence"] or "").splitlines(), *([f"try: {item['remedy']}"] if item["remedy"] else [])]


def _proof_row(proof: Record, everything: bool) -> _Row:
    if proof["status"] == "unproven":
        return proof["knob"], "unproven", [f"passed through as {proof['emitted']}"]
    lead = f"asked {value_text(proof['requested'])}"
    if proof["observed"] is not None:
        lead += (
            f", engine {'shows' if proof['status'] in ('unknown', 'inert') else 'gave'} {value_text(proof['observed'])}"
        )
    emitted = [f"emitted: {proof['emitted'] or 'no flag'}"] if everything else []
    return proof["knob"], proof["status"], [lead, *emitted, *_notes(proof)]


def _check_row(check: Record) -> _Row:
    return check["name"], check["verdict"], [check["summary"], *_notes(check)]


def _gain_row(gain: Record) -> _Row:
    return gain["name"], gain_direction(gain), [gain_text(gain)]


def _aligned(rows: Sequence[_Row]) -> Iterator[str]:
    names, states = (max((len(row[column]) for row in rows), default=0) for column in (0, 1))
    for name, state, (lead, *notes) in rows:
        yield f"  {name:{names}}  {state:{states}}  {lead}"
        yield from (f"  {'':{names}}  {note}" for note in notes)
