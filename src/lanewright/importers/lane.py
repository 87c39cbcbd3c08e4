"""Turn a command line or a compose file into a lane file, losing nothing."""

from __future__ import annotations

import io
import json
import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedSeq

from lanewright.config.knobs import ADDRESS_FLAGS, Flags, take_knobs
from lanewright.config.variables import DOLLAR, OPEN, expand_set, expanded_text, read_env_file, refuse_computed
from lanewright.engines.base import Engine
from lanewright.engines.flags import mentions
from lanewright.engines.llamacpp.companions import OWN_PROJECTOR, WITH_PROJECTOR
from lanewright.errors import LanewrightError
from lanewright.importers.compose_files import compose_program, is_found_by_compose, overrides_of
from lanewright.importers.container import ImportedContainer, describe
from lanewright.importers.starts import EngineStart, find_starts
from lanewright.redact import Redactor, holds_secret, secrets_in

_TYPESET = tuple("\u2013\u2014\u2018\u201c")
HUB_FLAGS = ("-hf", "-hfr", "--hf-repo")
_EXAMPLES = "`vllm serve …`, `llama-server …`, `docker run …` or a compose file"


@dataclass
class ImportedLane:
    """An imported lane file's data, with notes for its user."""

    lane: dict[str, Any]
    notes: list[str] = field(default_factory=list)

    def as_yaml(self) -> str:
        yaml, text = YAML(), io.StringIO()
        yaml.width = 4096
        yaml.dump(_with_options_on_one_line(self.lane), text)
        return "".join(f"# {' '.join(note.split())}\n" for note in self.notes) + text.getvalue()


def _with_options_on_one_line(data: dict[str, Any]) -> dict[str, Any]:
    def laid_out(key: str, value: Any) -> Any:
        if isinstance(value, list) and key in ("options", "command", "entrypoint"):
            (words := CommentedSeq(value)).fa.set_flow_style()
            return words
        return _with_options_on_one_line(value) if isinstance(value, dict) else value

    return {key: laid_out(key, value) for key, value in data.items()}


def import_lane(
    text: str, name: str, folder: Path, service: str | None = None, file: Path | None = None
) -> ImportedLane:
    """Make a lane from a command, unit or compose file. Relative paths in `text` start at `folder`."""
    start = chosen_start(text, name, folder, service, file)
    try:
        return _lane(start, folder, file)
    except LanewrightError as error:
        raise error.at(start.where) from None


def chosen_start(text: str, name: str, folder: Path, service: str | None, file: Path | None) -> EngineStart:
    starts = find_starts(text, name, folder, file)
    if not starts:
        raise LanewrightError("nothing here starts vLLM or llama.cpp", where=name, remedy=f"give {_EXAMPLES}")
    if (service is None and len(starts) > 1) or (service is not None and service not in starts):
        what = f"there is no engine named {service!r}" if service else f"this starts {len(starts)} engines"
        raise LanewrightError(what, where=name, remedy=f"choose one with --service: {', '.join(starts)}")
    start = starts[service] if service is not None else next(iter(starts.values()))
    if isinstance(start, LanewrightError):
        raise start
    return start


def command_as_written(start: EngineStart) -> tuple[list[str], list[str]] | None:
    """Return what stands before the engine's flags, and those flags; or None if they are inside a script."""
    words, before = (
        [expand_set(word).replace(DOLLAR, "$") for word in start.written],
        len(start.written) - len(start.words),
    )
    if before < 0 or start.written[before:] != start.words:
        return None
    return words[:before], [word for word in words[before:] if word]


