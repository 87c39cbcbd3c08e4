"""The server's own sampling: simulated samplers for the error rates, and the scripted engine for the requests."""

import asyncio
import math

import numpy as np
import pytest

from lanewright.checks.base import Pair
from lanewright.checks.own_replies import may_limit_replies
from lanewright.checks.sampling import SamplingCheck
from lanewright.client import RefusedError
from lanewright.completion import Completion, Token
from lanewright.engines.log import EngineLog
from lanewright.progress import Progress
from lanewright.servers.server import Server
from lanewright.servers.url import connected, endpoint_at
from lanewright.stats.picks import pick_of
from tests.support.servers import setup
from tests.support.workbench import named, verdicts


class SimulatedClient:
    """Samples from made-up distributions of many shapes, truncating before the temperature as llama.cpp does."""

    def __init__(self, seed, temperature=0.8, min_p=0.05, penalty=0, refuses=lambda request: False):
        self.random, self.refuses, self.requests = np.random.default_rng(seed), refuses, []
        self.temperature, self.min_p, self.penalty = temperature, min_p, penalty

    def token(self):
        logits = -self.random.uniform(1.2, 4) * np.log(np.arange(1, 300))
        logs = logits - np.logaddexp.reduce(logits)
        sampled = logs - self.penalty * (self.random.random(len(logs)) < 0.5)
        weights = np.exp((sampled - sampled.max()) / self.temperature)
        weights *= np.exp(sampled - sampled.max()) >= self.min_p
        chosen = self.random.choice(len(logs), p=weights / weights.sum())
        return Token(float(logs[chosen]), {str(at): math.exp(log) for at, log in enumerate(logs[:20])})

    async def generate(self, request, stream=False, into=None):
        self.requests.append(request)
        if self.refuses(request):
            raise RefusedError("/", 400, "no")
        reply, count = into or Completion(), 8 if "?" in str(request) else request.get("max_tokens", 32)
        reply.tokens, reply.output_tokens, reply.finish_reason = [self.token() for _ in range(count)], count, "stop"
        reply.content = "".join(" the" if token.logprob > -1 else " boat" for token in reply.tokens)
        return reply

    async def chat(self, messages, max_tokens, **options):
        return await self.generate({"messages": messages, "max_tokens": max_tokens, **options})


async def sample_of(server):
    check = SamplingCheck()
    return await check.measure(server, await check.workload(server, setup(), 0))


def simulated(seed, **sampler):
    return asyncio.run(sample_of(Server(SimulatedClient(seed, **sampler))))


def judged(baseline, candidate):
    return SamplingCheck().judge([Pair(baseline, candidate)], setup())


@pytest.mark.parametrize(
    "sampler", [{}, {"temperature": 0.7}, {"temperature": 0.05}, {"temperature": 1, "min_p": 0}, {"penalty": 0.3}]
)
def test_a_sound_sampler_passes_whatever_the_seed_and_is_asked_little(sampler):
    samples = [simulated(seed, **sampler) for seed in range(20)]

    assert {judged(simulated(99), sample).verdict for sample in samples} == {"pass"}
    assert np.median([len(sample["openings"]) for sample in samples]) <= 4


@pytest.mark.parametrize(
    ("sampler", "sign"),
    [
        ({"temperature": 5, "min_p": 0}, "surprise"),
        ({"temperature": 2, "min_p": 0}, "surprise"),
        ({"temperature": 5}, "temperature in effect"),
        ({"penalty": 8}, "surprise"),
    ],
)
def test_a_ruinous_sampler_fails_whatever_the_seed(sampler, sign):
    results = [judged(simulated(99), simulated(seed, **sampler)) for seed in range(3)]

    assert all(result.verdict == "fail" and sign in result.summary for result in results)


def test_a_baseline_that_is_hot_already_is_warned_of_and_excuses_the_same_heat_but_no_more():
    hot = simulated(1, temperature=3)

    assert judged(hot, simulated(2, temperature=3)).verdict == "pass"
    assert judged(hot, simulated(2)).verdict == "pass"
    assert judged(hot, simulated(2, temperature=3, min_p=0)).verdict == "fail"
    [warning] = SamplingCheck().warnings([Pair(simulated(1, temperature=9), hot)], setup())
    assert warning.startswith("in the baseline, the server's own sampler picks unlikely tokens")


