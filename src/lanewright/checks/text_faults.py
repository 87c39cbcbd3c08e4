"""Signs in a reply's text that the engine, and not the model, is at fault."""

from __future__ import annotations

import re

_TAG = re.compile(
    r"<\|[\w/ -]{1,40}\|?>|<\uff5c[^>\n]{1,40}\uff5c>|</?(think|thinking|seed:think|tool_call|s|eos|bos|pad|unk)>"
    r"|<(start|end)_of_turn>|\[/?(INST|THINK|TOOL_CALLS|SYSTEM_PROMPT)\]|<</?SYS>>"
)
_LEAST_REPEATS, _LEAST_LETTERS = 3, 12
_ONE_CHARACTER = re.compile(r"(.)\1{7,}")


def leaked_tag(text: str) -> str | None:
    match = _TAG.search(text)
    return match[0] if match else None


def is_noise(text: str) -> bool:
    """Return whether this is what an engine writes once its numbers overflow, such as `!!!!` or `GGGGGGGG`."""
    return not any(map(str.isalnum, text)) or bool(_ONE_CHARACTER.fullmatch(text.strip()))


def repeats(text: str, longest: int = 200) -> str | None:
    """Return what the text ends by saying over and over, if that takes up at least half of it."""
    text = text[-4000:]
    for period in range(1, min(longest, len(text) // _LEAST_REPEATS) + 1):
        length = max(_LEAST_REPEATS * period, _LEAST_LETTERS, len(text) // 2)
        if length <= len(text) and text[-length:-period] == text[period - length :]:
            return text[-period:]
    return None
