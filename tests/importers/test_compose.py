"""Compose projects where Compose is not installed, and the names that an imported lane keeps."""

import json

import pytest

from lanewright.config.load import load_lane
from lanewright.errors import LanewrightError
from lanewright.importers.lane import import_lane
from lanewright.servers.launch.prepare import expected_launch
from tests.support.compose_projects import BASE, PROJECTS, check_project
from tests.support.workbench import write_script


@pytest.fixture(autouse=True)
def no_compose(tmp_path):
    for program in ("docker", "docker-compose"):
        write_script(tmp_path / "bin" / program, "exit 1")


@pytest.mark.parametrize("name", PROJECTS)
def test_a_project_is_read_whole(name, tmp_path):
    check_project(name, tmp_path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("include: [compose.yaml]\n", "more than 50 times"),
        ("services: {a: {extends: a}}\n", "more than 50 times"),
        ("services: {a: {extends: {file: gone.yaml, service: a}}}\n", "gone.yaml: cannot read this file"),
        ("services: {a: {extends: b}}\n", "check it with `docker compose config`"),
    ],
)
def test_a_project_that_cannot_be_put_together_is_refused(tmp_path, text, message):
    (tmp_path / "compose.yaml").write_text(text)

    with pytest.raises(LanewrightError, match=message):
        import_lane(text, "compose.yaml", tmp_path, None, tmp_path / "compose.yaml")


def test_the_notes_give_the_line_that_stops_and_starts_the_service(tmp_path):
    (tmp_path / "llm.yaml").write_text(BASE)
    notes = import_lane(BASE, "llm.yaml", tmp_path, None, tmp_path / "llm.yaml").notes

    production = json.loads(notes[-1].removeprefix("twin: "))["production"]
    assert production == {verb: f"cd {tmp_path} && docker compose --file llm.yaml {verb} llm" for verb in production}


@pytest.mark.parametrize(
    ("command", "served", "called"),
    [
        ("vllm serve Qwen/Qwen3-8B", "--served-model-name Qwen/Qwen3-8B", {"Qwen/Qwen3-8B"}),
        ("vllm serve /models/qwen", "--served-model-name /models/qwen", {"qwen", "/models/qwen"}),
        ("vllm serve a/b --served-model-name qwen3:8b", "--served-model-name qwen3:8b", {"qwen3-8b", "qwen3:8b"}),
        ("vllm serve a/b --served-model-name one two", "--served-model-name one two", {"one", "two"}),
        ("llama-server -m /models/m-Q8_0.gguf", "--alias m-Q8_0.gguf", {"m-Q8_0.gguf"}),
        ("llama serve -hf a/b:Q8_0", "--alias a/b:Q8_0", {"a/b-Q8_0", "a/b:Q8_0"}),
    ],
)
def test_clients_can_call_the_model_what_they_did(tmp_path, command, served, called):
    (tmp_path / "lane.yaml").write_text(import_lane(command, "start", tmp_path).as_yaml())
    lane = load_lane(tmp_path / "lane.yaml")

    line = " ".join(expected_launch(lane)[0].argv(7))

    assert f"{served} " in f"{line} " and line.count(served.split()[0]) == 1
    assert {lane.name, *lane.serve.aliases} == called
