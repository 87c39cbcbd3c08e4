"""`serve`, `status`, `start`, `stop` and `drift`."""

from __future__ import annotations

import socket
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from lanewright.cli import output
from lanewright.errors import LanewrightError
from lanewright.progress import Progress

if TYPE_CHECKING:
    from lanewright.production.gateway.access import Access

LaneFiles = Annotated[list[Path], typer.Argument(metavar="LANE.yaml...", help="The lane files.", readable=False)]
LaneName = Annotated[str, typer.Argument(metavar="NAME", help="The lane's name.")]
LaneNames = Annotated[list[str] | None, typer.Argument(metavar="[NAME]...", help="By default every lane.")]
Port = Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on; 0 takes a free one.")]
Host = Annotated[str, typer.Option(metavar="ADDRESS", help="Any but loopback needs a key.")]
KeyFile = Annotated[Path | None, typer.Option(metavar="FILE", help="Keys, one to a line. Or set LANEWRIGHT_API_KEY.")]
NoKey = Annotated[bool, typer.Option("--no-api-key", help="Serve a network without a key.")]
Hosts = Annotated[list[str] | None, typer.Option(metavar="NAME", help="A DNS name that clients use for this machine.")]
Origins = Annotated[list[str] | None, typer.Option(metavar="URL", help="A site whose pages may call this one.")]

_QUIET_SECONDS = 15


def show(document: Any, lines: Iterable[str], as_json: bool) -> None:
    if as_json:
        output.print_json(document)
    else:
        output.print_lines(lines)


class Log(Progress):
    """A line for each event, with its time. A supervisor goes on if nobody reads it."""

    def __init__(self) -> None:
        self._last_line = time.monotonic()

    def step(self, text: str) -> None:
        if time.monotonic() - self._last_line > _QUIET_SECONDS:
            self.note(text)

    def note(self, text: str) -> None:
        self._last_line = time.monotonic()
        printable = "".join(letter if letter.isprintable() else " " for letter in text)
        with suppress(OSError):
            typer.echo(f"{time.strftime('%Y-%m-%d %H:%M:%S')}  {printable}", err=True)

    def warn(self, text: str) -> None:
        self.note(f"warning: {text}")


def listener(
    host: str, port: int, key_file: Path | None, keyless: bool, hosts: list[str] | None, origins: list[str] | None
) -> Callable[[], tuple[socket.socket, Access]]:
    from lanewright.production import address

    keys = address.read_keys(key_file)

    def listen() -> tuple[socket.socket, Access]:
        bound = address.bind(host, port)
        return bound, address.access_at(bound.getsockname()[0], keys, keyless, hosts or (), origins or ())

    return listen


def serve(
    lanes: LaneFiles,
    port: Port = 8080,
    host: Host = "127.0.0.1",
    api_key_file: KeyFile = None,
    no_api_key: NoKey = False,
    allow_host: Hosts = None,
    allow_origin: Origins = None,
) -> None:
    """Run lanes behind one OpenAI-compatible endpoint, with the Observatory, and keep them up.

    SIGTERM or Ctrl-C drains and stops them. If this process is killed, its engines stay up for the next one.
    """
    from lanewright.production.serve import serve
    from lanewright.web.app import mount

    serve(lanes, listener(host, port, api_key_file, no_api_key, allow_host, allow_origin), Log(), mount)


def status(names: LaneNames = None, as_json: output.JsonFlag = False) -> None:
    """Show each lane's state, revision, health and proofs."""
    from lanewright import paths
    from lanewright.production import report
    from lanewright.production.status import status
    from lanewright.store.production import open_production

    with open_production(paths.home()) as store:
        found = status(store, names or ())
    show(found, report.status_lines(found), as_json)


def _order(command: str, name: str, as_json: bool) -> None:
    from lanewright.production import control

    with output.showing_progress() as progress:
        result = control.ask({"command": command, "lane": name}, progress)
    if result is None:
        raise LanewrightError("`serve` is not running", remedy="start it with `lanewright serve LANE.yaml`")
    line = f"{name} is {result['state']}" + (f": {result['cause']}" if result["cause"] else "")
    show(result, [line], as_json)
    raise typer.Exit(0 if result["state"] in ("ready", "stopped") else 1)


def start(name: LaneName, as_json: output.JsonFlag = False) -> None:
    """Start a served lane that is stopped, asleep or has failed, and clear its restart count."""
    _order("start", name, as_json)


def stop(name: LaneName, as_json: output.JsonFlag = False) -> None:
    """Drain and stop a served lane and the rest of its group, as to lend their device to a canary."""
    _order("stop", name, as_json)


def drift(names: LaneNames = None, as_json: output.JsonFlag = False) -> None:
    """Compare the lane files, what was promoted, and what runs.

    Exits 1 on any difference, so that it can be an alarm.
    """
    from lanewright import paths
    from lanewright.production import report
    from lanewright.production.drift import drift
    from lanewright.store.production import open_production

    with open_production(paths.home()) as store, output.showing_progress() as progress:
        found = drift(store, names or (), progress)
    show(found, report.drift_lines(found), as_json)
    raise typer.Exit(output.EXIT_CODES[found["verdict"]])
