"""One lane's hung boot or bad file leaves the others alone, and a hang-up stops nothing."""

import asyncio
import os
import signal

import pytest

from tests.production.rig import order, shorten, supervising, until
from tests.support.workbench import named

HANGS = "env: {FAULT_FILE: stuck-faults}\n"


@pytest.fixture
def hanging(rig, monkeypatch):
    """Call it to make the lane named `stuck` hang at its next boot."""
    shorten(monkeypatch, "served", FIRST_PAUSE=0.01)
    shorten(monkeypatch, "boots", STALLED_SECONDS=0.5)
    return lambda: (rig.folder / "stuck-faults").write_text("hangs")


async def test_a_hung_boot_holds_up_neither_the_start_nor_the_restart_of_another_lane(rig, hanging):
    hanging()
    async with supervising(rig.lane("stuck", HANGS), rig.lane()) as supervisor:
        chat = supervisor.lanes["chat"]
        await until(lambda: chat.route.state == "ready")
        os.kill(chat.active.process.pid, signal.SIGKILL)
        await until(lambda: chat.route.restarts and chat.route.state == "ready")

        stuck = supervisor.status()["stuck"]
        assert (stuck["state"], "its boot seems to hang" in stuck["cause"]) == ("starting", True)


@pytest.mark.parametrize("boot", ["first", "restart", "promotion"])
async def test_stop_ends_a_boot_that_hangs(rig, hanging, boot):
    if boot == "first":
        hanging()
    async with supervising(rig.lane("stuck", HANGS)) as supervisor:
        lane = supervisor.lanes["stuck"]
        if boot != "first":
            await until(lambda: lane.route.state == "ready")
            hanging()
        if boot == "restart":
            os.kill(lane.active.process.pid, signal.SIGKILL)
        if boot == "promotion":
            promoting = asyncio.create_task(
                order(supervisor, "promote", "stuck", run=rig.run("threads=2", lane="stuck"))
            )
            await until(lambda: lane.route.boot_stalled())
        await until(lambda: sum(event.endswith(" up") for event in rig.events()) == 1 + (boot != "first"))

        assert (await asyncio.wait_for(order(supervisor, "stop", "stuck"), 45))["state"] == "stopped"
        assert rig.engines() == []
        if boot == "promotion":
            assert "because stuck was to be stopped" in (await promoting)["cause"]


async def test_a_hung_boot_gives_its_groups_device_to_a_lane_that_has_requests(rig, hanging, monkeypatch):
    files = rig.lane("stuck", HANGS, group="gpu", min_awake=0), rig.lane(group="gpu", min_awake=0)
    async with supervising(*files) as supervisor:
        stuck, chat = (lane.route for lane in supervisor.lanes.values())
        await until(lambda: chat.state == "ready")
        hanging()
        hopeless = asyncio.create_task(stuck.acquire())
        await until(lambda: rig.events().count("stuck 1 up") == 2)
        hopeless.cancel()
        shorten(monkeypatch, "boots", HUNG_SECONDS=0.5)

        (await asyncio.wait_for(chat.acquire(), 45)).release()
        assert rig.events()[-2:] == ["stuck 1 down", "chat 1 up"]


def test_bad_lane_files_are_left_out_and_shown(rig):
    good = rig.lane(aliases=["gpt-4o"])
    rig.json("promote", rig.run("threads=2"))
    (rig.folder / "garbled.yaml").write_text("name: [")
    rig.lane("misspelt", "    treads: 2\n")
    rig.lane("clashing", aliases=["gpt-4o"])
    modelless = rig.lane("modelless")
    modelless.write_text(modelless.read_text().replace("model.gguf", "./gone.gguf"))
    (rig.folder / "copy.yaml").write_text(good.read_text())
    bad = ["garbled", "misspelt", "clashing", "modelless", "absent"]

    rig.serve("copy.yaml", *(f"{name}.yaml" for name in bad), good)

    assert (rig.ask("gpt-4o"), rig.request("/health")[1]["status"]) == ("t2", "degraded")
    shown = named(rig.json("status")["lanes"], "lane")
    assert {name for name, lane in shown.items() if lane["state"] == "failed"} == {*bad, str(rig.folder / "copy.yaml")}
    assert "misspelt.yaml:8" in shown["misspelt"]["cause"] and "misspelt.yaml:8" in rig.call("status")[1]
    assert "mend its file" in rig.call("drift")[1]
    assert rig.request("/v1/completions", {"model": "misspelt", "prompt": "Hi"})[0] == 503
    assert "was left out" in rig.refused("start", "garbled")


def test_a_hangup_stops_neither_serve_nor_its_engines(rig):
    rig.serve(rig.lane())
    engine, stream = rig.status()["process"]["pid"], rig.hold()

    rig.process.send_signal(signal.SIGHUP)

    assert (rig.ask(), rig.release(stream), rig.ask()) == ("t1", True, "t1")
    assert (rig.status()["process"]["pid"], "draining" in rig.log()) == (engine, False)


async def test_an_engine_that_did_not_get_its_key_is_reported(rig):
    script = rig.folder / "server"
    script.write_text(script.read_text().replace("exec ", "exec env -u LLAMA_API_KEY "))
    async with supervising(rig.lane()) as supervisor:
        await until(lambda: supervisor.lanes["chat"].route.state == "ready")

        [warning] = rig.status()["warnings"]
        assert supervisor.warnings == [f"chat: {warning}"]
        assert "try: pass LLAMA_API_KEY on" in rig.call("drift")[1]


def test_an_alias_that_two_served_lanes_claim_stays_with_the_first(rig):
    from lanewright import paths
    from lanewright.production.startup import Startup
    from lanewright.store.production import open_production
    from tests.production.rig import Warnings

    files = rig.lane(aliases=["gpt-4o", "other"]), rig.lane("other", aliases=["gpt-4o", "mini"])
    for name in ("chat", "other"):
        rig.json("promote", rig.run("threads=2", lane=name))

    with open_production(paths.home()) as store:
        startup = Startup(store, log := Warnings())
        startup.read(files)
        firsts = [first for first, _ in startup.prepare()]

    assert [(first.declared.lane.serve.aliases, first.changes) for first in firsts] == [
        (("gpt-4o",), []),
        (("mini",), []),
    ]
    assert "'gpt-4o' is ignored" in log.warnings[1]
