"""`explain`: find the boots and the errors in an engine's log, and prove a lane's knobs from it."""

from __future__ import annotations

import math
import re
import textwrap
from collections import deque
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from lanewright.engines.base import Engine, Severity
from lanewright.engines.diagnosis import Scanner
from lanewright.engines.findings import Finding
from lanewright.engines.knob import NEVER
from lanewright.engines.log import EngineLog, Line, cleaned
from lanewright.engines.logfile import unwrapped
from lanewright.engines.registry import ENGINES
from lanewright.engines.remedies import with_knobs
from lanewright.engines.rulebook import shape_of, status_of
from lanewright.errors import LanewrightError
from lanewright.progress import Progress
from lanewright.redact import Redactor, secrets_in
from lanewright.servers.launch.launch import Launch
from lanewright.servers.proofs import Proof, prove
from lanewright.stats.rules import Verdict

_MOST_BOOT_LINES = 5000
_PREAMBLE_LINES = 15  # a few settings are printed just before the line that marks a start
_LAST_LINES = 300  # that show what an engine was doing at its end
_ROUTED = re.compile(r"(^|\s)\[ ?\d{4,5}\] ")  # a router's log, in which several engines run side by side
_STAMP = re.compile(r"(\d{4}-\d\d-\d\d[T ]|\b[A-Z][a-z]{2} [ \d]\d )\d\d:\d\d:\d\d([.,]\d+)?(Z|[+-]\d\d:?\d\d)?")
_FIND_THE_KILL = (
    "look at its exit code (`docker inspect`, `systemctl status`) and in `dmesg`: "
    "137 is a kill, most often for the host's memory, and 139 a segmentation fault"
)
# By whether it was started again, and whether it was in the middle of a request.
_SILENT_ENDS: dict[tuple[bool, bool], tuple[Severity, str]] = {
    (True, True): ("error", "the engine was killed or crashed in the middle of a request, and was started again"),
    (True, False): ("warning", "the engine was started again with no shutdown before: it was killed, or it crashed"),
    (False, True): ("warning", "the log stops in the middle of a request: unless it still runs, the engine was killed"),
    (False, False): ("info", "the log stops with no shutdown: unless it still runs, the engine was killed"),
}
# By the last line of a start-up that never ended.
_STALLS = {
    r"using nccl==|NCCL INFO|Init torch distributed begin": "if it hung here, the GPUs cannot reach each other: set "
    "NCCL_P2P_DISABLE=1, and check IOMMU and ACS on the host",
    r"model weights format|Downloading|Fetching \d+ files": "if it waits here, it is downloading the model: watch the "
    "cache grow, or download it first",
    r"": "get the rest; if there is none and it has gone, look at its exit code, and in `dmesg`",
}
_MOST_SHAPES = 20_000
_LONGEST_SHAPE = 1000
_LINES_PER_STEP = 200_000
_LONGEST_CAUSE = 300
_FAILURE_STATUS = re.compile(r"[ m][45]\d\d(?![\d.:])")  # m ends a colour code
_NEEDS_A_TWIN = "a log alone does not show this; `lanewright canary` asks the running engine"


@dataclass(frozen=True)
class SavedLine(Line):
    """A log line that remembers how it was saved."""

    saved: str = field(compare=False)  # with what Docker or journald put around it

    @classmethod
    def of(cls, number: int, saved: str) -> SavedLine:
        return cls(number, cleaned(unwrapped(cleaned(saved))), saved)

    @property
    def stamp(self) -> str | None:
        """The wrapper's time, as it wrote it, which may be local and without a year."""
        return next((match[0] for match in _STAMP.finditer(self.saved) if match[0] not in self.text), None)


