"""Results go to standard output, and progress to standard error."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer
from rich.console import Console
from rich.status import Status
from rich.text import Text

from lanewright import paths
from lanewright.errors import LanewrightError
from lanewright.progress import Progress

EXIT_CODES = {"pass": 0, "fail": 1, "inconclusive": 3}
COULD_NOT_RUN = 2

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]

_QUIET_SECONDS = 10  # between steps, where they cannot overwrite each other
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_COLOURS = {
    "green": "PASS|pass|proven|better",
    "red": "FAIL|ERROR|fail|overridden|inert|error:",
    "yellow": "INCONCLUSIVE|INTERRUPTED|inconclusive|unknown|worse|warning:",
}


def _text(line: str, console: Console) -> Text:
    """Logs and replies are shown as text: no markup, and no escape codes."""
    text = Text(_CONTROL.sub("", line).encode(console.encoding, errors="replace").decode(console.encoding))
    for colour, words in _COLOURS.items():
        text.highlight_regex(rf"(?:^|(?<=  ))(?:{words})(?= )", f"bold {colour}")
    return text


def print_lines(lines: Iterable[str], *, stderr: bool = False) -> None:
    console = Console(stderr=stderr, soft_wrap=True)
    for line in lines:
        console.print(_text(line, console))


def printable(text: str) -> str:
    return _CONTROL.sub("", text)


def print_plain(text: str) -> None:
    typer.echo(printable(text), nl=False)


def write_out(path: Path, text: str) -> None:
    if path.exists() and not path.is_file():  # such as /dev/stdout, which must not be replaced
        path.write_text(text, encoding="utf-8")
    else:
        paths.write_whole(path.resolve(), text)


def print_json(document: Any) -> None:
    typer.echo(json.dumps(document, indent=2, allow_nan=False))


def conclude(document: Any, lines: Callable[[Any], Iterable[str]], as_json: bool) -> NoReturn:
    """Print a result, and exit with its verdict."""
    if as_json:
        print_json(document)
    else:
        print_lines(lines(document))
    raise typer.Exit(EXIT_CODES[document["verdict"]])


def print_error(error: LanewrightError) -> None:
    print_lines([str(error) if error.where else f"error: {error}"], stderr=True)


class _Screen(Progress):
    def __init__(self, console: Console, status: Status | None) -> None:
        self._console, self._status = console, status
        self._last_line = time.monotonic()

    def step(self, text: str) -> None:
        if self._status:
            self._status.update(_text(text, self._console))
        elif time.monotonic() - self._last_line > _QUIET_SECONDS:
            self.note(text)

    def note(self, text: str) -> None:
        self._last_line = time.monotonic()
        self._console.print(_text(text, self._console), style="dim")

    def warn(self, text: str) -> None:
        self._console.print(_text(f"warning: {text}", self._console))


@contextmanager
def showing_progress(if_interrupted: str = "") -> Iterator[Progress]:
    console = Console(stderr=True, soft_wrap=True)
    try:
        if not console.is_terminal:
            yield _Screen(console, None)
            return
        # Slow to refresh, since drawing takes CPU time from the engine that is being timed.
        with console.status("starting", refresh_per_second=2, speed=0.2) as status:
            yield _Screen(console, status)
    except KeyboardInterrupt:
        console.print("interrupted" + (f"; {if_interrupted}" if if_interrupted else ""))
        raise
