"""A hybrid model on a real vLLM, in the two boots that CI can afford."""

import re

import pytest

from tests.support import cpu_vllm, hybrid_model
from tests.support.workbench import named, verdicts

pytestmark = pytest.mark.vllm

BLOCK = 384  # the first multiple of 128 tokens that is as large as a state in bfloat16


def test_prefix_caching_brings_back_the_mamba_mode_and_hits_past_one_block(bench):
    hybrid_model.write(bench.folder / "tiny")
    env = cpu_vllm.ON_A_CPU | cpu_vllm.only_avx2(bench.folder / "site")
    env |= {"VLLM_ENABLE_V1_MULTIPROCESSING": 0, "TORCH_COMPILE_DISABLE": 1, "OMP_NUM_THREADS": 1}  # for quick boots
    knobs = {"max_context": 4096, "prefix_caching": False, "mamba_cache_mode": "align", "ssm_state_dtype": "float32"}
    change = {"prefix_caching": True, "ssm_state_dtype": "bfloat16"}
    fields = {"engine": "vllm", "model": "./tiny", "env": env, "args": ["--enforce-eager"]}
    fields |= {"build": {"executable": str(cpu_vllm.environment() / "bin" / "python")}}
    lanes = bench.lane(knobs=knobs, **fields), bench.lane("on.yaml", knobs=knobs | change, **fields)

    run = bench.canary(lanes[0], candidate=lanes[1], options=["--only", "settings"])

    off, on = (named(run[side], "knob") for side in ("baseline_proofs", "proofs"))
    assert (off["mamba_cache_mode"]["status"], off["mamba_cache_mode"]["observed"]) == ("overridden", "none")
    reset = re.search(r"log line (\d+): .*Mamba cache mode is set to 'none'", off["mamba_cache_mode"]["evidence"])
    log = bench.run("runs", "last", "--log", "baseline").stdout.split("\n")
    assert reset and "when prefix caching is disabled" in log[int(reset[1]) - 1]
    assert (off["prefix_caching"]["status"], off["ssm_state_dtype"]["status"]) == ("proven", "proven")
    assert "a repeated prompt had 0 of" in off["prefix_caching"]["evidence"]

    assert {knob: on[knob]["status"] for knob in knobs} == dict.fromkeys(knobs, "proven")
    assert f"a repeated prompt had {2 * BLOCK} of" in on["prefix_caching"]["evidence"]
    assert f"block size to {BLOCK} tokens" in on["prefix_caching"]["evidence"]
    assert "state takes 0.51 times" in on["ssm_state_dtype"]["evidence"]  # its convolution stays as it was
    assert (verdicts(run)["proofs"], verdicts(run)["warm_repeat"]) == ("pass", "pass")

    pool = named(run["gains"])["kv_pool"]
    planned = [bench.json("plan", lane)["lanes"][0]["caches"][0]["pool_tokens"] for lane in lanes]
    assert planned == pytest.approx([pool["baseline"], pool["candidate"]], rel=0.001)
