"""`observatory`."""

from __future__ import annotations

from typing import Annotated

import typer

from lanewright.cli import psyche, serve
from lanewright.cli.bench import Context, KeyVariable, Model


def observatory(
    port: serve.Port = 8090,
    host: serve.Host = "127.0.0.1",
    api_key_file: serve.KeyFile = None,
    no_api_key: serve.NoKey = False,
    allow_host: serve.Hosts = None,
    allow_origin: serve.Origins = None,
    cast: psyche.CastFile = None,
    lane: Annotated[
        str | None, typer.Option("--lane", metavar="LANE", help="A lane file that the page may start psyches on.")
    ] = None,
    url: Annotated[str | None, typer.Option("--url", metavar="URL", help="A server that it may start them on.")] = None,
    model: Model = None,
    context: Context = None,
    api_key_env: KeyVariable = None,
) -> None:
    """Watch lanes, canaries and psyches in a browser. `serve` has the same pages."""
    from lanewright.psyche.cast import read_cast
    from lanewright.psyche.place import Place, place_from
    from lanewright.web.alone import serve_alone
    from lanewright.web.starter import Offer

    place = place_from(Place(lane, url, model, context, api_key_env))
    read_cast(cast)
    listen = serve.listener(host, port, api_key_file, no_api_key, allow_host, allow_origin)
    serve_alone(*listen(), Offer(cast and cast.absolute(), place if lane or url else None), serve.Log())
