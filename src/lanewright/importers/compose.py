"""The engines of a compose file, each as a container."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from lanewright.config.document import parse_document
from lanewright.config.variables import DOLLAR, OPEN, Variables, expand_all, expand_set, read_env_file
from lanewright.errors import LanewrightError
from lanewright.importers import dockerfile
from lanewright.importers.command import Found, Source, in_container
from lanewright.importers.compose_files import Project, as_list, environment_of, read_project
from lanewright.importers.container import ImportedContainer, readable_text
from lanewright.importers.recognise import names_an_engine
from lanewright.servers.containers.docker_run import RunOption, option
from lanewright.servers.containers.gpus import gpus_option

# Keys that become the `docker run` option of the same name, or of the name given.
_OPTIONS = {
    **{key: f"--{key.replace('_', '-')}" for key in "cap_add cap_drop cpus dns group_add ipc pid platform".split()},
    **{key: f"--{key.replace('_', '-')}" for key in "runtime security_opt shm_size tmpfs user".split()},
    "cpuset": "--cpuset-cpus",
    "device_cgroup_rules": "--device-cgroup-rule",
    "extra_hosts": "--add-host",
    "mem_limit": "--memory",
    "memswap_limit": "--memory-swap",
    "network_mode": "--network",
    "working_dir": "--workdir",
}
_SWITCHES = {"init": "--init", "privileged": "--privileged", "read_only": "--read-only"}
_READ_BELOW = (
    "command configs deploy devices entrypoint env_file environment gpus image secrets ulimits volumes".split()
)
# How production is built, named, reached and kept alive, which a twin must not copy.
_NOT_FOR_TWINS = (
    "build container_name depends_on expose healthcheck hostname labels logging networks ports profiles pull_policy "
    "restart stdin_open stop_grace_period tty"
).split()


def starts(source: Source) -> Found:
    name, folder = source.name, source.folder
    document = parse_document(source.text, name, keep_case=True)
    if not (isinstance(document.data, dict) and isinstance(document.data.get("services", {}), dict)):
        return {}
    try:
        project = read_project(document.data, folder, source.file)
    except LanewrightError as error:
        raise error.at(name) from None
    variables, found, others = _variables_in(folder), Found(), []
    for service, settings in project.data["services"].items():
        where = document.places.get(("services", service), name)
        try:
            container = from_service(service, project, folder, variables)
            if start := in_container(container, where, folder):
                found[service] = replace(start, service=service)
            continue
        except (AttributeError, LookupError, TypeError, ValueError, OSError):
            remedy = "check it with `docker compose config`"
            problem = LanewrightError("this is not a compose service that can be read", where=where, remedy=remedy)
        except LanewrightError as error:
            problem = error.at(where)
        others.append(problem)
        started_by = [settings.get(key) for key in ("image", "entrypoint", "command") if isinstance(settings, dict)]
        if names_an_engine(repr(started_by)):
            found[service] = problem
    if others and not found:
        raise others[0]
    return found


def _variables_in(folder: Path) -> Variables:
    """Return the variables of the folder's .env, except those that the environment has too."""
    variables = Variables(unset_is_empty=True)
    variables.read_file(folder / ".env")
    variables.known = {name: value for name, value in variables.known.items() if name not in os.environ}
    return variables


