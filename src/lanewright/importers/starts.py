"""Tell what kind of file a text is, and find each engine that it starts."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from lanewright.config.variables import DOLLAR
from lanewright.engines.registry import ENGINES
from lanewright.errors import LanewrightError
from lanewright.files import unix_newlines
from lanewright.importers import (
    compose,
    config_file,
    dockerfile,
    helm,
    jobs,
    kubernetes,
    llama_swap,
    ollama,
    presets,
    systemd,
    windows,
)
from lanewright.importers.command import EngineStart, Found, Source, starts_in, unread_in
from lanewright.importers.recognise import engine_by_variables, kind_of, names_an_engine, without_comments
from lanewright.importers.shell.programs import name_of

__all__ = ["find_starts", "kind_of", "resolved"]

_FENCED = re.compile(r"(?ms)^[ \t]*+```[\w-]*+[ \t]*+\n(.*?)(?:^[ \t]*+```|\Z)")
_OTHER_SERVERS = {
    r"llama_cpp\.server|llama-cpp-python": "llama-cpp-python's server",
    r"vllm\.entrypoints\.api_server": "vLLM's demo server",
    **{name.lower(): name for name in ("KoboldCpp", "llamafile", "LMDeploy", "LocalAI", "TabbyAPI", "Aphrodite")},
    r"text-generation-(inference|launcher)": "TGI",
    r"trtllm-serve|tritonserver": "TensorRT-LLM or Triton",
}
_MOST_EMBEDDED = 20
_MOST_NOTES = 10


def find_starts(text: str, name: str, folder: Path, file: Path | None = None) -> Found:
    """Find the engines, by name or by number, with one start for each model. Raises if there are none."""
    if text.lstrip().startswith("```") and text.count("```") <= 2:  # pasted with its fence
        text = re.sub(r"(?m)^[ \t]*+```[\w-]*", "", text)
    source = Source(text, name, folder, file)
    if not (found := _starts(source) or _embedded(source)):
        raise _nothing_in(source)
    return found


def _starts(source: Source, around: str = "") -> Found:
    kind, found = kind_of(source.text), Found()
    for key, start in _READERS[kind](source).items():
        if isinstance(start, LanewrightError):
            found[key] = start
            continue
        repeats = source.notes[:_MOST_NOTES]
        models = resolved(
            replace(start, kind=kind, notes=[*start.notes, *repeats]), source.folder, f"{source.text}\n{around}"
        )
        for model, each in models.items():
            by_model = model and (key.isdecimal() or len(models) > 1)
            found[(f"{key}/{model}" if model in found else model) if by_model else key] = each
    return found


def _embedded(source: Source) -> Found:
    """Look in the files that this one holds, as an installer does its unit and a manual its commands."""
    found = Found()
    for name, text in [each for each in source.embedded.items() if names_an_engine(each[1])][:_MOST_EMBEDDED]:
        with suppress(LanewrightError):
            inner = Source(text, f"{source.name} ({name})", source.folder)
            for key, start in _starts(inner, source.text).items():
                start = replace(start, kind="embedded") if isinstance(start, EngineStart) else start
                found[str(len(found) + 1) if key.isdecimal() or key in found else key] = start
    return found


def resolved(start: EngineStart, folder: Path, text: str = "") -> Found:
    """Return a start for each model of a server that has several, by name; or else just this one."""
    try:
        if presets.is_router(start):
            return presets.routed(start, folder)
    except LanewrightError as error:
        return {"": error.at(start.where)}
    return {"": start} if start.engine.model_flags or start.model else ollama.with_models(start, text)


def _nothing_in(source: Source) -> LanewrightError:
    what, remedy = "nothing here starts an engine", "give the command, script, unit or manifest that does"
    kind, code = kind_of(source.text), without_comments(source.text).lower()
    if other := next((name for pattern, name in _OTHER_SERVERS.items() if re.search(pattern, code)), None):
        what = f"this starts {other}, which is not one of {', '.join(ENGINES)}"
        remedy = "`compare` and `audit` take its URL"
    elif kind == "python":
        what, remedy = "this is Python, which import neither runs nor reads", "give the command that it starts"
    elif through := re.search(r"llama-swap|docker[ -]compose(?= )", code):
        what, remedy = f"this starts {through[0]}", "import its config file"
    elif source.unread:
        what += f": it only has {', '.join(list(dict.fromkeys(source.unread))[-6:]).replace(DOLLAR, '$')}"
    elif kind in ("settings", "helm"):
        what += ": this YAML is not compose, Kubernetes, llama-swap or a --config file"
    return LanewrightError(what, where=source.name, remedy=remedy)


def _script(source: Source) -> Found:
    text = unix_newlines(source.text)
    if not text.startswith("#!") and (blocks := _FENCED.findall(text)):
        source.embedded.update({f"block {number}": block for number, block in enumerate(blocks, 1)})
        return {}
    is_windows = windows.is_script(source.name, text)
    try:
        found, script = starts_in(windows.as_shell(text) if is_windows else text, source.name, source.folder)
    except LanewrightError:
        if names_an_engine(text):
            raise
        return {}
    for start in (each for each in found.values() if isinstance(each, EngineStart) and is_windows):
        start.notes.append("a Windows script is read line by line, without its conditions: check the values")
    source.embedded.update(script.written)
    source.unread.extend(unread_in(script))
    values = script.scope.values.items()
    env = script.scope.env or {
        name: value for name, value in values if isinstance(value, str) and name not in ("0", "BASH_SOURCE")
    }
    engine = None if found or script.written else engine_by_variables(env)
    if engine and all(name_of(command.words[0]) == engine.name for command in script.commands):  # a file of variables
        return {"1": EngineStart(engine, [], [], env, source.name, beside=script.lines())}
    return found


_READERS: dict[str, Callable[[Source], Found]] = {
    "compose": compose.starts,
    "dockerfile": dockerfile.starts,
    "helm": helm.starts,
    "kubernetes": kubernetes.starts,
    "launchd": jobs.launchd,
    "llama-swap": llama_swap.starts,
    "modelfile": ollama.starts,
    "presets": presets.starts,
    "python": lambda _: {},
    "script": _script,
    "settings": config_file.starts,
    "supervisord": jobs.supervisord,
    "systemd": systemd.starts,
}
