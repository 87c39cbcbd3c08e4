"""`serve` keeps its lanes up, takes over from a killed one, and ends cleanly."""

import asyncio
import json
import os
import signal
import socket
import sqlite3
from contextlib import closing

import pytest

from lanewright import paths
from lanewright.client import Client, RefusedError
from lanewright.errors import LanewrightError
from lanewright.production import control, instance, served
from lanewright.production.gateway.refusal import RefusalError
from lanewright.production.settings import DeclaredLane
from lanewright.production.startup import device_of, initial_proposal, read_lane
from lanewright.progress import Progress
from lanewright.redact import Redactor
from lanewright.servers.devices import Device
from lanewright.servers.processes.detached import DetachedProcess, detached_in
from lanewright.servers.processes.local import Command
from lanewright.store.production import open_production
from tests.production.rig import Warnings, order, supervising, until
from tests.support.workbench import is_running, named, wait_until, write_gguf


def differences(rig):
    return named(rig.json("drift", code=1)["lanes"][0]["differences"], "setting")


def test_lanes_start_one_at_a_time_and_sigterm_drains_them(rig):
    rig.faults("dawdles")
    rig.serve(rig.lane(), rig.lane("vectors", "env: {FAULT: embeds}\n"), wait=False)
    wait_until(rig.events)
    assert rig.request("/health") == (503, {"status": "starting", "lanes": {"chat": "starting", "vectors": "starting"}})
    assert rig.events() == ["chat 1 up"]
    rig.faults("")

    assert rig.request("/v1/embeddings", {"model": "vectors", "input": "It waits"})[0] == 200
    shown = rig.call("status")[1]
    assert "chat: ready, revision 1\n  build     llama.cpp at " in shown and "model     model.gguf (sha256:" in shown
    assert {proof["status"] for proof in rig.status()["proofs"]} == {"proven"}
    assert "another `serve`" in rig.bench.run("serve", "chat.yaml", "--port", "0").stderr
    stream = rig.hold()
    rig.process.terminate()
    wait_until(lambda: "vectors 1 down" in rig.events())
    assert "chat 1 down" not in rig.events()
    assert rig.release(stream)
    assert (rig.process.wait(), rig.engines()) == (0, [])


def test_a_dead_engine_is_restarted_and_drift_tells_of_it(rig):
    file = rig.lane("chat", "    max_context: 512\n")
    file.write_text(file.read_text().replace("threads: 1", "threads: 2"))
    rig.serve()
    assert rig.json("drift")["lanes"][0]["differences"] == []
    stream = rig.hold()

    rig.faults("one-thread")
    os.kill(rig.status()["process"]["pid"], signal.SIGKILL)
    wait_until(lambda: rig.status()["restarts"])
    assert rig.ask() == "t2"  # it waits for the restart
    stream.close()
    file.write_text(file.read_text().replace("512", "1024") + "serve: {idle_timeout: 60}\n")
    write_gguf(rig.folder / "model.gguf", 4096)

    found = differences(rig)
    assert {name: each["kind"] for name, each in found.items()} == {
        "restarts": "restarts",
        "serve.idle_timeout": "setting",
        "max_context": "setting",
        "model": "digest",
        "threads": "proof",
    }
    assert [found["max_context"][side] for side in ("declared", "promoted", "running")] == [1024, 512, 512]
    assert "max_context  declared 1024, promoted 512, running 512" in rig.call("drift")[1]
    assert "killed from outside" in rig.json("history", "chat")["history"][-1]["cause"]

    assert rig.json("stop", "chat")["state"] == "stopped"
    assert (rig.engines(), rig.request("/v1/completions", {"prompt": "Hi"})[0]) == ([], 503)
    assert rig.json("start", "chat")["state"] == "ready"
    found = differences(rig)
    assert "restarts" not in found
    assert "model" not in found
    assert rig.history()[-3:] == [("stop", "done", 1), ("replace", "done", 2), ("start", "done", 2)]

    write_gguf(rig.folder / "model.gguf", 1024)
    os.kill(rig.status()["process"]["pid"], signal.SIGKILL)
    wait_until(lambda: rig.status()["revision"] == 3)
    found = differences(rig)
    assert (found["model"]["kind"], found["restarts"]["running"]) == ("replaced", 1)


