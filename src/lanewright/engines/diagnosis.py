"""What an engine's log says went wrong. Its last line is rarely the reason."""

from __future__ import annotations

import re
import signal
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from lanewright.engines import exit_causes as endings
from lanewright.engines.base import Engine, Severity
from lanewright.engines.log import EngineLog, Line

_MOST_UNKNOWN = 20  # of each severity
_AFTERMATH_LINES = 12  # an engine reports one error at each level of its call stack
_RANK = {"error": 0, "warning": 1, "info": 2}

_EXCEPTION = re.compile(
    r"[A-Za-z_][\w.]*(Error|Exception|Timeout)(: |$)|([a-z_]\w*\.)+[A-Z]\w+: |  (Value error|Assertion failed), "
)
_FATAL = re.compile(
    r"GGML_ASSERT|GGML_ABORT|^ *what\(\): |Fatal Python error|(CUDA|HIP|ROCm) error: |^(\S+: )?(?i:error|fatal)\b[: ]"
    r"|^[\w ]+: +(failed to|couldn't|error) |command not found"
)
# Errors that only report another process's, or an earlier, error.
_CONSEQUENCE = re.compile(
    r"EngineDeadError|(root cause|stack trace) above|initialization failed|BrokenPipeError|exiting due to"
    r"|EngineCore (encountered a fatal error|failed to start)|WorkerProc (hit an exception|failed)|died unexpectedly"
    r"|validation errors? for |Segmentation fault|core dumped|Main process exited, code=(killed|dumped)"
    r"|Main process exited, code=exited, status=[1-9]|exited with code [1-9]|^Traceback \(most"
)
_EXIT = re.compile(r"exited with code|Main process exited")  # whose meaning is in its number
_CRASH = re.compile(endings.CRASHED.pattern)
_FUNCTION = re.compile(r"(srv |slot )? *\w+: ")
_RETRY = re.compile(r"(?i)\bretrying\b")
_ONE_REQUEST = re.compile(r"Error in (preprocessing|extracting|applying) ")
_ORDERLY = re.compile(r"CancelledError|KeyboardInterrupt|SystemExit|status=15/TERM|with code (130|143)")
_OVERRIDE = re.compile(
    r"(?i)\bignor(e|ed|ing)\b|\boverrid|\bfall(ing|s)? ?back|\bdisabl(ed|ing)\b|\bnot supported|\bunsupported"
    r"|\bforcing\b|\binstead\b|\btruncat(ing|ed\b(?! =))|\bcapping\b|\bno effect|\breset\b|\breduced\b|\bsetting \S+ to"
)
_UNMARKED_WARNING = re.compile(r"(?i)^(\S+: )?warning[: ]|\bignoring\b|will be (ignored|disabled)|falling back|forcing")

_UNKNOWN: dict[Severity, tuple[str, str]] = {
    "error": ("an error that no rule knows", "search the engine's issue tracker for this line"),
    "warning": ("the engine may have changed or ignored a setting", "check that this is what you meant"),
    "info": ("a warning that no rule knows", "read it if the engine misbehaves"),
}


@dataclass(frozen=True)
class Finding:
    """A problem that a log shows, with its cause and a remedy."""

    severity: Severity
    line: Line | None
    cause: str
    remedy: str
    known: bool = True  # by a rule
    memory: bool = False
    count: int = 1
    boot: int = 0  # how many times the engine had been started again


