"""How often probation rolls back a sound revision, and how soon a broken one, on simulated traffic.

No engine runs. The requests are conversations whose lengths drift from day to day and jump at the promotion. Faults are
likelier in long prompts, and come in streaks. The outcomes go through the same code as the gateway's do.

    python -m benchmarks.probation_simulation [--runs N] [--first-seed N]
"""

import argparse
import math
from itertools import count, islice
from random import Random
from statistics import median

from lanewright.production.probation.judging import Experience, Probation
from lanewright.production.probation.outcome import Outcome
from lanewright.production.probation.repeats import Repeats

DAYS_BEFORE = {10: 30, 10_000: 0.5}  # that the earlier revision served, by the requests in a day
MODELS = {"sound": 0.005, "weak": 0.05}  # the share of tool calls that they break by themselves, at 8 KB
STREAK = 0.3  # the chance that a broken call is followed by another
SHIFT = 1.0  # the spread of the jump in length at the promotion, in doublings


def traffic(random, per_day, own_rate, start=0.0, doublings=13.0, broken=0.0):
    """Yield each request's time and outcome, for ever. `doublings` is the log of a typical first turn's bytes."""
    now, phase = start, random.uniform(0, 2 * math.pi)
    for conversation in count(random.getrandbits(40)):
        size = 2 ** random.gauss(doublings + math.sin(now / 86_400 + phase), 1)
        uses_tools, was_broken = random.random() < 0.7, False
        for _ in range(1 + int(random.expovariate(1 / 4))):
            now += random.expovariate(per_day / 86_400)
            size += random.expovariate(1 / 600)
            hardness = math.sqrt(size / 8192)
            faults = {"errors": random.random() < 0.002 * hardness, "refusals": random.random() < 0.002}
            if not any(faults.values()):
                faults |= {name: random.random() < 0.004 * hardness for name in ("empty", "cut_off")}
            if uses_tools and not any(faults.values()):
                was_broken = random.random() < (STREAK if was_broken else own_rate * hardness)
                faults["tool_calls"] = was_broken or random.random() < broken
            outcome = Outcome(int(size), faults, random.getrandbits(60), conversation, now, now + 0.1)
            outcome.seconds["ttft"] = (0.05 + size / 20_000) * random.lognormvariate(0, 0.3)
            yield now, outcome


def one_probation(seed, per_day, own_rate, broken=0.0):
    """Return the tool calls that were seen before a rollback, or None if there was none, and any alarm."""
    random, repeats, earlier = Random(seed), Repeats(), Experience()
    before = list(islice(traffic(random, per_day, own_rate), int(per_day * DAYS_BEFORE[per_day])))
    for _, outcome in before:
        if repeats.counts(outcome):
            earlier.add(outcome, False)
    probation, calls = Probation(2, 1, before[-1][0], earlier, 0.15), 0
    for now, outcome in traffic(random, per_day, own_rate, probation.started, 13 + random.gauss(0, SHIFT), broken):
        calls += "tool_calls" in outcome.faults
        if repeats.counts(outcome):
            probation.add(outcome, False, None)
        if any(finding.is_harm for finding in probation.findings):
            return calls, False
        if probation.has_run_its_course(now, 24):
            break
    return None, bool(probation.findings)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=400)
    parser.add_argument("--first-seed", type=int, default=1000)
    options = parser.parse_args()
    runs, seeds = options.runs, range(options.first_seed, options.first_seed + options.runs)
    print("| requests a day | model | false rollbacks | false alarms | caught within 100 calls | median calls |")
    print("| --- " * 6 + "|")
    for per_day in DAYS_BEFORE:
        for name, own_rate in MODELS.items():
            sound = [one_probation(seed, per_day, own_rate) for seed in seeds]
            broken = [one_probation(seed, per_day, own_rate, 0.2)[0] or math.inf for seed in seeds]
            rollbacks, alarms = sum(calls is not None for calls, _ in sound), sum(alarm for _, alarm in sound)
            shares = (f"{each / runs:.1%}" for each in (rollbacks, alarms, sum(calls <= 100 for calls in broken)))
            print(f"| {per_day:,} | {name} | {' | '.join(shares)} | {median(broken):g} |", flush=True)


if __name__ == "__main__":
    main()
