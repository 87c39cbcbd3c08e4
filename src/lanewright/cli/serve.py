"""`serve`, `status`, `start`, `stop` and `drift`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from lanewright.cli import listening, options, output


def serve(
    lanes: Annotated[list[Path], typer.Argument(metavar="LANE.yaml...", help="The lane files.", readable=False)],
    port: listening.Port = 8080,
    host: listening.Host = "127.0.0.1",
    docker: listening.Docker = False,
    api_key_file: listening.KeyFile = None,
    no_api_key: listening.NoKey = False,
    allow_host: listening.Hosts = None,
    allow_origin: listening.Origins = None,
) -> None:
    """Run lanes behind one OpenAI-compatible endpoint.

    It keeps them up, and has the Observatory. A request names a lane as its model. SIGTERM or Ctrl-C drains and stops
    the lanes; SIGHUP does not. If this process is killed, its engines stay up for the next one.
    """
    from lanewright.production.key_file import load_keys
    from lanewright.production.serve import serve
    from lanewright.web.app import mount

    log = output.LogProgress()
    keys = load_keys(api_key_file, log)
    listen = listening.listener(host, port, keys, no_api_key, allow_host, allow_origin, docker)
    serve(lanes, listen, log, mount)


def status(names: options.LaneNames = None, as_json: output.JsonFlag = False) -> None:
    """Show each lane's state, revision, health and proofs."""
    from lanewright.production import report
    from lanewright.production.status import status
    from lanewright.store.production import open_production

    with open_production() as store:
        found = status(store, [*map(options.lane_name, names or ())])
    output.show(found, report.status_lines(found), as_json)


def _order(command: str, name: str, as_json: bool) -> None:
    from lanewright.production import control

    name = options.lane_name(name)
    with output.showing_progress() as progress:
        result = control.order({"command": command, "lane": name}, progress)
    line = f"{name} is {result['state']}" + (f": {result['cause']}" if result["cause"] else "")
    output.show(result, [line], as_json)
    raise typer.Exit(0 if result["state"] in ("ready", "stopped") else 1)


def start(name: options.LaneName, as_json: output.JsonFlag = False) -> None:
    """Start a served lane that is stopped, asleep or has failed.

    This clears its restart count.
    """
    _order("start", name, as_json)


def stop(name: options.LaneName, as_json: output.JsonFlag = False) -> None:
    """Drain and stop a served lane.

    The rest of its group stops too, which frees their device for a canary.
    """
    _order("stop", name, as_json)


def drift(names: options.LaneNames = None, as_json: output.JsonFlag = False) -> None:
    """Compare the lane files, what was promoted, and what runs.

    Exits 1 on any difference, so that it can be an alarm.
    """
    from lanewright.production import report
    from lanewright.production.drift import drift
    from lanewright.store.production import open_production

    with open_production() as store, output.showing_progress() as progress:
        found = drift(store, [*map(options.lane_name, names or ())], progress)
    output.conclude(found, report.drift_lines, as_json)
