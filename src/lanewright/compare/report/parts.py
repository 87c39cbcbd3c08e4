"""The four lines under a verdict: took effect, answers, speed and serving."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from lanewright.checks.result import SPEEDS, UNKNOWN, Estimate, Gain, Quality, Result
from lanewright.compare.report import words
from lanewright.compare.run import Run
from lanewright.config.diff import value_text
from lanewright.servers.proofs import Proof

COMPARED = ("fidelity", "likelihood")  # one is judged, and the other skipped
# Their figures are only in their summaries.
_QUOTED = ("embeddings", "ranking", "workload_replies", "workload_calls", "workload_expected", "workload_fidelity")
_AGAINST_MARGIN = {"fail": "past", "inconclusive": "may be past", "pass": "within"}
# By name, since a stored run holds nothing else. Any other check is about serving.
_PARTS = {
    "settings": ("boot", "proofs", "placement", "model"),
    "quality": (*COMPARED, *_QUOTED, "deep_fidelity", "recall", "sampling", "quality"),
    "speed": (*SPEEDS, "batch", "workload_speed", "workload_arrivals", "load", "speed", "tuned", "goal"),
    "run": ("time_limit", "only"),
}
_NOT_REACHED = ("the candidate had already failed", "the time limit came first")
_TOOK_EFFECT = ("proven", "resolved")
_NO_EFFECT = ("overridden", "inert")
_NOTICEABLE = 0.03


@dataclass(frozen=True)
class Row:
    """A line of a report: what it is about, a word for how that went, and the facts."""

    name: str
    word: str
    text: str
    notes: Sequence[str] = ()
    evidence: str | None = None
    remedy: str | None = None


@dataclass(frozen=True)
class Pace:
    """One measure of speed, whether or not it was judged."""

    name: str
    slowdown: Estimate
    check: Result | None
    gain: Gain | None

    @property
    def verdict(self) -> str:
        return self.check.verdict if self.check else "skipped"

    @property
    def standing(self) -> str:
        """Where it stands against its margin, as in "within 15%"."""
        if self.check and self.check.margin and self.verdict in _AGAINST_MARGIN:
            return f"{_AGAINST_MARGIN[self.verdict]} {self.check.margin:.0%}"
        return "tune's goal" if self.name == "tuned" else "not judged"

    @property
    def text(self) -> str:
        return words.pace_text(self.slowdown.estimate, is_rate=self.name.startswith(("prefill", "decode")))

    @property
    def is_headline(self) -> bool:
        """Whether it is shown even when it is no slower."""
        return bool(self.check) or self.name in ("prefill", "decode")

    @property
    def is_slower(self) -> bool:
        return (self.slowdown.low or 0) > 0 and self.slowdown.estimate >= _NOTICEABLE

    @property
    def is_faster(self) -> bool:
        return (self.slowdown.high or 0) < 0 and self.slowdown.estimate <= -_NOTICEABLE


def part_of(check: Result) -> str:
    return next((part for part, names in _PARTS.items() if check.name in names), "serving")


def checks_of(run: Run, part: str) -> list[Result]:
    """Return a part's checks, without those that the run never came to."""
    return [check for check in run.checks if part_of(check) == part and check.summary not in _NOT_REACHED]


def is_unknown(check: Result) -> bool:
    return check.verdict == "skipped" and check.summary.startswith(UNKNOWN)


def check_row(check: Result) -> Row:
    word = "unknown" if is_unknown(check) else check.verdict
    return Row(check.name, word, check.summary.removeprefix(UNKNOWN), (), check.evidence, check.remedy)


def proof_text(proof: Proof) -> str:
    if proof.status == "unproven":
        return f"passed through as {proof.emitted}"
    asked = f"asked {value_text(proof.requested)}"
    if proof.observed is None:
        return asked
    verb = "gave" if proof.status in ("proven", "overridden") else "shows"
    return f"{asked}, engine {verb} {value_text(proof.observed)}"


def proof_row(proof: Proof) -> Row:
    evidence = None if proof.status == "unproven" else proof.evidence
    return Row(proof.knob, proof.status, proof_text(proof), (), evidence, proof.remedy)


