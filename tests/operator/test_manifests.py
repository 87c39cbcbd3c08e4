import json
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner
from yaml import safe_load_all

from lanewright.cli.main import app
from lanewright.errors import LanewrightError
from lanewright.operator import images, manifests, objects, patches
from lanewright.operator.device_queue import DeviceClaim
from lanewright.operator.launch import pod_launch
from lanewright.operator.manifests import PodOptions
from lanewright.operator.spec import LaneSpec, parsed
from lanewright.production.yaml_text import as_yaml
from lanewright.servers.containers.images import image_version
from tests.support.workbench import ROOT

IMAGE = "example.com/llama:server-b9222"
HEAD = "name: Qwen3.5/chat\nengine: llamacpp\nmodel: ./weights/a.gguf\n"


def converted(tmp_path, text, *changes, **options):
    (tmp_path / "lane.yaml").write_text(text)
    found = manifests.read(tmp_path / "lane.yaml", PodOptions(**{"image": IMAGE, "claim": "models"} | options))
    return manifests.resources(found, changes, None), " ".join(found.warnings)


def test_a_lane_file_becomes_a_lane_and_its_changes_a_canary(tmp_path):
    text = HEAD + "knobs: {max_context: 4096, flash_attention: on, gpu_layers: all}\ngate: {slowdown: 0.3}"

    (lane, canary), _ = converted(tmp_path, text, "flash_attention=", "threads=4", "image=x/y", gpus=2, vendor="amd")

    assert lane["metadata"] == {"name": "qwen3-5-chat"}
    assert lane["spec"] == {
        "name": "Qwen3.5/chat",
        "engine": "llama.cpp",
        "model": "/models/weights/a.gguf",
        "knobs": {"max_context": 4096, "flash_attention": True, "gpu_layers": 999},
        "image": IMAGE,
        "resources": {"limits": {"amd.com/gpu": 2}},
        "volume": {"claim": "models"},
        "gate": {"slowdown": 0.3},
    }
    change = {"image": "x/y", "knobs": {"threads": 4}, "unset": ["knobs.flash_attention"]}
    assert canary["spec"] == {"lane": "qwen3-5-chat", "change": change}


def test_secrets_become_references_and_commands_are_left_behind(tmp_path, monkeypatch):
    monkeypatch.setenv("HF", "from-the-shell")
    env = {"HF_TOKEN": "${HF}", "OTHER": "${UNSET}", "PASSWORD": "hunter22", "N": "${HF:-4}", "PRICE": "$$5"}
    launcher = {"start": f"docker run --rm {IMAGE} --port {{port}} {{args}}", "stop": "docker kill x"}
    fields = {"env": env, "args": ["--api-key", "opensesame", "--jinja"], "build": {"launcher": launcher}}

    [lane], notes = converted(
        tmp_path, HEAD + "\n".join(f"{k}: {json.dumps(v)}" for k, v in fields.items()), image=None
    )

    assert (lane["spec"]["env"], lane["spec"]["args"]) == ({"N": "4", "PRICE": "$5"}, ["--jinja"])
    assert set(lane["spec"]["secrets"]["env"]) == {"HF_TOKEN", "OTHER", "PASSWORD", "LLAMA_API_KEY"}
    assert (lane["spec"]["image"], "build.launcher" in notes) == (IMAGE, True)
    assert not any(word in f"{lane} {notes}" for word in ("from-the-shell", "hunter22", "opensesame", "docker"))


@pytest.mark.parametrize(
    ("text", "changes", "options", "words"),
    [
        (HEAD, (), {"image": None}, "give --image"),
        (HEAD, (), {"claim": None}, "give --claim"),
        (HEAD, (), {"host_path": "/srv"}, "either claim or host_path"),
        (HEAD + "knobs: {thraeds: 1}", (), {}, "lane.yaml:4: unknown knob"),
        (HEAD, ("build.executable=/bin/sh",), {}, "no launcher or executable"),
        (HEAD, ("env.HF_TOKEN=hf_abcdefgh",), {}, "holds a secret"),
        (HEAD, ("model=owner/repo@main",), {}, "cannot fetch a hub model by its revision"),
        ("kind: Deployment", (), {}, "neither a lane file nor a Lane"),
        ("kind: Lane\nmetadata: {name: a}\nspec: {engine: vllm, model: a/b}", (), {}, "spec.image"),
    ],
)
def test_bad_input_is_named(tmp_path, text, changes, options, words):
    with pytest.raises(LanewrightError, match=words):
        converted(tmp_path, text, *changes, **options)


