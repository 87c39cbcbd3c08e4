"""How an engine ended, as it, the shell, the kernel, systemd or Docker tell it, whichever engine it is."""

from lanewright.engines.base import LogRule, info, warning
from lanewright.engines.faults.memory import LESS_HOST_MEMORY

OUT_OF_MEMORY = LogRule(
    r"oom-kill(?!-disable)|OOMKilled(?!\W+false)|killed by the OOM killer|[Oo]ut of memory: Killed process",
    "it was killed from outside, by the kernel, because its host or container ran out of memory",
    LESS_HOST_MEMORY,
    memory=True,
)
NO_DOCKER = LogRule(
    r"(?i)(cannot|failed to|trying to) connect to the docker (daemon|API)|cannot connect to podman",
    "Docker is not running, or this user may not use it",
    "make `docker ps` work; or, to run the engine without it, remove the lane's `build:` and give `model:` as it is "
    "named on this machine",
)
RULES = (OUT_OF_MEMORY, NO_DOCKER)

# SGLang ends itself in this way after any error, and so does a supervisor that is tired of waiting.
KILLED = LogRule(
    r"^Killed$|: +\d+ Killed\b|\] +\d+ killed |(?i:exit(ed with)? code:? +137)|status=9/KILL",
    "it was killed from outside, which most often means that the host ran out of memory",
    f"look for the kill in `dmesg`; if it is there, {LESS_HOST_MEMORY}",
    memory=True,
)
CRASHED = LogRule(
    r"(?i:segmentation (fault|violation))|SIGSEGV|status=11/SEGV|(code|status)[:=]? *(139|-11)\b|0xc0000005"
    r"|Segfault encountered",
    "the engine crashed with a segmentation fault, most often a bug in this build or in the GPU's driver",
    "use another {build}; `coredumpctl info` shows where it crashed",
)

# Ends that say something, and stand only where no line before them gives a reason.
ENDINGS = (
    KILLED,
    CRASHED,
    LogRule(
        r"signal: killed|(code|status)[:=]? *-9\b|signal SIGKILL|\{'\w+': -9\}",
        "one of the engine's processes was killed from outside, which most often means that the host ran out of memory",
        KILLED.remedy,
        memory=True,
    ),
    LogRule(
        r"Bus error|SIGBUS|signal: bus error|(code|status)[:=]? *(135|-7)\b",
        "the engine crashed with a bus error: /dev/shm is full, or a model file changed while it was mapped",
        "give a container more, with `docker run --shm-size=16g`; check the model's file and its disk",
    ),
    LogRule(
        r"signal: terminated",
        "something outside the engine told the model's process to stop, such as a watcher of the host's free memory",
        "look for earlyoom or systemd-oomd in the system's journal",
    ),
    LogRule(
        r"RPC call to \w+ timed out|Engine iteration timed out|[Ww]atchdog timeout \(|Watchdog caught collective"
        r"|Health check failed\. Server couldn't|No heartbeat received",
        "a worker hung, or took too long over one step: most often GPUs that wait for each other, or a stuck kernel",
        "if a step can be that slow, raise {hang_timeout}; otherwise, with several GPUs, set NCCL_P2P_DISABLE=1; "
        "{no_custom_all_reduce}; or {eager}; or use another {build}",
    ),
    LogRule(
        r"NCCL error|nccl(System|Internal|UnhandledCuda|Remote)Error",
        "NCCL, through which the GPUs exchange data, failed: most often for shared memory or peer access",
        "give a container `docker run --ipc=host`; or set NCCL_P2P_DISABLE=1; NCCL_DEBUG=INFO logs the reason",
    ),
    LogRule(
        r"Ninja build failed|CalledProcessError: Command .{0,200}(gcc|ninja|nvcc|/cc)|CppCompileError|PTXASError",
        "a kernel that is compiled as the engine starts did not build",
        "read the compiler's own error near this line; most often the Python headers (python3-dev), libcuda or a "
        "CUDA toolkit of PyTorch's version is missing, all of which the engine's image has",
    ),
)

