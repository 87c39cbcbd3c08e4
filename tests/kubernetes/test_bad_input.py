"""Each fault ends in a status that names it, with production untouched. The engine is the scripted one."""

import json

import pytest

from lanewright.operator import names
from lanewright.operator.manifests import resource
from tests.kubernetes.cluster import OPERATOR
from tests.kubernetes.space import message, reason
from tests.support.workbench import ROOT

pytestmark = pytest.mark.kubernetes


def can(space, right):
    return space.kubectl("auth", "can-i", *right.split(), f"--as={OPERATOR}", check=False).stdout.strip()


def test_the_schema_refuses_by_name_and_takes_the_examples(space):
    launcher = {"launcher": {"start": "sh {port} {args}", "stop": "true"}}
    refused = {
        "spec.build.launcher": ("Lane", space.lane_spec(build=launcher)),
        "spec.twin.production": ("Lane", space.lane_spec(twin={"production": {"stop": "x", "start": "y"}})),
        "spec.gate.distance": ("Lane", space.lane_spec(gate={"distance": 1})),
        "spec.knobs.max_context": ("Lane", space.lane_spec(knobs={"max_context": 0})),
        "spec.engine": ("Lane", space.lane_spec(engine="nonesuch")),
        "spec.image": ("Lane", space.lane_spec(image=None)),
        "spec.change.build.executable": ("Canary", {"lane": "chat", "change": {"build": {"executable": "/bin/sh"}}}),
        "spec.material": ("Canary", {"lane": "chat", "material": ["/etc"]}),
        "spec.gate": ("Canary", {"lane": "chat", "gate": {"slowdown": 99}}),
        "spec.lane": ("Canary", {"lane": "../other/chat"}),
    }
    documents = [resource(kind, {"name": f"x{at}"}, spec) for at, (kind, spec) in enumerate(refused.values())]

    done = space.apply(*documents, resource("Lane", {"name": "qwen3.5"}, space.lane_spec()), check=False)

    assert done.stdout == ""
    assert [field for field in (*refused, "metadata.name") if field not in done.stderr] == []
    examples = [f"--filename={ROOT}/examples/kubernetes/{name}.yaml" for name in ("lane", "canaries", "twins")]
    assert space.kubectl("apply", "--dry-run=server", *examples).stdout.count("created") == 4


def test_an_edit_that_cannot_run_ends_in_its_cause_and_the_old_revision_stays(space):
    space.serve(resources={"limits": {"nvidia.com/gpu": 1}}, placement={"node": "node-a"})
    [pod], service, elsewhere = space.behind(), space.get("services", "chat"), {"placement": {"node": "node-b"}}
    faults = [
        ("InvalidSpec", "spec.knobs.max_contxt: unknown knob", {"knobs": {"max_contxt": 1}}),
        ("InvalidSpec", "spec.knobs.sleep_mode: knob 'sleep_mode' belongs to vllm", {"knobs": {"sleep_mode": True}}),
        ("InvalidSpec", "spec.resources.limits.cpu", {"resources": {"limits": {"cpu": "lots"}}}),
        ("Unschedulable", "set serve.schedule: turns", {"knobs": {"threads": 3}}),
        ("Rejected", "nodeSelector", {"placement": {"node_selector": {"not a label": "x"}}}),
        ("ImagePullFailed", "registry.test/none cannot be pulled", {"image": "registry.test/none", **elsewhere}),
        ("ContainerError", "secret not found", {"secrets": {"env": {"A": {"name": "b", "key": "c"}}}, **elsewhere}),
        ("CrashLoop", "the tensor table is inconsistent", {"env": {"FAULT": "crashes"}, **elsewhere}),
        ("BootTimeout", "(1 s)", {"env": {"FAULT": "never-ready"}, "twin": {"boot_timeout": 1}, **elsewhere}),
    ]
    good = space.get("lanes", "chat")["spec"]

    for cause, words, fault in faults:
        space.settles()  # the last one's pod may hold the other GPU
        space.replace(good, fault)
        lane = space.lane("chat", cause, "Stalled")
        assert words in message(lane, "Ready")
        assert (reason(lane, "Serving"), space.behind(), space.get("services", "chat")) == ("PodsReady", [pod], service)

    space.replace(good, {})
    assert space.lane("chat", "Ready")["status"]["serving"]["number"] == 1
    space.settles()


def test_a_first_revision_says_why_it_is_stuck_and_comes_up_once_that_is_mended(space):
    space.kubectl("create", "service", "clusterip", "taken", "--tcp=80")
    theirs = space.get("services", "taken")
    space.create("Lane", "taken", space.lane_spec())
    space.create("Lane", "crashes", space.lane_spec(env={"FAULT": "crashes", "SAY": "error: no hf_" + "aB3" * 10}))
    space.create("Lane", "chat", space.lane_spec(secrets={"env": {"MY_TOKEN": {"name": "hub", "key": "token"}}}))

    space.lane("taken", "NameTaken", "Stalled")
    assert "error: no ***" in message(space.lane("crashes", "CrashLoop", "Stalled"), "Ready")
    space.lane("chat", "ContainerError", "Stalled")
    space.kubectl("create", "secret", "generic", "hub", "--from-literal=token=t0ps3cret")

    lane = space.lane("chat", "Ready")
    assert "t0ps3cret" in space.kubectl("logs", space.behind()[0]["metadata"]["name"]).stdout
    assert "t0ps3cret" not in json.dumps([lane, space.pods()])
    assert space.get("services", "taken") == theirs


