"""Find the engine in a command, a script or a container."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from lanewright.config.document import Document, parse_document
from lanewright.config.knobs import Flags
from lanewright.config.variables import COMPUTED, DOLLAR, OPEN, Variables, expand_set, literal
from lanewright.engines.base import Engine
from lanewright.engines.flags import mentions, options
from lanewright.errors import LanewrightError
from lanewright.importers import shell
from lanewright.importers.container import ImportedContainer, from_docker_run, readable_text
from lanewright.importers.recognise import engine_by_flags, engine_by_image, engine_in, program_name
from lanewright.importers.shell import ShellCommand, programs
from lanewright.importers.shell.script import tidied
from lanewright.servers.containers.docker_run import option, values_of

_OWN_PROGRAM = re.compile(r"python[\d.]*|(ba)?sh|sleep|tail|ray|uvicorn|pull|run|create|.*\.(sh|py)")
_PROBE = "--an-argument"
_SERVES = (["serve"], ["start"])


@dataclass(frozen=True)
class Source:
    """A text to import. Relative paths in it start at `folder`."""

    text: str
    name: str
    folder: Path
    file: Path | None = None
    unread: list[str] = field(default_factory=list)  # the programs that it runs, if none is an engine
    embedded: dict[str, str] = field(default_factory=dict)  # other files that it holds, by name
    notes: list[str] = field(default_factory=list)  # on the text as a whole

    def document(self) -> Document:
        """Read it as YAML. Of a repeated key the last counts, as it does for Helm and the engines."""
        return parse_document(self.text, self.name, keep_case=True, repeats=self.notes)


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
    service: str | None = None  # what its file calls it
    kind: str = "script"  # of that file
    cwd: str | None = None
    files: Mapping[str, str] = field(default_factory=dict)  # the text of those that its script writes
    env_files: list[Path] = field(default_factory=list)  # that may hold its secrets
    beside: list[str] = field(default_factory=list)  # the other commands of its script
    model: str | None = None  # if no flag names it
    needs_model: bool = True  # or else its kind of file may leave that to another
    names: list[str] = field(default_factory=list)  # that clients call, if something stands before the engine
    fields: dict[str, dict[str, object]] = field(default_factory=dict)  # of the lane's `serve` and `knobs`

    def start_in(self, cwd: str) -> None:
        """Set the folder of this machine in which it is started, unless that is known."""
        if not self.container:
            self.cwd = self.cwd or cwd
        elif "$" not in expand_set(cwd):
            self.container.anchor(cwd)

    def path(self, written: str, folder: Path) -> Path | None:
        """Return where a file that the engine reads is on this machine."""
        inside = str(Path(self.cwd or "", written))
        here = self.container.host_path(inside, folder) if self.container else folder / inside
        return Path(here) if here else None

    def read(self, written: str, folder: Path) -> str | None:
        known = {**self.files, **(self.container.files if self.container else {})}
        here = self.path(written, folder)
        return known.get(str(Path(self.cwd or "", written))) or (readable_text(here) if here else None)


# By name or by number. One that cannot be read matters only if it is chosen.
Found = dict[str, EngineStart | LanewrightError]


def start_of(words: Sequence[str], env: dict[str, str], where: str, folder: Path) -> EngineStart | None:
    """Return the engine that one command starts, by itself or in a container."""
    try:
        if container := from_docker_run([*map(expand_set, words[:2]), *words[2:]], env):
            return in_container(container, where, folder)
    except LanewrightError as error:
        raise error.at(where) from None
    if not (found := engine_in(words)):
        return None
    engine, first, end = found
    program, env = list(words[first:end]), env | programs.assignments_in(words[:first])
    notes = [programs.wrapper_note(words[:first])] * (programs.name_of(words[0]) in programs.WRAPPERS)
    if unknown := OPEN.search(expand_set(program[0])) or COMPUTED.search(program[0]):
        program[0] = program_name(words[first:])
        notes.append(f"its path has {unknown[0]}, which is not known here: check build.executable")
    return EngineStart(engine, program, list(words[end:]), env, where, notes=notes, written=list(words))


def starts_in(
    source: str | Sequence[str], where: str, folder: Path, env: Mapping[str, str] | None = None, cwd: str | None = None
) -> tuple[Found, shell.Script]:
    """Return the engines that a script or a command starts on this machine, and what else was seen of it."""
    starts: dict[int, EngineStart | LanewrightError | None] = {}  # by its words' id, which a copy of a command keeps

    def starts_one(command: ShellCommand) -> bool:
        words = ["sudo"] * ("sudo" in command.prefix and "run" in command.words[1:3]) + command.words
        try:
            starts[id(command.words)] = start_of(words, command.env, command.where, folder)
        except LanewrightError as error:
            starts[id(command.words)] = error
        return bool(starts[id(command.words)])

    script = shell.follow(source, where, folder, starts_one, lambda path: readable_text(folder / path), env, cwd)
    found, seen = Found(), set[str]()
    for command in script.found:
        if isinstance(each := starts[id(command.words)], EngineStart):
            each.notes += command.notes
            each.written, each.files = [*command.prefix, *command.words], script.written
            each.beside += script.lines()
            each.env_files = [folder / file for file in script.sourced]
            if command.cwd:
                each.start_in(command.cwd)
            flags = Flags(each.words, each.engine)
            flags.drop_address()
            identity = repr([flags.leading, flags.rest(), each.env, each.container and each.container.image])
        else:
            identity = str(each)
        if each and identity not in seen:
            seen.add(identity)
            found[command.label if command.label and command.label not in found else str(len(found) + 1)] = each
    return found, script


def in_container(container: ImportedContainer, where: str, folder: Path) -> EngineStart | None:
    """Find the engine, and leave in the container's entrypoint and command only what precedes its flags."""
    words = [*(container.entrypoint or []), *container.command]
    env = _env_files(container, folder) | container.env
    if found := engine_in(words, anywhere=True):
        start: EngineStart | None = EngineStart(found[0], words[found[1] : found[2]], words[found[2] :], {}, where)
    else:
        start = _in_script(container, words, env, where, folder) or _by_image(container, where)
    if start is None:
        return None
    if [*(container.entrypoint or []), *container.command] == words:
        before = words[: len(words) - len(start.words)]
        is_whole = container.entrypoint is not None
        container.entrypoint, container.command = (before, []) if is_whole else (None, before)
    kept = container.command or container.entrypoint or []
    if not start.engine.takes_flags and kept[-1:] in _SERVES:  # Lanewright adds that word
        kept.pop()
    # Docker reads these files for the twin too, but Lanewright itself must know the engine's settings and its key.
    prefix, engine = start.engine.setting_variables, start.engine
    wanted = {name for name in env if name == engine.api_key_variable or (prefix and name.startswith(prefix))}
    start.env = {name: value for name, value in env.items() if name in wanted or name in container.env} | start.env
    return replace(start, container=container, written=words, cwd=start.cwd or container.workdir)