def changed_proofs(run: Run) -> list[Proof]:
    """Return the proofs of what the change set, and of whatever else it mended or stopped from taking effect."""
    changed, before = {change.setting for change in run.changes}, {proof.knob: proof for proof in run.baseline_proofs}
    judged = run.check("proofs")
    has_fault = judged is not None and judged.verdict in ("fail", "inconclusive")

    def matters(proof: Proof) -> bool:
        old = before.get(proof.knob)
        if proof.knob in changed or (before and (old is None or old.requested != proof.requested)):
            return True
        if old and old.status in _NO_EFFECT and proof.status in _TOOK_EFFECT:
            return True
        is_faulty = proof.status in (*_NO_EFFECT, "unknown")
        return has_fault and is_faulty and (old is None or old.status != proof.status)

    return [proof for proof in run.proofs if matters(proof)]


def without_effect(run: Run) -> list[Proof]:
    return [proof for proof in changed_proofs(run) if proof.status in _NO_EFFECT]


def effect_rows(run: Run) -> Iterator[Row]:
    """Yield a row for each changed setting. Only the first has a name."""
    for place, (word, text, evidence, remedy) in enumerate(_effects(run)):
        yield Row("" if place else "took effect", word, text, (), evidence, remedy)


def _effects(run: Run) -> Iterator[tuple[str, str, str | None, str | None]]:
    judged, proofs = run.check("proofs"), changed_proofs(run)
    if judged and is_unknown(judged):
        yield "unknown", judged.summary.removeprefix(UNKNOWN), None, None
        return
    if judged is None or judged.summary in _NOT_REACHED:
        return
    for proof in sorted(proofs, key=lambda proof: proof.status in _TOOK_EFFECT):
        if proof.status in _TOOK_EFFECT:
            name = f"{proof.knob}: " * (len(run.changes) > 1 or len(proofs) > 1)
            unseen = " (in the engine's settled configuration; its effect was not seen)" * (proof.status == "resolved")
            yield "yes", name + (_first_line(proof.evidence) or proof_text(proof)) + unseen, None, None
        else:
            row = proof_row(proof)
            word = "no" if proof.status in _NO_EFFECT else "unknown"
            yield word, f"{proof.knob} is {proof.status}: {row.text}", row.evidence, row.remedy
    unread = [change.setting for change in run.changes if change.setting not in {proof.knob for proof in proofs}]
    for name in ("model", "build"):
        digests = [getattr(side, name).digest for side in run.sides.values()]
        if name in unread and all(digests) and len(set(digests)) == 2:
            unread.remove(name)
            yield "yes", f"another {name} booted: {' → '.join(map(value_text, digests))}", None, None
    if unread and not proofs:
        yield "unknown", f"nothing was read back about {', '.join(unread)}", None, None


def _first_line(evidence: str) -> str:
    """Return it without a log's padding and llama.cpp's time stamp."""
    return " ".join(re.sub(r"\d+(\.\d+){3} [DIWE] ", "", evidence.partition("\n")[0], count=1).split())


def answers_word(run: Run) -> str:
    """Return the run's label, unless a failed check contradicts it. An earlier release stored no label."""
    verdicts = {check.name: check.verdict for check in checks_of(run, "quality")}
    failed, label = {name for name, verdict in verdicts.items() if verdict == "fail"}, run.quality.label
    if failed & {"workload_replies", "workload_expected"}:
        return "worse"
    if failed and label not in ("different", "worse"):
        return "worse" if failed & {"recall", "likelihood", "sampling"} else "different"
    if label != "unknown" or words.quality_text(run.quality) or run.verdict is None:
        return label
    if verdicts.get("fidelity") == "pass":
        return "same"
    return "different" if verdicts.get("likelihood") == "pass" else label


def answers_row(run: Run) -> Row | None:
    lines = [line for line in (_compared_text(run), _yardstick_text(run.quality), _deep_text(run)) if line]
    for check in checks_of(run, "quality"):
        if check.verdict == "skipped" and check.name not in COMPARED:
            lines.append(f"{check.name} not judged: {check.summary.removeprefix(UNKNOWN)}")
        elif check.name in _QUOTED:
            lines.append(f"{check.name}: {check.summary if check.verdict == 'pass' else check.verdict}")
    return Row("answers", answers_word(run), lines[0], lines[1:]) if lines else None


def _compared_text(run: Run) -> str:
    """Without the three measures, quote the check that was judged, or say why neither was."""
    compared = [check for check in checks_of(run, "quality") if check.name in COMPARED]
    telling = [check for check in compared if check.verdict != "skipped"] or (compared if len(compared) > 1 else [])
    return words.quality_text(run.quality) or (telling[0].summary.removeprefix(UNKNOWN) if telling else "")


