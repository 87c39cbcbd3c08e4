"""`promote --emit`, for deployments that Lanewright does not run."""

import json
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st
from ruamel.yaml import YAML

from lanewright.checks.plan import Plan
from lanewright.engines.flags import options
from lanewright.engines.registry import ENGINES
from lanewright.production.emit.change import patched
from tests.support.workbench import write_script

COMPOSE = """\
services:
  web: {image: nginx}
  llm:
    image: ghcr.io/ggml-org/llama.cpp:server
    command: -m /models/m.gguf --port ${PORT} -t 1 --mlock
"""
MANIFEST = """\
apiVersion: v1
kind: Service
metadata: {name: llm}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: llm, namespace: ai, labels: {a: b}}
spec:
  template:
    spec:
      containers:
        - {name: sidecar, image: envoy}
        - {name: engine, image: mine, command: [llama-server], args: [-m, /m.gguf, --threads=4, --port, "9000"]}
"""


@pytest.fixture
def run(rig):
    original = rig.lane(more="env: {OLD: '1'}\n").read_text()
    yield rig.run("threads=8", "args=--swa-full", "env.OLD=", "env.PRICE=$$5", plan=Plan())
    assert ((rig.folder / "chat.yaml").read_text(), rig.json("status")["lanes"]) == (original, [])


def emitted(rig, run, form, text=None, *words):
    (rig.folder / "own.yaml").write_text(text or "")
    found = rig.json("promote", run, "--emit", form, *(["--onto", rig.folder / "own.yaml"] if text else []), *words)
    return YAML(typ="safe").load(found["text"]), found["warnings"]


def test_with_no_command_of_the_users_own_it_is_the_lanes_on_the_usual_port(rig, run):
    words = shlex.split(rig.call("promote", run, "--emit", "command")[1])

    flags = {option.flag: option.values for option in options(words)}
    assert words[:2] == ["PRICE=$5", str(rig.folder / "server")]
    assert (flags["--port"], flags["--threads"], flags["--swa-full"]) == (("8080",), ("8",), ())
    assert not flags.keys() & {"-lv", "--metrics"}


def test_a_new_image_is_in_the_command_and_in_the_patch(rig):
    docker = write_script(rig.folder / "docker", "exit 0")
    start = f"{docker} run --name t-{{port}} -p {{port}}:{{port}} llama.cpp:%s --port {{port}} {{args}}"
    launcher = json.dumps({"launcher": {"start": start % "old", "stop": "true"}})
    file = rig.lane(more="args: [--seed, '0']\n")
    file.write_text(file.read_text().replace("{executable: ./server}", launcher))
    run = rig.run(f"build.launcher.start={start % 'new'}")

    command = rig.call("promote", run, "--emit", "command")[1]
    assert "--name t-8080 -p 8080:8080 llama.cpp:new --port 8080 " in command and "--seed 0" in command
    assert emitted(rig, run, "compose", COMPOSE)[0]["services"]["llm"]["image"] == "llama.cpp:new"


@pytest.mark.parametrize("before", [["--max-model-len", "1"], ["--max-model-len", "7"], []])
def test_a_model_that_follows_a_changed_flag_stays(before):
    words = patched(["--max-model-len", "1", "a/b"], before, ["--max-model-len", "2"], ENGINES["vllm"])

    assert words[0] == ["--max-model-len", "2", "a/b"]


def test_a_compose_patch_changes_only_what_the_run_did(rig, run):
    patch, warnings = emitted(rig, run, "compose", "\ufeff" + COMPOSE.replace("\n", "\r\n"))

    command = "-m /models/m.gguf --port ${PORT} --threads 8 --mlock --swa-full"
    assert patch == {"services": {"llm": {"command": command, "environment": {"OLD": None, "PRICE": "$$5"}}}}
    assert [text.endswith("and not the container's image") for text in warnings] == [True]


def test_a_setting_that_was_tried_and_that_the_deployment_lacks_is_named(rig):
    rig.lane(more="    max_context: 512\nargs: [--mlock, --jinja]\n")

    warnings = emitted(rig, rig.run("threads=2", plan=Plan()), "compose", COMPOSE)[1]

    assert warnings[0].startswith("the run also had --ctx-size 512 --parallel 1 --jinja, which ")


@pytest.mark.parametrize(
    ("theirs", "patch"),
    [
        ('-t 4 ${MORE:--ngl 9} -a "${NAME}"', '--threads 8 ${MORE:--ngl 9} -a "${NAME}" --swa-full'),
        ("-t 1 -fa on -a 'my model'", ["--threads", "8", "-fa", "on", "-a", "my model", "--swa-full"]),
    ],
)
def test_a_compose_line_still_splits_as_it_did(rig, run, theirs, patch):
    services = {"idle": None, "web": {"command": "echo it's"}, "llm": {"image": "llama.cpp", "command": theirs}}

    assert emitted(rig, run, "compose", json.dumps({"services": services}))[0]["services"]["llm"]["command"] == patch


