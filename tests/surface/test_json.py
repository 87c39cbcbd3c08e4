"""Each command's JSON, from the command itself. Those that need a real engine or a cluster are checked in its tier."""

import json

import pytest
from prometheus_client.parser import text_string_to_metric_families

from lanewright.production.gateway.access import Access
from lanewright.production.gateway.app import Gateway
from lanewright.production.gateway.routes import Routes
from tests.production.conftest import rig as rig
from tests.production.test_plan import big_lane
from tests.psyche.conftest import house as house
from tests.psyche.conftest import stage as stage
from tests.support.adapters import write_tiny_model
from tests.support.authors import write_book
from tests.surface.snapshot import check_json, check_lines
from tests.voice.gate.test_run import gate as gate


@pytest.fixture
def ask(rig, monkeypatch):
    monkeypatch.chdir(rig.folder)

    def ask(*words):
        code, text = rig.call(*words, "--json")
        assert code != 2, text
        return json.loads(text)

    return ask


def test_a_canary_and_its_run(bench, ask):
    lane = bench.scripted_lane(knobs={"threads": 1})

    run = ask("canary", lane, "--set", "threads=2", "--load", "--concurrency", 2, "--rate", "none", "--requests", 4)

    check_json("run", run, ask("runs", "last", "--samples", "--log", "candidate"))
    [listed] = ask("runs").pop("runs")
    assert listed | {"logs": run["logs"]} == run
    check_json("report", ask("report", "--markdown", "--out", "report.md"))
    check_json("render", ask("render", lane))
    check_json("error", bench.json("runs", "nonesuch"))


def test_a_series(bench, ask):
    lane = bench.scripted_lane()

    check_json("canary matrix", ask("canary", lane, "--quick", "--matrix", "threads=2"))
    check_json(
        "calibrate", ask("calibrate", lane, "--repeats", 1, "--harmless", "threads=3", "--harmful", "env.FAULT=drifts")
    )


def test_looking_into_a_server(bench, rig, ask):
    url = bench.server("cold")
    (bench.folder / "start.sh").write_text("llama-server -m model.gguf -c 512 --seed 1\n")
    (bench.folder / "crash.log").write_text("llama_init_from_model: V cache quantization requires flash_attn\n")
    lane = bench.scripted_lane(knobs={"max_context": 512})

    check_json("knobs", *ask("knobs", lane)["knobs"])
    check_json("import", ask("import", "start.sh"))
    check_json("explain", ask("explain", "crash.log", "--lane", lane))
    check_json("audit", ask("audit", url, "--max-input-tokens", 512))
    check_json("bench", ask("bench", "health", url))
    bench.started[-1].terminate()
    bench.started[-1].wait()
    check_json("ceiling", ask("ceiling", lane))
    check_json("plan", ask("plan", big_lane(rig, "large"), "--gpu-memory", "24GiB"))
    check_json("kube manifests", ask("kube", "manifests", lane, "--image", "llama:1", "--claim", "models"))


def test_production(rig, ask, gate):
    rig.serve()
    rig.ask()
    run = rig.run("threads=2")

    check_json("park", ask("park", run, "--reason", "not yet"))
    check_json("parked", ask("parked"))
    check_json("promote emit", ask("promote", run, "--emit", "command"))
    check_json("promote", ask("promote", run), ask("rollback", "chat.yaml"))
    check_json("status", ask("status"))
    check_json("history", ask("history", "chat"))
    check_json("doctor", ask("doctor", "chat.yaml"))
    check_json("disk", ask("disk"), ask("disk", "--free", "--dry-run"))
    with rig.open("/metrics") as page:
        samples = [
            sample for family in text_string_to_metric_families(page.read().decode()) for sample in family.samples
        ]
    check_lines(
        "metrics", (f"{s.name} {','.join(sorted(s.labels))}" for s in samples if s.name.startswith("lanewright"))
    )
    check_json(
        "gateway",
        rig.request("/health")[1] | {"lanes": None},
        rig.request("/v1/models")[1],
        rig.request("/v1/models/x")[1],
    )
    check_json("adapter load", ask("adapter", "load", "moor", "--lane", "chat", "--override", "a trial"))
    check_json("adapter unload", ask("adapter", "unload", "moor", "--lane", "chat"))
    rig.lane(more="args: [--seed, '1']\n")
    check_json("drift", ask("drift"))
    check_json("stop", ask("stop", "chat"), ask("start", "chat"))


async def test_the_gateways_routes():
    gateway = Gateway(Routes([]), Access())
    await gateway._proxy.close()

    check_lines("routes", (f"{route.method} {route.resource.canonical}" for route in gateway.app.router.routes()))


def test_a_psyche(house):
    past = house.past("past.jsonl", "Osric hides a brass compass.")

    check_json(
        "psyche run",
        house.live(1, "--past", past, budget_tokens=500),
        house.json("resume", "--epochs", 1),
        house.json("stop"),
    )
    check_json("psyche inject", house.json("inject", "last", "It rains."))
    check_json("psyche list", house.json("list"))
    check_json("psyche show", house.json("show"))
    check_json("psyche search", house.json("search", "last", "compass"))
    check_json("psyche export", house.json("export"))
    check_json("psyche recall", house.json("recall", *house.cast()))


def test_from_a_book_to_an_adapter(rig, ask, gate):
    write_book(rig.folder / "book.txt")

    check_json(
        "corpus build", ask("corpus", "build", "book.txt", "-o", "corpus", "--rights", "our own", "--hold-out", 0.25)
    )
    check_json("corpus verify", ask("corpus", "verify", "corpus"))
    check_json("adapter rename", ask("adapter", "rename", "corpus", "-o", "renamed"))
    check_json("adapter leaks", ask("adapter", "leaks", "renamed", "book.txt"))
    check_json(
        "adapter pairs", ask("adapter", "pairs", "renamed", "--raw", "--min-words", 20, "--max-words", 80, "-o", "raw")
    )
    check_json("adapter gate", *ask(*gate("moor", "parlour"))["runs"])
    check_json("adapter card", ask("adapter", "card", "moor"))
    check_json("adapter export", ask("adapter", "export", "moor", "--lane", "chat.yaml", "-o", "exported"))
    trees = [write_tiny_model(rig.folder / name, fill) for name, fill in (("a", 0), ("b", float("nan")))]
    check_json("checkpoint diff", ask("checkpoint", "diff", *trees, "--scan-nan"))
