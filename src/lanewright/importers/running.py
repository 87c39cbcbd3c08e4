"""Import an engine that is running, from its process or its container. Neither is sent a request or a signal."""

from __future__ import annotations

import json
import os
import re
import shlex
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import starmap
from pathlib import Path, PurePath

import psutil

from lanewright.config.knobs import Flags
from lanewright.config.variables import DOLLAR, literal
from lanewright.errors import LanewrightError
from lanewright.importers import running_container
from lanewright.importers.command import EngineStart, start_of
from lanewright.importers.recognise import names_an_engine
from lanewright.importers.running_container import Inspected
from lanewright.servers.containers.docker_run import option

# What engines and their libraries read. A process also has all the variables of whoever started it.
_FOR_AN_ENGINE = re.compile(
    r"(LLAMA|GGML|MTMD|VLLM|OLLAMA|SGL(ANG)?|FLASHINFER|TRITON|(PY)?TORCH[A-Z]*|TRANSFORMERS|TOKENIZERS|TIKTOKEN|HF"
    r"|HUGGING[A-Z]*|CUDA|CUBLAS|NVIDIA|NCCL|GLOO|HIP|HSA|ROC[MR]|AMD|RADV|VK|MESA|ONEAPI|SYCL|ZES?|G?OMP|KMP|MKL"
    r"|OPENBLAS|MALLOC|LD|LMCACHE)_\w+|PYTHONPATH|MODEL_ENDPOINT"
)
_OF_A_SESSION = re.compile(
    r"(XDG|SSH|LC|DBUS|SYSTEMD|MEMORY_PRESSURE|SUDO|TMUX|LLAMA_SERVER)_\w+|\w*TERM\w*|LANG(UAGE)?|(OLD)?PWD|SHLVL|SHELL"
    r"|_|USER|LOGNAME|HOSTNAME|MAIL|DISPLAY|TMUX|STY|LS_COLORS|INVOCATION_ID|JOURNAL_STREAM|MANAGERPID|NOTIFY_SOCKET"
)
_CONTAINER_ID = re.compile(r"(?:docker|libpod|containerd|crio|kubepods|/default/)\S*?\b([0-9a-f]{64})\b")
_SERVICE = re.compile(r"(/user@\d+\.service/)?(?:[^/\s]+\.slice/)*([^/\s]+)\.service$", re.MULTILINE)
_WATCHDOG = "lanewright.servers.processes.watchdog"
_OWN_CONTAINER = re.compile(r"lanewright-\d+")


@dataclass(frozen=True)
class Running:
    """A running engine, with the folder that its paths start at and any compose file that made it."""

    start: EngineStart
    folder: Path
    file: Path | None = None


def named(words: list[str] | None, pid: int | None, container: str | None) -> Running | None:
    """Return the running engine that `import` was given, or None if it was given a file or a command."""
    if pid or container:
        return from_process(pid) if pid else from_container(str(container))
    if not words:
        return the_only_engine()
    if words[1:] or os.path.lexists(word := words[0]) or not re.fullmatch(r"\w[\w-]*", word, re.ASCII):
        return None
    if word.isdecimal() and len(word) < 10:
        return from_process(int(word))
    try:
        found = running_container.inspect(word)
    except LanewrightError:  # more likely a file's name, mistyped
        return None
    return _in_container(found)


def the_only_engine() -> Running:
    """Return the engine that runs on this machine. Lanewright's own have lane files already, and do not count."""
    engines = [each for each in _engines_among(psutil.process_iter()) if not _is_lanewrights(each[0])]
    listed = {f"--pid {process.pid}": start for process, start in engines if not _container_of(process)}
    ids, trouble = [found for process, _ in engines if (found := _container_of(process))], ""
    try:
        ids += [id_ for id_, line in running_container.running().items() if names_an_engine(line)]
    except LanewrightError as error:
        trouble = f" ({error.what})"
    for id_ in dict.fromkeys(ids):
        with suppress(LanewrightError):
            container = running_container.inspect(id_)
            if not _OWN_CONTAINER.fullmatch(container.name):
                listed[f"--container {container.name}"] = _in_container(container).start
    if len(listed) == 1:
        how, _, which = next(iter(listed)).partition(" ")
        running = from_process(int(which)) if how == "--pid" else from_container(which)
        running.start.notes += [f"containers could not be listed{trouble}"] * bool(trouble)
        return running
    if listed:
        raise _several(listed, "on this machine")
    remedy = "give the file or the command that starts it"
    raise LanewrightError(f"no engine was found running on this machine{trouble}", remedy=remedy)


