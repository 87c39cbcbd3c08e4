"""Proofs and diagnoses on vLLM 0.36 and llama.cpp 1.0.

No capture has vLLM on a GPU, so these tests edit real logs to follow the format strings in the engines' source.
"""

import asyncio
import re

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server

from lanewright.client import Client
from lanewright.engines.diagnosis import scan
from lanewright.engines.evidence import Evidence
from lanewright.engines.log import EngineLog
from lanewright.engines.registry import ENGINES
from lanewright.progress import Progress
from tests.support.captured import evidence_of, proofs_of

VLLM, GIB = "vllm-0.32-plain", 1 << 30
BACKENDS = "vllm.v1.attention.backends"


def on_a_gpu(*lines, sizes="'cudagraph_capture_sizes': [4, 8]"):
    def edit(log):
        log = log.replace("device_config=cpu", "device_config=cuda").replace("CUDAGraphMode.NONE", "CUDAGraphMode.FULL")
        return "\n".join([re.sub(r"'cudagraph_capture_sizes': \[.*?\]", sizes, log), *lines])

    return edit


def after_warmup(free, size):
    return (
        f"Memory after warmup: {free} GiB free, 1.0 GiB committed to the KV cache, 1.2 GiB kept for transient "
        f"activations (1.2 GiB allocated at peak, 0.9 GiB of torch reservation growth); "
        f"900 KV cache blocks ({size} GiB) fit within the requested 19.2 GiB. Torch may reserve up to 18.0 GiB."
    )


@pytest.mark.parametrize(
    ("requested", "resolved", "status"),
    [
        ("TRITON_ATTN", f"{BACKENDS}.triton_attn.TritonAttentionBackend", "proven"),
        ("FLASHINFER", f"{BACKENDS}.flashinfer.FlashInferBackend", "proven"),
        ("FLASH_ATTN_MLA", f"{BACKENDS}.mla.flashattn_mla.FlashAttnMLABackend", "proven"),
        ("TRITON_ATTN", "TRITON_ATTN", "proven"),
        ("AUTO", None, "proven"),
        ("FLASHINFER", f"{BACKENDS}.flash_attn.FlashAttentionBackend", "overridden"),
        ("FLASHINFER", None, "overridden"),
        ("FLASH_ATTN", f"{BACKENDS}.triton_flash_attn.TritonFlashAttentionBackend", "unknown"),
    ],
)
def test_the_attention_backend_is_read_from_the_resolved_config(tmp_path, requested, resolved, status):
    facts, knobs = {"/server_info": {"attention_config.backend": resolved}}, {"attention_backend": requested}

    assert proofs_of(VLLM, tmp_path, edit=on_a_gpu(), facts=facts, knobs=knobs)["attention_backend"].status == status


@pytest.mark.parametrize(("requested", "status"), [("FLASH_ATTN", "proven"), ("FLASHINFER", "unknown")])
def test_without_development_mode_a_backend_is_known_by_its_own_line(tmp_path, requested, status):
    edit = on_a_gpu("Using FlashAttention version 3")

    assert (
        proofs_of(VLLM, tmp_path, edit=edit, knobs={"attention_backend": requested})["attention_backend"].status
        == status
    )


@pytest.mark.parametrize(
    ("prefill", "line", "status"),
    [
        ([4, 8, 16], "", "proven"),
        ([4, 8], "", "overridden"),
        ([4, 8, 16], "Dropping [16] from CUDA graph capture sizes: above max_num_seqs * max_model_len", "overridden"),
        ([4, 8, 16], "Skipping encoder and decoder CUDA graph capture. To enable", "inert"),
    ],
)
def test_capture_sizes_are_not_confused_with_those_that_drafting_adds(tmp_path, prefill, line, status):
    sizes = (
        f"'cudagraph_capture_sizes': [1, 2, 4, 6, 8, 9, 16], 'prefill_cudagraph_capture_token_sizes': {prefill}, "
        "'decode_cudagraph_capture_request_sizes': [2, 3]"
    )
    edit = on_a_gpu(line, "Graph capturing finished in 2 secs, took 0.10 GiB", sizes=sizes)
    knobs = {"graph_capture_sizes": [4, 8, 16], "speculative_tokens": 2}

    assert proofs_of(VLLM, tmp_path, edit=edit, knobs=knobs)["graph_capture_sizes"].status == status


