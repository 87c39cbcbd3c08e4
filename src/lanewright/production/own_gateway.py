"""Give LANEWRIGHT_API_KEY to this home's running gateway, and to no other server."""

from __future__ import annotations

import ipaddress
import os
from contextlib import suppress
from dataclasses import replace
from urllib.parse import urlsplit

import psutil

from lanewright import paths
from lanewright.errors import LanewrightError
from lanewright.production import control
from lanewright.redact import GATEWAY_KEY_VARIABLE
from lanewright.servers import url as remote

_LOOPBACK = {4: "127.0.0.1", 6: "[::1]"}


def with_gateway_key(server: remote.Endpoint) -> remote.Endpoint:
    """Add the gateway's key, if the server has no key of its own and is that gateway."""
    if server.api_key or not os.environ.get(GATEWAY_KEY_VARIABLE, "").strip():
        return server
    gateway_url = _gateway_url()
    url = gateway_url and _url_if_gateway(server.url, gateway_url)
    return replace(server, url=url, api_key=remote.key_in(GATEWAY_KEY_VARIABLE)) if url else server


def _gateway_url() -> str | None:
    """Ask over the control socket, on which only the home's owner can listen."""
    with suppress(LanewrightError, OSError):
        if paths.home().is_dir() and (supervisor := control.live()):
            return str(supervisor["url"])
    return None


def _url_if_gateway(url: str, gateway_url: str) -> str | None:
    """Return `url`, with an address as its host, if it can only lead to the gateway. DNS is not trusted for that."""
    asked, gateway = urlsplit(url), urlsplit(gateway_url)
    if (asked.scheme, asked.port or 80, asked.path) != (gateway.scheme, gateway.port, ""):
        return None
    bound = ipaddress.ip_address(str(gateway.hostname))
    if asked.hostname == "localhost":  # which names two addresses, and another server may have the port on the other
        loopback_url = f"http://{_LOOPBACK[bound.version]}:{gateway.port}"
        return loopback_url if bound.is_unspecified or loopback_url == gateway_url else None
    try:
        address = ipaddress.ip_address(str(asked.hostname))
    except ValueError:
        return None
    on_every_address = bound.is_unspecified and address.version == bound.version
    is_local = address.is_loopback or str(address) in _local_addresses()
    return url if address == bound or (on_every_address and is_local) else None


def _local_addresses() -> set[str]:
    return {each.address for addresses in psutil.net_if_addrs().values() for each in addresses}
