"""Orders of events that a cluster does not give on demand. The API is a dictionary, and each look is made by hand."""

import asyncio
from concurrent.futures import Future
from copy import deepcopy
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from lanewright.client import UnreachableError
from lanewright.engines.registry import ENGINES
from lanewright.operator import canaries, names, pods, proving, rollout, twins
from lanewright.operator.api import ApiError
from lanewright.operator.canaries import CanaryController
from lanewright.operator.lanes import LaneController
from lanewright.operator.launch import pod_launch
from lanewright.operator.patches import merged
from lanewright.operator.spec import LaneSpec, fingerprint, parsed
from lanewright.operator.work import Key, WorkQueue
from lanewright.servers import boot as booting
from tests.support.servers import booted

LANE, CANARY = Key("lanes", "n", "chat"), Key("canaries", "n", "try")
SPEC = {"engine": "llama.cpp", "image": "example.com/llama:b9222", "model": "/models/a.gguf"}
LOCAL, DIGEST = "sha256:" + "0" * 64, "sha256:" + "f" * 64  # of an image from no registry, and from one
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

    def run(self, revision, *, ready=True, minutes=0, name=None, **container):
        """As a node would report that revision's pod."""
        container |= {"name": names.CONTAINER, "state": {"running": {"startedAt": ago(minutes)}}}
        status = {"containerStatuses": [container], "conditions": [{"type": "Ready", "status": str(ready)}]}
        metadata = {"name": name or revision["label"], "labels": {names.REVISION: revision["label"]}}
        self.create("pods", {"metadata": metadata, "spec": {}, "status": status})

    def pull(self, image_id=LOCAL):
        """As a node would report the pod that pulls the pending revision's image. Returns that revision."""
        self.look()
        [pod] = self.pull_pods()
        self.create("pods", pod | {"status": {"containerStatuses": [{"name": names.CONTAINER, "imageID": image_id}]}})
        self.look()
        return self.look()["pending"]

    def pull_pods(self):
        return [pod for pod in self.all("pods") if pod["metadata"]["name"].endswith(names.PULLING)]

    def container(self, revision):
        return self.objects["deployments", f"chat-{revision['label']}"]["spec"]["template"]["spec"]["containers"][0]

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
    found.run(found.pull())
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


@pytest.mark.parametrize("schedule", ["together", "turns"])
def test_a_new_tag_is_pinned_before_anything_runs_it(cluster, monkeypatch, schedule):
    monkeypatch.setattr(rollout.Rollout, "_drained", lambda *_: True)
    gpu = {"limits": {"nvidia.com/gpu": 1}}
    cluster.edit(LANE, image="example.com/llama:latest", resources=gpu, serve={"schedule": schedule})
    cluster.look()
    [pod] = cluster.pull_pods()
    assert len(cluster.all("deployments")) == 1
    assert (pod["spec"]["containers"][0]["resources"] == gpu) == (schedule == "together"), "in turns none is free"

    del cluster.objects["pods", cluster.look()["serving"]["label"]]
    new = cluster.pull(f"example.com/llama@{DIGEST}")

    assert (cluster.container(new)["image"], cluster.pull_pods()) == (f"example.com/llama:latest@{DIGEST}", [])


def test_a_digest_needs_no_pull_pod(cluster):
    cluster.edit(LANE, image=f"example.com/llama@{DIGEST}")

    assert cluster.container(cluster.look()["pending"])["image"] == f"example.com/llama@{DIGEST}"


@pytest.mark.parametrize(("minutes", "deployments"), [(-1, 1), (1, 2)])
def test_a_revision_waits_for_its_pull_pod_to_leave_the_gpu_but_not_for_ever(cluster, minutes, deployments):
    cluster.delete = lambda plural, old: cluster.patch(plural, old, {"metadata": {"deletionTimestamp": ago(minutes)}})
    cluster.edit(LANE, image="example.com/llama:b9223")

    cluster.pull()

    assert len(cluster.all("deployments")) == deployments


def test_a_first_revision_pulls_again_after_an_eviction_or_an_edit():
    cluster = Cluster()
    cluster.create("lanes", {"metadata": {"name": "chat"}, "spec": SPEC})
    cluster.look()
    cluster.patch("pods", cluster.pull_pods()[0], {"status": {"phase": "Failed", "reason": "Evicted"}})
    cluster.look()
    cluster.look()
    assert [pod.get("status") for pod in cluster.pull_pods()] == [None]

    cluster.edit(LANE, image="example.com/llama:b9223")

    assert cluster.container(cluster.pull(f"example.com/llama@{DIGEST}"))["image"].endswith(f":b9223@{DIGEST}")


def test_an_image_from_no_registry_keeps_its_tag_and_a_change_of_it_is_drift(cluster):
    serving = cluster.look()["serving"]

    cluster.run(serving, restartCount=1, imageID=DIGEST)

    assert (cluster.container(serving)["image"], cluster.look()["digest"]) == (SPEC["image"], DIGEST)
    assert cluster.all("events")[-1]["reason"] == "Drifted"


def test_of_several_replicas_the_one_that_restarted_is_proven_again(cluster):
    cluster.edit(LANE, replicas=2)
    serving = cluster.look()["serving"]
    cluster.run(serving, name="old", minutes=600)
    del cluster.objects["pods", serving["label"]]
    assert cluster.look()["pod"] == f"{serving['label']}/0"

    cluster.run(serving, name="restarted")

    assert cluster.look()["pod"] == "restarted/0"


def test_a_crash_is_quoted_from_the_dead_container_though_the_list_of_pods_is_older_than_its_restart(cluster):
    serving, ended = cluster.look()["serving"], {"terminated": {"exitCode": 1}}
    cluster.run(serving, restartCount=1, lastState=ended)
    [pod] = cluster.all("pods")
    listed = pod | {"status": {"containerStatuses": [{"name": names.CONTAINER, "state": ended}]}}
    cluster.log = lambda *_, previous, **__: "V cache quantization requires flash_attn" if previous else "loading"

    assert "requires flash_attn" in pods.crash(cluster, listed, ENGINES["llama.cpp"], quoting=True).message


def test_a_twins_log_keeps_its_start_after_the_kubelet_has_rotated_it(cluster, tmp_path):
    twin, served = twins.TwinPod(cluster, cluster.all("pods")[0], tmp_path / "log"), ["a\n", "a\nb\n", "", "c\n"]
    cluster.log = lambda *_, **__: served.pop(0)

    assert [twin.log.read_text() for _ in range(4)][-1] == "a\nb\nc\n"


@pytest.mark.parametrize(("minutes", "state"), [(25, "Starting"), (31, "BootTimeout")])
def test_a_slow_pull_takes_no_time_from_the_load(cluster, minutes, state):
    cluster.edit(LANE, image="example.com/llama:b9223")
    new = cluster.pull()
    cluster.objects["deployments", f"chat-{new['label']}"]["metadata"]["creationTimestamp"] = ago(10 + minutes)
    cluster.run(new, ready=False, minutes=minutes)

    cluster.look()

    assert cluster.reason(LANE, "Ready") == state


def test_a_slow_pull_takes_no_time_from_a_twins_load(tmp_path, monkeypatch):
    clock = [0]
    monkeypatch.setattr(booting, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    client = AsyncMock(busy_seconds=0)
    launch = pod_launch(parsed(LaneSpec, SPEC), "chat")
    launch = replace(launch, engine=replace(launch.engine, client=lambda *_, **__: client))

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
        async with booted(launch, tmp_path, pull):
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
