"""What an engine's log says went wrong. Its last line is rarely the reason.

One failure is told many times: at each level of a call stack, by each process, and by whatever started the engine.
Those lines are one incident, and the first that says something is its cause.
"""

from __future__ import annotations

import re
import signal
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import replace

from lanewright.engines import error_forms as forms
from lanewright.engines import exit_causes as ends
from lanewright.engines.base import Engine, LogRule, info, warning
from lanewright.engines.error_forms import Weight
from lanewright.engines.faults import requests
from lanewright.engines.findings import Clue, Finding, Incident, Ledger
from lanewright.engines.log import EngineLog, Line
from lanewright.engines.remedies import with_knobs
from lanewright.engines.rulebook import Rulebook, first_match, numbers_matter, status_of

_PROGRESS_LINES = 10  # of ordinary work, which show that the engine got past an error
_LONGEST_INCIDENT = 3000  # lines; a Go program prints every goroutine's stack
_FRAMES = 60
_TELLING_EXITS = {code for sent in (signal.SIGKILL, signal.SIGSEGV, signal.SIGILL) for code in (-sent, 128 + sent)}

_STOP, _NO_STOP = re.compile(ends.STOP), re.compile(ends.NO_STOP)
_RETRY = re.compile(r"(?i)\bretrying\b|applying backoff")
_ORDINARY = re.compile(r"(srv |slot )? *\w+: (?!.*(?i:error|fail))")  # older llama.cpp prints no level
_NOISE = re.compile(r"NCCL INFO|ExceptionGroup: ")
_CANCELLED = re.compile(r"CancelledError|^SystemExit|ClientDisconnect")
_OVERRIDE = re.compile(
    r"(?i)\bignor(e|ed|ing)\b|\boverrid|\bfall(ing|s)? ?back|\bdisabl(ed|ing)\b|\bnot supported|\bunsupported"
    r"|\bforcing\b|\binstead\b|\btruncat(ing|ed\b(?! =))|\bcapping\b|\bno effect|\breset\b|\breduced\b|\bsetting \S+ to"
)
_UNMARKED_WARNING = re.compile(r"(?i)^(\S+: )?warning[: ]|\bignoring\b|will be (ignored|disabled)|falling back|forcing")
_CHANGED = warning("", "the engine may have changed or ignored a setting", "check that this is what you meant")
_ODD = info("", "a warning that no rule knows", "read it if the engine misbehaves")
_FAILED_REQUEST = LogRule(
    "", "a request failed", "change what the line objects to; or use a newer {build}", request=True
)


