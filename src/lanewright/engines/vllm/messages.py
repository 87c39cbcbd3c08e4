"""What vLLM's log lines mean. The first rule that matches a line wins, and these come before the shared ones."""

from lanewright.engines.base import LogRule, info, warning

PREFIX = (
    r"(?:.{0,300}?(?=\([\w =-]{1,40} pid=\d|(?:INFO|WARNING|ERROR) \d\d-\d\d ))?"  # such as a progress bar
    r"(?:\([\w =-]+ pid=\d+[^)]*\) *)*(?:\[rank\d+\]: ?)?"
    r"(?:(?P<level>DEBUG|INFO|WARNING|ERROR|CRITICAL)(?:: +| (?:\d\d-\d\d [\d:.]+ )?\[?[\w./-]+:\d+\] ?))?"
)
SIGNATURE = (
    r"\bvllm[./:]|\bvLLM\b|EngineCore|APIServer pid|(INFO|WARNING|ERROR) \d\d-\d\d [\d:]+ \[?\w+\.py:\d+\]|\bVLLM_[A-Z]"
    r"|max_model_len|api_server\.py|Worker\w* pid="
)
BOOTING = r"non-default args:|vLLM API server version"
READY = r"Application startup complete"
BUSY = r"Running: [1-9]\d* reqs"
IDLE = r'Running: 0 reqs|"POST \S+ HTTP/[\d.]+" \d{3}'
LEAVING = r"Shutting down|Application shutdown complete"

HARMLESS = (
    r"Found ulimit of|Enforce eager set|Inductor compilation was disabled|using the V1 model runner instead"
    r"|[Tt]riton is (not )?installed|is not found in LD_PRELOAD|OMP_NUM_THREADS|NUM_OF_RESERVED_CPU|\[shutdown\]"
    r"|(Deprecation|Future|User)Warning: (?!CUDA init)|NUMA binding|destroy_process_group|FlashInfer is not available"
    r"|SymmMemCommunicator|Reducing Torch parallelism|`spawn` multiprocessing|Using a slow image processor"
    r"|Async scheduling not supported with|GDN mamba backend 'none'"
    r"|variable detected: VLLM_(BUILD|IMAGE)_|present in the request but ignored"
    r"|is deprecated and replaced with mtp|Failed to create oneDNN linear|The global random seed is set to"
    r"|Cannot use FA version|Dumping (input data|scheduler)"
)

WORDS = {
    "context": "--max-model-len",
    "sequences": "--max-num-seqs",
    "batch": "--max-num-batched-tokens",
    "share": "--gpu-memory-utilization",
    "graphs": "--max-num-seqs",
    "build": "version of vLLM",
    "help": "`vllm serve --help=all`",
    "host": "--host",
    "port": "--port",
    "model_cache": "HF_HOME",
    "tensor_parallel": "--tensor-parallel-size",
    "backend": "--attention-backend",
    "quantization": "--quantization",
    "dtype": "--dtype",
    "float16": "--dtype float16",
    "lora_rank": "--max-lora-rank",
    "images": "--limit-mm-per-prompt",
    "hang_timeout": "VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS",
    "smaller_pool": "lower --gpu-memory-utilization, or --kv-cache-memory-bytes if it is set",
    "split": "spread the model over more GPUs with --tensor-parallel-size",
    "pipeline": "split it by layers with --pipeline-parallel-size",
    "eager": "add --enforce-eager",
    "no_custom_all_reduce": "add --disable-custom-all-reduce",
    "own_address": "set VLLM_HOST_IP on each",
    "spawn": "or set VLLM_WORKER_MULTIPROC_METHOD=spawn",
    "newer_transformers": "a newer transformers may be enough",
    "trust": "add --trust-remote-code",
    "template": "give --chat-template a template",
    "tools": "add --enable-auto-tool-choice, and the model's --tool-call-parser",
    "embeddings": "start it with --runner pooling",
    "name": "add that name to --served-model-name",
    "debug": "VLLM_LOGGING_LEVEL=DEBUG logs more",
}