def _by_image(container: ImportedContainer, where: str) -> EngineStart | None:
    """Tell the engine from the image's name or its flags, where an entrypoint that cannot be seen takes the command."""
    words = container.command
    engine = engine_by_image(expand_set(container.base or container.image), words)
    if engine is None or (words and _OWN_PROGRAM.fullmatch(programs.name_of(words[0]))):
        return None
    if not engine.takes_flags and (container.entrypoint is not None or words):
        if words not in _SERVES:
            if not any(word.endswith(".sh") for word in (*(container.entrypoint or ()), *words)):
                return None  # a client, such as one that pulls models
            container.notes.append("its entrypoint cannot be read here; twins run the image's own")
        container.entrypoint, container.command, words = None, [], []
    elif container.entrypoint is not None and not (mentions(words, *engine.model_flags) or engine_by_flags(words, 1)):
        return None
    mode = words[:1] if words[:1] in (["--server"], ["-s"], ["serve"]) else []  # images that hold several programs
    return EngineStart(engine, mode, words[len(mode) :], {}, where)


def _in_script(
    container: ImportedContainer, words: list[str], env: dict[str, str], where: str, folder: Path
) -> EngineStart | None:
    """Find the engine in a script that the container runs. It stays if it can, since it may patch the engine."""
    if not words or not programs.script_in(programs.without_prefix(words)[1] or words):
        return None

    def follow(words: list[str]) -> shell.Script:
        read, cwd = partial(container.read, folder=folder), container.workdir
        try:
            return shell.follow(words, where, folder, lambda each: bool(engine_in(each.words)), read, env, cwd, False)
        except LanewrightError as error:
            error.where = where
            raise

    if not (script := follow(words)).found:
        return None
    command = script.found[0]
    start = start_of(command.words, {}, where, folder)
    assert start
    start.files, start.cwd, start.beside = script.written, command.cwd, script.lines()
    start.notes = [f"its script starts {len(script.found)} engines, and this is the first"] * bool(script.found[1:])
    given = list(command.arguments)
    if given and any(_PROBE in each.words for each in follow([*words, _PROBE]).found):  # it passes its arguments on
        if words[-len(start.words) :] == start.words:
            return start
        own = Flags(start.words, start.engine)
        models = [*own.leading, *own.take(*start.engine.model_flags)]
        if all(any(word.endswith(model) for word in given) for model in models):
            if added := [word for each in options(start.words) if each.words[0] not in given for word in each.words]:
                shown = shlex.join(map(expand_set, added)).replace(DOLLAR, "$")
                start.notes.append(f"the entrypoint adds {shown}; move a flag into this file before you change it")
            return replace(start, words=given)
    start.notes += [note for note in command.notes if note.startswith(("line", "$", "the branch"))]
    inline = next((at for at, word in enumerate(words) if _as_script(word) == command.script), None)
    if (
        inline
        and command.span
        and (script.commands[1:] or command.notes or command.env != env or command.cwd)
        and start.engine.takes_flags
    ):
        text, (first, last) = command.script or "", command.span
        lead = re.match(r"""(?:\w+=(?:"[^"]*"|'[^']*'|[^\s"'])*\s+)*(?:exec\s+)?""", text[first:last])
        program = shlex.join(map(expand_set, command.words[: len(command.words) - len(start.words)]))
        rewritten = f'{text[:first]}{lead[0] if lead else ""}{program} "$@"{text[last:]}'
        container.entrypoint, container.command = [*words[:inline], literal(rewritten), "--"], []
        return start
    if script.commands[1:] or not inline:
        start.notes.append("twins start the engine directly, without the rest of the container's script")
    container.entrypoint, container.command = command.words[: len(command.words) - len(start.words)], []
    container.options += [option("--workdir", command.cwd)] if command.cwd and command.cwd != container.workdir else []
    start.env = {name: value for name, value in command.env.items() if value != env.get(name)}
    return start


def _as_script(word: str) -> str:
    return tidied(expand_set(word).replace(DOLLAR, "$"))


def _env_files(container: ImportedContainer, folder: Path) -> dict[str, str]:
    variables = Variables()
    for file in dict.fromkeys(map(expand_set, values_of(container.options, "--env-file"))):
        container.env_files.append(folder / file)
        if not variables.read_file(folder / file, literal=True):
            container.notes.append(f"{file} cannot be read here, so any engine settings in it are not knobs")
    return variables.known


def unread_in(script: shell.Script) -> list[str]:
    """Name what a script runs, for when none of it is an engine."""
    own = ([word for word in each.words[:3] if word.endswith((".sh", ".py"))] for each in script.commands)
    return [expand_set([*words, each.words[0]][0])[:80] for words, each in zip(own, script.commands, strict=True)]
