"""Ask Docker how a container was made, and spell that as the `docker run` command that would make it again."""

from __future__ import annotations

import json
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from lanewright.errors import LanewrightError
from lanewright.servers.containers.docker_run import PROGRAMS, DockerRun, RunOption, option
from lanewright.servers.containers.gpus import gpus_option

Record = dict[str, Any]

_ANSWER_SECONDS = 30
# HostConfig's keys that are an option and its value, or one option for each item.
_OPTIONS = dict(
    pair.split(":")
    for pair in """
    Binds:--volume VolumesFrom:--volumes-from NetworkMode:--network IpcMode:--ipc PidMode:--pid UTSMode:--uts
    UsernsMode:--userns Runtime:--runtime ShmSize:--shm-size Memory:--memory MemorySwap:--memory-swap
    MemoryReservation:--memory-reservation CpusetCpus:--cpuset-cpus CpusetMems:--cpuset-mems CpuShares:--cpu-shares
    CpuQuota:--cpu-quota CpuPeriod:--cpu-period PidsLimit:--pids-limit OomScoreAdj:--oom-score-adj CapAdd:--cap-add
    CapDrop:--cap-drop GroupAdd:--group-add SecurityOpt:--security-opt ExtraHosts:--add-host Dns:--dns
    DeviceCgroupRules:--device-cgroup-rule Privileged:--privileged ReadonlyRootfs:--read-only Init:--init
    AutoRemove:--rm
    """.split()
)
_USUAL: Record = {
    "NetworkMode": ("default", "bridge"),
    "IpcMode": ("private", "shareable"),
    "ShmSize": (64 << 20, 65_536_000),
}
_USUAL |= {"Runtime": ("runc", "oci"), "PidMode": ("private",), "UTSMode": ("private",)}
_READ_BELOW = "NanoCpus Ulimits Tmpfs Mounts Devices DeviceRequests PortBindings RestartPolicy".split()
# The daemon's own, or how production is reached and logged.
_NOT_FOR_TWINS = "LogConfig ConsoleSize CgroupnsMode MaskedPaths ReadonlyPaths PublishAllPorts ContainerIDFile".split()


@dataclass(frozen=True)
class Inspected:
    """A container, with all that its image does not already say."""

    id: str
    name: str
    pid: int  # 0 unless it runs
    labels: dict[str, str]
    argv: list[str]  # of its first process
    env: dict[str, str]  # with its image's
    run: DockerRun
    image: str  # which is its id, if the name in `run` has moved on to another
    notes: list[str]


def _program() -> str:
    return next(filter(shutil.which, PROGRAMS), "")