def test_the_pools_bytes_are_those_after_the_warm_up():
    edit = on_a_gpu("Available KV cache memory: 9.5 GiB", after_warmup(free=12.0, size=7.25))

    assert evidence_of(VLLM, edit=edit, facts={"cache_config": {}}).capacity.pool.size == 7.25 * GIB


@pytest.mark.parametrize(
    ("share", "free", "status"), [(0.8, 12.0, "proven"), (0.8, 8.45, "overridden"), (1, 8.45, "proven")]
)
def test_a_share_that_a_crowded_gpu_could_not_give_is_overridden(tmp_path, share, free, status):
    facts, edit = {"cache_config": {"gpu_memory_utilization": str(share)}}, on_a_gpu(after_warmup(free, size=7.25))

    proofs = proofs_of(VLLM, tmp_path, edit=edit, facts=facts, knobs={"memory_utilization": share})

    assert proofs["memory_utilization"].status == status


@pytest.mark.parametrize(
    ("final", "context"),
    [
        ("--max-model-len auto reduced max_model_len from 4096 to 3000 (1 GiB left for the KV cache).", 3000),
        ("Auto-fit max_model_len: using max_model_len=4096, which fits in the KV cache memory left", 4096),
    ],
)
def test_the_context_is_the_one_fitted_after_the_warm_up(final, context):
    edit = on_a_gpu("Auto-fit max_model_len: reduced from 4096 to 3500 to fit in available KV cache memory", final)

    assert evidence_of(VLLM, edit=edit).capacity.context == context


def test_a_cache_type_is_proven_from_the_metrics_when_the_log_is_quiet(tmp_path):
    proofs = proofs_of("vllm-0.32-tuned", tmp_path, edit=lambda _: "", knobs={"kv_cache_dtype": "fp8_e4m3"})

    assert proofs["kv_cache_dtype"].status == "proven"


@pytest.mark.parametrize(("sliding", "status"), [("fp8", "proven"), ("None", "overridden")])
def test_a_cache_recipe_is_proven_by_both_of_its_types(tmp_path, sliding, status):
    facts = {"cache_config": {"cache_dtype": "nvfp4", "sliding_window_cache_dtype": sliding}}

    assert (
        proofs_of(VLLM, tmp_path, facts=facts, knobs={"kv_cache_dtype": "nvfp4_swa_fp8"})["kv_cache_dtype"].status
        == status
    )


@pytest.mark.parametrize(
    ("requested", "logged", "status"),
    [("qwen3_next_mtp", "mtp", "proven"), ("ngram_gpu", "ngram_gpu", "proven"), ("ngram_gpu", "ngram", "overridden")],
)
def test_a_method_is_known_by_the_name_that_the_engine_gives_it(tmp_path, requested, logged, status):
    def edit(log):
        return log.replace("method='ngram'", f"method='{logged}'")

    assert (
        proofs_of("vllm-0.32-tuned", tmp_path, edit=edit, knobs={"speculation": requested})["speculation"].status
        == status
    )


def scheduler(limit, others):
    """A vLLM with no development routes, which runs `limit` prompts at once and has `others` running already."""
    state = {"offered": 0, "tokens": 0}

    async def metrics(_):
        running = min(limit, state["offered"])
        state["tokens"] += 4 * running
        values = {
            "num_requests_running": running + others,
            "num_requests_waiting": state["offered"] - running,
            "generation_tokens_total": state["tokens"],
        }
        return web.Response(text="".join(f"vllm:{name} {value}\n" for name, value in values.items()))

    async def complete(request):
        if isinstance(prompts := (await request.json())["prompt"], list):
            state["offered"] += len(prompts)
            await asyncio.Event().wait()
        return web.json_response({"choices": [{"text": "a"}], "usage": {"prompt_tokens": 1, "completion_tokens": 1}})

    app = web.Application()
    app.add_routes([web.get("/metrics", metrics), web.post("/v1/completions", complete)])
    return Server(app, handler_cancellation=True)


