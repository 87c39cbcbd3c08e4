"""Turn the way in which an engine is started into a lane file, losing nothing."""

from __future__ import annotations

import io
import os
import re
import shlex
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedSeq

from lanewright.config.knobs import Flags, take_knobs
from lanewright.config.variables import DOLLAR, expand_set, expanded_text, literal
from lanewright.engines.base import Engine
from lanewright.engines.flags import mentions
from lanewright.engines.llamacpp.companions import OWN_PROJECTOR, WITH_PROJECTOR
from lanewright.engines.ollama import OLLAMA
from lanewright.errors import LanewrightError
from lanewright.importers import advice
from lanewright.importers.command import EngineStart, Found
from lanewright.importers.compose_files import overrides_of
from lanewright.importers.container import describe
from lanewright.importers.flags import anchored, anchored_env, anchored_path, model_among, settled_flags
from lanewright.importers.secrets import without_secrets
from lanewright.importers.shell.programs import name_of
from lanewright.importers.starts import find_starts
from lanewright.redact import Redactor, secrets_in

HUB_FLAGS = ("-hf", "-hfr", "--hf-repo")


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
    text: str, name: str, folder: Path, service: str | None = None, file: Path | None = None, model: str | None = None
) -> ImportedLane:
    """Make a lane from a command or a deployment's file. Relative paths in `text` start at `folder`."""
    return lane_of(chosen_start(text, name, folder, service, file, model), folder, file, model)


def import_lanes(text: str, name: str, folder: Path, file: Path | None) -> dict[str, ImportedLane | LanewrightError]:
    return lanes_of(find_starts(text, name, folder, file), folder, file)


def lanes_of(starts: Found, folder: Path, file: Path | None) -> dict[str, ImportedLane | LanewrightError]:
    """Make a lane of each model, or say why not."""
    lanes: dict[str, ImportedLane | LanewrightError] = {}
    for key, start in starts.items():
        try:
            lanes[key] = start if isinstance(start, LanewrightError) else movable_lane_of(start, folder, file)
        except LanewrightError as error:
            lanes[key] = error
    return lanes


def chosen_start(
    text: str, name: str, folder: Path, service: str | None, file: Path | None, model: str | None = None
) -> EngineStart:
    return chosen_among(find_starts(text, name, folder, file), name, service, model)


def chosen_among(starts: Found, name: str, service: str | None, model: str | None = None) -> EngineStart:
    is_one_server = len({each.where for each in starts.values()}) == 1 and model is not None
    if service is None and (len(starts) == 1 or is_one_server):
        service = model if model in starts else next(iter(starts))
    if service not in starts:
        same = [key for key, each in starts.items() if isinstance(each, EngineStart) and each.service == service]
        if service is None or len(same) != 1:
            what = f"there is no engine named {service!r}" if service else f"this has {len(starts)} models"
            listed = ", ".join(key + _described(each) * key.isdecimal() for key, each in starts.items())
            remedy = f"choose one with --service: {listed}; or write a lane for each with --out FOLDER"
            raise LanewrightError(what, where=name, remedy=remedy)
        service = same[0]
    if isinstance(start := starts[service], LanewrightError):
        raise start
    return start


def _described(start: EngineStart | LanewrightError) -> str:
    if isinstance(start, LanewrightError):
        return ""
    flags = Flags(start.words, start.engine)
    model = [*flags.take(*start.engine.model_flags), *flags.leading, start.model or start.engine.name][0]
    return f" ({name_of(model).replace(DOLLAR, '$')}, line {start.where.rpartition(':')[2]})"


def command_as_written(start: EngineStart) -> tuple[list[str], list[str]] | None:
    """Return what stands before the engine's flags, and those flags; or None if they are inside a script."""
    words, before = (
        [expand_set(word).replace(DOLLAR, "$") for word in start.written],
        len(start.written) - len(start.words),
    )
    if before < 0 or start.written[before:] != start.words:
        return None
    return words[:before], [word for word in words[before:] if word]


def lane_of(start: EngineStart, folder: Path, file: Path | None = None, model: str | None = None) -> ImportedLane:
    """Make the lane of one start. `model` takes the place of the one that it names, if any."""
    try:
        return _lane(start, folder, file, model)
    except LanewrightError as error:
        raise error.at(start.where) from None


def movable_lane_of(start: EngineStart, folder: Path, file: Path | None, model: str | None = None) -> ImportedLane:
    """Make a lane whose paths are absolute, so that it can be saved anywhere."""
    start.start_in(literal(str(folder)))
    if model and not start.container:  # the user typed it here, not in the source's folder
        model = anchored_path(model, str(Path.cwd()), is_model=start.engine is not OLLAMA or Path(model).is_file())
    return lane_of(start, folder, file, model)