def _flags(start: EngineStart, env: dict[str, str]) -> Flags:
    """Return the flags without the address. Variables that act as flags leave `env`, and the API key joins it."""
    engine = start.engine
    if curled := next((word for word in start.words if word.startswith(_TYPESET)), None):
        what = f"a word starts with {curled[0]}, which a word processor or a web page puts for - or a quote"
        raise LanewrightError(what, remedy="type it again")
    from_env = [word for name, flag in engine.flag_variables.items() if name in env for word in (flag, env.pop(name))]
    written, defaults = Flags(start.words, engine), Flags(from_env, engine)
    if len(keys := written.given.get("--api-key", ())) == 1:  # a lane can take it from the environment only in env
        written.take("--api-key")
        env[engine.api_key_variable] = keys[0]
    written.drop_address()
    defaults.take(*ADDRESS_FLAGS, *written.given)  # a flag wins over a variable
    if (
        written.given.keys() & {"--models-dir", "--models-preset"}
        or {"LLAMA_ARG_MODELS_DIR", "LLAMA_ARG_MODELS_PRESET"} & env.keys()
    ):
        what = "this is llama.cpp's router, which serves several models, and a lane is one"
        raise LanewrightError(what, remedy="import `llama-server -m FILE` with one model's flags, for each model")
    for flag in written.given.keys() & {"--config"}:
        raise LanewrightError(f"{flag} names a file of more settings", remedy="write them as flags, and import that")
    return Flags(
        [word for word in map(expanded_text, (*written.leading, *defaults.rest(), *written.rest())) if word], engine
    )


def _lane(start: EngineStart, folder: Path, file: Path | None) -> ImportedLane:
    engine, container, env = start.engine, start.container, dict(start.env)
    build = {"container": describe(container, env)} if container else {"executable": expanded_text(start.program[0])}
    flags, notes = _flags(start, env), [*start.notes, *(container.notes if container else [])]
    from_hub = mentions(flags.rest(), *HUB_FLAGS) and not mentions(flags.rest(), *OWN_PROJECTOR, WITH_PROJECTOR)
    models = [*flags.leading, *flags.take(*engine.model_flags)]
    if len(models) != 1:
        what = "it names no model" if not models else "it has a word that is neither a flag's value nor the model"
        causes = [note for note in notes if "was read as empty" in note or "cannot be read here" in note]
        raise LanewrightError(what, remedy="; ".join(causes) or "name one model, and check the line continuations")
    name, aliases, name_args = _names(engine, flags, models[0])
    for model_file in flags.take(*engine.model_file_flags):
        models[0] = f"{models[0].partition(':')[0]}:{PurePath(model_file).stem}"
    knobs = take_knobs(flags, engine)

    lane: dict[str, Any] = {"name": name, "engine": engine.name, "model": models[0], "knobs": knobs}
    lane |= {
        "args": [*flags.rest(), *name_args, *[WITH_PROJECTOR] * from_hub],
        "env": env,
        "env_file": [],
        "build": build,
    }
    lane |= {"serve": aliases and {"aliases": aliases}, "imported": _origin(start, file)}
    notes += [*_implied(engine, knobs, flags), *_next_steps(start, lane, folder, file)]
    lane, more_notes = _without_secrets(lane, container)
    return ImportedLane({key: value for key, value in lane.items() if value}, notes + more_notes)


def _names(engine: Engine, flags: Flags, model: str) -> tuple[str, list[str], list[str]]:
    """Return the lane's name, the other names that clients may call, and any flag that must keep the engine's own."""
    given = next((flags.given[flag] for flag in engine.name_flags if flag in flags.given), ())
    is_file, separator = engine.model_format == "gguf" and model.lower().endswith(".gguf"), engine.name_separator
    # With no name given, vLLM serves the model as it was written, and llama.cpp a file by its name.
    served = [name for value in given for name in (value.split(separator) if separator else [value])]
    served = served or [PurePath(model).name if is_file else model]
    plain = served[0] if served[0][:1].isalnum() else PurePath(served[0]).name
    name = re.sub(r"[^\w./-]+", "-", plain).strip("./-")[:100] or "lane"
    if served == [name]:
        flags.take(*engine.name_flags)
        return name, [], []
    return name, [each for each in served if each and each != name], [] if given else [engine.name_flags[-1], served[0]]


def _origin(start: EngineStart, file: Path | None) -> dict[str, str]:
    program, flags = command_as_written(start) or ([], [])
    origin = {"program": shlex.join(program), "flags": shlex.join(flags)}
    if start.service and file:
        origin |= {"file": str(file), "override": "".join(map(str, overrides_of(file))), "service": start.service}
    return {key: value for key, value in origin.items() if value}


def _implied(engine: Engine, knobs: dict[str, Any], flags: Flags) -> Iterator[str]:
    for name, value in engine.implied_knobs(knobs).items():
        knob = engine.knobs[name]
        if name not in knobs and not flags.given.keys() & knob.spellings.keys():
            yield f"{name} was left to the engine; a lane sets it to {str(value).lower()}"


