"""Orders of events that a cluster does not give on demand. The API is a dictionary, and each look is made by hand."""

import asyncio
from concurrent.futures import Future
from copy import deepcopy
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from lanewright.client import UnreachableError
from lanewright.operator import canaries, names, pods, proving, rollout
from lanewright.operator.api import ApiError
from lanewright.operator.canaries import CanaryController
from lanewright.operator.lanes import LaneController
from lanewright.operator.launch import pod_launch
from lanewright.operator.patches import merged
from lanewright.operator.spec import LaneSpec, fingerprint, parsed
from lanewright.operator.work import Key, WorkQueue
from lanewright.servers import boot as booting
from lanewright.servers import managed
from tests.support.servers import booted

LANE, CANARY = Key("lanes", "n", "chat"), Key("canaries", "n", "try")
SPEC = {"engine": "llama.cpp", "image": "example.com/llama:b9222", "model": "/models/a.gguf"}
SHOWN = {"healthy": True, "warm": True, "locked": False, "on_gpu": False, "proofs": []}


def ago(minutes):
    return (datetime.now(UTC) - timedelta(minutes=minutes)).isoformat()


class Cluster:
    def __init__(self):
        self.objects, self.forbidden = {}, None
        self.lanes, self.canaries = LaneController(self, WorkQueue()), CanaryController(self, WorkQueue())

    def with_retries(self):
        return self

    def find(self, plural, _namespace, name):
        return deepcopy(self.objects.get((plural, name)))

    def all(self, plural, *_, **__):
        return [deepcopy(each) for (kind, _), each in self.objects.items() if kind == plural]

    def create(self, plural, new, dry_run=False):
        own = {"namespace": "n", "uid": "u", "generation": 1, "resourceVersion": "1", "creationTimestamp": ago(0)}
        new = {"apiVersion": "v", "kind": plural, **new, "metadata": own | new["metadata"]}
        if not dry_run:
            self.objects[plural, new["metadata"].get("name")] = deepcopy(new)
        return new

    def patch(self, plural, old, change, dry_run=False):
        if plural == self.forbidden:
            raise ApiError(403, f"cannot patch {plural}")
        new = merged(self.find(plural, "n", old["metadata"]["name"]), change)
        new["metadata"]["generation"] += "spec" in change
        return self.create(plural, new, dry_run)

    def put_status(self, plural, resource):
        return self.create(plural, resource)

    def delete(self, plural, old):
        del self.objects[plural, old["metadata"]["name"]]

    def log(self, *_, **__):
        return ""

    def edit(self, key, **spec):
        self.patch(key.plural, self.find(*key), {"spec": spec})

    def look(self, key=LANE):
        (self.lanes if key == LANE else self.canaries).reconcile(key)
        return self.find(*key)["status"]

    def run(self, revision, *, ready=True, minutes=0, **container):
        """As a node would report that revision's pod."""
        container |= {"name": names.CONTAINER, "state": {"running": {"startedAt": ago(minutes)}}}
        status = {"containerStatuses": [container], "conditions": [{"type": "Ready", "status": str(ready)}]}
        metadata = {"name": revision["label"], "labels": {names.REVISION: revision["label"]}}
        self.create("pods", {"metadata": metadata, "spec": {}, "status": status})

    def reason(self, key, kind):
        return pods.condition(self.find(*key), kind).get("reason")


def done(result):
    future = Future()
    future.set_result(result)
    return future


@pytest.fixture
def cluster(monkeypatch):
    monkeypatch.setattr(rollout, "in_background", lambda *_: done(SHOWN))
    monkeypatch.setattr(proving, "in_flight", lambda *_: 1)
    found = Cluster()
    found.create("lanes", {"metadata": {"name": "chat"}, "spec": SPEC | {"canaries": {"promote": True}}})
    found.run(found.look()["pending"])
    found.look()
    assert found.reason(LANE, "Ready") == "Ready"
    return found


