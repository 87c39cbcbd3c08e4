"""`serve`, `status`, `start`, `stop` and `drift`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from lanewright.cli import listening, options, output
from lanewright.errors import LanewrightError


def serve(
    lanes: Annotated[
        list[str],
        typer.Argument(metavar="LANE.yaml...", help="The lane files; or, with --record, the URL of your own server."),
    ],
    port: listening.Port = 8080,
    host: listening.Host = "127.0.0.1",
    docker: listening.Docker = False,
    api_key_file: listening.KeyFile = None,
    no_api_key: listening.NoKey = False,
    allow_host: listening.Hosts = None,
    allow_origin: listening.Origins = None,
    record: Annotated[bool, typer.Option("--record", help="Keep requests, for --workload recorded.")] = False,
    record_size: Annotated[float, options.number("Keep up to this many megabytes of them.", 1, 1e6)] = 256,
    record_days: Annotated[float, options.number("Erase each after this many days.", 0.0001, 36_500)] = 14,
    name: Annotated[
        str | None,
        typer.Option("--name", metavar="NAME", help="The lane to record a URL's requests for. [default: their model]"),
    ] = None,
    api_key_env: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The variable with a URL's key. [default: the client's key]"),
    ] = None,
) -> None:
    """Run lanes behind one OpenAI-compatible endpoint.

    It keeps them up, and has the Observatory. A request names a lane as its model. SIGTERM or Ctrl-C drains and stops
    the lanes; SIGHUP does not. If this process is killed, its engines stay up for the next one.

    Given a URL, it only forwards requests to that server and records them.
    """
    from lanewright.production.key_file import load_keys
    from lanewright.servers.url import endpoint_at, looks_like_url
    from lanewright.store.traffic.store import Bounds

    log, bounds = output.LogProgress(), Bounds(record_size, record_days)
    has_url = any(map(looks_like_url, lanes))
    if has_url and (len(lanes) > 1 or not record):
        raise LanewrightError("a URL is served only to record it", remedy="give that one URL, and --record")
    if not has_url and (name or api_key_env):
        raise LanewrightError("--name and --api-key-env go with a URL", remedy="leave them out; a lane file has both")
    keys = load_keys(api_key_file, log)
    listen = listening.listener(host, port, keys, no_api_key, allow_host, allow_origin, docker)
    if has_url:
        from lanewright.production.front import serve_in_front

        serve_in_front(endpoint_at(lanes[0], api_key_env, None, None, options.TIMEOUT), name, listen, bounds, log)
    else:
        from lanewright.production.serve import serve
        from lanewright.web.app import mount

        serve([*map(Path, lanes)], listen, log, mount, bounds if record else None)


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
