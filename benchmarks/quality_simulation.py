"""How often the quality rules are wrong, on simulated passages. It uses the product's own rules and rounds.

    python -m benchmarks.quality_simulation [--runs 2000]

The positions of a passage share its sensitivity and its luck. The peer is the usual shortcut: a fresh 95% interval at
each round, with every position taken as independent.
"""

import argparse
from collections import Counter

import numpy as np

from lanewright.checks.fidelity import PASSAGES, FidelityCheck
from lanewright.lane import Gate
from lanewright.stats import quality
from lanewright.stats.intervals import mean
from lanewright.stats.rules import RISK, judge

POSITIONS = 16
# On a log scale. Real passages' KL divergences spread by about 0.6, of which their positions explain some.
BETWEEN_PASSAGES, WITHIN_A_PASSAGE = 0.8, 1.2
SHARED_LUCK = 0.3  # the correlation of two losses in one passage
GATE = Gate()
# Each with the true KL divergence, the true loss, and whether it is a trade.
ROWS = {
    "should not alter the output: at the noise floor": (0.003, 0, False),
    "should not alter the output: at the margin": (GATE.kl, GATE.kl, False),
    "should not alter the output: three times the margin": (3 * GATE.kl, 3 * GATE.kl, False),
    "a trade: at the noise floor": (0.003, 0, True),
    "a trade: far apart, and equally good": (0.2, 0, True),
    "a trade: at the budget": (GATE.likelihood_drop, GATE.likelihood_drop, True),
    "a trade: far apart, and at the budget": (0.2, GATE.likelihood_drop, True),
    "a trade: twice the budget": (2 * GATE.likelihood_drop, 2 * GATE.likelihood_drop, True),
}


def positions(random, kl, loss):
    """Return each position's KL divergence and loss, with a row for each passage."""
    shape = FidelityCheck.rounds[-1] * PASSAGES, POSITIONS

    def skewed(spread, size):
        return random.lognormal(-(spread**2) / 2, spread, size)

    weight = skewed(BETWEEN_PASSAGES, (shape[0], 1)) * skewed(WITHIN_A_PASSAGE, shape)
    luck = np.sqrt(SHARED_LUCK) * random.normal(size=(shape[0], 1)) + np.sqrt(1 - SHARED_LUCK) * random.normal(
        size=shape
    )
    return kl * weight, loss * weight + np.sqrt(2 * kl * weight) * luck


def ours(kls, losses, is_trade):
    kl, loss = ([(passage.mean(), POSITIONS) for passage in each] for each in (kls, losses))
    risk = quality.risk_of_a_round(RISK, is_trade)
    kl, loss = quality.positive_mean(kl, risk), quality.signed_mean(loss, risk)
    if is_trade:
        return quality.judge_price(kl, loss, GATE.likelihood_drop)[0]
    return quality.judge_same(kl, loss, GATE.kl, None)


def peer(kls, losses, is_trade):
    values, margin = (losses, GATE.likelihood_drop) if is_trade else (kls, GATE.kl)
    return judge(mean(values.ravel(), RISK), margin)


def rates(rule, row, runs):
    """Return the share of each verdict, and the mean number of passages."""
    random, (kl, loss, is_trade), verdicts, spent = np.random.default_rng(0), row, Counter(), 0
    for _ in range(runs):
        kls, losses = positions(random, kl, loss)
        for passages in (trials * PASSAGES for trials in FidelityCheck.rounds[is_trade:]):
            if (verdict := rule(kls[:passages], losses[:passages], is_trade)) != "inconclusive":
                break
        verdicts[verdict] += 1
        spent += passages
    return {verdict: verdicts[verdict] / runs for verdict in ("pass", "fail", "inconclusive")}, spent / runs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2000)
    runs = parser.parse_args().runs
    print("| the change | pass | fail | inconclusive | passages | the peer's pass | fail |\n" + "| --- " * 7 + "|")
    for name, row in ROWS.items():
        (shares, passages), (peers, _) = rates(ours, row, runs), rates(peer, row, runs)
        cells = [*(f"{share:.1%}" for share in shares.values()), f"{passages:.0f}", f"{peers['pass']:.1%}"]
        print(f"| {name} | {' | '.join(cells)} | {peers['fail']:.1%} |", flush=True)


if __name__ == "__main__":
    main()
