"""Which engine wrote a log, and what one of its lines means by itself."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from functools import cache

from lanewright.engines import exit_causes, faults
from lanewright.engines.base import Engine, LogRule
from lanewright.engines.error_forms import Weight
from lanewright.engines.registry import ENGINES

_LONGEST_MESSAGE = 2000  # what a line is about is said in its start
_MOST_SHAPES = 5000
_NO_DIGITS = b"0123456789"
_NUMBERS_MATTER = re.compile(r"(?i)exit|status|code|offloaded|error \d|failure: ")
_MARGIN = " \t|│+"  # of an exception group, or a terminal's frame
# Whatever a launcher that is not known puts before a traceback.
_FOREIGN_PREFIX = re.compile(r'[\[\d].{0,120}?[\s\]|](?=[\w.]+(Error|Exception): |File "|Traceback \(|raise )')
# An access line of uvicorn, llama.cpp or Gin.
_ACCESS = (
    re.compile(r'"(?P<method>[A-Z]{3,7}) (?P<path>\S+) HTTP/[\d.]+" (?P<status>\d{3})'),
    re.compile(r"request: (?P<method>[A-Z]{3,7}) (?P<path>\S+) \S* ?(?P<status>\d{3})$"),
    re.compile(r'\[GIN\] [^|]+\| *(?P<status>\d{3}) *\|[^|]+\|[^|]+\| *(?P<method>[A-Z]+) +"(?P<path>[^"]*)'),
)
# Health checks and scanners fail on other routes all day.
_INFERENCE = re.compile(
    r"/(completions?|embed\w*|generate|chat|responses|messages|rerank\w*|score|infill|transcriptions|pooling|classify"
    r"|invocations)/?(\?|$)"
)

_compiled = cache(re.compile)


def shape_of(text: str) -> bytes:
    """Return a line without its numbers. A long log repeats a few shapes."""
    return text.encode(errors="replace").translate(None, _NO_DIGITS)


def numbers_matter(text: str) -> bool:
    return _NUMBERS_MATTER.search(text) is not None


def first_match(rules: Iterable[LogRule], text: str) -> LogRule | None:
    return next((rule for rule in rules if _compiled(rule.pattern).search(text)), None)


def status_of(message: str) -> str | None:
    """Return an access line's HTTP status, which is empty unless the model was asked. None for any other line."""
    if access := next(filter(None, (pattern.search(message) for pattern in _ACCESS)), None):
        return access["status"] if access["method"] == "POST" and _INFERENCE.search(access["path"]) else ""
    return None


class Rulebook:
    """The patterns and rules for one log: those of every engine, until a line shows which one wrote it."""

    def __init__(self, engines: Sequence[Engine]) -> None:
        self._candidates = engines
        self._seen: set[str | None] = {None}  # the patterns that rules come after
        self.engine: Engine | None = None
        self._use(engines)
        if len(engines) == 1:
            self._settle_on(engines[0])

    def recognise(self, text: str) -> None:
        """Look for an engine's signature. One whose log holds another's lines outranks that other."""
        found = [engine for engine in self._candidates if _compiled(engine.signature).search(text)]
        if found:
            self._settle_on(max(found, key=lambda engine: len(engine.embeds)))

    def _settle_on(self, engine: Engine) -> None:
        self.engine = engine
        self._candidates = [each for each in self._candidates if engine.name in each.embeds]
        self._use([engine, *(ENGINES[name] for name in engine.embeds)])

    def _use(self, engines: Sequence[Engine]) -> None:
        self._engines = engines
        self._rules = [*exit_causes.RULES, *(rule for each in engines for rule in each.log_rules), *faults.RULES]
        self._awaited = {rule.after for rule in self._rules if rule.after}
        self._looked_up: dict[tuple[bytes, Weight | None], LogRule | None] = {}
        self.echo = _compiled("|".join(f"{engine.echo}|{engine.listings}" for engine in engines))
        self.harmless = _compiled("|".join(engine.harmless for engine in engines))
        self.working = _compiled("|".join(f"{engine.busy}|{engine.idle}" for engine in engines))

    def split(self, text: str) -> tuple[str, str]:
        """Return the first letter of the line's level, if it has one, and its message."""
        text = text.lstrip(_MARGIN)
        matches = filter(None, (_compiled(engine.log_prefix).match(text) for engine in self._engines))
        match = max(matches, key=re.Match.end, default=None)
        level, start = ((match["level"] or "")[:1], match.end()) if match else ("", 0)
        if not level and (foreign := _FOREIGN_PREFIX.match(text, start)):
            start = foreign.end()
        return level, text[start:].strip(_MARGIN)[:_LONGEST_MESSAGE]

    def rule_for(self, message: str, form: Weight | None) -> LogRule | None:
        """Return the first rule that matches. A broad one needs an error's form, and an exception is no warning."""
        if seen := {pattern for pattern in self._awaited if _compiled(pattern).search(message)} - self._seen:
            self._seen |= seen
            self._looked_up.clear()
        key = shape_of(message), form
        if key not in self._looked_up or numbers_matter(message):
            if len(self._looked_up) >= _MOST_SHAPES:
                self._looked_up.clear()
            rules = (rule for rule in self._rules if (form or not rule.broad) and rule.after in self._seen)
            rules = (rule for rule in rules if rule.severity == "error" or form != Weight.FATAL)
            self._looked_up[key] = first_match(rules, message)
        return self._looked_up[key]