def test_a_killed_supervisor_adopts_its_engine_and_replaces_one_that_no_longer_fits(rig):
    file = rig.lane()
    rig.serve("chat.yaml", rig.lane("spare"))
    engine, spare = (rig.status(name)["process"]["pid"] for name in ("chat", "spare"))

    rig.kill()
    assert (rig.status()["state"], is_running(engine)) == ("unsupervised", True)
    assert differences(rig)["state"]["running"] == "unsupervised"
    rig.serve()
    assert (rig.status()["process"]["pid"], rig.ask()) == (engine, "t1")
    wait_until(lambda: not is_running(spare))  # the adopted engine serves while this one is still stopping

    rig.kill()
    file.write_text(file.read_text().replace("threads: 1", "threads: 2"))
    rig.serve()
    wait_until(lambda: not is_running(engine))
    assert (rig.ask(), rig.history()[-1]) == ("t2", ("edit", "done", 2))
    assert "no run vouches for this: threads 1 → 2" in rig.log()


async def test_a_crash_loop_is_stopped_with_its_cause(rig, monkeypatch):
    monkeypatch.setattr(served, "FIRST_PAUSE", 0.01)
    async with supervising(rig.lane()) as supervisor:
        lane = supervisor.lanes["chat"]
        await until(lambda: lane.route.state == "ready")
        rig.faults("crashes")
        os.kill(lane.active.process.pid, signal.SIGKILL)
        await until(lambda: lane.route.state != "ready")

        with pytest.raises(RefusalError, match="keeps failing"):
            await lane.route.acquire()
        assert "the tensor table is inconsistent" in lane.cause
        assert lane.store.restarts("chat") == served.MOST_FAILURES

        assert (await order(supervisor, "start"))["state"] != "ready"
        assert ("start", "failed", 1) in rig.history()
        assert lane.store.restarts("chat") > served.MOST_FAILURES
        rig.faults("")
        assert (await order(supervisor, "start"))["state"] == "ready"


async def test_an_engine_that_lives_but_fails_its_health_check_is_replaced(rig, monkeypatch):
    monkeypatch.setattr(instance, "_PULSE_SECONDS", 0.02)
    monkeypatch.setattr("lanewright.servers.boot._DYING_SECONDS", 0)
    async with supervising(rig.lane()) as supervisor:
        lane = supervisor.lanes["chat"]
        await until(lambda: lane.route.state == "ready")

        rig.faults("sick")
        await until(lambda: lane.cause)
        assert "/health failed 3 times" in lane.cause
        rig.faults("")
        await until(lambda: lane.route.state == "ready")

        assert rig.events()[:3] == ["chat 1 up", "chat 1 down", "chat 1 up"]


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ("threads: 2", "threads: 3", "crashes@3"),
        ("threads: 2", "threads: 3", "mute@3"),
        ("model.gguf", "modle.gguf", ""),
        ("threads: 2", "treads: 2", ""),
    ],
    ids=["does not boot", "breaks the replies", "names no model", "names no knob"],
)
async def test_an_edit_that_does_not_work_leaves_the_promoted_revision_serving(rig, old, new, fault):
    file = rig.lane()
    rig.json("promote", rig.run("threads=2"))
    file.write_text(file.read_text().replace(old, new))
    rig.faults(fault)

    async with supervising(file) as supervisor:
        await until(lambda: supervisor.lanes["chat"].route.state == "ready")

        assert (rig.events()[-1], rig.history()[-1]) == ("chat 2 up", ("edit", "failed", 2))
        assert new in file.read_text()


