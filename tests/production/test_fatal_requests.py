"""One request must not take a lane down, and a lane that has failed keeps trying."""

import asyncio
import os
import signal

import openai
import pytest

from lanewright.production.gateway.refusal import RefusalError
from tests.production.rig import order, serving, shorten, supervising, until

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # the client says so of plain completions


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    shorten(monkeypatch, "served", FIRST_PAUSE=0.01, FAILED_PAUSE=0.05)
    shorten(monkeypatch, "instance", _PULSE_SECONDS=0.05)
    monkeypatch.setattr("lanewright.servers.boot._DYING_SECONDS", 0)


def boots(rig):
    return sum(event.endswith(" up") for event in rig.events())


async def ask(client, prompt):
    """The reply's text, or the status and code of its error."""
    try:
        return (await client.completions.create(model="chat", prompt=prompt)).choices[0].text.strip()
    except openai.APIStatusError as error:
        return error.status_code, error.code


@pytest.mark.parametrize(("prompt", "error"), [("fatal one", (502, "engine_failed")), ("doomed one", (500, None))])
async def test_the_official_client_does_not_repeat_a_fatal_request_and_its_third_call_is_refused(rig, prompt, error):
    async with serving(rig.lane()) as it:
        assert await ask(it.client, prompt) == error
        assert (await ask(it.client, "Hello"), boots(rig)) == ("t1", 2)
        assert await ask(it.client, prompt) == error

        assert await ask(it.client, prompt) == (400, "request_quarantined")
        assert (await ask(it.client, "Hello"), boots(rig)) == ("t1", 3)


async def test_clients_that_retry_regardless_lose_only_the_fatal_request(rig):
    async def insist(client, prompt):
        while (answer := await ask(client, prompt)) == (502, "engine_failed"):
            pass
        return answer

    async with serving(rig.lane()) as it:
        client = it.client.with_options(max_retries=0)
        bystander = asyncio.create_task(insist(client, "offload go"))
        await until(lambda: "chat 1 computing" in rig.events())
        fatal = asyncio.create_task(insist(client, "fatal one"))
        await until(lambda: it.lanes["chat"].route.in_flight == 2)
        os.kill(it.lanes["chat"].active.process.pid, signal.SIGKILL)  # with both in flight
        await until(lambda: boots(rig) == 2)
        (rig.folder / "go").touch()

        assert (await bystander, await fatal) == ("t1", (400, "request_quarantined"))
        assert (await ask(client, "offload go"), boots(rig)) == ("t1", 3)


async def test_a_stream_that_is_beside_a_fatal_request_twice_is_still_served(rig, monkeypatch):
    shorten(monkeypatch, "gateway.proxy", _SUSPECT_HEAD_START=0)
    async with serving(rig.lane()) as it:
        for _ in range(2):
            stream = await it.client.completions.create(model="chat", prompt="hold go", stream=True)
            assert await ask(it.client, "fatal one") == (502, "engine_failed")
            with pytest.raises(openai.APIError, match="ended in mid-reply"):
                [piece async for piece in stream]
        (rig.folder / "go").touch()

        assert await ask(it.client, "fatal one") == (400, "request_quarantined")
        stream = await it.client.completions.create(model="chat", prompt="hold go", stream=True)
        assert [piece.choices[0].text async for piece in stream] == [" t1"] * 2


async def test_fatal_requests_that_differ_do_not_fail_the_lane(rig, monkeypatch):
    shorten(monkeypatch, "served", MOST_FAILURES=2, FAILED_PAUSE=3600)
    async with serving(rig.lane()) as it:
        client = it.client.with_options(max_retries=0)
        for number in range(2):
            assert await ask(client, f"fatal {number}") == (502, "engine_failed")
            await until(lambda number=number: it.lanes["chat"].route.restarts > number)

        assert await ask(client, "Hello") == "t1"


def test_a_quarantine_ends_and_grows_and_a_whole_reply_clears_a_suspect(monkeypatch):
    from lanewright.production.gateway import suspects

    now = 0
    monkeypatch.setattr(suspects, "time", type("Clock", (), {"monotonic": lambda: now}))
    known = suspects.Suspects()

    def die(*keys):
        casualties = suspects.Casualties()
        for key in keys:
            known.unfinished(key, casualties)
        known.engine_died(casualties)
        for key in keys:  # another copy, whose end is seen after the engine's
            known.unfinished(key, casualties)

    die(b"fatal", b"innocent")
    known.finished(b"innocent")
    for minutes in (10, 20):
        die(b"fatal", b"innocent")
        known.refuse_if_quarantined(b"innocent", "chat")
        known.finished(b"innocent")
        with pytest.raises(RefusalError, match=f"send it again in {minutes} min"):
            known.refuse_if_quarantined(b"fatal", "chat")
        now += minutes * 60
        known.refuse_if_quarantined(b"fatal", "chat")


async def test_a_failed_lane_comes_back_by_itself(rig, monkeypatch):
    shorten(monkeypatch, "served", MOST_FAILURES=1)
    file = rig.lane()
    rig.json("promote", rig.run("threads=2"))
    rig.faults("crashes")
    async with supervising(file) as supervisor:
        route = supervisor.lanes["chat"].route
        await until(lambda: route.state == "failed")
        rig.faults("")

        await until(lambda: route.state == "ready")
        assert not supervisor.task.done()


async def test_a_failed_lane_takes_the_device_from_its_group_only_for_a_request(rig, monkeypatch):
    shorten(monkeypatch, "served", MOST_FAILURES=1, FAILED_PAUSE=0)
    rig.faults("crashes@2")
    chat = rig.lane(group="gpu", min_awake=0)
    chat.write_text(chat.read_text().replace("threads: 1", "threads: 2"))
    async with supervising(chat, rig.lane("other", group="gpu", min_awake=0)) as supervisor:
        chat, other = (lane.route for lane in supervisor.lanes.values())
        await order(supervisor, "start", "other")
        rig.faults("")
        await until(lambda: not chat.refusal)
        assert (chat.state, other.state) == ("failed", "ready")

        (await chat.acquire()).release()
        assert (chat.state, other.state) == ("ready", "asleep")
