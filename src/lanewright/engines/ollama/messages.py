"""What Ollama's log lines mean. The first rule that matches a line wins; llama.cpp's and the shared ones follow."""

from lanewright.engines.base import LogRule, info, warning
from lanewright.engines.faults.gpu import ON_THE_CPU, WHY_ON_THE_CPU

PREFIX = r"(?:.{0,200}?\blevel=(?P<level>[A-Z]+) source=\S+ |\d{4}/\d\d/\d\d [\d:]+ \w+\.go:\d+: )?"
SIGNATURE = (
    r"level=[A-Z]+ source=\w+\.go:\d+|\[GIN\] |\w\.go:\d+: INFO|llama runner|llama-server process has|ollama/ollama/"
    r"|pull(ing| model) manifest|Error: listen tcp|Error: mkdir |\bollama\.service|requires more system memory"
    r"|\.ollama/id_ed25519"
)
BOOTING = r'server config"? env='
READY = r"Listening on \S+ \(version|runner started in|llama-server started in"  # it loads a model when asked for one
ECHO = r'msg="?(chat request|generate request|subprocess)'
LISTINGS = rf'{BOOTING}|msg="?starting (runner|llama.server)'

HARMLESS = (
    r"user overrode visible devices|if GPUs are not correctly|msg=.key (with type )?not found|double registration"
    r"|ollama recommends running|VRAM usage didn't recover|model.recommendations|cannot decode batches with this"
    r"|embeddings required but some input|context canceled|MLX (dynamic library )?not available|check for update"
)

WORDS = {
    "context": "num_ctx (OLLAMA_CONTEXT_LENGTH)",
    "sequences": "OLLAMA_NUM_PARALLEL",
    "batch": "num_batch",
    "build": "version of Ollama",
    "help": "`ollama serve --help`",
    "host": "OLLAMA_HOST",
    "port": "OLLAMA_HOST",
    "model_cache": "OLLAMA_MODELS",
    "tensor_parallel": "main_gpu",
    "smaller_pool": "lower num_ctx (OLLAMA_CONTEXT_LENGTH) or OLLAMA_NUM_PARALLEL; or set OLLAMA_KV_CACHE_TYPE=q8_0",
    "fewer_layers": "or lower num_gpu, or raise OLLAMA_GPU_OVERHEAD so that fewer layers are put on the GPU",
    "split": "use every GPU with OLLAMA_SCHED_SPREAD=1",
    "less_host_memory": "or lower OLLAMA_MAX_LOADED_MODELS",
    "flash_on": "set OLLAMA_FLASH_ATTENTION=1",
    "flash_off": "set OLLAMA_FLASH_ATTENTION=0",
    "vulkan": "set OLLAMA_VULKAN=1",
    "refetch": "remove it and pull it again",
    "template": "give the Modelfile a TEMPLATE",
    "tools": "use a model whose capabilities in `ollama show` include them",
    "no_projector": "use the model from Ollama's own library, or create it without the projector",
    "name": "get it with `ollama pull`",
    "origins": "for a web page, add its origin to OLLAMA_ORIGINS",
    "debug": "OLLAMA_DEBUG=1 logs more",
}

RULES = (
    # A model does not load, or requests fail.
    LogRule(
        r"timed out waiting for (llama runner|llama-server|server)",
        "the model's load made no progress for longer than Ollama allows, most often on a slow or network disk",
        "raise OLLAMA_LOAD_TIMEOUT; or move OLLAMA_MODELS to a faster disk, or set use_mmap to false",
    ),
    LogRule(
        r"client connection closed before (server|llama-server) finished loading",
        "the client gave up while the model was loading, so the load was abandoned",
        "allow the client, and any proxy, more time; or load the model beforehand, and raise OLLAMA_KEEP_ALIVE",
    ),
    LogRule(
        r"aborting \w+ request due to client closing",
        "clients gave up before their replies came, often while they waited in the queue",
        "allow the client, and any proxy, more time; or raise OLLAMA_NUM_PARALLEL",
        request=True,
    ),
    LogRule(
        r"could not find a kv cache slot|Deepseek2 does not support K-shift",
        "a request outgrew the KV cache, which could not make room for it",
        "raise {context}; or lower OLLAMA_NUM_PARALLEL; or have the client cap the reply's length",
    ),
    LogRule(
        r"llama-server binary not found|no suitable llama servers found|unable to start runner",
        "the program that runs the models is missing from this installation, or may not be run",
        "install Ollama again, with its lib/ollama folder",
    ),
    # It runs, but not as asked.
    warning(
        r"failure during GPU discovery|GPU discovery watchdog timed out",
        "the search for GPUs crashed or timed out, so a model may run on the CPU",
        "update the GPU's driver, which on AMD must suit the ROCm that Ollama brings; hide an unsupported integrated "
        "GPU with ROCR_VISIBLE_DEVICES; {debug}",
    ),
    warning(
        r"CUDA GPU is too old|compute capability not in compiled",
        "this build has no kernels for the GPU, so it is not used",
        "use a version of Ollama that supports its compute capability; or {vulkan}",
    ),
    warning(
        r"amdgpu is not supported|amdgpu too old|no rocblas support for gfx|Unable to load (cudart|CUDA management)"
        r'|msg="inference compute".* library=cpu|no compatible GPUs were discovered|no GPU detected',
        ON_THE_CPU,
        "if there is a GPU, check its driver, that a container is given it, and that lib/ollama has its backend; "
        "{debug}",
        variants=WHY_ON_THE_CPU,
    ),
    warning(
        r"msg=system CPU\.(?!.*(CUDA|ROCm)\.0)",
        "a GPU was found, but the model's process loaded no backend for it, and runs on the CPU",
        "install Ollama again, with the GPU's libraries in lib/ollama; some distributions package them apart",
        after=r'"inference compute".* library=(?i:cuda|rocm)',
    ),
    warning(
        r"offloaded (?!0/)(\d+)/(?!\1 )\d+ layers to GPU",
        "the model does not fit on the GPU with this context, so some of its layers run on the CPU, much more slowly",
        "{smaller_pool}; or use a smaller quant; check that num_gpu is not set",
    ),
    warning(
        r"reducing automatic context",
        "the model did not fit with the default context, so it was loaded with a shorter one",
        "set {context} to what fits",
    ),
    warning(
        r"OLLAMA_FLASH_ATTENTION must be enabled|quantized kv cache requested but flash attention disabled",
        "the KV cache's type is ignored, since flash attention is off",
        "{flash_on}",
    ),
    warning(
        r"flash attention enabled but not supported|kv cache type not supported",
        "this GPU or model does not support that flash attention or KV cache type, so it is ignored",
        "expect the memory of an f16 cache; or use a newer {build}",
    ),
    warning(
        r"requested context size too large for model",
        "the context is capped at the model's own",
        "lower {context} to the model's",
    ),
    warning(
        r"does not currently support parallel requests|doesn't support parallel requests",
        "this architecture is served one request at a time",
        "expect requests to queue, whatever OLLAMA_NUM_PARALLEL says",
    ),
    warning(
        r"truncating input (prompt|messages)",
        "a prompt was cut to fit the context, with no error",
        "raise {context}, on the server or in the Modelfile, since a request to /v1 cannot",
    ),
    warning(
        r"invalid environment variable, using default|invalid option provided",
        "a variable or option has a name or value that Ollama cannot read, so it is ignored",
        "correct the one that the line names",
    ),
    info(
        r"unsupported Radeon iGPU|dropping integrated GPU",
        "an integrated GPU is not used",
        "to use it, {vulkan}",
    ),
)
