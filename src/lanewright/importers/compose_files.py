"""A compose project's services, with overrides, `extends`, includes and variables resolved.

Compose itself does that where it is installed. Otherwise the files are merged here, as far as an engine needs.
"""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import textwrap
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from lanewright.config.document import parse_document, read_text
from lanewright.config.variables import read_env_file
from lanewright.errors import LanewrightError
from lanewright.redact import Redactor, secrets_in

# In the order in which Compose looks for them. It adds an override only to a file that it found by itself.
_USUAL_FILES = ("compose.yaml", "compose.yml", "docker-compose.yml", "docker-compose.yaml")
_OVERRIDES = tuple(f"{stem}.override.{end}" for stem in ("compose", "docker-compose") for end in ("yml", "yaml"))
_SECONDS = 60
_MOST_FILES = 50
_UNSET = re.compile(r"The \W*(\w+)\W* variable is not set")

Service = dict[str, Any]


@dataclass
class Project:
    """A compose project's services, resolved and as written."""

    data: dict[str, Any]  # as a compose file has it, so `$$` is a dollar sign
    written: dict[str, Any]  # the services before Compose took their env_file and variables in
    unset: list[str] = field(default_factory=list)  # variables that Compose read as empty
    notes: list[str] = field(default_factory=list)


def is_found_by_compose(file: Path) -> bool:
    return next((name for name in _USUAL_FILES if (file.parent / name).exists()), None) == file.name


def override_of(file: Path) -> Path:
    """Return the override file beside it, or the usual name for one."""
    usual = file.with_name(f"{file.stem}.override{file.suffix}")
    others = [file.parent / name for name in _OVERRIDES] if file.name in _USUAL_FILES else []
    return next((each for each in (*others, usual) if each.is_file()), usual)


def overrides_of(file: Path) -> list[Path]:
    override = override_of(file)
    return [override] if override.is_file() and override.stat().st_size else []


def project_as_written(data: dict[str, Any], file: Path) -> dict[str, Any]:
    """Return the merged project with its variables left in, or as Compose resolves it if only Compose can."""
    try:
        return _Merger().project(data, file.parent, overrides_of(file)) if data.keys() & {"services", "include"} else {}
    except LanewrightError:
        return read_project(data, file.parent, file).data


def read_project(data: dict[str, Any], folder: Path, file: Path | None) -> Project:
    """Resolve a project from its file's content. `file` is None for text that came from elsewhere."""
    files = [file, *overrides_of(file)] if file else []
    try:
        own, problem = _Merger().project(data, folder, files[1:]), None
    except (AttributeError, LookupError, TypeError, ValueError, LanewrightError) as error:
        own, problem = data, error
    resolved = _ask_compose(files, own) if files else None
    if isinstance(resolved, Project):
        resolved.notes += [f"{each.name} was read too" for each in files[1:]]
        return resolved
    if isinstance(problem, LanewrightError):
        raise problem
    if problem:
        what = resolved or "this is not a compose file that can be read"
        raise LanewrightError(what, where=str(file) if file else None, remedy="check it with `docker compose config`")
    notes = [f"{each.name} was read too" for each in files[1:]] + [f"{resolved}, so it was read without"] * bool(
        resolved
    )
    return Project(own, own.get("services") or {}, notes=notes)


@cache
def _answers(program: tuple[str, ...], path: str | None, config: str | None) -> bool:
    return bool(path) and "compose" in _run([*program, "version"], None).stdout.lower()


def compose_program() -> list[str] | None:
    for program in (["docker", "compose"], ["docker-compose"]):
        if _answers(tuple(program), shutil.which(program[0]), os.environ.get("DOCKER_CONFIG")):
            return program
    return None


def _run(argv: list[str], folder: Path | None) -> subprocess.CompletedProcess[str]:
    streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "capture_output": True, "errors": "replace"}
    try:
        return subprocess.run(argv, cwd=folder, timeout=_SECONDS, **streams)
    except (OSError, subprocess.TimeoutExpired) as error:
        return subprocess.CompletedProcess(argv, 1, "", str(error))


