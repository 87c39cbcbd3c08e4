"""Has a rate of faults risen since a change? These tests may be looked at after every request.

Each is a likelihood ratio, which by Ville's inequality reaches 1 / risk with a chance of at most `risk` while nothing
has changed. The earlier rate is not known exactly, so the ratio is averaged over what the earlier counts allow.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import msgspec
import numpy as np

Counts = dict[int, list[float]]  # the faults and the requests in each class of prompt length, shortest first

# A rate may wander up by this much, and its odds by this factor: a weak model's faults come in bursts.
TOLERANCE, ODDS_TOLERANCE = 0.015, 1.25
LEAST_FAULTS = 5

# A change breaks one of these shares of the requests that used to work, and each has this weight beforehand.
_BROKEN = np.array([[0.06], [0.2], [0.5], [0.95]])
_WEIGHTS = np.array([0.15, 0.6, 0.15, 0.1])
# Evenly spaced angles, so that summing over these rates applies Jeffreys' prior.
_RATES = np.sin((np.arange(200) + 0.5) * np.pi / 400) ** 2
_WANDERED = _RATES * ODDS_TOLERANCE / (1 + _RATES * (ODDS_TOLERANCE - 1))
_BLOCK, _BLOCKS = 25, 16  # harm may begin late, so a test starts at every block; the latest are kept
_FIRST_START = 0.8  # its share of the risk; later starts share the rest
_LEAST_EARLIER, _ENOUGH_EARLIER = 8, 60  # requests to compare a class with
_MOST_EARLIER = 500  # more would claim to know the rate better than it holds still
_UNEVENTFUL_REQUESTS = 200  # a revision that was in service is credited with these, without a crash


@dataclass(frozen=True)
class Rise:
    """A rate that is shown to have risen."""

    faults: int
    requests: int
    earlier_rate: float | None  # over the same mix of lengths; None if there was nothing like these requests


def remember(counts: Counts, length: int, is_fault: bool) -> None:
    """Count a request. Old ones fade, so that the counts describe the end of a revision's service."""
    faults, requests = counts.get(length, (0, 0))
    fading = 1 - 1 / _MOST_EARLIER if requests >= _MOST_EARLIER else 1
    counts[length] = [faults * fading + is_fault, requests * fading + 1]


class Tally(msgspec.Struct):
    """The latest requests since the change, and how many had one kind of fault."""

    blocks: list[Counts] = []
    requests: int = 0

    def add(self, length: int, is_fault: bool) -> None:
        if self.requests % _BLOCK == 0:
            self.blocks = [*self.blocks[1 - _BLOCKS :], {}]
        remember(self.blocks[-1], length, is_fault)
        self.requests += 1

    def rise(self, earlier: Counts, ceiling: float | None, risk: float) -> Rise | None:
        """Compare with the earlier requests of like length. Those with none are held to the `ceiling`, if any."""
        references = {length: _reference(earlier, length) for block in self.blocks for length in block}
        for share, counts in self._since_each_start():
            matched: Counts = {}
            unmatched: Counts = {}
            for length, count in counts.items():
                for reference, part in (references[length] or {0: 1}).items():
                    _add(matched if references[length] else unmatched, reference, [each * part for each in count])
            if rise := _above_earlier(matched, earlier, risk * share):
                return rise
            if unmatched and ceiling and (rise := _above_ceiling(unmatched[0], ceiling, risk * share)):
                return rise
        return None

    def _since_each_start(self) -> Iterator[tuple[float, Counts]]:
        """Yield each start's share of the risk, and the counts since then, latest first."""
        counts: Counts = {}
        for back, block in enumerate(reversed(self.blocks)):
            for length, count in block.items():
                _add(counts, length, count)
            start = (self.requests - 1) // _BLOCK - back
            yield (1 - _FIRST_START) / (start * (start + 1)) if start else _FIRST_START, counts


