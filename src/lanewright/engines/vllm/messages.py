"""What vLLM's log lines mean. The first rule that matches a line wins."""

from lanewright.engines.base import LogRule, info, warning

PREFIX = (
    r"(?:\([\w -]+ pid=\d+[^)]*\) ?)*(?:\[rank\d+\]: ?)?"
    r"(?:(?P<level>DEBUG|INFO|WARNING|ERROR|CRITICAL)(?:: +| \d\d-\d\d [\d:.]+ \[?[\w./-]+:\d+\] ?))?"
)
SIGNATURE = r"\bvllm[./:]|\bvLLM\b|EngineCore|APIServer pid|(INFO|WARNING|ERROR) \d\d-\d\d [\d:]+ \[?\w+\.py:\d+\]"
BOOTING = r"non-default args:|vLLM API server version"
READY = r"Application startup complete"
BUSY = r"Running: [1-9]\d* reqs"
IDLE = r'Running: 0 reqs|"POST \S+ HTTP/[\d.]+" \d{3}'
LEAVING = r"Shutting down|Application shutdown complete"

HARMLESS = (
    r"Found ulimit of|Enforce eager set|Inductor compilation was disabled|using the V1 model runner instead"
    r"|[Tt]riton is (not )?installed|is not found in LD_PRELOAD|OMP_NUM_THREADS|NUM_OF_RESERVED_CPU|\[shutdown\]"
    r"|(Deprecation|Future|User)Warning: |NUMA binding|destroy_process_group|FlashInfer is not available"
    r"|SymmMemCommunicator|Reducing Torch parallelism|`spawn` multiprocessing|Using a slow image processor"
    r"|Async scheduling not supported with|GDN mamba backend 'none'"
    r"|variable detected: VLLM_(BUILD|IMAGE)_|present in the request but ignored"
    r"|is deprecated and replaced with mtp"
)

