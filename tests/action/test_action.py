"""The GitHub Action, in a real Git repository and against a stand-in for GitHub."""

import json
import re
import shutil
import subprocess

import pytest

from lanewright.action import __main__ as action
from lanewright.action.checkout import Checkout
from lanewright.action.comment import Comment
from lanewright.action.servers import changed_servers
from lanewright.errors import LanewrightError
from lanewright.importers import advice, compose_files
from tests.action.rig import ACTION, TOKEN, Repository, context_of, evaluated, github, run_steps
from tests.support.manual import blocks
from tests.support.runs import run_with
from tests.support.tools import tool
from tests.support.workbench import ROOT, Workbench

LANE = "name: chat\nengine: llama.cpp\nmodel: ../model.gguf\nargs: --chat-template-file chat.jinja -c 512\n"
COMPOSE = """
services:
  web: {image: nginx}
  chat:
    image: ghcr.io/ggml-org/llama.cpp:server
    command: -m /models/chat.gguf -c ${CONTEXT:-512}
    ports: ["8080:8080"]
    env_file: ../outside.env
    volumes: ["./models:/models", "./templates:/templates", "../shared:/shared", "cache:/cache"]
  code:
    image: vllm/vllm-openai:v0.32.0
    command: a/code --max-model-len 4096
volumes: {cache: }
"""
BUILT = "services: {chat: {build: ., command: llama-server -m /m.gguf}}"


@pytest.fixture
def repository(tmp_path, monkeypatch):
    for module in (advice, compose_files):  # tests/docker shows that Compose itself reads files alike
        monkeypatch.setattr(module, "compose_program", lambda: None)
    (tmp_path / "outside.env").write_text("A=1\n")
    return Repository(tmp_path)


@pytest.fixture
def api():
    with github() as server:
        yield server


def pairs_of(repository, before, after, **settings):
    repository.pull_request(before, after)
    return changed_servers(Checkout(repository.folder, repository.temp, repository.head), ["*.yaml"], settings)


@pytest.fixture
def canary_step(repository, monkeypatch):
    """Run that step in this process, and return its exit code."""

    def run(inputs=(), **event):
        own = {
            name: evaluated(value, context_of(dict(inputs)))
            for name, value in ACTION["runs"]["steps"][1]["env"].items()
        }
        for name, value in (repository.environment(**event) | own).items():
            monkeypatch.setenv(name, value)
        return action.main("canary")

    return run


def test_only_the_service_that_changed_is_paired_and_its_paths_are_alike(repository):
    after = {"compose.yaml": COMPOSE.replace(":-512", ":-1024")}

    [(old, new)] = pairs_of(repository, {"compose.yaml": COMPOSE}, after, twin={"device": "1"})

    assert (new.service, old.lane.knobs["max_context"], new.lane.knobs["max_context"]) == ("chat", 512, 1024)
    assert (old.lane.build, old.lane.env, old.lane.twin.device) == (new.lane.build, {"A": "1"}, "1")
    assert f"{repository.folder}/models:/models" in old.lane.build.container.mounts


@pytest.mark.parametrize(
    "after",
    [
        {"compose.yaml": "# A comment\n" + COMPOSE.replace("8080:", "9090:").replace("nginx", "caddy")},
        {"lanes/chat.yaml": LANE + "gate: {slowdown: 0.5}\n"},
        {"lanes/chat.yaml": None, "lanes/renamed.yaml": LANE},
        {"README.md": "Hello", "other.yaml": "a: ["},
    ],
)
def test_an_edit_that_no_engine_would_notice_tries_nothing(repository, after):
    before = {"compose.yaml": COMPOSE, "lanes/chat.yaml": LANE, "broken.yaml": LANE + "knobs: {nothing: 1}"}

    assert pairs_of(repository, before, after) == []


@pytest.mark.parametrize(
    "after",
    [
        {".env": "CONTEXT=1024"},
        {"compose.override.yaml": "services: {chat: {command: -m /models/chat.gguf -c 1024}}"},
        {"compose.yaml": COMPOSE.replace("  chat:", "  talk:").replace(":-512", ":-1024")},
        {"compose.yaml": None, "docker-compose.yaml": COMPOSE.replace(":-512", ":-1024")},
    ],
)
def test_a_change_is_found_through_other_files_and_new_names(repository, after):
    [(old, new)] = pairs_of(repository, {"compose.yaml": COMPOSE}, after)

    assert (old.lane.knobs["max_context"], new.lane.knobs["max_context"]) == (512, 1024)


