import re

import pytest

from lanewright.engines.evidence import Evidence
from lanewright.engines.log import EngineLog
from lanewright.engines.registry import ENGINES
from lanewright.servers.proofs import against_digests
from tests.support.captured import FIXTURES, NOT_PROVEN, engine_of, evidence_of, proofs_of

LLAMA, VLLM = "llamacpp-9222-plain", "vllm-0.32-tuned"


@pytest.mark.parametrize("name", NOT_PROVEN)
def test_captured_evidence_gives_the_known_answers(name, tmp_path):
    proofs = proofs_of(name, tmp_path).values()

    faults = {proof.knob: (proof.status, proof.observed) for proof in proofs if proof.status != "proven"}
    assert faults == NOT_PROVEN[name]
    lines = (FIXTURES / f"{name}.log").read_bytes().decode().split("\n")
    for number, text in re.findall(r"log line (\d+): (.*)", "\n".join(proof.evidence for proof in proofs)):
        assert text.strip("… ") in lines[int(number) - 1]


@pytest.mark.parametrize("name", NOT_PROVEN)
def test_the_echo_of_the_arguments_proves_nothing(name):
    engine, knobs = engine_of(name), evidence_of(name).knobs
    echo = [line for line in EngineLog.read(FIXTURES / f"{name}.log").lines if re.search(engine.echo, line.text)]

    for knob, requested in knobs.items():
        assert engine.knobs[knob].read(requested, Evidence(knobs, EngineLog(tuple(echo)))) is None


IMPRECISE = {
    ("llamacpp-5649", "speculation"),  # it logs nothing about a draft's method
    ("llamacpp-9222-vulkan-experts", "cpu_expert_layers"),  # weights left the GPU, but the log does not say whose
}


def another(value):
    return not value if isinstance(value, bool) else value * 4 + 300 if isinstance(value, int | float) else "other"


@pytest.mark.parametrize("name", NOT_PROVEN)
def test_the_same_evidence_does_not_prove_another_value(name, tmp_path):
    knobs = evidence_of(name).knobs
    for knob, value in knobs.items():
        if (knob, value) == ("gpu_layers", 999):
            continue  # any larger number also means all
        if isinstance(value, int | float | str) and (name, knob) not in IMPRECISE:
            assert proofs_of(name, tmp_path, knobs=knobs | {knob: another(value)})[knob].status != "proven", knob


def test_a_cache_type_is_proven_by_the_pool_and_inert_if_the_pool_stands_still(tmp_path):
    def proof(edit, facts=None, **also_changed):
        baseline = evidence_of("vllm-0.32-plain", knobs={"kv_cache_dtype": "auto"})
        knobs = {"kv_cache_dtype": "fp8_e4m3", **also_changed}
        return proofs_of(VLLM, tmp_path, edit=edit, knobs=knobs, facts=facts, baseline=baseline)["kv_cache_dtype"]

    assert "0.50 times" in proof(lambda log: log).evidence
    assert proof(lambda log: log.replace("93,184", "46,592")).status == "inert"
    assert proof(lambda log: log.replace("93,184", "46,592"), max_context=512).status == "unknown"
    assert proof(lambda log: log.replace("KV cache size", ""), facts={"cache_config": {}}).status == "unknown"


def test_speculation_that_is_configured_but_never_drafts_is_inert(tmp_path):
    proofs = proofs_of(VLLM, tmp_path, facts={"copying": {"vllm:spec_decode_num_draft_tokens_total": 0}})

    assert {proofs[knob].status for knob in ("speculation", "speculative_tokens", "lookup_window")} == {"inert"}


@pytest.mark.parametrize(("requested", "status"), [(4, "overridden"), (8, "proven"), (9, "unknown"), (16, "unknown")])
def test_drafts_of_eight_prove_only_eight(tmp_path, requested, status):
    proofs = proofs_of("llamacpp-9222-tuned", tmp_path, knobs={"speculative_tokens": requested})

    assert proofs["speculative_tokens"].status == status