def test_a_manifest_may_be_a_list_or_have_a_directive_and_an_error_has_its_line(rig, run):
    listed = json.dumps({"kind": "List", "items": list(YAML(typ="safe").load_all(MANIFEST))})
    expected = emitted(rig, run, "kubernetes", MANIFEST)

    for text in (listed, f"--- {listed}", f"%YAML 1.1\n---\n{MANIFEST}...\n"):
        assert emitted(rig, run, "kubernetes", text) == expected
    (rig.folder / "own.yaml").write_text(MANIFEST.replace("  template", "\ttemplate"))
    assert "own.yaml:9: " in rig.refused("promote", run, "--emit", "kubernetes", "--onto", rig.folder / "own.yaml")


def test_a_kubernetes_patch_names_the_workload_and_tells_of_another_baseline(rig, run):
    patch, warnings = emitted(rig, run, "kubernetes", MANIFEST)

    assert (patch["kind"], patch["metadata"]) == ("StatefulSet", {"name": "llm", "namespace": "ai"})
    assert patch["spec"]["template"]["spec"]["containers"] == [
        {
            "name": "engine",
            "args": "-m /m.gguf --threads 8 --port 9000 --swa-full".split(),
            "env": [{"name": "OLD", "$patch": "delete"}, {"name": "PRICE", "value": "$5"}],
        }
    ]
    assert warnings[0].endswith("is not the run's baseline in --threads")


def test_a_secret_becomes_a_variable_that_must_be_given(rig):
    rig.lane()
    run = rig.run("args=--alias a$b --api-key my-real-key-123", "env.HF_TOKEN=hunter2hunter2")

    patch, warnings = emitted(rig, run, "compose", COMPOSE.replace("--mlock", "--hf-token=my-own-token-456"))
    service = patch["services"]["llm"]
    assert service["command"].endswith(" '--hf-token=${HF_TOKEN:?}' --alias 'a$$b' --api-key '${API_KEY:?}'")
    assert service["environment"] == {"HF_TOKEN": "${HF_TOKEN:?}"}
    assert "--quick" in warnings[0] and warnings[-1].endswith("must hold HF_TOKEN, API_KEY")

    [container] = emitted(rig, run, "kubernetes", MANIFEST)[0]["spec"]["template"]["spec"]["containers"]
    assert container["args"][-1] == "$(API_KEY)"
    assert [each["valueFrom"]["secretKeyRef"]["key"] for each in container["env"]] == ["HF_TOKEN", "API_KEY"]

    command = rig.json("promote", run, "--emit", "command")["text"]
    assert command.startswith('HF_TOKEN="${HF_TOKEN:?}" ') and command.endswith(' --api-key "${API_KEY:?}"\n')


def test_without_the_deployments_file_a_patch_holds_a_whole_command(rig, run):
    patch, warnings = emitted(rig, run, "compose", None, "--service", "llm")

    flags = [option.flag for option in options(patch["services"]["llm"]["command"])]
    assert flags == "--model --host --port --alias --cache-prompt --threads --swa-full".split()
    assert "--onto" in warnings[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MANIFEST, "this is not a compose file"),
        ("services: {web: {image: nginx}}", "no containers here run llama.cpp"),
        ("services: {a: {command: sh -c 'llama-server -m x'}}", "through a shell"),
        ("services: {a: {entrypoint: [/bin/bash, -ec], command: [llama-server -m x]}}", "through a shell"),
    ],
    ids=["another kind", "no engine", "a script", "a script after the entry point"],
)
def test_a_file_that_cannot_be_patched_is_refused(rig, run, text, message):
    (rig.folder / "own.yaml").write_text(text)

    assert message in rig.refused("promote", run, "--emit", "compose", "--onto", rig.folder / "own.yaml")


def test_a_failed_run_is_emitted_only_with_a_reason_that_is_recorded(rig):
    rig.lane()
    run = rig.run("threads=8", verdict="fail")

    assert "did not pass" in rig.refused("promote", run, "--emit", "command")
    rig.json("promote", run, "--emit", "command", "--override", "noise")
    assert [(entry["action"], entry["reason"]) for entry in rig.json("history", "chat")["history"]] == [
        ("emit", "noise")
    ]


FLAGS = st.dictionaries(
    st.sampled_from(["--a", "--b", "--c", "--threads"]), st.lists(st.sampled_from("12"), max_size=2)
)


@given(FLAGS, FLAGS)
def test_patching_the_baseline_gives_the_candidate_and_keeps_the_rest(before, after):
    def words(flags):
        return [word for flag, values in flags.items() for word in (flag, *values)]

    theirs = ["serve", "--own", "x", *words(before)]

    result, unlike = patched(theirs, words(before), words(after), ENGINES["llama.cpp"])

    assert (result[:3], unlike) == (theirs[:3], [])
    assert {option.flag: list(option.values) for option in options(result[3:])} == after