RULES = (
    # It stops, or fails requests.
    LogRule(
        r"requires at least one cacheable group",
        "prefix caching is on for a model that keeps no KV cache, such as an embedding model",
        "add --disable-prefix-caching (`--no-enable-prefix-caching` in older versions)",
    ),
    LogRule(
        r"no mamba layers in the model",
        "a mamba cache mode was set on a model without state-space layers",
        "leave out the mamba cache mode",
    ),
    LogRule(
        r"Sleep mode is not supported on current platform",
        "this device has no sleep mode",
        "remove --enable-sleep-mode",
    ),
    LogRule(
        r"KV cache is needed, which is larger than|Cannot auto-fit max_model_len"
        r"|larger than the maximum number of tokens that can be stored in KV cache",
        "the KV cache cannot hold one request of the full context",
        "lower --max-model-len to the length that the line gives; or raise --gpu-memory-utilization; or set "
        "--kv-cache-dtype fp8",
        memory=True,
    ),
    LogRule(
        r"No available memory for the cache blocks",
        "the weights and one batch take all the memory that the engine may use, and leave none for the KV cache",
        "raise --gpu-memory-utilization; or lower --max-num-batched-tokens and --max-num-seqs; or use a smaller quant; "
        "or {split}",
        memory=True,
    ),
    LogRule(
        r"Error in memory profiling",
        "another process took or freed GPU memory while the engine was measuring it",
        "start engines that share a GPU one after the other, or fix the cache's size with --kv-cache-memory-bytes",
    ),
    LogRule(
        r"max_num_batched_tokens \(\d+\) (is smaller than|must be greater)|is larger than max_num_batched_tokens"
        r"|must be <= max_num_batched_tokens",
        "one step's batch is too small for something that must fit in it whole",
        "raise --max-num-batched-tokens to the other number in the line",
    ),
    LogRule(
        r"UVA is not available|Pinned memory is not (available|supported)",
        "the engine needs pinned host memory, which this platform, most often WSL, does not give it",
        "turn off what offloads to the host, use another version of vLLM, or run it on Linux itself",
        broad=True,
    ),
    LogRule(
        r"Free memory on device .* is less than|Available memory on node .* is less than",
        "less memory is free than the engine was told to take",
        "lower --gpu-memory-utilization, which is a share of the total; or stop what else uses the device",
        memory=True,
    ),
    LogRule(
        r"exceeds available Mamba cache blocks",
        "each sequence needs a block of recurrent state, and there are too few",
        "lower --max-num-seqs to the number that the line gives",
    ),
    LogRule(
        r"No valid cudagraph sizes after rounding",
        "no graph capture size holds a draft and its token",
        "add a multiple of the speculative tokens + 1 to --cudagraph-capture-sizes",
    ),
    LogRule(
        r"Assertion `index out of bounds: 0 <= .* < \d+` failed",
        "a position ran past the end of a table, most often the RoPE table when scaling was not applied",
        "check the spelling of the RoPE override, and unset VLLM_ALLOW_LONG_MAX_MODEL_LEN",
    ),
    LogRule(
        r"Sampled token IDs exceed the max model length",
        "the server admitted a request longer than the engine's real limit",
        "set --max-model-len to the limit that the line gives",
    ),
    LogRule(
        r"Timed out waiting for engine core processes to start|VLLM_ENGINE_READY_TIMEOUT_S\)\. To increase",
        "the engine took longer to download, load and compile the model than its own limit, 600 s by default",
        "download the model first, or raise VLLM_ENGINE_READY_TIMEOUT_S, and a lane's twin.boot_timeout with it",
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
        "add --enable-prefix-caching",
    ),
    warning(
        r"(?i)sampling parameters have been overridden by",
        "the model's generation_config.json fills in every sampling setting that a request leaves out",
        "add --generation-config vllm, or send every setting",
    ),
    warning(
        r"Auto-fit max_model_len: reduced(?!.*the final length is set after)|auto reduced max_model_len",
        "the context was shortened to fit in memory, and some versions still admit longer requests",
        "set --max-model-len to the fitted value",
    ),
    warning(
        r"Disabling the extensible KV cache",
        "the cache is sized from an estimate, with a default share of 0.92, and not from the memory that is left",
        "set --gpu-memory-utilization or --kv-cache-memory-bytes; the line gives the reason",
    ),
    warning(
        r"Overriding max_num_active_seqs from",
        "the drafts of that many requests do not fit in one step, so fewer run at once",
        "raise --max-num-batched-tokens; or lower --max-num-seqs; or draft fewer tokens",
    ),
    warning(
        r"Level 2 sleep discards draft model weights",
        "a separate draft model is not loaded again at a wake, so its drafts become noise",
        "add --sleep-preserve-parameter-names 'draft.*', or use a level 1 sleep",
    ),
    warning(
        r"Overriding num_gpu_blocks=",
        "the pool's size is forced, and a prompt that outgrows it may wait for ever",
        "remove --num-gpu-blocks-override, or keep --max-model-len within the pool",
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
        "set --attention-backend to one that it supports here",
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
        "canary it against --kv-cache-dtype auto, at depth",
    ),
    warning(
        r"is preempted by",
        "the KV cache filled, and a request was set aside to be computed again",
        "raise --gpu-memory-utilization; or lower --max-num-seqs",
        memory=True,
    ),
    warning(
        r"memory (allocation|mapping) failed with OOM on device",
        "PyTorch's allocator found the GPU full, and freed its cache to try again",
        "if this comes while serving, lower --gpu-memory-utilization or --max-num-batched-tokens",
        memory=True,
    ),
    info(
        r"No available shared memory broadcast block",
        "the engine waited a minute for a worker, which is compiling kernels or has hung",
        "at a first start, wait; otherwise, with several GPUs, set NCCL_P2P_DISABLE=1; {no_custom_all_reduce}",
    ),
    warning(
        r"Error in extracting tool call|Error trying to handle streaming tool call",
        "a tool call could not be parsed, so the client got it as text or not at all",
        "check that --tool-call-parser and the chat template are this model's, and that the reply was not cut off",
    ),
    warning(
        r"aborting in-flight requests count=[1-9]",
        "the shutdown cut off requests that were running",
        "give them time to finish with --shutdown-timeout",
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
        "remove --gpu-memory-utilization, unless something else uses the GPU",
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
        "canary it against --kv-cache-dtype auto, at depth",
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