def from_service(name: str, project: Project, folder: Path, variables: Variables) -> ImportedContainer:
    written = project.data["services"][name].items()
    service = {key: _interpolated(value, variables) for key, value in written if value or key == "entrypoint"}
    container = ImportedContainer(service.get("image", ""), name=name, command=_words(service.get("command", [])))
    if service.get("entrypoint") is not None:
        container.entrypoint = _words(service["entrypoint"])
    container.dotenv, container.env_files = folder / ".env", _env_files(project.written.get(name), folder, variables)
    for file in container.env_files:
        if (values := read_env_file(file)) is None:
            container.notes.append(f"{file} cannot be read here, so twins lack its variables")
        elif "env_file" in service:  # Compose has not taken it in
            container.env |= {key: value.replace("$", DOLLAR) for key, value in values.items()}
    for key, value in environment_of(service).items():
        if value is not None or key in os.environ or key in variables.known:
            container.env[key] = variables.filled(f"${{{key}}}") if value is None else value
        else:  # it is passed on if it is set when the twin starts
            container.options.append(option("--env", key))
    container.options += _options(service, _Names(project, folder, variables))
    words = [word for each in container.options for word in each.words]
    if not all(isinstance(word, str) for word in (container.image, *container.env.values(), *words)):
        raise TypeError("a list or a mapping stands where text belongs")
    if "build" in service:
        _add_build(container, service["build"], f"{_project_name(project.data, folder, variables)}-{name}", folder)
    container.notes += [*project.notes, *_notes(service, project.written.get(name), project.unset)]
    return container


def _add_build(container: ImportedContainer, build: Any, default_image: str, folder: Path) -> None:
    """Fill in what the service leaves to its Dockerfile."""
    build = build if isinstance(build, dict) else {"context": build}
    context = folder / expand_set(build.get("context", "."))
    container.image = container.image or default_image
    container.notes.append(f"{expand_set(container.image)} is built here: `docker compose build` makes it for twins")
    if text := build.get("dockerfile_inline") or readable_text(context / build.get("dockerfile", "Dockerfile")):
        arguments = environment_of({"environment": build.get("args")})
        built = dockerfile.container_of(text, context, arguments)
        container.recipe = repr([text, arguments, build.get("target")])
        container.base, container.files = built.base, built.files
        container.env = built.env | container.env
        container.options += built.options * (container.workdir is None)
        if container.entrypoint is None:
            container.entrypoint, container.command = built.entrypoint, container.command or built.command


def _project_name(data: Mapping[str, Any], folder: Path, variables: Variables) -> str:
    chosen = expand_set(variables.filled("${COMPOSE_PROJECT_NAME}")) or data.get("name")
    return re.sub(r"[^a-z0-9_-]", "", expand_set(variables.filled(chosen or folder.name)).lower())


def _notes(service: Mapping[str, Any], written: Any, unset: list[str]) -> Iterator[str]:
    for key in service:
        if key not in (*_OPTIONS, *_SWITCHES, *_READ_BELOW, *_NOT_FOR_TWINS) and not key.startswith("x-"):
            yield f"the service's `{key}` was not carried over"
    if set(service.get("networks", ())) - {"default"} or "depends_on" in service:
        yield "twins are on a network of their own; to reach other services, name theirs in build.container.network"
    outside_env = repr([service.get(key) for key in ("image", "entrypoint", "command", "volumes")])
    names = [match[1] for match in OPEN.finditer(outside_env) if match[2] == "" and not os.environ.get(match[1])]
    for name in dict.fromkeys([*names, *(name for name in unset if name in repr(written))]):
        yield f"${name} is not set here or in .env, so it was read as empty"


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
        return shlex.split(expand_all(value).replace("\\\n", " "))
    return [str(word) for word in value]


def _env_files(service: Any, folder: Path, variables: Variables) -> list[Path]:
    files = []
    for entry in as_list(_interpolated(service.get("env_file") or [], variables)) if isinstance(service, dict) else []:
        path = _absolute(expand_set(entry["path"] if isinstance(entry, dict) else entry), folder)
        if isinstance(entry, str) or _is_not_false(entry.get("required")) or path.exists():
            files.append(path)
    return files


def _is_not_false(value: Any) -> bool:
    return str(value).lower() != "false"


def _is_true(value: Any) -> bool:
    return str(value).lower() == "true"


def _absolute(path: str, folder: Path) -> Path:
    return Path(os.path.normpath(folder / os.path.expanduser(path)))  # noqa: PTH111 - Path's raises for ~nobody


