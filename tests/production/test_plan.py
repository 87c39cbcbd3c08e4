"""`plan`, against what real engines logged, and on the layouts of well-known models."""

import json
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lanewright import paths
from lanewright.engines.registry import ENGINES
from lanewright.engines.serving_traits import Sizing
from lanewright.errors import LanewrightError
from lanewright.models.geometry import from_config
from lanewright.models.outline import outline
from lanewright.models.resolve import Source
from lanewright.production.settings import DeclaredLane
from lanewright.store.production import open_production
from tests.models.test_resolve import hub as hub
from tests.production import layouts
from tests.support.captured import evidence_of
from tests.support.workbench import named

GIB = 1 << 30


def config(layers, width, queries, heads, **more):
    names = ("num_hidden_layers", "hidden_size", "num_attention_heads", "num_key_value_heads")
    return dict(zip(names, (layers, width, queries, heads), strict=True)) | {"max_position_embeddings": 8192} | more


SMOL, LLAMA_8B = config(30, 576, 9, 3), config(32, 4096, 32, 8)
LINEAR = {"linear_num_value_heads": 32, "linear_num_key_heads": 16, "linear_conv_kernel_dim": 4}
LINEAR |= {"linear_value_head_dim": 128, "linear_key_head_dim": 128, "full_attention_interval": 4}


@pytest.mark.parametrize("name", ["llamacpp-9222-plain", "llamacpp-9222-tuned", "llamacpp-8646", "llamacpp-5649"])
def test_the_bytes_are_those_that_llamacpp_logged(name):
    evidence = evidence_of(name)

    cache = (
        ENGINES["llama.cpp"]
        .serving_traits.footprint(Sizing(from_config(SMOL), 0, evidence.knobs, (), {}, []), None)
        .cache
    )

    assert cache.pool_bytes == pytest.approx(evidence.capacity.pool.size, rel=0.001)


@pytest.mark.parametrize("name", ["vllm-0.32-plain", "vllm-0.32-tuned"])
def test_the_tokens_are_those_that_vllm_logged(name):
    evidence = evidence_of(name)
    sizing = Sizing(from_config(SMOL), 0, evidence.knobs, (), {"VLLM_CPU_KVCACHE_SPACE": "1"}, [])

    assert ENGINES["vllm"].serving_traits.footprint(sizing, None).cache.pool_tokens == evidence.capacity.pool.tokens


@pytest.mark.parametrize(
    ("model", "cpu_flags", "logged"),
    [(layouts.SLIDING, (), 364_722), (layouts.HYBRID, (), 721_424), (layouts.HYBRID, ("avx512_bf16",), 609_931)],
)
def test_windows_and_states_take_the_pages_that_vllm_gave_them(model, cpu_flags, logged):
    """The figures are vLLM 0.32's, from the boots in tests/real/."""
    env = {"VLLM_CPU_KVCACHE_SPACE": "1"}
    sizing = Sizing(from_config(model), 0, {"prefix_caching": True}, (), env, [], cpu_flags=cpu_flags)

    assert ENGINES["vllm"].serving_traits.footprint(sizing, None).cache.pool_tokens == logged


@pytest.mark.parametrize(
    ("model", "kinds", "values"),
    [
        (LLAMA_8B, {"full": 32}, 65_536),
        (config(28, 3584, 28, 4, sliding_window=4096, use_sliding_window=False), {"full": 28}, 28_672),
        (config(32, 4096, 32, 8, sliding_window=4096), {"sliding": 32}, 65_536),
        (
            {"text_config": config(62, 5376, 32, 16, head_dim=128, sliding_window=1024, model_type="gemma3_text")},
            {"sliding": 52, "full": 10},
            62 * 4096,
        ),
        (config(48, 2048, 16, 2, head_dim=256, **LINEAR), {"recurrent": 36, "full": 12}, 12 * 1024),
        (config(61, 7168, 128, 128, kv_lora_rank=512, qk_rope_head_dim=64), {"full": 61}, 61 * 576),
    ],
    ids=["grouped", "window off", "all windows", "five in six", "hybrid", "latent"],
)
def test_each_layout_is_read(model, kinds, values):
    layers = from_config(model).layers

    assert (Counter(layer.kind for layer in layers), sum(layer.per_token for layer in layers)) == (kinds, values)


