"""Print results to standard output, and progress to standard error."""

from __future__ import annotations

import errno
import json
import os
import stat
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any, NoReturn, TextIO

import typer
from rich.cells import set_cell_size

from lanewright.cli.text import coloured, folded, printable
from lanewright.errors import LanewrightError
from lanewright.files import write_atomically
from lanewright.progress import Progress

EXIT_CODES = {"pass": 0, "measured": 0, "fail": 1, "inconclusive": 3}
COULD_NOT_RUN = 2

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]

_QUIET_SECONDS = 10  # between steps, where they cannot overwrite each other


def _write(text: str, stream: TextIO) -> None:
    """Write and flush. If the pipe or the terminal has closed, discard this and all later output."""
    try:
        stream.write(text.encode(stream.encoding, errors="replace").decode(stream.encoding))
        stream.flush()
    except OSError as error:
        hung_up = error.errno == errno.EIO and stat.S_ISCHR(os.fstat(stream.fileno()).st_mode)
        if error.errno != errno.EPIPE and not hung_up:
            raise
        with Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())


def _width(stream: TextIO) -> int | None:
    """Return the terminal's width, or None for a pipe or a file."""
    if not stream.isatty():
        return None
    chosen = os.environ.get("COLUMNS", "")
    return (int(chosen) if chosen.isdecimal() else os.get_terminal_size(stream.fileno()).columns) or None


def _has_colour(stream: TextIO) -> bool:
    if os.environ.get("NO_COLOR"):
        return False
    return bool(os.environ.get("FORCE_COLOR")) or (stream.isatty() and os.environ.get("TERM") != "dumb")


def print_lines(lines: Iterable[str], *, stderr: bool = False) -> None:
    stream = sys.stderr if stderr else sys.stdout
    width, colour = _width(stream), _has_colour(stream)
    rows = [row for line in lines for row in printable(line).split("\n")]
    if width:
        rows = [part for row in rows for part in folded(row, width)]
    _write("".join(f"{coloured(row) if colour else row}\n" for row in rows), stream)


def print_warnings(warnings: Iterable[str]) -> None:
    print_lines((f"warning: {warning}" for warning in warnings), stderr=True)


def print_plain(text: str) -> None:
    """Print text without colour or folding, so that it can be saved or pasted."""
    _write(printable(text), sys.stdout)


def print_json(document: Any) -> None:
    _write(json.dumps(document, indent=2, allow_nan=False) + "\n", sys.stdout)


def print_error(error: LanewrightError) -> None:
    print_lines([str(error) if error.where else f"error: {error}"], stderr=True)


def write_out(path: Path, text: str) -> None:
    """Write the file that --out names."""
    if path.exists() and not path.is_file():  # such as /dev/stdout, which must not be replaced
        path.write_text(text, encoding="utf-8")
    else:
        write_atomically(path.resolve(), text)


def show(document: Any, lines: Iterable[str], as_json: bool) -> None:
    if as_json:
        print_json(document)
    else:
        print_lines(lines)


def show_text(document: Any, text: str, as_json: bool) -> None:
    if as_json:
        print_json(document)
    else:
        print_plain(text)


def conclude(document: Any, lines: Callable[[Any], Iterable[str]], as_json: bool) -> NoReturn:
    """Print a result, and exit with its verdict."""
    show(document, () if as_json else lines(document), as_json)
    raise typer.Exit(EXIT_CODES[document["verdict"]])


class _LineProgress(Progress):
    """Progress for a pipe or a file, where a step is printed only after a silence."""

    def __init__(self) -> None:
        self._last_line = time.monotonic()

    def step(self, text: str) -> None:
        if time.monotonic() - self._last_line > _QUIET_SECONDS:
            self.note(text)

    def note(self, text: str) -> None:
        self._last_line = time.monotonic()
        self._say(text)

    def warn(self, text: str) -> None:
        self.note(f"warning: {text}")

    def _say(self, text: str) -> None:
        print_lines([text], stderr=True)


class LogProgress(_LineProgress):
    """Progress for a server: one timestamped line for each event. A failed write is ignored."""

    def _say(self, text: str) -> None:
        one_line = "".join(letter if letter.isprintable() else " " for letter in text)
        with suppress(OSError):
            _write(f"{time.strftime('%Y-%m-%d %H:%M:%S')}  {one_line}\n", sys.stderr)


class _TerminalProgress(_LineProgress):
    """Progress for a terminal, where the current step is one row that the next output overwrites.

    rich's Live would hide the cursor, which a killed command cannot show again.
    """

    _ERASE = "\r\x1b[K"
    _REDRAW_SECONDS = 0.25  # drawing takes CPU time from the engine that is being timed

    def __init__(self) -> None:
        self._drawn = (0.0, "")

    def step(self, text: str) -> None:
        now, subject = time.monotonic(), "".join(filter(str.isalpha, text))
        if subject != self._drawn[1] or now - self._drawn[0] > self._REDRAW_SECONDS:
            self._drawn = now, subject
            row = set_cell_size(" ".join(printable(text).split()), (_width(sys.stderr) or 80) - 1).rstrip()
            _write(f"{self._ERASE}{row}\r", sys.stderr)

    def erase(self) -> None:
        _write(self._ERASE, sys.stderr)

    def _say(self, text: str) -> None:
        self.erase()
        super()._say(text)


@contextmanager
def showing_progress(if_interrupted: str = "") -> Iterator[Progress]:
    """Show progress on standard error. After Ctrl-C, say so and add `if_interrupted`."""
    screen = _TerminalProgress() if sys.stderr.isatty() and os.environ.get("TERM") != "dumb" else None
    progress = screen or _LineProgress()
    try:
        yield progress
    except KeyboardInterrupt:
        progress.note("interrupted" + (f"; {if_interrupted}" if if_interrupted else ""))
        raise
    finally:
        if screen:
            screen.erase()
