"""Share the time between trials and confirmations, and say what they came to. It boots nothing itself."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from lanewright.compare.tuning import Rejected, TuneTrial, Tuning
from lanewright.search.tune.context import ContextSearch
from lanewright.search.tune.goal import Goal
from lanewright.search.tune.search import LEAST_GAIN, Search, SpeedSearch
from lanewright.search.tune.space import LANE, Space
from lanewright.stats.rules import Verdict

MOST_CONFIRMATIONS = 3  # each is one more chance of a false gain
AS_GOOD = "your settings are already as good as I can find"


class Lab(Protocol):
    """Where configurations are tried."""

    def trial(self, changes: list[str], seconds: float, bar: float, *, priced: bool) -> TuneTrial: ...

    def confirm(self, changes: list[str], seconds: float, *, must_be_faster: bool) -> TuneTrial: ...


@dataclass(frozen=True)
class Budget:
    """The time that a search has, in seconds."""

    left: Callable[[], float]
    boot: float = 0
    canary: float = 0  # kept back once there is something to confirm


@dataclass
class Tuner:
    """One search. Its `trials` start with the lane's own, and with those of any search that it carries on."""

    space: Space
    goal: Goal
    slowdown: float  # the gate's
    trials: list[TuneTrial]

    def search(self) -> Search:
        kind = ContextSearch if self.goal.name == "context" else SpeedSearch
        return kind(self.space, self.goal, self.slowdown, self.trials)

    def run(self, lab: Lab, budget: Budget, after_each: Callable[[], object] = lambda: None) -> None:
        """Search, and confirm the best. If that is refused, the search goes on from what the refusal shows."""
        had_time = True
        while True:
            search = self.search()
            config, finalist = search.next_trial(), self._unconfirmed(search)
            room = budget.left() - (budget.canary if finalist else 0)
            if config is not None and had_time and room > 2 * budget.boot:
                trades = self.space.trades_in(config)
                known = [frozenset(each.set) for each in search.searched if each.kl is not None]
                priced = bool(trades) and trades not in map(self.space.trades_in, known)
                trial = lab.trial(self.space.listed(config), room, search.bar(), priced=priced)
                had_time = trial.outcome != "unfinished"
            elif finalist and budget.left() > 2 * budget.boot:
                trial = lab.confirm(finalist, budget.left(), must_be_faster=not search.breaches(LANE))
            else:
                return
            self.trials.append(trial)
            after_each()
            if trial.stage == "confirmation" and (trial.outcome != "refused" or self._is_spent()):
                return

    def record(self) -> Tuning:
        search, winner = self.search(), self._winner()
        best = search.finalist() or LANE
        trials = [each.model_copy(update={"speedup": _speedup(each, search)}) for each in self.trials]
        is_searched = self._is_spent() or search.next_trial() is None
        return Tuning(
            goal=self.goal.name,
            run=winner.run if winner else None,
            set=winner.set if winner else [],
            gain=winner.gain if winner else None,
            best=self.space.listed(best),
            best_speedup=search.speedup(best),
            trials=trials,
            rejected=self._rejected(search, trials),
            boots=boots_of(trials),
            complete=is_searched and not self._unconfirmed(search),
        )

    def conclusion(self) -> tuple[Verdict, str]:
        """Return the verdict, with a summary where there is no gain to speak for it."""
        search, record = self.search(), self.record()
        if record.run:
            return "pass", ""
        if not record.complete:
            what = "the best so far was confirmed" if record.best else "anything better was found"
            return "inconclusive", f"the time limit came before {what}"
        if any(each.undecided for each in self.trials):
            return "inconclusive", "better settings were found, but their canary could not decide"
        if breaches := search.breaches(LANE):
            return "fail", f"no settings were confirmed to keep your limits; as the lane is, {'; '.join(breaches)}"
        return "measured", AS_GOOD

    def _winner(self) -> TuneTrial | None:
        confirmed = [each for each in self.trials if each.outcome == "confirmed" and each.gain]
        return max(confirmed, key=lambda each: each.gain.ratio if each.gain else 0, default=None)

    def _is_spent(self) -> bool:
        refusals = (each.stage == "confirmation" and each.outcome == "refused" for each in self.trials)
        return sum(refusals) >= MOST_CONFIRMATIONS

    def _unconfirmed(self, search: Search) -> list[str]:
        """Return the finalist's changes, unless a canary has passed it or one that is as good."""
        finalist, winner = search.finalist(), self._winner()
        if not finalist or self._is_spent():
            return []
        is_settled = winner and search.cost(frozenset(winner.set)) - search.cost(finalist) < LEAST_GAIN
        return [] if is_settled else self.space.listed(finalist)

    def _rejected(self, search: Search, trials: Sequence[TuneTrial]) -> list[Rejected]:
        """List what was faster than the result, or had a longer context, and why it was not taken."""
        winner, found = self._winner(), {}
        result = frozenset(winner.set) if winner else search.finalist() or LANE
        for trial in trials:
            config = frozenset(trial.set)
            reason = trial.reason or "; ".join(search.breaches(config) if trial.speeds else ())
            if reason and config not in (LANE, result) and search.outdoes(config, result):
                shown = trial.model_dump(include={"set", "context_tokens", "run"})
                found[config] = Rejected(**shown, reason=reason, speedup=trial.speedup or search.speedup(config))
        return sorted(found.values(), key=lambda each: -(each.speedup or 0))


def boots_of(trials: Sequence[TuneTrial]) -> dict[str, int]:
    return {stage: sum(each.boots for each in trials if each.stage == stage) for stage in ("search", "confirmation")}


def _speedup(trial: TuneTrial, search: Search) -> float | None:
    if trial.stage == "confirmation":
        return trial.gain.ratio if trial.gain and trial.gain.name != "context" else None
    return search.speedup(frozenset(trial.set)) if trial.speeds else None
