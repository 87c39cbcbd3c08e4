"""What can be checked of deploy/ and the workflows without building a container or running Flux."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from tests.support.tools import tool
from tests.support.workbench import ROOT

pytestmark = pytest.mark.kubernetes

MERGE, PULL_REQUEST = ROOT / ".github/workflows/merge.yaml", ROOT / "examples/kubernetes/pull-request.yaml"
MARKER = re.compile(r'(?m)^(?P<key> *(?:- )?\w+: )\S+(?P<comment> # (?P<json>\{"\$imagepolicy": .*\}))$')
NAME, TAG = "registry.test/me/lanewright", "main-abc1234-1800000000"


def documents(text):
    return list(YAML(typ="safe").load_all(text))


def step(workflow, job, name):
    return next(each for each in documents(workflow.read_text())[0]["jobs"][job]["steps"] if each.get("name") == name)


def automation(kind):
    return next(each for each in documents((ROOT / "deploy/flux/automation.yaml").read_text()) if each["kind"] == kind)


def updated(text):
    """As Flux's setters do it: the marker alone decides what replaces the whole value."""
    policy = "{namespace}:{name}".format_map(automation("ImagePolicy")["metadata"])
    values = {policy: f"{NAME}:{TAG}", f"{policy}:name": NAME, f"{policy}:tag": TAG}
    text, count = MARKER.subn(lambda m: m["key"] + values[json.loads(m["json"])["$imagepolicy"]] + m["comment"], text)
    assert count == text.count("$imagepolicy"), "a marker that Flux would not read"
    return text


def image_after_an_update(folder, overlay, edit=str):
    shutil.copytree(ROOT / "deploy", folder)
    for file in folder.rglob("*.yaml"):
        file.write_text(updated(edit(file.read_text())))
    command = [tool("kubectl"), "kustomize", folder / overlay]
    built = subprocess.check_output(command, text=True, env=os.environ | {"KUBECONFIG": os.devnull})
    [image] = re.findall(r"(?m)^        image: (\S+)$", built.partition("\nkind: Deployment\n")[2])
    return image


def test_each_marker_leaves_a_whole_image_and_a_helm_values_marker_would_not(tmp_path):
    values = documents(updated((ROOT / "examples/kubernetes/helm-values.yaml").read_text()))[0]

    assert {image_after_an_update(tmp_path / each, each) for each in ("base", "flux")} == {f"{NAME}:{TAG}"}
    assert values["image"] == {"repository": NAME, "tag": TAG}
    assert image_after_an_update(tmp_path / "x", "base", lambda text: text.replace('wright"}', 'wright:tag"}')) == TAG


def test_the_shipped_image_is_one_that_nobody_can_publish():
    """The operator may create pods anywhere, so a placeholder that resolved would run a stranger's code with that."""
    shipped = "".join(file.read_text() for file in (ROOT / "deploy").rglob("*.yaml"))

    assert set(re.findall(r"(?m)^ +image: ([^/\s]+)/", shipped)) == {"replace-me.invalid"}


def commit(folder, *words, **env):
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-q", "--no-verify", "--allow-empty", "-m", "x", *words]):
        subprocess.run([*git, *command], check=True, env=os.environ | env)


def test_the_policy_orders_the_tags_that_the_workflow_makes_by_time(tmp_path):
    policy, tags = automation("ImagePolicy")["spec"], []
    for seconds, sha in ((1_800_000_000, "f" * 40), (1_800_000_060, "0" * 40)):
        commit(tmp_path, GIT_COMMITTER_DATE=f"{seconds} +0000")
        env = {"GITHUB_REPOSITORY": "Owner/Lanewright", "GITHUB_SHA": sha, "GITHUB_ENV": str(tmp_path / sha)}
        subprocess.run(
            ["bash", "-ec", step(MERGE, "publish", "Name the image")["run"]], cwd=tmp_path, env=os.environ | env
        )
        image, _, tag = (tmp_path / sha).read_text().strip().removeprefix("IMAGE=").partition(":")
        tags.append(re.search(policy["filterTags"]["pattern"], tag)[policy["filterTags"]["extract"].lstrip("$")])

    assert image == "ghcr.io/owner/lanewright"
    assert (tags, policy["policy"]) == (["1800000000", "1800000060"], {"numerical": {"order": "asc"}})
    own_commit = automation("ImageUpdateAutomation")["spec"]["git"]["commit"]["messageTemplate"]
    assert own_commit in step(MERGE, "publish", "Publish")["if"]


def test_actionlint_passes_the_workflows_and_refuses_a_broken_one(tmp_path):
    def lint(*files):
        return subprocess.run(
            [tool("actionlint"), "-shellcheck", tool("shellcheck"), *files], capture_output=True, text=True
        )

    (tmp_path / "broken.yaml").write_text(MERGE.read_text().replace('push "$IMAGE"', "push $IMAGE"))

    assert (lint(MERGE, PULL_REQUEST).returncode, lint(MERGE, PULL_REQUEST).stdout) == (0, "")
    assert "SC2086" in lint(tmp_path / "broken.yaml").stdout


def test_the_image_is_not_root_and_has_what_the_package_is_built_from():
    stages = (ROOT / "deploy/Dockerfile").read_text().split("\nFROM ")
    copied = {word for line in re.findall(r"(?m)^COPY (.*) \S+$", stages[1]) for word in line.split()}
    let_in = set(re.findall(r"(?m)^!(.*)", (ROOT / ".dockerignore").read_text()))

    assert int(re.findall(r"(?m)^USER (\d+):", stages[-1])[-1]) > 0
    assert copied == let_in >= {"pyproject.toml", "README.md", "LICENSE", "src"}
    assert all((ROOT / name).exists() for name in copied)


def test_the_operators_own_pod_is_admitted_at_the_restricted_level(space, cluster):
    assert space.until(lambda: cluster.api.all("pods", "lanewright"))[0]["spec"]["serviceAccountName"] == "lanewright"


def test_the_pull_request_example_canaries_a_changed_lane_file(space, cluster):
    space.serve(canaries={"env": ["FAULT"]})
    (space.folder / "lanes").mkdir()
    lane = "name: chat\nengine: llama.cpp\nmodel: small.gguf\nknobs: {max_context: 2048}\n"
    for text in (lane, lane + "env: {FAULT: cold}\n"):
        (space.folder / "lanes" / "my chat.yaml").write_text(text)
        commit(space.folder)
    env = {"RUNNER_TEMP": str(space.folder), "GITHUB_STEP_SUMMARY": str(space.folder / "summary")}
    env |= {
        "KUBECONFIG_TEXT": space.author().read_text(),
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    }

    script = step(PULL_REQUEST, "canary", "Canary each changed lane")["run"]
    done = subprocess.run(
        ["bash", "-ec", script], cwd=space.folder, env=os.environ | env, capture_output=True, text=True
    )

    assert done.returncode == 1, done.stderr
    assert (space.folder / "summary").read_text().startswith("## FAIL: chat, env.FAULT unset → cold")