def test_a_template_name_taken_for_the_template_is_overridden(tmp_path):
    proofs = proofs_of("llamacpp-9222-tuned", tmp_path, facts={"/apply-template": {"prompt": "llama3"}})

    assert proofs["chat_template"].status == "overridden"


def test_the_pool_is_the_main_models_over_all_slots():
    assert evidence_of(LLAMA).capacity.pool.tokens == 8192
    assert evidence_of("llamacpp-5649").capacity.pool.tokens == 8192
    assert evidence_of("llamacpp-9222-draft").capacity.pool.bits == 8.5


def test_a_reload_after_sleep_is_not_taken_for_the_boot(tmp_path):
    assert proofs_of("llamacpp-1.0-tuned", tmp_path)["kv_cache_dtype"].evidence.startswith("log line 140:")


# No capture has two GPUs, or vLLM on a GPU: the lines from here on follow the format strings in the engines' source.


def on_gpus(*lines):
    def edit(log):
        return re.sub(r".*CPU_Mapped model buffer.*", lambda found: "\n".join([*lines, found[0]]), log)

    return lambda log: edit(log).replace("n_expert              = 0", "n_expert              = 64")


def buffer(device, mib):
    return f"load_tensors: {device:>12} model buffer size = {mib:8.2f} MiB"


EVEN_CACHES = [f"llama_kv_cache:      CUDA{number} KV buffer size =    45.00 MiB" for number in (0, 1)]


def offloaded(layers):
    return f"load_tensors: offloaded {layers}/31 layers to GPU"


def moved(layer):
    return f"tensor blk.{layer}.ffn_up_exps.weight (100 MiB q4_K) buffer type overridden to CPU"


@pytest.mark.parametrize(
    ("knob", "requested", "lines", "status"),
    [
        ("gpu_layers", 999, [offloaded(31), buffer("CUDA0", 100)], "proven"),
        ("gpu_layers", 20, [offloaded(20), buffer("Vulkan0", 60)], "proven"),
        ("gpu_layers", 999, [offloaded(20), buffer("CUDA0", 60)], "overridden"),
        ("gpu_layers", 999, [offloaded(31), buffer("CUDA_Host", 60), buffer("CPU_REPACK", 9)], "overridden"),
        ("tensor_split", [3, 1], [buffer("CUDA0", 72), buffer("CUDA1", 28)], "proven"),
        ("tensor_split", [3, 1], [buffer("CUDA0", 50), buffer("CUDA1", 50)], "overridden"),
        ("tensor_split", [3, 2], [buffer("CUDA0", 51), buffer("CUDA1", 49)], "overridden"),
        ("tensor_split", [1, 1], [buffer("CUDA0", 2), buffer("CUDA1", 20), *EVEN_CACHES], "proven"),
        ("tensor_split", [19, 1], [buffer("CUDA0", 100)], "overridden"),
        ("cpu_expert_layers", 2, [moved(0), moved(1), buffer("CUDA0", 50)], "proven"),
        ("cpu_expert_layers", 4, [moved(0), moved(1), buffer("CUDA0", 50)], "overridden"),
        ("cpu_expert_layers", 2, [buffer("CUDA0", 50)], "proven"),
        ("cpu_expert_layers", 2, [buffer("CUDA0", 100)], "inert"),
    ],
)
def test_placement_is_read_from_where_the_weights_went(tmp_path, knob, requested, lines, status):
    baseline = evidence_of(LLAMA, edit=on_gpus(buffer("CUDA0", 100)), knobs={"gpu_layers": 999})
    proofs = proofs_of(
        LLAMA, tmp_path, edit=on_gpus(*lines), knobs={"gpu_layers": 999, knob: requested}, baseline=baseline
    )

    assert proofs[knob].status == status


