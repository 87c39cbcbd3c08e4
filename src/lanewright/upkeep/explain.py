"""Explain a log on its own, and prove a lane's knobs from it."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from typing import Any

from lanewright.checks.proofs import Proof, prove
from lanewright.engines.diagnosis import Finding, Scanner, with_flags
from lanewright.engines.evidence import Evidence
from lanewright.engines.log import Line, Log
from lanewright.engines.registry import ENGINES
from lanewright.errors import LanewrightError
from lanewright.progress import Progress
from lanewright.redact import Redactor, secrets_in
from lanewright.servers.launch.launch import Launch
from lanewright.stats.rules import Verdict
from lanewright.upkeep.log_boots import MOST_BOOT_LINES, Boots, SavedLine

_MOST_SHAPES = 20_000
_LONGEST_SHAPE = 1000
_LINES_PER_STEP = 200_000
_NO_DIGITS = b"0123456789"
_NEEDS_A_TWIN = "a log alone does not show this; `lanewright canary` asks the running engine"


@dataclass(frozen=True)
class Explanation:
    engine: str | None
    verdict: Verdict
    findings: list[Finding]
    proofs: list[Proof]

    def describe(self, name: str, launch: Launch | None) -> dict[str, Any]:
        """As JSON, with secrets masked."""
        findings = [
            {
                "severity": finding.severity,
                "line": finding.line.text.strip() if finding.line else None,
                "line_number": finding.line.number if finding.line else None,
                "line_stamp": finding.line.stamp if isinstance(finding.line, SavedLine) else None,
                "count": finding.count,
                "cause": finding.cause,
                "remedy": finding.remedy,
            }
            for finding in self.findings
        ]
        secrets = secrets_in({}, [finding.line.text.strip() for finding in self.findings if finding.line])
        document: dict[str, Any] = Redactor(secrets.union(launch.redactor.secrets if launch else ())).data(
            {
                "verdict": self.verdict,
                "log": name,
                "lane": launch.lane.name if launch else None,
                "engine": self.engine,
                "findings": findings,
                "proofs": [asdict(proof) for proof in self.proofs],
            }
        )
        return document


def explain(texts: Iterable[str], name: str, launch: Launch | None, progress: Progress) -> Explanation:
    engines = list(ENGINES.values())
    scanner = Scanner(engines)
    boots, last = Boots(engines, scanner), None
    # A long log repeats a few lines with other numbers, and each of those needs reading only once.
    meaningless: set[bytes] = set()
    for number, text in enumerate(texts, 1):
        if number % _LINES_PER_STEP == 0:
            progress.step(f"reading {name}: {number:,} lines")
        boots.recent.append((number, text))
        shape = text.encode(errors="replace").translate(None, _NO_DIGITS)
        if shape in meaningless and (boots.ready or len(boots.lines) >= MOST_BOOT_LINES):
            continue
        line = SavedLine.of(number, text)
        last = line if line.text else last
        if not (boots.feed(line) | scanner.feed(line)) and boots.ready and len(shape) < _LONGEST_SHAPE:
            if len(meaningless) >= _MOST_SHAPES:
                meaningless.clear()
            meaningless.add(shape)

    findings = scanner.findings()
    if last is None:
        raise LanewrightError("the log is empty", where=name, remedy="engines log to standard error too; add 2>&1")
    if boots.engine is None and not findings:
        raise LanewrightError("this does not look like a vLLM or llama.cpp log", where=name, remedy="check the file")
    if launch:
        return _judged(findings, _proofs(launch, boots, name), boots, last)
    return _judged([with_flags(each, boots.engine) if boots.engine else each for each in findings], [], boots, last)


def _proofs(launch: Launch, boots: Boots, name: str) -> list[Proof]:
    engine = launch.engine
    if boots.engine not in (None, engine):
        raise LanewrightError(
            f"the lane runs {engine.name}, but {name} was not written by it",
            where=launch.lane.where("engine"),
            remedy="give the lane that this log came from",
        )
    # A variable that the engine has stopped reading still says what the user wanted.
    wanted = {knob: launch.lane.env[old] for old, knob in engine.retired_variables.items() if old in launch.lane.env}
    launch = replace(
        launch, knobs={**wanted, **launch.knobs}, emitted={knob: [] for knob in wanted} | {**launch.emitted}
    )
    evidence = Evidence(launch.knobs, Log(tuple(boots.lines)).without(engine.echo))
    proofs = prove(launch, replace(evidence, capacity=engine.capacity(evidence)))
    # The log may be of the user's own command, which a knob that a lane only implies was no part of.
    asked = [each for each in proofs if each.knob in {*launch.lane.knobs, *wanted} or each.status == "unproven"]
    return [replace(proof, remedy=_NEEDS_A_TWIN) if proof.status == "unknown" else proof for proof in asked]


def _judged(findings: list[Finding], proofs: list[Proof], boots: Boots, last: Line) -> Explanation:
    ends = boots.silent_ends()
    errors = sorted((each for each in (*findings, *ends) if each.severity == "error"), key=lambda each: -each.boot)
    faults = [_as_finding(proof, boots.lines) for proof in proofs if proof.status in ("overridden", "inert")]
    doubts = [each for each in ends if each.severity == "warning"]
    rest = [each for each in findings if each.severity != "error"] + [each for each in ends if each.severity == "info"]
    if boots.began and not boots.ready and not boots.has_failed:
        cause = "the log ends before the engine was ready: it is cut off, or the engine hung or was killed"
        doubts.insert(0, Finding("warning", last, cause, "get the rest, or look for an out-of-memory kill in `dmesg`"))
    elif not boots.began and not errors:
        cause = "the log does not hold the engine's start-up, where most overrides are printed"
        rest.append(Finding("info", boots.lines[0], cause, "give the log from its first line"))
    if errors and boots.restarts and boots.ready and not boots.has_failed:
        cause = f"the model was loaded {boots.restarts + 1:,} times, and the last time it came up and logged no error"
        rest.insert(0, Finding("info", boots.ready_line, cause, "if nothing was changed in between, expect it again"))
    verdict: Verdict = "fail" if errors or faults else "inconclusive" if doubts or not boots.began else "pass"
    return Explanation(boots.engine.name if boots.engine else None, verdict, [*errors, *faults, *doubts, *rest], proofs)


def _as_finding(proof: Proof, lines: list[Line]) -> Finding:
    quoted = re.search(r"log line (\d+):", proof.evidence)
    line = next((line for line in lines if quoted and line.number == int(quoted[1])), None)
    outcome = "it has no effect" if proof.status == "inert" else f"the engine gave {proof.observed}"
    remedy = f"set the knob {proof.knob} to a value that the engine honours, and canary it"
    return Finding("warning", line, f"{proof.knob} is {proof.status}: asked {proof.requested}, but {outcome}", remedy)
