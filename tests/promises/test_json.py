"""Each command's JSON, from the command itself. Those that need a real engine or a cluster are checked in its tier."""

import json

import pytest
from prometheus_client.parser import text_string_to_metric_families

from lanewright.production.gateway.access import Access
from lanewright.production.gateway.app import Gateway
from lanewright.production.gateway.routes import Routes
from tests.production.conftest import rig as rig
from tests.production.test_plan import big_lane
from tests.promises.release import check_fields, check_lines
from tests.psyche.conftest import house as house
from tests.psyche.conftest import stage as stage
from tests.support.adapters import write_tiny_model
from tests.support.authors import write_book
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

    check_fields("run", run, ask("runs", "last", "--samples", "--log", "candidate"))
    [listed] = ask("runs").pop("runs")
    assert listed | {"logs": run["logs"]} == run
    check_fields("report", ask("report", "--markdown", "--out", "report.md"))
    check_fields("render", ask("render", lane))
    check_fields("error", bench.json("runs", "nonesuch"))


def test_a_series(bench, ask):
    lane = bench.scripted_lane()

    check_fields("canary matrix", ask("canary", lane, "--quick", "--matrix", "threads=2"))
    check_fields(
        "calibrate", ask("calibrate", lane, "--repeats", 1, "--harmless", "threads=3", "--harmful", "env.FAULT=drifts")
    )


def test_looking_into_a_server(bench, rig, ask):
    url = bench.server("cold")
    (bench.folder / "start.sh").write_text("llama-server -m model.gguf -c 512 --seed 1\n")
    (bench.folder / "crash.log").write_text("llama_init_from_model: V cache quantization requires flash_attn\n")
    lane = bench.scripted_lane(knobs={"max_context": 512})

    check_fields("knobs", *ask("knobs", lane)["knobs"])
    check_fields("import", ask("import", "start.sh"))
    check_fields("explain", ask("explain", "crash.log", "--lane", lane))
    check_fields("audit", ask("audit", url, "--max-input-tokens", 512))
    check_fields("bench", ask("bench", "health", url))
    bench.started[-1].terminate()
    bench.started[-1].wait()
    check_fields("ceiling", ask("ceiling", lane))
    check_fields("plan", ask("plan", big_lane(rig, "large"), "--gpu-memory", "24GiB"))
    check_fields("kube manifests", ask("kube", "manifests", lane, "--image", "llama:1", "--claim", "models"))


def test_production(rig, ask, gate):
    rig.serve()
    rig.ask()
    run = rig.run("threads=2")

    check_fields("park", ask("park", run, "--reason", "not yet"))
    check_fields("parked", ask("parked"))
    check_fields("promote emit", ask("promote", run, "--emit", "command"))
    check_fields("promote", ask("promote", run), ask("rollback", "chat.yaml"))
    check_fields("status", ask("status"))
    check_fields("history", ask("history", "chat"))
    check_fields("doctor", ask("doctor", "chat.yaml"))
    check_fields("disk", ask("disk"), ask("disk", "--free", "--dry-run"))
    with rig.open("/metrics") as page:
        samples = [
            sample for family in text_string_to_metric_families(page.read().decode()) for sample in family.samples
        ]
    check_lines(
        "metrics", (f"{s.name} {','.join(sorted(s.labels))}" for s in samples if s.name.startswith("lanewright"))
    )
    check_fields(
        "gateway",
        rig.request("/health")[1] | {"lanes": None},
        rig.request("/v1/models")[1],
        rig.request("/v1/models/x")[1],
    )
    check_fields("adapter load", ask("adapter", "load", "moor", "--lane", "chat", "--override", "a trial"))
    check_fields("adapter unload", ask("adapter", "unload", "moor", "--lane", "chat"))
    rig.lane(more="args: [--seed, '1']\n")
    check_fields("drift", ask("drift"))
    check_fields("stop", ask("stop", "chat"), ask("start", "chat"))


async def test_the_gateways_routes():
    gateway = Gateway(Routes([]), Access())
    await gateway._proxy.close()

    check_lines("routes", (f"{route.method} {route.resource.canonical}" for route in gateway.app.router.routes()))


def test_a_psyche(house):
    past = house.past("past.jsonl", "Osric hides a brass compass.")

    check_fields(
        "psyche run",
        house.live(1, "--past", past, budget_tokens=500),
        house.json("resume", "--epochs", 1),
        house.json("stop"),
    )
    check_fields("psyche inject", house.json("inject", "last", "It rains."))
    check_fields("psyche list", house.json("list"))
    check_fields("psyche show", house.json("show"))
    check_fields("psyche search", house.json("search", "last", "compass"))
    check_fields("psyche export", house.json("export"))
    check_fields("psyche recall", house.json("recall", *house.cast()))


def test_from_a_book_to_an_adapter(rig, ask, gate):
    write_book(rig.folder / "book.txt")

    check_fields(
        "corpus build", ask("corpus", "build", "book.txt", "-o", "corpus", "--rights", "our own", "--hold-out", 0.25)
    )
    check_fields("corpus verify", ask("corpus", "verify", "corpus"))
    check_fields("adapter rename", ask("adapter", "rename", "corpus", "-o", "renamed"))
    check_fields("adapter leaks", ask("adapter", "leaks", "renamed", "book.txt"))
    check_fields(
        "adapter pairs", ask("adapter", "pairs", "renamed", "--raw", "--min-words", 20, "--max-words", 80, "-o", "raw")
    )
    check_fields("adapter gate", *ask(*gate("moor", "parlour"))["runs"])
    check_fields("adapter card", ask("adapter", "card", "moor"))
    check_fields("adapter export", ask("adapter", "export", "moor", "--lane", "chat.yaml", "-o", "exported"))
    trees = [write_tiny_model(rig.folder / name, fill) for name, fill in (("a", 0), ("b", float("nan")))]
    check_fields("checkpoint diff", ask("checkpoint", "diff", *trees, "--scan-nan"))