class BootHistory:
    """Follows the start-ups in one log, and how each ended. An engine that is killed logs nothing of it."""

    def __init__(self, scanner: Scanner) -> None:
        self._scanner = scanner
        self._began_at = self._restarted_at = 0
        self._silent_ends: dict[str, Finding] = {}
        self.began = self.ready = False
        self.ready_line: Line | None = None
        self.restarts = 0
        self.lines: list[Line] = []  # of the last start-up
        self.recent: deque[tuple[int, str]] = deque(maxlen=_LAST_LINES)  # as they were read, even if passed over

    def feed(self, line: Line) -> bool:
        """Read one line, and return whether it marks the start or the end of a start-up."""
        self._scanner.rulebook.recognise(line.text)
        engine = self._scanner.rulebook.engine
        begins = any(re.search(each.booting, line.text) for each in ([engine] if engine else ENGINES.values()))
        ready = any(re.search(each.ready, line.text) for each in ([engine] if engine else ENGINES.values()))
        again = begins and self.began and (self.ready or line.number - self._began_at > _PREAMBLE_LINES)
        if again:
            if not _ROUTED.search(self.recent[-1][1]):
                self._note_end(restarted=True)
            self.recent.clear()
            self.lines = [kept for kept in self.lines[-_PREAMBLE_LINES:] if line.number - kept.number < _PREAMBLE_LINES]
            self.ready, self.restarts, self._restarted_at = False, self.restarts + 1, line.number
        if begins:
            self._scanner.began(again=again)
            self._began_at = line.number
        if ready:
            self.ready_line = line
            self._scanner.became_ready()
        self.began, self.ready = self.began or begins, self.ready or ready
        if len(self.lines) < _MOST_BOOT_LINES:
            self.lines.append(line)
        return begins or ready

    def silent_ends(self) -> list[Finding]:
        """List the ends that came with no shutdown. Call it once the whole log is read."""
        self._note_end(restarted=False)
        return list(self._silent_ends.values())

    @property
    def has_failed(self) -> bool:
        """Whether there is an error since the last start-up began."""
        errors = (each.line for each in self._scanner.findings() if each.severity == "error" and not each.request)
        return any(line and line.number >= self._restarted_at for line in errors)

    def _note_end(self, restarted: bool) -> None:
        engine = self._scanner.rulebook.engine
        if not engine or engine.leaving == NEVER or self._scanner.stop:  # Ollama logs no shutdown
            return
        if (self.began and not self.ready) or self.has_failed:
            return
        lines = [SavedLine.of(*each) for each in self.recent]
        if not lines or any(re.search(engine.leaving, line.text) for line in lines):
            return
        last = next((line for line in reversed(lines) if re.search(f"{engine.busy}|{engine.idle}", line.text)), None)
        busy = bool(last and re.search(engine.busy, last.text))
        severity, cause = _SILENT_ENDS[restarted, busy]
        found = Finding(severity, last or lines[-1], cause, _FIND_THE_KILL, boot=self.restarts)
        earlier = self._silent_ends.get(cause)
        self._silent_ends[cause] = replace(found, count=earlier.count + 1) if earlier else found