@pytest.mark.parametrize(
    "damage", [lambda text: text + "\tknobs: [", lambda text: text.replace("serve:", "sreve:"), None]
)
def test_a_file_that_cannot_be_read_is_stood_in_for_by_what_last_served(rig, damage):
    file = rig.lane(aliases=["gpt-4o"], group="gpu")
    rig.json("promote", rig.run("threads=2"))
    promoted = DeclaredLane.read(file)
    file.write_text(damage(file.read_text())) if damage else file.unlink()

    with open_production(paths.home()) as store:
        first = initial_proposal(store, read_lane(store, file, log := Warnings()), log)
        with pytest.raises(LanewrightError, match=r"never\.yaml"):
            read_lane(store, rig.folder / "never.yaml", log)

    assert (first.declared.settings, first.declared.lane.serve) == (promoted.settings, promoted.lane.serve)
    assert (first.runnable, first.changes, rig.history()[-1]) == (True, [], ("edit", "failed", 2))
    assert "chat.yaml" in log.warnings[0] and "chat.yaml" in differences(rig)["file"]["cause"]


async def test_a_lane_never_starts_without_its_secret_and_keeps_the_names_that_it_last_had(rig, monkeypatch):
    monkeypatch.setattr(served, "MOST_FAILURES", 1)
    file = rig.lane(more="args: [--api-key, opensesame-12345]\n")
    rig.json("promote", rig.run("threads=2"))
    sound = file.read_text() + "serve: {aliases: [since-the-revision]}\n"

    file.write_text(sound.replace("threads:", "treads:"))
    async with supervising(file) as supervisor:
        await until(lambda: supervisor.lanes["chat"].route.state == "ready")
        assert "opensesame-12345" in rig.engines()[0]

    file.write_text(sound + "[")
    async with supervising(file, rig.lane("other")) as supervisor:
        lane = supervisor.lanes["chat"]
        await until(lambda: lane.route.state == "failed")
        assert ("args holds a secret" in lane.cause, lane.route.aliases) == (True, ("since-the-revision",))
        file.write_text(sound)
        assert (await order(supervisor, "start"))["state"] == "ready"
        assert lane.active.launch.api_key == "opensesame-12345"


def test_a_device_that_is_gone_ends_serve_only_for_a_lane_that_has_never_served(rig, monkeypatch):
    def gone(*_):
        raise LanewrightError("there is no GPU 1")

    file, log = rig.lane(), Warnings()
    monkeypatch.setattr("lanewright.production.startup.find_device", gone)
    with open_production(paths.home()) as store:
        first = initial_proposal(store, DeclaredLane.read(file), log)
        with pytest.raises(LanewrightError, match="no GPU 1"):
            device_of(first, store, log)
        rig.json("promote", rig.run("threads=2"))

        assert (device_of(first, store, log), log.warnings) == (Device(None, ()), ["chat: there is no GPU 1"])


async def test_a_lane_whose_model_is_gone_fails_alone(rig, monkeypatch):
    monkeypatch.setattr(served, "MOST_FAILURES", 1)
    file, model = rig.lane(), write_gguf(rig.folder / "second.gguf", 4096)
    rig.json("promote", rig.run("model=second.gguf"))
    model.unlink()

    async with supervising(file, rig.lane("other", "twin: {device: cpu}\n")) as supervisor:
        await until(lambda: [lane.route.state for lane in supervisor.lanes.values()] == ["failed", "ready"])

        assert "there is no model" in supervisor.lanes["chat"].cause
        assert any("other runs on its twins' device" in warning for warning in supervisor.warnings)


def test_production_can_have_a_place_of_its_own(rig):
    file = launched_lane(rig, "true", device="0", host="big-box")
    file.write_text(file.read_text() + "twin: {device: '1', host: spare-box}\n")

    place = DeclaredLane.read(file).in_production.twin

    assert (place.device, place.host) == ("0", "big-box")
    file = rig.lane(host="big-box")
    file.write_text(file.read_text().replace("build: {executable: ./server}\n", ""))
    assert "serve.host is set, and no engine is installed" in rig.refused("serve", file)


