"""Cancel a run from another process.

The request is written to a file in the run's folder, and the run then interrupts itself. No process id is passed, so
no other process can be signalled by mistake.
"""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_FILE, _LOOK_SECONDS = "cancel", 0.25


@contextmanager
def cancellable(folder: Path) -> Iterator[None]:
    """End the block as Ctrl-C would, if that is requested. Only the main thread can be interrupted so."""
    # A shell starts a background job with SIGINT ignored, and the command line treats SIGTERM alike.
    handled = [number for number in (signal.SIGINT, signal.SIGTERM) if callable(signal.getsignal(number))]
    if not handled or threading.current_thread() is not threading.main_thread():
        yield
        return
    main, ended = threading.get_ident(), threading.Event()

    def watch() -> None:
        while not ended.wait(_LOOK_SECONDS):
            if is_requested(folder):
                signal.pthread_kill(main, handled[0])
                return

    with suppress(OSError):  # a full disk
        (folder / _FILE).touch()
    (watcher := threading.Thread(target=watch, daemon=True)).start()
    try:
        yield
    finally:
        ended.set()
        watcher.join()


def is_requested(folder: Path) -> bool | None:
    """Return whether the run has been asked to end, or None if it takes no such request."""
    try:
        return (folder / _FILE).stat().st_size > 0
    except OSError:
        return None


def request(folder: Path) -> bool:
    """Ask the run to end, and return whether it takes such a request. Asking again changes nothing."""
    try:
        with (folder / _FILE).open("r+b") as file:
            file.write(b"\n")
    except FileNotFoundError:
        return False
    return True
