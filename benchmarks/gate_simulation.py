"""How often the gate is wrong about speed, on simulated times. It uses the product's own check, rounds and orders.

    python benchmarks/gate_simulation.py [--spread S] [--drift D] [--boot B] [--trials 1000]

`self_canaries.py` prints those three for a machine. Prefill, decode and the turn are judged together, as in a run. The
peer is the usual shortcut: a fresh 95% t interval on each at every round, with no allowance for boots or for looking
again.
"""

import argparse
import math
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from lanewright.checks.base import Pair, Setup
from lanewright.checks.turn import TurnCheck
from lanewright.lane import Gate
from lanewright.servers.profile import Profile, Weights
from lanewright.stats.intervals import Interval, mean
from lanewright.stats.order import interleaved
from lanewright.stats.rules import RISK, judge, overall

MARGIN = Gate().slowdown
_SIDES = ("baseline", "candidate")
_SECONDS = {"prefill": 0.25, "decode": 0.6}  # the turn is their sum, but for a shorter prefill
_FIELDS = ("prefill_seconds", "decode_seconds", "seconds")
_TRIALS_BETWEEN = 30  # how long a reboot and the other checks take
_PERSISTENCE = 0.9  # of the drift, from one trial to the next
_T3_PAIR_SPREAD = 1.8  # the robust spread of the difference of two draws from Student's t with 3 degrees of freedom
_PROFILE = Profile(engine="simulated", weights=Weights(name="none"), hardware="one machine")


@dataclass(frozen=True)
class Machine:
    """Each is a standard deviation, of the logarithm of a time or of a ratio of two."""

    spread: float  # of a pair
    drift: float  # of the machine's speed
    boot: float = 0.03  # of the difference between two boots


STEADY = Machine(0.03, 0.02)
SHARED = Machine(0.134, 0.115)  # two shared cores, as measured; see docs/figures.md
BUSY = Machine(0.6, 0.4)


class Clock:
    """Heavy-tailed noise, a stall in one request in fifty, a level that wanders, and a speed for each boot."""

    def __init__(self, random, machine, slowdowns):
        self._random, self._machine, self._slowdowns = random, machine, slowdowns
        self._level, self._boots = random.normal(0, machine.drift), {}

    def wait(self, trials):
        kept = _PERSISTENCE**trials
        self._level = kept * self._level + self._random.normal(0, self._machine.drift * math.sqrt(1 - kept**2))

    def sample(self, side, boot=1):
        random, machine = self._random, self._machine
        self.wait(1)
        if (side, boot) not in self._boots:
            self._boots[side, boot] = dict(zip(_SECONDS, random.normal(0, machine.boot / math.sqrt(2), 2), strict=True))

        def seconds(name):
            stall = random.exponential(0.5) if random.random() < 0.02 else 0
            noise = stall + random.standard_t(3) * machine.spread / _T3_PAIR_SPREAD
            slowdown = self._slowdowns.get(name, 0) * (side == "candidate")
            luck = self._boots[side, boot][name] + self._level + noise
            return _SECONDS[name] * (1 + slowdown) * math.exp(min(3, luck))

        prefill, decode = seconds("prefill"), seconds("decode")
        times = dict(zip(_FIELDS, (prefill, decode, seconds("prefill") / 4 + decode), strict=True))
        return times | {"prefill_tokens": 256, "decode_tokens": 63, "spent": prefill + decode / 2, "boot": boot}


def together(clock, rounds):
    pairs = []
    for total in rounds:
        trials = range(len(pairs), total)
        taken = {job: clock.sample(job[0]) for job in interleaved([trials], *_SIDES)}
        pairs += [Pair(taken["baseline", trial], taken["candidate", trial]) for trial in trials]
        yield pairs


