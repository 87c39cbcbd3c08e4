"""Running out of memory. What helps depends on which memory, and on the stage at which it ran out."""

from functools import partial

from lanewright.engines.base import LogRule

_full = partial(LogRule, memory=True)

LESS_HOST_MEMORY = "raise the host's or the container's memory, or use a smaller quant; {less_host_memory}"

_TOO_LARGE_A_BUFFER = LogRule(
    r"exceeds device (memory allocation|buffer size) limit",
    "one buffer is larger than the Vulkan driver allows, whatever memory is free",
    "lower {batch} or {context}; or {flash_on}, which needs a smaller buffer",
)
# Told by a traceback's frames, or by the lines in which llama.cpp's callers report the failure.
_STAGES = (
    _full(
        r"capture_model|capture_one_batch|graph_runner\.py|Capture cuda graph",
        "the device ran out of memory while CUDA graphs were captured",
        "lower {share}, since graphs take what it leaves; or lower {graphs}; or {eager}",
    ),
    _full(
        r"(?i:for (the )?(kv|rs|self-attention) cache)|initialize_kv_cache\b|_allocate_kv_cache|memory_pool\.py",
        "the device ran out of memory for the KV cache",
        "{smaller_pool}; {free_device}",
    ),
    _full(
        r"clip_init|clip_model_load|mtmd_\w+:|CLIP model",
        "the device ran out of memory for the projector",
        "{projector_on_cpu}; or lower {context}, to leave it room",
    ),
    _full(
        r"warming up \w+ with|_dummy_sampler_run",
        "the device ran out of memory as it warmed up with a full batch of requests",
        "lower {sequences}; or lower {share}",
    ),
    _full(
        r"profile_run|determine_available_memory|compute (\w+ )?buffers?|(graph|gallocr)_reserve",
        "the device ran out of memory for the working buffers of one batch, after the weights had loaded",
        "lower {batch} or {context}; {fewer_layers}; or {split}",
    ),
    _full(
        r"create_weights|load_weights|initialize_model|model_loader/|error loading model|unable to allocate \w+ buffer"
        r"|Failed to load model",
        "the device ran out of memory for the model's weights",
        "use a smaller quant; {fewer_layers}; or {split}; {free_device}",
    ),
    _full(
        r"execute_model|run_batch|forward_batch|pool_vmm|cuMemCreate",
        "the device ran out of memory while it worked on requests",
        "lower {share}, which leaves more for a batch; {fewer_layers}; or lower {batch} or {context}",
    ),
)

RULES = (
    _full(
        r"Killed signal terminated program|FAILED: \[code=137\]",
        "the host ran out of memory while kernels were compiled",
        "set MAX_JOBS=2 for the first start, or install the prebuilt kernels (flashinfer-jit-cache)",
    ),
    _full(
        r"bad_alloc|DefaultCPUAllocator: (can't|not enough)|^MemoryError|(allocate|alloc_buffer:) CPU\w* buffer"
        r"|ggml_aligned_malloc: insufficient|cpu_buffer_type_alloc_buffer: failed|requires more system memory"
        r"|too large for system memory|model request too large for system|ErrorOutOfHostMemory|runtime: out of memory"
        r"|(Error|failed|mmap)\b.{0,300}(Cannot|cannot) allocate memory|node running low on memory|paging file is too",
        "the host ran out of memory",
        f"{LESS_HOST_MEMORY}; or lower {{context}} or {{sequences}}",
    ),
    _TOO_LARGE_A_BUFFER,
    LogRule(
        r"out of resource: shared memory",
        "a Triton kernel needs more on-chip memory than this kind of GPU has",
        "use a newer {build}, or another quant of the model; or choose another {backend}",
    ),
    LogRule(
        r"Failed to allocate memory for batch_\w+|Buffer overflow when allocating memory for",
        "FlashInfer's workspace is too small for this batch",
        "lower {batch} or {sequences}; or choose another {backend}",
    ),
    _full(
        r"OutOfMemoryError|(CUDA|HIP|XPU|MPS backend) out of memory"
        r"|(?i:cuda|hip|rocm) (error|failure).{0,40}out of memory|(cuda|hip)Malloc failed"
        r"|(failed|unable) to allocate (?!memory for prompt cache|graph, reserving)|OutOfDeviceMemory"
        r"|OUT_OF_(DEVICE_MEMORY|RESOURCES)|[Ii]nsufficient [Mm]emory|BLAS_STATUS_ALLOC_FAILED"
        r"|resource allocation failed|Device memory allocation of size \d+ failed|memory layout cannot be allocated"
        r"|can't allocate \d+ Bytes|Not enough memory for command submission",
        "the device ran out of memory",
        "lower {context}, {sequences} or {batch}; or lower {share}; {fewer_layers}; {free_device}",
        variants=(_TOO_LARGE_A_BUFFER, *_STAGES),
    ),
)
