"""How far apart two next-token distributions are."""

from __future__ import annotations

from collections.abc import Mapping

TOP_TOKENS = 20  # the most that vLLM gives by default


def distance(first: Mapping[str, float], second: Mapping[str, float]) -> float:
    """Return the total variation distance, counting all the tokens that a side does not list as one."""
    listed = sum(abs(first.get(token, 0) - second.get(token, 0)) for token in first.keys() | second.keys())
    return min(1.0, (listed + abs(sum(first.values()) - sum(second.values()))) / 2)
