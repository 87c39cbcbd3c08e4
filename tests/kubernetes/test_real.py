"""The whole way, with kubectl, the commands and a real llama.cpp."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from lanewright.operator import names
from lanewright.operator.manifests import resource
from tests.kubernetes.cluster import SCRIPTED
from tests.kubernetes.space import GATE, REAL, message, reason
from tests.support.workbench import named, verdicts

pytestmark = pytest.mark.kubernetes


def canary(name, **knobs):
    return resource("Canary", {"name": name}, {"lane": "chat", "change": {"knobs": knobs}, "quick": True})


def test_a_lane_is_applied_canaried_promoted_and_rolled_back(space, cluster, models):
    lane = {"name": "chat", "engine": "llama.cpp", "model": "./small.gguf", "gate": GATE}
    (space.folder / "chat.yaml").write_text(json.dumps(lane | {"knobs": {"max_context": 512, "threads": 1}}))
    image = REAL.replace("b9222", "moving-b9222")
    digest = cluster.push(image, cluster.registry[cluster.registry[REAL]])
    words = ["kube", "manifests", "chat.yaml", "--image", image, "--host-path", models]
    manifest = subprocess.check_output([sys.executable, "-m", "lanewright", *words], cwd=space.folder, text=True)

    space.kubectl("apply", "-f", "-", text=manifest)
    space.kubectl("wait", "--for=condition=Ready", "lane/chat", "--timeout=120s")

    status = space.get("lanes", "chat")["status"]
    [pod] = space.behind()
    proof = named(status["proofs"], "knob")["max_context"]
    place, _, text = proof["evidence"].splitlines()[0].partition(": ")
    assert (status["digest"], status["observedGeneration"], proof["status"]) == (digest, 1, "proven")
    assert space.kubectl("logs", pod["metadata"]["name"]).stdout.split("\n")[int(place.split()[-1]) - 1].strip() == text
    probe = pod["spec"]["containers"][0]["startupProbe"]
    assert probe["periodSeconds"] * probe["failureThreshold"] >= 25 * 60
    assert space.kubectl("get", "lanes").stdout.split()[7:13] == ["chat", "llama.cpp", "1", "True", "True", "Ready"]

    # Twins and new revisions have the digest that runs, wherever the tag goes.
    cluster.push(image, SCRIPTED)
    before = space.production()
    space.apply(canary("too-long", max_context=16384))
    [twin, *_] = space.until(space.running_twins)
    assert twin["spec"]["containers"][0]["image"] == f"{image}@{digest}"
    assert names.LANE not in twin["metadata"]["labels"]
    assert space.behind() == [pod]
    failed = space.ended("too-long")["status"]
    proof = named(failed["proofs"], "knob")["max_context"]
    assert (failed["verdict"], proof["status"], proof["observed"]) == ("fail", "overridden", 8192)
    assert "did not pass" in space.command("promote", "too-long", code=2).stderr
    assert (space.production(), space.twins()) == (before, [])

    space.apply(canary("longer", max_context=768))
    passed = space.ended("longer")["status"]
    assert passed["verdict"] == "pass", passed["checks"]
    assert {verdicts(passed)[name] for name in ("proofs", "fidelity", "recall", "typical_turn")} == {"pass"}
    assert (space.production(), space.twins()) == (before, [])
    assert "max_context 512 → 768" in space.kubectl("get", "canary", "longer").stdout

    promoted = space.command("promote", "longer", "--json")
    assert (promoted["outcome"], promoted["revision"], space.served_context()) == ("done", 2, 768)
    assert space.settles()["status"]["digest"] == digest
    space.canary("longer", "Promoted", "Promoted")

    assert "now serves revision 3" in space.command("rollback", "chat").stdout
    assert (space.settles()["spec"]["knobs"]["max_context"], space.served_context()) == (512, 512)
    assert {"Starting", "Switched", "Retired", "Failed", "Passed", "Promoted"} <= set(space.events())
    page = space.command("report", "longer", "--json")
    assert "max_context" in (space.folder / page["path"]).read_text()


def test_an_edit_that_the_engine_overrides_or_dies_of_never_serves(space):
    space.serve(real=True)
    [pod] = space.behind()

    space.edit(knobs={"gpu_layers": "all"})
    assert "gpu_layers is overridden" in message(space.lane("chat", "ProofFailed", "Stalled"), "Ready")
    space.edit(knobs={"gpu_layers": None, "kv_cache_dtype": "q8_0", "flash_attention": False})
    crashed = space.lane("chat", "CrashLoop", "Stalled")

    assert "V cache quantization requires flash_attn" in message(crashed, "Ready")
    assert reason(space.settles(), "Serving") == "PodsReady"
    assert space.behind() == [pod]


def test_a_crashed_twins_cause_comes_from_its_previous_log(space, cluster):
    space.serve(real=True)
    before = space.production()

    space.try_("crashes", change={"knobs": {"kv_cache_dtype": "q8_0", "flash_attention": False}})
    status = space.ended("crashes")["status"]

    assert status["verdict"] == "fail"
    assert "V cache quantization requires flash_attn" in named(status["checks"])["boot"]["evidence"]
    assert any(
        "/crashes-cand" in each["requestURI"] and "previous=true" in each["requestURI"] for each in cluster.requests()
    )
    assert (space.production(), space.twins()) == (before, [])


def test_a_request_in_flight_outlasts_the_switch(space):
    space.serve(real=True)
    [old] = space.behind()
    request = {"prompt": "Once", "max_tokens": 400, "ignore_eos": True, "stream": True}

    def stream():
        """Until it has been in flight for longer than a drain waits of its own accord."""
        with space.connection() as connection:
            connection.request("POST", "/v1/completions", json.dumps(request | {"prompt": ["Once"] * 2}))
            return connection.getresponse().read()

    with ThreadPoolExecutor() as pool:
        reply = pool.submit(stream)
        space.edit(knobs={"max_context": 768})
        space.lane("chat", "Draining")
        assert not reply.done() and space.behind() != [old]
        assert reply.result().count(b'"finish_reason":"length"') == 2

    assert space.settles()["status"]["serving"]["number"] == 2
