"""What a watch does about its findings, in this process."""

from contextlib import asynccontextmanager

import pytest

from lanewright import paths
from lanewright.checks.readings import read_passages
from lanewright.production.probation import judging, watch
from lanewright.production.probation.watches import Watches
from lanewright.servers.server import Server
from lanewright.store.runs import Recording, open_store
from lanewright.workloads.passages import chat_passages, plain_passages
from lanewright.workloads.workload import Workload
from tests.production.rig import Warnings, order, serving, shorten, until


@asynccontextmanager
async def promoted(rig, monkeypatch, **serve):
    """A lane whose second revision has just been promoted."""
    monkeypatch.setattr(watch, "_TICK", 0.01)
    shorten(monkeypatch, "served", FIRST_PAUSE=0.01)
    async with serving(rig.lane(**serve)) as supervisor:
        log = Warnings()
        async with (watches := Watches(supervisor, None, log)).running():
            await order(supervisor, "promote", run=rig.run("threads=2"))
            supervisor.lane, supervisor.alarms = supervisor.lanes["chat"], log.warnings
            supervisor.shown = lambda: watches.shown("chat")
            yield supervisor


async def chat(supervisor, count):
    for number in range(count):
        await supervisor.client.chat.completions.create(
            model="chat", messages=[{"role": "user", "content": str(number)}]
        )


def actions(supervisor):
    return [entry["action"] for entry in supervisor.lane.store.history("chat")]


async def test_a_sound_revision_passes_once_it_has_had_its_time_and_its_requests(rig, monkeypatch):
    monkeypatch.setattr(judging, "LEAST_REQUESTS", 10)
    async with promoted(rig, monkeypatch, probation_hours=1e-9) as it:
        await chat(it, 9)
        await until(lambda: it.shown()["requests"] == 9)
        assert it.shown()["state"] == "watching"
        await chat(it, 1)
        await until(lambda: actions(it)[-1] == "probation")

        assert (it.shown()["state"], it.alarms) == ("passed", [])


async def test_a_lane_that_only_wants_an_alarm_keeps_its_revision(rig, monkeypatch):
    async with promoted(rig, monkeypatch, probation="alarm") as it:
        rig.faults("mute@2")
        await chat(it, 20)
        await until(lambda: actions(it)[-1] == "alarm")

        assert (it.shown()["state"], it.lane.revision.number) == ("harmed", 2)


async def test_it_can_be_turned_off(rig, monkeypatch):
    async with promoted(rig, monkeypatch, probation="off") as it:
        assert (it.shown(), it.lane.route.observer) == (None, None)


async def test_a_rollback_that_fails_is_not_tried_again(rig, monkeypatch):
    async with promoted(rig, monkeypatch) as it:
        rig.faults("mute@2 crashes@1")
        await chat(it, 20)
        await until(lambda: actions(it)[-1] == "alarm")
        await chat(it, 20)

        assert "could not be rolled back" in it.alarms[-1]
        assert (it.shown()["state"], it.lane.revision.number, actions(it).count("rollback")) == ("harmed", 2, 2)


async def test_an_engine_that_keeps_dying_is_rolled_back_with_no_traffic_at_all(rig, monkeypatch):
    async with promoted(rig, monkeypatch) as it:
        rig.faults("crashes@2")
        it.lane.active.process.begin_stopping()
        await until(lambda: it.shown()["state"] == "rolled_back")

        assert "the engine died" in it.shown()["summary"]
        assert it.lane.revision.number == 1


@pytest.mark.parametrize(("fault", "state"), [("", "watching"), ("raves@2", "rolled_back")])
async def test_an_idle_lane_is_probed_against_what_its_canary_stored(rig, monkeypatch, fault, state):
    async with promoted(rig, monkeypatch) as it:
        instance = it.lane.active
        workload = Workload(requests=[*plain_passages(0), *chat_passages(0)])
        asked = Workload(requests=workload.requests[-1:])  # the stand-in can answer, but not score a text
        sample = await read_passages(Server(instance.client, instance.launch.engine), asked)
        reading = {"readings": [None] * 5 + sample["readings"], "workload": workload.digest()}
        with open_store(paths.home()) as store:
            Recording(store._db, it.lane.revision.run, rig.folder, 0).add_sample("fidelity", 0, "candidate", reading)
        used = instance.upstream.used
        rig.faults(fault)
        shorten(monkeypatch, "probation.watch", QUIET_SECONDS=0, PROBE_SECONDS=0, MOST_PROBE_ROUNDS=3)
        await until(lambda: it.shown()["state"] == "rolled_back" or "3 rounds" in it.shown()["summary"])

        assert it.shown()["state"] == state
        assert instance.upstream.used == used  # or the lane would never reach its idle_timeout