def _ask_compose(files: list[Path], own: dict[str, Any]) -> Project | str | None:
    """Return why Compose could not read the files, or None where it is not installed."""
    if (program := compose_program()) is None:
        return None
    folder = files[0].parent
    known = (read_env_file(folder / ".env") or {}) | dict(os.environ)
    listed = [folder / name for name in known.get("COMPOSE_FILE", "").split(os.pathsep) if name]
    files[:] = listed if files[0] in listed else files
    chosen = [word for file in files for word in ("--file", str(file))]
    done = _run([*program, *chosen, "--profile", "*", "config"], folder)
    if done.returncode:
        said = Redactor(secrets_in(known, [])).text(" ".join(re.sub(r"(?im)^.*\bwarn.*", "", done.stderr).split()))
        return f"`{' '.join(program)} config` failed ({textwrap.shorten(said, 250, placeholder=' …')})"
    data = parse_document(done.stdout, f"what `{' '.join(program)} config` prints", keep_case=True).data
    if not isinstance(data, dict) or not isinstance(data.get("services"), dict):
        return None
    written = own.get("services")
    return Project(data, written if isinstance(written, dict) else {}, list(dict.fromkeys(_UNSET.findall(done.stderr))))


class _Merger:
    def __init__(self) -> None:
        self._steps = 0

    def project(self, data: dict[str, Any], folder: Path, overrides: list[Path]) -> dict[str, Any]:
        project = self._flattened(data, folder)
        for file in overrides:
            more = self._flattened(self._read(file), folder)
            services = project["services"]
            merged = {name: merged_service(services.get(name) or {}, each) for name, each in more["services"].items()}
            sections = {
                key: (project.get(key) or {}) | (more.get(key) or {}) for key in ("volumes", "secrets", "configs")
            }
            project = project | more | sections | {"services": services | merged}
        return project

    def _count(self, where: Path) -> None:
        self._steps += 1
        if self._steps > _MOST_FILES:
            what = f"it includes or extends more than {_MOST_FILES} times"
            raise LanewrightError(what, where=str(where), remedy="check for a file or a service that names itself")

    def _read(self, file: Path) -> dict[str, Any]:
        self._count(file)
        return parse_document(read_text(file), str(file), keep_case=True).data or {}

    def _flattened(self, data: dict[str, Any], folder: Path) -> dict[str, Any]:
        services: dict[str, Any] = {}
        for entry in data.get("include") or []:
            first, *others = (folder / path for path in as_list(entry["path"] if isinstance(entry, dict) else entry))
            included = self.project(self._read(first), first.parent, others)
            services |= {name: _moved(each, first.parent) for name, each in included["services"].items()}
            data = data | {"volumes": (included.get("volumes") or {}) | (data.get("volumes") or {})}
        services |= {name: self._service(data, name, folder) for name in data.get("services") or {}}
        return data | {"services": services}

    def _service(self, data: dict[str, Any], name: str, folder: Path) -> Any:
        service = data["services"][name]
        if not (isinstance(service, dict) and (extends := service.get("extends"))):
            return service
        extends = extends if isinstance(extends, dict) else {"service": extends}
        if "file" in extends:
            file = folder / extends["file"]
            base = _moved(self._service(self._read(file), extends["service"], file.parent), file.parent)
        else:
            self._count(folder)
            base = self._service(data, extends["service"], folder)
        return merged_service(base, {key: value for key, value in service.items() if key != "extends"})


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def environment_of(service: Service) -> dict[str, str | None]:
    written = service.get("environment") or {}
    if isinstance(written, list):
        return {name: value if given else None for name, given, value in (each.partition("=") for each in written)}
    return dict(written)


def _moved(service: Service, folder: Path) -> Service:
    """Anchor a service's relative paths at the folder of the file that it is written in."""

    def path(entry: Any, key: str, always: bool) -> Any:
        if isinstance(entry, dict):
            return entry | {key: path(entry[key], key, always)} if key in entry else entry
        return f"{folder}/{entry}" if entry.startswith(".") or (always and entry[:1] not in "/~$") else entry

    volumes = [path(each, "source", False) for each in service.get("volumes") or []]
    env_files = [path(each, "path", True) for each in as_list(service.get("env_file") or [])]
    return service | {"volumes": volumes, "env_file": env_files}


def merged_service(base: Service, over: Service | None) -> Service:
    merged = dict(base)
    for key, value in (over or {}).items():
        old = base.get(key)
        if key == "environment":
            merged[key] = environment_of(base) | environment_of({key: value})
        elif key == "volumes" and old and value:
            merged[key] = list({_target(volume): volume for volume in (*old, *value)}.values())
        elif isinstance(old, dict) and isinstance(value, dict):
            merged[key] = merged_service(old, value)
        elif old and value and key not in ("command", "entrypoint") and (key == "env_file" or isinstance(old, list)):
            merged[key] = [*as_list(old), *(each for each in as_list(value) if each not in as_list(old))]
        else:
            merged[key] = value
    return merged


def _target(volume: Any) -> Any:
    return volume["target"] if isinstance(volume, dict) else re.sub(r"\$\{[^}]*\}", "", volume).split(":")[:2][-1]
