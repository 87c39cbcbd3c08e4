"""GPUs and their drivers: NVIDIA, AMD, Vulkan, Intel and Apple."""

from lanewright.engines.base import LogRule, warning

_GIVE_THE_GPU = "`docker run --gpus all`, or for AMD `docker run --device /dev/kfd --device /dev/dri`"

# Why a GPU cannot be used. vLLM and SGLang then stop, and llama.cpp and Ollama go on with the CPU.
_UNUSABLE = (
    LogRule(
        r"(Error|failure:) 80[34]\b|unsupported display driver|forward compatibility was attempted"
        r"|[Dd]river/library version mismatch",
        "the CUDA library that was loaded is not the host driver's own: an image's compatibility library hides it, or "
        "the driver was updated with no reboot",
        "put the driver's folder, such as /usr/lib/x86_64-linux-gnu, first in LD_LIBRARY_PATH, or use an image that "
        "does not load /usr/local/cuda/compat; reboot if `nvidia-smi` fails on the host too",
    ),
    LogRule(
        r"driver .{0,40}too old|driver version is insufficient|unsupported toolchain|UnsupportedPtxVersion"
        r"|unsatisfied condition: cuda>=|init failure: 35\b|requires a newer driver|NVIDIA Driver Release .* or later",
        "the GPU's driver is older than the CUDA version that this build was made with",
        "update the host's driver, or use a build for the CUDA version that `nvidia-smi` shows",
    ),
    LogRule(
        r"(Error|failure:) 802\b|system not yet initialized",
        "the GPUs are joined by NVSwitch, and its fabric manager is not running",
        "start nvidia-fabricmanager on the host, in the driver's own version",
    ),
    LogRule(
        r"initialize NVML: Unknown|NVMLError_Unknown|CUDA unknown error|initialize CUDA: (unknown|initialization) error"
        r"|init failure: (3|999)\b|CUDA driver initialization failed",
        "the NVIDIA driver did not answer, as happens after a suspend, or in a container after systemd reloads",
        "restart the container; on the host, reload the nvidia_uvm module or reboot",
    ),
    LogRule(
        r"busy or unavailable|init failure: 46\b",
        "the GPU is held by another process, or is in exclusive mode",
        "see what `nvidia-smi` lists, and its compute mode",
    ),
    LogRule(
        r"/dev/(kfd|dri)\S*.{0,30}([Pp]ermission denied|not permitted)|kfd driver not loaded|No devices found$"
        r"|permission problems block access|permissions not set up properly|no ROCm-capable device|No HIP GPUs",
        "the engine cannot open the AMD GPU: /dev/kfd is missing, or this user may not use it",
        "add the user to the render and video groups; give a container `docker run --device /dev/kfd --device /dev/dri "
        "--group-add GID`, with the group that owns them on the host",
    ),
    LogRule(
        r"(Cannot read|Could not load) .{0,300}TensileLibrary|initialize Tensile|hipErrorNoBinaryForGpu|INVALID_ISA"
        r"|amdgpu is not supported|amdgpu too old|no rocblas support for gfx"
        r"|(HIP|ROCm) error: ([Ii]nvalid device function|no kernel image|device kernel image)",
        "this ROCm build has no kernels for the AMD GPU that it found, which may be the integrated one",
        "use a build for this GPU's gfx target, or set HSA_OVERRIDE_GFX_VERSION to the nearest that it has; hide an "
        "integrated GPU with ROCR_VISIBLE_DEVICES; or {vulkan}",
    ),
    LogRule(
        r"ErrorIncompatibleDriver|ErrorInitializationFailed|Error(Extension|Feature)NotPresent|Vulkan 1\.\d required"
        r"|does not support 16-bit storage",
        "there is no Vulkan driver for this GPU, or it lacks what the engine needs",
        "install or update the driver until `vulkaninfo` lists the GPU; give a container /dev/dri, or for NVIDIA "
        "NVIDIA_DRIVER_CAPABILITIES=all; choose the GPU with GGML_VK_VISIBLE_DEVICES",
    ),
    LogRule(
        r"Failed to infer device type|No CUDA GPUs are available|Found no NVIDIA driver|no CUDA-capable device"
        r"|lib(cuda|nvidia-ml)\.so[.1]*(: cannot open| cannot found)|NVMLError_(LibraryNotFound|DriverNotLoaded)"
        r"|No accelerator \(|Device string must not be empty|Torch not compiled with CUDA|No device of requested type"
        r"|init failure: 100\b",
        "the engine found no GPU that it can use, or not the driver's library",
        f"check that the driver works on the host, and that this build is for that kind of GPU; give a container "
        f"{_GIVE_THE_GPU}, and a pod nvidia.com/gpu",
    ),
)
ON_THE_CPU = "no GPU backend loaded, so the model runs on the CPU"
WHY_ON_THE_CPU = tuple(warning(why.pattern, f"{ON_THE_CPU}: {why.cause}", why.remedy) for why in _UNUSABLE)

