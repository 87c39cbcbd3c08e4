"""`tune`'s search and its confirmation, on a simulated engine."""

import math

import pytest

from lanewright.compare.tuning import Speeds, TuneTrial
from lanewright.engines.registry import ENGINES
from lanewright.engines.tuning import Situation
from lanewright.models.geometry import Geometry, Layer
from lanewright.search.tune.drift import Levels
from lanewright.search.tune.goal import Goal
from lanewright.search.tune.loop import AS_GOOD, Budget
from lanewright.search.tune.space import space_for
from tests.support.tuning import SimulatedLab, by_factors

POOR = {"max_context": 1024, "threads": 16, "micro_batch_tokens": 16, "flash_attention": False, "prefix_caching": False}
FACTORS = {
    **{"threads=8": 0.5, "threads=6": 0.6, "threads=4": 0.8, "prefix_caching=true": 0.6, "speculation=ngram": 0.85},
    **{"speculative_tokens=16": 0.9, "speculative_tokens=8": 0.95, "flash_attention=true": 1.1},
    **{f"micro_batch_tokens={size}": 0.8 for size in (64, 128, 256, 512)},
}
BEST = 0.5 * 0.6 * 0.85 * 0.9 * 0.8
NOISY = {"boot": 0.02, "request": 0.04, "drift": 0.015}
Q8, Q4 = "kv_cache_dtype=q8_0", "kv_cache_dtype=q4_0"


def space(goal=None, **knobs):
    goal, model = goal or Goal(), Geometry((Layer(8, 128, 128),) * 32, 32, 32_768)
    situation = Situation(goal.name, knobs=POOR | knobs, geometry=model, cores=8, hardware_threads=16)
    return space_for(goal, ENGINES["llama.cpp"], situation)


def context_of(changes):
    return next((int(each[12:]) for each in changes if each.startswith("max_context=")), 1024)


def test_it_finds_the_best_in_a_few_boots_and_keeps_only_what_helps():
    record = SimulatedLab(by_factors(FACTORS)).tuned(space()).record()

    assert set(record.set) == {
        *("threads=8", "prefix_caching=true", "micro_batch_tokens=512", "speculation=ngram", "speculative_tokens=16")
    }
    assert record.gain.ratio == pytest.approx(1 / BEST)
    assert sum(record.boots.values()) <= 24 < len(space().configs()) / 20
    assert record.complete


def test_noise_and_drift_seldom_keep_it_from_the_best():
    seconds = by_factors(FACTORS)
    found = [set(SimulatedLab(seconds, seed, **NOISY).tuned(space()).record().set) for seed in range(20)]

    assert sum(seconds(each) < 1.05 * BEST for each in found) >= 16


def test_a_lane_that_is_already_best_is_seldom_told_otherwise():
    """No setting does anything, so every trial is a chance for luck to win."""
    tuners = [SimulatedLab(lambda _: 1, seed, boot=0.02, request=0.1, drift=0.03).tuned(space()) for seed in range(40)]

    assert sum(each.record().boots["confirmation"] > 0 for each in tuners) >= 10  # the search alone is often fooled
    assert sum(each.conclusion() != ("measured", AS_GOOD) for each in tuners) <= 2


def test_drift_is_not_taken_for_a_gain():
    sets = [[], ["a"], ["b"], ["c"], ["d"], ["e"], []]
    times = [math.exp(-0.05 * at) for at in range(len(sets))]  # the machine speeds up, and no change does anything
    levels = Levels(
        [TuneTrial(set=a, outcome="measured", speeds=Speeds(seconds=b)) for a, b in zip(sets, times, strict=True)]
    )

    assert abs(levels[frozenset("e")] - levels[frozenset()]) < 0.05 < -math.log(times[5]) / 4


def test_a_faster_trade_over_the_budget_is_listed_and_not_built_on():
    def over_budget(changes):
        return Q4 in changes and {"blamed": [Q4], "reason": "over the budget"}

    lab = SimulatedLab(by_factors(FACTORS | {Q8: 0.7, Q4: 0.5}), fault=over_budget)
    record = lab.tuned(space()).record()

    assert {Q8, "flash_attention=true"} <= set(record.set)
    assert [(Q4 in each.set, each.reason) for each in record.rejected] == [(True, "over the budget")]
    assert sum(Q4 in each for each in lab.booted) == 1


