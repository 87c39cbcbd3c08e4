"""Prefill, decode and the turn, on clients whose times are worked out and not waited for."""

import re
from dataclasses import dataclass, field
from itertools import cycle, takewhile

import pytest

from lanewright.checks.base import Pair
from lanewright.checks.turn import TurnCheck
from lanewright.completion import Completion
from lanewright.engines.evidence import Repeat
from lanewright.servers.server import Server
from lanewright.workloads.workload import Sizes
from tests.support.servers import profile, setup

SIZES = Sizes(depth_tokens=1024, prefix_tokens=512, new_tokens=64, output_tokens=64)


@dataclass
class Reckoner:
    """A client whose engine caches its last prompt. Each reply's prefill takes the next of `stalls` times as long."""

    prefill: float = 1000  # tokens a second
    decode: float = 100
    stalls: tuple[float, ...] = (1,)
    caches: bool = True
    streams: bool = True
    asked: list[tuple[int, int]] = field(default_factory=list)  # the tokens in and out

    def __post_init__(self):
        self._held, self._stalls = [], cycle(self.stalls)

    async def generate(self, body, **_):
        words, count = body["prompt"].split(), body["max_tokens"]
        cached = sum(takewhile(bool, map(str.__eq__, words[:-1], self._held))) * self.caches
        self._held = words
        self.asked.append((len(words), count))
        stall = next(self._stalls) if count == 1 and len(words) - cached > 1 else 1
        arrivals = [stall * (len(words) - cached) / self.prefill + token / self.decode for token in range(count)]
        counts = {"prompt_tokens": len(words), "cached_tokens": cached, "output_tokens": count}
        return Completion("text", seconds=arrivals[-1], arrivals=arrivals if self.streams else arrivals[-1:], **counts)


class WordServer(Server):
    async def count(self, text):
        return len(text.split())


async def compared(candidate, baseline=None, counts_cache=True, knobs=None, **fields):
    """Take rounds as a run does. Return the lines and the gains, by name."""
    side = profile(repeat=Repeat(128, 127 if counts_cache else None, 1, 1), knobs=knobs)
    check, known = TurnCheck(), setup(side, side, sizes=SIZES, **fields)
    servers, pairs = [WordServer(baseline or Reckoner()), WordServer(candidate)], []
    for total in check.trials(known):
        for trial in range(len(pairs), total):
            workload = await check.workload(servers[0], known, trial)
            pairs.append(Pair(*[await check.measure(server, workload) for server in servers]))
        lines = check.results(pairs, known)
        if not any(line.verdict == "inconclusive" and not line.remedy for line in lines):
            break
    return {line.name: line for line in lines}, {gain.name: gain for gain in check.gains(pairs, known)}


def verdicts(lines):
    return [lines[name].verdict for name in ("prefill", "decode", "typical_turn")]


@pytest.mark.parametrize("counts_cache", [True, False])
@pytest.mark.parametrize(
    ("speeds", "expected"),
    [
        ({}, ["pass", "pass", "pass"]),
        ({"prefill": 620}, ["fail", "pass", "pass"]),
        ({"prefill": 9000, "decode": 80}, ["pass", "fail", "inconclusive"]),
        ({"decode": 50}, ["pass", "fail", "fail"]),
    ],
    ids=["equal", "slow prefill", "fast prefill does not excuse slow decode", "slow decode"],
)
async def test_prefill_and_decode_are_each_judged(speeds, expected, counts_cache):
    lines, _ = await compared(Reckoner(**speeds), counts_cache=counts_cache)

    assert verdicts(lines) == expected


async def test_a_summary_and_its_gain_give_the_true_rates():
    lines, gains = await compared(Reckoner(prefill=620))

    assert lines["prefill"].summary.startswith("1,000 → 620 tokens/s, 38% slower; time +61.3% [")
    assert lines["decode"].summary.startswith("100 → 100 tokens/s, as fast;")
    assert lines["typical_turn"].summary.startswith("0.694 s → 0.733 s, 6% slower; time +5.7% [")
    assert (gains["prefill"].candidate, gains["prefill"].ratio) == pytest.approx((620, 0.62))
    assert set(gains) == {"prefill", "warm_prefill", "decode_deep"}


def test_the_figures_agree_where_the_two_medians_would_not():
    before, after = (1.0, 1.1, 1.2, 1.34, 1.36, 1.5, 1.6, 1.7), (0.98, 1.08, 1.18, 1.39, 1.39, 1.47, 1.57, 1.67)
    line = TurnCheck().judge(
        [Pair({"seconds": a}, {"seconds": b}) for a, b in zip(before, after, strict=True)], setup()
    )

    shown = [float(number) for number in re.match(r"(\S+) s → (\S+) s", line.summary).groups()]
    assert line.estimate < 0
    assert shown[1] / shown[0] - 1 == pytest.approx(line.estimate, abs=0.005)


