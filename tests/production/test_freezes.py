"""A frozen engine is replaced, a long prefill is not, and a request has a time limit."""

import asyncio
import os
import signal
import subprocess
import sys
from pathlib import Path

import aiohttp
import openai
import psutil
import pytest

from lanewright.production import control
from tests.production.rig import serving, shorten, until
from tests.support.workbench import is_listening, wait_until, write_script

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # the client says so of plain completions

FOR_EVER = 3600


@pytest.fixture(autouse=True)
def short_pulses(monkeypatch):
    shorten(monkeypatch, "served", FIRST_PAUSE=0.01)
    shorten(monkeypatch, "instance", _PULSE_SECONDS=0.2)
    shorten(monkeypatch, "activity", _BUSY_CORES=0.1)  # pulses this short, and their /health, take a larger share
    shorten(monkeypatch, "liveness", FROZEN_SECONDS=FOR_EVER)  # until a test has seen the doubt


def ask(it, prompt, **options):
    return asyncio.ensure_future(it.client.completions.create(model="chat", prompt=prompt, **options))


async def health(it):
    async with aiohttp.ClientSession() as http, http.get(f"{it.url}/health") as response:
        return response.status, (await response.json())["lanes"]["chat"]


def state(it):
    return it.status()["chat"]["state"]


def gpu_at(rig, percent):
    write_script(rig.folder / "bin" / "nvidia-smi", f'case "$1" in *utilization*) echo "0, {percent}";; esac')


async def test_a_suspended_engine_is_shown_as_such_and_replaced_while_new_requests_wait(rig, monkeypatch):
    async with serving(rig.lane()) as it:
        monkeypatch.setattr(control, "live", lambda: {"url": it.url, "pid": 1, "lanes": it.status()})
        stream = await ask(it, "hold go", stream=True)
        engine = psutil.Process(it.lanes["chat"].active.process.pid)
        engine.suspend()
        await until(lambda: state(it) != "ready")

        assert await health(it) == (503, "unresponsive")
        shown, [difference] = rig.status(), rig.json("drift", code=1)["lanes"][0]["differences"]
        assert (shown["state"], shown["healthy"], difference["running"]) == ("unresponsive", False, "unresponsive")
        waiting = ask(it, "Hello")
        await until(lambda: it.lanes["chat"].route.waiting)

        shorten(monkeypatch, "liveness", FROZEN_SECONDS=0)
        await until(lambda: state(it) == "restarting")
        shorten(monkeypatch, "liveness", FROZEN_SECONDS=FOR_EVER)
        engine.kill()  # as its keeper would, after ten seconds of grace
        with pytest.raises(openai.APIError, match="ended in mid-reply"):
            [piece async for piece in stream]
        assert (await waiting).choices[0].text == " t1"
        assert "it froze (one of its processes is suspended)" in rig.json("history", "chat")["history"][-1]["cause"]


async def test_an_engine_that_thaws_in_time_keeps_its_requests(rig):
    async with serving(rig.lane()) as it:
        engine = psutil.Process(it.lanes["chat"].active.process.pid)
        engine.suspend()
        await until(lambda: state(it) == "unresponsive")
        waiting = ask(it, "Hello")
        await until(lambda: it.lanes["chat"].route.waiting)
        engine.resume()

        assert ((await waiting).choices[0].text, rig.events()) == (" t1", ["chat 1 up"])


@pytest.mark.parametrize("cause", ["suspended worker", "deadlock", "deadlock on a GPU", "spinning"])
async def test_a_frozen_core_behind_a_healthy_front_is_replaced(rig, monkeypatch, cause):
    rig.faults("forks" if cause == "suspended worker" else "")
    gpu_at(rig, 0)
    async with serving(rig.lane(more="twin: {request_timeout: 30}\n"), gpus=("0",) * ("GPU" in cause)) as it:
        lane = it.lanes["chat"]
        stuck = ask(it, "offload never" if "deadlock" in cause else "prefill never")
        await until(lambda: "chat 1 computing" in rig.events())
        if cause == "suspended worker":
            os.kill(worker := int(rig.bench.lines("workers")[0]), signal.SIGSTOP)
        elif cause == "spinning":
            monkeypatch.setattr("lanewright.production.liveness.Liveness._longest_silence", 0.5)
            shorten(monkeypatch, "liveness", LAST_CHANCE_SECONDS=0)
        await until(lambda: state(it) == "unresponsive")
        assert await lane.active.client.text("/health")

        shorten(monkeypatch, "liveness", FROZEN_SECONDS=0)
        with pytest.raises(openai.InternalServerError, match="ended before it answered"):
            await stuck
        if cause == "suspended worker":
            os.kill(worker, signal.SIGKILL)
        await until(lambda: lane.cause)
        assert "it froze" in lane.cause