@pytest.mark.parametrize(
    ("knob", "requested", "line", "status"),
    [
        ("sleep_mode", True, "Sleep mode freed 20.5 GiB memory, 0.6 GiB memory is still in use.", "proven"),
        ("sleep_mode", True, "Sleep mode freed 0.0 GiB memory, 21 GiB memory is still in use.", "inert"),
        ("sleep_mode", True, "sleep mode is not supported on CPU, ignore it.", "inert"),
        ("sleep_mode", True, "", "unknown"),
        ("attention_backend", "FLASHINFER", "Using AttentionBackendEnum.FLASHINFER backend.", "proven"),
        ("attention_backend", "FLASHINFER", "Using FLASH_ATTN attention backend out of potential", "overridden"),
        (
            "attention_backend",
            "FLASHINFER",
            "Using TRITON backend for Unquantized MoE\nUsing FLASHINFER attention backend",
            "proven",
        ),
        ("max_context", 4096, "Auto-fit max_model_len: reduced from 4096 to 1024 to fit", "overridden"),
        ("graph_capture_sizes", [8, 4], "Graph capturing finished in 2 secs, took 0.10 GiB", "proven"),
        ("graph_capture_sizes", [4, 8, 64], "Graph capturing finished in 2 secs, took 0.10 GiB", "overridden"),
        ("graph_capture_sizes", [4, 8], "Skipping CUDA graph capture. To turn on", "inert"),
    ],
)
def test_vllm_on_a_gpu(tmp_path, knob, requested, line, status):
    def edit(log):
        log = log.replace("device_config=cpu", "device_config=cuda").replace("CUDAGraphMode.NONE", "CUDAGraphMode.FULL")
        return re.sub(r"'cudagraph_capture_sizes': \[.*?\]", "'cudagraph_capture_sizes': [4, 8]", log) + line

    assert proofs_of(VLLM, tmp_path, edit=edit, knobs={knob: requested})[knob].status == status
    if (knob, status) == ("graph_capture_sizes", "proven"):  # drafts of two make the worker round them unseen
        rounded = proofs_of(VLLM, tmp_path, edit=edit, knobs={knob: requested, "speculative_tokens": 2})
        assert rounded[knob].status == "unknown"


@pytest.mark.parametrize(("vision", "status"), [(True, "proven"), (False, "inert")])
def test_a_projector_must_add_a_sense(tmp_path, vision, status):
    facts = {"/props": {"modalities": {"vision": vision, "audio": False}}}

    assert proofs_of(LLAMA, tmp_path, facts=facts, knobs={"projector": "p.gguf"})["projector"].status == status


@pytest.mark.parametrize(
    ("moved", "base_moved", "status"),
    [(0.02, 0.001, "proven"), (0, 0, "inert"), (0.02, 0.02, "unknown"), (None, None, "unknown")],
)
def test_an_adapter_must_move_the_output_while_the_base_models_stays(tmp_path, moved, base_moved, status):
    facts = {"effects": {"voice": {"digest": "sha256:1", "moved": moved, "base_moved": base_moved}}}

    assert proofs_of("vllm-0.32-adapters", tmp_path, facts=facts)["adapters"].status == status


def test_an_adapter_must_be_the_file_that_was_asked_for():
    evidence = evidence_of("vllm-0.32-adapters")
    reading = ENGINES["vllm"].knobs["adapters"].read(evidence.knobs["adapters"], evidence)

    assert against_digests(reading, [evidence.fact("effects", "voice", "digest")]).status == "proven"
    assert against_digests(reading, ["sha256:other"]).status == "overridden"


def test_knobs_of_one_name_have_one_meaning():
    meanings = {}
    for knob in (knob for engine in ENGINES.values() for knob in engine.knobs.values()):
        meaning = knob.summary.split(" (")[0].rstrip(".")
        assert meanings.setdefault(knob.name, meaning) == meaning
