"""Find why an engine died. The last line of its log is rarely the reason."""

from __future__ import annotations

import re
import signal
from dataclasses import dataclass

from lanewright.serving.engines.base import Engine
from lanewright.serving.engines.log import Line, Log

# Errors that only report another process's, or an earlier, error.
_CONSEQUENCE = (
    r"EngineDeadError|See (the )?(root cause|stack trace) above|initialization failed|CancelledError|SystemExit"
    r"|KeyboardInterrupt|BrokenPipeError|check the stack trace above|exiting due to|\bWARNING\b|Warning:"
)
_EXCEPTION = r"(^|[\])] +)[\w.]*(Error|Exception|Interrupt)(: |$)"
_ERROR_LINE = r"^[\d.]+ E |GGML_ASSERT|what\(\):|(?i:\b(error|fatal)\b[: ]|\bfailed to\b|\bcouldn't\b|not found)"
_VALIDATION_HEADING = r"validation errors? for "


@dataclass(frozen=True)
class Diagnosis:
    line: Line | None
    cause: str | None = None
    remedy: str | None = None
    memory: bool = False


def diagnose(engine: Engine, log: Log, exit_code: int | None = None) -> Diagnosis:
    log = log.without(engine.echo)
    known = [(hit.line, rule) for rule in engine.failures if (hit := _messages(log).first(rule.pattern))]
    if known:
        line, rule = min(known, key=lambda found: found[0].number)
        return Diagnosis(line, rule.cause, rule.remedy, rule.memory)
    if exit_code in (-signal.SIGKILL, 128 + signal.SIGKILL):
        cause = "it was killed from outside, which most often means that the host ran out of memory"
        return Diagnosis(None, cause, "look for the kill in `dmesg`", memory=True)
    own = log.without(_CONSEQUENCE)
    hit = own.first(_EXCEPTION) or own.first(_ERROR_LINE) or log.last(r"\S")
    if hit and re.search(_VALIDATION_HEADING, hit.line.text):
        hit = log.after(hit.line.number).first(r"\[type=") or hit
    return Diagnosis(hit.line if hit else None)


def _messages(log: Log) -> Log:
    """The log without the source lines that tracebacks print, which hold messages that were not raised there."""
    return log.without(r"(^|[\])] ) {4,}(raise|assert) |(^|[\])] ) {4,}f?[\"']")
