"""Promotion, the queue and parking. They need many passing canaries, so the engine is the scripted one."""

import json

import psutil
import pytest
from ruamel.yaml import YAML

from lanewright.operator import names
from tests.kubernetes import cluster as control_plane
from tests.kubernetes.space import SCRIPTED, message, reason
from tests.promises.release import check_fields
from tests.support.workbench import named, write_script

pytestmark = pytest.mark.kubernetes

GPU = {"resources": {"limits": {"amd.com/gpu": 1}}}


def test_a_pass_promotes_itself_once_and_on_the_digest_that_was_tried(space, cluster):
    space.serve(canaries={"promote": True})
    digest = cluster.push(newer := "registry.test/scripted:two", control_plane.SCRIPTED)

    space.try_("newer", change={"image": newer}, promote=True)
    space.canary("newer", "Promoted", "Promoted")
    lane = space.settles()
    assert (lane["spec"]["image"], lane["status"]["digest"]) == (f"{newer}@{digest}", digest)

    cluster.push(SCRIPTED, control_plane.SCRIPTED, build="the old tag has moved too")
    assert space.command("rollback", "chat", "--reason", "slow", "--json")["outcome"] == "done"
    status = space.settles()["status"]
    assert (status["digest"], status["serving"]["reason"]) == (
        status["history"][-1]["image_id"].partition("@")[2],
        "slow",
    )
    assert "keeps none before it" in space.command("rollback", "chat", code=2).stderr
    assert "pending" not in space.get("lanes", "chat")["status"]


def test_a_promotion_that_production_does_not_prove_is_undone(space, cluster):
    switch = space.folder / "fault"
    script = f'export FAULT=$(cat "{switch}" 2>/dev/null); exec {" ".join(control_plane.SCRIPTED)} "$@"'
    cluster.push(image := "registry.test/scripted:fickle", [write_script(space.folder / "engine", script)])
    spec = space.serve(image=image)["spec"]
    [pod] = space.behind()
    space.try_("threads", change={"knobs": {"threads": 3}})
    space.canary("threads", "Manual", "Promoted")

    switch.write_text("cold")
    result = space.command("promote", "threads", "--json", code=1)
    check_fields("kube promote", result)

    assert "prefix_caching is inert" in result["cause"]
    space.canary("threads", "RolledBack", "Promoted")
    space.until(lambda: space.get("lanes", "chat")["spec"] == spec)
    assert (space.settles()["status"]["serving"]["number"], space.behind()) == (1, [pod])

    # As an edit it fails too, and a promotion of what the spec already says is a new try.
    space.edit(knobs={"threads": 3})
    space.lane("chat", "ProofFailed", "Stalled")
    switch.write_text("")
    assert space.command("promote", "threads", "--json")["outcome"] == "done"


def test_a_new_revision_that_dies_while_the_old_one_drains_gives_the_service_back(space, cluster):
    space.serve(serve={"drain_timeout": 600})
    [old] = space.behind()
    space.edit(knobs={"threads": 3})
    space.lane("chat", "Draining")

    psutil.Process(int(space.behind()[0]["status"]["containerStatuses"][0]["containerID"].split("/")[-1])).kill()

    space.lane("chat", "CrashLoop", "Stalled")
    assert (space.settles()["status"]["serving"]["number"], space.behind()) == (1, [old])


def test_with_one_gpu_revisions_take_turns_and_the_old_one_returns_after_a_failure(space):
    space.serve(**GPU, placement={"node": "node-a"}, serve={"schedule": "turns"}, stuck_timeout=30)

    space.edit(knobs={"max_context": 1024})
    space.lane("chat", "Ready")
    assert space.served_context() == 1024
    [pod], service = space.behind(), space.get("services", "chat")
    space.edit(image="registry.test/none", stuck_timeout=1)
    space.lane("chat", "ImagePullFailed", "Stalled")
    assert (space.behind(), space.get("services", "chat")) == ([pod], service)

    space.edit(image=SCRIPTED, placement={"node": "node-b"}, env={"FAULT": "crashes"}, stuck_timeout=30)
    space.when(
        "lanes", "chat", lambda lane: (reason(lane, "Stalled"), reason(lane, "Serving")) == ("CrashLoop", "PodsReady")
    )

    assert (space.settles()["status"]["serving"]["number"], space.served_context()) == (2, 1024)