def folder_of(path, model, size):
    path.mkdir(exist_ok=True)
    (path / "config.json").write_text(json.dumps(model))
    with (path / "model.safetensors").open("wb") as weights:
        weights.truncate(size)  # a hole
    return path


@given(
    st.dictionaries(
        st.sampled_from([*SMOL, *LINEAR, "layer_types", "text_config"]),
        st.sampled_from([None, 0, -1, "x", [], [1], 1.5, 10**12]),
    )
)
def test_any_config_is_read_or_refused(tmp_path_factory, damage):
    folder = folder_of(tmp_path_factory.getbasetemp() / "damaged", SMOL | damage, 1)
    try:
        geometry = outline(Source("m", "safetensors", folder), {}).geometry
    except LanewrightError as error:
        assert error.remedy
        return
    for engine in (ENGINES["llama.cpp"], ENGINES["vllm"]):
        assert engine.serving_traits.footprint(Sizing(geometry, 1, {}, (), {}, [GIB]), None).cache.request_bytes > 0


def big_lane(rig, name, **fields):
    folder_of(rig.folder / "8b", LLAMA_8B, 15 * GIB)
    lane = {"name": name, "engine": "vllm", "model": "8b", "knobs": {"max_context": 8192, "kv_cache_bytes": "4GiB"}}
    return rig.folder / rig.bench.lane(f"{name}.yaml", **lane | fields)


def test_lanes_that_do_not_fit_together_fit_as_a_group(rig):
    apart = rig.json("plan", big_lane(rig, "a"), big_lane(rig, "b"), "--gpu-memory", "24GiB", code=1)
    grouped = [big_lane(rig, name, serve={"group": "gpu"}) for name in "ab"]
    code, shown = rig.call("plan", *grouped, "--gpu-memory", "24GiB")

    caches = named(apart["lanes"][0]["caches"], "dtype")
    assert [(cache["pool_tokens"], cache["concurrency"]) for cache in caches.values()] == [(32_768, 4), (65_536, 8)]
    assert (caches["auto"]["token_bytes"], caches["auto"]["most_concurrency"]) == (131_072, 7)
    assert (apart["devices"][0]["needed_bytes"], "serve.group" in apart["devices"][0]["remedy"]) == (42 * GIB, True)
    assert (code, shown.splitlines()[0]) == (0, "PASS  GPU 0: 21.00 GiB of 24.00 GiB for a, b")
    assert "does not prove a depth" in shown and "lanewright ceiling" in shown


def test_a_pool_too_small_for_one_request_fails(rig):
    lane = big_lane(rig, "a", knobs={"max_context": 8192, "memory_utilization": 0.62})

    assert "refuse to start" in rig.json("plan", lane, "--gpu-memory", "24GiB", code=1)["lanes"][0]["warnings"][-1]
    assert "is not a size" in rig.refused("plan", lane, "--gpu-memory", "24")


def test_an_unknown_size_is_inconclusive_until_it_has_been_measured(rig):
    lane = big_lane(rig, "a", knobs={"max_context": 8192})
    unknown = rig.json("plan", lane, code=3)
    assert (unknown["lanes"][0]["resident_bytes"], unknown["devices"][0]["needed_bytes"]) == ({"RAM": None}, None)

    with open_production(paths.home()) as store:
        store.record_residency(
            DeclaredLane.read(lane).key, {"resident": [GIB // 2], "pool_bytes": GIB, "pool_tokens": 8192}
        )

    planned = rig.json("plan", lane)
    assert (planned["devices"][0]["needed_bytes"], planned["lanes"][0]["caches"][0]["pool_tokens"]) == (GIB // 2, 8192)


def test_a_model_on_the_hub_is_planned_from_its_header_and_not_downloaded(bench, hub):
    hub.content = layouts.hybrid(bench.folder / "served").read_bytes()

    [lane] = bench.json("plan", bench.lane(engine="llama.cpp", model="owner/repo:Q4_K_M"))["lanes"]

    assert (lane["weights_bytes"], lane["layers"]) == (len(hub.content), {"recurrent": 6, "full": 2})
    assert not [*paths.cache().rglob("*.gguf*")]
