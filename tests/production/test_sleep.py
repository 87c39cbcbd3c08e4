"""Lanes that take turns on a device."""

import asyncio
import json

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lanewright.production import own_sleep
from lanewright.production.gateway.refusal import RefusalError
from lanewright.production.group import LaneDemand, next_move
from tests.production.rig import order, supervising, until
from tests.support.workbench import wait_until


def test_a_request_for_a_sleeping_lane_waits_while_the_other_drains(rig):
    rig.serve(*(rig.lane(name, group="gpu", min_awake=0) for name in "ab"))
    stream = rig.hold("b")

    with rig.load("a") as streams:
        wait_until(lambda: rig.status("b")["state"] == "draining")
        assert (streams, rig.events()[-1]) == ([], "b 1 up")
        assert rig.release(stream)
        wait_until(lambda: streams)

    assert rig.events() == ["a 1 up", "a 1 down", "b 1 up", "b 1 down", "a 1 up"]
    assert rig.json("drift")["verdict"] == "pass"
    rig.json("promote", rig.run("threads=2", lane="b"))
    assert rig.events()[-2:] == ["a 1 down", "b 2 up"]


async def test_a_lane_reopens_when_nobody_waits_for_its_device_any_longer(rig):
    async with supervising(*(rig.lane(name, group="gpu", min_awake=0) for name in "ab")) as supervisor:
        a, b = (lane.route for lane in supervisor.lanes.values())
        stream = await b.acquire()
        waiting = asyncio.create_task(a.acquire())
        await until(lambda: b.state == "draining")

        waiting.cancel()

        await until(lambda: b.upstream is stream)


async def test_a_group_is_stopped_as_one_and_a_new_supervisor_knows_that_and_its_adapters(rig):
    files = [rig.lane(name, f"env: {{ADAPTERS: {name}-lora}}\n", group="gpu") for name in "ab"]
    async with supervising(*files) as supervisor:
        await order(supervisor, "stop", "b")
        with pytest.raises(RefusalError, match="a has been stopped"):
            await supervisor.lanes["a"].route.acquire()

    async with supervising(*files) as supervisor:
        a, b = (lane.route for lane in supervisor.lanes.values())
        assert (a.state, b.state) == ("stopped", "stopped")
        await order(supervisor, "start", "a")

        assert (a.state, b.state, b.adapters) == ("ready", "asleep", ["b-lora"])
        assert rig.events() == ["a 1 up", "a 1 down", "b 1 up", "b 1 down", "a 1 up"]


@pytest.mark.parametrize(("knobs", "mode"), [({"max_sequences": 2}, None), ({"sleep_mode": True}, "1")])
async def test_only_its_own_sleep_opens_vllms_development_routes(rig, knobs, mode):
    async with supervising(vllm_lane(rig, knobs)) as supervisor:
        lane = supervisor.lanes["chat"]
        await until(lambda: lane.route.state == "ready")

        assert psutil.Process(lane.active.process.pid).environ().get("VLLM_SERVER_DEV_MODE") == mode


def vllm_lane(rig, knobs, **serve):
    lane = {"name": "chat", "engine": "vllm", "model": "model.gguf", "knobs": knobs, "serve": serve}
    launcher = {"start": "./server --port {port} {args}", "stop": "true {port}"}
    (rig.folder / "chat.yaml").write_text(json.dumps(lane | {"build": {"launcher": launcher}}))
    return rig.folder / "chat.yaml"


@pytest.mark.parametrize(
    ("sleep", "fault", "events"),
    [
        ("auto", "", ["up", "/sleep?level=1", "/wake_up"]),
        ("discard", "", ["up", "/sleep?level=2", "/wake_up?tags=weights", "/collective_rpc", "/wake_up?tags=kv_cache"]),
        ("auto", "insomnia", ["up", "/sleep?level=1", "down", "up", "down"]),
        ("auto", "forgets", ["up", "/sleep?level=1", "/wake_up", "down", "up", "down"]),
        ("stop", "", ["up", "down", "up"]),
    ],
    ids=["keeps its weights", "reloads its weights", "frees nothing", "wakes to noise", "is told to stop"],
)
async def test_an_idle_engine_sleeps_only_in_a_way_that_works(rig, monkeypatch, sleep, fault, events):
    monkeypatch.setattr(own_sleep, "_LOG_SECONDS", 60)
    rig.faults(fault)
    async with supervising(vllm_lane(rig, {"sleep_mode": True}, idle_timeout=0.05, sleep=sleep)) as supervisor:
        lane = supervisor.lanes["chat"]
        await until(lambda: lane.route.state == "asleep")

        upstream = await lane.route.acquire()
        assert (await lane.active.client.complete("Hello", 1)).text == " t1"
        await asyncio.sleep(0.15)
        assert lane.route.state == "ready"  # not idle, while a request is in flight
        upstream.release()
        await until(lambda: lane.route.state == "asleep")

        assert [event.split()[-1] for event in rig.events()][: len(events)] == events


@given(
    arrivals=st.lists(st.tuples(st.integers(0, 60), st.integers(0, 3)), max_size=40),
    min_awake=st.integers(0, 9),
    greedy=st.booleans(),
)
def test_no_lane_thrashes_or_starves(arrivals, min_awake, greedy):
    """Each move takes one tick. A greedy lane has a request at every tick."""
    waiting, awake, woke, longest = {}, None, 0, 0
    for now in range(130):
        for lane in [lane for at, lane in arrivals if at == now] + [0] * greedy:
            if lane != awake:
                waiting.setdefault(lane, now)
        claims = [
            LaneDemand("ready", not_before=woke + min_awake)
            if lane == awake
            else LaneDemand("asleep", waiting.get(lane))
            for lane in range(4)
        ]
        match next_move(claims, now):
            case ("sleep", lane):
                assert lane == awake and waiting and now - woke >= min_awake
                awake = None
            case ("wake", lane):
                assert awake is None
                awake, woke, longest = lane, now, max(longest, now - waiting.pop(lane))

    assert longest <= 3 * (max(min_awake, 1) + 1)
    assert set(waiting) == set()


def test_a_lane_that_died_is_tried_again_after_its_pause_and_takes_no_ones_turn():
    dead = LaneDemand("restarting", not_before=10)

    assert [next_move([dead], now) for now in (9, 10)] == [None, ("wake", 0)]
    assert next_move([dead, LaneDemand("ready")], 10) is None
    assert next_move([LaneDemand("failed", 0), LaneDemand("stopped", 0)], 10) is None