@pytest.mark.parametrize(
    ("limit", "others", "status"), [(4, 0, "proven"), (9, 0, "overridden"), (2, 0, "unknown"), (4, 1, None)]
)
async def test_max_sequences_is_proven_by_how_many_requests_run_at_once(limit, others, status):
    engine, knobs = ENGINES["vllm"], {"max_sequences": 4}
    async with scheduler(limit, others) as server:
        client = Client(str(server.make_url("")))
        facts = await engine.gather(client, knobs, knobs, Progress())
        await client.close()

    reading = engine.knobs["max_sequences"].read(4, Evidence(knobs, EngineLog(), facts))

    assert (reading and (reading.status or ("proven" if reading.observed == 4 else "overridden"))) == status


def test_llamacpps_mtp_context_is_not_taken_for_the_main_one(tmp_path):
    def with_mtp(log):
        mtp = [
            "creating MTP draft context against the target model 'm.gguf'",
            "llama_context: n_ubatch              = 64",
            "llama_kv_cache: size = 3.00 MiB (4096 cells, 1 layers, 1/1 seqs), K (f16): 1.5 MiB, V (f16): 1.5 MiB",
        ]
        return re.sub(r".*initializing, n_slots", lambda found: "\n".join([*mtp, found[0]]), log, count=1)

    name = "llamacpp-1.0-tuned"
    plain = proofs_of(name, tmp_path, knobs={"micro_batch_tokens": 1})["micro_batch_tokens"].observed

    assert evidence_of(name, edit=with_mtp).capacity.pool == evidence_of(name).capacity.pool
    assert (
        proofs_of(name, tmp_path, edit=with_mtp, knobs={"micro_batch_tokens": plain})["micro_batch_tokens"].status
        == "proven"
    )


@pytest.mark.parametrize(("line", "observed"), [("enabled", True), ("not supported, set to disabled", False)])
def test_llamacpps_own_choice_of_flash_attention_is_read(tmp_path, line, observed):
    def edit(log):
        return log.replace("Flash Attention enabled", f"Flash Attention {line}")

    proofs = proofs_of("llamacpp-1.0-draft", tmp_path, edit=edit, knobs={"flash_attention": True})

    assert proofs["flash_attention"].observed is observed


@pytest.mark.parametrize(
    ("line", "severity", "words"),
    [
        (
            "TimeoutError: Timed out waiting for engine core processes to start. This is often caused by slow weight",
            "error",
            "VLLM_ENGINE_READY_TIMEOUT_S",
        ),
        ("python: No module named vllm.entrypoints.openai.api_server", "error", "point build.executable"),
        ("ValueError: Unknown attention backend: 'FLASH'. Valid options are: FLASH_ATTN", "error", "choose one"),
        ("WARNING 01-02 03:04:05 [a.py:1] Disabling the extensible KV cache: no VMM.", "warning", "kv_cache_bytes"),
        ("WARNING 01-02 03:04:05 [a.py:1] gpu_memory_utilization=0.9 caps this instance at 71 GiB", "info", "remove"),
        (
            "WARNING 01-02 03:04:05 [a.py:1] With `vllm serve`, you should provide the model as a positional argument "
            "or in a config file instead of via the `--model` option.",
            "info",
            "first word",
        ),
    ],
)
def test_vllms_newer_messages_are_explained(line, severity, words):
    [finding] = scan(ENGINES["vllm"], EngineLog.of([line]).lines)

    assert (finding.severity, finding.known) == (severity, True)
    assert words in finding.remedy