RULES = (
    # It stops, or fails requests.
    LogRule(
        r"requires at least one cacheable group",
        "prefix caching is on for a model that keeps no KV cache, such as an embedding model",
        "set prefix_caching: false",
    ),
    LogRule(
        r"no mamba layers in the model",
        "a mamba cache mode was set on a model without state-space layers",
        "remove mamba_cache_mode",
    ),
    LogRule(
        r"Sleep mode is not supported on current platform", "this device has no sleep mode", "set sleep_mode: false"
    ),
    LogRule(
        r"max_model_len \(\d+\) is greater than the derived max_model_len",
        "the context is longer than the model's",
        "lower max_context, or configure RoPE scaling",
    ),
    LogRule(
        r"KV cache is needed, which is larger than|No available memory for the cache blocks"
        r"|larger than the maximum number of tokens that can be stored in KV cache",
        "the KV cache cannot hold one request of the full context",
        "lower max_context, raise memory_utilization, or use a smaller kv_cache_dtype",
        memory=True,
    ),
    LogRule(
        r"Free memory on device .* is less than desired|Available memory on node .* is less than",
        "less memory is free than the engine was told to take",
        "lower memory_utilization, which is a share of the total, or free the device",
        memory=True,
    ),
    LogRule(
        r"^(?!.*Skipping tactic).*(OutOfMemoryError|(CUDA|HIP) out of memory)",
        "the GPU ran out of memory",
        "lower memory_utilization, kv_cache_bytes or max_batch_tokens",
        memory=True,
    ),
    LogRule(
        r"exceeds available Mamba cache blocks",
        "each sequence needs a block of recurrent state, and there are too few",
        "lower max_sequences to the number that the line gives",
    ),
    LogRule(
        r"No valid cudagraph sizes after rounding",
        "no graph capture size holds a draft and its token",
        "add a multiple of speculative_tokens + 1 to graph_capture_sizes",
    ),
    LogRule(
        r"type fp8e4nv not supported in this architecture",
        "this GPU has no fp8 e4m3 instructions, and the chosen kernel needs them",
        "set attention_backend: FLASHINFER, or kv_cache_dtype: auto",
    ),
    LogRule(
        r"Assertion `index out of bounds: 0 <= .* < \d+` failed",
        "a position ran past the end of a table, most often the RoPE table when scaling was not applied",
        "check the spelling of the RoPE override, and unset VLLM_ALLOW_LONG_MAX_MODEL_LEN",
    ),
    LogRule(
        r"Sampled token IDs exceed the max model length",
        "the server admitted a request longer than the engine's real limit",
        "set max_context to the limit that the line gives",
    ),
    LogRule(
        r"Model architectures .* are not supported|Transformers does not recognize this architecture",
        "this build does not know the model",
        "use a newer vLLM",
    ),
    LogRule(
        r"must be divisible by tensor parallel size",
        "the model's heads cannot be shared among that many GPUs",
        "choose a tensor_parallel that divides them",
    ),
    LogRule(
        r"Selected backend .* is not valid|No valid attention backend found",
        "the attention backend does not support this model, GPU or cache type",
        "remove attention_backend, or change what the line objects to",
    ),
    LogRule(
        r"Failed to infer device type|No CUDA GPUs are available|Found no NVIDIA driver|driver .* is too old",
        "the engine found no GPU that it can use",
        "check the driver, and that the container is given the GPU",
    ),
    LogRule(
        r"GatedRepoError|Cannot access gated repo", "the hub refused the model", "accept its terms, and set HF_TOKEN"
    ),
    LogRule(r"Address already in use", "something else has the port", "free it, or start the engine again"),
    LogRule(
        r"error: (unrecognized arguments|argument )",
        "this build refused its command line",
        "check args against `vllm serve --help=all`",
    ),
    LogRule(
        r"Timed out waiting for engine core processes to start|VLLM_ENGINE_READY_TIMEOUT_S\)\. To increase",
        "the engine took longer to download, load and compile the model than its own limit, 600 s by default",
        "download the model first, or raise VLLM_ENGINE_READY_TIMEOUT_S in env, and twin.boot_timeout with it",
    ),
    LogRule(
        r"Unknown attention backend: |Invalid kv_cache_dtype: ",
        "this build does not know that value",
        "choose one of those that the line lists",
    ),
    LogRule(
        r"No module named '?vllm\.entrypoints\.openai\.api_server",
        "vLLM 0.37 and later start only with `vllm serve`",
        "use that command; in a lane, point build.executable at `vllm`",
    ),
    LogRule(r"No module named '?vllm'?\)?$", "that Python has no vLLM", "use the environment that has it"),
    # It runs, but not as asked.
    warning(
        r"VLLM_ALLOW_LONG_MAX_MODEL_LEN must be used with extreme caution",
        "the context is longer than the model's, and only the check was turned off",
        "configure RoPE scaling, unset VLLM_ALLOW_LONG_MAX_MODEL_LEN, and test at full depth",
    ),
    warning(
        r"Mamba cache mode is set to 'none' when prefix caching is disabled",
        "the mamba cache mode was dropped, because prefix caching is off",
        "set prefix_caching: true",
    ),
    warning(
        r"(?i)sampling parameters have been overridden by",
        "the model's generation_config.json fills in every sampling setting that a request leaves out",
        "add `--generation-config vllm` to args, or send every setting",
    ),
    warning(
        r"Auto-fit max_model_len: reduced(?!.*the final length is set after)|auto reduced max_model_len",
        "the context was shortened to fit in memory, and some versions still admit longer requests",
        "set max_context to the fitted value",
    ),
    warning(
        r"Disabling the extensible KV cache",
        "the cache is sized from an estimate, with a default share of 0.92, and not from the memory that is left",
        "set memory_utilization or kv_cache_bytes; the line gives the reason",
    ),
    warning(
        r"Overriding max_num_active_seqs from",
        "the drafts of that many requests do not fit in one step, so fewer run at once",
        "raise max_batch_tokens, or lower max_sequences or speculative_tokens",
    ),
    warning(
        r"Level 2 sleep discards draft model weights",
        "a separate draft model is not loaded again at a wake, so its drafts become noise",
        "add `--sleep-preserve-parameter-names 'draft.*'`, or use a level 1 sleep",
    ),
    warning(
        r"Overriding num_gpu_blocks=",
        "the pool's size is forced, and a prompt that outgrows it may wait for ever",
        "remove --num-gpu-blocks-override, or keep max_context within the pool",
    ),
    warning(
        r"Falling back to torch\.float16|Casting torch\.bfloat16 to torch\.float16",
        "a bfloat16 model runs in float16, where some overflow and give empty or senseless replies",
        "check real replies, or use --dtype float32",
    ),
    warning(
        r"Disabling prefix caching|disabling prefix caching|nor prefix caching; disabling|Prefix caching is not supp",
        "the engine turned prefix caching off for this model or device",
        "expect a full prefill for every request",
    ),
    warning(
        r"(Overriding|setting) cudagraph.mode|cudagraph_capture_sizes .* is overridden|fallback to eager mode"
        r"|Dropping .* from CUDA graph capture sizes|Cudagraph mode .* Overriding to",
        "the engine changed how it uses CUDA graphs, which can slow decoding",
        "change the backend or feature that the line names",
    ),
    warning(
        r"Cannot use \S+ backend on CPU|Found incompatible backend|precluded higher-priority backend",
        "the engine uses another attention backend than the one asked for or preferred",
        "set attention_backend to one that it supports here",
    ),
    warning(
        r"sleep mode is not supported on CPU", "a sleep was answered with 200 and freed nothing", "stop it instead"
    ),
    warning(
        r"Unknown vLLM environment variable detected: (?!VLLM_(BUILD|IMAGE)_)",
        "this version does not read that variable",
        "check its spelling, or use the flag that replaced it",
    ),
    warning(
        r"Hybrid KV cache manager is disabled|Turning off hybrid kv cache manager",
        "sliding-window layers keep a full cache, so fewer tokens fit",
        "remove the setting that the line names",
    ),
    warning(
        r"Using KV cache scaling factor 1\.0|Using uncalibrated q_scale",
        "the fp8 cache has no calibrated scales, which can cost accuracy",
        "canary it against kv_cache_dtype: auto, at depth",
    ),
    warning(
        r"is preempted by",
        "the KV cache filled, and a request was set aside to be computed again",
        "raise memory_utilization, or lower max_sequences",
        memory=True,
    ),
    warning(
        r"memory (allocation|mapping) failed with OOM on device",
        "PyTorch's allocator found the GPU full, and freed its cache to try again",
        "if this comes while serving, lower memory_utilization, kv_cache_bytes or max_batch_tokens",
        memory=True,
    ),
    warning(
        r"maximum context length is|is longer than the maximum model length|exceeds model's maximum context",
        "a request was too long and was refused",
        "raise max_context, or shorten the request",
    ),
    info(
        r"provide the model as a positional argument",
        "the model was given with --model, which works but is deprecated",
        "give it as the first word after `vllm serve`",
    ),
    info(
        r"cudagraph_capture_sizes and max_cudagraph_capture_size are deprecated",
        "the sizes are used for prefill and decode graphs alike, through a deprecated flag",
        "keep it, or set the two lists that the line names in --compilation-config",
    ),
    info(
        r"gpu_memory_utilization=\S+ caps this instance",
        "the share keeps free memory out of the KV cache, though this build needs no headroom for itself",
        "remove memory_utilization, unless something else uses the GPU",
    ),
    info(
        r"Development endpoints are enabled",
        "routes that can run code in the engine are open",
        "unset VLLM_SERVER_DEV_MODE in production",
    ),
    info(
        r"Setting attention block size to \d+ tokens",
        "only whole blocks are cached, so a shared prefix shorter than this never hits",
        "make shared prefixes longer than a block",
    ),
    info(
        r"Using (fp8|int[48]|nvfp4)\w* data type to store kv cache",
        "the KV cache is quantised, and no log shows what that costs",
        "canary it against kv_cache_dtype: auto, at depth",
    ),
    info(
        r"does not have native support for FP[48]",
        "this GPU computes that format through a slower, weight-only kernel",
        "expect the memory saving without the speed",
    ),
    info(
        r"Custom allreduce is disabled",
        "the GPUs exchange data through NCCL, which is somewhat slower",
        "this is usual without NVLink or peer access",
    ),
    info(
        r"won't work with speculative decoding",
        "min_p and logit_bias are ignored while speculation is on",
        "turn speculation off if clients rely on them",
    ),
)
