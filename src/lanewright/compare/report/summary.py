"""What every report of a run opens with. The terminal, the Markdown and the HTML all take their words from here."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath

from lanewright.checks.result import Result
from lanewright.compare.report import parts, words
from lanewright.compare.report.parts import Row
from lanewright.compare.run import Run
from lanewright.compare.verdict import doubt_of_pass
from lanewright.config.diff import Change, changes_text
from lanewright.servers.side import Side

NOT_MEASURED = "not measured"

_QUICK = "--quick: the full context was not tried"
_OPEN = ("fail", "inconclusive")
_NOTICEABLE = 0.03
_STOPPED = {"running": "Still running.", "interrupted": "Interrupted before a verdict."}


@dataclass(frozen=True)
class Summary:
    """A run in brief."""

    change: str
    caveat: str  # what the verdict leaves out, which belongs in its first line
    answer: str  # why it did not pass, and the trade
    parts: Sequence[Row]
    details: Sequence[Row]  # the checks that a reader has to see in full
    warnings: Sequence[str]


def summarise(run: Run) -> Summary:
    doubt = doubt_of_pass(run)
    warnings = [f"this run did not judge quality, so `promote` needs an override: {doubt}"] if doubt else []
    compares = run.kind in ("canary", "compare")
    sentences = [_reason(run), _trade(run)] if compares else [_reason(run)]
    return Summary(
        change_text(run),
        caveat_text(run),
        " ".join(filter(None, sentences)),
        list(_parts(run)) if compares else [parts.proof_row(proof) for proof in parts.changed_proofs(run)],
        [parts.check_row(check) for check in worst_first(run.checks) if not compares or _needs_detail(check, run)],
        [*warnings, *run.warnings],
    )


def worst_first(checks: Sequence[Result]) -> list[Result]:
    return sorted(checks, key=lambda check: (*_OPEN, check.verdict).index(check.verdict))


def change_text(run: Run) -> str:
    """Say in a few words what a run tried."""
    if run.kind == "tune" and run.tuning:
        return f"tuned for {run.tuning.goal}"
    if run.baseline and run.candidate:
        changes = changes_text(map(_without_folders, run.changes))
        if run.kind == "compare" and not (run.baseline.settings and run.candidate.settings):
            against = f"against {_short_label(run.baseline)}"
            return f"{against}: {changes}" if changes else against
        return changes or "against itself"
    return f"bench {run.checks[0].name}" if run.kind == "bench" and run.checks else run.kind


def _without_folders(change: Change) -> Change:
    """Name two model files by their names alone, if those tell them apart."""
    paths = [PurePath(str(value)) for value in (change.baseline, change.candidate)]
    if change.setting != "model" or paths[0].name == paths[1].name:
        return change
    before, after = (path.name if path.is_absolute() else str(path) for path in paths)
    return Change(setting="model", baseline=before, candidate=after)


def _short_label(side: Side) -> str:
    return side.label if side.label == side.url else Path(side.label).name


def caveat_text(run: Run) -> str:
    only = run.plan.only
    gaps = [f"--only {only}: nothing else was judged"] if only else []
    gaps += [f"only {', '.join(run.plan.checks)} was judged"] if run.plan.checks else []
    timed = parts.checks_of(run, "speed")
    gaps += ["speed was not judged"] if not only and timed and all(map(parts.is_unknown, timed)) else []
    gaps += [_QUICK] if run.plan.quick and not only and run.candidate and not run.candidate.url else []
    return "; ".join(gaps)


def changes_model(run: Run) -> bool:
    digests = {side.model.digest for side in run.sides.values()} - {None}
    return len(digests) > 1 or any(change.setting in ("model", "model_file") for change in run.changes)


def _was_cut_short(run: Run) -> bool:
    return run.verdict is None or run.check("time_limit") is not None


def _parts(run: Run) -> Iterator[Row]:
    yield from parts.effect_rows(run)
    only = run.plan.only
    rows = {"quality": parts.answers_row(run), "speed": parts.speed_row(run), "serving": parts.serving_row(run)}
    # The checks that every run needs are no part of what --only asked for, so they show only if they go wrong.
    yield from (row for part, row in rows.items() if row and (only in (None, part) or row.word))
    missing = [part.replace("quality", "answers") for part, row in rows.items() if row is None and only in (None, part)]
    if missing and (run.verdict == "fail" or _was_cut_short(run)):
        why = "the run stops at a failure" if run.verdict == "fail" else "the run has not come so far"
        yield Row(NOT_MEASURED, "", f"{', '.join(missing)}: {why}")


def _needs_detail(check: Result, run: Run) -> bool:
    if check.name == "proofs":  # its proofs are shown in its place
        return check.verdict in _OPEN and all(row.word == "yes" for row in parts.effect_rows(run))
    if (run.verdict, check.verdict) == ("fail", "inconclusive") and check.estimate is not None:
        return False  # the failure ended its sampling
    is_estimate_so_far = _was_cut_short(run) and check.estimate is not None and check.name not in parts.COMPARED
    return check.verdict in _OPEN or is_estimate_so_far


def _reason(run: Run) -> str:
    """Say why a run did not pass."""
    if run.error:
        return run.error
    if run.verdict is None:
        return _STOPPED.get(run.state, "It ended without a verdict.")
    if not run.deciding:
        return ""
    first, names = run.deciding[0], ", ".join(check.name for check in run.deciding)
    if run.verdict == "inconclusive":
        if stops := parts.checks_of(run, "run"):
            return _sentence(stops[0].summary)
        if unseen := [
            proof.knob for proof in parts.changed_proofs(run) if first.name == "proofs" and proof.status == "unknown"
        ]:
            return f"Nothing shows that {', '.join(unseen)} took effect."
        return _sentence(first.summary) if first.name in ("quality", "model") else f"Undecided: {names}."
    if first.name == "proofs" and (idle := parts.without_effect(run)):
        return f"The engine did not apply {', '.join(proof.knob for proof in idle)} as asked."
    if first.name == "boot":
        return _sentence(f"the candidate does not start: {first.summary}")
    if all(check.estimate is not None for check in run.deciding):
        return f"Fails on {names}."
    return _sentence(f"fails on {names}" + f": {first.summary}" * (len(run.deciding) == 1))


def _sentence(text: str) -> str:
    return text and f"{text[0].upper()}{text[1:].rstrip('.')}."


def _trade(run: Run) -> str:
    """Say what the change costs and what it buys."""
    clauses = [
        *_expected_clause(run),
        *_quality_clause(run),
        *_recall_clause(run),
        *_amount_clauses(run),
        *_speed_clauses(run),
    ]
    text = ", ".join(clauses)
    if text and _was_cut_short(run):
        return f"So far: {text}."
    if run.verdict == "pass" and not text:
        return "Every check that was run passes."
    # A clause may open with a name such as TTFT, so only its first letter is touched.
    return _sentence(text)


def _expected_clause(run: Run) -> Iterator[str]:
    if run.replay and (score := run.replay.expected):
        word = {"same": "as good", "unknown": "not clearly better or worse"}.get(score.label, score.label)
        yield f"{word} on your expected answers ({score.baseline} → {score.candidate} of {score.of})"


def _quality_clause(run: Run) -> Iterator[str]:
    word, quality = parts.answers_word(run), run.quality
    kl = quality.kl and f"KL {words.kl_text(words.alone(quality.kl))}"
    price = quality.perplexity_change and f"perplexity {words.perplexity_text(words.alone(quality.perplexity_change))}"
    measure = (kl or price) if word in ("different", "unknown") and not quality.trades else (price or kl)
    verdicts = {check.verdict for check in parts.checks_of(run, "quality")} - {"skipped"}
    if word == "unknown":
        yield from [measure] if measure else []
    elif word == "same":
        yield "same answers" + " on what was decided" * ("inconclusive" in verdicts)
    else:
        within = " within the budget" * (word != "better" and verdicts == {"pass"})
        # A trade can be shown to be cheap before it is shown to differ at all.
        may_be_same = word == "different" and quality.kl and (quality.kl.low or 0) <= run.gate.get("kl", 0)
        lead = "answers" if within and may_be_same else f"{word} answers"
        yield f"{lead}{within}" + f" ({measure})" * bool(measure and word == quality.label)


def _recall_clause(run: Run) -> Iterator[str]:
    """Perplexity can stand still while a long prompt is forgotten."""
    recall = run.check("recall")
    if recall and recall.estimate and (recall.low or 0) > 0:
        yield f"recall {100 * recall.estimate:.0f} percentage points lower"


def _amount_clauses(run: Run) -> Iterator[str]:
    before, after = (side.weights_bytes if side else None for side in (run.baseline, run.candidate))
    if before and after and abs(after / before - 1) >= _NOTICEABLE:
        yield f"weights {words.amount_text(before, after, 'smaller', 'larger')}"
    for gain in run.gains:
        is_shown = gain.low > 1 or gain.high < 1
        if not is_shown or words.is_timed(gain) or abs(gain.candidate - gain.baseline) < _NOTICEABLE * gain.baseline:
            continue
        if gain.name in ("kv_memory", "kv_pool"):
            what = "KV memory" if gain.name == "kv_memory" else "tokens of KV cache"
            less = "less" if gain.name == "kv_memory" else "fewer"
            yield f"{words.amount_text(gain.baseline, gain.candidate, less, 'more')} {what}"
        elif gain.name.endswith("_length"):
            yield f"{words.label_of(gain.name)} {words.amount_text(gain.baseline, gain.candidate, 'shorter', 'longer')}"


def _speed_clauses(run: Run) -> Iterator[str]:
    paces = parts.paces(run)
    clauses = {}
    for pace in paces:
        label, moved = words.label_of(pace.name), pace.text
        if pace.is_slower or (pace.is_faster and pace.is_headline) or pace.verdict == "fail":
            clauses[pace] = f"{label} {moved}"
        elif pace.verdict == "inconclusive" and pace.slowdown.estimate >= _NOTICEABLE:
            clauses[pace] = f"{label} perhaps {moved}"
    # The turn is made of prefill and decode, so unless it decides the verdict it only repeats them.
    has_cause = any(pace.name in ("prefill", "decode") for pace in clauses)
    for pace, text in clauses.items():
        if not (has_cause and pace.name == "typical_turn") or pace.check in run.deciding:
            yield text
    margins = {pace.check.margin for pace in paces if pace.check and pace.check.margin}
    if not clauses and margins and all(pace.verdict == "pass" for pace in paces if pace.check):
        yield f"speed within {max(margins):.0%}"
