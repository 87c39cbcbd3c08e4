"""Ports for engines, which may load for a minute between being given one and listening on it."""

from __future__ import annotations

import errno
import os
import secrets
import socket
from collections import deque
from itertools import chain

from lanewright.errors import LanewrightError

# Above the range that Linux by default hands to outgoing connections and to servers that ask for any port.
PORTS = range(61000, 65536)
MOST_CLAIMS = 32

_claims: deque[int] = deque()


def _claim(port: int) -> None:
    """Hold the UDP port of the same number: other Lanewright processes see that, and the engine's TCP does not."""
    with socket.socket(type=socket.SOCK_DGRAM) as claim, socket.socket() as probe:
        claim.bind(("127.0.0.1", port))
        probe.bind(("127.0.0.1", port))
        _claims.append(claim.detach())
    if len(_claims) > MOST_CLAIMS:
        os.close(_claims.popleft())


def free_port() -> int:
    start = secrets.randbelow(len(PORTS))
    for port in chain(PORTS[start:], PORTS[:start]):
        try:
            _claim(port)
        except OSError as error:
            if error.errno not in (errno.EADDRINUSE, errno.EACCES):
                raise
        else:
            return port
    raise LanewrightError(
        f"no port from {PORTS[0]} to {PORTS[-1]} is free for an engine", remedy="stop what holds them, and try again"
    )
