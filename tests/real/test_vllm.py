"""Canaries on the CPU build of vLLM that `make test-vllm` installs."""

import asyncio
import json
import subprocess

import pytest

from lanewright.config.load import load_lane
from lanewright.engines.distribution import distance
from lanewright.progress import Progress
from lanewright.servers.launch.prepare import prepare_launch
from tests.support.cpu_vllm import ON_A_CPU
from tests.support.servers import booted
from tests.support.workbench import ROOT, SMALL_MODEL, named

pytestmark = pytest.mark.vllm

PYTHON = ROOT / ".venv-vllm" / "bin" / "python"


@pytest.fixture
def lane(bench):
    bench.options = ["--quick"]

    def write(**knobs):
        fields = {"build": {"executable": str(PYTHON)}, "env": ON_A_CPU, "args": ["--enforce-eager"]}
        # A shared test machine's noise must not decide these verdicts.
        gate = {"depth": 512, "slowdown": 3, "turn": {"output_tokens": 8}}
        return bench.lane(engine="vllm", model=SMALL_MODEL, knobs={"max_context": 4096, **knobs}, gate=gate, **fields)

    return write


def test_prefix_caching_is_proven_with_a_warm_speed_up(bench, lane):
    run = bench.canary(lane(prefix_caching=False), "prefix_caching=true")

    assert named(run["proofs"], "knob")["prefix_caching"]["status"] == "proven"
    samples = bench.json("runs", "last", "--samples")["samples"]
    turns = [sample for sample in samples if sample["probe"] == "typical_turn" and sample["trial"] == 0]
    cached = {sample["side"]: sample["reading"]["cached_tokens"] for sample in turns}
    assert cached["baseline"] == 0 < cached["candidate"]
    assert "warm_prefill" in named(run["gains"])


def test_an_fp8_cache_is_proven_by_a_doubled_pool(bench, lane):
    run = bench.canary(lane(), "kv_cache_dtype=fp8_e4m3")

    assert named(run["proofs"], "knob")["kv_cache_dtype"]["status"] == "proven"
    assert named(run["gains"])["kv_pool"]["ratio"] == 2


def test_ngram_speculation_is_proven_by_its_counters(bench, lane):
    proof = named(bench.canary(lane(), "speculation=ngram")["proofs"], "knob")["speculation"]

    assert proof["status"] == "proven"
    assert "vllm:spec_decode_num_draft_tokens_total" in proof["evidence"]


def test_the_schedulers_knobs_are_proven_with_no_development_routes(bench, lane):
    run = bench.canary(lane(max_sequences=2), "max_sequences=3", "max_batch_tokens=512")

    proofs = named(run["proofs"], "knob")
    assert [proofs[knob]["status"] for knob in ("max_sequences", "max_batch_tokens")] == ["proven", "proven"]
    assert "vllm:num_requests_running reached 3" in proofs["max_sequences"]["evidence"]
    assert "VLLM_SERVER_DEV_MODE" not in run["candidate"]["env"]


def test_align_mode_on_a_dense_model_fails_with_the_workers_error(bench, lane):
    run = bench.canary(lane(), "mamba_cache_mode=align")

    assert run["verdict"] == "fail"
    assert "no mamba layers in the model" in named(run["checks"])["boot"]["evidence"]


def test_sleep_mode_on_a_cpu_is_never_proven(bench, lane):
    run = bench.canary(lane(), "sleep_mode=true")

    assert run["verdict"] == "fail"
    assert named(run["proofs"], "knob")["sleep_mode"]["status"] != "proven"


CONTEXT, TEXT = "In 1874 the harbour", " master's daughter counted 36 boats, and wrote each name in a café's ledger."
HELLO = [{"role": "user", "content": "Hi"}]
REFERENCE = """
import json, sys, torch, transformers

name, context, text = sys.argv[1:]
tokenizer = transformers.AutoTokenizer.from_pretrained(name)
model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
ids = tokenizer(context + text).input_ids
logprobs = model(torch.tensor([ids])).logits[0].log_softmax(-1).detach()
scores = [logprobs[at - 1, ids[at]].item() for at in range(len(tokenizer(context).input_ids), len(ids))]
top = {tokenizer.decode([index]): value.exp().item() for value, index in zip(*logprobs[-1].topk(20))}
print(json.dumps({"ids": ids, "scores": scores, "top": top}))
"""


