"""Turn a command line or a compose file into a lane file, losing nothing."""

from __future__ import annotations

import io
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path, PurePath
from typing import Any

from ruamel.yaml import YAML

from lanewright.errors import LanewrightError
from lanewright.redact import Redactor, secrets_in
from lanewright.serving.engines.base import Engine
from lanewright.serving.engines.registry import ENGINES
from lanewright.serving.importing import compose, shell
from lanewright.serving.importing.container import Container, from_docker_run, launcher
from lanewright.serving.importing.knobs import Flags, take_knobs
from lanewright.serving.lanes.document import parse_document, read_text

_WRAPPERS = ("uv", "uvx", "poetry", "pixi", "conda", "micromamba", "numactl", "taskset", "nice", "stdbuf")
_EXAMPLES = "`vllm serve …`, `llama-server …`, `docker run …` or a compose file"


@dataclass
class _Start:
    """How one engine is started."""

    engine: Engine
    program: list[str]
    words: list[str]
    env: dict[str, str]
    where: str
    container: Container | None = None
    notes: list[str] = field(default_factory=list)


@dataclass
class Imported:
    lane: dict[str, Any]
    notes: list[str] = field(default_factory=list)

    def as_yaml(self) -> str:
        yaml, text = YAML(), io.StringIO()
        yaml.width = 4096
        yaml.dump(self.lane, text)
        return "".join(f"# {' '.join(note.split())}\n" for note in self.notes) + text.getvalue()


def import_lane(text: str, name: str, folder: Path, service: str | None = None) -> Imported:
    """`folder` is where the text's relative paths start."""
    if re.search(r"""(?m)^["']?services["']?[ \t]*:|^\s*\{\s*\"""", text):
        starts = _services(text, name, folder)
    else:
        found = (_command(each, f"{name}:{each.line}") for each in shell.commands(text, name))
        starts = {str(number): start for number, start in enumerate(filter(None, found), 1)}
    if not starts:
        raise LanewrightError("nothing here starts vLLM or llama.cpp", where=name, remedy=f"give {_EXAMPLES}")
    if (service is None and len(starts) > 1) or (service is not None and service not in starts):
        what = f"there is no engine named {service!r}" if service else f"this starts {len(starts)} engines"
        raise LanewrightError(what, where=name, remedy=f"choose one with --service: {', '.join(starts)}")
    start = starts[service] if service else next(iter(starts.values()))
    try:
        return _lane(start)
    except LanewrightError as error:
        raise error.at(start.where) from None


def _services(text: str, name: str, folder: Path) -> dict[str, _Start]:
    document = parse_document(text, name, keep_case=True)
    variables = compose.dot_env(read_text(folder / ".env")) if (folder / ".env").is_file() else {}
    starts, where = {}, name
    try:
        for service in document.data["services"]:
            where = document.places.get(("services", service), name)
            if start := _in_container(compose.from_service(service, document.data, folder, variables), where):
                starts[service] = start
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        remedy = "check it with `docker compose config`, and import what that prints"
        raise LanewrightError("this is not a compose service that can be read", where=where, remedy=remedy) from error
    return starts


def _command(command: shell.ShellCommand, where: str) -> _Start | None:
    try:
        container = from_docker_run(command.words, command.env)
    except LanewrightError as error:
        raise error.at(where) from None
    start = _in_container(container, where) if container else _engine_in(command.words, command.env, where)
    if start:
        start.notes += command.notes
    return start


def _engine_in(words: Sequence[str], env: dict[str, str], where: str) -> _Start | None:
    wrapped = bool(words) and PurePath(words[0]).name in _WRAPPERS
    for first, length, engine in product(range(12 if wrapped else 1), range(1, 5), ENGINES.values()):
        program = list(words[first : first + length])
        if re.fullmatch(engine.program, " ".join(program)):
            notes = [f"it ran under {words[0]}, which a twin does not: check build.executable"] * bool(first)
            return _Start(engine, program, list(words[first + length :]), dict(env), where, notes=notes)
    return None


def _in_container(container: Container, where: str) -> _Start | None:
    words = [*(container.entrypoint or []), *container.command]
    if len(words) == 3 and PurePath(words[0]).name in ("sh", "bash") and words[1] in ("-c", "-lc"):
        inner = list(shell.commands(words[2].replace(shell.DOLLAR, "$"), where, container.env))
        starts = [start for each in inner if (start := _engine_in(each.words, container.env | each.env, where))]
        if starts and len(inner) > 1:
            container.notes.append("the container also ran other commands, which a twin does not")
        start, container.entrypoint = next(iter(starts), None), []
    else:
        start = _engine_in(words, container.env, where)
    if start is None and container.entrypoint is None:
        engine = next((engine for engine in ENGINES.values() if re.search(engine.image, container.image)), None)
        mode = words[:1] if words[:1] in (["--server"], ["-s"]) else []  # images that hold several programs
        start = _Start(engine, mode, words[len(mode) :], dict(container.env), where) if engine else None
    if start:
        start.container = container
    return start