def _add(counts: Counts, length: int, count: list[float]) -> None:
    faults, requests = counts.get(length, (0, 0))
    counts[length] = [faults + count[0], requests + count[1]]


def _reference(earlier: Counts, length: int) -> dict[int, float]:
    """Choose the earlier classes to compare with, and their shares. A thin class is joined by its neighbours.

    Faults grow with length, so longer classes come first, and at most one shorter class is used.
    """
    pool: dict[int, float] = {}
    for each in sorted((each for each in earlier if each >= length - 1), key=lambda each: (each < length, each)):
        if sum(pool.values()) < _ENOUGH_EARLIER:
            pool[each] = earlier[each][1]
    total = sum(pool.values())
    return {each: requests / total for each, requests in pool.items()} if total >= _LEAST_EARLIER else {}


def _above_earlier(counts: Counts, earlier: Counts, risk: float) -> Rise | None:
    faults, requests = (round(sum(each[part] for each in counts.values())) for part in (0, 1))
    if faults < LEAST_FAULTS:
        return None
    shares = {length: count[1] / requests for length, count in counts.items()}
    rate = sum(share * earlier[length][0] / earlier[length][1] for length, share in shares.items())
    if not _may_be_above(faults, requests, rate + (1 - rate) * TOLERANCE, risk):
        return None
    worth = min(_MOST_EARLIER, 1 / sum(share**2 / earlier[length][1] for length, share in shares.items()))
    ratio = _log_ratio(faults, requests, _WANDERED, _log_likelihood(rate * worth, worth, _RATES))
    return Rise(faults, requests, rate) if ratio > -math.log(risk) else None


def _above_ceiling(count: list[float], ceiling: float, risk: float) -> Rise | None:
    faults, requests = count
    if faults < LEAST_FAULTS or not _may_be_above(faults, requests, ceiling, risk):
        return None
    ratio = _log_ratio(faults, requests, np.array([ceiling]), np.zeros(1))
    return Rise(int(faults), int(requests), None) if ratio > -math.log(risk) else None


def _may_be_above(faults: float, requests: float, rate: float, risk: float) -> bool:
    """Rule most counts out cheaply: the log of the likelihood ratio is at most their chi-squared."""
    return faults > rate * requests and (faults - rate * requests) ** 2 > -math.log(risk) * rate * (1 - rate) * requests


def _log_ratio(faults: float, requests: float, rates: np.ndarray, log_weights: np.ndarray) -> float:
    """How much likelier the counts are if the change broke some requests than if it broke none."""
    unchanged = log_weights + _log_likelihood(faults, requests, rates + (1 - rates) * TOLERANCE)
    broken = log_weights + _log_likelihood(faults, requests, rates + (1 - rates) * _BROKEN)
    return float(np.logaddexp.reduce(broken + np.log(_WEIGHTS)[:, None], axis=None) - np.logaddexp.reduce(unchanged))


def _log_likelihood(faults: float, requests: float, rates: np.ndarray) -> np.ndarray:
    return np.asarray(faults * np.log(rates) + (requests - faults) * np.log1p(-rates))


def crashes_more(crashes: int, requests: int, earlier_crashes: int, earlier_requests: int, risk: float) -> bool:
    """Return whether too many of all the crashes fell after the change, for its share of the requests.

    It is looked at after each crash, and the looks' risks add up to less than `risk`.
    """
    if crashes < 3:  # one request can cause two before it is quarantined
        return False
    after, total = requests + crashes, crashes + earlier_crashes
    share = after / (after + earlier_requests + earlier_crashes + _UNEVENTFUL_REQUESTS)
    if crashes <= share * total:
        return False

    def chance_of(count: int) -> float:
        ways = math.lgamma(total + 1) - math.lgamma(count + 1) - math.lgamma(total - count + 1)
        return math.exp(ways + count * math.log(share) + (total - count) * math.log1p(-share))

    return sum(map(chance_of, range(crashes, total + 1))) < 2 * risk / (crashes * (crashes - 1))
