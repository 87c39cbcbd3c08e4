"""Bind the gateway's address, and decide who may use it there."""

from __future__ import annotations

import ipaddress
import re
import socket
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

import psutil

from lanewright.errors import LanewrightError
from lanewright.production.gateway.access import Access, Keys
from lanewright.redact import GATEWAY_KEY_VARIABLE

DOCKER_HOST_NAME = "host.docker.internal"
_DOCKER_BRIDGE = "docker0"  # whose address `--add-host NAME:host-gateway` gives a container
_HOST = re.compile(r"([\w.-]+)(:\d+)?", re.ASCII)
_ORIGIN = re.compile(r"[a-z][a-z0-9+.-]*://[^/\s*]+")
_USUAL_PORT = re.compile(r"^(http://.*):80$|^(https://.*):443$")  # which a browser leaves out


def open_sockets(
    host: str, port: int, keys: Keys, keyless: bool, hosts: Sequence[str], origins: Sequence[str], docker: bool
) -> tuple[list[socket.socket], Access]:
    """Bind the address, and Docker's bridge on the same port if that is asked for. Return who may use them too."""
    with ExitStack() as on_failure:
        sockets = [on_failure.enter_context(bind(host, port))]
        address, port = sockets[0].getsockname()[:2]
        if docker and address not in ("0.0.0.0", bridge := docker_bridge()):
            sockets.append(on_failure.enter_context(bind(address := bridge, port)))
        access = access_at(address, keys, keyless, hosts, origins)
        if docker and access.hosts is not None:
            access = replace(access, hosts=access.hosts | {DOCKER_HOST_NAME})
        on_failure.pop_all()
    return sockets, access


def bind(host: str, port: int) -> socket.socket:
    """Bind a socket without listening yet, so that a port in use is found before any engine starts."""
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        bound = socket.socket(family, kind, protocol)
        try:
            bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            bound.bind(address)
        except OSError:
            bound.close()
            raise
    except (OSError, UnicodeError) as error:
        why = getattr(error, "strerror", None) or "not a host's name"
        raise LanewrightError(
            f"cannot listen on {host}:{port} ({why})", remedy="choose another --host or --port"
        ) from error
    return bound


def docker_bridge() -> str:
    """Return the address at which this machine's containers reach it."""
    for each in psutil.net_if_addrs().get(_DOCKER_BRIDGE, ()):
        if each.family == socket.AF_INET:
            return each.address
    remedy = f"start Docker first; with Docker Desktop, say --allow-host {DOCKER_HOST_NAME} instead"
    raise LanewrightError(f"this machine has no {_DOCKER_BRIDGE} address", where="--docker", remedy=remedy)


def url_of(bound: socket.socket) -> str:
    host, port = bound.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def access_at(address: str, keys: Keys, keyless: bool, hosts: Sequence[str], origins: Sequence[str]) -> Access:
    loopback = ipaddress.ip_address(address).is_loopback
    if not (loopback or keys or keyless):
        raise LanewrightError(
            f"anyone who can reach {address} could use the lanes",
            remedy=f"set {GATEWAY_KEY_VARIABLE} or --api-key-file; or, on a network that you trust, say --no-api-key",
        )
    if keys and keyless:
        raise LanewrightError("there is both a key and --no-api-key", remedy="keep one")
    origins = [_USUAL_PORT.sub(r"\1\2", origin.lower().rstrip("/")) for origin in origins]
    for origin in (origin for origin in origins if not _ORIGIN.fullmatch(origin)):
        raise LanewrightError(f"{origin!r} is not an origin", where="--allow-origin", remedy="write it as https://host")
    # A page that rebinds its own name to this machine still has no key, and a server on a network has many names.
    any_name = keys and not loopback and not hosts
    return Access(keys, None if any_name else frozenset(map(_host_name, hosts)), frozenset(origins))


def _host_name(host: str) -> str:
    """Normalise a name in the way that a Host header is compared."""
    if not (match := _HOST.fullmatch(host.lower())):
        remedy = "write one whole name, such as llm.example.com"
        raise LanewrightError(f"{host!r:.80} is not a host's name", where="--allow-host", remedy=remedy)
    return match[1].rstrip(".")