def _several(listed: dict[str, EngineStart], place: str) -> LanewrightError:
    def described(how: str, start: EngineStart) -> str:
        flags = Flags(start.words, start.engine)
        model = PurePath(*[*flags.take(*start.engine.model_flags), *flags.leading][:1]).name.partition("?")[0]
        return f"{how} ({', '.join(filter(None, (start.engine.name, model[:60].replace(DOLLAR, '$'))))})"

    what = f"{len(listed)} engines run {place}: {', '.join(starmap(described, listed.items()))}"
    return LanewrightError(what, remedy=f"choose one, as in `lanewright import {next(iter(listed))}`")


def from_process(pid: int) -> Running:
    """Return the engine that a process is, is a worker of, or has started."""
    where = f"process {pid}"
    try:
        process = psutil.Process(pid)
        if container := _container_of(process):
            return from_container(container)
        above = [*_engines_among([process, *process.parents()])][:1]
        if not (engines := above or [*_engines_among(process.children(recursive=True))]):
            what = f"this is {process.name()}, which is no engine and has started none"
            raise LanewrightError(what, where=where, remedy="`lanewright import` by itself finds those that run")
        if len(engines) > 1:
            raise _several({f"--pid {each.pid}": start for each, start in engines}, f"under {where}")
        return _as_process(*engines[0])
    except (psutil.NoSuchProcess, ValueError, OverflowError) as error:
        remedy = "`lanewright import` by itself finds the engines that run"
        raise LanewrightError("there is no such process", where=where, remedy=remedy) from error


def _start_of(process: psutil.Process) -> EngineStart | None:
    """Return how the process was started, if it is an engine itself and not `docker run` or another wrapper."""
    with suppress(psutil.Error, LanewrightError):
        words = list(map(literal, process.cmdline()))
        start = start_of(words, {}, f"process {process.pid}", Path.cwd()) if words else None
        if start and not start.container:
            before = words[: len(words) - len(start.words) - len(start.program)]
            return start if all(PurePath(word).name.lower().startswith("python") for word in before) else None
    return None


def _engines_among(processes: Iterable[psutil.Process]) -> Iterator[tuple[psutil.Process, EngineStart]]:
    """Yield the engines. Neither a fork of one counts, nor the llama-server that Ollama runs, but a router's do."""
    for process in processes:
        with suppress(psutil.Error):
            if start := _start_of(process):
                above = next(filter(None, map(_start_of, process.parents())), None)
                if above is None or (above.engine is start.engine and above.words != start.words):
                    yield process, start