async def test_an_engine_has_a_key_of_its_own_and_a_busy_store_holds_up_no_other_lane(rig):
    async with supervising(rig.lane()) as supervisor:
        lane = supervisor.lanes["chat"]
        await until(lambda: lane.route.state == "ready")
        stranger = Client(lane.route.upstream.url)
        with pytest.raises(RefusedError, match="401"):
            await stranger.complete("Hello", 1)
        await stranger.close()

        with closing(sqlite3.connect(paths.home() / "runs.sqlite")) as canary:
            canary.execute("BEGIN IMMEDIATE")
            os.kill(lane.active.process.pid, signal.SIGKILL)
            await until(lambda: lane.route.restarts)  # which needs the event loop
        await until(lambda: lane.store.restarts("chat"))


async def test_a_bug_in_a_command_is_logged_by_its_place_alone():
    async def broken(*_):
        raise KeyError("a secret")

    log = Warnings()
    async with await control.listen(broken, set(), log):
        with pytest.raises(LanewrightError, match="KeyError"):
            await asyncio.to_thread(control.ask, {}, Progress())

    assert __file__ in log.warnings[0] and "a secret" not in log.warnings[0]


@pytest.mark.parametrize("line", [b"", b"\xff", b"[]", b"[" * 5000, b"x" * 70_000, b'{"version": 0}'], ids=len)
async def test_what_is_no_command_is_refused_and_is_no_bug(line):
    log = Warnings()
    async with await control.listen(None, set(), log):
        with control._address() as address:
            reader, writer = await asyncio.open_unix_connection(address)
        writer.write(line + b"\n")

        assert (json.loads(await reader.readline())["error"]["what"][:7], log.warnings) == ("`serve`", [])
        writer.close()


async def test_a_lane_that_never_starts_gets_no_revision_and_ends_the_supervisor(rig, monkeypatch):
    monkeypatch.setattr(served, "MOST_FAILURES", 1)
    rig.faults("crashes")

    async with supervising(rig.lane()) as supervisor:
        await asyncio.wait_for(supervisor.task, 60)

        assert supervisor.lanes["chat"].store.current("chat") is None


def launched_lane(rig, stop, **serve):
    file = rig.lane(**serve)
    launcher = f"{{launcher: {{start: './server --port {{port}} {{args}}', stop: '{stop}'}}}}"
    file.write_text(file.read_text().replace("{executable: ./server}", launcher))
    return file


async def test_a_killed_keeper_leaves_no_worker_and_its_stop_command_still_runs(rig):
    rig.faults("forks")
    async with supervising(launched_lane(rig, "echo stopped >> stops")) as supervisor:
        lane = supervisor.lanes["chat"]
        await until(lambda: lane.route.state == "ready")
        os.kill(lane.active.notes["keeper"], signal.SIGKILL)
        await until(lambda: lane.cause)

        assert rig.bench.lines("stops") == ["stopped"]
        assert not is_running(int(rig.bench.lines("workers")[0]))


async def test_a_stop_command_with_no_port_forces_turns_and_its_failure_is_remembered(rig):
    async with supervising(launched_lane(rig, "false", schedule="together")) as supervisor:
        assert (await order(supervisor, "promote", run=rig.run("threads=2")))["outcome"] == "done"

        assert rig.events() == ["chat 1 up", "chat 1 down", "chat 2 up"]
        assert "may still run" in differences(rig)["stop"]["cause"]
        assert "the stop command failed (exit code 1)" in rig.call("status")[1]
        await order(supervisor, "start")
        assert rig.status()["warnings"] == []


