"""Turn a command line or a compose file into a lane file, losing nothing."""

from __future__ import annotations

import io
import json
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedSeq

from lanewright.config.variables import DOLLAR, at_hand, settled_text
from lanewright.engines.base import Engine
from lanewright.engines.flags import mentions
from lanewright.engines.llamacpp.companions import OWN_PROJECTOR, WITH_PROJECTOR
from lanewright.errors import LanewrightError
from lanewright.importers.compose_files import compose_program, is_found_by_compose, overrides_of
from lanewright.importers.container import describe
from lanewright.importers.knobs import ADDRESS_FLAGS, Flags, take_knobs
from lanewright.importers.secrets import without_secrets
from lanewright.importers.starts import Start, find_starts

_TYPESET = tuple("\u2013\u2014\u2018\u201c")
HUB_FLAGS = ("-hf", "-hfr", "--hf-repo")
_EXAMPLES = "`vllm serve …`, `llama-server …`, `docker run …` or a compose file"


@dataclass
class Imported:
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


def import_lane(text: str, name: str, folder: Path, service: str | None = None, file: Path | None = None) -> Imported:
    """`folder` is where the text's relative paths start, and `file` is the file that holds it, if one does."""
    start = chosen_start(text, name, folder, service, file)
    try:
        return _lane(start, folder, file)
    except LanewrightError as error:
        raise error.at(start.where) from None


def chosen_start(text: str, name: str, folder: Path, service: str | None, file: Path | None) -> Start:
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


def command_as_written(start: Start) -> tuple[list[str], list[str]] | None:
    """Return what stands before the engine's flags, and those flags; or None if they are inside a script."""
    words, before = (
        [at_hand(word).replace(DOLLAR, "$") for word in start.written],
        len(start.written) - len(start.words),
    )
    if before < 0 or start.written[before:] != start.words:
        return None
    return words[:before], [word for word in words[before:] if word]


def _flags(start: Start, env: dict[str, str]) -> Flags:
    """The engine's flags, without its address. Variables that act as flags move out of `env`, and its key moves in."""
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
        [word for word in map(settled_text, (*written.leading, *defaults.rest(), *written.rest())) if word], engine
    )


def _lane(start: Start, folder: Path, file: Path | None) -> Imported:
    engine, container, env = start.engine, start.container, dict(start.env)
    build = {"container": describe(container, env)} if container else {"executable": settled_text(start.program[0])}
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
    lane, more_notes = without_secrets(lane, container)
    return Imported({key: value for key, value in lane.items() if value}, notes + more_notes)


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


def _origin(start: Start, file: Path | None) -> dict[str, str]:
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


def _next_steps(start: Start, lane: dict[str, Any], folder: Path, file: Path | None) -> Iterator[str]:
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


def _stop_and_start(start: Start, file: Path | None) -> dict[str, str] | None:
    if start.service and file:
        chosen = [] if is_found_by_compose(file) else ["--file", file.name]
        program, name = [*(compose_program() or ["docker", "compose"]), *chosen], start.service
    elif start.container and start.container.name and not start.service and "--rm" not in start.written:
        program, name = list(start.container.program), at_hand(start.container.name)
    else:
        return None
    there = f"cd {shlex.quote(str(file.parent))} && " if start.service and file else ""
    return {verb: there + shlex.join([*program, verb, name]) for verb in ("stop", "start")}
