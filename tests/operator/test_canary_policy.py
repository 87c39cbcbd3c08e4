"""What a Canary's author can and cannot get into a twin."""

import builtins
import io
import os
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lanewright.engines.evidence import Evidence
from lanewright.engines.log import EngineLog
from lanewright.engines.registry import ENGINES
from lanewright.errors import LanewrightError
from lanewright.operator import objects, trial
from lanewright.operator.policy import NotAllowedError
from lanewright.operator.spec import CanarySpec, LaneSpec, fingerprint, parsed
from tests.kubernetes.node import expanded

DIGEST = "sha256:" + "a" * 64
LLAMA = {"engine": "llama.cpp", "image": "example.com/llama:b9222", "model": "/models/a.gguf", "args": ["--jinja"]}
VLLM = {"engine": "vllm", "image": "example.com/vllm:v0.32.0", "model": "owner/repo", "args": ["--trust-remote-code"]}
ADAPTERS = ENGINES["vllm"].lora.knob
OWNER = {"apiVersion": "v", "kind": "Canary", "metadata": {"name": "try", "namespace": "n", "uid": "u"}}


def prepared(lane, change=None, **canary):
    settings = parsed(LaneSpec, lane).settings
    serving = {"settings": settings, "fingerprint": fingerprint(settings), "image_id": f"example.com/x@{DIGEST}"}
    spec = parsed(CanarySpec, {"lane": "chat", "change": change or {}, **canary})
    return trial.prepare(spec, {"spec": lane, "status": {"serving": serving}}, None)


def container(found):
    pod = objects.twin(OWNER, "candidate", found.spec, found.launches["candidate"], found.node, found.device)
    return pod["spec"]["containers"][0]


@pytest.mark.parametrize(
    ("lane", "change", "field"),
    [
        (LLAMA, {"image": "example.com/llama-too:b9222"}, "image"),
        (LLAMA, {"image": "example.com/llama:5000/other"}, "image"),
        (LLAMA, {"model": "/proc/self/environ"}, "model"),
        (LLAMA, {"model": "/models/../etc/passwd"}, "model"),
        (LLAMA, {"model": "/models-2/a.gguf"}, "model"),
        (LLAMA, {"model": "stranger/repo:Q4_0"}, "model"),
        (LLAMA, {"knobs": {"lora": ["/models/a,/etc/passwd"]}}, "knobs.lora"),
        (LLAMA, {"knobs": {"chat_template_file": "/var/run/token"}}, "knobs.chat_template_file"),
        (LLAMA, {"args": []}, "args"),
        (LLAMA, {"args": ["--jinja", "--rpc", "example.com:1"]}, "args"),
        (LLAMA, {"args": ["word", "--jinja"]}, "args"),
        (LLAMA, {"args": ["--jinja", "--seed", "1", "---x"]}, "args"),
        (LLAMA, {"args": ["--jinja", "--seed=1", "--seed.x=1"]}, "args"),
        (LLAMA, {"env": {"LLAMA_ARG_RPC": "example.com:1"}}, "env.LLAMA_ARG_RPC"),
        (VLLM, {"model": "owner/repo@refs/pr/1"}, "model"),
        (VLLM, {"knobs": {"speculation": "draft", "draft_model": "stranger/repo"}}, "knobs.draft_model"),
        (VLLM, {"knobs": {ADAPTERS: {"--middleware": "/models/a"}}}, f"knobs.{ADAPTERS}"),
        (VLLM, {"env": {"HF_ENDPOINT": "http://example.com"}}, "env.HF_ENDPOINT"),
    ],
)
def test_what_could_run_code_or_read_a_file_is_refused_by_name(lane, change, field):
    with pytest.raises(NotAllowedError) as refusal:
        prepared(lane | {"canaries": {"args": ["--seed"]}}, change)

    assert refusal.value.where == f"spec.change.{field}"


@pytest.mark.parametrize(
    ("allowed", "change", "word"),
    [
        ({}, {"knobs": {"lora": ["/models/voices/a.gguf"]}}, "/models/voices/a.gguf"),
        ({}, {"model": "/models/b..c.gguf"}, "/models/b..c.gguf"),
        ({"args": ["--seed"]}, {"args": ["--seed", "-1", "--jinja"]}, "-1"),
        ({"models": ["friend/*"]}, {"model": "friend/repo:Q4_0"}, "--hf-repo"),
        ({"images": ["example.com/*"]}, {"image": "example.com/fork:b7000"}, "--model"),
    ],
)
def test_what_the_lane_allows_reaches_the_twin(allowed, change, word):
    assert word in container(prepared(LLAMA | {"canaries": allowed}, change))["args"]


