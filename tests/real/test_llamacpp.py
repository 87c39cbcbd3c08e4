"""Canaries on a real llama.cpp, which is installed from conda-forge, with a model from the hub."""

import asyncio
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from lanewright.checks.base import Pair
from lanewright.checks.fidelity import FidelityCheck
from lanewright.config.load import load_lane
from lanewright.engines.llamacpp import builds
from lanewright.progress import Progress
from lanewright.servers.launch.prepare import prepare_launch
from tests.support.servers import booted, setup
from tests.support.workbench import ROOT, SMALL_MODEL, SMALL_WORKLOAD, named, verdicts, wait_until

quick, slow, long = pytest.mark.llamacpp, pytest.mark.slow, pytest.mark.long

# A shared test machine's noise must not decide these verdicts; benchmarks/ runs the default speed margin.
GATE = {"slowdown": 3, "depth": 128, "turn": {"new_tokens": 16, "output_tokens": 8}}


@pytest.fixture
def lane(bench):
    bench.options = ["--quick"]  # 4,096 tokens take a CPU a minute
    fields = {"knobs": {"max_context": 4096}, "twin": {"device": "cpu"}, "gate": GATE}
    return bench.lane(engine="llama.cpp", model=SMALL_MODEL, **fields)


@pytest.fixture
def turns(bench, lane):
    fields = json.loads((bench.folder / lane).read_text())
    return bench.lane("turns.yaml", **fields | {"twin": {"device": "cpu", "schedule": "turns"}})


@pytest.fixture
def older_launcher(bench, lane):
    server = launch_of(bench, lane, "build.version=8646").build.command[0]
    return f"build.launcher.start={server} --port {{port}} -m {{model}} {{args}}", "build.launcher.stop=true"


def launch_of(bench, lane, *changes):
    return prepare_launch(load_lane(bench.folder / lane, changes), Progress())


@quick
def test_a_capped_context_is_overridden_and_the_quoted_line_is_in_the_stored_log(bench, lane):
    run = bench.canary(lane, "max_context=16384")

    proof = named(run["proofs"], "knob")["max_context"]
    assert (run["verdict"], proof["status"], proof["observed"]) == ("fail", "overridden", 8192)
    place, _, text = proof["evidence"].splitlines()[0].partition(": ")
    log = bench.run("runs", "last", "--log", "candidate").stdout.split("\n")
    assert log[int(place.split()[-1]) - 1] == text
    assert text.endswith("capping")


@quick
def test_a_quantised_v_cache_without_flash_attention_fails_with_the_real_cause(bench, lane):
    run = bench.canary(lane, "kv_cache_dtype=q8_0", "flash_attention=off")

    assert run["verdict"] == "fail"
    cause, boot = "V cache quantization requires flash_attn", named(run["checks"])["boot"]
    if cause in bench.run("runs", "last", "--log", "candidate").stdout:
        assert cause in boot["evidence"]
    else:  # on a busy machine the engine crashes before its logging thread has written the line
        assert "Segmentation fault" in boot["summary"]
    assert any("needs flash attention" in warning for warning in run["warnings"])


@quick
def test_layers_that_stay_on_the_cpu_fail(bench, lane):
    proof = named(bench.canary(lane, "gpu_layers=all")["proofs"], "knob")["gpu_layers"]

    assert (proof["status"], proof["observed"]) == ("overridden", 0)


@quick
def test_no_real_twin_survives_a_sigkill(bench, lane):
    process = bench.start("canary", lane)
    wait_until(lambda: bench.engines() == 2, 600)

    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()

    wait_until(lambda: not bench.survivors())
    assert bench.json("runs", "last")["state"] == "interrupted"


@slow
@long
def test_a_lane_passes_against_itself_at_its_full_context_and_on_a_workload(bench, lane):
    fields = json.loads((bench.folder / lane).read_text())
    small = {"knobs": {"max_context": 512}, "gate": fields["gate"] | {"depth": 256}}
    (bench.folder / "w.jsonl").write_text(SMALL_WORKLOAD)
    bench.options = ["--workload", "w.jsonl"]

    run = bench.canary(bench.lane(**fields | small))

    assert run["verdict"] == "pass"
    assert {verdicts(run)[name] for name in ("full_context", "workload_speed", "workload_fidelity")} == {"pass"}
    assert {verdicts(run)[name] for name in ("answers", "json_schema", "overflow", "pressure", "recall")} == {"pass"}
    assert named(run["checks"])["fidelity"]["estimate"] < 1e-4


@slow
def test_a_coarser_quantisation_fails_on_likelihood_in_turns(bench, turns):
    run = bench.canary(turns, f"model={SMALL_MODEL}:Q4_0")

    assert run["schedule"] == "turns"
    assert (verdicts(run)["likelihood"], verdicts(run)["fidelity"]) == ("fail", "skipped")
    assert run["baseline"]["model"]["digest"] != run["candidate"]["model"]["digest"]


