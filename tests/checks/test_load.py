import asyncio

import pytest
from prometheus_client.samples import Sample

from lanewright.checks.load import gauges, traffic
from lanewright.checks.load.sweep import SweepCheck
from lanewright.checks.plan import LoadPlan
from lanewright.completion import Completion
from lanewright.engines.metrics import Metrics
from lanewright.engines.registry import ENGINES
from tests.support.servers import judged

NAMES = ENGINES["vllm"].metrics


class Holding:
    """A client whose replies all wait until `enough` requests are open."""

    def __init__(self, enough):
        self.enough, self.open, self.most, self.released = enough, 0, 0, asyncio.Event()

    async def generate(self, request, stream):
        self.open += 1
        self.most = max(self.most, self.open)
        if self.open == self.enough:
            self.released.set()
        await asyncio.wait_for(self.released.wait(), 30)
        self.open -= 1
        return Completion("a")


async def test_a_concurrency_is_kept_to():
    client = Holding(3)

    assert len((await traffic.at_concurrency(client, [{}] * 10, 3)).served) == 10
    assert client.most == 3


async def test_arrivals_do_not_wait_for_replies():
    client = Holding(10)

    assert len((await traffic.at_rate(client, [{}] * 10, 500)).served) == client.most == 10


def test_times_are_per_request_and_gaps_per_piece():
    replies = [
        Completion("a", output_tokens=5, seconds=1.0, arrivals=[0.2, 0.3, 1.0]),
        Completion(output_tokens=1, seconds=3.0, arrivals=[3.0]),
    ]

    summary = traffic.Traffic(replies, 4).summary()

    assert (summary["requests_per_second"], summary["output_tokens_per_second"]) == (0.5, 1.5)
    assert summary["first_token_seconds"]["p50"] == pytest.approx(1.6)
    assert [summary["inter_token_seconds"][name] for name in ("count", "min", "max")] == pytest.approx([2, 0.1, 0.7])
    assert summary["per_token_seconds"]["mean"] == pytest.approx(0.2)


def reading(usage, queries, hits, drafts, by_position, preempted=0):
    totals = {
        NAMES.kv_usage[0]: usage,
        NAMES.prefix_queries: queries,
        NAMES.prefix_hits: hits,
        NAMES.preemptions: preempted,
        NAMES.drafts: drafts,
        NAMES.drafted_tokens: 2 * drafts,
        NAMES.accepted_tokens: sum(by_position),
    }
    positions = [Sample(NAMES.accepted_by_position, {"position": str(at)}, n) for at, n in enumerate(by_position)]
    return Metrics((*(Sample(name, {}, value) for name, value in totals.items()), *positions))


def test_gauges_are_distributions_over_windows_and_idle_windows_do_not_count():
    readings = [
        reading(0.0, 1000, 1000, 50, [50, 50], preempted=7),
        reading(0.4, 1100, 1000, 60, [60, 55]),
        reading(0.8, 1100, 1000, 60, [60, 55]),
        reading(0.0, 1200, 1090, 70, [62, 55], preempted=9),
    ]

    found = gauges.distributions([readings], [Completion(prompt_tokens=9)], NAMES)

    def ends(spread):
        return pytest.approx((spread["count"], spread["min"], spread["max"]))

    assert ends(found["prefix_hit_rate"]) == (2, 0, 0.9)
    assert ends(found["kv_usage"]) == (2, 0.4, 0.8)
    assert ends(found["draft_acceptance"]) == (2, 0.1, 0.75)
    assert [ends(each) for each in found["draft_acceptance_by_position"]] == [(2, 0.2, 1), (2, 0, 0.5)]
    assert gauges.preemptions(readings, NAMES) == 2


def test_a_missing_gauge_is_unknown_and_not_zero():
    assert set(gauges.distributions([[Metrics()] * 3], [Completion(prompt_tokens=9)], NAMES).values()) == {None}
    assert gauges.preemptions([Metrics()] * 2, NAMES) is None


@pytest.mark.parametrize(
    ("before", "after", "verdict"), [(0, 0, "pass"), (0, 1, "fail"), (2, 3, "skipped"), (8, 16, "fail")]
)
def test_errors_under_load_are_held_against_the_baselines(before, after, verdict):
    def sweep(count):
        return {
            "levels": [{"concurrency": 4, "rate": None, "requests": 16, "errors": {"broken": count} if count else {}}]
        }

    assert judged(SweepCheck(LoadPlan()), [(sweep(before), sweep(after))]).verdict == verdict