@dataclass(frozen=True)
class Explanation:
    """What a log shows: a verdict, its findings, and the proofs of a lane's knobs."""

    engine: str | None
    verdict: Verdict
    findings: list[Finding]
    proofs: list[Proof]

    def describe(self, name: str, launch: Launch | None) -> dict[str, Any]:
        """Return it as JSON, with secrets masked."""
        findings = [
            {
                "severity": finding.severity,
                "line": finding.line.text.strip() if finding.line else None,
                "line_number": finding.line.number if finding.line else None,
                "line_stamp": finding.line.stamp if isinstance(finding.line, SavedLine) else None,
                "count": finding.count,
                "cause": f"{finding.cause}: {finding.gist}" if finding.gist else finding.cause,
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
        for shown in document["findings"]:  # only now, since half a secret would not be masked
            shown["cause"] = textwrap.shorten(shown["cause"], _LONGEST_CAUSE, placeholder=" …", break_on_hyphens=False)
        return document


def explain(texts: Iterable[str], name: str, launch: Launch | None, progress: Progress) -> Explanation:
    scanner = Scanner(list(ENGINES.values()))
    boots, last = BootHistory(scanner), None
    # A long log repeats a few lines with other numbers, and each of those needs reading only once.
    has_status: dict[bytes, bool] = {}  # for each shape that means nothing, whether it is an access line
    calm_after = math.inf  # every line of a start-up or of a failure is read
    for number, text in enumerate(texts, 1):
        if number % _LINES_PER_STEP == 0:
            progress.step(f"reading {name}: {number:,} lines")
        boots.recent.append((number, text))
        is_access = has_status.get(shape := shape_of(text))
        if is_access is not None and number > calm_after and not (is_access and _FAILURE_STATUS.search(text)):
            continue
        line = SavedLine.of(number, text)
        last = line if line.text else last
        if not (boots.feed(line) | scanner.feed(line)) and number > calm_after and len(shape) < _LONGEST_SHAPE:
            if len(has_status) >= _MOST_SHAPES:
                has_status.clear()
            has_status[shape] = status_of(line.text) is not None
        calm_after = scanner.watchful_until if boots.ready or len(boots.lines) >= _MOST_BOOT_LINES else math.inf

    findings, engine = scanner.findings(), scanner.rulebook.engine
    if last is None:
        raise LanewrightError("the log is empty", where=name, remedy="engines log to standard error too; add 2>&1")
    if engine is None and not findings:
        what = f"this does not look like the log of an engine ({', '.join(ENGINES)})"
        raise LanewrightError(what, where=name, remedy="check the file")
    proofs = _proofs(launch, engine, boots, name) if launch else []
    if launch:
        findings = [replace(each, remedy=with_knobs(each.remedy, launch.engine)) for each in findings]
    verdict, findings = _judged(findings, proofs, boots, last, scanner.stop)
    return Explanation(engine.name if engine else None, verdict, findings, proofs)


def _proofs(launch: Launch, writer: Engine | None, boots: BootHistory, name: str) -> list[Proof]:
    engine = launch.engine
    if writer not in (None, engine):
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
    proofs = prove(launch, engine.read(launch.knobs, EngineLog(tuple(boots.lines))))
    # The log may be of the user's own command, which a knob that a lane only implies was no part of.
    asked = [each for each in proofs if each.knob in {*launch.lane.knobs, *wanted} or each.status == "unproven"]
    return [replace(proof, remedy=_NEEDS_A_TWIN) if proof.status == "unknown" else proof for proof in asked]


def _judged(
    findings: list[Finding], proofs: list[Proof], boots: BootHistory, last: Line, stop: Line | None
) -> tuple[Verdict, list[Finding]]:
    ends = boots.silent_ends()
    errors = [each for each in (*findings, *ends) if each.severity == "error"]
    errors.sort(key=lambda each: (each.request, -each.boot))
    faults = [_as_finding(proof, boots.lines) for proof in proofs if proof.status in ("overridden", "inert")]
    others = [each for each in findings if each.severity != "error"]
    doubts = [each for each in others if each.request or (each.line is stop and not boots.ready)]
    # An excerpt stops anywhere, so what it does show comes first.
    doubts += [each for each in ends if each.severity == "warning" and boots.began]
    rest = [each for each in (*others, *ends) if each.severity != "error" and each not in doubts]
    rest.sort(key=lambda each: each.severity == "info")
    if boots.began and not boots.ready and not boots.has_failed and not stop:
        cause = "the log ends before the engine was ready: it is cut off, or the engine hung or was killed"
        remedy = next(remedy for pattern, remedy in _STALLS.items() if re.search(pattern, last.text))
        doubts.insert(0, Finding("warning", last, cause, remedy))
    elif not boots.began and not errors:
        cause = "the log does not hold the engine's start-up, where most overrides are printed"
        rest.append(Finding("info", boots.lines[0], cause, "give the log from its first line"))
    if any(not each.request for each in errors) and boots.restarts and boots.ready and not boots.has_failed:
        cause = f"the model was loaded {boots.restarts + 1:,} times, and the last time it came up and logged no error"
        rest.insert(0, Finding("info", boots.ready_line, cause, "if nothing was changed in between, expect it again"))
    verdict: Verdict = "fail" if errors or faults else "inconclusive" if doubts or not boots.began else "pass"
    return verdict, [*errors, *faults, *doubts, *rest]


def _as_finding(proof: Proof, lines: list[Line]) -> Finding:
    quoted = re.search(r"log line (\d+):", proof.evidence)
    line = next((line for line in lines if quoted and line.number == int(quoted[1])), None)
    outcome = "it has no effect" if proof.status == "inert" else f"the engine gave {proof.observed}"
    remedy = f"set the knob {proof.knob} to a value that the engine honours, and canary it"
    return Finding("warning", line, f"{proof.knob} is {proof.status}: asked {proof.requested}, but {outcome}", remedy)
