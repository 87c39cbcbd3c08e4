"""How often `workload_replies` and `workload_expected` are wrong, on simulated replies and by the product's own rule.

    python -m benchmarks.replay_simulation [--runs 2000]

Each turn goes from right to wrong, or the other way, with a row's chances. A turn that changed by chance does so again
on a new try with the chance `again`, in either direction; one that is broken always does. The peer fails a run in which
any reply went from right to wrong.
"""

import argparse
from collections import Counter
from random import Random

from lanewright.stats.flips import Flips, judge_flips, repeats_for
from lanewright.stats.rules import RISK

# Each with its turns, the chance of a flip each way, that on a new try, the broken turns, and whether it is a trade.
EQUAL = {
    "equal, 4 touchy turns": (4, 0.2, 0.2, 0, False),
    "equal, 32 turns, some a pure toss": (32, 0.1, 0.5, 0, False),
    "equal, 256 turns, 2% flip": (256, 0.01, 0.05, 0, False),
    "equal, 256 turns, 40% flip": (256, 0.2, 0.2, 0, False),
    "an equally good model, 256 turns, 20% flip": (256, 0.1, 0.1, 0, True),
}
HARMED = {
    "one of 256 turns broken, no flips": (256, 0, 0, 1, False),
    "one of 256 turns broken, 2% flip": (256, 0.01, 0.05, 1, False),
    "five of 256 turns broken, 2% flip": (256, 0.01, 0.05, 5, False),
    "a trade that loses a tenth, 4% flip": (256, 0.02, 0.05, 26, True),
}


def rates(turns, chance, again, broken, is_trade, runs):
    random, found = Random(0), Counter()

    def tosses(count, each_way):
        return random.choices((-1, 1, 0), (each_way, each_way, 1 - 2 * each_way), k=count)

    for _ in range(runs):
        first = Flips.of([-1] * broken + tosses(turns - broken, chance))
        finding = judge_flips(first, None, is_trade=is_trade, risk=RISK)
        if finding == "ask again":
            changed = first.worse + first.better
            repeats = repeats_for(changed)
            second = Flips.of([-1] * broken * repeats + tosses((changed - broken) * repeats, again))
            finding = judge_flips(first, second, is_trade=is_trade, risk=RISK)
        found.update([finding, *["peer fails"] * bool(first.worse)])
    return {name: found[name] / runs for name in ("no worse", "worse", "peer fails")}


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--runs", type=int, default=2000)
    runs = parser.parse_args().runs
    print("| candidate | passes | fails | peer fails |\n| --- | --- | --- | --- |")
    for label, row in (EQUAL | HARMED).items():
        print(f"| {label} | {' | '.join(f'{rate:.1%}' for rate in rates(*row, runs).values())} |")
