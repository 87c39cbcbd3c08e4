"""What llama.cpp's log lines mean. The first rule that matches a line wins, and these come before the shared ones.

Ollama's log holds these lines too, so a remedy names a setting as `{context}` wherever Ollama has one.
"""

from lanewright.engines.base import LogRule, info, warning
from lanewright.engines.faults.gpu import ON_THE_CPU, WHY_ON_THE_CPU

PREFIX = r"(?:.{0,200}?\d\.\d\d\.\d{3}\.\d{3} )?(?:(?P<level>[DIWE]) )?"
SIGNATURE = (
    r"llama_model_load|llama_context|llama_kv_cache|llama_init|\b(srv|slot) +[\w()]+: |\bggml[_-]|^system_info:|GGML_A"
    r"|llama-server|\b(gguf|common|clip|mtmd)_init|load_tensors: |error while handling argument"
    r"|error: invalid argument: "
)
BOOTING = r"(main|load_model): loading model($| ')"
# A wake from idle sleep loads the model again, and ends with only the first of these.
READY = r"new slot, n_ctx|(main|server\w*): (model loaded|listening on)|(?<!HTTP )server is listening on"
BUSY = r"\| processing task"
IDLE = r"\| stop processing|all slots are idle|total time ="
LEAVING = r"cleaning up before exit|entering sleeping state"
CROWDED = r"filling dense(-only)? layers back-to-front"

HARMLESS = (
    r"warming up the model|full capacity of the model will not be utilized|no implementations specified"
    r"|n_past was set to|need to evaluate at least|--cache-idle-slots requires|prompt_save:|KV overrides do not apply"
    r"|consult docs/build\.md|one possible reason is that|cannot be used with preferred buffer type"
    r"|prompt cache is enabled|to disable the prompt cache|for more info see|context checkpoint|cache state:"
    r"|- prompt 0x|updating prompt cache|prompt cache update took|looking for better prompt|found better prompt"
    r"|cancel task|control-looking token|is not in special_eog_ids|Common part does not match"
    r"|setting n_parallel|n_parallel is set|model has unused tensor|load_backend: failed to load"
    r"|no API key is set and CORS|CORS is set to allow all|^\w+: +\w+: -----|^llama_model_loader: - "
    r"|chat template, chat_template: |^(?!.*(got exception|Error)).*raise_exception\("
)

WORDS = {
    "context": "--ctx-size",
    "sequences": "--parallel",
    "batch": "--ubatch-size",
    "help": "`llama-server --help`",
    "host": "--host",
    "port": "--port",
    "model_cache": "LLAMA_CACHE",
    "tensor_parallel": "--main-gpu",
    "smaller_pool": "lower --ctx-size, or quantise the cache with --cache-type-k and --cache-type-v",
    "fewer_layers": "or lower --n-gpu-layers, or keep experts on the CPU with --n-cpu-moe",
    "split": "even out several GPUs with --tensor-split",
    "less_host_memory": "or lower --cache-ram and --ctx-checkpoints",
    "flash_on": "set --flash-attn on",
    "flash_off": "set --flash-attn off",
    "vulkan": "use the Vulkan build",
    "template": "give --chat-template-file a template",
    "tools": "add --jinja",
    "projector": "give its projector with --mmproj",
    "no_projector": "serve text alone, with --no-mmproj",
    "projector_on_cpu": "keep it on the CPU with --no-mmproj-offload",
    "embeddings": "add --embeddings, with a --pooling type",
    "name": "give it that name with --alias",
    "debug": "--verbose logs more",
}

