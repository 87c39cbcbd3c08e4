"""How often the gate is wrong, on simulated samples. It uses the product's own rules, looks and orders.

    python benchmarks/gate_simulation.py [--spread S] [--drift D] [--boot B] [--trials 1000]

`self_canaries.py` prints those three for a machine. The peer is the usual shortcut: a fresh 95% t interval at each
look, with no allowance for looking again.
"""

import argparse
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from lanewright.lane import Gate
from lanewright.stats import rules
from lanewright.stats.intervals import Interval, mean
from lanewright.stats.order import in_turns, interleaved

SPREAD, DRIFT, BOOT = 0.134, 0.115, 0.006  # as measured; see docs/figures.md
_SIDES = ("baseline", "candidate")
_REQUESTS_PER_BOOT = 3  # the time that a reboot takes
_PERSISTENCE = 0.9  # of the drift, from one request to the next
_T3_PAIR_SPREAD = 1.8  # the robust spread of the difference of two draws from Student's t with 3 degrees of freedom


def turn_times(random, slowdown, rule, *, arrange, spread, drift, boot):
    """Heavy-tailed noise, a stall in one request in fifty, a level that wanders, and a steady warming-up.

    Each boot also has a speed of its own, and twins that take turns lose time to every reboot.
    """
    level, trend, step = random.normal(0, drift), random.normal(0, drift / 50), 0
    speed, running = {side: random.normal(0, boot / math.sqrt(2)) for side in _SIDES}, "baseline"
    for done, total in zip((0, *rule.trials), rule.trials, strict=False):
        times = {}
        for side, trial in arrange([range(done, total)], *_SIDES):
            passed = 1
            if arrange is in_turns and side != running:
                speed[side], running, passed = random.normal(0, boot / math.sqrt(2)), side, _REQUESTS_PER_BOOT
            step, kept = step + passed, _PERSISTENCE**passed
            level = kept * level + random.normal(0, drift * math.sqrt(1 - kept**2))
            stall = random.exponential(0.5) if random.random() < 0.02 else 0
            noise = stall + random.standard_t(3) * spread / _T3_PAIR_SPREAD
            times[side, trial] = speed[side] + level + trend * step + noise
        yield [times["candidate", n] - times["baseline", n] + math.log1p(slowdown) for n in range(done, total)]


def _batches(rule, per_trial, draw):
    return (list(draw(per_trial * count)) for count in np.diff((0, *rule.trials)))


def needles(random, drop, rule):
    """Even an equal candidate wins and loses one needle in thirty, as a change of cache type does."""
    flips = 1 / 30
    return _batches(rule, 24, lambda n: random.choice([1, -1, 0], n, p=[drop + flips, flips, 1 - drop - 2 * flips]))


def distances(random, distance, rule):
    """Skewed: most positions barely move."""
    return _batches(rule, 48, lambda n: np.minimum(1, distance * random.lognormal(-0.5, 1, n)))


def paragraph_scores(random, drop, rule):
    return _batches(rule, 1, lambda n: drop + 0.03 * random.standard_t(3, n))


@dataclass(frozen=True)
class Row:
    name: str
    rule: rules.Rule
    margin: float
    samples: Callable
    peer: Callable = lambda values: mean(values, rules.RISK)


def _plain_slowdown(values):
    found = mean(values, rules.RISK)
    return Interval(*map(math.expm1, (found.estimate, found.low, found.high)))


def rows(spread=SPREAD, drift=DRIFT, boot=BOOT):
    gate = Gate()
    together, turns = (
        partial(turn_times, arrange=way, spread=spread, drift=drift, boot=boot) for way in (interleaved, in_turns)
    )
    return [
        Row("typical turn, interleaved", rules.SLOWDOWN, gate.slowdown, together, _plain_slowdown),
        Row("typical turn, taking turns", rules.SLOWDOWN_IN_TURNS, gate.slowdown, turns, _plain_slowdown),
        Row("recall", rules.RECALL_DROP, gate.recall_drop, needles),
        Row("fidelity", rules.DISTANCE, gate.distance, distances),
        Row("likelihood", rules.LIKELIHOOD_DROP, gate.likelihood_drop, paragraph_scores),
    ]


def simulate(row, margins, trials=1000, peer=None):
    """The share of each verdict for a candidate whose true loss is `margins` times the margin."""
    random, seen = np.random.default_rng([20, round(10 * margins)]), Counter()
    for _ in range(trials):
        values = []
        for batch in row.samples(random, margins * row.margin, row.rule):
            values += batch
            found = peer(values) if peer else row.rule.interval(values, row.margin)
            verdict = rules.judge(found, row.margin)
            gives_up = not peer and row.rule is rules.SLOWDOWN_IN_TURNS and row.rule.cannot_narrow(found, row.margin)
            if verdict != "inconclusive" or gives_up:
                break
        seen[verdict] += 1
    return {verdict: seen[verdict] / trials for verdict in ("pass", "fail", "inconclusive")}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--spread", type=float, default=SPREAD)
    parser.add_argument("--drift", type=float, default=DRIFT)
    parser.add_argument("--boot", type=float, default=BOOT)
    parser.add_argument("--trials", type=int, default=1000)
    options = parser.parse_args()
    print("| check | equal: passes | equal: fails | at the margin: passes | at twice: fails | peer at the margin |")
    print("| --- | --- | --- | --- | --- | --- |")
    for row in rows(options.spread, options.drift, options.boot):
        equal, at, twice = (simulate(row, margins, options.trials) for margins in (0, 1, 2))
        shares = (
            equal["pass"],
            equal["fail"],
            at["pass"],
            twice["fail"],
            simulate(row, 1, options.trials, row.peer)["pass"],
        )
        print(f"| {row.name} | {' | '.join(f'{share:.1%}' for share in shares)} |", flush=True)


if __name__ == "__main__":
    main()