def test_the_baseline_gets_the_old_content_of_a_file_that_it_names(repository):
    templates = ("lanes/chat.jinja", "templates/chat.jinja")
    before = {"compose.yaml": COMPOSE, "lanes/chat.yaml": LANE} | dict.fromkeys(templates, "old")

    (service, _), (lane, _) = pairs_of(repository, before, dict.fromkeys(templates, "new"))

    mounted = service.lane.build.container.mounts[1].removesuffix(":/templates")
    assert (lane.lane.folder / lane.lane.args[1]).read_text() == "old"
    assert (repository.folder / mounted / "chat.jinja").read_text() == "old"
    assert (lane.lane.folder, lane.lane.model) == (repository.folder / "lanes", "../model.gguf")
    assert repository.git("status", "--porcelain") == ""


def test_a_lane_that_left_its_folder_still_finds_an_untracked_model(repository):
    before = {"lanes/chat.yaml": LANE, ".gitignore": "*.gguf", "model.gguf": "weights"}

    [(old, new)] = pairs_of(repository, before, {"lanes/chat.yaml": None, "chat.yaml": LANE.replace("../", "")})

    assert [(side.lane.folder / side.lane.model).read_text() for side in (old, new)] == ["weights"] * 2


def test_a_folder_that_became_a_link_leaves_its_target_alone(repository, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere/a").write_text("kept")
    base = repository.commit({"chat.yaml": LANE, "data/a": "old"})
    repository.git("rm", "-r", "data")
    (repository.folder / "data").symlink_to(tmp_path / "elsewhere")
    head = repository.commit({})
    repository.git("checkout", repository.git("commit-tree", "-p", base, "-p", head, "-m", "Merge", "HEAD^{tree}"))

    checkout = Checkout(repository.folder, repository.temp, head)

    assert checkout.before(repository.folder / "data/a").read_text() == "old"
    assert (tmp_path / "elsewhere/a").read_text() == "kept"


@pytest.mark.parametrize(
    ("after", "inputs", "event", "code", "words"),
    [
        ({"chat.yaml": None}, {}, {}, 0, "**REMOVED** chat.yaml"),
        ({"chat.yaml": LANE.replace("engine", "engin")}, {}, {}, 2, "**ERROR** chat.yaml. chat.yaml:"),
        ({"compose.yaml": "services: ["}, {}, {}, 2, "**ERROR** compose.yaml"),
        ({"Dockerfile": "FROM b"}, {}, {}, 3, "builds no image"),
        ({}, {}, {"source": "other/servers"}, 3, "from a fork"),
        ({}, {"allow-forks": "true"}, {"source": "other/servers"}, 0, "nothing was tried"),
        ({}, {"allow-forks": "no"}, {"source": "other/servers"}, 2, "not true or false"),
        ({}, {"files": "lanes/*"}, {}, 2, "no compose file or lane file matches"),
        ({}, {"time-limit": "5m"}, {}, 2, "not a number"),
        ({}, {"settings": "knobs: {}"}, {}, 2, "give twin, gate or model"),
    ],
)
def test_what_needs_no_canary_is_reported(repository, canary_step, after, inputs, event, code, words):
    repository.pull_request({"chat.yaml": LANE, "compose.yaml": BUILT, "Dockerfile": "FROM a"}, after)

    assert canary_step(inputs, **event) == code
    assert words in repository.summary().replace("\u2060", "")


def test_another_checkout_or_event_is_no_pass(repository, canary_step, capsys):
    repository.pull_request({"chat.yaml": LANE}, {})
    assert (canary_step(event="pull_request_target"), "on: pull_request`" in capsys.readouterr().out) == (2, True)

    repository.git("checkout", "HEAD^")
    assert (canary_step(), "fetch-depth" in repository.summary()) == (2, True)


@pytest.mark.parametrize(("verdict", "code"), [("pass", 0), ("fail", 1), ("inconclusive", 3), ("measured", 3)])
def test_the_gravest_verdict_is_the_checks(repository, canary_step, monkeypatch, verdict, code):
    def run_canary(baseline, candidate, progress, plan):
        tried.append((candidate.name, baseline is candidate, plan.time_limit))
        return run_with().model_copy(update={"verdict": verdict if candidate.name == "chat" else "pass"})

    tried = []
    monkeypatch.setattr(action, "run_canary", run_canary)
    new = LANE.replace("name: chat", "name: new")
    repository.pull_request({"chat.yaml": LANE}, {"chat.yaml": LANE.replace("512", "1024"), "a.yaml": new})

    assert canary_step({"time-limit": "60"}) == code
    assert tried == [("chat", False, 60), ("new", True, 60)]
    assert repository.outputs()["verdict"] == verdict.replace("measured", "inconclusive")


def test_a_crash_leaves_a_report_that_replaces_an_earlier_pass(repository, canary_step, monkeypatch):
    repository.pull_request({"chat.yaml": LANE}, {"chat.yaml": LANE.replace("512", "1024")})
    monkeypatch.setattr(action, "run_canary", lambda *_: 1 / 0)

    with pytest.raises(ZeroDivisionError):
        canary_step()

    assert (repository.temp / repository.outputs()["report"]).read_text().startswith("# Lanewright: ERROR")


def write(api, text, key="job", **options):
    Comment(api.url, TOKEN, "owner/servers", 7, key).write(text, **options)


@pytest.mark.parametrize("kind", ["Bot", "User"])
def test_each_job_updates_its_own_comment_and_nobody_elses(api, kind):
    api.user = {"login": "ci", "type": kind}
    write(api, "unwanted", only_update=True)
    write(api, "first")
    pasted = {"body": api.comments[0]["body"], "user": {"login": "someone", "type": "User"}}
    api.comments[:0] = [dict(pasted) for _ in range(120)]

    write(api, "another job's", key="other")
    write(api, "second", only_update=True)

    assert [each["body"].splitlines()[1] for each in api.comments] == ["first"] * 120 + ["second", "another job's"]


def test_a_long_report_loses_its_folded_tables_and_then_its_end(api):
    write(api, "verdict\n<details>\n" + "é" * 70_000 + "\n</details>\nlast\n" + "a row\n" * 20_000)

    assert re.search(r"verdict\nlast\n(a row\n)+\n.*job's summary", api.comments[0]["body"])


def test_a_read_only_token_is_explained(api):
    api.read_only = True
    with pytest.raises(LanewrightError, match=r"403.*pull-requests: write"):
        write(api, "verdict")


def test_no_input_is_put_into_a_script_and_engines_do_not_get_the_token():
    steps = ACTION["runs"]["steps"]
    used = {name for step in steps for name in re.findall(r"inputs\.([\w-]+)", json.dumps(step["env"]))}

    assert not any("${{" in step["run"] for step in steps)
    assert used == ACTION["inputs"].keys()
    assert [step["name"] for step in steps if "inputs.token" in json.dumps(step["env"])] == ["Comment"]


@pytest.mark.lengthy
def test_the_actions_steps_comment_a_failure_and_then_replace_it(repository, api, bench):
    def lane(fault):
        (repository.folder / "lanes").mkdir(exist_ok=True)
        Workbench(repository.folder / "lanes").scripted_lane(fault)
        return {"lanes/lane.yaml": (repository.folder / "lanes/lane.yaml").read_text()}

    broken, sound = lane("mute"), lane("")
    shadow = {"lanewright/__init__.py": "raise SystemExit('the checkout was imported')"}
    repository.pull_request(sound | shadow, broken)

    code, log = run_steps(repository, api, quick="true")

    [comment] = api.comments
    assert (code, "::error title=Lanewright::fail: lanes/lane.yaml" in log) == (1, True), log
    assert "## FAIL: chat, env.FAULT" in comment["body"]
    assert comment["body"].endswith(repository.summary())

    repository.pull_request(sound, {})
    assert run_steps(repository, api)[0] == 0
    assert ["UNCHANGED" in each["body"] for each in api.comments] == [True]


@pytest.mark.slow
def test_the_guides_workflow_and_the_actions_scripts_pass_their_linters(repository):
    def lint(text):
        repository.commit({".github/workflows/canary.yaml": text.replace("OWNER/lanewright@COMMIT", "./")})
        command = [tool("actionlint"), "-shellcheck", tool("shellcheck"), "-ignore", 'label "gpu" is unknown']
        return subprocess.run(command, cwd=repository.folder, capture_output=True, text=True).stdout

    shutil.copy(ROOT / "action.yml", repository.folder)
    workflow = blocks(ROOT / "docs/guides/ci.md")[0].text
    scripts = [{"run": step["run"]} for step in ACTION["runs"]["steps"]]

    assert lint(workflow) == ""
    assert lint(json.dumps({"on": "push", "jobs": {"a": {"runs-on": "ubuntu-24.04", "steps": scripts}}})) == ""
    assert 'input "setting" is not defined' in lint(workflow.replace("settings:", "setting:"))