def _settled(word: str) -> str:
    return shell.settled(word).replace(shell.DOLLAR, "$")


def _flags(start: _Start, env: dict[str, str]) -> Flags:
    """The engine's flags, without its address. Variables that act as flags move out of `env`, and its key moves in."""
    engine = start.engine
    from_env = [word for name, flag in engine.flag_variables.items() if name in env for word in (flag, env.pop(name))]
    written, defaults = Flags(start.words, engine), Flags(from_env, engine)
    if len(keys := written.given.get("--api-key", ())) == 1:  # a lane can take it from the environment only in env
        written.take("--api-key")
        env[engine.api_key_variable] = keys[0]
    written.drop_address()
    defaults.take("--host", "--port", *written.given)  # a flag wins over a variable
    for flag in written.given.keys() & {"--config", "--models-preset"}:
        raise LanewrightError(f"{flag} names a file of more settings", remedy="write them as flags, and import that")
    return Flags(
        [word for word in map(_settled, (*written.leading, *defaults.rest(), *written.rest())) if word], engine
    )


def _lane(start: _Start) -> Imported:
    engine, container, env = start.engine, start.container, dict(start.env)
    flags = _flags(start, env)
    models = [*flags.leading, *flags.take(*engine.model_flags)]
    if len(models) != 1:
        what = "it names no model" if not models else "it has a word that is neither a flag's value nor the model"
        raise LanewrightError(what, remedy="name one model, and check the line continuations")
    for file in flags.take(*engine.model_file_flags):
        models[0] = f"{models[0].partition(':')[0]}:{PurePath(file).stem}"
    names = next((flags.given[flag] for flag in engine.name_flags if flag in flags.given), ())
    name = re.sub(r"[^\w./-]+", "-", names[0] if names else PurePath(models[0]).name.removesuffix(".gguf"))
    if names == (name,):
        flags.take(*engine.name_flags)
    knobs = take_knobs(flags, engine)

    lane: dict[str, Any] = {"name": name.strip("./-")[:100] or "lane", "engine": engine.name, "model": models[0]}
    lane |= {"knobs": knobs, "args": flags.rest(), "env": env, "build": _build(start, models[0])}
    notes = [*start.notes, *(container.notes if container else [])]
    notes += [
        f"{knob} was left to the engine; a lane sets it to {str(value).lower()}"
        for knob, value in engine.implied_knobs(knobs).items()
        if knob not in knobs and not flags.given.keys() & engine.knobs[knob].spellings.keys()
    ]
    return _without_secrets({key: value for key, value in lane.items() if value}, notes)


def _build(start: _Start, model: str) -> dict[str, Any]:
    program, container = [_settled(word) for word in start.program], start.container
    if container is None:
        return {"executable": program[0]}
    if not container.image:
        raise LanewrightError("this service is built here and names no image", remedy="give it an `image:`")
    container.image, container.options = _settled(container.image), [_settled(word) for word in container.options]
    # Lanewright fetches a hub GGUF on this machine, so the container must be shown it.
    fetched_here = start.engine.model_format == "gguf" and not model.lower().endswith(".gguf")
    positional = model in start.words[:1] or program[-1:] == ["serve"]
    return {
        "launcher": launcher(container, program, ["{model}"] if positional else ["--model", "{model}"], fetched_here)
    }


def _without_secrets(lane: dict[str, Any], notes: list[str]) -> Imported:
    env = lane.get("env", {})
    for name, value in env.items():
        if not shell.UNSETTLED.fullmatch(value) and secrets_in({name: value}, []) - secrets_in({}, []):
            env[name] = f"${{{name}}}"
            notes.append(f"{name} is a secret, so it is not written here: export it")
        else:
            value = shell.settled(value) if "$(" in value else value
            env[name] = re.sub(r"\$\{(\w+)\}", r"${\1:-}", value).replace(shell.DOLLAR, "$$")  # unset is empty
    start = lane["build"].get("launcher", {}).get("start", "")
    redactor = Redactor(secrets_in({}, [*lane.get("args", []), start]))
    masked = {key: value if key == "env" else redactor.data(value) for key, value in lane.items()}
    return Imported(masked, notes + ["*** stands for a secret: write it in, or move it to env"] * (masked != lane))