@pytest.mark.parametrize("example", ["llamacpp.yaml", "vllm.yaml", "kubernetes/lane.yaml"])
def test_an_example_becomes_a_deployment_and_reads_back_the_same(example, tmp_path):
    [lane], _ = converted(tmp_path, (ROOT / "examples" / example).read_text())
    spec, owner = parsed(LaneSpec, lane["spec"]), lane | {"metadata": lane["metadata"] | {"namespace": "n", "uid": "u"}}

    made = objects.deployment(owner, "1-a", spec, pod_launch(spec, "chat"))["spec"]["template"]["spec"]["containers"][0]

    assert converted(tmp_path, as_yaml([lane]))[0] == [lane]
    assert " --host 0.0.0.0 --port 8080 " in " ".join(made["args"])


def test_production_opens_no_development_routes():
    spec = parsed(LaneSpec, {"engine": "vllm", "model": "a/b@v2", "image": "c", "knobs": {"sleep_mode": True}})

    launch = pod_launch(spec, "chat")

    assert "VLLM_SERVER_DEV_MODE" not in launch.env
    assert launch.arguments[:4] == ["--model", "a/b", "--revision", "v2"]


VALUES = st.sampled_from(["on", "no", "y", "1e3", "010", "1:30", "0x1f", "1_0", "~", "", "null", "a: b", "=", 1, True])
SPECS = st.dictionaries(st.sampled_from(["knobs", "env"]), st.dictionaries(st.sampled_from("abn"), VALUES, min_size=1))


@given(SPECS, SPECS)
def test_a_patch_turns_one_spec_into_the_other_even_when_read_as_yaml_1_1(old, new):
    [patch] = safe_load_all(as_yaml([patches.difference(old, new)]))

    assert {key: value for key, value in patches.merged(old, patch).items() if value} == new


@pytest.mark.parametrize(
    ("image", "image_id", "pinned", "version"),
    [
        (
            "host:5000/a:server-cuda-b7700",
            "docker-pullable://b@sha256:{}",
            "host:5000/a:server-cuda-b7700@sha256:{}",
            "7700",
        ),
        ("a:v0.32.0@sha256:" + "0" * 64, "a@sha256:{}", "a:v0.32.0@sha256:{}", "0.32.0"),
        ("host:5000/a", "sha256:{}", "host:5000/a", None),
        ("a:dev", "docker.io/library/import-2026-12-31@sha256:{}", "a:dev", None),
    ],
)
def test_an_image_is_pinned_only_to_a_digest_that_can_be_pulled(image, image_id, pinned, version):
    assert (images.pinned(image, image_id.format("f" * 64)), image_version(image)) == (
        pinned.format("f" * 64),
        version,
    )


@pytest.mark.parametrize(
    ("first", "second", "meet"),
    [
        (("a", "auto"), ("b", "auto"), False),
        (("a", "0"), ("a", "1"), False),
        (("a", "0,1"), ("a", "1"), True),
        (("a", "0"), ("a", "GPU-1f"), True),
        (("a", "0"), ("a", "auto"), True),
        ((None, "auto"), ("b", "cpu"), True),
    ],
)
def test_claims_meet_unless_they_are_known_to_be_apart(first, second, meet):
    assert (
        DeviceClaim(*first).overlaps(DeviceClaim(*second)) == DeviceClaim(*second).overlaps(DeviceClaim(*first)) == meet
    )


def test_without_the_extra_manifests_works_and_the_others_say_what_to_install(monkeypatch, tmp_path):
    for name in [name for name in sys.modules if name.startswith("lanewright.operator.")]:
        monkeypatch.delitem(sys.modules, name)
        monkeypatch.delattr(name)
    for name in ("kopf", "kubernetes"):
        monkeypatch.setitem(sys.modules, name, None)

    made = CliRunner().invoke(app, ["kube", "manifests", str(ROOT / "examples/kubernetes/lane.yaml")])
    refused = CliRunner().invoke(app, ["kube", "report", "last", "--kubeconfig", str(tmp_path / "none")])

    assert made.stdout.startswith("apiVersion: lanewright.dev/v1\nkind: Lane\n")
    assert "needs the kubernetes extra" in str(refused.exception)


@pytest.mark.parametrize("health", ["8080", ":8080", "0.0.0.0:99999"])
def test_a_bad_address_for_the_health_check_is_refused_before_the_cluster_is_asked(health):
    from lanewright.operator.controller import operate

    with pytest.raises(LanewrightError, match="--health"):
        operate(None, health)


@pytest.mark.parametrize("text", [None, "", "a: [", "- a", "current-context: x"])
def test_a_bad_kubeconfig_is_named(tmp_path, text):
    if text is not None:
        (tmp_path / "config").write_text(text)

    refused = CliRunner().invoke(app, ["kube", "rollback", "chat", "--kubeconfig", str(tmp_path / "config")])

    assert str(refused.exception).startswith(f"{tmp_path / 'config'}: cannot use this kubeconfig")
