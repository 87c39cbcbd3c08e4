"""What llama.cpp's log lines mean. The first rule that matches a line wins."""

from lanewright.engines.base import LogRule, info, warning

PREFIX = r"(?:\d+\.\d\d\.\d{3}\.\d{3} )?(?:(?P<level>[DIWE]) )?"
SIGNATURE = r"llama_model_load|llama_context|llama_kv_cache|llama_init|\b(srv|slot) +[\w()]+: |\bggml_|^system_info:"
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
    r"|no API key is set and CORS"
)

RULES = (
    # It stops, or fails requests.
    LogRule(
        r"V cache quantization requires flash_attn|quantized V cache (was requested|requires flash_attn)",
        "a quantised V cache needs flash attention",
        "set flash_attention: true, or keep the cache at f16",
    ),
    warning(
        r"failed to allocate [\d.]+ MiB of pinned memory|[Ff]ailed to allocate pinned memory",
        "host memory could not be pinned, so transfers to the GPU are slower",
        "raise the memlock limit",
        memory=True,
    ),
    LogRule(
        r"cudaMalloc failed|(CUDA|ROCm) error: out of memory|failed to allocate|unable to allocate"
        r"|ErrorOutOfDeviceMemory|std::bad_alloc|[Ii]nsufficient [Mm]emory",
        "the device ran out of memory",
        "lower max_context, max_sequences, micro_batch_tokens or gpu_layers, or quantise the KV cache",
        memory=True,
    ),
    LogRule(
        r"error: invalid argument|error while handling argument",
        "this build refused its command line",
        "check args against the build's --help",
    ),
    LogRule(
        r"unknown model architecture|unknown pre-tokenizer", "this build does not know the model", "use a newer build"
    ),
    LogRule(
        r"not within the file bounds|invalid magic|failed to read tensor",
        "the model file is cut short or damaged",
        "fetch it again",
    ),
    LogRule(r"failed to open GGUF file", "a model file is missing or unreadable", "check its path and any mounts"),
    LogRule(r"couldn't bind HTTP server socket", "something else has the port", "free it, or start the engine again"),
    LogRule(
        r"error while loading shared libraries",
        "a library that the build needs is missing",
        "install it, or set LD_LIBRARY_PATH in env",
    ),
    LogRule(
        r"no kernel image is available|Illegal instruction",
        "this build was compiled for other hardware",
        "use a build for this GPU and CPU",
    ),
    LogRule(
        r"Context size has been exceeded",
        "requests that ran together filled the KV cache, which the slots share, and failed",
        "set max_sequences, so that each slot has max_context to itself",
    ),
    # It runs, but not as asked.
    warning(
        r"failed to find free space in the KV cache",
        "the KV cache was full, so a batch was cut down",
        "set max_sequences, so that each slot has max_context to itself",
        memory=True,
    ),
    warning(
        r"exceeds the training context of the model",
        "each request's context was capped at the model's, though memory was taken for all that was asked",
        "lower max_context to the model's",
    ),
    warning(
        r"--kv-unified-per-slot .* cap has no effect",
        "a slot's share of the cache is smaller than its cap, so requests get less context than the cap",
        "raise --ctx-size, or leave it out",
    ),
    warning(
        r"possible training context overflow",
        "the context is longer than the model was trained for",
        "lower max_context, or configure RoPE scaling and test at depth",
    ),
    warning(
        r"context size reduced from",
        "the engine shortened the context to fit in memory",
        "set max_context, or quantise the KV cache",
    ),
    warning(
        CROWDED,
        "the GPU was too small for these settings, so the engine chose which weights to put on it",
        "lower max_context or max_sequences, or quantise the KV cache; gpu_layers: all makes this an error",
    ),
    info(
        r"failed to fit params",
        "the engine thought that this would not fit in free memory, and left the settings alone",
        "test a request of the full context",
    ),
    warning(r"offloaded 0/\d+ layers to GPU", "no layer is on the GPU", "set gpu_layers"),
    warning(
        r"no usable GPU found|failed to initialize (CUDA|ROCm)",
        "no GPU backend loaded, so the model runs on the CPU",
        "check `llama-server --list-devices`, the driver, and that this is a GPU build",
    ),
    warning(
        r"Flash Attention (was auto|not supported), set to disabled|flash_attn .* forcing off",
        "flash attention was turned off for this model or device",
        "give K and V one type that the backend supports, or set flash_attention: false",
    ),
    warning(
        r"no FlashAttention vector kernel compiled",
        "this build has no GPU kernel for that KV cache type, so it converts the cache at every step",
        "use f16, q8_0 or q4_0, or a build with that kernel",
    ),
    info(
        r"tensor overrides to CPU are used with mmap",
        "weights that stay on the CPU are read through a file mapping, which may be slower",
        "try the flag that the line names, in args",
    ),
    warning(
        r"forcing full prompt re-processing",
        "a sliding-window or recurrent cache could not rewind, so the whole prompt was prefilled again",
        "keep prompts append-only, or add --swa-full or more context checkpoints",
    ),
    warning(
        r"slot context shift|input truncated",
        "part of a conversation was dropped to make it fit",
        "raise max_context, and turn context shift off",
    ),
    warning(
        r"exceeds the available context size|input .*is too large to process",
        "a request was too long and was refused",
        "raise max_context or micro_batch_tokens, or shorten the request",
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
        "remove it; an exact prefix is still cached",
    ),
    warning(
        r"GENERATION QUALITY WILL BE DEGRADED|missing pre-tokenizer type",
        "the GGUF does not name its pre-tokenizer, so text may be split wrongly",
        "fetch or convert the model again",
    ),
    warning(
        r"falling back to chatml|failed to parse .*chat template|chat template parsing error",
        "the model's chat template could not be used",
        "set chat_template_file",
    ),
    warning(
        r"Bad metadata override type", "an --override-kv was ignored", "give the value the type that the line names"
    ),
    warning(r"failed to mlock", "--mlock had no effect, so weights can be paged out", "raise the memlock limit"),
    info(
        r"n_slots = .*kv_unified = '?true",
        "every slot offers the full context, but they share one",
        "set max_sequences if long requests can overlap",
    ),
)
