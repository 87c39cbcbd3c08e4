"""How far apart two next-token distributions are, when an engine lists only the likeliest tokens of each."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

TOP_TOKENS = 20  # the most that vLLM gives by default

_LEAST = 1e-9  # stands for a probability that was rounded to nothing

Top = Mapping[str, float]  # probabilities, by a token's id or its text


@dataclass(frozen=True)
class ScoredToken:
    """One token of a given text, and what the model expected in its place."""

    id: int
    logprob: float | None  # None where the engine cannot tell it
    top: dict[str, float]  # by id


def top_token(top: Top) -> str:
    return max(top, key=top.__getitem__)


def distance(first: Top, second: Top) -> float:
    """Return the total variation distance, counting all the tokens that a side does not list as one."""
    listed = sum(abs(first.get(token, 0) - second.get(token, 0)) for token in first.keys() | second.keys())
    return min(1.0, (listed + abs(sum(first.values()) - sum(second.values()))) / 2)


def kl_divergence(baseline: Top, candidate: Top) -> float:
    """Estimate KL(baseline ‖ candidate) over the whole vocabulary, in nats.

    Counting the unlisted tokens as one would leave out their share of it, a quarter or so on a small model. They are
    taken to move among themselves as much as the listed ones do.
    """
    first, first_rest = _completed(baseline, candidate)
    second, second_rest = _completed(candidate, baseline)
    listed = sum(_term(first[token], second[token]) for token in first) + _term(first_rest, second_rest)
    moves = [math.log(candidate[t] / p) for t, p in baseline.items() if min(p, candidate.get(t, 0)) > _LEAST]
    if len(moves) < 2:
        return listed
    mean = sum(moves) / len(moves)
    variance = sum((move - mean) ** 2 for move in moves) / (len(moves) - 1)
    return listed + first_rest * variance / 2


def _completed(own: Top, other: Top) -> tuple[dict[str, float], float]:
    """Give each token that only the other side lists the nearest probability that it can have here; and the rest's."""
    rest, lowest = max(0.0, 1 - sum(own.values())), min(own.values())
    unlisted = {token: min(lowest, chance) for token, chance in other.items() if token not in own}
    wanted, others_rest = sum(unlisted.values()), max(0.0, 1 - sum(other.values()))
    scale = min(1.0, rest / (wanted + min(rest, others_rest) / 2)) if wanted else 1.0
    return {**own, **{token: chance * scale for token, chance in unlisted.items()}}, rest - wanted * scale


def _term(p: float, q: float) -> float:
    """With q - p added, which sums to nothing, no term is negative and rounding cannot pile up."""
    p, q = max(p, _LEAST), max(q, _LEAST)
    return max(0.0, p * math.log(p / q) + q - p)
