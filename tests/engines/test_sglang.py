"""SGLang's commands, and what its server info proves."""

import json
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lanewright.config.diff import Change
from lanewright.config.load import load_lane
from lanewright.engines.log import EngineLog
from lanewright.engines.registry import ENGINES
from lanewright.engines.sglang.settled import flat_info, knob_settings
from lanewright.errors import LanewrightError
from lanewright.operator import objects
from lanewright.operator.launch import pod_launch
from lanewright.operator.spec import LaneSpec
from lanewright.progress import Progress
from lanewright.servers.flag_proofs import SettingsDiff
from lanewright.servers.launch.prepare import prepare_launch
from tests.engines.test_build_flags import imported, rendered  # noqa: F401
from tests.engines.test_sglang_parser import SAMPLES
from tests.production.conftest import rig  # noqa: F401
from tests.production.test_plan import SMOL, folder_of
from tests.support.captured import evidence_of, proofs_of
from tests.support.servers import profile
from tests.support.workbench import write_script

# ruff: noqa: F811
SGLANG, PLAIN, TUNED = ENGINES["sglang"], "sglang-1.0-plain", "sglang-1.0-tuned"
MODULE = "python3 -m sglang.launch_server"


def command(launch):
    return shlex.join(launch.argv(61000))


@pytest.mark.parametrize(
    ("start", "knobs", "args"),
    [
        (f"{MODULE} --model-path a/b --context-length 32Ki --tp 2", {"max_context": 32768, "tensor_parallel": 2}, ""),
        ("sglang serve a/b --mem-frac 0.7 --dp 2", {"memory_utilization": 0.7}, "--dp 2"),
        ("sglang serve --model a/b --disable-radix-cache --port 1", {"prefix_caching": False}, ""),
        ("sglang serve a/b --max-total-tokens 32.3k", {"kv_cache_tokens": 32300}, ""),
        ("sglang serve a/b --chunked-prefill-size -1", {}, "--chunked-prefill-size -1"),
        (
            "sglang serve a/b --speculative-algo NEXTN --speculative-num-steps 3 --speculative-eagle-topk 1",
            {"speculation": "mtp", "speculative_steps": 3, "speculative_branches": 1},
            "",
        ),
        (f"docker run lmsysorg/sglang:v0.5.9 {MODULE} --model a/b --tp-size 4", {"tensor_parallel": 4}, ""),
    ],
)
def test_a_command_is_imported_whole(imported, start, knobs, args):
    lane = imported(start).lane

    assert (lane.engine, lane.model, lane.knobs, shlex.join(lane.args)) == ("sglang", "a/b", knobs, args)


@pytest.mark.parametrize(
    ("build", "start"),
    [
        ({"executable": "/env/bin/sglang"}, "/env/bin/sglang serve"),
        ({"executable": "/env/bin/python"}, "/env/bin/python -m sglang.launch_server"),
        ({"container": "lmsysorg/sglang:v1.0.1"}, f"lmsysorg/sglang:v1.0.1 {MODULE}"),
        ({"container": {"image": "lmsysorg/sglang", "command": "sglang serve"}}, "lmsysorg/sglang sglang serve"),
        ({"container": "me/sglang-with-entrypoint"}, "me/sglang-with-entrypoint"),
        ({"launcher": {"start": "run --port {port} {args}", "stop": "true"}}, "run --port 61000"),
    ],
)
def test_each_kind_of_build_starts_the_server(rendered, build, start):
    assert f"{start} --model-path " in command(rendered("sglang", build=build))


def test_a_drafting_model_gets_all_three_of_its_sizes_or_none(rendered):
    chain = "--speculative-num-draft-tokens 6 --speculative-num-steps 5 --speculative-eagle-topk 1"

    assert chain in command(rendered("sglang", "speculation=eagle3", "speculative_tokens=6"))
    assert chain in command(rendered("sglang", "speculation=mtp", "speculative_steps=5"))
    assert "steps" not in command(rendered("sglang", "speculation=eagle3"))
    assert "steps" not in command(rendered("sglang", "speculation=ngram", "speculative_tokens=6"))