def in_turns(clock, rounds):
    """The boots are baseline, candidate, candidate, baseline."""
    first, last = rounds[0], rounds[-1]
    taken = {side: [] for side in _SIDES}
    for side, boot in (("baseline", 1), ("candidate", 1), ("candidate", 2), ("baseline", 2)):
        clock.wait(_TRIALS_BETWEEN)
        taken[side] += [clock.sample(side, boot) for _ in range(first if boot == 1 else last - first)]
    pairs = list(map(Pair, *taken.values()))
    return (pairs[:total] for total in rounds)


def after_a_snapshot(clock, rounds):
    before = [clock.sample("baseline") for _ in range(rounds[-1])]
    clock.wait(1000)
    pairs = [Pair(sample, clock.sample("candidate")) for sample in before]
    return (pairs[:total] for total in rounds)


SCHEDULES = {"together": together, "turns": in_turns, "snapshot": after_a_snapshot}


def _gate(pairs, setup):
    """Return the verdict so far, and whether the gate would take more samples."""
    check = TurnCheck()
    lines = check.results(pairs, setup)
    undecided = [line for line in lines if line.verdict == "inconclusive"]
    goes_on = any(not (line.remedy or check.cannot_narrow(line, setup)) for line in undecided)
    return overall(line.verdict for line in lines), goes_on


def _peer(pairs, _):
    found = [mean([math.log(after[name] / before[name]) for before, after in pairs], RISK) for name in _FIELDS]
    shares = (Interval(*map(math.expm1, (each.estimate, each.low, each.high))) for each in found)
    return overall(judge(share, MARGIN) for share in shares), True


def simulate(schedule, machine, slowdowns, trials=1000, decide=_gate):
    """Return the share of each verdict, and the mean number of pairs, for a candidate with these true slowdowns."""
    random, seen, spent = np.random.default_rng(20), Counter(), 0
    setup = Setup(_PROFILE, _PROFILE, schedule=schedule)
    for _ in range(trials):
        for pairs in SCHEDULES[schedule](Clock(random, machine, slowdowns), TurnCheck().trials(setup)):
            verdict, goes_on = decide(pairs, setup)
            if verdict != "inconclusive" or not goes_on:
                break
        seen[verdict] += 1
        spent += len(pairs)
    return {verdict: seen[verdict] / trials for verdict in ("pass", "fail", "inconclusive")} | {"pairs": spent / trials}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("spread", "drift", "boot"):
        parser.add_argument(f"--{name}", type=float)
    parser.add_argument("--trials", type=int, default=1000)
    options = vars(parser.parse_args())
    trials, given = options.pop("trials"), {name: value for name, value in options.items() if value is not None}
    machines = {"yours": replace(SHARED, **given)} if given else {"steady": STEADY, "shared": SHARED, "busy": BUSY}
    print("| twins | machine | equal: passes | equal: fails | equal: pairs ", end="")
    print("| at the margin: passes | at twice the margin: fails | peer at the margin: passes |")
    print("| --- " * 8 + "|")
    for schedule in ("together", "turns"):
        for name, machine in machines.items():
            equal = simulate(schedule, machine, {}, trials)
            # With only one measure at the margin, no other can stop a wrong pass.
            at, twice = (simulate(schedule, machine, {"prefill": each * MARGIN}, trials) for each in (1, 2))
            peer = simulate(schedule, machine, {"prefill": MARGIN}, trials, _peer)
            cells = [f"{equal['pass']:.1%}", f"{equal['fail']:.1%}", f"{equal['pairs']:.0f}"]
            cells += [f"{share:.1%}" for share in (at["pass"], twice["fail"], peer["pass"])]
            print(f"| {schedule} | {name} | {' | '.join(cells)} |", flush=True)
    print("\n| against a snapshot | equal: the run passes | twice as slow: fails | twice as slow: passes |")
    print("| --- " * 4 + "|")
    for name, machine in machines.items():
        equal, slow = (simulate("snapshot", machine, dict.fromkeys(_SECONDS, each), trials) for each in (0, 1))
        print(f"| {name} | {equal['pass']:.1%} | {slow['fail']:.1%} | {slow['pass']:.1%} |", flush=True)


if __name__ == "__main__":
    main()
