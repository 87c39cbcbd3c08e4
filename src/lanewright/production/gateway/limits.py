"""The gateway's limits."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Limits:
    """What one client, and all of them together, may cost the gateway."""

    body_bytes: int = 32 << 20  # room for a few images
    held_bytes: int = 512 << 20  # all the bodies being read, queued or answered
    connections: int = 10_000
    header_seconds: float = 30
    body_seconds: float = 60
    stall_seconds: float = 60  # for a client that has stopped reading its reply