RULES = (
    *_UNUSABLE,
    LogRule(
        r"no kernel image is available|invalid device function|not compatible with the current PyTorch"
        r"|device kernel image is invalid|has no device code compatible|named symbol not found"
        r"|No supported CUDA architectures found|No compiled \w+ .{0,40}capability",
        "this build has no kernels for this GPU, which is newer or older than those it was compiled for",
        "use a build for this GPU's compute capability",
    ),
    LogRule(
        r"Illegal instruction(?! was)|SIGILL|signal: illegal instruction|0xc000001d|status=4/ILL"
        r"|(code|status):? (132|-4)\b",
        "this build uses CPU instructions, such as AVX2 or AVX-512, that this machine lacks",
        "use a build made for this CPU; in a virtual machine, pass the host's CPU type through",
    ),
    LogRule(
        r"Bfloat16 is only supported|'\.?bf16' requires \.target",
        "this GPU is too old for bfloat16",
        "use {float16}, and check real replies, since some models overflow in it",
    ),
    LogRule(
        r"type fp8e4nv not supported in this architecture|fp8e4nv data type is not supported",
        "this GPU has no fp8 e4m3 instructions, and the chosen kernel needs them",
        "use weights and a KV cache that are not fp8; or choose FlashInfer as {backend}",
    ),
    LogRule(
        r"Min(imum)? capability: \d|quantization is currently not supported in|_scaled_mm is only supported"
        r"|(Error|Exception)\b.{0,200}requires? .{0,40}(compute capability|[Ss][Mm]_?\d\d)",
        "this GPU lacks the instructions for the model's quantisation, or for a kernel that it needs",
        "use a quant that this GPU supports, such as AWQ or GPTQ on older ones, or a newer GPU",
    ),
    LogRule(
        r"FlashAttention only supports|only supports? (Ampere|sm75)|Selected backend .* is not valid"
        r"|head.?(size|dim) \S+ (is )?not supported|No valid attention backend found|[Ss]inks are only supported"
        r"|FlashAttention v3 Backend|flash attention build does not support|No operator found for `memory_efficient",
        "the attention backend does not support this model, GPU or cache type",
        "choose another {backend}, such as Triton's; or change what the line objects to",
    ),
    LogRule(
        r"invalid device ordinal|World size .{0,20}larger than|number of required [GX]PUs exceeds"
        r"|Duplicate GPU detected|local rank \d+ is out of bounds|No available node types can fulfill"
        r"|invalid value for main_gpu",
        "the settings ask for more GPUs than the engine can see",
        "check CUDA_VISIBLE_DEVICES, and the GPUs that the container is given; or lower {tensor_parallel}",
    ),
    LogRule(
        r"uncorrectable (ECC|NVLink)|fallen off the bus|GPU is lost",
        "the GPU reports a hardware fault",
        "look for an Xid in `dmesg`, reboot, and check the card's power and cooling",
    ),
    LogRule(
        r"DeviceLost|DEVICE_LOST|context is lost|GPU Hang|ring \S+ timeout|launch timed out|ErrorTimeout\)"
        r"|ImpactingInteractivity",
        "the driver reset the GPU, most often because one job ran longer than its watchdog allows",
        "lower {batch}, so that each job is shorter; or allow more time, with amdgpu.lockup_timeout on Linux or "
        "TdrDelay on Windows; `dmesg` shows the reset",
    ),
    LogRule(
        r"pipeline creation failed|createComputePipeline|failed to (compile|create) (pipeline|library)",
        "the GPU's driver could not compile one of the engine's shaders",
        "update the driver or the system, or use another {build}; or {flash_off}",
    ),
    LogRule(
        r"cannot run the operation|unsupported op\b|op not (supported|implemented)|fattn[\w.-]*:\d+: fatal error",
        "the GPU's backend has no kernel for an operation that this model or KV cache type needs",
        "keep the KV cache at f16; or {flash_off}; or use a newer {build}",
    ),
    LogRule(
        r"peer access is not supported|Cuda error .{0,80}custom_all_reduce\S+ '(?!an illegal)|peer mapping resources",
        "the GPUs cannot reach each other's memory directly",
        "set NCCL_P2P_DISABLE=1; {no_custom_all_reduce}",
    ),
    LogRule(
        r"illegal memory access|misaligned address|unspecified launch failure|illegal instruction was encountered"
        r"|Memory access fault by GPU|device-side assert triggered|BLAS_STATUS_(EXECUTION_FAILED|INTERNAL_ERROR)"
        r"|APERTURE_VIOLATION"
        r"|(?:CUDA|HIP|ROCm) error: (invalid (configuration )?argument|an internal operation failed)",
        "a GPU kernel crashed, which is most often a bug of this build with this model and GPU",
        "use another {build}; to narrow it down, turn speculation off; or {eager}; or {flash_off}; or lower {batch}",
    ),
    LogRule(
        r"when stream is capturing|previous error during capture|during CUDA graph capture",
        "something in this model or kernel cannot be captured in a CUDA graph",
        "{eager}; or use a newer {build}",
    ),
    LogRule(
        r"Cannot re-initialize CUDA in forked|before the current process has finished its bootstrapping|An attempt has"
        r" been made to start a new process",
        "the engine's workers could not start from the Python script that launched them",
        "guard the script with `if __name__ == '__main__':`, and touch no GPU before the engine does; {spawn}",
    ),
    LogRule(
        r"probability tensor contains|logits sum to NaN|NaN in the logits|unsupported value: NaN|Assertion `!isnan",
        "the model computed NaN, from an overflow, a bad quant or a faulty kernel",
        "use another quant or data type; or {flash_off}; or use another {build}",
    ),
)