@pytest.mark.parametrize(
    ("prompt", "fault", "gpus"),
    [("prefill go", "", ()), ("prefill go", "few-threads", ()), ("offload go", "", ("0",))],
    ids=["on a CPU", "with /health held up", "on a GPU with an idle CPU"],
)
async def test_a_long_prefill_is_left_alone(rig, monkeypatch, prompt, fault, gpus):
    rig.faults(fault)
    gpu_at(rig, 97)
    async with serving(rig.lane(), gpus=gpus) as it:
        prefill = ask(it, prompt)
        await until(lambda: "chat 1 computing" in rig.events())
        shorten(monkeypatch, "liveness", FROZEN_SECONDS=0.2)

        await asyncio.sleep(1.5)  # in which the frozen engines above are given up
        assert await health(it) == (200, "ready")
        shorten(monkeypatch, "liveness", FROZEN_SECONDS=FOR_EVER)
        (rig.folder / "go").touch()
        assert ((await prefill).choices[0].text, rig.events()) == (" t1", ["chat 1 up", "chat 1 computing"])


async def test_request_timeout_ends_a_request_and_a_stream_but_not_their_engine(rig):
    async with serving(rig.lane(more="twin: {request_timeout: 2}\n")) as it:
        stream = await ask(it, "hold go", stream=True)

        with pytest.raises(openai.InternalServerError, match=r"504.*twin\.request_timeout \(2 s\)"):
            await ask(it, "offload go", timeout=15)
        with pytest.raises(openai.APIError, match="request_timeout"):
            [piece async for piece in stream]
        (rig.folder / "go").touch()
        assert (await ask(it, "Hello")).choices[0].text == " t1"
        assert rig.events() == ["chat 1 up", "chat 1 computing"]


@pytest.mark.parametrize("host", [None, "gpu-box"])
def test_an_engine_outside_the_launchers_processes_is_found_by_its_command_line(rig, host):
    from lanewright.config.load import load_lane
    from lanewright.production.activity import Activity, ActivityMeter
    from lanewright.servers.launch.prepare import expected_launch
    from lanewright.servers.processes.detached import DetachedProcess
    from lanewright.servers.processes.ports import free_port

    launcher = {"start": "sh -c 'sleep 300' {port} {args}", "stop": "true"}  # an idle client, with the engine's flags
    lane = {"engine": "llama.cpp", "model": "model.gguf", "build": {"launcher": launcher}, "twin": {"host": host}}
    launch, port = (
        expected_launch(load_lane(rig.folder / rig.bench.lane(name=f"at-{os.getpid()}", **lane)))[0],
        free_port(),
    )
    write_script(rig.folder / "bin" / "ssh", 'for last; do :; done; echo "Welcome"; eval "$last"')
    client = DetachedProcess.start(launch.command(port), rig.folder / "engines", {"port": port})
    meter = ActivityMeter(launch, client)
    try:
        assert [meter.read(), meter.read()] == [Activity.UNKNOWN] * 2

        (rig.folder / "llama-server").symlink_to(Path(__file__).with_name("concurrent_engine.py"))
        command = [sys.executable, rig.folder / "llama-server", "--port", str(port), *launch.flags]
        with subprocess.Popen(command, cwd=rig.folder, stdout=subprocess.DEVNULL) as engine:
            try:
                wait_until(lambda: is_listening(port) and meter.read() is Activity.IDLE)
                engine.send_signal(signal.SIGSTOP)
                wait_until(lambda: meter.read() is Activity.STOPPED)
            finally:
                engine.kill()
    finally:
        asyncio.run(client.stop())


def test_ps_is_read_as_linux_and_macos_print_it():
    from lanewright.production.activity import ProcessInfo, parse_ps

    text = "Hello\n 7 1 Tl 1-02:03:04 2-00:00:01 2 llama-server -c 8\r\n9 7 R+ 0:01.50 03:00 1 VLLM::EngineCore\n"

    assert list(parse_ps(text)) == [
        ProcessInfo(7, 1, True, False, 93_784, 172_801, 2048, "llama-server -c 8"),
        ProcessInfo(9, 7, False, True, 1.5, 180, 1024, "VLLM::EngineCore"),
    ]