@slow
def test_reordering_the_sums_moves_the_model_a_little_and_a_repeat_does_not(bench, lane):
    async def read():
        async with booted(launch_of(bench, lane), bench.folder) as server:
            check, known = FidelityCheck(), setup(schedule="recording")
            trials = [check.passages(known, trial) for trial in (0, 1, 0)]
            return [await check.measure(server, each) for each in (*trials, check.control([], known))]

    first, second, again, control = asyncio.run(read())

    assert first["readings"][:5] == again["readings"][:5], "whatever the cache held in between"
    floor = FidelityCheck().noise_floor([Pair(first, {}), Pair(second, {})], setup(controls={"fidelity": control}))
    assert 0.0002 < floor.estimate < 0.01


@slow
def test_an_older_build_boots_through_a_launcher_and_its_log_is_read(bench, turns, older_launcher):
    run = bench.canary(turns, *older_launcher, "max_context=16384")  # which ends the canary before its sampling

    proof = named(run["proofs"], "knob")["max_context"]
    assert (verdicts(run)["boot"], verdicts(run)["health"]) == ("pass", "pass")
    assert (proof["status"], proof["observed"]) == ("overridden", 8192)
    assert "capping" in proof["evidence"]
    assert "-lv" in run["baseline"]["argv"]
    assert "-lv" not in run["candidate"]["argv"], "flags are spelt from the launcher's own --help"


@slow
@long
def test_an_older_build_through_a_launcher_is_compared_in_turns(bench, turns, older_launcher):
    run = bench.canary(turns, *older_launcher)

    assert (run["verdict"], run["schedule"]) == ("pass", "turns")
    assert "-lv" in run["baseline"]["argv"]
    assert "-lv" not in run["candidate"]["argv"], "flags are spelt from the launcher's own --help"


@slow
def test_a_split_gguf_loads(bench, lane):
    launch = launch_of(bench, lane)
    splitter = Path(launch.build.command[0]).with_name("llama-gguf-split")
    subprocess.run([splitter, "--split-max-tensors", "150", launch.model.argument, bench.folder / "m"], check=True)

    run = bench.canary(lane, "model=m-00002-of-00002.gguf", "max_context=16384")

    assert (verdicts(run)["boot"], verdicts(run)["health"]) == ("pass", "pass")


@slow
@pytest.mark.parametrize("version", [5649, 8646, builds.PINNED])
def test_the_table_of_flags_agrees_with_the_builds_own_help(bench, lane, version):
    asked, tabled = launch_of(bench, lane, f"build.version={version}").build.dialect, builds.dialect_of(version)

    assert asked.listed
    for entry in builds._SPANS:
        flag, _, choice = entry.partition("=")
        assert (
            asked.offers(flag, choice) == tabled.offers(flag, choice) if choice else asked.has(flag) == tabled.has(flag)
        ), entry


@slow
@pytest.mark.parametrize("gate", [GATE, pytest.param(None, marks=long)], ids=["short", "as shipped"])
def test_the_demo_of_an_installed_copy_shows_a_pass_and_two_kinds_of_failure(bench, monkeypatch, gate):
    site = bench.folder / "site"
    subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", site, ROOT], check=True)
    monkeypatch.setenv("PYTHONPATH", str(site))
    found = subprocess.check_output([sys.executable, "-c", "import lanewright; print(lanewright.__file__)"], text=True)
    assert found.startswith(str(site))
    if gate:  # the demo takes no options
        with (site / "lanewright" / "compare" / "demo.py").open("a") as source:
            print(f"GATE = 'gate: {json.dumps(gate)}'", file=source)

    done = bench.run("demo")

    assert done.returncode == 0
    assert [line[:4] for line in done.stdout.splitlines() if line.startswith(("PASS", "FAIL"))] == [
        "PASS",
        "FAIL",
        "FAIL",
    ]
    assert "What to try next" in done.stdout
    rope, _, cache = bench.json("runs")["runs"]

    proof = named(cache["proofs"], "knob")["kv_cache_dtype"]
    assert (proof["status"], verdicts(cache)["recall"]) == ("proven", "pass")
    assert "47.81 MiB" in proof["evidence"]
    assert named(cache["gains"])["kv_memory"]["ratio"] == pytest.approx(90 / 47.81)
    assert (verdicts(rope)["health"], verdicts(rope)["likelihood"], rope["quality"]["label"]) == (
        "pass",
        "fail",
        "worse",
    )
    assert named(rope["proofs"], "knob")["--rope-freq-base"]["status"] == "proven"
