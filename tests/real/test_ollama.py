"""A real Ollama, installed from conda-forge."""

import json
import os
import re
import subprocess
from contextlib import contextmanager

import pytest

from lanewright.engines import conda
from lanewright.engines.ollama import builds
from lanewright.engines.staging import request
from lanewright.models.resolve import locate, resolve_model
from lanewright.progress import Progress
from lanewright.servers.processes.ports import free_port
from tests.production.conftest import rig as rig
from tests.support.workbench import SMALL_MODEL, is_listening, named, verdicts, wait_until

pytestmark = pytest.mark.slow
long = pytest.mark.long

# A shared test machine's noise must not decide a verdict.
GATE = {"depth": 128, "slowdown": 9, "recall_drop": 0.5, "turn": {"new_tokens": 8, "output_tokens": 4}}
LANE = {"engine": "ollama", "model": SMALL_MODEL, "knobs": {"max_context": 512, "threads": 1}, "gate": GATE}
LANE |= {"twin": {"device": "cpu"}}
NO_HURRY = ["--time-limit", "3000"]


def gguf_of(model, folder):
    return resolve_model(locate(model, "gguf", folder), {}, Progress()).argument


@contextmanager
def own_service(folder, modelfile, **variables):
    """An Ollama as its user runs it, with the model `smol`. Yields its URL."""
    program, port = conda.install(builds.PINNED, [builds.CPU], Progress()).command[0], free_port()
    own = {"HOME": str(folder), "OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_NO_CLOUD": "1", "OLLAMA_KEEP_ALIVE": "-1"}
    env = {"PATH": os.environ["PATH"], **own, **variables}
    (folder / "Modelfile").write_text(modelfile)
    with subprocess.Popen([program, "serve"], env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as service:
        try:
            wait_until(lambda: is_listening(port), 300)
            subprocess.run([program, "create", "smol"], env=env, cwd=folder, check=True, capture_output=True)
            yield f"http://127.0.0.1:{port}"
        finally:
            service.terminate()


def state_of(store):
    return {path: (path.stat().st_size, path.stat().st_ctime_ns) for path in (store, *store.rglob("*"))}


def test_a_users_own_service_is_audited_and_a_twin_of_its_model_leaves_it_alone(bench):
    modelfile = f"FROM {gguf_of(SMALL_MODEL, bench.folder)}\nPARAMETER num_thread 1\n"
    store = bench.folder / ".ollama" / "models"
    lane = bench.lane(**LANE | {"model": "smol", "env": {"OLLAMA_MODELS": str(store)}})

    with own_service(bench.folder, modelfile, OLLAMA_CONTEXT_LENGTH="512") as url:
        audit = bench.json("audit", url, "--model", "smol")
        before = state_of(store), request(f"{url}/api/ps")
        run = bench.canary(lane, "kv_cache_dtype=q8_0", options=["--only", "settings"])
        assert (state_of(store), request(f"{url}/api/ps")) == before

    found = named(audit["checks"])
    assert (found["health"]["verdict"], found["truncation"]["verdict"]) == ("pass", "pass")
    assert "log-probabilities" in found["health"]["summary"]
    assert found["context"]["verdict"] == "fail"
    assert re.search("silently truncated.* 512", found["context"]["summary"])
    assert "OLLAMA_CONTEXT_LENGTH" in found["context"]["remedy"]
    assert "vLLM" not in json.dumps(audit)
    proof = named(run["proofs"], "knob")["kv_cache_dtype"]
    assert (run["verdict"], proof["status"], proof["observed"]) == ("fail", "overridden", "f16")
    place, _, text = proof["evidence"].splitlines()[0].partition(": ")
    assert "OLLAMA_FLASH_ATTENTION must be enabled" in text
    assert bench.run("runs", "last", "--log", "candidate").stdout.split("\n")[int(place.split()[-1]) - 1] == text


def test_a_context_past_the_models_fails(bench):
    run = bench.canary(bench.lane(**LANE), "max_context=16384", options=["--only", "settings"])

    proof = named(run["proofs"], "knob")["max_context"]
    assert (run["verdict"], proof["status"], proof["observed"]) == ("fail", "overridden", 8192)
    assert "requested context size too large for model" in proof["evidence"]


def test_a_harmless_change_passes_and_is_promoted_under_streaming_load(rig):
    file = rig.folder / rig.bench.lane("chat.yaml", **LANE)
    run = rig.bench.canary("chat.yaml", "max_sequences=2", options=NO_HURRY)
    assert run["verdict"] == "pass"
    assert {verdicts(run)[name] for name in ("proofs", "health", "chat", "fidelity", "truncation")} == {"pass"}
    rig.serve()

    with rig.load("chat", "chat", max_tokens=8, temperature=0) as streams:
        wait_until(lambda: streams, 300)
        promoted = rig.json("promote", run["id"])
        wait_until(lambda: [revision for _, revision, _ in streams].count(2) > 1, 300)

    assert re.search(r"n_seq_max += 2", named(promoted["proofs"], "knob")["max_sequences"]["evidence"])
    assert {revision for _, revision, _ in streams} == {1, 2}
    assert all(re.search(r'"finish_reason":"(length|stop)"', text) for *_, text in streams)
    assert '"max_sequences": 2' in file.read_text() or "max_sequences: 2" in file.read_text()
    assert rig.json("drift")["verdict"] == "pass"


@long
def test_an_upgrade_gets_a_verdict(bench):
    lane = bench.lane(**LANE, build={"version": "0.20.7"})

    run = bench.canary(lane, f"build.version={builds.PINNED}", options=["--quick", "--only", "quality", *NO_HURRY])

    assert [change["setting"] for change in run["changes"]] == ["build"]
    assert (run["verdict"], verdicts(run)["fidelity"]) == ("pass", "pass")


@long
def test_a_twin_of_a_modelfile_is_the_model_that_ollama_creates_from_it(bench):
    modelfile = f'FROM {gguf_of(SMALL_MODEL, bench.folder)}\nSYSTEM """Be\nbrief."""\nPARAMETER num_thread 1\n'
    modelfile += "PARAMETER temperature 0.3\nMESSAGE user Hello\nMESSAGE assistant Evening\n"
    lane = bench.lane(engine="ollama", model="Modelfile")

    def shown(url, name):
        page = json.loads(request(f"{url}/api/show", json.dumps({"model": name}).encode()))
        page["details"].pop("parent_model")
        kept = {key: page[key] for key in ("template", "system", "messages", "details", "capabilities")}
        return kept, sorted(page["parameters"].splitlines())

    with own_service(bench.folder, modelfile) as url, bench.serving(lane) as twin:
        assert shown(twin, "chat") == shown(url, "smol")


@long
def test_an_embedding_model_is_served_one_request_at_a_time(bench):
    lane = bench.lane(**LANE | {"model": "sentence-transformers/all-MiniLM-L6-v2"})

    run = bench.canary(lane, "max_sequences=4")

    proof = named(run["proofs"], "knob")["max_sequences"]
    assert (run["verdict"], proof["status"], proof["observed"]) == ("fail", "overridden", 1)
