"""What a rule can tell apart, given a lane's own noise: by resampling that noise, with a loss laid over it."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from lanewright.stats.rules import Rule, judge

Values = NDArray[np.float64]
Worsen = Callable[[Values, float, np.random.Generator], Values]

_DRAWS = 40
_POWER = 0.9
_STEPS = 9


def slower(log_ratios: Values, loss: float, _: np.random.Generator) -> Values:
    return log_ratios + float(np.log1p(loss))


def farther(distances: Values, loss: float, random: np.random.Generator) -> Values:
    """Raise the mean distance to `loss`. A few positions carry most of a real change's distance."""
    return np.minimum(1, distances + random.exponential(max(0, loss - distances.mean()), len(distances)))


def forgetful(drops: Values, loss: float, random: np.random.Generator) -> Values:
    return np.where(random.random(len(drops)) < loss, 1, drops)


def centred(losses: Sequence[float]) -> list[float]:
    """Mirror the losses about zero, since differences between equal sides are as likely either way."""
    return [*losses, *(-loss for loss in losses)]


def _draws(noise: Sequence[float], samples: int) -> Values:
    return np.random.default_rng(0).choice(np.asarray(noise, dtype=float), (_DRAWS, samples))


def tightest_margin(rule: Rule, noise: Sequence[float], samples: int) -> float:
    """Return the margin that a side with only this noise keeps nine times in ten, after so many samples."""
    highs = [rule.interval(list(draw), 0).high for draw in _draws(noise, samples)]
    return float(np.quantile(highs, _POWER, method="higher"))


def smallest_caught(
    rule: Rule, noise: Sequence[float], samples: int, margin: float, worsen: Worsen, most: float
) -> float | None:
    """Return the least loss that fails nine times in ten with so many samples, or None if `most` does not."""
    draws = _draws(noise, samples)

    def caught(loss: float) -> bool:
        random = np.random.default_rng(1)
        verdicts = [judge(rule.interval(list(worsen(draw, loss, random)), margin), margin) for draw in draws]
        return verdicts.count("fail") >= _POWER * _DRAWS

    missed, seen = margin, most
    if most <= margin or not caught(most):
        return None
    for _ in range(_STEPS):
        middle = (missed * seen) ** 0.5
        missed, seen = (missed, middle) if caught(middle) else (middle, seen)
    return seen
