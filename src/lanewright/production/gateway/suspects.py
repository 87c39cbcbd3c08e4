"""Quarantine a request that kills or freezes engine after engine.

One death proves nothing, since most requests in flight are bystanders. A suspect that is sent again is therefore tried
apart from the other suspects. A whole reply clears it, and a second death puts it in quarantine for a while. If it had
been running well until a later request came, it takes a third.
"""

from __future__ import annotations

import hashlib
import math
import time
from dataclasses import dataclass, field

from lanewright.production.gateway.refusal import RefusalError

FIRST_QUARANTINE = 600.0  # seconds; doubled by each further death, which is what a client that never gives up can cause
_LONGEST_QUARANTINE = 86_400
# A client may give up on the request that froze its engine some time before the freeze is certain.
_RECENT_SECONDS = 60
_MOST_REMEMBERED = 10_000


def request_key(path: str, body: bytes) -> bytes:
    """Identify a request by its bytes, which a retry repeats. The text itself is never kept."""
    digest = hashlib.sha256(path.encode())
    digest.update(body)
    return digest.digest()


@dataclass(frozen=True)
class Casualty:
    """A request that got no whole reply."""

    ended: float
    overtaken: bool  # it was well under way when the engine got a later request, which is the likelier culprit


@dataclass(eq=False)
class Casualties:
    """The requests that one engine did not finish."""

    requests: dict[bytes, Casualty] = field(default_factory=dict)  # in the order in which they ended
    engine_died: bool = False

    def any_since(self, moment: float) -> bool:
        return bool(self.requests) and next(reversed(self.requests.values())).ended >= moment

    def recent(self) -> list[bytes]:
        since = time.monotonic() - _RECENT_SECONDS
        return [key for key, casualty in self.requests.items() if casualty.ended >= since]


@dataclass
class _Suspect:
    deaths: int = 0
    last_death: Casualties | None = None
    refused_until: float = 0


class Suspects:
    """The requests that one lane's engines had when they died."""

    def __init__(self) -> None:
        self._known: dict[bytes, _Suspect] = {}

    def __bool__(self) -> bool:
        return bool(self._known)

    def __contains__(self, key: bytes | None) -> bool:
        return key in self._known

    def refuse_if_quarantined(self, key: bytes, lane: str) -> None:
        suspect = self._known.get(key)
        if suspect and (seconds := suspect.refused_until - time.monotonic()) > 0:
            what = f"the engine of {lane} died or froze {suspect.deaths} times while it had this very request"
            remedy = f"change the request, or send it again in {math.ceil(seconds / 60)} min"
            raise RefusalError(400, "request_quarantined", f"{what}; {remedy}")

    def finished(self, key: bytes) -> None:
        self._known.pop(key, None)

    def unfinished(self, key: bytes, casualties: Casualties, *, overtaken: bool = False) -> None:
        """Note a request that got no whole reply. Its engine's death may be noticed before this or after it."""
        requests = casualties.requests
        requests.pop(key, None)
        requests[key] = Casualty(time.monotonic(), overtaken)
        if len(requests) > _MOST_REMEMBERED:
            del requests[next(iter(requests))]
        if casualties.engine_died:
            self._blame(key, casualties)

    def engine_died(self, casualties: Casualties) -> None:
        casualties.engine_died = True
        for key in casualties.recent():
            self._blame(key, casualties)

    def clear(self) -> None:
        self._known.clear()

    def _blame(self, key: bytes, casualties: Casualties) -> None:
        suspect = self._known.setdefault(key, _Suspect())
        if suspect.last_death is casualties:  # one engine had several copies of it
            return
        suspect.deaths, suspect.last_death = suspect.deaths + 1, casualties
        if suspect.deaths >= (3 if casualties.requests[key].overtaken else 2):
            seconds = min(FIRST_QUARANTINE * 2 ** min(suspect.deaths - 2, 30), _LONGEST_QUARANTINE)
            suspect.refused_until = time.monotonic() + seconds
        if len(self._known) > _MOST_REMEMBERED:
            del self._known[next(iter(self._known))]