async def test_prefill_is_the_pace_of_what_was_not_cached():
    lines, _ = await compared(Reckoner(caches=False))

    assert (lines["prefill"].estimate, lines["typical_turn"].verdict) == (pytest.approx(0), "fail")


async def test_eight_pairs_take_seconds_and_their_prefixes_differ():
    sides = Reckoner(), Reckoner()

    await compared(*sides)

    turns = [tokens for tokens, count in sides[0].asked if count > 1]
    assert len(set(turns)) == len(turns) == 8
    assert {count for _, count in sides[0].asked} == {1, 16}


@pytest.mark.parametrize(
    "fields", [{"gate": {"turn": {"output_tokens": 64}}}, {"knobs": {"speculation": "ngram"}}], ids=["asked", "drafts"]
)
async def test_a_reply_is_generated_whole_where_its_start_would_not_do(fields):
    await compared(candidate := Reckoner(), **fields)

    assert {count for _, count in candidate.asked} == {1, 64}


async def test_further_trials_time_only_what_is_undecided():
    lines, _ = await compared(candidate := Reckoner(stalls=(1, 1, 1, 1.25, 1, 1, 1, 1.25, *[1] * 9)))

    assert verdicts(lines) == ["pass"] * 3
    assert [line.samples for line in lines.values()] == [14, 8, 8]
    assert sum(count > 1 for _, count in candidate.asked) == 8


async def test_wild_times_end_in_two_rounds_as_inconclusive():
    lines, _ = await compared(Reckoner(stalls=(0.3, 3, 1, 0.5, 2.5, 0.4, 4)))

    assert (lines["prefill"].verdict, lines["prefill"].samples) == ("inconclusive", 14)
    assert "vary too much" in lines["prefill"].remedy


async def test_slow_trials_end_after_two_minutes():
    slow = {"prefill": 30, "decode": 100}

    lines, _ = await compared(Reckoner(**slow, stalls=(0.9, 1.3, 1.0, 1.2, 1.1)), Reckoner(**slow))

    assert (lines["prefill"].verdict, lines["prefill"].samples) == ("inconclusive", 14)
    assert "--time-limit" in lines["prefill"].remedy


async def test_a_difference_that_nobody_could_feel_does_not_count():
    lines, gains = await compared(Reckoner(prefill=20_000), Reckoner(prefill=100_000))

    assert lines["prefill"].verdict == "pass"
    assert "at least 20 ms" in lines["prefill"].summary
    assert gains["prefill"].ratio == pytest.approx(0.2)


async def test_decode_is_unknown_where_a_reply_comes_in_one_piece():
    lines, gains = await compared(Reckoner(streams=False), Reckoner(streams=False))

    assert verdicts(lines) == ["pass", "skipped", "pass"]
    assert "decode_deep" not in gains


def in_turns(*ratios):
    """Eight pairs from each pair of boots."""
    boots = [Pair({"seconds": 1, "boot": n}, {"seconds": each, "boot": n}) for n, each in enumerate(ratios, 1)]
    return TurnCheck().judge([pair for pair in boots for _ in range(8)], setup(schedule="turns")).verdict


def test_twins_that_take_turns_pass_only_if_both_their_boots_agree():
    assert [in_turns(1), in_turns(1, 1), in_turns(0.85, 1.15)] == ["inconclusive", "pass", "inconclusive"]
    assert [in_turns(2), in_turns(1.25), in_turns(1.25, 1.25)] == ["fail", "inconclusive", "fail"]


@pytest.mark.parametrize("schedule", ["together", "turns", "snapshot"])
@pytest.mark.parametrize("count", [1, 2, 3, 9])
def test_a_run_that_was_stopped_after_a_few_wild_pairs_still_has_estimates(schedule, count):
    def sample(seconds, trial):
        times = dict.fromkeys(("seconds", "prefill_seconds", "decode_seconds", "warm_prefill"), seconds)
        return times | {"prefill_tokens": 256, "decode_tokens": 63, "boot": 1 + trial // 8}

    pairs = [Pair(sample(1, trial), sample(500 ** (trial % 2), trial)) for trial in range(count)]
    side = profile(hardware="one card")
    check, known = TurnCheck(), setup(side, side, schedule=schedule)

    assert all(line.estimate is not None and line.verdict != "pass" for line in check.results(pairs, known))
    assert all(0 <= gain.low <= gain.ratio <= gain.high < 1e12 for gain in check.gains(pairs, known))
