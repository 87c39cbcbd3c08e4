"""What the gateway tells those who listen to a lane's traffic. Nothing here may wait, or raise."""

from __future__ import annotations

import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Protocol

MAX_KEPT_REPLY_BYTES = 4 << 20  # some 15,000 streamed tokens


class Recorder(Protocol):
    def add(self, lane: str, route: str, body: bytes, secrets: Iterable[str] = ()) -> None: ...


@dataclass(slots=True)
class Observation:
    """One request to an engine, and its reply as it comes."""

    path: str
    body: bytes
    revision: int
    beside: int  # other requests that the engine had when it was given this one
    sent: float = field(default_factory=time.monotonic)
    first_output: float | None = None
    ended: float = 0
    status: int = 0
    is_stream: bool = False
    is_broken: bool = False  # the engine failed, at once or in mid-reply
    chunks: list[bytes] = field(default_factory=list)
    size: int = 0

    def add(self, chunk: bytes) -> None:
        if self.first_output is None and not chunk.startswith(b":"):  # a comment only keeps the stream alive
            self.first_output = time.monotonic()
        self.size += len(chunk)
        if self.is_whole:
            self.chunks.append(chunk)
        else:
            self.chunks.clear()

    @property
    def is_whole(self) -> bool:
        return self.size <= MAX_KEPT_REPLY_BYTES


class Observer(Protocol):
    def wants(self, path: str) -> bool:
        """Decide whether to see a request. If so, `observe` is called once, however it ends."""

    def observe(self, observation: Observation) -> None: ...