def _lane(start: EngineStart, folder: Path, file: Path | None, model: str | None) -> ImportedLane:
    engine, container, env, notes = start.engine, start.container, dict(start.env), list(start.notes)
    cwd = None if container or start.cwd is None or "$" in expand_set(start.cwd) else expanded_text(start.cwd)
    build = {"container": describe(container, env)} if container else _executable(start, cwd)
    notes += container.notes if container else []
    flags = model_among(settled_flags(_with_model(start, model), env, folder, notes), engine)
    _refuse_missing_values(flags, engine, notes)
    from_hub = mentions(flags.rest(), *HUB_FLAGS) and not mentions(flags.rest(), *OWN_PROJECTOR, WITH_PROJECTOR)
    as_written = _model(start, Flags([*flags.leading, *flags.rest()], engine), model, notes)
    if start.cwd and not container:
        notes.insert(0, f"relative paths start in {cwd or 'another folder'}: check that none is left below")
        if cwd:
            flags, env = anchored(flags, engine, cwd), anchored_env(env, cwd)
    model = _model(start, flags, model, [])
    name, aliases, name_args = _names(start, flags, as_written or engine.name)
    for model_file in flags.take(*engine.model_file_flags):
        model = f"{str(model).partition(':')[0]}:{PurePath(model_file).stem}"
    knobs = take_knobs(flags, engine) | _knobs_in_variables(engine, env) | start.fields.get("knobs", {})
    serve = {key: value for key, value in {"aliases": aliases, **start.fields.get("serve", {})}.items() if value}

    lane: dict[str, Any] = {"name": name, "engine": engine.name, "model": model, "knobs": knobs}
    lane |= {"args": [*flags.rest(), *name_args, *[WITH_PROJECTOR] * from_hub], "env": env, "env_file": []}
    lane |= {"build": build, "serve": serve, "imported": _origin(start, file)}
    notes += [*advice.implied(engine, knobs, flags), *advice.next_steps(start, lane, folder, file)]
    lane, notes = without_secrets(lane, notes, start)
    return ImportedLane({key: value for key, value in lane.items() if value or key == "model"}, notes)


def _executable(start: EngineStart, cwd: str | None) -> dict[str, str]:
    if not start.program:
        return {}
    program = expanded_text(start.program[0])
    return {"executable": os.path.normpath(Path(cwd, program)) if cwd and "/" in program else program}


def _with_model(start: EngineStart, model: str | None) -> EngineStart:
    """Leave out the start's own model if the user names one, since it may be a variable that is not set."""
    if model is None:
        return start
    flags = Flags(start.words, start.engine)
    flags.take(*start.engine.model_file_flags)
    old = [*flags.leading, *flags.take(*start.engine.model_flags)]
    return replace(start, words=[literal(model) if word in old and "$" in word else word for word in flags.rest()])


def _model(start: EngineStart, flags: Flags, chosen: str | None, notes: list[str]) -> str | None:
    """Take the model out of the flags."""
    models = [*flags.leading, *flags.take(*start.engine.model_flags)]
    if len(set(models)) > 1 or (models and not start.engine.model_flags):
        stray = Redactor(secrets_in({}, start.words)).text(models[-1])
        what = f"it has a word that is neither a flag's value nor the model: {stray[:40]!r}"
        raise LanewrightError(what, remedy="name one model, and check the line continuations")
    if model := chosen or next(iter(models), start.model):
        return model
    if start.needs_model and start.engine.model_flags:
        remedy = "; ".join(_causes(notes)) or "check the line continuations, or name one with --model"
        raise LanewrightError("it names no model", remedy=remedy)
    notes.insert(0, "THIS NAMES NO MODEL: fill in `model:` and `name:` below, or import again with --model NAME")
    return None


def _causes(notes: list[str]) -> list[str]:
    return [note for note in notes if re.search("was read as empty|cannot be read here|is not set|names no file", note)]


def _refuse_missing_values(flags: Flags, engine: Engine, notes: list[str]) -> None:
    counts = {knob.flag for knob in engine.knobs.values() if knob.type is not bool and knob.typed_or_none(["1"])}
    if bare := [flag for flag, values in flags.given.items() if flag in counts and not values]:
        if mentions(flags.rest(), *engine.model_flags) and not any(flags.given.get(f) for f in engine.model_flags):
            return  # the lack of a model is said first
        raise LanewrightError(f"{bare[0]} has no value", remedy="; ".join(_causes(notes)) or "give it one")


def _knobs_in_variables(engine: Engine, env: dict[str, str]) -> dict[str, Any]:
    """Take out of `env` the address, and the variables that are knobs."""
    if engine is OLLAMA:  # a twin has a home of its own, and only reads the store
        env |= {"OLLAMA_MODELS": f"{env['HOME']}/.ollama/models", **env} if "HOME" in env else {}
        for name in (engine.address_variable, "HOME", "PATH"):
            env.pop(name or "", None)
    knobs, rest = engine.take_variables({name: expand_set(value) for name, value in env.items()})
    for name in env.keys() - rest.keys():
        del env[name]
    return knobs


def _names(start: EngineStart, flags: Flags, model: str) -> tuple[str, list[str], list[str]]:
    """Return the lane's name, the other names that clients may call, and any flag that must keep the engine's own."""
    engine = start.engine
    given = next((flags.given[flag] for flag in engine.name_flags if flag in flags.given), ())
    is_file, separator = engine.model_format == "gguf" and model.lower().endswith(".gguf"), engine.name_separator
    # With no name given, vLLM serves the model as it was written, and llama.cpp a file by its name.
    own = [name for value in given for name in (value.split(separator) if separator else [value])]
    served = list(dict.fromkeys(start.names or own or [name_of(model) if is_file else model]))
    plain = served[0] if served[0][:1].isalnum() else PurePath(served[0]).name
    name = re.sub(r"[^\w./-]+", "-", plain).strip("./-")[:100] or "lane"
    if own == [name] or (served[0] == name and not own):
        flags.take(*engine.name_flags)
    keeps = [] if own or served[0] == name or not engine.name_flags else [engine.name_flags[-1], served[0]]
    return name, [each for each in served if each and each != name], keeps


def _origin(start: EngineStart, file: Path | None) -> dict[str, str]:
    program, flags = command_as_written(start) or ([], [])
    origin = {"program": shlex.join(program), "flags": shlex.join(flags)}
    if file and start.kind in ("compose", "llama-swap", "presets", "systemd"):
        override = "".join(map(str, overrides_of(file))) * (start.kind == "compose")
        origin |= {"file": str(file), "override": override, "service": start.service or ""}
    return {key: value for key, value in origin.items() if value}