class Scanner:
    """Takes a log line by line, and keeps only a bounded number of findings."""

    def __init__(self, engines: Sequence[Engine]) -> None:
        self._prefixes = [re.compile(engine.log_prefix) for engine in engines]
        rules = [*endings.RULES, *(rule for engine in engines for rule in engine.log_rules)]
        self._rules = [(re.compile(rule.pattern), rule) for rule in rules]
        self._echo = re.compile("|".join(engine.echo for engine in engines))
        self._harmless = re.compile("|".join(engine.harmless for engine in engines))
        self._found: dict[object, Finding] = {}
        self._aftermath: Line | None = None
        self._last_error = -_AFTERMATH_LINES
        self._boot = 0
        self._in_one_request = False  # the next exception failed a request, not the engine

    def feed(self, line: Line) -> bool:
        """Take one line. Return False if it means nothing, whatever numbers it holds."""
        level, message = self._split(line.text)
        if self._echo.search(message) or (message.startswith("  ") and not _is_indented_error(message)):
            return False  # the request, or the source lines of a traceback
        if _ONE_REQUEST.match(message):
            self._in_one_request = True
            return True
        retried = bool(_RETRY.search(message))
        if retried:
            self._demote(lambda finding: line.number - _number(finding) < _AFTERMATH_LINES)
        minor = level == "W" or retried
        if _EXCEPTION.match(message):
            minor, self._in_one_request = minor or self._in_one_request, False
            self._close_traceback()
        for pattern, rule in self._rules:
            if not (minor and rule.severity == "error") and pattern.search(message):
                self._add(rule, Finding(rule.severity, line, rule.cause, rule.remedy, memory=rule.memory))
                return True
        if self._harmless.search(message):
            return retried
        if _ORDERLY.search(message):
            self._close_traceback()
            return True
        if level != "W" and _CONSEQUENCE.search(message):
            self._close_traceback()
            self._aftermath = line if _CRASH.search(message) else self._aftermath or line
            return True
        severity = _severity(level, message)
        if severity:
            self._add_unknown("warning" if minor and severity == "error" else severity, line, message)
        return severity is not None or retried or bool(_EXIT.search(message))

    def restarted(self) -> None:
        self._boot += 1
        self._last_error = -_AFTERMATH_LINES

    def became_ready(self) -> None:
        """Demote the lines that only looked like errors, since this boot came through."""
        self._demote(lambda finding: not finding.known and not self._is_grave(finding))

    def _is_grave(self, finding: Finding) -> bool:
        level, message = self._split(finding.line.text if finding.line else "")
        return bool(_EXCEPTION.match(message) or "GGML_A" in message or (level == "E" and _FUNCTION.match(message)))

    def findings(self) -> list[Finding]:
        """Return the findings, the last failure's root cause first. A rule's match outranks a guess."""
        found, certain = list(self._found.values()), self._found.get(endings.OUT_OF_MEMORY)
        if certain:
            found = [each for each in found if (each.cause, each.boot) != (endings.KILLED.cause, certain.boot)]
        if self._aftermath and not any(finding.severity == "error" for finding in found):
            found.append(_unexplained(self._aftermath, crashed=_CRASH.search(self._aftermath.text) is not None))
        return sorted(found, key=lambda finding: (_RANK[finding.severity], -finding.boot, not finding.known))

    def _close_traceback(self) -> None:
        """Forget a traceback's heading, now that a later line says more."""
        if self._aftermath and "Traceback" in self._aftermath.text:
            self._aftermath = None

    def _demote(self, recovered: Callable[[Finding], bool]) -> None:
        for key, finding in list(self._found.items()):
            if finding.severity == "error" and finding.boot == self._boot and recovered(finding):
                cause = f"the engine carried on after this: {finding.cause}"
                self._found["recovered", key] = replace(self._found.pop(key), severity="warning", cause=cause)
                self._last_error = -_AFTERMATH_LINES

    def _split(self, text: str) -> tuple[str, str]:
        """Return the first letter of the line's level, if it has one, and its message."""
        match = max(filter(None, (prefix.match(text) for prefix in self._prefixes)), key=re.Match.end, default=None)
        return ((match["level"] or "")[:1], text[match.end() :]) if match else ("", text)

    def _add(self, key: object, finding: Finding) -> None:
        earlier = self._found.get(key)
        first = earlier if earlier and earlier.boot == self._boot else replace(finding, boot=self._boot)
        # One failure is often told in several lines.
        retold = (
            first is earlier
            and finding.severity == "error"
            and 0 < _number(finding) - _number(first) < _AFTERMATH_LINES
        )
        self._found[key] = replace(first, count=earlier.count + (not retold)) if earlier else first
        if finding.severity == "error" and finding.line:
            self._last_error = finding.line.number

    def _add_unknown(self, severity: Severity, line: Line, message: str) -> None:
        key = severity, re.sub(r"[0-9a-f]*\d[0-9a-f]*", "", message[:200])
        if key not in self._found:
            if severity == "error" and line.number - self._last_error < _AFTERMATH_LINES:
                self._last_error = line.number
                return
            if sum(not each.known and each.severity == severity for each in self._found.values()) >= _MOST_UNKNOWN:
                return
        self._add(key, Finding(severity, line, *_UNKNOWN[severity], known=False))


def _unexplained(line: Line | None, crashed: bool) -> Finding:
    rule = endings.CRASHED if crashed else endings.UNEXPLAINED
    return Finding("error", line, rule.cause, rule.remedy, known=False)


def _number(finding: Finding) -> int:
    return finding.line.number if finding.line else 0


def _is_indented_error(message: str) -> bool:
    return bool(_EXCEPTION.match(message) or message.lstrip().startswith("what():"))


def _severity(level: str, message: str) -> Severity | None:
    if level == "W":
        return None if _EXCEPTION.match(message) else "warning" if _OVERRIDE.search(message) else "info"
    if level in ("I", "D"):
        return None
    # vLLM logs every line of a traceback, and its state, as an error; llama.cpp's errors name a function first.
    if _EXCEPTION.match(message) or _FATAL.search(message) or (level == "E" and _FUNCTION.match(message)):
        return "error"
    return "warning" if not level and _UNMARKED_WARNING.search(message) else None


def with_flags(finding: Finding, engine: Engine) -> Finding:
    """Add to a remedy the flag of each knob that it names, for someone who has no lane file."""
    names = dict.fromkeys(name for name in re.findall(r"\w+_\w+", finding.remedy) if name in engine.knobs)
    flags = ", ".join(f"{name} is {engine.knobs[name].flag}" for name in names)
    return replace(finding, remedy=f"{finding.remedy} ({flags})") if flags else finding


def scan(engine: Engine, lines: Iterable[Line]) -> list[Finding]:
    scanner = Scanner([engine])
    for line in lines:
        scanner.feed(line)
    return scanner.findings()


def diagnose(engine: Engine, log: EngineLog, exit_code: int | None = None) -> Finding:
    """Return why this engine died."""
    error = next((finding for finding in scan(engine, log.lines) if finding.severity == "error"), None)
    if exit_code in (-signal.SIGKILL, 128 + signal.SIGKILL) and not (error and error.known):
        return Finding("error", None, endings.KILLED.cause, endings.KILLED.remedy, memory=True)
    last = log.without(engine.echo).last(r"\S")
    return error or _unexplained(last.line if last else None, exit_code in (-signal.SIGSEGV, 128 + signal.SIGSEGV))
