"""A request as some log or the gateway's recording kept it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class LoggedRequest:
    """One request, in the format of its own route."""

    where: str  # a file and line, or a place in a recording; never the user's text
    route: str  # such as /v1/chat/completions or /v1/messages
    body: dict[str, Any]
    arrived: float | None = None  # in seconds; only the gaps between requests matter
    expected: Any = None  # the right answer, if the file gives one
    timing_only: bool = False  # the text is made up to a trace's lengths, so the reply means nothing