def test_a_canary_that_cannot_run_ends_in_its_cause(space):
    space.serve()
    before = space.production()
    faults = {
        "pull": ("ImagePullFailed", "scripted:none", {"change": {"image": "registry.test/scripted:none"}}),
        "place": ("Unschedulable", "0/2 nodes are available", {"node": "node-z"}),
        "knob": ("InvalidSpec", "spec.change.knobs.thraeds", {"change": {"knobs": {"thraeds": 1}}}),
        "field": ("InvalidSpec", "spec.change.knbs: there is no such field", {"change": {"knbs": {"threads": 1}}}),
        "build": ("InvalidSpec", "change the image", {"change": {"build": {"version": "8646"}}}),
        "huge": ("InvalidSpec", "larger than 32 KiB", {"change": {"model": "/models/" + "x" * 40_000}}),
        "unset": ("InvalidSpec", "no knobs.threads", {"change": {"unset": ["knobs.threads"]}}),
    }

    for name, (_, _, spec) in faults.items():
        space.try_(name, **spec)
    space.try_("lost", lane="nowhere")

    for name, (cause, words, _) in faults.items():
        canary = space.ended(name)
        assert (canary["status"]["phase"], reason(canary, "Complete")) == ("Error", cause)
        assert words in message(canary, "Complete")
    assert "spec.lane" in message(space.canary("lost", "LaneNotFound"), "Complete")
    assert "cannot be pulled" in space.command("report", "pull", code=2).stderr
    space.settles()
    assert space.production() == before


def test_a_missing_permission_is_named_and_granting_it_is_enough(space, cluster):
    space.serve()
    [pod], role = (
        space.behind(),
        json.loads(cluster.kubectl("get", "clusterrole", "lanewright-operator", "-ojson").stdout),
    )

    def grant(rules):
        cluster.api.request(
            "PATCH", "apis/rbac.authorization.k8s.io/v1/clusterroles/lanewright-operator", {"rules": rules}
        )
        answer = "yes" if rules == role["rules"] else "no"
        space.until(lambda: can(space, "create pods") == answer)

    grant(
        [rule | {"verbs": [verb for verb in rule["verbs"] if verb != "create"] or ["create"]} for rule in role["rules"]]
    )
    try:
        space.try_("denied")
        assert 'cannot create resource "pods"' in message(space.canary("denied", "Forbidden"), "Complete")
        space.edit(knobs={"threads": 3})
        assert 'cannot create resource "deployments"' in message(space.lane("chat", "Forbidden", "Stalled"), "Ready")
        assert space.behind() == [pod]
    finally:
        grant(role["rules"])

    space.kubectl("annotate", "lane/chat", "canary/denied", f"{names.RETRY}=1")
    space.when("lanes", "chat", lambda lane: lane["status"]["serving"]["number"] > 1)
    space.canary("denied", "Passed")


def test_someone_who_may_only_create_canaries_gets_no_command_and_no_secret(space, cluster):
    space.kubectl("create", "secret", "generic", "hub", "--from-literal=token=t0ps3cret")
    space.serve(secrets={"env": {"MY_TOKEN": {"name": "hub", "key": "token"}}}, canaries={"env": ["MY_NOTE"]})
    author, before = space.author(), space.production()
    changes = {
        "launcher": ("InvalidSpec", {"launcher": {"start": f"touch {space.folder}/ran", "stop": "true"}}),
        "command": ("InvalidSpec", {"command": ["touch", f"{space.folder}/ran"]}),
        "image": ("NotAllowed", {"image": "registry.test/theirs"}),
        "args": ("NotAllowed", {"args": ["--log-file", "/models/small.gguf"]}),
        "env": ("NotAllowed", {"env": {"LD_PRELOAD": "/models/x.so"}}),
        "file": ("NotAllowed", {"knobs": {"chat_template_file": str(cluster.operator_config)}}),
        "url": ("InvalidSpec", {"model": f"{cluster.server}/model.gguf"}),
    }
    documents = [
        resource("Canary", {"name": name}, {"lane": "chat", "change": each[1]}) for name, each in changes.items()
    ]

    space.apply(*documents, kubeconfig=author)
    for name, (cause, _) in changes.items():
        assert reason(space.ended(name), "Complete") == cause
    assert not (space.folder / "ran").exists()

    # What the Lane does allow stays text, and a pass does not give the author production.
    note = "$(MY_TOKEN) ${OPERATOR_ONLY}"
    run = space.command(
        "canary", "chat", "--set", f"env.MY_NOTE={note}", "--promote", "--quick", "--json", kubeconfig=author
    )
    assert (run["verdict"], run["promotion"]["state"]) == ("pass", "NotAllowed")
    assert any(f"'MY_NOTE': '{note}'" in log.read_text(errors="replace") for log in (cluster.folder / "pods").iterdir())
    seen = space.kubectl("get", "lanes,canaries", "-ojson", kubeconfig=author).stdout
    assert "t0ps3cret" not in seen and "op3rat0r" not in seen
    assert "cannot patch" in space.command("promote", "last", code=2, kubeconfig=author).stderr
    assert space.production() == before
    for right in ("get secrets", "list secrets", "get configmaps", "create pods --subresource=exec", "create lanes"):
        assert can(space, right) == "no"
