"""SGLang from its start script to production, on a scripted server that answers as a real one did."""

import json
import shlex
import sys

import pytest

from tests.production.conftest import rig  # noqa: F401
from tests.production.test_plan import SMOL, folder_of
from tests.support.workbench import ROOT, named, verdicts, write_script

pytestmark = pytest.mark.lengthy
KEY = "a-key-of-the-lanes-own"


@pytest.fixture
def lane(bench, monkeypatch):
    monkeypatch.setenv("SGLANG_API_KEY", KEY)
    script = ROOT / "tests" / "support" / "scripted_sglang.py"
    write_script(bench.folder / "bin" / "sglang", f'exec "{sys.executable}" -S "{script}" "$@"')
    for name in ("sound", "damaged"):
        folder_of(bench.folder / name, SMOL, 8)
    flags = f"--model ./sound --served-model-name chat --context-len 2048 --port 30000 --api-key {KEY}"
    (bench.folder / "start.sh").write_text(f"sglang serve {flags}\n")
    imported = bench.run("import", "start.sh").stdout
    (bench.folder / "chat.yaml").write_text(imported + "gate: {depth: 256, slowdown: 9}\n")
    return "chat.yaml"


def test_an_imported_lane_is_canaried_promoted_and_served_behind_its_key(rig, bench, lane):  # noqa: F811
    run = bench.canary(lane, "speculation=ngram", options=["--quick", "--flag=--stream-interval=4"])

    statuses = {proof["knob"]: proof["status"] for proof in run["proofs"]}
    knobs = dict.fromkeys(("max_context", "prefix_caching", "speculation"), "proven")
    assert statuses == knobs | {"--stream-interval": "resolved"}
    assert (run["verdict"], run["quality"]["label"]) == ("pass", "same")
    assert run["quality"]["perplexity_change"]["estimate"] == 0
    assert KEY not in json.dumps(run)
    emitted = shlex.split(rig.call("promote", run["id"], "--emit", "command")[1])
    assert emitted[-4:] == ["--speculative-algorithm", "NGRAM", "--stream-interval", "4"]

    rig.serve()
    assert bench.run("promote", run["id"]).returncode == 0
    assert rig.request("/v1/completions", {"model": "chat", "prompt": "Hello there", "max_tokens": 1})[0] == 200
    assert rig.history()[-1][:2] == ("promote", "done")
    assert "without its key" not in rig.log()


def test_a_flag_that_turns_the_radix_cache_off_fails(bench, lane):
    run = bench.canary(lane, options=["--only", "settings", "--flag=--enable-deterministic-inference"])

    assert (run["verdict"], named(run["proofs"], "knob")["prefix_caching"]["status"]) == ("fail", "overridden")
    assert run["side_effects"] == [{"setting": "prefix_caching", "baseline": True, "candidate": False}]


def test_running_servers_are_audited_and_compared_by_their_urls(bench, lane):
    key = ["--api-key-env", "SGLANG_API_KEY"]
    with bench.serving(lane) as sound, bench.serving(lane, "model=./damaged", "prefix_caching=false") as damaged:
        run = bench.json("compare", sound, damaged, "--only", "quality", *key, *key)
        audit = bench.json("audit", damaged, *key)

    assert {change["setting"] for change in run["changes"]} == {"model_file", "prefix_caching"}
    assert (run["verdict"], run["quality"]["label"], run["quality"]["trades"]) == ("fail", "worse", ["model"])
    assert verdicts(audit)["prefix_cache"] == "fail"
    assert "--disable-radix-cache" in named(audit["checks"])["prefix_cache"]["remedy"]
