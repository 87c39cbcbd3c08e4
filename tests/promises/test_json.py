"""The JSON fields of the released manual, from the commands themselves.

Those that need torch or a cluster are checked in their own tiers.
"""

import json
import re

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.production.conftest import rig as rig
from tests.production.test_plan import big_lane
from tests.promises.release import FIELDS, check_fields, manual, still_works
from tests.promises.store import restore
from tests.psyche.conftest import house as house
from tests.psyche.conftest import stage as stage
from tests.support.adapters import write_tiny_model
from tests.support.authors import write_book
from tests.support.workbench import ROOT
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

    check_fields("run", run)
    check_fields("run", ask("runs", "last"))
    check_fields("runs --samples", ask("runs", "last", "--samples"))
    check_fields("runs", listing := ask("runs"))
    assert [listed | {"logs": run["logs"]} for listed in listing["runs"]] == [run]
    check_fields("report", ask("report", "--markdown", "--out", "report.md"))
    check_fields("render", ask("render", lane))
    check_fields("error", bench.json("runs", "nonesuch"))


def test_a_parked_run(bench, rig, ask):
    bench.scripted_lane(file="chat.yaml", knobs={"threads": 1})
    run = rig.run("threads=2")

    check_fields("park", ask("park", run, "--reason", "not yet"))
    with (bench.folder / "server").open("a") as server:
        server.write("# a new build\n")
    check_fields("parked", ask("parked", "--canary"))


@pytest.mark.lengthy
def test_a_series(bench, ask):
    stored = restore(bench.folder, "every-sort.sql")
    cell = next(run for run, record in stored.items() if record["series"])  # of a matrix with an interaction
    lane, server = bench.scripted_lane(), bench.folder / "server"
    # With no help to read, every flag is taken to exist.
    server.write_text(server.read_text().replace("exec ", 'case "$*" in *--help*) exit;; esac\nexec '))

    # The second knob is refused without the first.
    matrix = ask("canary", lane, "--quick", "--matrix", "speculation=ngram", "--matrix", "speculative_tokens=4")

    check_fields("canary --matrix", matrix, ask("runs", cell))
    check_fields(
        "calibrate", ask("calibrate", lane, "--repeats", 1, "--harmless", "threads=3", "--harmful", "env.FAULT=drifts")
    )


def test_looking_into_a_server(bench, rig, ask):
    url = bench.server("cold")
    (bench.folder / "start.sh").write_text("llama-server -m model.gguf -c 512 --seed 1\n")
    (bench.folder / "crash.log").write_text("llama_init_from_model: V cache quantization requires flash_attn\n")
    lane = bench.scripted_lane(knobs={"max_context": 512})

    check_fields("knobs", ask("knobs", lane))
    check_fields("import", ask("import", "start.sh"))
    check_fields("explain", ask("explain", "crash.log", "--lane", lane))
    check_fields("audit", ask("audit", url, "--max-input-tokens", 512))
    check_fields("bench", ask("bench", "health", url))
    bench.started[-1].terminate()
    bench.started[-1].wait()
    check_fields("ceiling", ask("ceiling", lane))
    check_fields("kube manifests", ask("kube", "manifests", lane, "--image", "llama:1", "--claim", "models"))


def test_production(rig, ask, gate):
    rig.serve()
    rig.ask()
    run = rig.run("threads=2")

    check_fields("promote --emit", ask("promote", run, "--emit", "command"))
    check_fields("promote", ask("promote", run))
    check_fields("rollback", ask("rollback", "chat.yaml"))
    check_fields("status", ask("status"))
    check_fields("history", ask("history", "chat"))
    check_fields("doctor", ask("doctor", "chat.yaml"))
    check_fields("disk", ask("disk"), ask("disk", "--free", "--dry-run"))
    check_fields("plan", ask("plan", big_lane(rig, "large"), "--gpu-memory", "24GiB"), ask("plan", "chat.yaml"))
    check_fields("adapter load", ask("adapter", "load", "moor", "--lane", "chat", "--override", "a trial"))
    check_fields("adapter unload", ask("adapter", "unload", "moor", "--lane", "chat"))
    check_fields("stop", ask("stop", "chat"))
    check_fields("start", ask("start", "chat"))


def test_the_gateways_routes_and_metrics(rig, ask):
    rig.lane()
    rig.serve()
    rig.ask()

    for route in manual()["routes"]:
        method, path = route.replace("NAME", "chat").split()
        body = {"model": "nonesuch"} if method == "POST" else None
        with still_works(route), rig.open(path, body) as response:
            assert "model_not_found" in response.read().decode() if body else response.status == 200
    with rig.open("/metrics") as page:
        families = list(text_string_to_metric_families(page.read().decode()))
    samples = [(each, sample) for each in families for sample in each.samples if sample.labels.get("lane") == "chat"]
    labels = {name: sample.labels for family, sample in samples for name in (family.name, sample.name)}
    for metric in manual()["metrics"]:
        with still_works(f"metric: {metric}"):
            assert f"lanewright_{metric}" in labels
    assert {"route", "status"} <= set(labels["lanewright_requests_total"])
    assert rig.request("/health")[1].items() >= {"status": "ok", "lanes": {"chat": "ready"}}.items()
    assert rig.request("/v1/models")[1]["data"][0].items() >= {"id": "chat", "root": "chat"}.items()


def test_drift(rig, ask):
    rig.lane(more="    flash_attention: false\n")  # of which the engine's log says nothing
    rig.serve()
    rig.lane(more="args: [--seed, '1']\n")

    check_fields("drift", ask("drift"))


def test_a_psyche(house):
    past = house.past("past.jsonl", "Osric hides a brass compass.")

    check_fields("psyche run", house.live(1, "--past", past, budget_tokens=500))
    check_fields("psyche resume", house.json("resume", "--epochs", 1))
    check_fields("psyche stop", house.json("stop"))
    check_fields("psyche list", house.json("list"))
    check_fields("psyche show", house.json("show"))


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
    check_fields("adapter gate", ask(*gate("moor", "parlour")))
    check_fields("adapter card", ask("adapter", "card", "moor"))
    check_fields("adapter export", ask("adapter", "export", "moor", "--lane", "chat.yaml", "-o", "exported"))
    trees = [write_tiny_model(rig.folder / name, fill) for name, fill in (("a", 0), ("b", float("nan")))]
    check_fields("checkpoint diff", ask("checkpoint", "diff", *trees, "--scan-nan"))


def test_every_command_of_the_list_is_checked_by_some_test():
    tests = "".join(file.read_text() for file in (ROOT / "tests").rglob("test_*.py"))

    assert set(FIELDS) - set(re.findall(r'check_fields\(\s*"(.*?)"', tests)) == set()
