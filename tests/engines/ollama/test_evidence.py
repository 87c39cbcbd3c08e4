"""What the captures of a CPU and a small model cannot show, made from them and from Ollama's source."""

import re

import pytest

from lanewright.checks.base import Pair
from lanewright.checks.fidelity import FidelityCheck
from lanewright.checks.settings import judge_placement
from lanewright.config.diff import Change
from lanewright.engines.log import EngineLog
from lanewright.engines.registry import ENGINES
from lanewright.servers.flag_proofs import SettingsDiff
from lanewright.servers.profile import Weights
from tests.support.captured import FIXTURES, evidence_of, proofs_of
from tests.support.servers import profile, setup

OLLAMA = ENGINES["ollama"]
OWN_ENGINE = "ollama-0.24-own-engine"
SAID = 'time=2026-08-01T10:00:00.000Z level={} source=sched.go:1 msg="{}" {}'


def through_llama_server(capture, knobs, flags="-c 1024 -np 2"):
    """From 0.30 Ollama logs llama-server's command, and then its output with no prefixes."""
    started = SAID.format("INFO", "starting llama-server", f'cmd="/lib/ollama/llama-server --model /blob {flags}"')
    lines = (FIXTURES / f"{capture}.log").read_text().splitlines()
    return OLLAMA.read(knobs, EngineLog.of([started, *(re.sub(r"^[\d.]+ [IWED] ", "", line) for line in lines)]))


@pytest.mark.parametrize("capture", ["llamacpp-1.0-tuned", "llamacpp-9222-tuned", "llamacpp-9222-vulkan-partial"])
def test_a_release_that_runs_llama_server_is_read_as_llama_server_is(capture):
    theirs = evidence_of(capture)
    knobs = {name: value for name, value in theirs.knobs.items() if name in OLLAMA.knobs and name != "max_context"}

    evidence = through_llama_server(capture, knobs)

    assert len(knobs) > 1
    assert {name: OLLAMA.knobs[name].read(value, evidence).observed for name, value in knobs.items()} == knobs
    assert evidence.capacity.pool.size == theirs.capacity.pool.size
    assert OLLAMA.settled(evidence)["runner"] == "llama-server"


def test_weights_that_llama_server_leaves_on_the_cpu_fail():
    whole, spilled = (
        through_llama_server(f"llamacpp-7700-cuda-{name}", {}).capacity.placement for name in ("auto", "fit")
    )

    assert judge_placement(whole, whole, False, True).verdict == "pass"
    assert judge_placement(whole, spilled, False, True).verdict == "fail"


def on_a_gpu(layers, requested=-1):
    def edit(log):
        log = log.replace("offloaded 0/31", f"offloaded {layers}/31").replace("requested=0", "requested=-1")
        return log.replace("requested=-1", f"requested={requested}").replace(
            'weights" device=CPU', 'weights" device=CUDA0'
        )

    return evidence_of(OWN_ENGINE, edit=edit).capacity.placement


def test_layers_that_its_own_engine_spills_fail_unless_they_were_asked_for():
    spilled = judge_placement(on_a_gpu(31), on_a_gpu(20), False, True)

    assert (spilled.verdict, "offloaded 20/31" in spilled.evidence) == ("fail", True)
    assert judge_placement(on_a_gpu(31), on_a_gpu(20, requested=20), False, True).verdict == "pass"
    assert judge_placement(on_a_gpu(31), evidence_of(OWN_ENGINE).capacity.placement, False, True).verdict == "fail"


def test_parallelism_that_is_reduced_is_overridden_with_the_reason(tmp_path):
    refusal = SAID.format("WARN", "model architecture does not currently support parallel requests", "architecture=x")

    proofs = proofs_of(OWN_ENGINE, tmp_path, edit=lambda log: f"{refusal}\n{log.replace('Parallel:2', 'Parallel:1')}")

    assert (proofs["max_sequences"].status, proofs["max_sequences"].observed) == ("overridden", 1)
    assert proofs["max_sequences"].evidence.startswith(f"log line 1: {refusal}")


def test_a_models_own_context_is_named_where_it_outranks_the_servers(tmp_path):
    proof = proofs_of("ollama-0.24-tuned", tmp_path, knobs={"max_context": 4096})["max_context"]

    assert (proof.status, proof.observed) == ("overridden", 1024)
    assert "num_ctx, 1024, outranks" in proof.evidence


def test_the_reasons_for_a_cap_and_an_ignored_cache_type_are_quoted_first(tmp_path):
    proofs = proofs_of("ollama-0.24-ignored", tmp_path)

    assert "context size too large" in proofs["max_context"].evidence.splitlines()[0]
    assert "OLLAMA_FLASH_ATTENTION must be enabled" in proofs["kv_cache_dtype"].evidence.splitlines()[0]


@pytest.mark.parametrize(
    ("quant", "parameters", "chance", "verdict"),
    [
        ("Q4_0", 135, 0.59, "pass"),
        ("Q4_0", 135, 0.35, "fail"),
        ("Q8_0", 135, 0.35, "skipped"),
        ("Q4_0", 360, 0.35, "skipped"),
    ],
)
def test_only_another_quant_of_the_same_model_is_judged_by_its_own_replies(quant, parameters, chance, verdict):
    def side(blob, quant, parameters):
        weights = Weights(name="chat", source=blob, parameters=parameters)
        return profile(engine="ollama", weights=weights, settings={"model.quantization": quant})

    def sample(chance):
        return {"readings": [{"tops": [{"a": chance, "b": 0.3, "c": 0.7 - chance}] * 16}] * 6}

    sides = setup(side("a", "Q8_0", 135), side("b", quant, parameters))

    assert FidelityCheck().judge([Pair(sample(0.6), sample(chance))] * 4, sides).verdict == verdict


@pytest.mark.parametrize(
    ("name", "value", "shown", "status"),
    [
        ("KEEP_ALIVE", "10m", "10m0s", "resolved"),
        ("GPU_OVERHEAD", "1024", "1024", "resolved"),
        ("GPU_OVERHEAD", "1024", "0", "overridden"),
        ("NUM_CTX", "8192", None, "unknown"),
    ],
)
def test_another_variable_is_sought_among_those_that_ollama_parsed(name, value, shown, status):
    def side(edit):
        evidence = evidence_of("ollama-0.24-tuned", edit=edit)
        return profile(engine="ollama", knobs={}, settled=OLLAMA.settled(evidence))

    candidate = side(lambda log: re.sub(rf"OLLAMA_{name}:\S*", f"OLLAMA_{name}:{shown}", log))
    change = Change(setting=f"env.OLLAMA_{name}", baseline=None, candidate=value)

    assert [proof.status for proof in SettingsDiff(side(str), candidate, [change]).proofs()] == [status]
