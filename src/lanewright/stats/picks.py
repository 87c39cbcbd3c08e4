"""How a sampler picked its tokens, set against the model's own probabilities at the same positions.

Each pick is compared with the distribution that it was drawn from, so it matters little which text was written, and a
hundred tokens are enough to tell a sound sampler from a ruinous one.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lanewright.stats.intervals import Interval

_PLAUSIBLE = math.log(0.05)  # of the likeliest token's probability: what llama.cpp's default min-p keeps
_SAME_TOKEN = 1e-3
_SHARPNESSES = np.concatenate([np.linspace(-1, 2, 121), np.linspace(2.25, 10, 32)])
_LEAST_SPREAD = 0.5  # nats; a short run of sure tokens says little about the next ones


class Pick(NamedTuple):
    """One sampled token."""

    surprise: float  # its negative log-probability, less the distribution's entropy
    rivals: Sequence[float]  # log-probabilities of the plausible tokens, its own first; empty if it was none of them


def pick_of(logprob: float, likeliest: Sequence[float]) -> Pick | None:
    """Describe a pick, given the probabilities of the likeliest tokens. None if they are no distribution.

    A token beyond the list counts as the last one on it. Some llama.cpp builds report it as certain.
    """
    if not (math.isfinite(logprob) and all(map(math.isfinite, likeliest)) and 0.01 < sum(likeliest) < 1.01):
        return None
    logs = sorted((math.log(chance) for chance in likeliest if chance > 0), reverse=True)
    if len(logs) < 2:
        return None
    place = next((at for at, each in enumerate(logs) if abs(each - logprob) < _SAME_TOKEN), None)
    entropy = -sum(math.exp(each) * each for each in logs) - max(0, 1 - sum(likeliest)) * logs[-1]
    own = logs[place] if place is not None else logs[-1] if logprob > logs[0] else max(logprob, logs[-1])
    plausible = [round(each, 3) for each in logs if each >= logs[0] + _PLAUSIBLE]
    is_contested = place is not None and place < len(plausible) and len(plausible) > 1
    return Pick(round(-own - entropy, 3), [plausible.pop(place or 0), *plausible] if is_contested else [])


def surprise(picks: Sequence[Pick], sigmas: float) -> Interval:
    """Return the mean surprise in nats a token: 0 for the model's own distribution, and below for a sharper one."""
    values = np.array([pick.surprise for pick in picks])
    reach = sigmas * max(float(values.std()), _LEAST_SPREAD) / math.sqrt(len(values))
    return Interval(float(values.mean()), float(values.mean()) - reach, float(values.mean()) + reach)


def flatness(picks: Sequence[Pick], sigmas: float) -> Interval:
    """Return 1 - 1 / temperature, by the likelihood of the picks among their plausible rivals.

    Top-k, top-p and min-p leave the odds between the tokens that they keep as they were, so this sees through them.
    """
    likelihood = np.zeros_like(_SHARPNESSES)
    for count in {len(pick.rivals) for pick in picks} - {0}:
        scaled = np.multiply.outer(_SHARPNESSES, [pick.rivals for pick in picks if len(pick.rivals) == count])
        likelihood += (scaled[..., 0] - np.log(np.exp(scaled).sum(axis=2))).sum(axis=1)
    kept = _SHARPNESSES[likelihood >= likelihood.max() - sigmas**2 / 2]
    return Interval(1 - float(_SHARPNESSES[likelihood.argmax()]), 1 - float(kept[-1]), 1 - float(kept[0]))


def share(count: int, total: int, sigmas: float) -> Interval:
    """Return Wilson's interval."""
    middle = (count + sigmas**2 / 2) / (total + sigmas**2)
    reach = sigmas * math.sqrt(count * (total - count) / max(total, 1) + sigmas**2 / 4) / (total + sigmas**2)
    return Interval(count / max(total, 1), middle - reach, middle + reach)