def _ask(*words: str) -> str:
    if not (program := _program()):
        raise LanewrightError("neither Docker nor Podman is installed", remedy="give the engine's command or its file")
    try:
        done = subprocess.run(
            [program, *words], stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=_ANSWER_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise LanewrightError(f"{program} gave no answer", remedy=f"make `{program} ps` work") from error
    if done.returncode:
        said = "".join(done.stderr.strip().splitlines()[-1:])[:200]
        raise LanewrightError(f"{program} says: {said}", remedy=f"`{program} ps` must list the container")
    return done.stdout


def running() -> dict[str, str]:
    """Return each running container's id, with its image and the start of its command."""
    listing = _ask("ps", "--no-trunc", "--format", "{{.ID}} {{.Image}} {{.Command}}") if _program() else ""
    return dict(line.partition(" ")[::2] for line in listing.splitlines())


def _inspect(kind: str, name: str) -> Record:
    match json.loads(_ask(kind, "inspect", "--", name)):
        case [dict(found)]:
            return found
    raise ValueError(name)


def inspect(name: str) -> Inspected:
    try:
        return _inspected(_inspect("container", name))
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise LanewrightError("its description cannot be read", remedy="give its command or its file") from error


def _inspected(found: Record) -> Inspected:
    config, image = found["Config"], _inspect("image", found["Image"])
    usual, notes = image.get("Config") or {}, list[str]()
    entrypoint, env = _words(config.get("Entrypoint")), config.get("Env") or []
    options = [option("--detach"), option("--name", name := found["Name"].lstrip("/")), *_host_options(found, notes)]
    options += [option("--env", pair) for pair in env if "=" in pair and pair not in (usual.get("Env") or ())]
    for key, flag in (("User", "--user"), ("WorkingDir", "--workdir")):
        if config.get(key) and config[key] != (usual.get(key) or "/"):
            options.append(option(flag, config[key]))
    command = _words(config.get("Cmd"))
    argv = [*entrypoint, *command]
    if entrypoint != _words(usual.get("Entrypoint")):
        options.append(option("--entrypoint", "".join(entrypoint[:1])))
        command = [*entrypoint[1:], *command]
    run = DockerRun((_program(),), tuple(options), config["Image"], tuple(command))
    labels, variables = config.get("Labels") or {}, dict(pair.partition("=")[::2] for pair in env)
    pinned = _image_name(run.image, found["Image"], notes)
    return Inspected(found["Id"], name, found["State"]["Pid"], labels, argv, variables, run, pinned, notes)


def _words(value: str | list[str] | None) -> list[str]:
    return value.split() if isinstance(value, str) else list(value or ())  # Podman's may be one text


def _image_name(name: str, image_id: str, notes: list[str]) -> str:
    """Return a name for the image that the container has. After a pull, its tag may name a newer one."""
    try:
        if _inspect("image", name)["Id"] == image_id:
            return name
    except LanewrightError:
        pass
    notes.append(f"{name} no longer names the image that the container has, so the lane has that image's id")
    return image_id


def _host_options(found: Record, notes: list[str]) -> Iterator[RunOption]:
    host = {key: value for key, value in found["HostConfig"].items() if value and value not in _USUAL.get(key, ())}
    if host.get("MemorySwap") == 2 * host.get("Memory", 0):  # Docker's default
        del host["MemorySwap"]
    for key, value in host.items():
        if key in _OPTIONS:
            values = value if isinstance(value, list) else [value]
            yield from (option(_OPTIONS[key], None if each is True else str(each)) for each in values)
        elif key not in (*_READ_BELOW, *_NOT_FOR_TWINS):
            notes.append(f"the container's {key} was not carried over")
    if "NanoCpus" in host:
        yield option("--cpus", f"{host['NanoCpus'] / 1e9:g}")
    yield from (option("--ulimit", "{Name}={Soft}:{Hard}".format_map(each)) for each in host.get("Ulimits", ()))
    yield from (option("--tmpfs", ":".join(filter(None, pair))) for pair in host.get("Tmpfs", {}).items())
    yield from map(_mount, host.get("Mounts", ()))
    yield from _unnamed_volumes(found, host)
    for device in host.get("Devices", ()):
        yield option("--device", ":".join(dict.fromkeys((device["PathOnHost"], device["PathInContainer"]))))
    for request in host.get("DeviceRequests", ()):
        yield from _gpus(request)
    for inside, bindings in host.get("PortBindings", {}).items():
        for each in bindings or ():
            address = f"[{each['HostIp']}]" if ":" in each["HostIp"] else each["HostIp"]
            yield option("--publish", f"{address}:{each['HostPort']}:{inside.removesuffix('/tcp')}".lstrip(":"))
    if (policy := host.get("RestartPolicy", {}).get("Name")) not in (None, "", "no"):
        yield option("--restart", policy)


def _mount(mount: Record) -> RunOption:
    fields = {"type": mount["Type"], "source": mount.get("Source"), "target": mount["Target"]}
    fields["volume-subpath"] = (mount.get("VolumeOptions") or {}).get("Subpath")
    fields["tmpfs-size"] = (mount.get("TmpfsOptions") or {}).get("SizeBytes")
    text = ",".join(f"{name}={value}" for name, value in fields.items() if value)
    return option("--mount", text + ",readonly" * bool(mount.get("ReadOnly")))


def _unnamed_volumes(found: Record, host: Record) -> Iterator[RunOption]:
    """Name the volumes that Docker made by itself, since the models may be there and a twin would get empty ones."""
    named = {*(bind.split(":")[1] for bind in host.get("Binds", ())), *(m["Target"] for m in host.get("Mounts", ()))}
    for mount in found.get("Mounts") or ():
        if mount["Type"] == "volume" and mount["Destination"] not in {target.rstrip("/") for target in named}:
            yield option("--volume", f"{mount['Name']}:{mount['Destination']}")


def _gpus(request: Record) -> Iterator[RunOption]:
    names = request.get("DeviceIDs") or []
    if request.get("Driver") == "cdi":
        yield from (option("--device", name) for name in names)
    elif names:
        yield gpus_option(",".join(names))
    elif count := request.get("Count"):
        yield option("--gpus", "all" if count < 0 else str(count))
