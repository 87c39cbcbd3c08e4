"""`import` of a process or a container. It is shown only the test's own processes, and a scripted Docker."""

import json
import os
import subprocess
import sys

import psutil
import pytest
from typer.testing import CliRunner

from lanewright.cli.main import app
from lanewright.errors import LanewrightError
from lanewright.importers import running
from tests.support.workbench import write_script

# It starts the command in CHILD, and ends with its standard input.
IDLE = """\
import json, os, subprocess, sys
child = json.loads(os.environ.pop("CHILD", "[]"))
child = child and subprocess.Popen(child)
print(flush=True)
sys.stdin.read()
child and child.wait()
"""
KEY = "open-sesame-0123"
IMAGE = {"Id": "sha256:a1", "Config": {"Entrypoint": ["vllm", "serve"], "Env": ["PATH=/bin", "VLLM_USAGE=image"]}}
CONTAINER = {
    "Id": "c" * 64,
    "Name": "/llm",
    "Image": "sha256:a1",
    "State": {"Pid": 0},
    "Config": {
        "Image": "vllm/vllm-openai:latest",
        "Entrypoint": ["vllm", "serve"],
        "Cmd": ["org/model", "--max-model-len", "8192", "--chat-template", "$5 {{ x }}"],
        "Env": ["PATH=/bin", "VLLM_USAGE=image", f"HF_TOKEN={KEY}", "OWN=a$b"],
    },
    "HostConfig": {
        "Binds": ["/srv/hub:/root/.cache/huggingface"],
        "NetworkMode": "default",
        "IpcMode": "host",
        "ShmSize": 67108864,
        "Memory": 1 << 30,
        "MemorySwap": 2 << 30,
        "BlkioWeight": 300,
        "Ulimits": [{"Name": "memlock", "Soft": -1, "Hard": -1}],
        "DeviceRequests": [{"Driver": "", "Count": 0, "DeviceIDs": ["1", "2"]}],
        "PortBindings": {"8000/tcp": [{"HostIp": "127.0.0.1", "HostPort": "9000"}]},
        "RestartPolicy": {"Name": "always"},
    },
    "Mounts": [{"Type": "volume", "Name": "f00d", "Destination": "/data"}],
}


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Start a program that only has an engine's name and arguments."""
    started = []
    for name in ("llama-server", "vllm", "ollama", "worker", "uv"):
        (tmp_path / name).write_text(f"#!{sys.executable}\n{IDLE}")
        (tmp_path / name).chmod(0o755)
    (tmp_path / "sglang").mkdir()
    (tmp_path / "sglang" / "launch_server.py").write_text(IDLE)
    write_script(tmp_path / "bin" / "docker", "exit 0")

    def own():
        firsts = [psutil.Process(process.pid) for process in started]
        return [each for first in firsts for each in (first, *first.children(recursive=True))]

    def run(*words, child=(), **env):
        env = {"PATH": os.path.dirname(sys.executable), "CHILD": json.dumps(child), **env}  # noqa: PTH120
        started.append(subprocess.Popen(words, cwd=tmp_path, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        for _ in range(1 + bool(child)):
            started[-1].stdout.readline()
        return started[-1].pid

    monkeypatch.setattr(psutil, "process_iter", own)
    yield run
    for process in started:
        process.communicate()


@pytest.fixture
def docker(tmp_path, start):
    def having(container=CONTAINER, tagged=IMAGE):
        for name, found in {"llm": container, "sha256:a1": IMAGE, "latest": tagged}.items():
            (tmp_path / f"{name}.json").write_text(json.dumps([found]))
        script = f"""cd {tmp_path}; case "$1 $4" in
            ps*) echo 'llm vllm/vllm-openai "vllm serve"'; echo 'db postgres "postgres"';;
            *:latest) cat latest.json;;
            *) cat "$4.json" 2>/dev/null || {{ echo "Error: No such $1: $4" >&2; exit 1; }};;
        esac"""
        write_script(tmp_path / "bin" / "docker", script)

    return having


def imported(*words):
    result = CliRunner().invoke(app, ["import", *map(str, words), "--json"], catch_exceptions=False)
    assert KEY not in result.output
    found = json.loads(result.stdout)
    return found["lane"], "\n".join(found["warnings"])


def test_a_process_gives_its_flags_folder_and_variables_and_no_secret(start, tmp_path):
    env = {"LLAMA_ARG_THREADS": "3", "GGML_X": "a$b", "TERM": "vt100", "DB_PWD": KEY, "HF_TOKEN": KEY}
    pid = start("./llama-server", "-m", "m.gguf", "-c", "512", "-np", "1", "--port", "9", "--api-key", KEY, **env)

    lane, notes = imported("--pid", pid)

    assert (lane["model"], lane["build"]) == (str(tmp_path / "m.gguf"), {"executable": str(tmp_path / "llama-server")})
    assert lane["knobs"] == {"max_context": 512, "max_sequences": 1, "threads": 3}
    assert lane["env"] == {"GGML_X": "a$$b", "HF_TOKEN": "${HF_TOKEN}", "LLAMA_API_KEY": "${LLAMA_API_KEY}"}
    assert "DB_PWD" in notes and "TERM" not in notes
    assert imported(pid)[0] == imported()[0] == lane


@pytest.mark.parametrize(
    ("engine", "words", "child", "env"),
    [
        ("vllm", "./vllm serve org/model --max-model-len 4096", "./worker", {}),
        ("vllm", "./uv run vllm serve org/model", "./vllm serve org/model --max-model-len 4096", {}),
        ("sglang", "python -m sglang.launch_server --model-path org/model --context-length 4096", "./worker", {}),
        ("ollama", "./ollama serve", "./llama-server -m blob -c 8", {"OLLAMA_CONTEXT_LENGTH": "4096"}),
    ],
)
def test_each_engine_is_found_once_and_from_any_of_its_processes(start, engine, words, child, env):
    pid = start(*words.split(), child=child.split(), **env)
    [worker] = psutil.Process(pid).children()

    for way in ([], ["--pid", pid], ["--pid", worker.pid]):
        lane, _ = imported(*way, *["--model", "org/model"] * (engine == "ollama"))
        assert (lane["engine"], lane["model"], lane["knobs"]) == (engine, "org/model", {"max_context": 4096})
    if engine == "sglang":
        assert lane["build"]["executable"] == os.path.join(os.path.dirname(sys.executable), "python")  # noqa: PTH118, PTH120


def test_several_are_listed_but_not_lanewrights_own(start, docker):
    with pytest.raises(LanewrightError, match="no engine was found running"):
        imported()
    start("./worker", "lanewright.servers.processes.watchdog", child=["./llama-server", "-m", "twin.gguf"])
    pid = start("./llama-server", "-m", "/srv/chat.gguf", "--api-key", KEY)
    docker()

    with pytest.raises(LanewrightError) as refusal:
        imported()

    assert (
        refusal.value.what
        == f"2 engines run on this machine: --pid {pid} (llama.cpp, chat.gguf), --container llm (vllm, model)"
    )


def test_what_is_no_engine_or_cannot_be_read_is_refused(start, docker, monkeypatch):
    docker()
    with pytest.raises(LanewrightError, match="is no engine and has started none"):
        imported("--pid", start("./worker"))
    with pytest.raises(LanewrightError, match="no such process"):
        imported("--pid", 2**31 - 1)
    with pytest.raises(LanewrightError, match="No such container: other"):
        imported("--container", "other")

    def denied(_):
        raise psutil.AccessDenied

    monkeypatch.setattr(psutil.Process, "environ", denied)
    monkeypatch.setattr(running, "_systemctl", lambda _: ("sudo systemctl", "ollama"))
    with pytest.raises(LanewrightError, match=r"variables cannot be read.*systemctl cat ollama \| lanewright import -"):
        imported("--pid", start("./ollama", "serve"))


def test_a_router_gives_the_model_that_is_chosen(start, tmp_path):
    (tmp_path / "p.ini").write_text("[a]\nmodel = /a.gguf\n[b]\nmodel = /b.gguf\nthreads = 2\n")

    lane, _ = imported("--pid", start("./llama-server", "--models-preset", "p.ini"), "--service", "b")

    assert (lane["name"], lane["model"], lane["knobs"]) == ("b", "/b.gguf", {"threads": 2})


def test_a_container_gives_all_that_its_image_does_not_say(docker):
    docker()

    lane, notes = imported("--container", "llm")

    assert (lane["model"], lane["knobs"]["max_context"]) == ("org/model", 8192)
    assert "$5 {{ x }}" in [*lane.get("args", ()), *lane["knobs"].values()]
    assert lane["env"] == {"HF_TOKEN": "${HF_TOKEN}", "OWN": "a$$b"}
    assert lane["build"]["container"] == {
        "image": "vllm/vllm-openai:latest",
        "mounts": ["/srv/hub:/root/.cache/huggingface", "f00d:/data"],
        "gpus": "1,2",
        "options": ["--ipc", "host", "--memory", "1073741824", "--ulimit", "memlock=-1:-1"],
    }
    assert "--publish 127.0.0.1:9000:8000 --restart always" in lane["imported"]["program"]
    assert "BlkioWeight was not carried over" in notes and "docker stop llm" in notes
    assert imported("llm")[0] == imported()[0] == lane


def test_a_tag_that_has_moved_is_not_taken_for_the_containers_image(docker):
    docker(tagged={"Id": "sha256:b2"})

    lane, notes = imported("--container", "llm")

    assert (lane["engine"], lane["build"]["container"]["image"]) == ("vllm", "sha256:a1")
    assert "no longer names the image" in notes


def test_a_compose_service_keeps_its_file_for_emit(docker, tmp_path):
    (file := tmp_path / "compose.yaml").write_text("services: {}")
    labels = {"com.docker.compose.project.config_files": f"{file},/other.yaml", "com.docker.compose.service": "chat"}
    docker(CONTAINER | {"Config": CONTAINER["Config"] | {"Labels": labels}})

    origin = imported("--container", "llm")[0]["imported"]

    assert (origin["file"], origin["service"]) == (str(file), "chat")


@pytest.mark.parametrize(
    ("cgroup", "container", "service"),
    [
        (f"0::/system.slice/docker-{'a' * 64}.scope", "a" * 64, None),
        (f"3:cpuset:/docker/{'a' * 64}\n0::/", "a" * 64, None),
        (f"0::/user.slice/user-1.slice/user@1.service/user.slice/libpod-{'a' * 64}.scope/container", "a" * 64, None),
        ("0::/system.slice/ollama.service", None, ("sudo systemctl", "ollama")),
        ("0::/user.slice/user-1.slice/user@1.service/app.slice/chat@a.service", None, ("systemctl --user", "chat@a")),
        ("0::/user.slice/user-1.slice/session-2.scope", None, None),
    ],
)
def test_a_cgroup_tells_the_container_or_the_service(start, monkeypatch, cgroup, container, service):
    process = psutil.Process(start("./worker"))
    monkeypatch.setattr(running, "_cgroups", lambda pid: cgroup * (pid == process.pid))
    monkeypatch.setattr(psutil.Process, "name", lambda _: "systemd")

    assert (running._container_of(process), running._systemctl(process)) == (container, service)