class _Names:
    """What a service's names for volumes, secrets and configs stand for."""

    def __init__(self, project: Project, folder: Path, variables: Variables) -> None:
        self._data, self._folder, self._variables = project.data, folder, variables

    def _declared(self, section: str, name: str) -> Any:
        return _interpolated((self._data.get(section) or {}).get(name) or {}, self._variables)

    def source(self, written: str) -> str:
        written = expand_set(written)
        if written.startswith((".", "~", "/")):
            return str(_absolute(written, self._folder))
        if written not in (self._data.get("volumes") or {}):
            return written
        settings = self._declared("volumes", written)
        external = settings.get("external")
        if name := settings.get("name") or (isinstance(external, dict) and external.get("name")):
            return str(name)
        project = _project_name(self._data, self._folder, self._variables)
        return written if _is_true(external) else f"{project}_{written}"

    def file(self, section: str, name: str) -> Path | None:
        file = self._declared(section, name).get("file")
        return _absolute(expand_set(file), self._folder) if file else None


def _options(service: Mapping[str, Any], names: _Names) -> Iterator[RunOption]:
    for key, flag in _OPTIONS.items():
        values = service.get(key, [])
        pairs = [f"{name}:{value}" for name, value in values.items()] if isinstance(values, dict) else as_list(values)
        yield from (option(flag, value.replace("=", ":", 1) if key == "extra_hosts" else value) for value in pairs)
    yield from (option(flag) for key, flag in _SWITCHES.items() if _is_true(service.get(key)))
    for limit, value in service.get("ulimits", {}).items():
        yield option(
            "--ulimit", f"{limit}={value['soft']}:{value['hard']}" if isinstance(value, dict) else f"{limit}={value}"
        )
    volumes = (_volume(volume, names) for volume in service.get("volumes", []))
    yield from (each for each in volumes if not each.value.startswith(":"))  # a note names the variable that is not set
    for section, folder in (("secrets", "/run/secrets"), ("configs", "/")):
        for entry in (each if isinstance(each, dict) else {"source": each} for each in service.get(section, [])):
            if file := names.file(section, entry["source"]):
                yield option("--volume", f"{file}:{Path(folder, entry.get('target') or entry['source'])}:ro")
    for device in service.get("devices", []):
        yield option("--device", device if isinstance(device, str) else _device(device))
    resources = service.get("deploy", {}).get("resources", {})
    for key, flag in (("cpus", "--cpus"), ("memory", "--memory")):
        if key in resources.get("limits", {}):
            yield option(flag, resources["limits"][key])
    for request in [*resources.get("reservations", {}).get("devices", []), *as_list(service.get("gpus", []))]:
        yield from _gpus(request if isinstance(request, dict) else {"count": request})


def _device(device: Mapping[str, str]) -> str:
    source, target = device["source"], device.get("target") or device["source"]
    return source if source == target else f"{source}:{target}"


def _gpus(request: Mapping[str, Any]) -> Iterator[RunOption]:
    names = request.get("device_ids") or []
    if request.get("driver") == "cdi":
        yield from (option("--device", name) for name in names)
    elif names:
        yield gpus_option(",".join(names))
    elif (count := expand_set(request.get("count", "all"))) != "0":
        yield option("--gpus", count.replace("-1", "all"))


def _volume(volume: str | Mapping[str, Any], names: _Names) -> RunOption:
    if isinstance(volume, str):
        source, colon, rest = expand_set(volume).partition(":")
        return option("--volume", f"{names.source(source)}:{rest.removesuffix(':rw')}" if colon else source)
    if volume.get("type") == "tmpfs":
        size = (volume.get("tmpfs") or {}).get("size")
        return option("--tmpfs", f"{volume['target']}:size={size}" if size else volume["target"])
    source, target, read_only = (
        names.source(volume.get("source", "")),
        volume["target"],
        _is_true(volume.get("read_only")),
    )
    if subpath := (volume.get("volume") or {}).get("subpath"):
        return option(
            "--mount", f"type=volume,source={source},target={target},volume-subpath={subpath}" + ",readonly" * read_only
        )
    bind = volume.get("bind") or {}
    modes = ",".join(filter(None, ["ro" * read_only, bind.get("selinux"), bind.get("propagation")]))
    return option("--volume", ":".join(filter(None, (source, target, modes))))
