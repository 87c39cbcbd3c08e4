"""The whole way, with kubectl, the commands and a real llama.cpp."""

import json
import subprocess
import sys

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
    assert (promoted["previous_revision"], promoted["serving"]) == (1, True)
    assert promoted["changes"] == [{"setting": "max_context", "baseline": 512, "candidate": 768}]
    assert space.settles()["status"]["digest"] == digest
    space.canary("longer", "Promoted", "Promoted")

    assert "now serves revision 3" in space.command("rollback", "chat").stdout
    assert (space.settles()["spec"]["knobs"]["max_context"], space.served_context()) == (512, 512)
    space.until(lambda: {"Starting", "Switched", "Retired", "Failed", "Passed", "Promoted"} <= set(space.events()))
    page = space.command("report", "longer", "--json")
    assert "max_context" in (space.folder / page["path"]).read_text()


def test_what_the_engine_overrides_or_dies_of_never_serves_and_the_previous_log_says_why(space, cluster):
    space.kubectl("create", "secret", "generic", "keys", "--from-literal=key=opensesame")
    locked = space.serve(real=True, secrets={"env": {"LLAMA_API_KEY": {"name": "keys", "key": "key"}}})
    assert "prefix_caching is unknown; the engine wants an API key" in message(locked, "Proven")
    assert named(locked["status"]["proofs"], "knob")["max_context"]["status"] == "proven"
    # Not a segmentation fault, which on a busy machine can come before the engine has written its reason.
    [pod], fatal = space.behind(), {"model": "/models/missing.gguf"}

    space.try_("crashes", change=fatal)
    status = space.ended("crashes")["status"]
    space.edit(knobs={"gpu_layers": "all"})
    overridden = space.lane("chat", "ProofFailed", "Stalled")
    space.edit(knobs={"gpu_layers": None}, **fatal)
    crashed = space.lane("chat", "CrashLoop", "Stalled")

    assert status["verdict"] == "fail"
    assert "failed to open GGUF file" in named(status["checks"])["boot"]["evidence"]
    asked = [each["requestURI"] for each in cluster.requests()]
    assert any("/crashes-cand" in uri and "previous=true" in uri for uri in asked)
    assert "gpu_layers is overridden" in message(overridden, "Ready")
    assert "failed to open GGUF file" in message(crashed, "Ready")
    assert reason(space.settles(), "Serving") == "PodsReady"
    assert space.behind() == [pod]