@pytest.mark.parametrize(
    ("changes", "warning"),
    [
        (["speculation=eagle", "speculative_tokens=8", "speculative_steps=3"], "speculative_steps + 1 = 4"),
        (["max_context=4096", "kv_cache_tokens=3000"], "max_context is not reached"),
        (["--flag=--nccl-port=29500"], "only one engine can have"),
        (["--flag=--allow-auto-truncate"], "tells no client"),
        (["--flag=--log-level=warning"], "--log-level is left out"),
    ],
)
def test_a_known_trap_is_warned_of_before_any_boot(rendered, changes, warning):
    [found] = rendered("sglang", *changes).known_issues()

    assert warning in found


def test_vllms_name_for_a_cache_type_is_answered_with_its_own(rendered):
    with pytest.raises(LanewrightError, match="fp8_e4m3"):
        rendered("sglang", "kv_cache_dtype=fp8")


@pytest.mark.parametrize(("flag", "is_set"), [("--grpc-mode", True), ("--grpc-port GRPC_PORT", False)])
def test_only_a_release_that_dies_of_a_high_port_is_given_one_for_grpc(bench, flag, is_set):
    write_script(bench.folder / "bin" / "sglang", f"printf '  --port PORT\\n  {flag}\\n'")
    file = bench.lane(engine="sglang", model=str(folder_of(bench.folder / "m", SMOL, 8)))

    assert ("SGLANG_GRPC_PORT" in prepare_launch(load_lane(bench.folder / file), Progress()).env) is is_set


@pytest.mark.parametrize("inherited", [True, False])
def test_its_key_reaches_it_as_a_flag_and_is_never_shown(rendered, monkeypatch, inherited):
    monkeypatch.setenv("SGLANG_API_KEY" if inherited else "KEY", "open-sesame-42")
    launch = rendered("sglang", env={} if inherited else {"SGLANG_API_KEY": "${KEY}"})

    assert command(launch).endswith("--api-key open-sesame-42")
    assert "sesame" not in json.dumps(launch.describe(61000))


def test_an_emitted_command_keeps_the_key(rig):
    write_script(rig.folder / "bin" / "sglang", "true")
    model, env = str(folder_of(rig.folder / "m", SMOL, 8)), {"SGLANG_API_KEY": "open-sesame-42"}
    rig.bench.lane("chat.yaml", engine="sglang", model=model, env=env)

    _, text = rig.call("promote", rig.run("max_sequences=4"), "--emit", "command")

    assert '--max-running-requests 4 --served-model-name chat --api-key "${API_KEY:?}"' in text


def test_a_pod_starts_the_server_and_takes_its_key_from_the_secret():
    secrets = {"env": {"SGLANG_API_KEY": {"name": "chat", "key": "key"}}}
    spec = LaneSpec(engine="sglang", model="a/b", image="lmsysorg/sglang:v1.0.1", secrets=secrets)
    owner = {"apiVersion": "v1", "kind": "Lane", "metadata": {"name": "chat", "namespace": "ai", "uid": "1"}}

    [made] = objects.deployment(owner, "1-a", spec, pod_launch(spec, "chat"))["spec"]["template"]["spec"]["containers"]

    assert (made["command"], made["args"][:2]) == (MODULE.split(), ["--model-path", "a/b"])
    assert made["args"][-2:] == ["--api-key", "$(SGLANG_API_KEY)"]


def with_info(**fields):
    return {"/server_info": evidence_of(PLAIN).facts["/server_info"] | fields}


# Rules from its source that no CPU shows, put into a real capture.
@pytest.mark.parametrize(
    ("knobs", "facts", "status", "observed"),
    [
        ({"max_sequences": 64}, with_info(effective_max_running_requests_per_dp=20), "overridden", 20),
        ({"max_sequences": 64}, with_info(effective_max_running_requests_per_dp=16, attn_dp_size=4), "proven", 64),
        ({"max_sequences": 2048}, with_info(max_running_requests_cap=8), "overridden", 8),
        ({"max_batch_tokens": 8192}, with_info(chunked_prefill_size=2048), "overridden", 2048),
        ({"memory_utilization": 0.8}, with_info(mem_fraction_static=0.68), "overridden", 0.68),
        ({"kv_cache_tokens": 8200}, with_info(page_size=64), "proven", 8192),
        ({"kv_cache_tokens": 9000}, with_info(page_size=64), "overridden", 8192),
        ({"kv_cache_dtype": "fp8_e4m3"}, with_info(kv_cache_dtype="fp8_e4m3"), "overridden", "bfloat16"),
        (
            {"attention_backend": "torch_native"},
            with_info(prefill_attention_backend="fa3", decode_attention_backend="fa3"),
            "inert",
            "torch_native",
        ),
        ({"speculation": "mtp"}, with_info(speculative_algorithm="EAGLE") | {"verify_steps": 9}, "proven", "mtp"),
        ({"speculation": "ngram"}, with_info(speculative_algorithm="NGRAM"), "inert", "none"),
        ({"speculative_tokens": 8}, with_info(speculative_num_draft_tokens=4) | {"verify_steps": 9}, "overridden", 4),
    ],
)
def test_an_override_is_seen(tmp_path, knobs, facts, status, observed):
    [proof] = proofs_of(PLAIN, tmp_path, knobs=knobs, facts=facts).values()

    assert (proof.status, proof.observed) == (status, observed)


