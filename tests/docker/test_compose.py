"""The README's path, on a real llama.cpp in a real Compose service."""

import json
import os
import signal
import threading

import pytest

from lanewright.servers.processes.ports import free_port
from tests.docker.deployment import KEY, llamacpp_service, own_containers, running_twins
from tests.production.rig import everything_stored
from tests.support.compose_projects import PROJECTS, check_project
from tests.support.workbench import is_healthy, named, verdicts, wait_until

pytestmark = pytest.mark.docker


@pytest.fixture
def service(bench, llamacpp_image, compose):
    bench.options = ["--quick"]
    with llamacpp_service(bench, llamacpp_image).up() as deployment:
        yield deployment


@pytest.mark.parametrize("name", PROJECTS)
def test_compose_reads_each_project_to_the_same_lane(name, tmp_path, compose):
    assert "was read without" not in check_project(name, tmp_path)


def test_compose_reads_what_only_it_can(bench, compose):
    (bench.folder / "compose.yaml").write_text("services: {llm: {image: vllm, command: a/b, volumes: ['/a:/a']}}")
    (bench.folder / "compose.override.yaml").write_text("services: {llm: {volumes: !override ['/b:/b']}}")

    assert bench.json("import", "compose.yaml")["lane"]["build"]["container"]["mounts"] == ["/b:/b"]


def test_a_change_goes_from_a_compose_file_through_a_canary_and_back(bench, service):
    lane, started = service.import_lane(), service.inspect()["State"]["StartedAt"]

    failed = bench.canary(lane, "max_context=16384")

    proof = named(failed["proofs"], "knob")["max_context"]
    assert (failed["verdict"], proof["status"], proof["observed"]) == ("fail", "overridden", 8192)
    assert service.inspect()["State"]["StartedAt"] != started
    assert bench.run("promote", "last", "--emit", "compose").returncode == 2
    service.wait_until_it_answers()

    served_meanwhile = []
    watcher = threading.Thread(
        target=lambda: (wait_until(running_twins, 300), served_meanwhile.append(is_healthy(service.port)))
    )
    watcher.start()
    passed = bench.canary(lane, "kv_cache_dtype=q8_0")
    watcher.join()

    assert (passed["verdict"], verdicts(passed)["likelihood"]) == ("pass", "pass")
    assert named(passed["proofs"], "knob")["kv_cache_dtype"]["status"] == "proven"
    assert passed["candidate"]["model"]["digest"] and passed["candidate"]["build"]["digest"]
    assert (served_meanwhile, own_containers()) == ([False], [])
    assert KEY.encode() not in everything_stored() + (bench.folder / lane).read_bytes()

    assert bench.run("promote", "last", "--emit", "compose", "--out", "compose.override.yaml").returncode == 0
    service.compose("up", "--detach")
    service.wait_until_it_answers()

    assert " ".join(service.inspect()["Args"]).endswith("-c 512 -np 1 --cache-type-k q8_0 --cache-type-v q8_0")
    assert json.loads(service.get("/v1/models"))["data"][0]["id"] == "chat"


def test_a_canary_that_cannot_run_does_not_stop_production(bench, service):
    lane, started = service.import_lane(), service.inspect()["State"]["StartedAt"]

    # A registry on this machine's loopback, at a port where nothing listens.
    for change, message in [
        (f"image=127.0.0.1:{free_port()}/llama.cpp:none", "is not here, and cannot be pulled"),
        ("model=/models/gone.gguf", "there is no model at"),
        ("build.container.entrypoint=/app/gone", "the engine cannot be started"),
    ]:
        done = bench.run("canary", lane, "--set", change)
        assert (done.returncode, message in " ".join(done.stderr.split())) == (2, True), done.stderr

    assert service.inspect()["State"]["StartedAt"] == started


def test_no_container_is_left_and_production_is_back_after_a_sigkill_at_any_step(bench, service):
    lane = service.import_lane()

    def clients():
        lines = (process.info["cmdline"] or () for process in bench.survivors())
        return [line for line in lines if list(line[:2]) == ["docker", "run"]]

    def twin_clients():
        return [line for line in clients() if "--help" not in line]

    steps = {
        "asking for the flags": clients,
        "stopping production": lambda: not is_healthy(service.port),
        "making the first container": twin_clients,
        "booting the baseline": running_twins,
        "making the second container": lambda: any("--threads" in line for line in twin_clients()),
        "sampling": lambda: bench.json("runs", "last", "--samples")["samples"] if len(running_twins()) == 2 else False,
    }
    for number, (step, reached) in enumerate(steps.items()):
        # Another option makes it ask the image for its flags again.
        changes = ["--set", "threads=1", "--set", f"build.container.options=--label test={os.getpid()}-{number}"]
        process = bench.start("canary", lane, "--quick", *changes)
        wait_until(lambda: process.poll() is not None or reached(), 600)  # noqa: B023
        assert process.poll() is None, (step, process.communicate())

        os.killpg(process.pid, signal.SIGKILL)
        process.communicate()

        wait_until(lambda: not bench.survivors(), 120)
        assert (own_containers(), service.inspect()["State"]["Running"]) == ([], True), step
        service.wait_until_it_answers()
