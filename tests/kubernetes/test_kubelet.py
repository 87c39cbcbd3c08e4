"""The operator from its own image, and llama.cpp in containers, on a real kubelet. Requests go through the Service."""

import json
import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection

import pytest

from lanewright.operator import names
from tests.docker import images
from tests.kubernetes import kubelet
from tests.kubernetes.registry import Registry
from tests.kubernetes.space import REAL, message, reason
from tests.support.workbench import named

pytestmark = [pytest.mark.kubernetes, pytest.mark.long]

FATAL = {"model": "/models/missing.gguf"}  # not a segfault, which on a busy core loses llama.cpp's last lines


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, models):
    registry = Registry(tmp_path_factory.mktemp("registry"))
    try:
        registry.push(kubelet.PAUSE, registry.save(images.pause()))
        registry.push(REAL, registry.save(images.llamacpp()))
        with images.lanewright() as name:
            registry.push(kubelet.OPERATOR, registry.save(name))
        with kubelet.RealCluster(tmp_path_factory.mktemp("cluster"), registry) as running:
            yield running
            assert "Traceback" not in running.log("operator")
    finally:
        shutil.rmtree(registry.folder)


def ask(address, path, body=None):
    with closing(HTTPConnection(address, names.PORT, timeout=300)) as connection:
        connection.request("POST" if body else "GET", path, body and json.dumps(body))
        return connection.getresponse().read()


def context_at(address):
    return json.loads(ask(address, "/props"))["default_generation_settings"]["n_ctx"]


def service_address(space):
    """Return it once kube-proxy has caught up with the Lane."""
    address = space.get("services", "chat")["spec"]["clusterIP"]

    def answers():
        with suppress(OSError), socket.create_connection((address, names.PORT), timeout=1):
            return True

    space.until(answers)
    return address


@contextmanager
def streaming(address):
    """Keep a stream open at all times, and require each to end whole."""
    done, body = threading.Event(), {"prompt": "Once", "max_tokens": 8, "ignore_eos": True, "stream": True}

    def client():
        replies = []
        while not done.is_set():
            replies.append(ask(address, "/v1/completions", body))
        return replies

    with ThreadPoolExecutor(1) as pool:
        replies = pool.submit(client)
        try:
            yield
        finally:
            done.set()
    assert {reply.split()[-1] for reply in replies.result()} == {b"[DONE]"}
    print(f"{len(replies.result())} streams, all whole")


def test_a_canary_passes_and_is_promoted_under_load_on_the_digest_that_the_lane_began_with(space, cluster):
    image = REAL.replace("b9222", "latest")  # the tag that a node pulls again at every start
    digest = cluster.registry.copy(REAL, image)
    status = space.serve(real=True, image=image, build={"version": "9222"}, user=1000)["status"]
    proof = named(status["proofs"], "knob")["max_context"]
    place, _, text = proof["evidence"].splitlines()[0].partition(": ")
    log = space.kubectl("logs", space.behind()[0]["metadata"]["name"]).stdout
    assert (status["digest"], proof["status"]) == (digest, "proven")
    assert log.split("\n")[int(place.split()[-1]) - 1].strip() == text

    assert cluster.registry.copy(REAL, image, build="newer") != digest
    space.kubectl("delete", "pods", "--all")
    lane = space.when("lanes", "chat", lambda lane: lane["status"]["pod"] != status["pod"])
    assert lane["status"]["digest"] == digest

    before, address = space.behind(), service_address(space)
    run = space.command("canary", "chat", "--set", "max_context=768", "--quick", "--json")
    assert (run["verdict"], run["candidate"]["build"]["digest"]) == ("pass", digest)
    assert (space.behind(), space.twins(), context_at(address)) == (before, [], 512)
    operator = ("-n", "lanewright", "exec", "deploy/lanewright", "--")
    assert "n_ctx" in cluster.kubectl(*operator, "lanewright", "runs", run["id"], "--log", "candidate").stdout

    with streaming(address):
        promoted = space.command("promote", "last", "--json")
        space.until(lambda: len(space.pods()) == 1)
    assert (promoted["outcome"], context_at(address), space.settles()["status"]["digest"]) == ("done", 768, digest)
    space.command("rollback", "chat")
    assert (space.settles()["status"]["digest"], context_at(address)) == (digest, 512)


def test_each_fault_that_a_kubelet_reports_ends_in_its_cause(space):
    space.serve(real=True)
    [pod], good = space.behind(), space.get("lanes", "chat")["spec"]
    faults = [
        ("CrashLoop", "failed to open GGUF file", FATAL),
        ("CrashLoop", "it passed its memory limit", {"resources": {"limits": {"memory": "32Mi"}}}),
        ("ContainerError", "no such file", {"command": ["/app/missing"]}),
        ("ContainerError", 'secret "b" not found', {"secrets": {"env": {"A": {"name": "b", "key": "c"}}}}),
        ("ImagePullFailed", "not found", {"image": REAL.replace("b9222", "none")}),
    ]

    space.try_("crashes", change=FATAL)
    status = space.ended("crashes")["status"]
    assert status["verdict"] == "fail"
    assert "failed to open GGUF file" in named(status["checks"])["boot"]["evidence"]
    for cause, words, fault in faults:
        space.replace(good, fault | {"stuck_timeout": 1})
        lane = space.lane("chat", cause, "Stalled")
        assert words in message(lane, "Ready")
        assert (reason(lane, "Serving"), space.behind()) == ("PodsReady", [pod])