def test_a_sampler_at_the_limit_is_inconclusive_unless_the_baseline_wrote_the_same():
    warm = simulated(1, temperature=2)

    assert judged(simulated(2), warm).verdict == "inconclusive"
    assert judged(warm, warm).verdict == "pass"


def test_a_base_model_is_asked_for_completions_and_a_server_that_refuses_all_fails():
    client = SimulatedClient(1, temperature=5, min_p=0, refuses=lambda request: "messages" in request)
    refusing = simulated(1, refuses=lambda request: True)

    assert judged(simulated(2), asyncio.run(sample_of(Server(client)))).verdict == "fail"
    assert judged(simulated(2), refusing).verdict == "fail"
    assert judged(refusing, refusing).verdict == "skipped"


def test_a_token_beyond_the_list_is_a_surprise_even_where_the_engine_calls_it_certain():
    likeliest = [0.6, 0.3, 0.001]

    assert pick_of(0.0, likeliest) == pick_of(-15, likeliest)
    assert pick_of(0.0, likeliest).surprise > 5
    assert pick_of(math.log(0.3), likeliest).rivals == [-1.204, -0.511]


@pytest.mark.parametrize("likeliest", [[], [1.0, 0.0], [5e8, 2e8], [1e-44, 1e-45], [0.5, math.nan]])
def test_what_is_no_distribution_gives_no_pick(likeliest):
    assert pick_of(-1, likeliest) is None


def scripted(bench, fault):
    async def measure():
        async with connected(endpoint_at(bench.server(fault), None, None, None, 60), Progress()) as server:
            return await sample_of(server)

    return asyncio.run(measure())


@pytest.mark.parametrize(
    ("fault", "verdict", "words"),
    [
        ("chat-only", "pass", "temperature in effect"),
        ("chat-only,wild", "fail", "surprise"),
        ("no-logprobs", "pass", "by their text alone"),
        ("max-logprobs,wild", "fail", "common words"),
        ("capped", "fail", "cut off after 20 tokens"),
        ("endless,rambles", "fail", "ends by itself"),
        ("endless", "pass", "replies are longer: 6 → 32 tokens"),  # it does end when it is given more room
        ("muses", "pass", "thinking is longer: 0 → "),
    ],
)
def test_a_scripted_server(bench, fault, verdict, words):
    result = judged(scripted(bench, ""), scripted(bench, fault))

    assert result.verdict == verdict
    assert words in result.summary


def test_no_request_sets_a_sampler_field_and_a_reply_that_never_ends_is_hung_up_on():
    class Endless(SimulatedClient):
        hung_up = False

        async def generate(self, request, stream=False, into=None):
            if "max_tokens" in request:
                return await super().generate(request)
            into.arrivals += [0.0] * 40
            try:
                await asyncio.Event().wait()
            finally:
                self.hung_up = True

    client = Endless(1)
    asyncio.run(sample_of(Server(client)))

    assert client.hung_up
    assert {request["temperature"] for request in client.requests} == {None}  # which the client leaves out
    fields = {name for request in client.requests for name in request}
    assert fields == {"messages", "max_tokens", "seed", "temperature", "logprobs", "top_logprobs"}


def test_a_limit_that_only_the_log_shows_is_looked_for(tmp_path):
    line = "Default vLLM sampling parameters have been overridden by the model's config: `{'max_tokens': 200}`"
    (tmp_path / "log").write_text(f"{line}\n")

    assert may_limit_replies(Server(read_log=lambda: EngineLog.read(tmp_path / "log")))
    assert not may_limit_replies(Server())


def test_a_canary_reports_longer_replies_and_fails_a_distant_limit(bench):
    lane = bench.scripted_lane(args=["--n-predict", "1000"])
    wordy = bench.canary(lane, "env.FAULT=wordy")
    capped = bench.canary(lane, "env.FAULT=capped-far")

    gain = named(wordy["gains"])["reply_length"]
    assert (verdicts(wordy)["sampling"], gain["baseline"], gain["candidate"]) == ("pass", 6, 30)
    assert gain["low"] < gain["ratio"] < gain["high"] < 1
    assert "cut off after 200 tokens" in named(capped["checks"])["sampling"]["summary"]