def test_a_state_type_counts_only_for_a_model_that_has_a_state(tmp_path):
    def status(line):
        changes = {"knobs": {"ssm_state_dtype": "float16"}, "facts": with_info(mamba_ssm_dtype="float16")}
        return proofs_of(PLAIN, tmp_path, edit=lambda log: log + line, **changes)["ssm_state_dtype"].status

    assert (status(""), status("Mamba Cache is allocated. max_mamba_cache_size: 64")) == ("inert", "resolved")


def profile_of(name):
    evidence = evidence_of(name)
    settings = knob_settings(evidence.fact("/server_info"), evidence.fact("/v1/models"))
    return profile(engine="sglang", knobs=evidence.knobs, settings=settings, settled=SGLANG.settled(evidence))


def test_any_flag_is_found_in_the_server_info_and_nothing_else_moves_between_boots():
    flags = {
        "--watchdog-timeout": "3000",
        "--tool-call-parser": "qwen",
        "--page-size": "16",
        "--stream-interval": "1",
    }
    changes = [
        Change(setting=name, baseline=None, candidate=value)
        for name, value in (evidence_of(TUNED).knobs | flags).items()
    ]

    found = SettingsDiff(profile_of(PLAIN), profile_of(TUNED), changes)

    statuses = {proof.knob: proof.status for proof in found.proofs()}
    assert list(statuses.values()) == ["resolved", "resolved", "overridden", "resolved"]
    graphs = {"cuda_graph_config.prefill.max_bs", "cuda_graph_config.prefill.bs"}  # which follow the chunk's size
    assert {change.setting for change in found.side_effects()} == graphs


def test_clients_are_told_the_context_that_the_kv_cache_can_hold():
    assert [profile_of(name).settings["max_context"] for name in (PLAIN, TUNED)] == [2048, 3000]


def test_the_schedulers_copy_wins_and_an_old_releases_secrets_are_dropped():
    secret = dict.fromkeys(("api_key", "admin_api_key", "hicache_storage_backend_extra_config"), "open-sesame-42")
    page = {"dtype": "auto", "launch_command": "--api-key open-sesame-42", **secret}

    info = flat_info(page | {"internal_states": [{"dtype": "float16", **secret}]})

    assert info == {"dtype": "float16"}


ALL_KNOBS = SAMPLES | {name: SGLANG.knobs[name].choices.known[1] for name in SGLANG.knobs if SGLANG.knobs[name].choices}


@given(st.data())
def test_any_server_info_is_read_without_an_error(data):
    names = "device page_size max_total_num_tokens max_req_len memory_usage.kvcache attn_dp_size internal_states "
    names += "effective_max_running_requests_per_dp kv_cache_dtype speculative_algorithm attention_backend model_path"
    values = st.none() | st.booleans() | st.integers() | st.text(max_size=4) | st.lists(st.integers(), max_size=1)
    info = flat_info(data.draw(st.dictionaries(st.sampled_from(names.split()), values)))

    evidence = SGLANG.read(ALL_KNOBS, EngineLog(), {"/server_info": info, "verify_steps": 1})

    assert all(
        type(value) in (int, type(None)) for value in (evidence.capacity.context, evidence.capacity.block_tokens)
    )
    for name, value in ALL_KNOBS.items():
        SGLANG.knobs[name].read(value, evidence)
    assert SGLANG.settled(evidence).keys() <= info.keys()
    assert None not in knob_settings(info, None).values()
