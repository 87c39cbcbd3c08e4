"""Turn a command line or a compose file into a lane file, losing nothing."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any

from ruamel.yaml import YAML

from lanewright.errors import LanewrightError
from lanewright.redact import Redactor, holds_secret, secrets_in
from lanewright.serving.engines.base import Engine
from lanewright.serving.importing.container import launcher
from lanewright.serving.importing.knobs import Flags, take_knobs
from lanewright.serving.importing.starts import Start, find_starts
from lanewright.serving.importing.variables import DOLLAR, OPEN, refuse_computed, settled

_TYPESET = tuple("\u2013\u2014\u2018\u201c")
_EXAMPLES = "`vllm serve …`, `llama-server …`, `docker run …` or a compose file"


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
    starts = find_starts(text, name, folder)
    if not starts:
        raise LanewrightError("nothing here starts vLLM or llama.cpp", where=name, remedy=f"give {_EXAMPLES}")
    if (service is None and len(starts) > 1) or (service is not None and service not in starts):
        what = f"there is no engine named {service!r}" if service else f"this starts {len(starts)} engines"
        raise LanewrightError(what, where=name, remedy=f"choose one with --service: {', '.join(starts)}")
    start = starts[service] if service is not None else next(iter(starts.values()))
    if isinstance(start, LanewrightError):
        raise start
    try:
        return _lane(start)
    except LanewrightError as error:
        raise error.at(start.where) from None


def _settled(word: str) -> str:
    return settled(word).replace(DOLLAR, "$")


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
    defaults.take("--host", "--port", *written.given)  # a flag wins over a variable
    for flag in written.given.keys() & {"--config", "--models-preset"}:
        raise LanewrightError(f"{flag} names a file of more settings", remedy="write them as flags, and import that")
    return Flags(
        [word for word in map(_settled, (*written.leading, *defaults.rest(), *written.rest())) if word], engine
    )


def _lane(start: Start) -> Imported:
    engine, container, env = start.engine, start.container, dict(start.env)
    flags, notes = _flags(start, env), [*start.notes, *(container.notes if container else [])]
    models = [*flags.leading, *flags.take(*engine.model_flags)]
    if len(models) != 1:
        what = "it names no model" if not models else "it has a word that is neither a flag's value nor the model"
        causes = [note for note in notes if "was read as empty" in note or "cannot be read here" in note]
        raise LanewrightError(what, remedy="; ".join(causes) or "name one model, and check the line continuations")
    for file in flags.take(*engine.model_file_flags):
        models[0] = f"{models[0].partition(':')[0]}:{PurePath(file).stem}"
    names = next((flags.given[flag] for flag in engine.name_flags if flag in flags.given), ())
    name = re.sub(r"[^\w./-]+", "-", names[0] if names else PurePath(models[0]).name.removesuffix(".gguf"))
    if names == (name,):
        flags.take(*engine.name_flags)
    knobs = take_knobs(flags, engine)

    lane: dict[str, Any] = {"name": name.strip("./-")[:100] or "lane", "engine": engine.name, "model": models[0]}
    lane |= {"knobs": knobs, "args": flags.rest(), "env": env, "build": _build(start, models[0])}
    notes += [*_implied(engine, knobs, flags), *_next_steps(start, models[0], knobs)]
    return _without_secrets({key: value for key, value in lane.items() if value}, notes)


def _implied(engine: Engine, knobs: dict[str, Any], flags: Flags) -> Iterator[str]:
    for name, value in engine.implied_knobs(knobs).items():
        knob = engine.knobs[name]
        if name not in knobs and not flags.given.keys() & knob.spellings.keys():
            yield f"{name} was left to the engine; a lane sets it to {str(value).lower()}"


def _next_steps(start: Start, model: str, knobs: dict[str, Any]) -> Iterator[str]:
    container = start.container
    if container:
        here = container.host_path(model)
        yield (
            f"twins run in the image, through {container.program}; to run them without it, remove build:"
            + f" and set model: {here}" * bool(here)
        )
    if "--gpus" in container.options if container else knobs.keys() & {"gpu_layers", "memory_utilization"}:
        yield "a twin needs a free GPU: name one in twin.device, or say in twin.production how to stop and start this"


def _build(start: Start, model: str) -> dict[str, Any]:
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
        written = OPEN.sub(lambda match: match[2] or "", value)  # a default may be the secret itself
        if holds_secret(name, written):
            env[name] = f"${{{name}}}"
            notes.append(f"{name} is a secret, so it is not written here: export it")
        else:
            refuse_computed(value := value.replace("$(pwd)", str(Path.cwd())))
            env[name] = re.sub(r"\$\{(\w+)\}", r"${\1:-}", value).replace(DOLLAR, "$$")  # unset is empty
    start = lane["build"].get("launcher", {}).get("start", "")
    redactor = Redactor(secrets_in({}, [*lane.get("args", []), start]))
    masked = {key: value if key == "env" else redactor.data(value) for key, value in lane.items()}
    return Imported(masked, notes + ["*** stands for a secret: write it in, or move it to env"] * (masked != lane))
