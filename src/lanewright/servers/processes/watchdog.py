"""A process that cleans up after Lanewright, however Lanewright ends.

It reads one JSON order from standard input, and then waits for that pipe to close. The kernel closes it even after a
SIGKILL. It runs in a session of its own, so a signal to Lanewright's process group does not reach it.

A detached order is for production: the watchdog then ignores the pipe, and ends its engine only on SIGTERM.
"""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import select
import signal
import subprocess
import sys
import tempfile
import threading
import time
from typing import IO, Any

import psutil

from lanewright.redact import Redactor

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_GRACE_SECONDS = 10
_REPEAT_SECONDS = 60
_REMOTE_SECONDS = 60  # ssh gives up on a dead connection before this
STOP_COMMAND_SECONDS = 120
_PRODUCTION_COMMAND_SECONDS = 1800
_LONGEST_LINE = 1 << 20
_LONGEST_LOG = 64 << 20
_told_to_end = threading.Event()


def _report(**fields: Any) -> None:
    with contextlib.suppress(OSError):  # nobody may be left to read it
        os.write(1, json.dumps(fields).encode() + b"\n")


def _released(wait: float) -> bool:
    return _told_to_end.is_set() or bool(select.select([0], [], [], wait)[0])


def _told(wait: float) -> bool:
    time.sleep(wait)  # not Event.wait, whose lock the signal's handler would need
    return _told_to_end.is_set()


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, value, 0, 0, 0)


def _shell(command: str, order: dict[str, Any], seconds: float) -> str | None:
    """Run a command; say what went wrong, if anything did."""
    # A file, not a pipe: a daemon that the command starts would hold a pipe open.
    with tempfile.TemporaryFile() as output:
        streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        try:
            process = subprocess.Popen(
                command, shell=True, cwd=order["cwd"], env=order["env"], start_new_session=True, **streams
            )
            code = process.wait(seconds)
        except subprocess.TimeoutExpired:
            return f"it did not return in {seconds:g} s"
        except OSError as error:
            return str(error)
        output.seek(max(0, output.tell() - 4096))
        said = " ".join(Redactor(order["secrets"]).text(output.read().decode(errors="replace")).split())[-300:]
    return f"exit code {code}{f': {said}' if said else ''}" if code else None


def _copy_log(source: IO[bytes], path: str, redactor: Redactor) -> None:
    lines = iter(lambda: source.readline(_LONGEST_LINE), b"")
    try:
        with open(path, "ab", buffering=0) as log:  # noqa: PTH123 - pathlib is not worth its import time here
            for line in lines:
                log.write(redactor.text(line.decode(errors="replace")).encode())
    except OSError as error:
        _report(log_error=error.strerror)
        _told_to_end.set()
        for _ in lines:  # an engine that cannot write would hang instead of ending
            pass


def _copy_rotating(source: IO[bytes], path: str, redactor: Redactor) -> None:
    """Copy production's log, rotating it. A full disk costs it lines, not its life."""
    flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT
    log = os.open(path, flags, 0o600)
    for line in iter(lambda: source.readline(_LONGEST_LINE), b""):
        with contextlib.suppress(OSError):
            os.write(log, redactor.text(line.decode(errors="replace")).encode())
            if os.fstat(log).st_size > _LONGEST_LOG:
                os.replace(path, f"{path}.1")  # noqa: PTH105
                full, log = log, os.open(path, flags, 0o600)
                os.close(full)


def living(processes: list[psutil.Process]) -> list[psutil.Process]:
    found = []
    for process in processes:
        with contextlib.suppress(psutil.Error):
            # A zombie leader whose other threads are still ending has not yet given back its memory.
            if process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1:
                found.append(process)
    return found


def _end_tree(engine: subprocess.Popen[bytes]) -> None:
    for number, patience in ((signal.SIGTERM, _GRACE_SECONDS), (signal.SIGKILL, STOP_COMMAND_SECONDS)):
        deadline = time.monotonic() + patience
        signalled: set[psutil.Process] = set()
        while (left := living(psutil.Process().children(recursive=True))) and time.monotonic() < deadline:
            for process in set(left) - signalled:  # once each: a second SIGTERM makes some engines skip clean-up
                with contextlib.suppress(psutil.Error):
                    process.send_signal(number)
            signalled |= set(left)
            time.sleep(0.01)
    with contextlib.suppress(OSError):  # where there is no subreaper, orphans are found only by their group
        os.killpg(engine.pid, signal.SIGKILL)
    engine.poll()
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _feed(pipe: int, text: str) -> None:
    with contextlib.suppress(OSError):  # it has exited, and its log says why
        os.write(pipe, os.fsencode(text))


def _exits_within(engine: subprocess.Popen[bytes], seconds: float) -> bool:
    with contextlib.suppress(subprocess.TimeoutExpired):
        engine.wait(seconds)
    return engine.returncode is not None


def _ask_to_stop(engine: subprocess.Popen[bytes], order: dict[str, Any]) -> str | None:
    """Stop an engine that signals do not reach, in a container or on another host. Return what went wrong."""
    error = None
    if order["stop"] and (engine.returncode is None or order["stop_after_exit"]):
        error = _shell(order["stop"], order, STOP_COMMAND_SECONDS)
    deadline = time.monotonic() + _REPEAT_SECONDS
    while order["repeat_stop"] and not _exits_within(engine, 0.5) and time.monotonic() < deadline:
        if _shell(order["stop"], order, STOP_COMMAND_SECONDS) is None:
            error = None
    if engine.stdin:
        engine.stdin.close()
        if not _exits_within(engine, _REMOTE_SECONDS):
            error = error or "its host did not answer"
    return error


def _watch_engine(order: dict[str, Any]) -> None:
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)  # orphans of the engine become ours, and so stay findable
    try:
        engine = subprocess.Popen(
            order["argv"],
            cwd=order["cwd"],
            env=order["env"],
            stdin=subprocess.DEVNULL if order["stdin"] is None else subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            preexec_fn=lambda: _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),  # in case the watchdog itself is killed
        )
    except OSError as error:
        _report(error=f"cannot run {order['argv'][0]} ({error.strerror})")
        return
    copy, released = (_copy_rotating, _told) if order.get("detached") else (_copy_log, _released)
    copier = threading.Thread(target=copy, args=(engine.stdout, order["log"], Redactor(order["secrets"])), daemon=True)
    assert engine.stdout
    # Before the copier can report anything, since the first line is read on its own.
    _report(started=True, session=engine.pid, pipe=os.fstat(engine.stdout.fileno()).st_ino)
    copier.start()
    if engine.stdin:
        threading.Thread(target=_feed, args=(engine.stdin.fileno(), order["stdin"]), daemon=True).start()
    while engine.poll() is None and not released(0.05):
        pass
    _report(exit_code=engine.returncode)
    try:
        _report(stop_error=_ask_to_stop(engine, order))
    finally:
        _end_tree(engine)
        copier.join(5)


def _watch_production(order: dict[str, Any]) -> None:
    try:
        _report(error=_shell(order["stop"], order, _PRODUCTION_COMMAND_SECONDS))
        while not _released(1):
            pass
    finally:
        _report(start_error=_shell(order["start"], order, _PRODUCTION_COMMAND_SECONDS))


def main() -> None:
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: _told_to_end.set())
    if line := sys.stdin.buffer.readline():
        order = json.loads(line)
        if order.get("detached"):  # a hang-up that is meant for `serve` must not end its engines
            signal.signal(signal.SIGHUP, lambda *_: None)
        (_watch_engine if "argv" in order else _watch_production)(order)


if __name__ == "__main__":
    main()
