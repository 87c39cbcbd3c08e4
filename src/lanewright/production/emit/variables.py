"""Put variables where an emitted command has masked secrets. Used as it is, the mask would be the working key."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

from lanewright.redact import MASK


def with_variables(
    words: Sequence[str], reference: str, quote: Callable[[str], str] = str
) -> tuple[list[str], list[str]]:
    """The words, with `reference % NAME` for each secret, and those names. A name comes from its flag or variable."""
    result, flag = [], "SECRET"
    names: list[str] = []
    for word in words:
        if match := re.match(r"--?([A-Za-z][\w-]*)", word, re.ASCII):
            flag = match[1].upper().replace("-", "_")
        if match := re.match(r"(?:--env=|-e=?)?([A-Za-z_]\w*)=", word, re.ASCII):
            flag = match[1]
        head, *rest = word.split(MASK)
        text = quote(head) if head or not rest else ""
        for piece in rest:
            names.append(f"{flag}_{len(names) + 1}" if flag in names else flag)
            text += reference % names[-1] + (piece and quote(piece))
        result.append(text)
    return result, names
