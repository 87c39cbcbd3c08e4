"""Canaries on a real llama.cpp and an idle NVIDIA GPU, with the default gate.

GPU_TEST_SERVER and GPU_TEST_MODEL may name a llama-server and a GGUF of SmolLM2-135M-Instruct.
"""

import os
import shlex
import signal
import subprocess

import pytest

from lanewright.config.load import load_lane
from lanewright.progress import Progress
from lanewright.servers.devices import Device
from lanewright.servers.launch.prepare import prepare_launch
from lanewright.servers.processes.ports import free_port
from tests.support.experts import with_experts
from tests.support.workbench import SMALL_MODEL, is_running, named, verdicts, wait_until

pytestmark = pytest.mark.gpu

KV_BYTES_PER_TOKEN = 23_040
SLOTS = 256


@pytest.fixture
def lane(bench):
    def write(file="lane.yaml", **fields):
        usual = {
            "model": os.environ.get("GPU_TEST_MODEL", SMALL_MODEL),
            "knobs": {"max_context": 4096, "gpu_layers": "all"},
            "build": {"executable": os.environ.get("GPU_TEST_SERVER")},
        }
        twin = {"device": "0"} | fields.pop("twin", {})
        return bench.lane(file, engine="llama.cpp", twin=twin, **usual | fields)

    return write


def card():
    return Device(None, ("0",)).survey()[0]


def context_that_fills(share):
    return int(share * card().total / KV_BYTES_PER_TOKEN / SLOTS) // 256 * 256


def launch_of(bench, lane):
    return prepare_launch(load_lane(bench.folder / lane), Progress())


def test_a_lane_passes_against_itself_with_its_weights_on_the_gpu(bench, lane):
    run = bench.canary(lane())

    assert (run["verdict"], run["schedule"], verdicts(run)["placement"]) == ("pass", "together", "pass")
    assert {proof["status"] for proof in run["proofs"]} == {"proven"}
    assert run["shape"]["depth_tokens"] > 2048


def test_a_quantised_cache_is_proven_by_its_size(bench, lane):
    run = bench.canary(lane(), "kv_cache_dtype=q8_0")

    assert (verdicts(run)["proofs"], verdicts(run)["health"]) == ("pass", "pass")
    assert named(run["gains"])["kv_memory"]["ratio"] == pytest.approx(90 / 47.81)


def test_a_wrong_rope_base_is_healthy_and_fails_on_its_price(bench, lane):
    run = bench.canary(lane(), "args=--rope-freq-base 10000")

    assert (verdicts(run)["health"], verdicts(run)["likelihood"]) == ("pass", "fail")


def test_a_silent_fall_back_to_the_cpu_fails(bench, lane):
    run = bench.canary(lane(knobs={"max_context": 4096}), "args=--device none")

    assert (verdicts(run)["health"], verdicts(run)["placement"]) == ("pass", "fail")


def test_a_cache_larger_than_the_card_fails_with_its_cause(bench, lane):
    run = bench.canary(lane(), f"max_context={context_that_fills(1.3)}", f"max_sequences={SLOTS}")

    assert "the device ran out of memory" in named(run["checks"])["boot"]["summary"]


def test_experts_on_the_cpu_are_proven_and_slower(bench, lane):
    with_experts(launch_of(bench, lane()).model.argument, bench.folder / "experts.gguf")
    run = bench.canary(lane(model="experts.gguf", gate={"depth": 512}), "cpu_expert_layers=30")

    assert named(run["proofs"], "knob")["cpu_expert_layers"]["status"] == "proven"
    assert verdicts(run)["typical_turn"] == "fail"


def test_a_gpu_in_use_is_refused_unless_production_can_be_stopped(bench, lane):
    server = shlex.join(launch_of(bench, lane(knobs={"max_context": 65536})).argv(free_port()))
    production = {"start": f"{server} > /dev/null 2>&1 & echo $! >> pids", "stop": "kill $(tail -n 1 pids)"}
    subprocess.run(production["start"], shell=True, cwd=bench.folder, check=True)
    try:
        wait_until(lambda: card().busy)
        refused = bench.run("canary", lane())
        assert refused.returncode == 2
        assert "is in use by" in refused.stderr

        run = bench.canary(lane(twin={"production": production}), "max_context=16384")

        assert named(run["proofs"], "knob")["max_context"]["observed"] == 8192
        assert [is_running(int(pid)) for pid in bench.lines("pids")] == [False, True]
    finally:
        subprocess.run(production["stop"], shell=True, cwd=bench.folder)
        wait_until(lambda: not bench.survivors())


def test_a_sigkill_gives_the_memory_back(bench, lane):
    idle = card().used
    process = bench.start("canary", lane())
    wait_until(lambda: bench.engines() == 2, 600)
    assert card().used > idle + (200 << 20)

    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()

    wait_until(lambda: not bench.survivors() and card().used < idle + (64 << 20))


def test_twins_that_each_fill_most_of_the_card_take_turns(bench, lane):
    knobs = {"max_context": context_that_fills(0.55), "max_sequences": SLOTS, "gpu_layers": "all"}
    run = bench.canary(lane(knobs=knobs, gate={"depth": 256, "slowdown": 1}))

    assert (run["verdict"], run["schedule"]) == ("pass", "turns")
