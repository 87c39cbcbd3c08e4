"""Tell a configuration's speed from the machine's. No I/O.

A trial's log time is its configuration's level, plus a random walk that is the machine, plus the noise of one boot.
Configurations that were timed more than once pin the walk down, and least squares gives the rest.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from lanewright.compare.tuning import TuneTrial
from lanewright.search.tune.space import Config
from lanewright.stats.timing import DRIFT

# Standard deviations to start from. They are scaled by how well the repeated trials agree.
_BOOT, _STEP = 0.02, 0.015
_STEP_SECONDS = 300  # a longer gap, as when a search is carried on another day, counts as several steps


class Levels:
    """Each timed configuration's log time, as if the machine had kept the speed that it began with."""

    def __init__(self, trials: Sequence[TuneTrial]) -> None:
        timed = [(frozenset(each.set), each.speeds.seconds, each.at) for each in trials if each.speeds]
        configs, seconds, times = zip(*timed, strict=True)
        self._place = {config: at for at, config in enumerate(dict.fromkeys(configs))}
        design, logs = np.eye(len(self._place))[[self._place[config] for config in configs]], np.log(seconds)
        steps = np.minimum(DRIFT**2, _STEP**2 * np.maximum(1, np.diff(times) / _STEP_SECONDS))
        walked = np.concatenate([[0], np.cumsum(steps)])
        walk = np.minimum.outer(walked, walked)
        weights = np.linalg.inv(walk + _BOOT**2 * np.eye(len(logs)))
        covariance = np.linalg.inv(design.T @ weights @ design)
        self._levels = covariance @ design.T @ weights @ logs
        residuals = logs - design @ self._levels
        self._covariance = covariance * (1 + residuals @ weights @ residuals) / (1 + len(logs) - len(self._place))
        self.machine_now = math.exp((walk @ weights @ residuals)[-1])  # above 1 if it has slowed down

    def __contains__(self, config: Config) -> bool:
        return config in self._place

    def __getitem__(self, config: Config) -> float:
        return float(self._levels[self._place[config]])

    def doubt(self, first: Config, second: Config) -> float:
        """Return the standard error of the difference between two levels."""
        a, b, covariance = self._place[first], self._place[second], self._covariance
        return math.sqrt(max(0, covariance[a, a] + covariance[b, b] - 2 * covariance[a, b]))
