"""Same, different or worse, from samples and without any I/O."""

import math
from random import Random
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lanewright.checks.base import Pair
from lanewright.checks.deep_prompt import depth_of
from lanewright.checks.fidelity import PASSAGES, FidelityCheck
from lanewright.checks.readings import read_reply
from lanewright.checks.sizes import choose_sizes
from lanewright.completion import Completion, Token
from lanewright.engines.evidence import Capacity, Repeat
from lanewright.progress import Progress
from lanewright.stats import quality
from lanewright.workloads.passages import chat_passages, plain_passages
from lanewright.workloads.workload import Sizes
from tests.support.servers import profile, setup

TRADE, OTHER_MODEL = {"trades": ["kv_cache_dtype"]}, {"candidate": profile(digest="b")}


def sample(kl=0.0, loss=0.0, noise=0.01, seed=0, token=1, passages=PASSAGES):
    """Readings that are about this far from those of `sample()`, and this much worse."""
    random = Random(seed)

    def reading():
        chance = 0.6 - math.sqrt(2 * 0.24 * kl * random.uniform(0.7, 1.3))
        logprob = -2 - loss + random.uniform(-noise, noise) * bool(kl or loss)
        return {"ids": [token] * 16, "logprobs": [logprob] * 16, "tops": [{"1": chance, "2": 1 - chance}] * 16}

    return {"readings": [reading() for _ in range(passages)]}


def pairs(**difference):
    return [Pair(sample(), sample(seed=trial, **difference)) for trial in range(4)]


def outcome(taken, **fields):
    check, known = FidelityCheck(), setup(**fields)
    [judged] = [result for result in check.results(taken, known) if result.verdict != "skipped"]
    return judged.name, judged.verdict, check.run_fields(taken, known)["quality"].label


@pytest.mark.parametrize(
    ("difference", "fields", "expected"),
    [
        ({}, {}, ("fidelity", "pass", "same")),
        ({"kl": 0.003}, {}, ("fidelity", "pass", "same")),
        ({"kl": 0.01}, {}, ("fidelity", "inconclusive", "unknown")),
        ({"kl": 0.03}, {}, ("fidelity", "fail", "different")),
        ({"kl": 0.03, "loss": 0.03}, {}, ("fidelity", "fail", "worse")),
        ({"kl": 0.003}, TRADE, ("likelihood", "pass", "same")),
        ({"kl": 0.03, "loss": 0.03}, TRADE, ("likelihood", "pass", "worse")),
        ({"kl": 0.3}, TRADE, ("likelihood", "pass", "different")),
        ({"kl": 0.1, "loss": 0.1}, TRADE, ("likelihood", "fail", "worse")),
        ({"kl": 0.02, "noise": 0.3}, TRADE, ("likelihood", "pass", "different")),
        ({"kl": 0.02, "loss": 0.2}, TRADE, ("likelihood", "fail", "worse")),
        ({"kl": 0.3, "noise": 0.3}, TRADE, ("likelihood", "inconclusive", "different")),
        ({"kl": 0.3, "loss": -0.3}, OTHER_MODEL, ("likelihood", "pass", "better")),
        ({"loss": 0.2, "token": 7}, OTHER_MODEL, ("likelihood", "fail", "worse")),
        ({"kl": 0.03}, {"gate": {"distance": 0.3}}, ("fidelity", "pass", "different")),
        ({"kl": 0.03}, {"gate": {"distance": 0.05}, **TRADE}, ("fidelity", "fail", "different")),
    ],
)
def test_each_kind_of_change_is_held_to_its_own_rule(difference, fields, expected):
    assert outcome(pairs(**difference), **fields) == expected


def test_the_run_has_each_measure_with_its_interval():
    found = FidelityCheck().quality(pairs(kl=0.03, loss=0.1), setup())

    assert found.kl.low < 0.03 < found.kl.high < 0.06
    assert found.perplexity_change.estimate == pytest.approx(math.expm1(0.1), abs=0.003)
    assert 0 == found.same_top_token.estimate < found.same_top_token.high < 0.05
    assert found.positions == 4 * PASSAGES * 16


def test_another_tokenizer_leaves_only_the_perplexity():
    found = FidelityCheck().quality(pairs(loss=0.2, token=7), setup(**OTHER_MODEL))

    assert (found.kl, found.same_top_token, round(found.perplexity_change.estimate, 2)) == (None, None, 0.22)


@pytest.mark.parametrize(
    ("difference", "own", "verdict"),
    [({"kl": 0.05}, 0.05, "pass"), ({"kl": 0.05}, 0.01, "fail"), ({"kl": 0.05, "loss": 0.05}, 0.05, "fail")],
    ids=["within reach of the control", "beyond it", "worse all the same"],
)
def test_a_touchy_model_is_held_to_its_own_noise_floor(difference, own, verdict):
    control = sample(kl=own, passages=2 * PASSAGES)

    assert outcome(pairs(**difference), controls={"fidelity": control})[1] == verdict


