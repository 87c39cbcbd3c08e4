"""What is around the engine: its container or pod, its installation, its compilers and its command line."""

from functools import partial

from lanewright.engines.base import LogRule

_broad = partial(LogRule, broad=True)

# The runtime's own errors, which quote others that would mislead.
CONTAINERS = (
    LogRule(
        r"could not select device driver|unknown or invalid runtime name: nvidia|unresolvable CDI devices"
        r"|nvidia-container-cli: (?!requirement)(?!.*mismatch)|no runtime for \"nvidia\"|failed to discover GPU vendor",
        "the container runtime cannot hand over the GPU",
        "make `nvidia-smi` work on the host, install the NVIDIA Container Toolkit, run `nvidia-ctk runtime configure`, "
        "and restart the runtime",
    ),
    LogRule(
        r"error gathering device information",
        "a device that the container is to be given does not exist on the host",
        "load the GPU's driver, or remove that device from the container",
    ),
    LogRule(
        r"(?i:error while|failed to|unable to|could not) .{0,40}(shared memory|/dev/shm)|space in /dev/shm"
        r"|insufficient shared memory|ncclShmOpen|posix_fallocate failed|/dev/shm.{0,80}No space left",
        "the container has too little shared memory for the engine's workers",
        "use `docker run --ipc=host` or `docker run --shm-size=16g`; in a pod, mount an emptyDir with medium: Memory "
        "at /dev/shm",
    ),
    _broad(
        r"_(PORT|HOST).{0,80}(appears to be a URI|tcp://)|invalid (literal for )?int.{0,30}'tcp://",
        "Kubernetes set a variable for a Service of the engine's name, and the engine took it for its own setting",
        "set enableServiceLinks: false in the pod, or rename the Service",
    ),
    LogRule(
        r"failed (liveness|startup) probe",
        "Kubernetes restarted the container because its probe failed, most often while the model was still loading",
        "give it a startupProbe whose failureThreshold times periodSeconds covers the download and the load",
    ),
    LogRule(
        r"Insufficient (nvidia|amd)\.com/gpu",
        "no node has a GPU free for this pod",
        "check the device plugin; with one GPU, use the Recreate strategy, so that the old pod gives it up first",
    ),
    LogRule(
        r"low on resource: ephemeral-storage|ephemeral local storage usage exceeds|Usage of EmptyDir volume",
        "the pod was evicted for the disk that it used, most often for the downloaded model",
        "keep the model's cache on a persistent volume, or raise the limit",
    ),
    LogRule(
        r"[Ee]xec format error|no matching manifest for",
        "this image or program is for another kind of CPU",
        "use one for this machine's architecture",
    ),
    LogRule(
        r"executable file not found in|status=203/EXEC|(vllm|llama-server|ollama|python3?): (command )?not found",
        "the engine's program is not where the command says, or cannot be run",
        "check the path; an image's entrypoint may already be the engine, so that it takes only arguments",
    ),
)

# Whose libraries disagree, by the symbol that is missing or the file that lacks it.
_MISMATCHES = (
    LogRule(
        r"symbol: (roc|hip|hsa_|amd_|rccl)|lib(hip|roc|amd|hsa)[\w-]*\.so[.\d]*: undefined",
        "ROCm's libraries are of different releases",
        "bring all of ROCm's packages to the release that the engine was built for, or use its image; check "
        "LD_LIBRARY_PATH for stale copies",
    ),
    LogRule(
        r"symbol: (cu[a-zA-Z]*[A-Z]|nccl|_*nv(Jit|rtc))|lib(cu(?!rl\b)|nv)\w*\.so[.\d]*: undefined",
        "the CUDA or NCCL libraries that were loaded are of another release than the build needs",
        "take other copies off LD_LIBRARY_PATH; install the versions that the engine pins, or use its image",
    ),
    LogRule(
        r"(symbol|found): _*(ZN?\d+)?(ggml|gguf|llama|mtmd|common)_",
        "the engine's program and its own libraries (libllama, libggml) are of different builds",
        "remove the older copies, which `ldd` on the program shows, and install one build whole",
    ),
    LogRule(
        r"ImportError|-packages/|(?i:torch|numpy)|operator \w+::|_OpNamespace",
        "a compiled library was built against another version of PyTorch, CUDA or the engine than the one loaded",
        "install the engine afresh in an empty environment, or use its image; check LD_LIBRARY_PATH for stale copies",
    ),
)