class Scanner:
    """Takes a log line by line, and keeps only a bounded number of findings."""

    def __init__(self, engines: Sequence[Engine]) -> None:
        self.rulebook, self._ledger = Rulebook(engines), Ledger()
        self._frames: deque[str] = deque(maxlen=_FRAMES)  # of the traceback that is being read
        self._previous = ""
        self.watchful_until = 0  # up to this line, even those that mean nothing must be fed
        self._loading = False
        self._reset()

    def _reset(self) -> None:
        self._incident: Incident | None = None
        self._traceback: Line | None = None  # a heading whose exception has not come yet
        self._context: re.Pattern[str] | None = None  # what the heading before it said of that exception
        self._last_context: re.Pattern[str] | None = None  # which holds for one that is chained to it too
        self._progress = 0
        self.stop: Line | None = None  # where it was told to stop, with nothing wrong

    def feed(self, line: Line) -> bool:
        """Take one line. Return False if it means nothing, whatever numbers it holds but for an HTTP status."""
        level, message = self.rulebook.split(line.text)
        previous, self._previous = self._previous, message or self._previous
        if line.number > self.watchful_until and (self._incident or self.stop):
            self._close()
            self.stop = self.stop if self._loading else None
        if not message or self.rulebook.echo.search(message) or _NOISE.search(message):
            return False
        if (status := status_of(message)) is not None:
            return self._answered(line, status)
        if forms.is_code(message, previous):
            self._frames += [message] if message.strip("^~") else []
            return False
        if self._told_to_stop(line, message):
            return True
        level = "E" if forms.UNDERSTATED.match(message) else level
        message = forms.completed(message, previous)
        if self._is_heading(line, level, message):
            return True
        return self._read(line, level, message) or numbers_matter(message)

    def _is_heading(self, line: Line, level: str, message: str) -> bool:
        """Note what a line says of the exception that is to come, and return whether that is all that it says."""
        chained, heading = forms.CHAINED.match(message), "Traceback (most" in message
        context = next((each for each in (forms.IN_A_REQUEST, forms.CAUGHT) if each.search(message)), None)
        self._context = context or (self._last_context if chained else self._context)
        if self._incident and self._progress > 1 and forms.OPENS.search(message) and self._incident.is_slight:
            self._close(survived=True)
        if chained and self._incident:
            self._incident.chained = True
        if heading:
            self._frames.clear()
            self._traceback = line if level != "W" else self._traceback
        if chained or heading or context:
            self._watch(line)
        if context and not re.search(r"[:=] ?\S", message):
            return self.rulebook.rule_for(message, None) is None
        return bool(chained or (heading and "hit an exception" not in message))

    def _read(self, line: Line, level: str, message: str) -> bool:
        form, is_exception = forms.weight_of(level, message), bool(forms.EXCEPTION.match(message))
        in_request = self._context is forms.IN_A_REQUEST and (is_exception or bool(forms.IN_A_REQUEST.search(message)))
        survived = bool(forms.SURVIVED.search(message) or (form and self._context is forms.CAUGHT))
        retried = bool(_RETRY.search(message))
        if retried and self._incident and self._incident.is_undone_by_retry(line, by_engine=bool(level)):
            self._demote_incident()
        if is_exception or in_request:
            self._traceback, self._context, self._last_context = None, None, self._context
            if (
                ":" not in message and " " not in message and self._frames
            ):  # a bare assertion says what it is about only in its code
                message = f"{message}: {self._frames[-1]}"
        if in_request:
            form = form or Weight.LOGGED
        minor = (level in ("W", "D") and not in_request) or survived or retried
        rule = self.rulebook.rule_for(message, None if minor else form)
        if rule and rule.severity != "error":
            self._ledger.add(Clue(line, rule, message).refined(message))
        elif self.rulebook.harmless.search(message) or _CANCELLED.search(message):
            return retried
        elif minor and not (rule and rule.request and level == "W"):
            return self._note_warning(line, level, message, rule, form) or retried
        elif clue := self._clue(line, level, message, rule, form, in_request):
            self._note_error(clue)
        elif not level and _UNMARKED_WARNING.search(message):
            self._ledger.add(Clue(line, _CHANGED, message, known=False))
        else:
            if self._incident:
                self._incident.hears(line)
            if level == "I" or (not level and (_ORDINARY.match(message) or self.rulebook.working.search(message))):
                self._carry_on()
            return False
        return True

    def _clue(
        self, line: Line, level: str, message: str, rule: LogRule | None, form: Weight | None, in_request: bool
    ) -> Clue | None:
        """Return what a line that is no warning says of a failure, if anything."""
        gist = forms.innermost(message)
        if rule:
            return Clue(line, rule, gist, Weight.KNOWN, form).refined(" ".join([*self._frames, message]))
        if level != "I" or form or "exited with status" in message:
            if ending := first_match(ends.ENDINGS, gist):
                return Clue(line, ending, gist, Weight.FATAL, form, ending=True)
            if (ending := first_match(ends.VAGUE_ENDINGS, gist)) and not (in_request and "Dead" not in message):
                weight = Weight.NOTHING if ending is ends.UNEXPLAINED else Weight.VAGUE
                return Clue(line, ending, "", weight, form, ending=True, known=False)
        if form is None:
            return None
        kind = _FAILED_REQUEST if in_request else forms.kind_of(message, self._frames)
        return Clue(line, kind, gist, form, form, known=False)

    def _note_warning(self, line: Line, level: str, message: str, rule: LogRule | None, form: Weight | None) -> bool:
        if level == "D" or (level == "W" and forms.EXCEPTION.match(message) and not rule):
            return False
        if rule:
            self._ledger.add(Clue(line, rule, "", known=False).demoted())
        elif form and level != "W":
            self._ledger.add(Clue(line, forms.KINDS[-1], forms.innermost(message), form=form, known=False).demoted())
        elif level == "W" or _UNMARKED_WARNING.search(message):
            changed = level != "W" or _OVERRIDE.search(message)
            self._ledger.add(Clue(line, _CHANGED if changed else _ODD, message, known=False))
        return True

    def _note_error(self, clue: Clue) -> None:
        self._progress = 0
        if self.stop and clue.weight < Weight.KNOWN:
            if clue.ending and clue.weight == Weight.FATAL:
                self._ledger.add(Clue(clue.line, ends.ROUGH_STOP, ""))
            return
        self._watch(clue.line)
        if not (self._incident and self._incident.takes(clue)):
            self._close()
            self._incident = Incident(clue)
        if not clue.ending:
            self._frames.clear()

    def _told_to_stop(self, line: Line, message: str) -> bool:
        if _NO_STOP.search(message):
            self.stop = None
        if not _STOP.search(message):
            return False
        self._traceback = None
        if not self.stop and not (self._incident and self._incident.is_grave):
            self._close()
            self.stop = line
            self._watch(line)
        return True

    def _answered(self, line: Line, status: str) -> bool:
        rule = first_match(requests.STATUSES, status) if not (status == "503" and self._loading) else None
        if rule:
            self._ledger.add(Clue(line, requests.CUT_OFF if self.stop else rule, "", known=False))
        if self._incident and rule is requests.SERVER_ERROR:
            self._incident.answered = True
        if self._incident and self._incident.cause.rule.request:
            self._close()
        elif status and not rule:
            self._carry_on()
        return rule is not None

    def _watch(self, line: Line) -> None:
        self._progress, self.watchful_until = 0, line.number + _LONGEST_INCIDENT

    def _carry_on(self) -> None:
        self._progress += 1
        self._context = self._context if self._traceback else None
        if self._progress == _PROGRESS_LINES and not self.stop:
            self._close(survived=True)
            self._frames.clear()
            self.watchful_until = 0

    def _close(self, survived: bool = False) -> None:
        if incident := self._incident:
            self._ledger.add(replace(incident.cause, survived=survived and not incident.ended))
        self._incident = None

    def _demote_incident(self) -> None:
        if self._incident and not self._incident.cause.rule.request:
            self._ledger.add(self._incident.cause.demoted())
            self._incident = None

    def began(self, *, again: bool) -> None:
        """Note the first line of a start-up."""
        if again:
            self._close()
            for clue in self._unfinished():
                self._ledger.add(clue)
            self._ledger.next_boot()
            self._reset()
        self._loading, self.stop = True, None

    def became_ready(self) -> None:
        """Demote the lines that only looked like errors, since this boot came through."""
        self._loading, self._traceback = False, None
        self._close(survived=True)
        self._ledger.demote_doubtful()

    def exited(self, code: int) -> None:
        """Note an exit code as a supervisor would have logged it."""
        self.feed(Line(0, f"exited with code {128 - code if code < 0 else code}"))

    def _unfinished(self) -> list[Clue]:
        """Return what is still open, where a start-up's lines end."""
        clues = [self._incident.cause] if self._incident else []
        if self._traceback and not (self.stop or self._context):
            clues.append(Clue(self._traceback, ends.UNEXPLAINED, "", Weight.NOTHING, known=False))
        if self.stop and (self._loading or self.stop.text.endswith("KeyboardInterrupt: terminated")):
            by_program = re.search(ends.STOPPED_BY_PROGRAM, self.stop.text)
            clues.append(Clue(self.stop, ends.STOPPED_LOADING if by_program else ends.INTERRUPTED, "", Weight.KNOWN))
        return clues

    def findings(self) -> list[Finding]:
        """Return the findings, the last failure's root cause first."""
        return self._ledger.findings(self._unfinished(), self.rulebook.engine)