@given(st.text("$(){}A_", max_size=12))
def test_a_value_reaches_the_engine_as_it_was_written(value):
    lane = LLAMA | {"canaries": {"env": ["NOTE"], "args": ["--seed"]}}
    made = container(prepared(lane, {"env": {"NOTE": value}, "args": ["--jinja", "--seed", value]}))

    note = next(each.get("value", "") for each in made["env"] if each["name"] == "NOTE")
    assert (expanded(note, {"A": "secret"}), expanded(made["args"][-1], {"A": "secret"})) == (value, value)


@pytest.mark.parametrize("lane", [LLAMA | {"knobs": {"chat_template_file": __file__}}, VLLM], ids=["llama.cpp", "vllm"])
def test_a_spec_makes_the_operator_open_and_run_nothing_and_lend_no_key(lane, monkeypatch):
    monkeypatch.setenv("LLAMA_API_KEY", "the operator's")
    monkeypatch.setenv("VLLM_API_KEY", "the operator's")
    prepared(lane)  # for what is imported on first use
    with monkeypatch.context() as patch:
        for module, name in ((builtins, "open"), (io, "open"), (os, "stat"), (subprocess, "Popen")):
            patch.setattr(module, name, None)
        found = prepared(lane)
        launch, made = found.launches["candidate"], container(found)
        proof = launch.engine.knobs.get("chat_template_file")
        assert not proof or proof.read(__file__, Evidence({}, EngineLog())) is None

    assert "the operator's" not in str([made, launch.api_key, launch.describe(0)])


def test_a_twin_has_the_lanes_digest_and_secrets_but_a_key_of_its_own():
    secrets = {name: {"name": "keys", "key": name} for name in ("HF_TOKEN", "VLLM_API_KEY")}
    found = prepared(VLLM | {"secrets": {"env": secrets}}, {"knobs": {"max_sequences": 4}})

    made = container(found)
    env = {each["name"]: each for each in made["env"]}
    assert made["image"] == f"{VLLM['image']}@{DIGEST}"
    assert env["HF_TOKEN"]["valueFrom"] == {"secretKeyRef": secrets["HF_TOKEN"]}
    assert env["VLLM_API_KEY"] == {"name": "VLLM_API_KEY", "value": found.launches["candidate"].api_key}
    assert found.launches["candidate"].api_key not in str(found.launches["candidate"].describe(0))


GPU = LLAMA | {"resources": {"limits": {"nvidia.com/gpu": 1, "memory": "8Gi"}}, "twin": {"node": "b"}}


@pytest.mark.parametrize(
    ("lane", "canary", "visible", "gpus", "schedule"),
    [
        (GPU, {}, None, 1, "turns"),
        (GPU | {"canaries": {"devices": ["1"]}}, {"device": "1"}, "1", None, "turns"),
        (GPU | {"canaries": {"devices": ["cpu"]}}, {"device": "cpu"}, "void", None, "turns"),
        (LLAMA, {}, "void", None, "together"),
    ],
)
def test_a_twin_sees_only_the_cards_that_are_meant_for_it(lane, canary, visible, gpus, schedule):
    found = prepared(lane, **canary)

    made = container(found)
    assert {each["name"]: each.get("value") for each in made["env"]}.get(objects.VISIBLE) == visible
    assert made.get("resources", {}).get("limits", {}).get("nvidia.com/gpu") == gpus
    assert found.launches["baseline"].lane.twin.schedule == schedule


@pytest.mark.parametrize(
    ("lane", "canary", "words"),
    [
        (GPU, {"device": "0"}, "spec.canaries.devices"),
        (GPU | {"twin": {"node": "b", "device": "1"}}, {"node": "a"}, "any node but b"),
        (GPU | {"twin": {"device": "1"}}, {"node": "a"}, "set twin.node"),
        (LLAMA | {"resources": {"limits": {"amd.com/gpu": 1}}, "twin": {"device": "1"}}, {}, "only NVIDIA"),
        (LLAMA | {"env": {objects.VISIBLE: "0"}}, {}, "would share production's"),
        (LLAMA, {"parked": {"reason": "x", "image": "example.com/other"}}, "spec.parked.image"),
    ],
)
def test_a_place_or_trigger_that_the_lane_does_not_offer_is_refused(lane, canary, words):
    with pytest.raises(LanewrightError, match=words):
        prepared(lane, **canary)
