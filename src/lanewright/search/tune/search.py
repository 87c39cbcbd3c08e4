"""Choose the next configuration to boot. No I/O: the choice follows from the trials so far, so a search can resume."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import median

from lanewright.compare.tuning import Speeds, TuneTrial
from lanewright.search.tune.drift import Levels
from lanewright.search.tune.goal import Goal
from lanewright.search.tune.space import LANE, OWN, Config, Setting, Space

LEAST_GAIN = 0.05  # no canary could confirm less, since it allows for the difference between two boots
_WORTH_A_CHANGE = 0.03  # what each change must gain to be kept; a trade must gain twice that
_BREACH_WEIGHT = 10  # so that a configuration which is nearer to keeping the limits leads one that is only faster
_ANCHOR_EVERY = 6  # trials, after which the leader is timed again to see whether the machine has drifted
_MUCH = math.log(1.25)


class Search:
    """What the trials so far have shown. A subclass says what to try next, and which configuration leads."""

    def __init__(self, space: Space, goal: Goal, slowdown: float, trials: Sequence[TuneTrial]) -> None:
        self.space, self.goal, self._slowdown = space, goal, slowdown
        self.trials = [each for each in trials if each.outcome != "unfinished"]
        self.searched = [each for each in self.trials if each.stage == "search"]
        self.failures = [each for each in self.trials if each.outcome in ("refused", "ruled_out")]
        self.tried = Counter(frozenset(each.set) for each in self.searched)
        self.levels = Levels(self.searched)

    def next_trial(self) -> Config | None:
        raise NotImplementedError

    def cost(self, config: Config) -> float:
        """Return what the search minimises, for a configuration that was timed."""
        raise NotImplementedError

    def beats_the_lane(self, config: Config) -> bool:
        raise NotImplementedError

    def outdoes(self, config: Config, other: Config) -> bool:
        """Return whether it is better for the goal, whatever else is wrong with it."""
        return config in self.levels and self.levels[config] < self.levels[other]

    def rules_out(self, failure: TuneTrial, config: Config) -> bool:
        """Return whether a failure shows that this configuration would fail too."""
        failed = frozenset(failure.set)
        if failure.out_of_memory and self.space.trades_in(failed) != self.space.trades_in(config):
            return False  # a smaller cache or model may make room
        return bool(failure.blamed or failed) and frozenset(failure.blamed or failed) <= config

    def is_ruled_out(self, config: Config) -> bool:
        return any(self.rules_out(failure, config) for failure in self.failures)

    def ranked(self) -> list[Config]:
        return sorted(
            (each for each in self.tried if each in self.levels and not self.is_ruled_out(each)), key=self.cost
        )

    def leader(self) -> Config:
        return self.ranked()[0]

    def finalist(self) -> Config | None:
        """Return the configuration that is most worth a canary, if any is."""
        within_limits = (each for each in self.ranked() if not self.breaches(each))
        best = next(within_limits, LANE)
        return best if best and (self.beats_the_lane(best) or self.breaches(LANE)) else None

    def speedup(self, config: Config) -> float | None:
        return math.exp(self.levels[LANE] - self.levels[config]) if config in self.levels else None

    def bar(self) -> float:
        """Return the seconds that the leader would take now."""
        return math.exp(self.levels[self.leader()]) * self.levels.machine_now

    def breaches(self, config: Config) -> dict[str, float]:
        """Describe the user's limits and the gate's margins that a configuration breaks, each with its factor."""
        own, lane = self._speeds(config), self._speeds(LANE)
        found = self.goal.breaches(own)
        if self.goal.name == "throughput":  # the margins are for one request at a time, which its trials never send
            return found
        # Whatever noise could explain is left for the canary to judge.
        most = (1 + self._slowdown) * math.exp(2 * self.levels.doubt(config, LANE))
        for part, name in (("prefill", "prefill"), ("decode", "tpot"), ("a turn", "seconds")):
            after, before = getattr(own, name), getattr(lane, name)
            if after and before and (ratio := after / before) > most:
                found[f"{part} takes {ratio - 1:.0%} longer, and gate.slowdown allows {self._slowdown:.0%}"] = (
                    ratio / most
                )
        return found

    def penalty(self, config: Config) -> float:
        return _BREACH_WEIGHT * sum(map(math.log, self.breaches(config).values()))

    def _speeds(self, config: Config) -> Speeds:
        """Return a configuration's times, with the machine's drift taken out of each."""
        seconds = math.exp(self.levels[config])
        timed = [each.speeds for each in self.searched if each.speeds and frozenset(each.set) == config]

        def part(name: str) -> float | None:
            shares = [value / each.seconds for each in timed if (value := getattr(each, name))]
            return seconds * median(shares) if shares else None

        return Speeds(seconds=seconds, ttft=part("ttft"), tpot=part("tpot"), prefill=part("prefill"))


class SpeedSearch(Search):
    """Jump to the usual values, and then change one setting of the leader at a time, back to the lane's too.

    What a change did beside other settings is taken to hold beside the leader's, so most are tried only once.
    """

    def next_trial(self) -> Config | None:
        leader = self.leader()
        usual = self.space.usual(without=frozenset(change for each in self.failures for change in each.blamed))
        if leader == LANE and len(usual) > 1 and self._is_open(usual):
            return usual
        booted = [frozenset(each.set) for each in self.searched if each.speeds]
        move = next(
            (each for each in self._moves(leader) if self._is_open(each) and self._may_help(leader, each)), None
        )
        if move is None:
            return self._close_call(leader)
        return move if leader in booted[-_ANCHOR_EVERY:] else leader

    def cost(self, config: Config) -> float:
        return self.levels[config] + self._price(config) + self.penalty(config)

    def rules_out(self, failure: TuneTrial, config: Config) -> bool:
        """Canaries are few, so one that fails without naming a change is held against all the riskiest ones."""
        if failure.stage == "confirmation" and not failure.blamed:
            changed = [each for each in self.space.settings if each.option_in(frozenset(failure.set))]
            if suspects := [each for each in changed if each.trades] or [each for each in changed if not each.usual]:
                return any(each.option_in(config) for each in suspects)
        return super().rules_out(failure, config)

    def beats_the_lane(self, config: Config) -> bool:
        return self.levels[LANE] - self.levels[config] > LEAST_GAIN

    def _price(self, config: Config) -> float:
        """An unusual value costs a little more, or the search would wander wherever the values make no difference."""
        unusual = sum(each.option_in(config) not in (OWN, each.usual) for each in self.space.settings if each.usual)
        return _WORTH_A_CHANGE * (len(config) + len(self.space.trades_in(config)) + unusual / 2)

    def _is_open(self, config: Config) -> bool:
        return config not in self.tried and not self.is_ruled_out(config)

    def _moves(self, leader: Config) -> Iterator[Config]:
        """Yield new values first, and then the leader with each of its changes taken back."""
        for setting in self.space.settings:
            if not setting.is_part or self.space.has_needs_met(setting, leader):
                options = _neighbours(setting, setting.option_in(leader))
                yield from (self.space.moved(leader, setting, option) for option in options if option)
        yield from (self.space.moved(leader, setting, OWN) for setting in self.space.settings)

    def _may_help(self, leader: Config, move: Config) -> bool:
        """Judge by the last two trials that differ in just this way. With none, only a boot can tell."""
        removed, added = leader - move, move - leader
        for before in reversed(self.tried):
            after = (before - removed) | added
            if removed <= before and not added & before and before in self.levels and after in self.levels:
                loss = self.cost(after) - self.cost(before)
                # Beside a setting that took most of the time, a smaller gain would not have shown.
                was_hidden = self.levels[before] - self.levels[leader] > _MUCH and loss < _MUCH / 2
                return loss < 0 or was_hidden
        return True

    def _close_call(self, leader: Config) -> Config | None:
        """Time again a rival that chance may have put behind the leader, or a leader that chance may have made."""
        if self.tried.total() - len(self.tried) > len(self.tried) // 5:
            return None
        for rival in self.ranked()[1:]:
            # Only a simpler rival, or one that may be clearly faster, is worth a boot.
            stake = 0 if rival < leader else _WORTH_A_CHANGE
            gap = self.levels[rival] + self._price(rival) - self.levels[leader] - self._price(leader)
            timed_once = [each for each in (rival, leader) if self.tried[each] == 1]
            if timed_once and gap + stake < self.levels.doubt(leader, rival):
                return timed_once[0]
        return None


def _neighbours(setting: Setting, option: str) -> Sequence[str]:
    """Along ordered values the search never steps over one, so it stops at the first that fails or is slower."""
    if not setting.ordered:
        return setting.options
    at = setting.options.index(option)
    return [
        *([setting.usual] if option == OWN else []),
        *setting.options[at + 1 : at + 2],
        *setting.options[max(0, at - 1) : at],
    ]
