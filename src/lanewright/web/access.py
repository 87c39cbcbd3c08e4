"""Decide who may use the Observatory. It shows all that the home holds, so an inference key never opens it."""

from __future__ import annotations

import asyncio
import ipaddress
import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from aiohttp import web

from lanewright import paths
from lanewright.production import home
from lanewright.production.gateway.access import Access, ChangingKeys
from lanewright.production.gateway.app import Gateway
from lanewright.production.gateway.site import Site

_KEY_FILE = "observatory-key"
_PROXY_HEADERS = ("Forwarded", "Via", "X-Forwarded-For", "X-Forwarded-Host", "X-Real-IP")
_ESTABLISHED = "01"


class StoredKey(ChangingKeys):
    """The home's Observatory key. There is none until its owner first asks for it, or after its file is deleted."""

    def __iter__(self) -> Iterator[str]:
        with suppress(OSError, UnicodeError):
            yield from (paths.home() / home.FOLDER / _KEY_FILE).read_text(encoding="ascii").split()[:1]


def observatory_key() -> str:
    """Return the home's Observatory key, making one if there is none."""
    file = home.folder() / _KEY_FILE
    if (key := next(iter(StoredKey()), None)) is None:
        key = secrets.token_urlsafe(32)
        file.unlink(missing_ok=True)
        file.touch(0o600)
        file.write_text(f"{key}\n", encoding="ascii")
    return key


class ObservatoryAccess:
    """Admits a request that has the Observatory's key, or that its owner makes directly on this machine."""

    def __init__(self, site: Site, keyed: bool) -> None:
        """`keyed` says that the site was given a key, in which case its owner needs one too."""
        self._site, self._keyed = site, keyed
        self._stored = Access(StoredKey())

    async def admits(self, request: web.Request) -> bool:
        is_open_to_all = not (isinstance(self._site, Gateway) or self._site.access.keys)
        return is_open_to_all or await self.administers(request)

    async def administers(self, request: web.Request) -> bool:
        """Return whether the caller may change production. An Observatory that is open to all does not give that."""
        access = self._site.access
        if self._stored.admits(request.headers):
            return True
        if not isinstance(self._site, Gateway) and access.keys and access.admits(request.headers):
            return True
        if not self._is_direct(request) or request.transport is None:
            return False
        client, server = (request.transport.get_extra_info(end) for end in ("peername", "sockname"))
        return await asyncio.to_thread(_user_of_connection, client, server) == os.geteuid()

    def _is_direct(self, request: web.Request) -> bool:
        """Return whether nothing suggests a proxy, which would connect as the owner on behalf of others."""
        access = self._site.access
        is_shared = self._keyed or access.hosts or access.origins or not self._site.on_loopback
        return not (is_shared or any(name in request.headers for name in _PROXY_HEADERS))


def _user_of_connection(client: tuple[Any, ...], server: tuple[Any, ...]) -> int | None:
    """Return the user who holds the client's end of a local TCP connection, where Linux tells."""
    ends = [_as_in_proc(*client[:2]), _as_in_proc(*server[:2])]
    with suppress(OSError), Path("/proc/net/tcp6" if ":" in client[0] else "/proc/net/tcp").open() as table:
        for row in map(str.split, table):
            # A socket that its process has closed has no inode, and may be listed as root's.
            if row[1:4] == [*ends, _ESTABLISHED] and row[9] != "0":
                return int(row[7])
    return None


def _as_in_proc(host: str, port: int) -> str:
    packed = ipaddress.ip_address(host).packed
    words = (int.from_bytes(packed[start : start + 4], sys.byteorder) for start in range(0, len(packed), 4))
    return "".join(f"{word:08X}" for word in words) + f":{port:04X}"
