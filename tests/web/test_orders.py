"""What the Runs and Lanes pages read and order, from an Observatory in this process."""

import asyncio
import json
import os
import signal
import socket
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing

import aiohttp
import pytest

from lanewright import paths
from lanewright.production.gateway.access import Access
from lanewright.production.gateway.site import Site
from lanewright.store import cancel, production
from lanewright.store.production import open_production
from lanewright.store.runs import open_store
from lanewright.web.access import observatory_key
from lanewright.web.app import mount
from lanewright.web.lanes import LaneRoutes
from lanewright.web.runs import RunRoutes
from tests.production.rig import Rig
from tests.support.workbench import wait_until


@pytest.fixture
def rig(bench):
    made = Rig(bench)
    made.lane()
    return made


class Api:
    def __init__(self, session):
        self.session = session

    async def __call__(self, path, body=None, status=200, **options):
        async with self.session.request("GET" if body is None else "POST", path, json=body, **options) as response:
            found = await response.json()
        assert response.status == status, found
        return found if status == 200 else found["error"]["message"]

    async def order(self, path, **body):
        order = (await self(path, body))["order"]
        while "step" in (found := await self(f"orders/{order}")):
            pass
        return found


@asynccontextmanager
async def observatory():
    """One that takes no key, as with --no-api-key."""
    path = mount(site := Site(Access()))
    with socket.create_server(("127.0.0.1", 0)) as bound:
        await site.listen(bound)
        try:
            async with aiohttp.ClientSession(f"http://127.0.0.1:{bound.getsockname()[1]}{path}api/") as session:
                yield Api(session)
        finally:
            await site.close()


async def test_an_order_is_refused_once_the_lane_has_moved(rig):
    first, second = rig.run("threads=2"), rig.run("threads=3")
    async with observatory() as api:
        plan = await api(f"runs/{first}/promotion")
        assert (plan["change"], plan["seen"], plan["served"], plan["refusal"]) == ("threads 1 → 2", 0, False, None)
        assert (await api.order(f"runs/{first}/promote", seen=0))["outcome"] == "done"
        back = await api("lanes/chat/way-back")
        assert (back["seen"], back["to"], back["change"]) == (2, 1, "threads 2 → 1")

        stale = await api.order(f"runs/{second}/promote", seen=0, reason="it would waive the moved baseline")
        assert "changed to revision 2" in stale["refusal"]["message"]
        assert "threads 1 → 2" in (await api(f"runs/{second}/promotion"))["cautions"][-1]
        assert (await api.order(f"runs/{second}/promote", seen=2))["refusal"]["overridable"]
        assert "runs this already" in (await api(f"runs/{first}/promotion"))["refusal"]["message"]
        (rig.folder / "other.yaml").write_text((rig.folder / "chat.yaml").read_text())
        elsewhere = (await api(f"runs/{rig.run('threads=4', lane='other')}/promotion"))["refusal"]
        assert ("--into" in elsewhere["message"], elsewhere["overridable"]) == (True, False)
        twice = await asyncio.gather(*(api.order("lanes/chat/rollback", seen=2, to=1) for _ in range(2)))

    assert sorted(each.get("outcome", "refused") for each in twice) == ["done", "refused"]
    assert rig.history() == [("declare", "done", 1), ("promote", "done", 2), ("rollback", "done", 1)]
    assert "threads: 1" in (rig.folder / "chat.yaml").read_text()


async def test_a_run_that_failed_needs_a_reason_as_on_the_command_line(rig):
    failed, unended = rig.run("threads=2", verdict="fail"), rig.run("threads=2", verdict=None)
    async with observatory() as api:
        refusal = (await api(f"runs/{failed}/promotion"))["refusal"]
        assert refusal["overridable"] and "--override" not in refusal["message"]
        assert (await api.order(f"runs/{failed}/promote", seen=0))["refusal"] == refusal
        assert not (await api.order(f"runs/{unended}/promote", seen=0, reason="hurry"))["refusal"]["overridable"]
        assert "seen" in await api(f"runs/{failed}/promote", {"reason": "no revision was shown"}, 400)
        assert (await api.order(f"runs/{failed}/promote", seen=0, reason="memory"))["outcome"] == "done"

    assert rig.json("history", "chat")["history"][-1]["reason"] == "memory"


