"""What a canary needs of a running engine, wherever it runs."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol


@dataclass(frozen=True)
class Ending:
    """How an engine ended, and whether its stop command failed."""

    exit_code: int | None  # None if it was still running when it was stopped
    stop_error: str | None


class Process(Protocol):
    """A running engine, on this machine or elsewhere."""

    @property
    def log(self) -> Path:
        """A file with all that it has printed so far."""

    @property
    def alive(self) -> bool: ...

    def memory(self) -> int:
        """Return resident bytes, or 0 where they cannot be read."""

    def cpu_seconds(self) -> float: ...

    def stop(self) -> Ending:
        """Stop it, and return when it has left the device."""
