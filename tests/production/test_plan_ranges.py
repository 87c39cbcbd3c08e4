"""`plan` judges by a range, which must hold what real engines took."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lanewright.engines.registry import ENGINES
from lanewright.engines.serving_traits import Sizing
from lanewright.models.geometry import from_config
from tests.production import layouts
from tests.production.test_plan import GIB, LLAMA_8B, SMOL, big_lane, config, folder_of
from tests.support.captured import evidence_of

GPT_OSS = config(36, 2880, 64, 8, head_dim=64, sliding_window=128, max_position_embeddings=131_072) | {
    "layer_types": ["sliding_attention", "full_attention"] * 18,
    "num_local_experts": 128,
    "num_experts_per_tok": 4,
    "intermediate_size": 2880,
    "vocab_size": 201_088,
    "quantization_config": {"quant_method": "mxfp4"},
}
LLAMA_3 = LLAMA_8B | {"intermediate_size": 14_336, "vocab_size": 128_256}
H100 = int(79.2 * GIB)


def footprint(engine, model, gib, knobs, gpus, args=(), **more):
    sizing = Sizing(from_config(model), int(gib * GIB), knobs, args, {}, gpus, **more)
    return ENGINES[engine].serving_traits.footprint(sizing, None)


def test_a_model_that_nearly_fills_its_gpu_is_inconclusive(rig):
    """vLLM issue 27508 has this lane refused, with a pool of 1.71 GiB."""
    folder_of(rig.folder / "oss", GPT_OSS, int(60.8 * GIB))
    lane = rig.folder / rig.bench.lane(
        engine="vllm", model="oss", knobs={"max_context": 131_072, "memory_utilization": 0.95}
    )

    code, shown = rig.call("plan", lane, "--gpu-memory", "80GiB")

    assert (code, shown.split()[0]) == (3, "INCONCLUSIVE")
    assert "PASS" not in shown and "may not hold one request" in shown and "the pool is between" in shown
    assert rig.json("plan", lane, "--gpu-memory", "141GiB")["verdict"] == "pass"
    assert rig.json("plan", lane, "--gpu-memory", "48GiB", code=1)["verdict"] == "fail"


@pytest.mark.parametrize(
    ("model", "gib", "knobs", "pool"),
    [
        (GPT_OSS, 60.8, {"memory_utilization": 0.95, "max_batch_tokens": 1024}, 1.71),  # vLLM issue 27508
        (LLAMA_3, 14.96, {"memory_utilization": 0.9}, 53.29),  # vLLM pull request 10511
        (LLAMA_3, 14.96, {"memory_utilization": 0.9, "tensor_parallel": 2}, 2 * (71.29 - 7.48 - 3.58 - 1.26)),  # same
    ],
)
def test_the_range_holds_the_pool_in_public_vllm_logs(model, gib, knobs, pool):
    low, high = footprint("vllm", model, gib, knobs, [H100, H100]).pool_range

    assert low <= pool * GIB <= high


@pytest.mark.parametrize(
    ("name", "file_mib"),
    [("llamacpp-7700-cuda-all", 256.63), ("llamacpp-9222-vulkan-all", 136.4), ("llamacpp-9222-vulkan-partial", 136.4)],
)
def test_the_range_holds_the_buffers_that_llamacpp_logged_on_a_gpu(name, file_mib):
    evidence = evidence_of(name)
    load = evidence.log.after_last("llama_model_loader: loaded meta data")
    logged = sum(float(hit[1]) for hit in load.hits(r"(?:CUDA|Vulkan)0 (?:model|KV|compute) buffer size = +([\d.]+)"))
    model = SMOL | {"vocab_size": 49_152, "intermediate_size": 1536}

    [(low, high)] = footprint("llama.cpp", model, file_mib / 1024, evidence.knobs, [H100]).resident_range

    assert low <= logged * 2**20 <= high


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({}, 0),
        ({"knobs": {"kv_cache_bytes": "6.5GiB"}}, 3),  # its likeliest size, 23.5 GiB, would fit
        ({"knobs": {"kv_cache_bytes": "10GiB"}}, 1),
        ({"knobs": {"max_context": 8192}, "args": ["--gpu-memory-utilization", "0.62"]}, 1),
        ({"knobs": {"kv_cache_bytes": "2GiB"}, "args": ["--max-model-len", "32K"]}, 1),
        ({"knobs": {"kv_cache_bytes": "2GiB"}, "args": ["--dtype", "float32"]}, 1),
        ({"args": ["--pipeline-parallel-size", "2"]}, 3),
        ({"knobs": {"kv_cache_bytes": "2GiB", "speculation": "draft", "draft_model": "./8b"}}, 3),
        ({"knobs": {"kv_cache_bytes": "2GiB", "adapters": {"voice": "./elsewhere"}}}, 3),
    ],
)
def test_vllm_passes_only_if_the_worst_case_fits(rig, fields, code):
    assert rig.call("plan", big_lane(rig, "a", **fields), "--gpu-memory", "24GiB")[0] == code


def test_a_containers_model_is_read_through_its_mounts(rig):
    container = {"image": "vllm/vllm-openai:v0.36.0", "mounts": [f"{rig.folder}:/models"]}
    lane = big_lane(rig, "a", model="/models/8b", build={"container": container})

    assert rig.json("plan", lane, "--gpu-memory", "24GiB")["lanes"][0]["weights_bytes"] == 15 * GIB


def test_a_lane_with_no_share_may_take_the_whole_gpu(rig):
    """As vLLM 0.36 does, so that nothing is sure to fit beside it."""
    small = rig.folder / rig.bench.lane(
        "b.yaml", name="b", engine="llama.cpp", model=layouts.hybrid(rig.folder / "tiny").name, knobs={"gpu_layers": 99}
    )
    lane = big_lane(rig, "a", knobs={"max_context": 8192}, build={"version": "0.36"})

    assert rig.call("plan", lane, "--gpu-memory", "80GiB")[0] == 0
    assert rig.call("plan", lane, small, "--gpu-memory", "80GiB")[0] == 3


@pytest.mark.parametrize(
    ("knobs", "args", "code"),
    [
        ({"flash_attention": True}, [], 0),
        ({"flash_attention": False, "micro_batch_tokens": 2048}, [], 3),
        ({"flash_attention": True}, ["--mmproj-auto"], 3),
        ({"flash_attention": True, "speculation": "eagle3"}, [], 3),
    ],
)
def test_llamacpp_passes_only_if_its_compute_buffers_are_sure_to_fit(rig, knobs, args, code):
    folder_of(rig.folder / "8b", LLAMA_3, 15 * GIB)
    knobs = {"max_context": 65_536, "gpu_layers": "all", **knobs}
    lane = rig.folder / rig.bench.lane(engine="llama.cpp", model="8b", knobs=knobs, args=args)

    assert rig.call("plan", lane, "--gpu-memory", "24GiB")[0] == code


@given(
    engine=st.sampled_from(["llama.cpp", "vllm"]),
    model=st.sampled_from([SMOL, LLAMA_3, GPT_OSS, layouts.HYBRID, layouts.SLIDING]),
    gib=st.floats(0.1, 200),
    gpus=st.lists(st.sampled_from([8 * GIB, 24 * GIB, H100]), min_size=1, max_size=2),
    knobs=st.fixed_dictionaries(
        {},
        optional={
            "max_context": st.integers(256, 262_144),
            "max_sequences": st.integers(1, 64),
            "memory_utilization": st.floats(0.1, 1),
            "kv_cache_bytes": st.integers(1, 64 * GIB),
            "gpu_layers": st.integers(0, 99),
        },
    ),
)
def test_the_likeliest_size_lies_in_the_range(engine, model, gib, gpus, knobs):
    found = footprint(engine, model, gib, knobs, gpus)

    for likely, (low, high) in zip(found.resident, found.resident_range, strict=True):
        assert int(low) <= likely <= high
    assert int(found.pool_range.low) <= found.cache.pool_bytes <= found.pool_range.high
