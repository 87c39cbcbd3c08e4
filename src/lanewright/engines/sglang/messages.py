"""What SGLang's log lines mean. The first rule that matches a line wins, and these come before the shared ones."""

from lanewright.engines.base import LogRule, warning

# Its own lines name no level.
PREFIX = r"(?:.{0,300}?\[\d{4}-\d\d-\d\d [\d:.]+(?: [A-Z_]+\d+)*\] ?)?(?:(?P<level>INFO|WARNING|ERROR): +)?"
SIGNATURE = (
    r"sglang[./](srt|launch_server)|\bsglang( serve)?:|\bSGLang\b|server_args=|max_total_num_tokens=|sgl_kernel"
    r"|(Prefill|Decode) batch[.,]|fired up and ready|:\d\d(\.\d+)?( [A-Z]+\d+)+\] |mem.fraction.static"
    r"|launch_server\.py|Scheduler hit an|(?i:sigquit (from a|received))|from detokenizer|Capture cuda graph"
    r"|scheduler is dead"
)
BOOTING = r"\bserver_args="
READY = r"The server is fired up and ready to roll"
BUSY = r"(Prefill|Decode) batch[.,]"
IDLE = r'"POST \S+ HTTP/[\d.]+" \d{3}'
LEAVING = r"SIGTERM received|Gracefully exiting|Shutting down"
HARMLESS = r"(Deprecation|Future|User)Warning: (?!CUDA init)|Ignore import error when loading"

WORDS = {
    "context": "--context-length",
    "sequences": "--max-running-requests",
    "batch": "--chunked-prefill-size",
    "share": "--mem-fraction-static",
    "graphs": "--cuda-graph-max-bs-decode (`--cuda-graph-max-bs` in older versions)",
    "build": "version of SGLang",
    "help": "`python -m sglang.launch_server --help`",
    "host": "--host",
    "port": "--port",
    "model_cache": "HF_HOME",
    "tensor_parallel": "--tp-size",
    "backend": "--attention-backend",
    "quantization": "--quantization",
    "dtype": "--dtype",
    "float16": "--dtype float16",
    "lora_rank": "--max-lora-rank",
    "hang_timeout": "--watchdog-timeout",
    "smaller_pool": "lower --mem-fraction-static",
    "split": "spread the model over more GPUs with --tp-size",
    "pipeline": "split it by layers with --pp-size, or by experts with --ep-size",
    "eager": "add --cuda-graph-backend-decode=disabled (`--disable-cuda-graph` in older versions)",
    "no_custom_all_reduce": "add --disable-custom-all-reduce",
    "own_address": "check --dist-init-addr",
    "newer_transformers": "a newer transformers may be enough",
    "trust": "add --trust-remote-code",
    "template": "give --chat-template a template",
    "tools": "add the model's --tool-call-parser",
    "embeddings": "add --is-embedding",
    "name": "give it that name with --served-model-name",
    "debug": "--log-level debug logs more",
}

RULES = (
    # It stops, or fails requests.
    LogRule(
        r"Not enough memory\. Please try to increase|leave no GPU memory for the KV cache|Not enough GPU memory for",
        "the weights take all of the engine's share of the memory, and leave none for the KV cache",
        "raise --mem-fraction-static; or use a smaller quant; or {split}; {free_device}",
        memory=True,
    ),
    LogRule(
        r"memory capacity is unbalanced",
        "one of the GPUs has much less memory free than the others",
        "stop what `nvidia-smi` shows on it, or choose like GPUs with CUDA_VISIBLE_DEVICES",
        memory=True,
    ),
    LogRule(
        r"[Oo]ut of memory\. Try to lower your batch size|Out of memory even after retracting",
        "the KV cache's pool ran out, though the device did not",
        "lower --max-running-requests or --chunked-prefill-size; or raise --mem-fraction-static; or use a newer "
        "{build}",
        memory=True,
    ),
    LogRule(
        r"alloc_req_slots runs out",
        "the scheduler took in more requests than it has slots for, though memory did not run out",
        "use a newer {build}; until then, have clients send fewer at once than --max-running-requests",
    ),
    LogRule(
        r"Can not alloc mamba cache|Not enough space for mamba cache",
        "the pool of recurrent states ran out, though the device did not",
        "raise --max-mamba-cache-size; or lower --max-running-requests",
        memory=True,
    ),
    LogRule(
        r"memory leak detected",
        "the scheduler lost count of its KV cache, which is a bug of this version",
        "use another {build}; until then, turn speculation off, or set --page-size to one, or add "
        "--disable-radix-cache",
    ),
    LogRule(
        r"AssertionError: res=<Response \[(403|50[234])\]>",
        "the server's warm-up request to itself was refused, most often because it went through a proxy",
        "add 127.0.0.1, localhost and the address of --host to NO_PROXY",
    ),
    LogRule(
        r"Not enough host memory available",
        "the host has too little memory for the hierarchical cache",
        "lower --hicache-ratio or --hicache-size",
    ),
    LogRule(
        r"exceeds the maximum allowed length",
        "a request was longer than the KV cache's pool, which can be smaller than the context, and was refused",
        "raise --mem-fraction-static, until max_total_num_tokens covers the context; or shorten the request",
        request=True,
    ),
    LogRule(
        r"KVTransferError|(Prefill|Decode) (transfer|bootstrap|handshake) failed",
        "the KV cache could not be passed from the prefill server to the decode server",
        "read the other server's log, and check the network and --disaggregation-ib-device",
        request=True,
    ),
    # It runs, but not as asked.
    warning(
        r"longer than the KV cache pool size or the max context length",
        "a prompt was cut to fit the KV cache's pool or the context, with no error",
        "raise --mem-fraction-static, until max_total_num_tokens covers the context; remove --allow-auto-truncate",
    ),
    warning(
        r"KV cache pool is full\. Retract|Decode out of memory happened",
        "the KV cache filled, and requests were set aside to be computed again",
        "raise --mem-fraction-static; or lower --max-running-requests; or raise --schedule-conservativeness",
        memory=True,
    ),
)
