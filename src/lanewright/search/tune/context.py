"""Search for the longest context. Settings that save memory gain nothing alone, so they are added where it runs out."""

from __future__ import annotations

from collections.abc import Iterator

from lanewright.compare.tuning import TuneTrial
from lanewright.search.tune.search import Search
from lanewright.search.tune.space import LANE, OWN, Config

CONTEXT = "max_context"


class ContextSearch(Search):
    """Try the longest context first, then bisect, and at last take back each saving that the winner does not need."""

    def next_trial(self) -> Config | None:
        best = self.finalist() or LANE
        low, high = self._rung(best), len(self._rungs)
        while low + 1 < high:
            rung = high - 1 if high == len(self._rungs) else (low + high) // 2
            if config := self._next_way_to(rung):
                return config
            high = rung
        savings = (each for each in self.space.settings if each.name != CONTEXT and each.option_in(best))
        plainer = (self.space.moved(best, setting, OWN) for setting in savings)
        return next((each for each in plainer if each not in self.tried and not self.is_ruled_out(each)), None)

    def cost(self, config: Config) -> float:
        changes = len(config) + len(self.space.trades_in(config))
        return -self._rung(config) + changes / (1 + 2 * len(self.space.settings))

    def beats_the_lane(self, config: Config) -> bool:
        return self._rung(config) > 0

    def outdoes(self, config: Config, other: Config) -> bool:
        return self._rung(config) > self._rung(other)

    def bar(self) -> float:
        return float("inf")  # speed only has to keep the limits, so no trial is dropped for another's being faster

    def rules_out(self, failure: TuneTrial, config: Config) -> bool:
        failed = frozenset(failure.set)
        if savings := frozenset(failure.blamed) - set(self._rungs):
            return savings <= config
        if self._rung(config) < self._rung(failed) or not failed:
            return False
        ours, theirs = (each - set(self._rungs) for each in (config, failed))
        # Short of memory, so is one that saves less. An engine that caps the context does so whatever is saved.
        return ours <= theirs if failure.out_of_memory else bool(failure.blamed) or ours >= theirs

    @property
    def _rungs(self) -> tuple[str, ...]:
        return next((each.options for each in self.space.settings if each.name == CONTEXT), (OWN,))

    def _rung(self, config: Config) -> int:
        return next((at for at, option in enumerate(self._rungs) if option in config), 0)

    def _next_way_to(self, rung: int) -> Config | None:
        ways = (savings | {self._rungs[rung]} for savings in self._savings())
        return next((each for each in ways if each not in self.tried and not self.is_ruled_out(each)), None)

    def _savings(self) -> Iterator[Config]:
        """Yield none, then those that trade nothing, and then more and more trades."""
        blamed = frozenset(change for each in self.failures for change in each.blamed)
        config = self.space.usual(without=blamed)
        yield from (LANE, config)
        # The user's own offers stand first in the space. Another model is the larger step, so it comes last here.
        for setting in reversed(self.space.settings):
            if setting.name != CONTEXT and (setting.trades or not setting.ordered) and not setting.usual:
                for option in setting.options[setting.options.index(OWN) + 1 :]:
                    if option not in blamed:
                        yield (config := self.space.moved(config, setting, option))