@pytest.mark.parametrize(
    ("difference", "fields", "wanted"),
    [
        ({"kl": 0.05}, {}, True),
        ({"kl": 0.003}, {}, False),
        ({"kl": 0.05}, TRADE, False),
        ({"kl": 0.2, "loss": 0.2}, {}, False),
        ({}, {"schedule": "recording"}, True),
        ({}, {"schedule": "recording", **TRADE}, False),
    ],
)
def test_the_control_is_measured_only_when_the_answer_depends_on_it(difference, fields, wanted):
    assert bool(FidelityCheck().control(pairs(**difference), setup(**fields))) == wanted


@pytest.mark.parametrize(("unlisted", "verdict"), [(1, "pass"), (8, "fail")])
def test_positions_at_which_the_candidate_writes_stray_bytes_are_not_just_left_out(unlisted, verdict):
    candidate = sample()
    candidate["readings"][0]["tops"] = [{}] * unlisted + candidate["readings"][0]["tops"][unlisted:]

    assert outcome([Pair(sample(), candidate)] * 2)[1] == verdict


def test_a_fault_of_decoding_alone_does_not_pass_as_a_trade():
    def with_reply(second):
        return {"readings": [*sample()["readings"], {"tops": [{"a": 0.9}, {second: 0.9}, {"c": 0.9}]}]}

    assert outcome([Pair(with_reply("b"), with_reply("b"))] * 2, **TRADE)[1] == "pass"
    assert outcome([Pair(with_reply("b"), with_reply("zz"))] * 2, **TRADE)[1] == "fail"


async def test_a_reply_is_read_only_until_a_penalty_makes_it_leave_the_likeliest_token():
    async def generate(body):
        return Completion(tokens=[Token(math.log(chosen), {"a": 0.6, "b": 0.3}) for chosen in (0.6, 0.3, 0.6, 0.6)])

    reading = await read_reply(SimpleNamespace(client=SimpleNamespace(generate=generate)), {"prompt": "x"})

    assert len(reading["tops"]) == 2


@given(st.lists(st.tuples(st.floats(0, 1), st.integers(1, 40)), min_size=2, max_size=30), st.integers(2, 50))
def test_more_positions_in_the_same_passages_do_not_narrow_an_interval(passages, times):
    longer = [(value, weight * times) for value, weight in passages]

    short, long = (quality.signed_mean(each, 0.005) for each in (passages, longer))

    assert (long.low, long.high) == pytest.approx((short.low, short.high), abs=1e-9)


def test_every_trial_has_passages_of_its_own_that_fit_the_smallest_context():
    trials = range(FidelityCheck.rounds[-1])
    bodies = [each.body for trial in trials for each in (*plain_passages(trial), *chat_passages(trial))]

    assert len({str(body) for body in bodies}) == len(trials) * PASSAGES
    assert all(20 <= len(body["text"].encode()) <= 64 for body in bodies if "text" in body)
    assert all(0 < len(body["prompt"].encode()) <= 164 for body in bodies if "text" in body)


@pytest.mark.parametrize(
    ("side", "fields", "depth"),
    [
        ({}, {}, 8128),
        ({"repeat": Repeat(128, 0, 1, 1)}, {}, 1024),
        ({"repeat": Repeat(128, None, 1, 0.1)}, {}, 8128),
        ({"knobs": None}, {}, 1024),
        ({}, {"gate": {"depth": 1024}}, 1024),
    ],
    ids=["twins", "no prefix cache", "a cache that is only felt", "a URL", "gate.depth"],
)
def test_quality_is_judged_at_the_full_context_where_that_is_cheap_and_allowed(side, fields, depth):
    twin = {"capacity": Capacity(8192), "knobs": {}, "repeat": Repeat(128, 127, 1, 0.1)}

    sizes = choose_sizes(setup(profile(**twin), profile(**twin | side), **fields), 1024, None, Progress())

    assert (sizes.depth_tokens, sizes.recall_depth_tokens) == (1024, depth)


@pytest.mark.parametrize(
    ("samples", "depth"),
    [
        ({"full_context": [Pair({}, {"outcome": "served"})], "deep_fidelity": [Pair({}, {})]}, 8000),
        ({"full_context": [Pair({"outcome": "died"}, {"outcome": "died"})]}, 1024),
        ({"deep_fidelity": [Pair({"fault": "died on the deep prompt"}, {})]}, 1024),
    ],
)
def test_after_a_side_fails_on_the_deep_prompt_the_usual_depth_is_used(samples, depth):
    assert depth_of(setup(sizes=Sizes(1024, recall_depth_tokens=8000), samples=samples)) == depth
