"""Where the gateway listens, and who may use it there."""

from __future__ import annotations

import ipaddress
import os
import re
import socket
from collections.abc import Sequence
from pathlib import Path

from lanewright.errors import LanewrightError
from lanewright.measure.remote import KEY_VARIABLE
from lanewright.production.gateway.access import Access
from lanewright.serving.lanes.document import read_text

_KEY = re.compile(r"[!-~]+")
_HOST = re.compile(r"([\w.-]+)(:\d+)?", re.ASCII)
_ORIGIN = re.compile(r"[a-z][a-z0-9+.-]*://[^/\s*]+")
_USUAL_PORT = re.compile(r"^(http://.*):80$|^(https://.*):443$")  # which a browser leaves out


def read_keys(file: Path | None) -> tuple[str, ...]:
    """One to a line in a file, so that a key can be replaced without a gap; else the one in the environment."""
    lines = read_text(file).splitlines() if file else [os.environ.get(KEY_VARIABLE, "")]
    keys = {number: line.strip() for number, line in enumerate(lines, 1) if line.strip()}
    keys = {number: key for number, key in keys.items() if not (file and key.startswith("#"))}
    if not keys and (file or KEY_VARIABLE in os.environ):
        raise LanewrightError(
            "there is no key here", where=str(file or KEY_VARIABLE), remedy="give one, or none at all"
        )
    for number, key in keys.items():
        where = f"{file}:{number}" if file else KEY_VARIABLE
        if key.startswith(f"{KEY_VARIABLE}=") or key[0] == key[-1] in "'\"":  # no client would send all of that
            raise LanewrightError("this holds more than the key", where=where, remedy="leave out any NAME= and quotes")
        if not _KEY.fullmatch(key):
            raise LanewrightError("a key must be ASCII with no spaces", where=where, remedy="give one key to a line")
    return tuple(keys.values())


def bind(host: str, port: int) -> socket.socket:
    """Bound but not yet listening, so that a port in use is found before any engine starts."""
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


def url_of(bound: socket.socket) -> str:
    host, port = bound.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def access_at(
    address: str, keys: tuple[str, ...], keyless: bool, hosts: Sequence[str], origins: Sequence[str]
) -> Access:
    loopback = ipaddress.ip_address(address).is_loopback
    if not (loopback or keys or keyless):
        raise LanewrightError(
            f"anyone who can reach {address} could use the lanes",
            remedy=f"set {KEY_VARIABLE} or --api-key-file; or, on a network that you trust, say --no-api-key",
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
    """As a Host header is compared."""
    if not (match := _HOST.fullmatch(host.lower())):
        remedy = "write one whole name, such as llm.example.com"
        raise LanewrightError(f"{host!r:.80} is not a host's name", where="--allow-host", remedy=remedy)
    return match[1].rstrip(".")