def _next_steps(start: EngineStart, lane: dict[str, Any], folder: Path, file: Path | None) -> Iterator[str]:
    container, described = start.container, lane["build"].get("container", {})
    if container:
        here = container.host_path(lane["model"], folder)
        yield (
            f"twins run in the image, through {container.program[-1]}; to run them without it, remove build:"
            + f" and set model: {here}" * bool(here)
        )
    uses_gpu = described.keys() & {"gpus", "devices"} or "nvidia" in described.get("options", ())
    if uses_gpu if container else lane["knobs"].keys() & {"gpu_layers", "memory_utilization"}:
        yield "a twin needs a free GPU: name one in twin.device, or say in twin.production how to stop and start this"
    if commands := _stop_and_start(start, file):
        yield "to have a canary stop this while it runs, and start it again, add this line:"
        yield f"twin: {json.dumps({'production': commands})}"


def _stop_and_start(start: EngineStart, file: Path | None) -> dict[str, str] | None:
    if start.service and file:
        chosen = [] if is_found_by_compose(file) else ["--file", file.name]
        program, name = [*(compose_program() or ["docker", "compose"]), *chosen], start.service
    elif start.container and start.container.name and not start.service and "--rm" not in start.written:
        program, name = list(start.container.program), expand_set(start.container.name)
    else:
        return None
    there = f"cd {shlex.quote(str(file.parent))} && " if start.service and file else ""
    return {verb: there + shlex.join([*program, verb, name]) for verb in ("stop", "start")}


def _without_secrets(lane: dict[str, Any], container: ImportedContainer | None) -> tuple[dict[str, Any], list[str]]:
    """Return the lane with a variable in place of each secret, and notes on what its user must still supply."""
    files = {file: read_env_file(file) or {} for file in container.env_files} if container else {}
    dotenv = {container.dotenv: read_env_file(container.dotenv) or {}} if container and container.dotenv else {}
    env, used, notes, hidden = {}, set[Path](), [], set[str]()
    for name, value in lane["env"].items():
        plain = expand_set(value).replace(DOLLAR, "$")
        is_secret = holds_secret(name, OPEN.sub(lambda match: match[2] or "", value))  # a default may be one too
        hidden |= secrets_in({name: plain}, [])
        # People keep secrets in an env_file under any name, so nothing is copied out of one.
        holder = next((file for file, values in files.items() if values.get(name) == plain), None)
        variable = name
        if is_secret and not holder:
            holder, variable = _holder(plain, name, dotenv)
        if holder or is_secret:
            env[name] = f"${{{variable}}}"
            used |= {holder} if holder else set()
            if not holder and os.environ.get(variable) != plain:
                notes.append(f"{name} is a secret, so it is not written here: export it")
        else:
            refuse_computed(value := value.replace("$(pwd)", str(Path.cwd())))
            env[name] = re.sub(r"\$\{(\w+)\}", r"${\1:-}", value).replace(DOLLAR, "$$")  # unset is empty
    described, origin = lane["build"].get("container", {}), lane["imported"]
    words = [*lane["args"], *(word for key in ("options", "entrypoint", "command") for word in described.get(key, ()))]
    masked = Redactor(secrets_in({}, words)).data({key: lane[key] for key in ("args", "build", "knobs", "model")})
    if any(masked[key] != lane[key] for key in masked):
        notes.append("*** stands for a secret: write it in, or move it to env")
    written = {key: shlex.split(origin[key]) for key in ("program", "flags") if key in origin}
    redactor = Redactor(hidden | secrets_in({}, [word for each in written.values() for word in each]))
    origin = origin | {key: shlex.join(redactor.data(each)) for key, each in written.items()}
    env_files = [str(file) for file in dict.fromkeys([*dotenv, *files]) if file in used]
    return lane | masked | {"env": env, "env_file": env_files, "imported": origin}, notes


def _holder(secret: str, name: str, dotenv: dict[Path, dict[str, str]]) -> tuple[Path | None, str]:
    """Return the file, or None for the environment, and the variable that Compose took a secret from."""
    for source, values in [*dotenv.items(), (None, os.environ if dotenv else {})]:
        if variables := [variable for variable, value in values.items() if value == secret]:
            return source, name if name in variables else variables[0]
    return None, name