def _yardstick_text(quality: Quality) -> str:
    texts = [words.yardstick(quality.kl.estimate)] if quality.kl else []
    if quality.control_kl:
        texts.append(f"the baseline against itself gives KL {words.kl_text(quality.control_kl)}")
    return "; ".join(texts)


def _deep_text(run: Run) -> str:
    deep, recall, texts = run.deep_quality, run.check("recall"), []
    if deep and deep.kl:
        texts.append(f"KL {words.kl_text(deep.kl)}")
    elif deep and deep.perplexity_change:
        texts.append(f"perplexity {words.perplexity_text(deep.perplexity_change)}")
    if recall and recall.estimate is not None:
        change = Estimate(-recall.estimate, recall.high and -recall.high, recall.low and -recall.low)
        texts.append(f"recall {words.estimate_text(change, '+z.0f', 100, ' percentage points')}")
    return f"in a long prompt: {', '.join(texts)}" if texts else ""


def paces(run: Run) -> list[Pace]:
    """Return every measure of speed, the judged ones first."""
    gains = {_measure_of(gain): gain for gain in run.gains if words.is_timed(gain)}
    found = [
        Pace(check.name, Estimate(check.estimate, check.low, check.high), check, gains.pop(check.name, None))
        for check in checks_of(run, "speed")
        if check.estimate is not None
    ]
    found.sort(key=lambda pace: _PARTS["speed"].index(pace.name))
    return found + [Pace(name, words.slowdown_of(gain), None, gain) for name, gain in gains.items()]


def _measure_of(gain: Gain) -> str:
    return "decode" if gain.name == "decode_deep" else gain.name


def _why_not_judged(check: Result) -> str:
    """Return the check's reason, without the figures after it, which the row already shows."""
    reason = check.summary.removeprefix(UNKNOWN)
    return reason if check.estimate is None else reason.partition(": ")[0]


def speed_row(run: Run) -> Row | None:
    shown, checks = [pace for pace in paces(run) if pace.is_headline or pace.is_slower], checks_of(run, "speed")
    groups: dict[str, list[str]] = {}
    for verdict in (*_AGAINST_MARGIN, "skipped"):
        for pace in (each for each in shown if each.verdict == verdict):
            groups.setdefault(pace.standing, []).append(_pace_text(pace))
    lines = [f"{standing}: {', '.join(texts)}" for standing, texts in groups.items()]
    unmeasured = (check for check in checks if check.estimate is None or is_unknown(check))
    lines += dict.fromkeys(map(_why_not_judged, unmeasured))
    if not lines:
        return None
    verdicts = {check.verdict for check in checks}
    word = "slower" if "fail" in verdicts else "undecided" if "inconclusive" in verdicts else ""
    return Row("speed", word or ("" if "pass" in verdicts else "unknown"), lines[0], lines[1:])


def _pace_text(pace: Pace) -> str:
    label = words.label_of(pace.name)
    if pace.gain is None:
        return f"{label} {words.estimate_text(pace.slowdown, '+z.0f', 100, '%')} in time"
    in_time = f" ({pace.slowdown.estimate:+.0%} in time)"  # which is what a margin counts
    return f"{label} {words.sides_text(pace.gain)}" + in_time * (pace.is_slower and pace.verdict != "pass")


def serving_row(run: Run) -> Row | None:
    checks = checks_of(run, "serving")
    if not checks:
        return None
    failed, undecided, passed, skipped = (
        [check for check in checks if check.verdict == verdict]
        for verdict in ("fail", "inconclusive", "pass", "skipped")
    )
    lacking = [check for check in skipped if "baseline" in check.summary]

    def listed(lead: str, some: Sequence[Result]) -> list[str]:
        return [lead + ", ".join(check.name for check in some)] if some else []

    clauses = [
        *listed("", failed),
        *listed("undecided: " if failed else "", undecided),
        f"{words.counted(len(passed), 'check')} {'passes' if len(passed) == 1 else 'pass'}",
        *listed("the baseline cannot do: ", lacking),
        *listed("not tried: ", [check for check in skipped if check not in lacking]),
    ]
    return Row("serving", "fail" if failed else "undecided" if undecided else "", "; ".join(clauses))