def _is_lanewrights(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return any(_WATCHDOG in parent.cmdline() for parent in process.parents())
    return False


def _cgroups(pid: int) -> str:
    with suppress(OSError):
        return Path(f"/proc/{pid}/cgroup").read_text(errors="replace")
    return ""


def _container_of(process: psutil.Process) -> str | None:
    """Return the id of the container that a process is in, unless this process is in it too."""
    own = _CONTAINER_ID.findall(_cgroups(os.getpid()))
    return next((each for each in reversed(_CONTAINER_ID.findall(_cgroups(process.pid))) if each not in own), None)


def _systemctl(process: psutil.Process) -> tuple[str, str] | None:
    """Return the `systemctl` that manages the process and its unit's name, if it is a service by itself."""
    found, parent = _SERVICE.search(_cgroups(process.pid)), process.parent()
    if found and parent and parent.name() == "systemd" and not found[2].startswith("user@"):
        return "systemctl --user" if found[1] else "sudo systemctl", shlex.quote(found[2])
    return None


def _as_process(process: psutil.Process, start: EngineStart) -> Running:
    service = _systemctl(process)
    try:
        env, cwd, executable = process.environ(), process.cwd(), process.exe()
    except psutil.AccessDenied as error:
        unit = f"; or `{service[0]} cat {service[1]} | lanewright import -`" if service else ""
        what = "it is another user's, so its variables cannot be read"
        raise LanewrightError(what, where=start.where, remedy=f"run this with sudo{unit}") from error
    theirs = {name: value for name, value in env.items() if not _OF_A_SESSION.fullmatch(name)}
    start.env = {name: literal(value) for name, value in theirs.items() if _FOR_AN_ENGINE.fullmatch(name)}
    if left := sorted(name for name in theirs.keys() - start.env.keys() if os.environ.get(name) != theirs[name]):
        start.notes.append(
            f"its {', '.join(left)} are not this shell's, and were left out: add any that it needs to env"
        )
    program = start.program[0].replace(DOLLAR, "$")
    if "/" not in program:  # which names a virtual environment's Python, where the executable is the system's
        start.program[0] = literal(shutil.which(program, path=env.get("PATH")) or executable)
    elif not Path(cwd, program).exists():
        start.program[0] = literal(executable)
    start.written = [*start.program, *start.words]
    start.notes += _differences(process, executable)
    if service:
        commands = {verb: f"{service[0]} {verb} {service[1]}" for verb in ("stop", "start")}
        start.notes.append(f"the limits of {service[1]}.service were not read: import the unit to see them")
        start.notes += ["to have a canary stop this while it runs, and start it again, add this line:"]
        start.notes += [f"twin: {json.dumps({'production': commands})}"]
    return Running(replace(start, cwd=literal(cwd)), Path(cwd))


def _differences(process: psutil.Process, executable: str) -> Iterator[str]:
    """Yield what a twin would not have as the process has it."""
    with suppress(psutil.Error, OSError, AttributeError):  # only Linux tells
        if (cpus := process.cpu_affinity()) != psutil.Process().cpu_affinity():
            yield f"it may use other CPUs than this shell: run canaries under `taskset -c {','.join(map(str, cpus))}`"
        if process.rlimit(psutil.RLIMIT_MEMLOCK)[0] != psutil.Process().rlimit(psutil.RLIMIT_MEMLOCK)[0]:
            yield "its limit on locked memory is not this shell's (`ulimit -l`), which twins get"
        if not Path(executable).exists() or not Path(f"/proc/{process.pid}/exe").samefile(executable):
            yield f"{executable} has been replaced or removed since it started, so twins would run another build"


def from_container(name: str) -> Running:
    try:
        return _in_container(running_container.inspect(name))
    except LanewrightError as error:
        raise error.at(f"container {name[:64]}") from None


def _in_container(container: Inspected) -> Running:
    where, folder, notes = f"container {container.name}", Path.cwd(), list(container.notes)
    run = container.run
    start, direct = (start_of(list(map(literal, words)), {}, where, folder) for words in (run.words, container.argv))
    process, seen = _engine_inside(container) or (None, direct)
    if seen and not (start and start.engine is seen.engine and start.words == seen.words):
        words = [word.replace(DOLLAR, "$") for word in (*seen.program, *seen.words)]
        others = [each for each in run.options if each.flag != "--entrypoint"]
        run = replace(run, options=(*others, option("--entrypoint", words[0])), command=tuple(words[1:]))
        notes += ["its entrypoint adds flags, so twins skip it and start the engine as it now runs"] * (not direct)
    elif not seen:
        notes.append("its engine's process cannot be seen, so any flag that its entrypoint adds may be missing here")
    try:
        exported = process.environ().items() if process else ()
        added = [f"{n}={v}" for n, v in exported if _FOR_AN_ENGINE.fullmatch(n) and container.env.get(n) != v]
        run = replace(run, options=(*run.options, *(option("--env", pair) for pair in added)))
    except psutil.Error:
        notes += ["variables that its entrypoint exports are missing here: only root can read them"] * (not direct)
    if (start := start_of(list(map(literal, run.words)), {}, where, folder)) is None or not start.container:
        remedy = "`lanewright import` by itself finds the engines that run"
        raise LanewrightError(f"{run.image} runs no engine here", where=where, remedy=remedy)
    start.container.image, start.notes = container.image, [*start.notes, *notes]
    written = list(map(literal, replace(run, image=container.image).words))
    file = Path(container.labels.get("com.docker.compose.project.config_files", "").partition(",")[0])
    if file.is_absolute() and os.access(file, os.R_OK):
        service = container.labels.get("com.docker.compose.service")
        return Running(replace(start, kind="compose", service=service), file.parent, file)
    return Running(replace(start, written=written), folder)


def _engine_inside(container: Inspected) -> tuple[psutil.Process, EngineStart] | None:
    with suppress(psutil.Error):
        first = psutil.Process(container.pid) if container.pid else None
        if first and _container_of(first) == container.id:  # or else the number is of another machine's process
            return next(_engines_among([first, *first.children(recursive=True)]), None)
    return None