UNEXPLAINED = LogRule(
    r"EngineDeadError|(root cause|stack trace) above|for the root cause|[Ii]nitialization failed|exiting due to"
    r"|BrokenPipeError|^EOFError$|EngineCore (encountered a fatal|failed to start)|hit an exception|WorkerProc failed"
    r"|validation errors? for |core dumped|Main process exited, code=(killed|dumped|exited, status=[1-9])"
    r"|exited with (code|status) [1-9]|(?i:sigquit (from|received))|failed to be inspected|(raised|subprocess):$"
    r"|RayTaskError|terminate called|[Ee]ngine is already dead|Engine loop has died|Connection closed by peer"
    r"|^(Fatal Python error|signal arrived during|SIGQUIT)|Could not load any common_ops"
    r"|^RuntimeError: (cancelled|Executor failed\.)$|^[\w.]+(Error|Exception):$"
    r"|:\d+: (CUDA|ROCm|SYCL) error$|ZMQError: (Socket operation|Context was)",
    "the engine stopped, and the reason is not in this log",
    "get the lines before this one, with standard error",
)
WORKER_GONE = LogRule(
    r"died unexpectedly|exited unexpectedly|scheduler (is dead|died)|ActorDiedError|RayActorError|pid \d+ died"
    r"|http client error: Failed to read",
    "one of the engine's processes ended and logged no reason: it was killed, or crashed in native code",
    "look in `dmesg` for a kill for the host's memory, or a segmentation fault; {debug}",
)
# Ends that only say where to look. They stand only where the start-up has no other error.
VAGUE_ENDINGS = (
    WORKER_GONE,
    LogRule(
        r"^Aborted|: +\d+ Aborted|SIGABRT|signal: abort|status=6/ABRT|(code|status)[:=]? *(134|-6)\b|0xc0000409"
        r"|0xe06d7363|Python error: Aborted|^Abort trap",
        "the engine aborted, and its reason is not in this log",
        "use another {build}; {debug}",
    ),
    LogRule(
        r"^(exit status \w+|(unexpected )?EOF|%!w\(<nil>\))$|/(completion|embedding|load)\\?\": (EOF|read tcp)"
        r"|runner has unexpectedly stopped|process no longer running|exited prematurely",
        "the model's process ended, and its reason is not in this log",
        "get the lines before this one, from the server's own log; {debug}",
    ),
    LogRule(
        r"(failed|unable) to load (the )?model,?( ['/]\S*|: \S+|: \w:.*)?$|failed to create.context with model"
        r"|failed to create llama_context from model",  # in llama.cpp's fitting pass; the real load then fails alike
        "the model could not be loaded, and the reason is not in this log",
        "get the lines before this one; most often a newer {build} is needed, or the file is damaged",
    ),
    UNEXPLAINED,
)

# It was told to stop. What goes wrong as it is taken apart is no failure.
STOP = (
    r"shutdown triggered|trigger received signal|^Shutting down( FastAPI|$)|cleaning up before exit|SIGTERM received"
    r"|^KeyboardInterrupt|^Stopping .*\.\.\.$|Gracefully (stopping|exiting)|status=15/TERM|signal=TERM|^Terminated$"
    r"|(?i:exit(ed with)? code:? +(130|143))|start operation timed out"
)
NO_STOP = r"processing task|exiting due to|^Started \S+\.service"  # a router's other model, or an end for a fault
STOPPED_BY_PROGRAM = r"(?i)terminated|TERM|143|timed out"
STOPPED_LOADING = LogRule(
    "",
    "it was told to stop (SIGTERM) while it was still loading, most often by a start-up or liveness probe that gave up",
    "allow the start-up more time: in Kubernetes with a startupProbe and its failureThreshold, in systemd with "
    "TimeoutStartSec",
)
INTERRUPTED = warning("", "it was stopped before it was ready", "start it again, and let it load")
STOPPED = LogRule("", "it was told to stop, and did", "find what sent the signal, such as a probe or a supervisor")
ROUGH_STOP = info(
    "",
    "it had been told to stop, and crashed or was killed on its way out",
    "if requests were cut off, allow it more time to stop",
)
