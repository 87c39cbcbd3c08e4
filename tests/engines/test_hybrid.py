"""Hybrid models on vLLM: the proofs in two captures of the tiny one, `plan`, and the warnings before a boot."""

import shlex

import pytest

from lanewright.config.load import load_lane
from lanewright.engines.registry import ENGINES
from lanewright.engines.serving_traits import Sizing
from lanewright.errors import LanewrightError
from lanewright.models.geometry import from_config
from lanewright.servers.launch.prepare import expected_launch
from tests.production.conftest import rig as rig
from tests.production.test_plan import GIB, LINEAR, SMOL, config, folder_of
from tests.support.captured import evidence_of, proofs_of
from tests.support.hybrid_model import CONFIG

OFF, ON = "vllm-0.32-hybrid-off", "vllm-0.32-hybrid-on"  # with a state in float32, and in bfloat16
LARGE = config(64, 5120, 24, 4, head_dim=256, mamba_ssm_dtype="float32", **LINEAR | {"linear_num_value_heads": 48})


def with_labels(name, **labels):
    return {"cache_config": evidence_of(name).fact("cache_config") | labels}


def test_a_dropped_mode_is_overridden_with_the_line_that_says_why(tmp_path):
    assert "'none' when prefix caching is disabled" in proofs_of(OFF, tmp_path)["mamba_cache_mode"].evidence


def test_an_overridden_state_type_quotes_its_own_line_and_not_the_modes(tmp_path):
    reset = "Reset SSM cache type to float32 for accelerated GDN mamba backend 'granitemoehybrid'."
    proof = proofs_of(OFF, tmp_path, knobs={"ssm_state_dtype": "float16"}, edit=lambda log: log + reset)

    assert proof["ssm_state_dtype"].status == "overridden"
    assert reset in proof["ssm_state_dtype"].evidence
    assert "Mamba cache mode" not in proof["ssm_state_dtype"].evidence


def test_a_state_type_is_proven_by_the_states_size(tmp_path):
    for name, other, ratio in ((ON, OFF, "0.51"), (OFF, ON, "1.96")):
        proof = proofs_of(name, tmp_path, baseline=evidence_of(other))["ssm_state_dtype"]

        assert proof.status == "proven"
        assert f"{ratio} times the baseline's" in proof.evidence


@pytest.mark.parametrize(("padding", "status"), [("22.14%", "inert"), ("2.00%", "unknown")])
def test_a_state_type_that_only_the_metric_shows_is_not_proven(tmp_path, padding, status):
    shown = {"knobs": {"ssm_state_dtype": "bfloat16"}, "facts": with_labels(OFF, mamba_ssm_cache_dtype="bfloat16")}

    proofs = proofs_of(
        OFF, tmp_path, edit=lambda log: log.replace("22.14%", padding), baseline=evidence_of(OFF), **shown
    )

    assert proofs["ssm_state_dtype"].status == status


def test_a_halved_state_beside_a_halved_kv_cache_is_proven_though_the_block_stays(tmp_path):
    facts = with_labels(OFF, mamba_ssm_cache_dtype="bfloat16", cache_dtype="fp8")

    proofs = proofs_of(OFF, tmp_path, knobs={"ssm_state_dtype": "bfloat16"}, facts=facts, baseline=evidence_of(OFF))

    assert proofs["ssm_state_dtype"].status == "proven"


def footprint(model, knobs, args=(), gpus=(), **more):
    sizing = Sizing(from_config(model), 0, knobs, args, {"VLLM_CPU_KVCACHE_SPACE": "1"}, gpus, **more)
    return ENGINES["vllm"].serving_traits.footprint(sizing, None)


@pytest.mark.parametrize("name", [OFF, ON])
def test_the_planned_pool_and_block_are_those_that_vllm_logged(name):
    evidence = evidence_of(name)

    planned = footprint(CONFIG, evidence.knobs)

    assert planned.cache.pool_tokens == evidence.capacity.pool.tokens
    assert (f"block holds about {evidence.capacity.block_tokens} tokens" in "".join(planned.notes)) == (name == ON)


def test_each_way_of_setting_the_states_type_is_planned():
    def request(*args, **knobs):
        return footprint(CONFIG, {"max_context": 128, **knobs}, args).cache.request_bytes

    assert request(ssm_state_dtype="int8") < request() == request(ssm_state_dtype="bfloat16")
    assert request() < request(ssm_state_dtype="float32") == request("--mamba-cache-dtype", "float32")
    assert request("--mamba-cache-dtype", "float32", ssm_state_dtype="float16") == request()


@pytest.mark.parametrize(
    ("fields", "gpu", "code"),
    [
        ({}, "48GiB", 1),
        ({"knobs": {"max_sequences": 64}}, "48GiB", 0),
        ({"args": ["--max-num-seqs", "64"]}, "48GiB", 0),
        ({"args": ["--enforce-eager"]}, "48GiB", 0),
        ({"knobs": {"kv_cache_bytes": "16GiB"}}, "48GiB", 0),
        ({"knobs": {"kv_cache_bytes": "16GiB"}}, "80GiB", 3),  # an H100 runs 1,024 at once, and an A100 256
    ],
)
def test_a_plan_fails_if_the_pool_has_fewer_blocks_than_sequences(rig, fields, gpu, code):
    folder_of(rig.folder / "large", LARGE, 15 * GIB)
    knobs = {"max_context": 8192, "kv_cache_bytes": "4GiB"} | fields.get("knobs", {})
    lane = rig.bench.lane(engine="vllm", model="large", **fields | {"knobs": knobs})

    found, shown = rig.call("plan", rig.folder / lane, "--gpu-memory", gpu)

    assert (found, "set max_sequences below" in " ".join(shown.split())) == (code, code != 0)


def test_the_mode_that_0_32_has_dropped_is_refused(bench):
    file = bench.folder / bench.lane(engine="vllm", model="owner/repo", knobs={"mamba_cache_mode": "all"})

    assert "all" in expected_launch(load_lane(file, ["build.version=0.19"]))[0].flags
    with pytest.raises(LanewrightError, match="needs --mamba-cache-mode all"):
        expected_launch(load_lane(file, ["build.version=0.32"]))


@pytest.mark.parametrize(
    ("risky", "mended", "words"),
    [
        ("mamba_cache_mode=none", "prefix_caching=off", "replaces none"),
        ("model=dense ssm_state_dtype=float32", "model=hybrid", "no recurrent state"),
        ("ssm_state_dtype=fp8", "args=--use-replayssm --mamba-backend flashinfer", "needs Mamba-2"),
        ("args=--no-enable-chunked-prefill build.version=0.32", "build.version=0.36", "needs chunked prefill"),
    ],
)
def test_what_is_known_to_fail_is_warned_of(bench, risky, mended, words):
    folder_of(bench.folder / "dense", SMOL, 8)
    folder_of(bench.folder / "hybrid", CONFIG, 8)
    file = bench.folder / bench.lane(engine="vllm", model="hybrid")

    def warnings(*more):
        return expected_launch(load_lane(file, [*shlex.split(risky), *more]))[0].known_issues()

    [warning] = warnings()
    assert words in warning
    assert warnings(mended) == []
