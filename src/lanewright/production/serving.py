"""What every process that runs a gateway does: prepare itself, say where it listens, and take signals."""

from __future__ import annotations

import asyncio
import resource
import signal
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from lanewright.production import address
from lanewright.production.gateway.access import Access
from lanewright.progress import Progress

Sockets = list[socket.socket]  # the first is the one that commands on this machine use

_OPEN_FILES = 65_536  # each stream takes two, and the usual limit is 1,024


@contextmanager
def prepare_process() -> Iterator[None]:
    """Allow many connections, and ignore SIGHUP: a closed terminal or a habit of reloading does not mean stop."""
    _allow_more_files()
    before = signal.signal(signal.SIGHUP, lambda *_: None)  # engines would inherit SIG_IGN
    try:
        yield
    finally:
        signal.signal(signal.SIGHUP, before)


def _allow_more_files() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    most = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(_OPEN_FILES, hard)
    if 0 < soft < most:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, hard))


def on_stop_signals(handler: Callable[[], None]) -> None:
    for number in (signal.SIGTERM, signal.SIGINT):
        if number == signal.SIGTERM or signal.getsignal(number) is not signal.SIG_IGN:  # as in a shell's background
            asyncio.get_running_loop().add_signal_handler(number, handler)


def announce(sockets: Sockets, access: Access, log: Progress) -> None:
    log.note(f"listening on {address.url_of(sockets[0])}/v1, {'with' if access.keys else 'without'} an API key")
    for bound in sockets[1:]:
        log.note(f"containers reach it at http://{address.DOCKER_HOST_NAME}:{bound.getsockname()[1]}/v1")