RULES = (
    _broad(
        r"(?i:cannot assign requested address)|requested address is not valid",
        "the address to listen on is not one of this machine's",
        "set {host} to 0.0.0.0, or to an address that it has",
    ),
    LogRule(
        r"[Aa]ddress already in use|couldn't bind HTTP server socket|port is already allocated|EADDRINUSE"
        r"|Only one usage of each socket address|socket in a way forbidden",
        "something else has the port, often another copy of the engine",
        "stop what `ss -ltnp` shows there, or change {port}",
    ),
    LogRule(
        r"error: (unrecognized arguments|argument |invalid argument|unknown argument|the following arguments|ambiguous)"
        r"|error while handling (argument|environment variable)|^Error: unknown (flag|command)|invalid tool call parser"
        r"|Reasoning parser .* not found|Unknown attention backend: |Invalid kv_cache_dtype: ",
        "this build refused its command line",
        "choose one of the values that the line lists, if any; check the flags against {help}, since they change "
        "between versions",
    ),
    # Compilers, which Triton and FlashInfer run as the engine starts.
    LogRule(
        r"Failed to find C compiler|No working C\+\+ compiler|Python\.h: No such file|cannot execute .cc1plus"
        r"|(No such file or directory: '|sh: (\d+: )?)\S*(gcc|g\+\+|c\+\+|\bcc|ninja)('|: (command )?not found)"
        r"|Ninja is required",
        "kernels are compiled as the engine starts, and a C compiler, ninja or Python's headers are missing",
        "install gcc, g++, ninja and the Python headers in the image (build-essential, ninja-build, python3-dev)",
    ),
    LogRule(
        r"Could not find nvcc|nvcc'?: (command )?(not found|No such file)|directory: '\S*nvcc'|cannot find -lcu"
        r"|CUDA_HOME (environment variable )?is not set|fatal error: (cu|nv)[\w/]+(\.h\w*)?: No such file",
        "kernels are compiled as the engine starts, and the CUDA toolkit is missing or incomplete",
        "install the toolkit and point CUDA_HOME at it, use the engine's own image, or install the prebuilt kernels "
        "(flashinfer-jit-cache)",
    ),
    LogRule(
        r"Unsupported gpu architecture|is not defined for option 'gpu-name'|Unsupported \.version"
        r"|unsupported GNU version|CUDA compiler and CUDA toolkit headers are incompatible|requires CUDA >= ",
        "the CUDA compiler is too old for this GPU, or does not suit the tools beside it",
        "install a newer CUDA toolkit, and point CUDA_HOME and TRITON_PTXAS_PATH at it",
    ),
    # Its installation
    _broad(
        r"(GLIBC|GLIBCXX|CXXABI)_[\d.]+. not found",
        "this build needs a newer C or C++ library than the system has",
        "use the engine's image, or a build for this system; in a conda environment, update libstdcxx-ng",
    ),
    _broad(
        r"undefined symbol|Symbol not found|operator \w+::\w+ does not exist|_OpNamespace.{0,40}has no attribute"
        r"|compiled with different CUDA|numpy\.dtype size changed|compiled using NumPy 1|0xc0000139",
        "a compiled library was built against another version of a library than the one loaded",
        "install the engine afresh, or use its image; check LD_LIBRARY_PATH for stale copies",
        variants=_MISMATCHES,
    ),
    _broad(
        r"lib(cudart|cublas\w*|nvrtc|cudnn|cusparse\w*|amdhip64|hipblas|rocblas)\.so[.\d]*: cannot open shared object",
        "this build is for another version of CUDA or ROCm than is installed, or its libraries are not on the path",
        "use the build for the version that you have; or install the one that the line names, and set LD_LIBRARY_PATH",
    ),
    _broad(
        r"failed to map segment from shared object",
        "a library is in a folder that is mounted noexec",
        "point TMPDIR and the engine's caches at a folder where programs may run",
    ),
    _broad(
        r"cannot open shared object file|error while loading shared libraries|Library not loaded|0xc0000135",
        "a library that the build needs is missing",
        "install the one that the line names, or put its folder in LD_LIBRARY_PATH",
    ),
    _broad(
        r"No module named '?(vllm\._\w*C|sgl_kernel)",
        "the engine's compiled part is missing: a source folder hides the installed package, or the install failed",
        "start it from another folder, or install it again for this platform",
    ),
    _broad(
        r"No module named|PackageNotFoundError|ImportError: .{0,200}([Pp]lease install|pip install|requires the)",
        "a Python package that this model or setting needs is not installed",
        "install the one that the line names, in the environment that runs the engine",
    ),
    _broad(
        r"cannot import name|is already used by a Transformers config|module '[\w.]+' has no attribute"
        r"|(Tokenizer|Processor|Config)\w*'? (object )?has no attribute|unexpected keyword argument"
        r"|is installed with version|version .{0,40}does not match .{0,40}version"
        r"|did not match any variant of untagged",
        "the Python packages, most often transformers, are not the versions that this engine and model need",
        "install the versions that the engine pins, in an empty environment; for a new model, use a newer {build}",
    ),
    # The system's refusals
    _broad(
        r"[Nn]o space left on device|[Dd]isk quota exceeded|not enough space on the disk",
        "a disk is full: the model cache's, the temporary folder's, or a container's /dev/shm",
        "see which with `df -h`, and free it; or move {model_cache} to a larger one",
    ),
    _broad(
        r"[Pp]ermission denied|[Rr]ead-only file system|Access is denied|getpwuid\(\): uid not found",
        "the engine's user may not use a file or folder, or has no home for its caches",
        "give that user the path in the line; or point HOME and {model_cache} at a volume that it may write",
    ),
    _broad(
        r"[Tt]oo many open files",
        "the engine reached its limit of open files",
        "raise it, with `ulimit -n`, LimitNOFILE in a unit, or `docker run --ulimit nofile=65535`",
    ),
    LogRule(
        r"can't start new thread|pthread_create failed|Thread creation failed|failed to create new OS thread",
        "the engine may not start more threads",
        "raise the container's limit of processes, or update an old Docker; or set OMP_NUM_THREADS to a few",
    ),
    _broad(
        r"connectFullMesh|client socket has (timed out|failed)|waiting for clients"
        r"|Unable to find (address|interface) for|no socket interface found|DistNetworkError|DistStoreError",
        "the engine's processes could not reach each other over the network",
        "name the interface in GLOO_SOCKET_IFNAME and NCCL_SOCKET_IFNAME; check that every node has started, and that "
        "its ports are open; {own_address}",
    ),
)
