"""Short commands that are run where a lane's engine runs, before anything boots."""

from __future__ import annotations

import re
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from lanewright.progress import Progress
from lanewright.servers.processes.local import Command, OwnedProcess

_TAIL_BYTES = 400


@dataclass(frozen=True)
class CommandOutput:
    """What a command printed, and how it ended."""

    exit_code: int | None  # None if it ran out of time
    text: str

    @property
    def last_line(self) -> str:
        lines = [line.strip() for line in re.split(r"[\r\n]", self.text)]
        return next((line[:300] for line in reversed(lines) if line and "--help" not in line), "")


def run_setup_command(command: Command, progress: Progress, doing: str, seconds: float) -> CommandOutput:
    """Run it under a watchdog, so that nothing of it outlives this process. Progress shows the end of its output."""
    with tempfile.TemporaryDirectory() as folder:
        process, started = OwnedProcess(command, Path(folder) / "output"), time.monotonic()
        try:
            while process.alive and (waited := time.monotonic() - started) < seconds:
                progress.step(f"{doing}: {waited:.0f} s{_latest(process.log) if waited > 5 else ''}")
                time.sleep(min(1, 0.02 + waited / 20))
        finally:
            ending = process.stop()
        return CommandOutput(ending.exit_code, process.log.read_text(encoding="utf-8"))


def _latest(log: Path) -> str:
    with log.open("rb") as stream:
        stream.seek(max(0, log.stat().st_size - _TAIL_BYTES))
        line = CommandOutput(None, stream.read().decode(errors="replace")).last_line
    return f" ({line[:80]})" if line else ""