async def answers(launch, folder):
    async with booted(launch, folder) as server:
        ids = await launch.engine.tokenize(server.client, CONTEXT + TEXT)
        reply = await server.client.complete(CONTEXT + TEXT, 1, logprobs=20)
        scored = [await launch.engine.score(server.client, CONTEXT, TEXT, reordered) for reordered in (False, True)]
        assert "<|im_start|>user\nHi" in await launch.engine.render_chat(server.client, {"messages": HELLO})
        return ids, scored, reply.tokens[0].top


# vLLM computes in bfloat16, and llama.cpp's cache is float16.
@pytest.mark.parametrize(("engine", "nats", "apart"), [("llama.cpp", 0.02, 0.005), ("vllm", 0.4, 0.08)])
def test_the_converter_and_both_scorers_agree_with_transformers(bench, lane, engine, nats, apart):
    file = lane() if engine == "vllm" else bench.lane(engine=engine, model=f"{SMALL_MODEL}:F32")
    launch = prepare_launch(load_lane(bench.folder / file), Progress())
    reference = json.loads(subprocess.check_output([PYTHON, "-c", REFERENCE, SMALL_MODEL, CONTEXT, TEXT]))

    ids, both_ways, top = asyncio.run(answers(launch, bench.folder))

    assert ids == reference["ids"]
    for scored in both_ways:
        assert [each.logprob for each in scored] == pytest.approx(reference["scores"], abs=nats)
        assert all(len(each.top) == 20 and all(map(str.isdigit, each.top)) for each in scored)
    assert distance(top, reference["top"]) < apart


def test_a_running_server_shows_its_gauges_and_lets_an_urgent_request_overtake(bench, lane):
    knobs = {"max_context": 1024, "max_sequences": 2, "scheduling_policy": "priority", "speculation": "ngram"}
    sizes = ["--prefix-tokens", "280", "--new-tokens", "16", "--output-tokens", "16", "--rate", "none"]

    with bench.serving(lane(**knobs, speculative_tokens=3)) as url:
        priority = bench.json("bench", "priority", url, "--concurrency", "2")
        swept = bench.json("bench", "load", url, "--concurrency", "1,3", "--requests", "4", *sizes)
        serving = bench.json("bench", "serving", url)
        audit = bench.json("audit", url, "--max-input-tokens", "400")

    assert (priority["verdict"], swept["verdict"], audit["verdict"]) == ("pass", "pass", "pass")
    gauges = swept["figures"]["load"]["gauges"]
    assert gauges["kv_usage"]["max"] > 0
    assert gauges["prefix_hit_rate"]["p50"] > 0.8
    assert len(gauges["draft_acceptance_by_position"]) == 3
    assert [level["preemptions"] for level in swept["figures"]["load"]["levels"]] == [0, 0]
    assert {check["name"] for check in serving["checks"] if check["verdict"] != "pass"} == {"tool_calls", "vision"}


def test_a_running_llamacpp_is_compared_with_a_running_vllm_on_the_same_weights(bench, lane):
    other = bench.lane("llamacpp.yaml", engine="llama.cpp", model=SMALL_MODEL, knobs={"max_context": 4096})

    with bench.serving(other) as first, bench.serving(lane()) as second:
        run = bench.json("compare", first, second, "--depth", "256", "--margin", "slowdown=9")

    checks = named(run["checks"])
    assert named(run["changes"], "setting")["engine"]["candidate"] == "vllm"
    assert (run["verdict"], checks["likelihood"]["verdict"]) == ("pass", "pass")
    assert checks["fidelity"]["estimate"] < 0.1
