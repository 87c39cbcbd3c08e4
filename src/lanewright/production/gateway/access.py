"""Check the API key, and the Host and Origin headers that keep other people's web pages out."""

from __future__ import annotations

import hmac
import ipaddress
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from lanewright.production.gateway.refusal import RefusalError


class ChangingKeys(ABC):
    """Keys that are looked up for each request."""

    @abstractmethod
    def __iter__(self) -> Iterator[str]: ...

    def __bool__(self) -> bool:
        """Require a key even while there is none, so that losing them all lets nobody in."""
        return True


Keys = tuple[str, ...] | ChangingKeys


@dataclass(frozen=True)
class Access:
    """The keys, host names and origins that a site accepts."""

    keys: Keys = field(default=(), repr=False)
    hosts: frozenset[str] | None = frozenset()  # names besides addresses and localhost; None lets any through
    origins: frozenset[str] = frozenset()

    def check_site(self, headers: Mapping[str, str]) -> None:
        host, origin = headers.get("Host", ""), headers.get("Origin")
        if self.hosts is not None and (name := _dns_name(host)) and name not in self.hosts:
            what = f"this gateway does not answer to the name {name[:100]!r}; start it with --allow-host"
            raise RefusalError(403, "host_not_allowed", what)
        if origin is not None and origin not in self.origins and origin.partition("://")[2] != (host or None):
            what = f"pages from {origin[:100]!r} may not use this gateway; start it with --allow-origin"
            raise RefusalError(403, "origin_not_allowed", what)

    def admits(self, headers: Mapping[str, str]) -> bool:
        if not self.keys:
            return True
        scheme, _, bearer = headers.get("Authorization", "").partition(" ")
        offered = (bearer.strip() if scheme.lower() == "bearer" else "", headers.get("X-Api-Key", ""))
        return any(given.isascii() and hmac.compare_digest(given, key) for key in self.keys for given in offered)


@lru_cache(maxsize=64)
def _dns_name(host: str) -> str | None:
    """Return the name in a Host header, if it is one that a stranger's DNS could point at this machine."""
    name = (host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]).lower().rstrip(".")
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return None if name == "localhost" else name
    return None
