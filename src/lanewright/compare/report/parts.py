"""The four lines under a verdict: took effect, answers, speed and serving."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from lanewright.checks.result import UNKNOWN, Estimate, Gain, Result
from lanewright.compare.report import words
from lanewright.compare.run import Run
from lanewright.config.diff import value_text
from lanewright.servers.proofs import Proof

# By name, since a stored run holds nothing else. Any other check is about serving.
_PARTS = {
    "settings": ("boot", "proofs", "placement", "model"),
    "quality": ("fidelity", "likelihood", "deep_fidelity", "recall", "workload_fidelity", "quality"),
    "speed": ("prefill", "decode", "typical_turn", "workload_speed", "load", "speed"),
    "run": ("time_limit",),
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
    """Return the proofs of what the change set, and of whatever else it stopped from taking effect."""
    changed, before = {change.setting for change in run.changes}, {proof.knob: proof for proof in run.baseline_proofs}
    judged = run.check("proofs")
    has_fault = judged is not None and judged.verdict in ("fail", "inconclusive")

    def matters(proof: Proof) -> bool:
        old = before.get(proof.knob)
        if proof.knob in changed or (before and (old is None or old.requested != proof.requested)):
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
            yield "yes", name + (proof.evidence.partition("\n")[0] or proof_text(proof)) + unseen, None, None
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


def answers_word(run: Run) -> str:
    """Return the run's label, unless a failed check contradicts it. An earlier release stored no label."""
    verdicts = {check.name: check.verdict for check in checks_of(run, "quality")}
    failed, label = {name for name, verdict in verdicts.items() if verdict == "fail"}, run.quality.label
    if failed and label not in ("different", "worse"):
        return "worse" if failed & {"recall", "likelihood"} else "different"
    if label == "unknown" and not words.quality_text(run.quality) and run.verdict:
        return (
            "same"
            if verdicts.get("fidelity") == "pass"
            else "different"
            if verdicts.get("likelihood") == "pass"
            else label
        )
    return label


def answers_row(run: Run) -> Row | None:
    checks, quality, notes = checks_of(run, "quality"), run.quality, []
    if quality.kl:
        control = f"; the baseline against itself gives KL {words.kl_text(c)}" if (c := quality.control_kl) else ""
        notes.append(words.yardstick(quality.kl.estimate) + control)
    deep = [words.quality_text(run.deep_quality)] if run.deep_quality else []
    if (recall := run.check("recall")) and recall.estimate is not None:
        ends = (None if end is None else -end for end in (recall.high, recall.low))
        deep.append(
            f"recall {words.estimate_text(Estimate(-recall.estimate, *ends), '+.0f', 100, ' percentage points')}"
        )
    notes += [f"in a long prompt: {', '.join(filter(None, deep))}"] * any(deep)
    notes += [
        f"{check.name} not judged: {check.summary.removeprefix(UNKNOWN)}"
        for check in checks
        if check.verdict == "skipped" and check.name not in ("fidelity", "likelihood")
    ]
    notes += [
        f"your requests: {check.summary}"
        for check in checks
        if (check.name, check.verdict) == ("workload_fidelity", "pass")
    ]
    # Of fidelity and likelihood, one is judged and the other is skipped.
    compared = sorted(
        (each for each in checks if each.name in ("fidelity", "likelihood")), key=lambda each: each.verdict == "skipped"
    )
    text = words.quality_text(quality) or (compared[0].summary.removeprefix(UNKNOWN) if compared else "")
    if not (text or notes):
        return None
    return Row("answers", answers_word(run), text or notes.pop(0), notes)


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


def speed_row(run: Run) -> Row | None:
    shown, checks = [pace for pace in paces(run) if pace.is_headline or pace.is_slower], checks_of(run, "speed")
    groups: dict[str, list[str]] = {}
    for verdict, lead in (("fail", "past"), ("inconclusive", "may be past"), ("pass", "within"), ("skipped", "")):
        for pace in (each for each in shown if each.verdict == verdict):
            margin = pace.check and pace.check.margin
            groups.setdefault(f"{lead} {margin:.0%}" if lead and margin else "not judged", []).append(_pace_text(pace))
    lines = [f"{lead}: {', '.join(texts)}" for lead, texts in groups.items()]
    unmeasured = (check for check in checks if check.estimate is None or is_unknown(check))
    lines += dict.fromkeys(check.summary.removeprefix(UNKNOWN) for check in unmeasured)
    if not lines:
        return None
    verdicts = {check.verdict for check in checks}
    word = "slower" if "fail" in verdicts else "undecided" if "inconclusive" in verdicts else ""
    return Row("speed", word or ("" if "pass" in verdicts else "unknown"), lines[0], lines[1:])


def _pace_text(pace: Pace) -> str:
    label = words.label_of(pace.name)
    if pace.gain is None:
        return f"{label} {words.estimate_text(pace.slowdown, '+.0f', 100, '%')} in time"
    in_time = f" ({pace.slowdown.estimate:+.0%} in time)"  # which is what a margin counts
    return f"{label} {words.sides_text(pace.gain)}" + in_time * (pace.is_slower and pace.verdict != "pass")


def serving_row(run: Run) -> Row | None:
    checks = checks_of(run, "serving")
    if not checks:
        return None

    def names(verdict: str) -> str:
        return ", ".join(check.name for check in checks if check.verdict == verdict)

    passed = sum(check.verdict == "pass" for check in checks)
    lacking = [check.name for check in checks if check.verdict == "skipped" and "baseline" in check.summary]
    untried = [check.name for check in checks if check.verdict == "skipped" and check.name not in lacking]
    clauses = [
        names("fail") and f"failed: {names('fail')}",
        names("inconclusive") and f"undecided: {names('inconclusive')}",
        f"{words.counted(passed, 'check')} {'passes' if passed == 1 else 'pass'}",
        lacking and f"the baseline cannot do: {', '.join(lacking)}",
        untried and f"not tried: {', '.join(untried)}",
    ]
    return Row("serving", "", "; ".join(str(clause) for clause in clauses if clause))