def _scanner_of(engine: Engine, lines: Iterable[Line]) -> Scanner:
    scanner = Scanner([engine])
    for line in lines:
        scanner.feed(line)
    return scanner


def _for_a_lane(finding: Finding, engine: Engine) -> Finding:
    # Lanewright's own probes send requests that are meant to be refused.
    severity = "warning" if finding.request else finding.severity
    return replace(finding, severity=severity, remedy=with_knobs(finding.remedy, engine))


def scan(engine: Engine, lines: Iterable[Line]) -> list[Finding]:
    """Return what the log of a lane's engine shows."""
    return [_for_a_lane(finding, engine) for finding in _scanner_of(engine, lines).findings()]


def diagnose(engine: Engine, log: EngineLog, exit_code: int | None = None) -> Finding:
    """Return why this engine died."""
    scanner, last = _scanner_of(engine, log.lines), log.without(engine.echo).last(r"\S")
    if exit_code in _TELLING_EXITS:
        scanner.exited(exit_code)
    if error := next((each for each in scanner.findings() if each.severity == "error" and not each.request), None):
        return _for_a_lane(error if error.line and error.line.number else replace(error, line=None), engine)
    rule = ends.STOPPED if scanner.stop else ends.UNEXPLAINED
    return Finding("error", scanner.stop or (last.line if last else None), rule.cause, rule.remedy, known=False)