RULES = (
    # It stops, or fails requests.
    LogRule(
        r"V cache quantization requires flash_attn|quantized V cache (was requested|requires flash_attn)",
        "a quantised V cache needs flash attention",
        "{flash_on}; or keep the cache at f16",
    ),
    warning(
        r"failed to allocate [\d.]+ MiB of pinned memory|[Ff]ailed to allocate pinned memory",
        "host memory could not be pinned, so transfers to the GPU are slower",
        "raise the memlock limit",
        memory=True,
    ),
    LogRule(
        r"Context size has been exceeded",
        "requests that ran together filled the KV cache, which the slots share, and failed",
        "set {sequences}, so that each slot has its share to itself; raise {context} to the sum of the shares",
        request=True,
    ),
    LogRule(
        r"inconsistent sequence positions|positions are (not continuous|decreasing)|to incompatible sequence sets"
        r"|in the input batch, but have diver",
        "a slot and the KV cache disagree on how far its text has got, which is a bug of this build, and requests fail",
        "restart the engine, and use a newer {build}; until then, lower {sequences}, or turn speculation off",
        request=True,
    ),
    LogRule(
        r"\w: invalid token\[\d+\] = ",
        "a request or a draft held a token that is not in this model's vocabulary",
        "have the client send text, and not another tokenizer's ids; check that any draft model is of the same family",
        request=True,
    ),
    LogRule(
        r"no backends are loaded",
        "the build's backend libraries (libggml-cpu and the others) were not found",
        "keep them in the program's own folder, or start it from theirs",
    ),
    LogRule(
        r"does not divide n_embd_head|does not support different K .* cache types",
        "the KV cache's type does not suit this model's heads",
        "keep the cache at f16",
    ),
    LogRule(
        r"n_ubatch >= n_tokens|n_tokens(_all)? <= cparams\.n_batch",
        "an image or an embedding input was longer than the batch that it must fit in",
        "raise {batch} to the longest input; raise --batch-size with it",
    ),
    LogRule(
        r"draft model .{0,80} is not compatible|failed to load draft model|doesn't contain MTP layers"
        r"|failed to create MTP context",
        "the draft model or MTP head is missing, or does not go with this model",
        "use a draft model of the same family, or a GGUF that has its MTP layers; or turn speculation off",
    ),
    LogRule(
        r"backend-meta\.cpp:\d+: |GGML_ASSERT\(!\(split &&|SPLIT_MODE_TENSOR .{0,40}not|SPLIT_MODE_TENSOR requires",
        "this build cannot split this model's tensors among the GPUs, with these settings",
        "use --split-mode layer; or use another {build}",
    ),
    LogRule(
        r"GGML_SCHED_MAX_SPLIT_INPUTS",
        "the model's graph crosses between devices more often than this build allows",
        "keep the model on one device, or add --fit off and place it yourself; or use another {build}",
    ),
    LogRule(
        r"Remote RPC server crashed|Failed to connect to [\w.]+:\d+|RPC server version mismatch",
        "an RPC server is out of reach, has crashed, or is of another build",
        "read that server's log, and run one build on every machine",
    ),
    LogRule(
        r"built without (libcurl|SSL|HTTPS)|HTTPS is not supported",
        "this build cannot download models",
        "download the file yourself and give it with --model, or build with OpenSSL",
    ),
    # It runs, but not as asked.
    warning(
        r"failed to find free space in the KV cache",
        "the KV cache was full, so a batch was cut down",
        "set {sequences}, so that each slot has its share of the context to itself",
        memory=True,
    ),
    warning(
        r"exceeds the training context of the model",
        "each request's context was capped at the model's, though memory was taken for all that was asked",
        "lower {context} to the model's",
    ),
    warning(
        r"--kv-unified-per-slot .* cap has no effect",
        "a slot's share of the cache is smaller than its cap, so requests get less context than the cap",
        "raise --ctx-size, or leave it out",
    ),
    warning(
        r"possible training context overflow",
        "the context is longer than the model was trained for",
        "lower {context}, or configure RoPE scaling and test at depth",
    ),
    warning(
        r"context size reduced from",
        "the engine shortened the context to fit in memory",
        "set {context}, or quantise the KV cache",
    ),
    warning(
        CROWDED,
        "the GPU was too small for these settings, so the engine chose which weights to put on it",
        "lower {context} or {sequences}, or quantise the KV cache; --n-gpu-layers all makes this an error",
    ),
    info(
        r"failed to fit params",
        "the engine thought that this would not fit in free memory, and left the settings alone",
        "test a request of the full context",
    ),
    warning(
        r"offloaded 0/\d+ layers to GPU",
        "no layer is on the GPU",
        "check that a GPU backend loaded, and has memory free; set --n-gpu-layers",
    ),
    warning(
        r"no usable GPU found|failed to initialize (CUDA|ROCm)|ggml_vulkan: No devices found",
        ON_THE_CPU,
        "check the driver, that this is a GPU build, and that its libraries load; --list-devices shows what it finds",
        variants=WHY_ON_THE_CPU,
    ),
    warning(
        r"load_backend: failed to load \S*ggml-(cuda|hip|vulkan|sycl)",
        "a GPU backend is there, but did not load: a library that it needs is missing or of another version",
        "run `ldd` on the file that the line names, and put what it lacks in LD_LIBRARY_PATH",
    ),
    warning(
        r"Flash Attention (was auto|not supported), set to disabled|flash_attn .* forcing off",
        "flash attention was turned off for this model or device",
        "give K and V one type that the backend supports; or {flash_off}",
    ),
    warning(
        r"no FlashAttention vector kernel compiled",
        "this build has no GPU kernel for that KV cache type, so it converts the cache at every step",
        "use f16, q8_0 or q4_0, or a build with that kernel",
    ),
    info(
        r"tensor overrides to CPU are used with mmap",
        "weights that stay on the CPU are read through a file mapping, which may be slower",
        "try the flag that the line names",
    ),
    warning(
        r"forcing full prompt re-processing",
        "a sliding-window or recurrent cache could not rewind, so the whole prompt was prefilled again",
        "keep prompts append-only; or add --swa-full, or raise --ctx-checkpoints",
    ),
    warning(
        r"stopping wait for next result due to should_stop",
        "a client or proxy gave up before its reply came, or the server's own limit passed",
        "allow the client and any proxy more time; raise --timeout",
    ),
    warning(
        r"slot context shift|input truncated",
        "part of a conversation was dropped to make it fit",
        "raise {context}; turn context shift off",
    ),
    warning(
        r"speculative decoding (is )?not supported|failed to initialize speculative"
        r"|draft model .* must (closely )?match",
        "speculation is off",
        "use a draft model with the same vocabulary, or remove speculation",
    ),
    warning(
        r"cache.reuse is not supported",
        "--cache-reuse is ignored for this model",
        "remove --cache-reuse; an exact prefix is still cached",
    ),
    warning(
        r"GENERATION QUALITY WILL BE DEGRADED|missing pre-tokenizer type",
        "the GGUF does not name its pre-tokenizer, so text may be split wrongly",
        "fetch or convert the model again",
    ),
    warning(
        r"(falling back|defaulting) to chatml",
        "the model's chat template could not be used, so prompts are written in ChatML, which the model may not know",
        "{template} that works",
    ),
    warning(
        r"failed to parse .*chat template|chat template parsing error",
        "the model's chat template could not be used",
        "{template} that works",
    ),
    warning(
        r"Bad metadata override type", "an --override-kv was ignored", "give the value the type that the line names"
    ),
    warning(r"failed to mlock", "--mlock had no effect, so weights can be paged out", "raise the memlock limit"),
    info(
        r"n_slots = .*kv_unified = '?true",
        "every slot offers the full context, but they share one",
        "set {sequences} if long requests can overlap",
    ),
)