def test_a_fix_that_is_made_during_a_drain_is_tried_though_the_revision_before_it_dies(cluster):
    cluster.edit(LANE, knobs={"threads": 2})
    cluster.run(second := cluster.look()["pending"])
    assert cluster.look()["retiring"]

    cluster.edit(LANE, knobs={"threads": 3})
    cluster.run(second, ready=False, lastState={"terminated": {"exitCode": 1}})

    status = cluster.look()
    assert (status["serving"]["number"], status["failure"]["number"]) == (1, 2)
    assert status["pending"]["settings"]["knobs"] == {"threads": 3}


@pytest.mark.parametrize(("minutes", "state"), [(25, "Starting"), (31, "BootTimeout")])
def test_a_slow_pull_takes_no_time_from_the_load(cluster, minutes, state):
    cluster.edit(LANE, image="example.com/llama:b9223")
    new = cluster.look()["pending"]
    cluster.objects["deployments", f"chat-{new['label']}"]["metadata"]["creationTimestamp"] = ago(10 + minutes)
    cluster.run(new, ready=False, minutes=minutes)

    cluster.look()

    assert cluster.reason(LANE, "Ready") == state


def test_a_slow_pull_takes_no_time_from_a_twins_load(tmp_path, monkeypatch):
    clock = [0]
    monkeypatch.setattr(booting, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    client = AsyncMock(busy_seconds=0)
    monkeypatch.setattr(managed, "Client", lambda *_, **__: client)

    async def pull(_launch, log):
        clock[0] += 20 * 60
        log.touch()
        return SimpleNamespace(
            alive=True, log=log, stop=lambda: SimpleNamespace(exit_code=None, stop_error=None)
        ), "http://twin"

    async def load():
        if clock[0] < 45 * 60:
            clock[0] += 25 * 60
            raise UnreachableError("not yet")

    async def boot():
        async with booted(pod_launch(parsed(LaneSpec, SPEC), "chat"), tmp_path, pull):
            client.ping.assert_awaited_once()

    client.find_model = load
    monkeypatch.setattr(booting, "_DYING_SECONDS", 0)
    asyncio.run(boot())


def test_a_revision_that_may_not_be_stopped_keeps_the_service(cluster):
    service, cluster.forbidden = cluster.all("services"), "deployments"
    cluster.edit(LANE, knobs={"threads": 2}, serve={"schedule": "turns"})

    cluster.look()

    assert (cluster.reason(LANE, "Ready"), cluster.all("services")) == ("Forbidden", service)


def test_a_canary_whose_edit_is_undone_while_its_twins_leave_begins_again(cluster, monkeypatch):
    runs = []
    monkeypatch.setattr(canaries, "in_background", lambda *_: runs.append(Future()) or runs[-1])
    cluster.create("canaries", {"metadata": {"name": "try"}, "spec": {"lane": "chat"}})
    cluster.look(CANARY)
    cluster.edit(CANARY, quick=True)
    cluster.look(CANARY)

    cluster.edit(CANARY, quick=None)
    runs[0].set_exception(asyncio.CancelledError())

    status = cluster.look(CANARY)
    assert (len(runs), status["phase"], status.get("interruptions")) == (2, "Running", None)


def test_a_promotion_that_is_taken_out_of_the_spec_stays_out(cluster, monkeypatch):
    change = {"knobs": {"threads": 2}}
    tried = {"baseline": fingerprint(SPEC), "digest": None, "candidate": fingerprint(SPEC | change), "change": change}
    passed = {"verdict": "pass", "checks": [], "proofs": [], "run": {"id": "r"}, "tried": tried}
    monkeypatch.setattr(canaries, "in_background", lambda *_: done(passed))
    cluster.create("canaries", {"metadata": {"name": "try"}, "spec": {"lane": "chat", "promote": True}})
    for _ in ("start", "verdict", "promotion"):
        cluster.look(CANARY)
    assert cluster.find(*LANE)["spec"]["knobs"] == {"threads": 2}

    cluster.edit(LANE, knobs=None)
    for key in (CANARY, LANE, CANARY):
        cluster.look(key)

    assert (cluster.reason(CANARY, "Promoted"), cluster.find(*LANE)["spec"].get("knobs")) == ("RolledBack", None)
