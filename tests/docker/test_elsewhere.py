"""Canaries and production on a real llama.cpp: in a container, over ssh, and in a container over ssh."""

import json
import os
import re
import signal
import subprocess
from http.client import HTTPConnection

import psutil
import pytest

from lanewright.engines.llamacpp import builds, conda
from lanewright.progress import Progress
from tests.docker.deployment import GATE, output, own_containers, small_gguf
from tests.production.conftest import rig as rig
from tests.support.workbench import named, wait_until

pytestmark = pytest.mark.docker

TOKEN = "hf_notARealTokenButShapedLikeOne0"
TOKENS = 8
WAYS = ("container", "ssh", "container over ssh")
# The sshd is on this machine, where ssh itself has the port on 127.0.0.1.
LAUNCHERS = {
    "own docker launcher": {
        "start": "docker run --rm --name lanewright-{port} -p 127.0.0.1:{port}:8080 -v {model}:/m.gguf:ro "
        "--env={env_names} IMAGE --model /m.gguf {args}",
        "stop": "docker rm -f lanewright-{port}",
    },
    "own ssh launcher": {
        "start": "ssh -L {port}:127.0.0.2:{port} {host} env {env} SERVER --host 127.0.0.2 --port {port} {args}",
        "stop": "true",
    },
}


@pytest.fixture
def lane(way, rig, llamacpp_image, ssh_host):
    model = small_gguf(rig.folder)
    server = conda.install(str(builds.PINNED), [conda.CPU], Progress()).command[0]
    if way in LAUNCHERS:
        start = LAUNCHERS[way]["start"].replace("IMAGE", llamacpp_image).replace("SERVER", server)
        build = {"launcher": LAUNCHERS[way] | {"start": start}}
    elif "container" in way:
        build, model = (
            {"container": {"image": llamacpp_image, "mounts": [f"{model.parent}:/models"]}},
            "/models/chat.gguf",
        )
    else:
        build = {"executable": server}
    twin = {"device": "cpu", "schedule": "together"} | ({"host": ssh_host} if "ssh" in way else {})
    (rig.folder / "chat.yaml").write_text(
        f"name: chat\nengine: llama.cpp\nmodel: {model}\nbuild: {json.dumps(build)}\nknobs:\n  max_context: 512\n"
        f"env: {{HF_TOKEN: {TOKEN}}}\ntwin: {json.dumps(twin)}\nserve: {{schedule: together}}\n{GATE}"
    )
    yield "chat.yaml"
    rig.end()
    assert (engines(), own_containers()) == ([], [])


def engines():
    """This test's, wherever they were started from. Containers' processes are this machine's too."""
    found = psutil.process_iter(["name", "environ", "cmdline"])
    servers = (each for each in found if each.info["name"] == "llama-server")
    return [each for each in servers if (each.info["environ"] or {}).get("HF_TOKEN") == TOKEN]


def command_lines():
    return " ".join(word for each in psutil.process_iter(["cmdline"]) for word in each.info["cmdline"] or ())


def status_without_a_key(port):
    connection = HTTPConnection("127.0.0.1", port, timeout=60)
    connection.request("POST", "/v1/completions", json.dumps({"prompt": "Hello", "max_tokens": 1}))
    with connection.getresponse() as response:
        return response.status


@pytest.mark.parametrize("way", ["ssh", "container over ssh"])
def test_a_canary_reads_the_engines_log_from_there(rig, lane):
    run = rig.bench.canary(lane, "max_context=16384")

    proof = named(run["proofs"], "knob")["max_context"]
    assert (run["verdict"], proof["status"], proof["observed"]) == ("fail", "overridden", 8192)


@pytest.mark.long
@pytest.mark.parametrize("way", ["ssh", "container over ssh"])
def test_a_whole_canary_passes_there(rig, lane):
    assert rig.bench.canary(lane, "kv_cache_dtype=q8_0")["verdict"] == "pass"


@pytest.mark.parametrize("way", ["ssh", "container over ssh", *LAUNCHERS])
def test_twins_get_their_secret_unseen_and_end_with_a_killed_canary(rig, lane):
    process = rig.bench.start("canary", lane, "--quick")
    wait_until(
        lambda: process.poll() is not None or any("--help" not in each.info["cmdline"] for each in engines()), 300
    )
    assert process.poll() is None, process.communicate()
    assert TOKEN not in command_lines()

    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()

    wait_until(lambda: not rig.bench.survivors(), 120)
    assert (engines(), own_containers()) == ([], [])


@pytest.mark.parametrize("way", ["ssh", "container over ssh"])
def test_the_other_host_cleans_up_when_the_connection_is_lost(rig, lane):
    process = rig.bench.start("canary", lane, "--quick")
    wait_until(
        lambda: process.poll() is not None or any("--help" not in each.info["cmdline"] for each in engines()), 300
    )
    assert process.poll() is None, process.communicate()

    for each in rig.bench.survivors():  # the keepers too, as when this machine loses power
        each.kill()
    process.communicate()

    wait_until(lambda: not engines() and not own_containers(), 120)


@pytest.mark.parametrize("way", WAYS)
def test_a_lane_is_promoted_and_rolled_back_under_streaming_load(rig, lane):
    written = (rig.folder / lane).read_text()
    run = rig.run("max_batch_tokens=256")
    rig.serve()

    def batch_flags():
        return ["--batch-size" in each.info["cmdline"] for each in engines()]

    with rig.load("chat", "chat", max_tokens=TOKENS, temperature=0, ignore_eos=True) as streams:
        wait_until(lambda: streams, 120)
        promoted = rig.json("promote", run)
        assert batch_flags() == [True]
        assert rig.json("drift")["verdict"] == "pass"
        wait_until(lambda: streams[-1][1] == 2, 120)
        rig.json("rollback", "chat")
        assert batch_flags() == [False]
        count = len(streams)
        wait_until(lambda: len(streams) > count + 1, 120)

    assert re.search(r"n_batch += 256", named(promoted["proofs"], "knob")["max_batch_tokens"]["evidence"])
    assert re.fullmatch("1[12]*2[12]*1", "".join(str(revision) for _, revision, _ in streams))
    assert {json.loads(text.split("data: ")[-2])["usage"]["completion_tokens"] for *_, text in streams} == {TOKENS}
    assert (rig.folder / lane).read_text() == written
    assert_its_own_port_wants_a_key(rig)


def assert_its_own_port_wants_a_key(rig):
    [notes] = [json.loads(file.read_text()) for file in sorted((rig.folder / "home").glob("**/engine.json"))[-1:]]
    assert status_without_a_key(notes["port"]) == 401
    assert notes["key"] not in command_lines()


@pytest.mark.parametrize("way", LAUNCHERS)
def test_a_launchers_engine_gets_a_key_too(rig, lane):
    rig.serve()

    assert_its_own_port_wants_a_key(rig)


@pytest.mark.parametrize("way", ["container"])
def test_other_containers_cannot_reach_the_engine(rig, lane, llamacpp_image):
    rig.serve()
    [container] = json.loads(output("docker", "inspect", *own_containers()))
    [(network, settings)] = container["NetworkSettings"]["Networks"].items()
    url = f"http://{settings['IPAddress']}:{container['Name'].rpartition('-')[2]}/health"

    def answers_from(network):
        curl = ["--entrypoint", "curl", llamacpp_image, "--silent", "--connect-timeout", "2", url]
        return (
            subprocess.run(["docker", "run", "--rm", "--network", network, *curl], capture_output=True).returncode == 0
        )

    assert (answers_from(network), answers_from("bridge")) == (True, False)
