"""Find each engine that a script, a systemd unit or a compose file starts."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise, product
from pathlib import Path, PurePath

from lanewright.errors import LanewrightError
from lanewright.serving.engines.base import Engine
from lanewright.serving.engines.registry import ENGINES
from lanewright.serving.importing import compose, shell, systemd
from lanewright.serving.importing.container import Container, from_docker_run
from lanewright.serving.importing.shell import ShellCommand
from lanewright.serving.importing.variables import DOLLAR, Variables
from lanewright.serving.lanes.document import parse_document

_COMPOSE = re.compile(r"""(?:^|[\r\n])[ \t]*+["']?services["']?[ \t]*:|^\s*\{\s*\"""")
_WRAPPERS = "uv uvx poetry pixi conda micromamba numactl taskset nice stdbuf timeout screen srun".split()
_PYTHON = re.compile(r"python[\d.]*")  # `ps` shows it before vllm
_SHELL = re.compile(r"(\S*/)?(ba|da|z)?sh( -[a-z]+| pipefail)* -[a-z]*c")
_NAMES_AN_ENGINE = re.compile(r"vllm|llama[.-]?(cpp|server)")


@dataclass
class Start:
    """How one engine is started."""

    engine: Engine
    program: list[str]
    words: list[str]
    env: dict[str, str]
    where: str
    container: Container | None = None
    notes: list[str] = field(default_factory=list)


def find_starts(text: str, name: str, folder: Path) -> dict[str, Start | LanewrightError]:
    """By the service's name, or by number. One that cannot be read matters only if it is chosen."""
    if _COMPOSE.search(text):
        return _services(text, name, folder)
    commands = systemd.commands(text, name) if systemd.UNIT.search(text) else shell.commands(text, name, Variables())
    found = (_command(each, f"{name}:{each.line}", folder) for each in _through_shells(commands, name))
    return {str(number): start for number, start in enumerate(filter(None, found), 1)}


def _services(text: str, name: str, folder: Path) -> dict[str, Start | LanewrightError]:
    document = parse_document(text, name, keep_case=True)
    services = document.data.get("services") if isinstance(document.data, dict) else None
    if not isinstance(services, dict):
        return {}
    variables, starts, others = compose.variables_in(folder), dict[str, Start | LanewrightError](), []
    for service, settings in services.items():
        where = document.places.get(("services", service), name)
        try:
            container = compose.from_service(service, document.data, folder, variables)
            container.notes += _overrides(folder / PurePath(name).name)
            if start := _in_container(container, where, folder):
                starts[service] = start
            continue
        except (AttributeError, LookupError, TypeError, ValueError, OSError):
            remedy = "check it with `docker compose config`, and import what that prints"
            problem = LanewrightError("this is not a compose service that can be read", where=where, remedy=remedy)
        except LanewrightError as error:
            problem = error.at(where)
        others.append(problem)
        started_by = [settings.get(key) for key in ("image", "entrypoint", "command") if isinstance(settings, dict)]
        if _NAMES_AN_ENGINE.search(repr(started_by)):
            starts[service] = problem
    if others and not starts:
        raise others[0]
    return starts


def _overrides(file: Path) -> list[str]:
    beside = (file.parent / f"{file.stem}.override.{ending}" for ending in ("yaml", "yml"))
    return [f"{each.name} was not read: import what `docker compose config` prints" for each in beside if each.exists()]


def _script_of(words: Sequence[str]) -> str | None:
    """What `sh -c` is given."""
    return words[-1].replace(DOLLAR, "$") if _SHELL.fullmatch(" ".join(words[:-1])) else None


def _through_shells(commands: list[ShellCommand], name: str) -> Iterator[ShellCommand]:
    variables = Variables()
    for outer in commands:
        if not (script := _script_of(outer.words)):
            yield outer
            continue
        variables.known = dict(outer.env)
        for inner in shell.commands(script, name, variables, outer.line):
            yield ShellCommand(inner.words, outer.env | inner.env, inner.line, [*outer.notes, *inner.notes])


def _command(command: ShellCommand, where: str, folder: Path) -> Start | None:
    try:
        if container := from_docker_run(command.words, command.env):
            start = _in_container(container, where, folder)
        else:
            start = _engine_in(command.words, command.env, where)
    except LanewrightError as error:
        raise error.at(where) from None
    if start:
        start.notes += command.notes
    return start


def _engine_in(words: Sequence[str], env: dict[str, str], where: str) -> Start | None:
    outer = PurePath(words[0]).name if words else ""
    reach = 12 if outer in _WRAPPERS else 2 if _PYTHON.fullmatch(outer) else 1
    for first, length, engine in product(range(reach), range(1, 5), ENGINES.values()):
        program = list(words[first : first + length])
        if re.fullmatch(engine.program, " ".join(program)):
            notes = [f"it ran under {words[0]}, which a twin does not: check build.executable"] * (outer in _WRAPPERS)
            return Start(engine, program, list(words[first + length :]), dict(env), where, notes=notes)
    return None


def _in_container(container: Container, where: str, folder: Path) -> Start | None:
    words = [*(container.entrypoint or []), *container.command]
    if script := _script_of(words):
        start, container.entrypoint = _in_script(container, script, where), []
    else:
        start = _engine_in(words, container.env, where)
    if start is None and container.entrypoint is None:
        engine = next((engine for engine in ENGINES.values() if re.search(engine.image, container.image)), None)
        mode = words[:1] if words[:1] in (["--server"], ["-s"]) else []  # images that hold several programs
        start = Start(engine, mode, words[len(mode) :], dict(container.env), where) if engine else None
    if start:
        start.container = container
        # The files still reach the twin, but Lanewright itself must know the engine's settings and its key.
        wanted = {*start.engine.flag_variables, start.engine.api_key_variable}
        start.env = {name: value for name, value in _env_files(container, folder).items() if name in wanted} | start.env
    return start


def _in_script(container: Container, script: str, where: str) -> Start | None:
    try:
        inner = shell.commands(script, where, Variables(container.env))
    except LanewrightError as error:
        error.where = where
        raise
    for command in inner:
        if start := _engine_in(command.words, container.env | command.env, where):
            start.notes += ["the container also ran other commands, which a twin does not"] * (len(inner) > 1)
            start.notes += command.notes
            return start
    return None


def _env_files(container: Container, folder: Path) -> dict[str, str]:
    variables = Variables()
    for file in dict.fromkeys(value for flag, value in pairwise(container.options) if flag == "--env-file"):
        if not variables.read_file(folder / file, literal=True):
            container.notes.append(f"{file} cannot be read here, so any engine settings in it are not knobs")
    return variables.known
