"""Whatever is interrupted converges: no twin is left, and one revision serves. The engine is a real llama.cpp."""

import json
import time
import urllib.request

import pytest

from lanewright.operator import names
from lanewright.operator.promotion import spec_patch
from tests.kubernetes.space import reason

pytestmark = pytest.mark.kubernetes

OVERRIDDEN = {"knobs": {"max_context": 16384}}  # it fails before the dear probes


def promote(space, context):
    lane = space.get("lanes", "chat")
    settings = lane["status"]["serving"]["settings"] | {"knobs": {"max_context": context, "threads": 1}}
    space.api.patch("lanes", lane, spec_patch(lane, settings, action="promote"))


def uids(pods):
    return {pod["metadata"]["uid"] for pod in pods}


def test_a_look_with_nothing_to_do_writes_nothing_and_twins_go_even_without_an_operator(space, cluster):
    space.serve(resources={"limits": {"cpu": "0.5", "memory": "1024Mi"}}, env={"EMPTY": "", "PRICE": "$(X)$$"})
    space.create("Lane", "invalid", space.lane_spec(knobs={"max_contxt": 1}))
    space.try_("refused", change={"env": {"LD_PRELOAD": "x"}})
    space.try_("lost", lane="nowhere")
    space.try_("done", change={"knobs": {"threads": 3}})
    space.canary("done", "Manual", "Promoted")
    space.try_("abandoned", change={"env": {}})
    space.until(space.running_twins)
    cluster.stop("operator")
    space.kubectl("delete", "canary", "abandoned")
    space.settles()

    seen = len(cluster.requests())
    cluster.start_operator()
    resources = {"chat", "invalid", "refused", "lost", "done"}
    space.until(lambda: all(cluster.looks(name, seen) for name in resources))
    space.kubectl("annotate", "lanes,canaries", "--all", "note=unrelated")
    time.sleep(1)

    assert {each["verb"] for each in cluster.requests()[seen:]} == {"get", "list", "watch"}
    assert urllib.request.urlopen(f"http://{cluster.health}/healthz").status == 200


def test_what_is_deleted_or_edited_by_hand_comes_back_and_a_restarted_engine_is_proven_again(space, cluster):
    image = "registry.test/scripted:moves"
    digest = cluster.push(image, cluster.registry[first := cluster.registry[space.lane_spec()["image"]]])
    before = space.serve(image=image)["status"]
    name = f"chat-{before['serving']['label']}"

    cluster.push(image, cluster.registry[first], build="newer")
    space.kubectl("delete", "service", "chat")
    space.kubectl("set", "env", f"deployment/{name}", "FAULT=crashes")
    space.until(lambda: "FAULT" not in str(space.get("deployments", name)["spec"]))
    space.kubectl("delete", "pod", before["pod"].partition("/")[0], "--ignore-not-found")

    space.when("lanes", "chat", lambda lane: lane["status"]["pod"] != before["pod"])
    space.until(lambda: space.get("services", "chat") and space.behind())
    assert space.get("lanes", "chat")["status"]["digest"] == digest, "a restart does not follow the tag"
    space.kubectl("delete", "lane", "chat")
    space.until(lambda: not space.pods(names.LANE) and not space.get("services", "chat"))


# Last, since Kubernetes' own controllers take a while to find a restarted API server.
def test_kills_a_restart_of_the_api_server_and_a_deletion_each_converge(space, cluster):
    space.serve(real=True)
    before = space.production()

    space.try_("deleted", change=OVERRIDDEN)
    space.until(space.running_twins)
    space.kubectl("delete", "canary", "deleted", "--cascade=orphan")  # so that it is the operator which cleans up
    space.settles()
    assert space.production() == before

    space.try_("killed", change=OVERRIDDEN)
    orphans = uids(space.until(space.running_twins))
    cluster.stop("operator")
    cluster.start_operator()
    space.until(lambda: uids(space.running_twins()) - orphans)
    assert not uids(space.twins()) & orphans, "the device is not used twice"

    cluster.stop("kube-apiserver")
    cluster.start_api_server()
    status = space.ended("killed")["status"]
    assert (status["verdict"], status["interruptions"]) == ("fail", 1)
    space.settles()
    assert space.production() == before

    # Once before the Service has moved, and once after.
    promote(space, 768)
    space.lane("chat", "Proving")
    cluster.stop("operator")
    assert space.served_context() == 512
    with space.connection() as connection:
        endless = {"prompt": ["Once"] * 50, "max_tokens": 500, "ignore_eos": True, "stream": True}
        connection.request("POST", "/v1/completions", json.dumps(endless))
        with connection.getresponse():
            [old] = space.behind()
            cluster.start_operator()
            space.lane("chat", "Draining")
            cluster.stop("operator")
            assert space.served_context() == 768
            seen = len(cluster.requests())
            cluster.start_operator()
            space.until(lambda: cluster.looks("chat", seen))
            time.sleep(4.5)  # an idle revision is gone by now
            assert old in space.pods(), "it still has a request"
    lane = space.lane("chat", "Ready")
    assert (space.settles()["status"]["serving"]["number"], space.served_context()) == (2, 768)
    assert (reason(lane, "Proven"), len(cluster.engines())) == ("Proven", 1)
