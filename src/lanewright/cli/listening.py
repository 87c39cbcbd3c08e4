"""Where `serve` and `observatory` listen, and for whom."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    import socket

    from lanewright.production.gateway.access import Access, Keys

Port = Annotated[int, typer.Option(metavar="N", min=0, max=65535, help="The port to listen on; 0 takes a free one.")]
Host = Annotated[str, typer.Option(metavar="ADDRESS", help="The address to listen on. Any but loopback needs a key.")]
KeyFile = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Keys, one to a line; edits apply at once. Or set LANEWRIGHT_API_KEY."),
]
NoKey = Annotated[bool, typer.Option("--no-api-key", help="Serve a network without a key.")]
Docker = Annotated[bool, typer.Option("--docker", help="Let containers on this machine connect too. Needs a key.")]
Hosts = Annotated[list[str] | None, typer.Option(metavar="NAME", help="A DNS name that clients use for this machine.")]
Origins = Annotated[list[str] | None, typer.Option(metavar="URL", help="A site whose pages may call this one.")]


def listener(
    host: str,
    port: int,
    keys: Keys,
    keyless: bool,
    hosts: list[str] | None,
    origins: list[str] | None,
    docker: bool = False,
) -> Callable[[], tuple[list[socket.socket], Access]]:
    from functools import partial

    from lanewright.production import address

    return partial(address.open_sockets, host, port, keys, keyless, hosts or (), origins or (), docker)
