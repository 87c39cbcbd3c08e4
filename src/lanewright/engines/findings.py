"""From the lines that mean something to a short list of findings, the root cause first."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

from lanewright.engines import exit_causes as ends
from lanewright.engines.base import Engine, LogRule, Severity
from lanewright.engines.error_forms import Weight
from lanewright.engines.faults import requests
from lanewright.engines.log import Line
from lanewright.engines.registry import ENGINES
from lanewright.engines.remedies import in_words_of, reconciled
from lanewright.engines.rulebook import first_match

_NEAR = 12  # lines; an engine reports one error at each level of its call stack
_DETAILS = 3  # lines
_MOST_UNKNOWN = 20  # of each severity
_RANK = {"error": 0, "warning": 1, "info": 2}


@dataclass(frozen=True)
class Finding:
    """A problem that a log shows, with its cause and a remedy."""

    severity: Severity
    line: Line | None
    cause: str  # never holds words from the log, which may be a user's
    remedy: str
    known: bool = True  # by a rule
    memory: bool = False
    count: int = 1
    boot: int = 0  # how many times the engine had been started again
    request: bool = False  # it failed a request, and not the engine
    gist: str = ""  # of an error that no rule knows: the innermost part of its line


@dataclass(frozen=True)
class Clue:
    """A line that means something."""

    line: Line
    rule: LogRule
    gist: str
    weight: Weight = Weight.KNOWN
    form: Weight | None = None  # its weight by its looks alone
    ending: bool = False  # it says that a process ended
    known: bool = True
    general: LogRule | None = None  # of which the rule is a variant
    survived: bool = False  # the engine went on working afterwards
    count: int = 1
    boot: int = 0

    @property
    def key(self) -> object:
        """What two lines share if they tell the same."""
        return (self.general or self.rule).cause, "" if self.known else re.sub(
            r"[0-9a-f]*\d[0-9a-f]*", "", self.gist[:200]
        )

    @property
    def is_doubtful(self) -> bool:
        """Whether sound runs print such lines too."""
        return self.weight <= Weight.HINT or (self.rule.broad and self.form == Weight.HINT)

    def refined(self, context: str) -> Clue:
        variant = first_match(self.rule.variants, context)
        return replace(self, rule=variant, general=self.rule) if variant else self

    def demoted(self) -> Clue:
        cause = f"the engine carried on after this: {self.rule.cause}"
        return replace(self, rule=replace(self.rule, severity="warning", cause=cause, request=False), general=None)


class Incident:
    """The lines that tell one failure, and which of them is its cause."""

    def __init__(self, first: Clue) -> None:
        self.cause, self._last = first, first.line.number
        self.chained = False  # Python has said that the next exception comes from the last
        self.ended = False  # a line after the cause says that a process ended
        self.answered = False  # a client has been told of it

    @property
    def is_grave(self) -> bool:
        return not self.cause.rule.request and (self.cause.weight != Weight.HINT or self.ended)

    @property
    def is_slight(self) -> bool:
        """Whether it is only a logged line, which a program may well go on after."""
        return self.cause.form != Weight.FATAL and not (self.ended or self.cause.ending)

    def takes(self, clue: Clue) -> bool:
        """Take in a line if it tells the same failure, and return whether it does."""
        if not self._includes(clue):
            return False
        if self._yields_to(clue):
            # An error of one request that comes after the engine's own "fatal" has ended the engine.
            fatal = clue.rule.request and self.cause.ending
            self.cause = replace(clue, rule=replace(clue.rule, request=False)) if fatal else clue
        elif clue.general and not self.cause.general and clue.key == self.cause.key:
            self.cause = replace(self.cause, rule=clue.rule, general=clue.general)
        else:
            self.cause = self.cause.refined(clue.line.text)
        self.ended = self.cause.weight > Weight.VAGUE and (self.ended or clue.ending)
        self._last, self.chained = clue.line.number, False
        return True

    def is_near(self, line: Line) -> bool:
        return line.number - self._last < _NEAR

    def is_undone_by_retry(self, line: Line, *, by_engine: bool) -> bool:
        """Return whether the engine itself tries again, and not a client or a supervisor that shares its log."""
        ended = self.ended or self.cause.ending
        return self.is_near(line) and not self.answered and (by_engine or not ended)

    def hears(self, line: Line) -> None:
        """Take in a line that is no error, but may say where this one happened."""
        if line.number - self._last < _DETAILS:
            self.cause = self.cause.refined(line.text)

    def _includes(self, clue: Clue) -> bool:
        cause, near = self.cause, self.is_near(clue.line)
        if cause.rule.request:
            minor = Weight.HINT <= clue.weight <= Weight.LOGGED or (clue.rule.request and not clue.known)
            same = clue.key == cause.key or minor or (clue.rule.request and not cause.known)
            return (self.chained and not clue.ending) or (near and same)
        if cause.weight == Weight.HINT and not self.ended:
            return near and clue.rule is not ends.KILLED
        return near or self.chained or self.ended or clue.ending or cause.ending or clue.key == cause.key

    def _yields_to(self, clue: Clue) -> bool:
        cause = self.cause
        if clue.rule is ends.KILLED:  # the log names another end
            return False
        if cause.ending and clue.rule.request:
            return cause.weight == Weight.NOTHING and clue.known and clue.form == Weight.FATAL
        if cause.rule is ends.WORKER_GONE:  # the errors that follow are those of the processes that miss it
            return clue.known
        if cause.weight <= Weight.VAGUE:
            return clue.weight > cause.weight
        if clue.rule is ends.OUT_OF_MEMORY:  # the kernel's word, of which all else is a consequence
            return True
        if not clue.general and clue.rule in cause.rule.variants:  # it gives the reason for what the cause only reports
            return True
        if clue.key == cause.key and not (self.chained or self.ended) and _name_other_paths(cause.gist, clue.gist):
            return True  # the engine got past the first path, as far as this one
        if clue.weight == Weight.KNOWN and cause.weight < Weight.KNOWN:
            if clue.rule.request and not cause.rule.request:
                return self.chained or cause.weight < Weight.FATAL
            return not (clue.rule.broad and (self.ended or cause.ending))
        # An exception that was only control flow, or says nothing, gives way to the one that was raised for it.
        return self.chained and clue.weight == Weight.FATAL and bool(_CONTROL_FLOW.match(cause.gist))


_CONTROL_FLOW = re.compile(r"[\w.]*(TimeoutError|Empty|WouldBlock|EndOfStream|StopIteration)\b")
_REFUSED_PATH = re.compile(r"\[Errno \d+\] [\w -]{1,60}: '([^']+)'")


def _name_other_paths(first: str, second: str) -> bool:
    one, other = _REFUSED_PATH.search(first), _REFUSED_PATH.search(second)
    return bool(one and other and one[1] != other[1])


class Ledger:
    """The clues of a whole log, each kind once."""

    def __init__(self) -> None:
        self._clues: dict[object, Clue] = {}
        self._boot = 0

    def add(self, clue: Clue) -> None:
        if clue.key not in self._clues and not clue.known and not clue.ending:
            alike = sum(not each.known and each.rule.severity == clue.rule.severity for each in self._clues.values())
            if alike >= _MOST_UNKNOWN and (clue.survived or clue.rule.severity != "error" or clue.rule.request):
                return
            if alike >= 2 * _MOST_UNKNOWN:  # room is made, since the last may be the one that ended it
                del self._clues[next(key for key, each in reversed(self._clues.items()) if not each.known)]
        self._merge(self._clues, clue)

    def _merge(self, clues: dict[object, Clue], clue: Clue) -> None:
        earlier = clues.get(clue.key)
        first = earlier if earlier and earlier.boot == self._boot and (earlier.general or not clue.general) else clue
        count = earlier.count + clue.count if earlier else clue.count
        clues[clue.key] = replace(first, count=count, boot=self._boot, survived=clue.survived)

    def demote_doubtful(self) -> None:
        for key, clue in list(self._clues.items()):
            if clue.rule.severity == "error" and not clue.rule.request and clue.boot == self._boot and clue.is_doubtful:
                self._merge(self._clues, self._clues.pop(key).demoted())

    def next_boot(self) -> None:
        self._clues = self._without_echoes(self._clues)
        self._boot += 1

    def _without_echoes(self, clues: dict[object, Clue]) -> dict[object, Clue]:
        """Drop what only reports a failure, where this boot has a line that says more of it."""
        errors = [each for each in clues.values() if each.boot == self._boot and each.rule.severity == "error"]
        reasons = [each for each in errors if each.rule is not requests.SERVER_ERROR]
        best = max((each.weight for each in errors if not each.rule.request), default=Weight.NOTHING)

        def is_echo(clue: Clue) -> bool:
            if clue.rule in (requests.SERVER_ERROR, requests.REFUSED, requests.NOT_FOUND):
                return any(each.rule.request or clue.rule is requests.SERVER_ERROR for each in reasons)
            return clue.weight <= Weight.VAGUE and clue.weight < best

        return {key: clue for key, clue in clues.items() if clue.boot != self._boot or not is_echo(clue)}

    def findings(self, unfinished: Iterable[Clue], engine: Engine | None) -> list[Finding]:
        clues = dict(self._clues)
        for clue in unfinished:
            self._merge(clues, clue)
        ranked = sorted(self._without_echoes(clues).values(), key=_rank)
        remedies = reconciled(_remedy(clue.rule, engine) for clue in ranked)
        return [_finding(clue, remedy) for clue, remedy in zip(ranked, remedies, strict=True)]


def _rank(clue: Clue) -> tuple[int, ...]:
    rule = clue.rule
    if rule.severity != "error":
        return _RANK[rule.severity], -clue.boot, not clue.known
    return 0, rule.request, -clue.boot, clue.survived, -clue.weight


def _remedy(rule: LogRule, engine: Engine | None) -> str:
    owner = next((each for each in ENGINES.values() if any(rule.remedy == own.remedy for own in each.log_rules)), None)
    borrowed = bool(engine and owner and all(rule.remedy != own.remedy for own in engine.log_rules))
    return in_words_of(engine or owner, rule.remedy, borrowed=borrowed)


def _finding(clue: Clue, remedy: str) -> Finding:
    rule = clue.rule
    gist = clue.gist if not clue.known and (clue.form or rule.severity == "error") else ""
    return Finding(
        rule.severity, clue.line, rule.cause, remedy, clue.known, rule.memory, clue.count, clue.boot, rule.request, gist
    )
