"""`observatory`."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Annotated

import typer

from lanewright.cli import listening, options, output, psyche


def observatory(
    port: listening.Port = 8090,
    host: listening.Host = "127.0.0.1",
    show_key: Annotated[
        bool, typer.Option("--show-key", help="Print the key that opens the Observatory, also under `serve`, and exit.")
    ] = False,
    api_key_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="More keys that open it, one to a line.")
    ] = None,
    no_api_key: listening.NoKey = False,
    allow_host: listening.Hosts = None,
    allow_origin: listening.Origins = None,
    cast: psyche.CastFile = None,
    lane: Annotated[
        str | None, typer.Option("--lane", metavar="LANE", help="A lane file that the page may start psyches on.")
    ] = None,
    url: Annotated[str | None, typer.Option("--url", metavar="URL", help="A server that it may start them on.")] = None,
    model: options.Model = None,
    max_context: options.MaxContext = None,
    api_key_env: options.KeyVariable = None,
) -> None:
    """Follow runs, lanes and psyches in a browser.

    `serve` has the same pages.
    """
    from lanewright.production.key_file import load_keys
    from lanewright.psyche.cast import read_cast
    from lanewright.psyche.place import Place, place_from
    from lanewright.redact import GATEWAY_KEY_VARIABLE
    from lanewright.web.access import StoredKey, observatory_key
    from lanewright.web.app import serve_alone
    from lanewright.web.starter import StartChoices

    if show_key:
        output.print_plain(f"{observatory_key()}\n")
        return
    place = place_from(Place(lane, url, model, max_context, api_key_env))
    read_cast(cast)
    log = output.LogProgress()
    keys = load_keys(api_key_file, log) if api_key_file else () if no_api_key else StoredKey()
    listen = listening.listener(host, port, keys, no_api_key, allow_host, allow_origin)
    choices = StartChoices(cast and cast.absolute(), place if lane or url else None)
    [bound], access = listen()
    serve_alone(bound, access, choices, log, keyed=bool(api_key_file) or GATEWAY_KEY_VARIABLE in os.environ)