def test_a_setting_that_is_shown_to_be_inert_is_booted_once():
    blamed = {"blamed": ["threads=8"], "speeds": None}
    lab = SimulatedLab(by_factors(FACTORS), fault=lambda changes: "threads=8" in changes and blamed)
    record = lab.tuned(space()).record()

    assert sum("threads=8" in each for each in lab.booted) == 1
    assert "prefix_caching=true" in record.set


def test_a_crash_that_names_no_setting_is_narrowed_down():
    lab = SimulatedLab(
        by_factors(FACTORS), fault=lambda changes: "flash_attention=true" in changes and {"speeds": None}
    )
    record = lab.tuned(space()).record()

    assert record.gain.ratio == pytest.approx(1 / BEST)
    assert sum("flash_attention=true" in each for each in lab.booted) == 2  # among others, and then alone


def test_after_a_failed_canary_the_next_best_is_confirmed():
    def breaks_tools(changes):
        return "speculation=ngram" in changes and {"reason": "tool_calls: broken"}

    record = SimulatedLab(by_factors(FACTORS), canary_fault=breaks_tools).tuned(space()).record()

    assert "speculation=ngram" not in record.set
    assert record.gain.ratio > 3
    assert record.rejected[0].reason == "tool_calls: broken"


@pytest.mark.parametrize(("limit", "verdict"), [(0.1, "pass"), (0.01, "fail")])
def test_a_limit_that_the_lane_breaks_must_be_met(limit, verdict):
    goal = Goal(max_ttft=limit)
    tuner = SimulatedLab(by_factors(FACTORS)).tuned(space(goal), goal)

    assert tuner.conclusion()[0] == verdict
    assert all("TTFT" in each.reason for each in tuner.record().rejected)
    assert bool(tuner.record().rejected) == (verdict == "fail")


def test_time_is_kept_for_the_canary_and_a_second_command_carries_on():
    lab = SimulatedLab(by_factors(FACTORS))
    first = lab.tuned(space(), budget=Budget(lambda: 100 - 10 * len(lab.booted), boot=1, canary=70)).record()
    before = len(lab.booted)
    second = lab.tuned(space(), earlier=first.trials).record()

    assert (before, bool(first.run), first.complete) == (3, True, False)
    assert second.complete
    assert second.gain.ratio == pytest.approx(1 / BEST)
    assert lab.booted[1] not in lab.booted[before : before + 2]


def test_a_gain_that_there_is_no_time_to_confirm_is_not_claimed():
    lab = SimulatedLab(by_factors(FACTORS))
    tuner = lab.tuned(space(), budget=Budget(lambda: 20 - 10 * len(lab.booted), boot=1))

    assert (tuner.record().run, tuner.record().gain, tuner.conclusion()[0]) == (None, None, "inconclusive")
    assert tuner.record().best


@pytest.mark.parametrize(
    ("lossless", "expected"),
    [(False, {"max_context=12288", "flash_attention=true", Q8}), (True, {"max_context=6144"})],
)
def test_the_longest_context_saves_no_more_than_it_must(lossless, expected):
    def fault(changes):
        if context_of(changes) * (0.25 if Q4 in changes else 0.5 if Q8 in changes else 1) > 7000:
            return {"out_of_memory": True, "speeds": None}
        return Q4 in changes and {"blamed": [Q4]}

    goal = Goal("context", lossless=lossless)
    lab = SimulatedLab(lambda _: 1, fault=fault)
    lab.confirm = lambda changes, *_, **__: TuneTrial(set=changes, stage="confirmation", outcome="unfinished")
    record = lab.tuned(space(goal, micro_batch_tokens=512), goal).record()

    assert set(record.best) == expected
    assert record.boots["search"] <= 16
    assert all(context_of(each.set) > context_of(expected) for each in record.rejected)


def test_a_faster_turn_is_refused_if_the_gate_would_fail_its_decoding():
    lab = SimulatedLab(by_factors({Q8: 0.5}))
    timed = lab.trial

    def with_slow_decoding(changes, *args, **options):
        trial = timed(changes, *args, **options)
        return trial.model_copy(
            update={"speeds": trial.speeds.model_copy(update={"tpot": 0.015 if Q8 in changes else 0.01})}
        )

    lab.trial = with_slow_decoding
    record = lab.tuned(space()).record()

    assert (record.run, record.boots["confirmation"]) == (None, 0)
    assert record.rejected[0].reason == "decode takes 50% longer, and gate.slowdown allows 15%"
