"""The start-ups in one log, and how each of them ended. An engine that is killed writes nothing of it."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from lanewright.engines.base import Engine, Severity
from lanewright.engines.diagnosis import Finding, Scanner
from lanewright.engines.log import Line, cleaned
from lanewright.engines.logfile import unwrapped

MOST_BOOT_LINES = 5000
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


@dataclass(frozen=True)
class SavedLine(Line):
    saved: str = field(compare=False)  # with what Docker or journald put around it

    @classmethod
    def of(cls, number: int, saved: str) -> SavedLine:
        return cls(number, cleaned(unwrapped(cleaned(saved))), saved)

    @property
    def stamp(self) -> str | None:
        """The wrapper's time, as it wrote it, which may be local and without a year."""
        return next((match[0] for match in _STAMP.finditer(self.saved) if match[0] not in self.text), None)


class Boots:
    def __init__(self, engines: Sequence[Engine], scanner: Scanner) -> None:
        self._engines, self._scanner = engines, scanner
        self._began_at = self._restarted_at = 0
        self._silent_ends: dict[str, Finding] = {}
        self.engine: Engine | None = None
        self.began = self.ready = False
        self.ready_line: Line | None = None
        self.restarts = 0
        self.lines: list[Line] = []  # of the last start-up
        self.recent: deque[tuple[int, str]] = deque(maxlen=_LAST_LINES)  # as they were read, even if passed over

    def feed(self, line: Line) -> bool:
        """True if the line marks the start or the end of a start-up."""
        self.engine = self.engine or next((e for e in self._engines if re.search(e.signature, line.text)), None)
        begins = any(re.search(engine.booting, line.text) for engine in self._engines)
        ready = any(re.search(engine.ready, line.text) for engine in self._engines)
        if begins and self.began and (self.ready or line.number - self._began_at > _PREAMBLE_LINES):
            if not _ROUTED.search(self.recent[-1][1]):
                self._note_end(restarted=True)
            self.recent.clear()
            self.lines = [kept for kept in self.lines[-_PREAMBLE_LINES:] if line.number - kept.number < _PREAMBLE_LINES]
            self.ready, self.restarts, self._restarted_at = False, self.restarts + 1, line.number
            self._scanner.restarted()
        if begins:
            self._began_at = line.number
        if ready:
            self.ready_line = line
            self._scanner.became_ready()
        self.began, self.ready = self.began or begins, self.ready or ready
        if len(self.lines) < MOST_BOOT_LINES:
            self.lines.append(line)
        return begins or ready

    def silent_ends(self) -> list[Finding]:
        """Once the whole log is read."""
        self._note_end(restarted=False)
        return list(self._silent_ends.values())

    @property
    def has_failed(self) -> bool:
        """Whether there is an error since the last start-up began."""
        errors = (each.line for each in self._scanner.findings() if each.severity == "error")
        return any(line and line.number >= self._restarted_at for line in errors)

    def _note_end(self, restarted: bool) -> None:
        engine = self.engine
        if not engine or (self.began and not self.ready) or self.has_failed:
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
