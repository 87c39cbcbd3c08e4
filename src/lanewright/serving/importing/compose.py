"""A container, read from a compose service."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from lanewright.serving.importing.container import Container
from lanewright.serving.importing.variables import DOLLAR, OPEN, Variables, settled

# Keys that become the `docker run` option of the same name, or of the name given.
_OPTIONS = {
    **{key: f"--{key.replace('_', '-')}" for key in "cap_add cap_drop cpus group_add ipc pid platform".split()},
    **{key: f"--{key.replace('_', '-')}" for key in "runtime security_opt shm_size tmpfs user".split()},
    "cpuset": "--cpuset-cpus",
    "devices": "--device",
    "extra_hosts": "--add-host",
    "mem_limit": "--memory",
    "network_mode": "--network",
    "working_dir": "--workdir",
}
_SWITCHES = {"init": "--init", "privileged": "--privileged", "read_only": "--read-only"}
_READ_BELOW = "command deploy entrypoint env_file environment gpus image ulimits volumes".split()
# How production is named, reached and kept alive, which a twin must not copy.
_NOT_FOR_TWINS = (
    "container_name depends_on expose healthcheck hostname labels logging networks ports profiles pull_policy restart "
    "stdin_open stop_grace_period tty"
).split()


def variables_in(folder: Path) -> Variables:
    """Those of the .env beside the file, unless the environment has them too."""
    variables = Variables(unset_is_empty=True)
    variables.read_file(folder / ".env")
    variables.known = {name: value for name, value in variables.known.items() if name not in os.environ}
    return variables


def from_service(name: str, compose: Mapping[str, Any], folder: Path, variables: Variables) -> Container:
    service = {key: _interpolated(value, variables) for key, value in compose["services"][name].items() if value}
    container = Container(service.get("image", ""), name=name, command=_words(service.get("command", [])))
    if "entrypoint" in service:
        container.entrypoint = _words(service["entrypoint"])
    environment = service.get("environment", {})
    if isinstance(environment, list):
        environment = {
            key: value if given else None for key, given, value in (each.partition("=") for each in environment)
        }
    container.env = {key: value for key, value in environment.items() if value is not None}
    container.options += [word for key in environment if key not in container.env for word in ("--env", key)]
    container.options += [word for option in _options(service, compose, folder) for word in option]
    if not all(isinstance(word, str) for word in (container.image, *container.env.values(), *container.options)):
        raise TypeError("a list or a mapping stands where text belongs")
    for key in service:
        if key not in (*_OPTIONS, *_SWITCHES, *_READ_BELOW, *_NOT_FOR_TWINS) and not key.startswith("x-"):
            container.notes.append(f"the service's `{key}` was not carried over")
    outside_env = repr([service.get(key) for key in ("image", "entrypoint", "command", "volumes")])
    for name in dict.fromkeys(match[1] for match in OPEN.finditer(outside_env) if match[2] == ""):
        if not os.environ.get(name):
            container.notes.append(f"${name} is not set here or in .env, so it was read as empty")
    return container


def _interpolated(value: Any, variables: Variables) -> Any:
    if isinstance(value, dict):
        return {key: _interpolated(item, variables) for key, item in value.items()}
    if isinstance(value, list):
        return [_interpolated(item, variables) for item in value]
    if value is None:
        return None
    return variables.filled(value.replace("$$", DOLLAR))


def _words(value: str | list[str]) -> list[str]:
    if isinstance(value, str):  # compose fills in variables before it splits
        return shlex.split(settled(value).replace("\\\n", " "))
    return [str(word) for word in value]


def _each(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _options(service: Mapping[str, Any], compose: Mapping[str, Any], folder: Path) -> Iterator[tuple[str, ...]]:
    for key, flag in _OPTIONS.items():
        values = service.get(key, [])
        pairs = [f"{name}:{value}" for name, value in values.items()] if isinstance(values, dict) else _each(values)
        yield from ((flag, value) for value in pairs)
    yield from ((flag,) for key, flag in _SWITCHES.items() if str(service.get(key)).lower() == "true")
    for file in _each(service.get("env_file", [])):
        path = folder / (file["path"] if isinstance(file, dict) else file)
        if isinstance(file, str) or str(file.get("required")).lower() != "false" or path.exists():
            yield "--env-file", str(path)
    for limit, value in service.get("ulimits", {}).items():
        yield "--ulimit", f"{limit}={value['soft']}:{value['hard']}" if isinstance(value, dict) else f"{limit}={value}"
    for volume in service.get("volumes", []):
        yield _volume(volume, compose, folder)
    resources = service.get("deploy", {}).get("resources", {})
    for key, flag in (("cpus", "--cpus"), ("memory", "--memory")):
        if key in resources.get("limits", {}):
            yield flag, resources["limits"][key]
    for request in [*resources.get("reservations", {}).get("devices", []), *_each(service.get("gpus", []))]:
        numbers = ",".join(request.get("device_ids", [])) if isinstance(request, dict) else ""
        count = request.get("count", "all") if isinstance(request, dict) else request
        yield "--gpus", f'"device={numbers}"' if numbers else count.replace("-1", "all")


def _volume(volume: str | Mapping[str, Any], compose: Mapping[str, Any], folder: Path) -> tuple[str, str]:
    if not isinstance(volume, str):
        if volume.get("type") == "tmpfs":
            return "--tmpfs", volume["target"]
        mode = "ro" if str(volume.get("read_only")).lower() == "true" else ""
        volume = ":".join(filter(None, (volume.get("source"), volume["target"], mode)))
    source, colon, rest = volume.partition(":")
    if source.startswith("."):
        source = str((folder / source).resolve())
    elif source in (declared := compose.get("volumes") or {}):  # compose puts its project's name before a volume's
        settings = declared[source] or {}
        project = compose.get("name") or re.sub(r"[^a-z0-9_-]", "", folder.name.lower())
        source = settings.get("name") or (source if settings.get("external") else f"{project}_{source}")
    return "--volume", source + colon + rest