async def test_revisions_take_turns_where_the_measured_size_leaves_no_room(rig, monkeypatch):
    async with supervising(rig.lane()) as supervisor:
        for threads, free in ((2, 1 << 40), (3, 1)):
            monkeypatch.setattr(Device, "free", lambda _, free=free: [free])
            request = {"command": "promote", "lane": "chat", "run": rig.run(f"threads={threads}"), "reason": None}
            assert (await supervisor.handle(request, Progress()))["outcome"] == "done"

        assert rig.events() == ["chat 1 up", "chat 2 up", "chat 1 down", "chat 2 down", "chat 3 up"]


async def test_a_new_engine_that_dies_while_the_old_one_drains_gives_the_names_back(rig):
    file = rig.lane(schedule="together")
    original = file.read_text()
    async with supervising(file) as supervisor:
        lane = supervisor.lanes["chat"]
        old = await lane.route.acquire()
        request = {"command": "promote", "lane": "chat", "run": rig.run("threads=2"), "reason": None}
        promoting = asyncio.create_task(supervisor.handle(request, Progress()))
        await until(lambda: lane.revision.number == 2)

        os.kill(lane.active.process.pid, signal.SIGKILL)
        result = await promoting
        old.release()

        assert (result["outcome"], result["revision"], lane.route.upstream) == ("failed", 1, old)
        assert (file.read_text(), len(rig.engines())) == (original, 1)
        assert rig.history()[-3:] == [("promote", "done", 2), ("rollback", "done", 1), ("crash", "failed", 1)]


async def test_a_request_that_outlasts_the_drain_does_not_keep_its_engine_up(rig):
    async with supervising(rig.lane(drain_timeout=0.05)) as supervisor:
        await supervisor.lanes["chat"].route.acquire()

        assert (await order(supervisor, "stop"))["requests_cut"] == 1

        assert rig.history()[-2:] == [("drain", "failed", 1), ("stop", "done", 1)]
        assert rig.events() == ["chat 1 up", "chat 1 down"]


async def test_a_detached_engines_log_is_rotated_and_its_end_is_known_to_a_stranger(tmp_path):
    script = "head -c 70000000 /dev/zero | tr '\\0' x; echo; echo last; exit 7"
    DetachedProcess.start(Command(["sh", "-c", script], os.environ, tmp_path, Redactor([])), tmp_path, {})

    [process] = detached_in(tmp_path)
    await until(lambda: not process.alive)

    assert (await process.stop()).exit_code == 7
    assert process.log.read_text().endswith("last\n")
    assert process.log.stat().st_size < 8_000_000 < process.log.with_suffix(".log.1").stat().st_size
    process.forget()


def test_bad_ways_to_serve_are_refused_before_any_engine_starts(rig, monkeypatch):
    chat, other = rig.lane(), rig.lane("other", retired=["chat"])
    (rig.folder / "keys").write_text("\n")

    assert "other.yaml:8: the name 'chat' is also used at" in rig.refused("serve", chat, other)
    assert "there is no key here" in rig.refused("serve", chat, "--api-key-file", rig.folder / "keys")
    assert "is not an origin" in rig.refused("serve", chat, "--port", 0, "--allow-origin", "*")
    assert "not a host's name" in rig.refused("serve", chat, "--port", 0, "--allow-host", "https://llm.example")
    for text in ("LANEWRIGHT_API_KEY=abc", '"abc"'):
        (rig.folder / "keys").write_text(text)
        assert "keys:1: this holds more" in rig.refused("serve", chat, "--api-key-file", rig.folder / "keys")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "already in use" in rig.refused("serve", chat, "--port", taken.getsockname()[1])
    assert "`serve` is not running" in rig.refused("stop", "chat")
    assert "no lane named 'chat'" in rig.refused("history", "chat")
    assert "no lane named" in rig.refused("rollback", "caf\udce9")
    assert "no run matches" in rig.refused("promote", "caf\udce9")
    assert rig.events() == []
