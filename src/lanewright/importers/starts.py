"""Find each engine that a script, a systemd unit or a compose file starts."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path, PurePath

from lanewright.config.document import parse_document
from lanewright.config.variables import DOLLAR, Variables, expand_set
from lanewright.engines.base import Engine
from lanewright.engines.flags import mentions
from lanewright.engines.registry import ENGINES
from lanewright.errors import LanewrightError
from lanewright.importers import compose, shell, systemd
from lanewright.importers.compose_files import read_project
from lanewright.importers.container import ImportedContainer, from_docker_run
from lanewright.importers.shell import ShellCommand
from lanewright.servers.containers.docker_run import values_of

_COMPOSE = re.compile(r"""(?:^|[\r\n])[ \t]*+["']?(services|include)["']?[ \t]*:|^\s*\{\s*\"""")
_WRAPPERS = "uv uvx poetry pixi conda micromamba numactl taskset nice stdbuf timeout screen srun".split()
_PYTHON = re.compile(r"python[\d.]*")  # `ps` shows it before vllm
_SHELL = re.compile(r"(\S*/)?(ba|da|z)?sh( -[a-z]+| pipefail)* -[a-z]*c")
_PASSES_ON = re.compile(r"\$\{?@")
_NAMES_AN_ENGINE = re.compile(r"vllm|llama[.-]?(cpp|server)")


@dataclass
class EngineStart:
    """How one engine is started."""

    engine: Engine
    program: list[str]
    words: list[str]
    env: dict[str, str]
    where: str
    container: ImportedContainer | None = None
    notes: list[str] = field(default_factory=list)
    written: list[str] = field(default_factory=list)  # the whole command, which ends with `words`
    service: str | None = None  # of a compose file


def find_starts(
    text: str, name: str, folder: Path, file: Path | None = None
) -> dict[str, EngineStart | LanewrightError]:
    """Find the engines, by service name or by number. One that cannot be read matters only if it is chosen."""
    if _COMPOSE.search(text):
        return _services(text, name, folder, file)
    commands = systemd.commands(text, name) if systemd.UNIT.search(text) else shell.commands(text, name, Variables())
    found = (_command(each, f"{name}:{each.line}", folder) for each in _through_shells(commands, name))
    return {str(number): start for number, start in enumerate(filter(None, found), 1)}


def _services(text: str, name: str, folder: Path, file: Path | None) -> dict[str, EngineStart | LanewrightError]:
    document = parse_document(text, name, keep_case=True)
    if not (isinstance(document.data, dict) and isinstance(document.data.get("services", {}), dict)):
        return {}
    try:
        project = read_project(document.data, folder, file)
    except LanewrightError as error:
        raise error.at(name) from None
    variables, starts, others = compose.variables_in(folder), dict[str, EngineStart | LanewrightError](), []
    for service, settings in project.data["services"].items():
        where = document.places.get(("services", service), name)
        try:
            container = compose.from_service(service, project, folder, variables)
            written = [*(container.entrypoint or []), *container.command]
            if start := _in_container(container, where, folder):
                starts[service] = replace(start, written=written, service=service)
            continue
        except (AttributeError, LookupError, TypeError, ValueError, OSError):
            remedy = "check it with `docker compose config`"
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


def _script_of(words: Sequence[str]) -> str | None:
    """Return what `sh -c` is given."""
    return words[-1].replace(DOLLAR, "$") if _SHELL.fullmatch(" ".join(words[:-1])) else None


def _through_shells(commands: list[ShellCommand], name: str) -> Iterator[ShellCommand]:
    variables = Variables()
    for outer in commands:
        if not (script := _script_of(outer.words)):
            yield outer
            continue
        variables.known = dict(outer.env)
        for inner in shell.commands(script, name, variables, outer.line):
            yield replace(inner, env=outer.env | inner.env, notes=[*outer.notes, *inner.notes])


def _command(command: ShellCommand, where: str, folder: Path) -> EngineStart | None:
    try:
        if container := from_docker_run(["sudo"] * ("sudo" in command.prefix) + command.words, command.env):
            start = _in_container(container, where, folder)
        else:
            start = _engine_in(command.words, command.env, where)
    except LanewrightError as error:
        raise error.at(where) from None
    if start:
        start.notes += command.notes
        start.written = [*command.prefix, *command.words]
    return start


def _engine_in(words: Sequence[str], env: dict[str, str], where: str) -> EngineStart | None:
    outer = PurePath(words[0]).name if words else ""
    reach = 12 if outer in _WRAPPERS else 2 if _PYTHON.fullmatch(outer) else 1
    for first, length, engine in product(range(reach), range(1, 5), ENGINES.values()):
        program = list(words[first : first + length])
        if re.fullmatch(engine.program, " ".join(program)):
            notes = [f"it ran under {words[0]}, which a twin does not: check build.executable"] * (outer in _WRAPPERS)
            return EngineStart(engine, program, list(words[first + length :]), dict(env), where, notes=notes)
    return None


def _in_container(container: ImportedContainer, where: str, folder: Path) -> EngineStart | None:
    """Find the engine, and leave in the container's entrypoint and command only what precedes its flags."""
    words = [*(container.entrypoint or []), *container.command]
    shell_end = next((end for end in range(3, min(len(words), 8) + 1) if _script_of(words[:end])), None)
    start = _in_script(container, words, shell_end, where) if shell_end else _engine_in(words, container.env, where)
    if start is None and not shell_end:
        start = _by_image(container, where)
    if start is None:
        return None
    if not shell_end:
        before = words[: len(words) - len(start.words)]
        _keep_before_flags(container, before)
        start.notes = []  # a wrapper such as numactl is kept, here
    start.container = container
    # Docker reads these files for the twin too, but Lanewright itself must know the engine's settings and its key.
    wanted = {*start.engine.flag_variables, start.engine.api_key_variable}
    start.env = {name: value for name, value in _env_files(container, folder).items() if name in wanted} | start.env
    return start


def _keep_before_flags(container: ImportedContainer, before: list[str]) -> None:
    if container.entrypoint is None:
        container.command = before
    else:
        container.entrypoint, container.command = before, []


def _by_image(container: ImportedContainer, where: str) -> EngineStart | None:
    """Tell the engine from the image's name, where its entrypoint or a script takes the command."""
    engine = next((engine for engine in ENGINES.values() if re.search(engine.image, container.image)), None)
    words = container.command
    if engine is None or not (container.entrypoint is None or mentions(words, *engine.model_flags)):
        return None
    mode = words[:1] if words[:1] in (["--server"], ["-s"]) else []  # images that hold several programs
    return EngineStart(engine, mode, words[len(mode) :], dict(container.env), where)


def _in_script(container: ImportedContainer, words: list[str], end: int, where: str) -> EngineStart | None:
    """Find the engine in the script `words[end - 1]`. The script stays, since it may prepare the engine."""
    script, arguments = shell.tidied(words[end - 1].replace(DOLLAR, "$")), words[end + 1 :]
    if arguments and (engine := _given_the_arguments(script)):
        _keep_before_flags(container, words[: end + 1])
        names_model = mentions(arguments, *engine.model_flags) or not arguments[0].startswith("-")
        if names_model or container.env.keys() & engine.flag_variables.keys():
            return EngineStart(engine, [], arguments, dict(container.env), where)
    try:
        inner = shell.commands(expand_set(script), where, Variables(container.env))
    except LanewrightError as error:
        error.where = where
        raise
    for command in inner:
        if start := _engine_in(command.words, container.env | command.env, where):
            start.words += arguments
            if len(inner) == 1 and not command.notes:
                container.entrypoint, container.command = start.program, []
            else:
                script = _with_arguments_for_flags(expand_set(script), command, start).replace("$", DOLLAR)
                container.entrypoint, container.command = [*words[: end - 1], script, "--"], []
                start.env = dict(container.env)
            return start
    return None


def _given_the_arguments(script: str) -> Engine | None:
    """Return the engine that the script passes its own arguments to."""
    for line in script.replace("\\\n", " ").splitlines():
        if passed := _PASSES_ON.search(line):
            for engine in ENGINES.values():
                if re.search(rf"(?:^|\s)(?:{engine.program})\s", line[: passed.start()][:500]):
                    return engine
    return None


def _with_arguments_for_flags(script: str, command: ShellCommand, start: EngineStart) -> str:
    """Return the script with "$@" in place of the engine's flags, which the lane now holds."""
    first, last = command.span
    program = re.search(rf"(?<!\S)(?:{start.engine.program})(?!\S)", script[first:last])
    if program is None:
        what = "this script spells the engine's program with a variable or quotes"
        raise LanewrightError(what, where=start.where, remedy="write the program's name plainly")
    return f'{script[: first + program.end()]} "$@"{script[last:]}'


def _env_files(container: ImportedContainer, folder: Path) -> dict[str, str]:
    variables = Variables()
    for file in dict.fromkeys(values_of(container.options, "--env-file")):
        container.env_files.append(folder / file)
        if not variables.read_file(folder / file, literal=True):
            container.notes.append(f"{file} cannot be read here, so any engine settings in it are not knobs")
    return variables.known