async def test_watching_does_not_give_administering_and_another_site_gets_neither(rig, monkeypatch):
    run = rig.run("threads=2")
    promote, keyed = f"runs/{run}/promote", {"Authorization": f"Bearer {observatory_key()}"}
    async with observatory() as api:
        await api(promote, {"seen": 0}, 403, headers={"Origin": "http://elsewhere.example"})
        assert "must be JSON" in await api(promote, {"seen": 0}, 400, headers={"Content-Type": "text/plain"})
        await api(promote, status=405)
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)  # so this client is not the server's user
        assert await api("../access") == {"admitted": True, "administers": False}
        assert await api("../access", headers=keyed) == {"admitted": True, "administers": True}
        for path in (promote, f"runs/{run}/cancel", "lanes/chat/rollback", "psyches/1/delete"):
            await api(path, {"seen": 0}, 401)
        for path in (f"runs/{run}/promotion", "lanes/chat/way-back", "lanes/chat/log", "orders/1"):
            await api(path, status=401)
        monkeypatch.setattr(os, "geteuid", os.getuid)

    assert rig.json("status")["lanes"] == []


@pytest.mark.parametrize("ignored", [False, True])
def test_a_cancelled_run_interrupts_itself_even_as_a_background_job(ignored):
    wanted = {signal.SIGINT: signal.SIG_IGN if ignored else signal.default_int_handler}
    wanted[signal.SIGTERM] = signal.default_int_handler if ignored else signal.SIG_IGN
    before = {number: signal.signal(number, handler) for number, handler in wanted.items()}
    try:
        with open_store(paths.home()) as store:
            with pytest.raises(KeyboardInterrupt), store.recording("chat", {}) as run:
                assert cancel.is_requested(run.folder) is False
                assert cancel.request(run.folder)
                wait_until(lambda: False)
            assert (store.find(run.id)["state"], cancel.request(run.folder)) == ("interrupted", False)
            assert not run.folder.exists()
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


async def test_a_run_in_a_thread_of_a_larger_program_is_not_cancelled():
    may_end = threading.Event()

    def record():
        with open_store(paths.home()) as store, store.recording("chat", {}):
            may_end.wait()

    with ThreadPoolExecutor() as threads:
        ended = threads.submit(record)
        try:
            wait_until(lambda: RunRoutes().listed())
            async with observatory() as api:
                [run] = (await api("runs"))["runs"]
                assert run["progress"]["cancelling"] is None
                assert "cannot be cancelled" in await api(f"runs/{run['id']}/cancel", {}, 400)
                may_end.set()
                ended.result()
                assert "already ended" in await api(f"runs/{run['id']}/cancel", {}, 400)
        finally:
            may_end.set()


def test_the_history_is_read_again_only_when_it_has_grown(rig, monkeypatch):
    rig.json("promote", rig.run("threads=2"))
    read, entry, routes = [], production._entry, LaneRoutes()
    monkeypatch.setattr(production, "_entry", lambda row: read.append(row) or entry(row))

    first = routes.listed()
    assert read
    read.clear()
    assert (routes.listed(), read) == (first, [])

    with open_production() as store:
        store.append("chat", "crash", "done", {"cause": "it fell"})
    [lane] = routes.listed()["lanes"]
    assert (lane["restarts"], lane["history"][0]["cause"]) == (1, "it fell")


def test_a_running_tune_stands_for_its_trials_and_leads_with_what_is_unconfirmed():
    trials = [{"set": [], "outcome": "measured"}, {"set": ["threads=2"], "outcome": "measured", "speedup": 1.5}]
    search = {
        "goal": "latency",
        "time_limit_seconds": 600,
        "trials": trials,
        "best": ["threads=2"],
        "best_speedup": 1.5,
    }
    with (
        open_store(paths.home()) as store,
        store.recording("chat", {"kind": "tune", "tuning": search}),
        store.recording("chat", {"kind": "trial"}),
    ):
        [run] = RunRoutes().listed()

    progress = run["progress"]
    assert (run["change"], progress["limit_seconds"], len(progress["decided"])) == ("tuned for latency", 600, 2)
    assert [row["text"] for row in progress["open"]] == ["threads=2, about 1.50 times as fast"]


def test_an_audit_and_a_bench_say_what_they_found():
    health = {"name": "health", "verdict": "pass", "summary": "200"}
    decode = {"name": "decode", "verdict": "measured", "summary": "41 tokens/s"}
    with open_store(paths.home()) as store:
        for kind, verdict, checks in (("audit", "pass", [health]), ("bench", "measured", [health, decode])):
            with store.recording("chat", {"kind": kind, "verdict": verdict, "checks": checks}):
                pass

    assert [run["answer"] for run in RunRoutes().listed()] == ["41 tokens/s", "1 check passed"]


def test_a_run_that_cannot_be_read_does_not_hide_the_others(rig):
    newer, failed = rig.run("threads=2"), rig.run("threads=3", verdict="fail")
    with closing(sqlite3.connect(paths.home() / paths.STORE_FILE)) as db, db:
        db.execute("UPDATE runs SET record = ? WHERE id = ?", (json.dumps({"kind": "unheard-of"}), newer))

    listed = {run["id"]: run["answer"] for run in RunRoutes().listed()}

    assert listed[failed].startswith("Fails on turn")
    assert "upgrade Lanewright" in listed[newer]