def test_where_git_owns_the_lane_a_pass_gives_a_patch_that_kustomize_applies(space, cluster):
    marks = {"labels": {"kustomize.toolkit.fluxcd.io/name": "lanes"}}
    lane = space.serve(metadata=marks, canaries={"promote": True}, knobs={"threads": 2})
    before = space.production()
    file = {"name": "chat", "engine": "llama.cpp", "model": "small.gguf", "knobs": {"max_context": 1024}}
    (space.folder / "chat.yaml").write_text(json.dumps(file))

    run = space.command("canary", "chat.yaml", "--quick", "--promote", "--json")
    check_fields("kube canary", {key: run[key] for key in ("canary", "promotion", "patch")})  # beside a run's
    patch = space.command("promote", run["id"]).stdout

    assert (run["promotion"]["state"], run["patch"], space.production()) == ("GitOwned", patch, before)
    assert space.command("report", run["canary"], "--markdown").stdout.startswith("## PASS")
    in_git = lane | {"metadata": {"name": "chat", "namespace": space.name, **marks}, "status": {}}
    (space.folder / "lane.json").write_text(json.dumps(in_git))
    (space.folder / "patch.yaml").write_text(patch)
    (space.folder / "kustomization.yaml").write_text("resources: [lane.json]\npatches: [{path: patch.yaml}]")
    built = cluster.kubectl("kustomize", space.folder).stdout
    assert YAML(typ="safe").load(built)["spec"]["knobs"] == {"max_context": 1024}

    space.replace(YAML(typ="safe").load(built)["spec"], {})
    space.canary(run["canary"], "Promoted", "Promoted")
    undo = YAML(typ="safe").load(space.command("rollback", "chat").stdout)
    assert (undo["spec"], space.served_context()) == ({"knobs": {"max_context": 2048, "threads": 2}}, 1024)


def test_canaries_queue_for_a_device_and_no_service_reaches_a_twin(space):
    space.serve(
        **GPU, placement={"node": "node-a"}, twin={"node": "node-b"}, canaries={"env": ["FAULT"]}, stuck_timeout=60
    )
    hang = {"env": {"FAULT": "never-ready"}}
    space.try_("first", change=hang)
    [twin] = space.until(lambda: [pod for pod in space.running_twins() if "-cand-" in pod["metadata"]["name"]])
    space.try_("second", change={"env": {"FAULT": "cold"}})
    space.try_("third", change={"env": {"FAULT": "cold"}})
    space.try_("elsewhere", node="node-a")

    assert message(space.canary("third", "Queued"), "Complete") == "waiting for the Canary first"
    space.canary("elsewhere", "Running")
    assert (twin["spec"]["nodeName"], twin["spec"]["automountServiceAccountToken"]) == ("node-b", False)
    assert twin["spec"]["readinessGates"] and names.LANE not in twin["metadata"]["labels"]
    space.kubectl("delete", "canary", "first", "elsewhere")

    second, third = (space.ended(name)["status"] for name in ("second", "third"))
    assert named(second["proofs"], "knob")["prefix_caching"]["status"] == "inert"
    assert (third["verdict"], third["node"]) == ("fail", "node-b")
    space.until(lambda: "Failed" in space.events("third"))
    assert [each for each in space.events("second", "third") if each != "Queued"] == ["Started", "Failed"] * 2
    space.settles()


def test_a_parked_canary_runs_again_when_its_triggers_digest_changes(space, cluster):
    space.serve(canaries={"promote": True})
    cluster.push(nightly := "registry.test/scripted:nightly", control_plane.SCRIPTED)
    parked = {"reason": "it breaks tool calls", "image": nightly, "every": 1}
    space.try_("speculation", change={"image": nightly}, parked=parked, promote=True)
    first = space.canary("speculation", "Watching", "Parked")["status"]["run"]["id"]

    def looks():
        return {
            each["requestURI"]
            for each in cluster.requests()
            if each["verb"] == "delete" and "-look-" in each["requestURI"]
        }

    space.until(lambda: len(looks()) > 1)
    assert space.get("canaries", "speculation")["status"]["run"]["id"] == first

    digest = cluster.push(nightly, control_plane.SCRIPTED, build="mended")

    status = space.when(
        "canaries", "speculation", lambda each: "earlier" in each["status"] and each["status"]["phase"] == "Parked"
    )["status"]
    assert (status["run"]["candidate"]["build"]["digest"], status["earlier"][0]["run"]) == (digest, first)
    assert (status["verdict"], space.get("lanes", "chat")["metadata"]["generation"]) == ("pass", 1)

    # With no tag of its own, it waits for the Lane's image.
    space.edit("speculation", "canaries", parked={"image": None})
    space.when("canaries", "speculation", lambda each: "the Lane's image" in message(each, "Parked"))
    assert len(space.get("canaries", "speculation")["status"]["earlier"]) == 1
    space.edit(image=nightly)
    space.when("canaries", "speculation", lambda each: len(each["status"]["earlier"]) == 2)
