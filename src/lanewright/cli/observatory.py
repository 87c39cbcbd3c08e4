"""`observatory`."""

from __future__ import annotations

from typing import Annotated

import typer

from lanewright.cli import listening, options, output, psyche


def observatory(
    port: listening.Port = 8090,
    host: listening.Host = "127.0.0.1",
    api_key_file: listening.KeyFile = None,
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
    """Watch lanes, canaries and psyches in a browser.

    `serve` has the same pages.
    """
    from lanewright.psyche.cast import read_cast
    from lanewright.psyche.place import Place, place_from
    from lanewright.web.alone import serve_alone
    from lanewright.web.starter import Offer

    place = place_from(Place(lane, url, model, max_context, api_key_env))
    read_cast(cast)
    listen = listening.listener(host, port, api_key_file, no_api_key, allow_host, allow_origin)
    serve_alone(*listen(), Offer(cast and cast.absolute(), place if lane or url else None), output.Log())
