"""Tell what kind of file a text is, and find each engine that it starts."""

from __future__ import annotations

import configparser
import plistlib
import re
import shlex
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from xml.parsers.expat import ExpatError

from lanewright.config.document import parse_document
from lanewright.config.variables import DOLLAR, expand_set, literal
from lanewright.engines.registry import ENGINES
from lanewright.errors import LanewrightError
from lanewright.importers import (
    compose,
    config_file,
    dockerfile,
    helm,
    kubernetes,
    llama_swap,
    ollama,
    presets,
    systemd,
    windows,
)
from lanewright.importers.command import (
    EngineStart,
    Found,
    Source,
    engine_by_flags,
    engine_by_variables,
    in_container,
    names_an_engine,
    starts_in,
)
from lanewright.importers.shell.programs import name_of

_LINE = r"(?:^|[\r\n])[ \t]*+"
_FIRST = r"\A(?:[ \t]*+(?:[#;][^\r\n]*+|---[ \t]*+|%YAML[^\r\n]*+)?(?:\r\n?|\n))*+[ \t]*+"  # after any comments
_YAML = rf"""{_FIRST}(?:(?:- )?["']?[\w./-]++["']?[ \t]*+:(?:\s|\Z)|\{{\s*+["{{])"""
_KEY = _LINE + r"""["']?(?:{})["']?[ \t]*+:|"(?:{})":"""


def _has_key(*keys: str) -> str:
    return _KEY.format(*["|".join(keys)] * 2)


# The first kind whose patterns are all found.
_KINDS = {
    "kubernetes": (_YAML, _has_key("apiVersion"), _has_key("kind")),
    "compose": (_YAML, _has_key("services", "include")),
    "llama-swap": (_YAML, _has_key("models"), r"""\bcmd["']?:"""),
    "helm": (_YAML, r"""\b(?:servingEngineSpec|image)["']?:|(?m:^ollama:)"""),
    "settings": (_YAML,),
    "launchd": (rf"{_FIRST}<(?:\?xml|!DOCTYPE|plist)",),
    "modelfile": (
        rf"(?i){_FIRST}(?:FROM|PARAMETER|SYSTEM|TEMPLATE)\s",
        r"(?im)\A(?![\s\S]*?^(?:RUN|CMD|ENTRYPOINT|ENV|COPY) (?-i:[\[A-Z/.]|\w+[ -]))|^(?:PARAMETER|SYSTEM|TEMPLATE) ",
    ),
    "dockerfile": (rf"(?i){_FIRST}(?:FROM|ARG) ", r"(?m)^(?:FROM|from \S+\s*$)"),
    "systemd": (rf"(?i){_FIRST}(?:\[(?:Unit|Service|Container|Install)\]|(?:ExecStart|Environment(?:File)?)[ \t]*=)",),
    "supervisord": (rf"{_FIRST}\[", rf"{_LINE}\[program:"),
    "presets": (rf"{_FIRST}(?:version[ \t]*=|\[[^\s\[\]][^\]\r\n]*+\][ \t]*+(?:[\r\n;#]|\Z))", rf"{_LINE}\["),
    "python": (r"(?m)\A#!.*python|^(?:import \w[\w.]*|from \w[\w.]* import .*)\r?$",),
}
_FENCED = re.compile(r"(?ms)^[ \t]*+```[\w-]*+[ \t]*+\n(.*?)(?:^[ \t]*+```|\Z)")
_OTHER_SERVERS = {
    r"llama_cpp\.server|llama-cpp-python": "llama-cpp-python's server",
    r"vllm\.entrypoints\.api_server": "vLLM's demo server",
    **{name.lower(): name for name in ("KoboldCpp", "llamafile", "LMDeploy", "LocalAI", "TabbyAPI", "Aphrodite")},
    r"text-generation-(inference|launcher)": "TGI",
    r"trtllm-serve|tritonserver": "TensorRT-LLM or Triton",
}
_MOST_EMBEDDED = 20


def kind_of(text: str) -> str:
    found = (kind for kind, patterns in _KINDS.items() if all(re.search(pattern, text) for pattern in patterns))
    return next(found, "script")


def find_starts(text: str, name: str, folder: Path, file: Path | None = None) -> Found:
    """Find the engines, by name or by number, with one start for each model. Raises if there are none."""
    source = Source(text, name, folder, file)
    if not (found := _starts(source)):
        raise _nothing_in(source)
    return found


def _starts(source: Source, is_embedded: bool = False) -> Found:
    kind, problem = kind_of(source.text), None
    if kind == "script" and "```" in source.text:
        blocks = enumerate(_FENCED.findall(re.sub(r"\r\n?", "\n", source.text)), 1)
        source.embedded.update({f"block {number}": block for number, block in blocks})
    try:
        own = {} if source.embedded else _READERS[kind](source)
    except LanewrightError as error:
        own, problem = {}, error
        if kind == "kubernetes" and "{{" in source.text:
            problem = LanewrightError(
                "this is a template", where=error.where, remedy="import what `helm template` prints"
            )
    found = Found()
    for key, start in own.items():
        models = (
            {"": start}
            if isinstance(start, LanewrightError)
            else resolved(replace(start, kind=kind), source.folder, source.text)
        )
        for model, each in models.items():
            found[
                key
                if len(models) == 1 and (own.keys() - {key} or not key.isdecimal() or not model)
                else model
                if model not in found
                else f"{key}/{model}"
            ] = each
    # An installer holds its unit, and a manual its commands.
    embedded = [(name, text) for name, text in source.embedded.items() if names_an_engine(text) or ".gguf" in text]
    for name, text in embedded[:_MOST_EMBEDDED] * (not found and not is_embedded):
        with suppress(LanewrightError):
            for key, start in _starts(Source(text, f"{source.name} ({name})", source.folder), True).items():
                found[str(len(found) + 1) if key.isdecimal() or key in found else key] = start
    if problem and not found and (kind != "script" or names_an_engine(source.text)):
        raise problem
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
    kind, code = kind_of(source.text), re.sub(r"(?m)^[ \t]*+#.*", "", source.text).lower()
    if other := next((name for pattern, name in _OTHER_SERVERS.items() if re.search(pattern, code)), None):
        what, remedy = (
            f"this starts {other}, which is not one of {', '.join(ENGINES)}",
            "`compare` and `audit` take its URL",
        )
    elif kind == "python":
        what, remedy = "this is Python, which import neither runs nor reads", "give the command that it starts"
    elif "llama-swap" in code and kind != "llama-swap":
        what, remedy = "this starts llama-swap", "import its config file"
    elif source.unread:
        seen = ", ".join(list(dict.fromkeys(source.unread))[-6:]).replace(DOLLAR, "$")
        what += f": it only has {seen}"
    elif kind in ("settings", "helm"):
        what += ": this YAML is not compose, Kubernetes, llama-swap or a --config file"
    return LanewrightError(what, where=source.name, remedy=remedy)


def _script(source: Source) -> Found:
    is_windows = source.name.lower().endswith((".bat", ".cmd", ".ps1")) or (
        not source.text.startswith("#!") and windows.LOOKS_LIKE_IT.search(source.text)
    )
    found, script = starts_in(windows.as_shell(source.text) if is_windows else source.text, source.name, source.folder)
    for start in (each for each in found.values() if isinstance(each, EngineStart) and is_windows):
        start.notes.append("a Windows script is read line by line, without its conditions: check the values")
    source.embedded.update(script.written)
    for command in script.commands:
        own = next((word for word in command.words[:3] if word.endswith((".sh", ".py"))), None)
        source.unread.append(expand_set(own) if own else name_of(command.words[0])[:40])
    variables = {name: value for name, value in script.scope.values.items() if isinstance(value, str)}
    engine = None if found or script.written else engine_by_variables(variables)
    if engine and all(name_of(command.words[0]) == engine.name for command in script.commands):  # a file of variables
        env = {name: value for name, value in variables.items() if name not in ("0", "BASH_SOURCE")}
        return {"1": EngineStart(engine, [], [], script.scope.env or env, source.name, variables=variables)}
    return found


def _settings(source: Source) -> Found:
    """Read the file of --config, or else look for scripts in the YAML, as SkyPilot's `run` is."""
    data = parse_document(source.text, source.name, keep_case=True).data
    if not isinstance(data, dict):
        return {}
    if data.keys() >= {"name", "engine", "model"}:
        raise LanewrightError(
            "this is a lane file already", where=source.name, remedy="give it to `canary` or `render`"
        )
    keys = [f"--{key.lstrip('-')}" for key in data]
    is_plain = isinstance(data.get("model"), str) and data.keys() <= {
        "model",
        "host",
        "port",
        "dtype",
        "served-model-name",
    }
    engine = engine_by_flags(keys, 0 if is_plain else 1)
    if engine and engine.fetches_models and not isinstance(data.get("model"), dict | list):
        words = config_file.words_of(source.text, source.name, engine)
        notes = ["flags on the command line outrank these: import that command to include them"]
        return {"1": EngineStart(engine, [], words, {}, source.name, notes=notes, needs_model=False)}
    given = data.get("envs") if isinstance(data.get("envs"), dict) else {}
    exports = "".join(
        f"export {name}={shlex.quote(value)}; " for name, value in given.items() if isinstance(value, str)
    )
    source.embedded.update(
        {key: exports + value for key, value in data.items() if isinstance(value, str) and " " in value}
    )
    return {}


def _dockerfile(source: Source) -> Found:
    try:
        container = dockerfile.container_of(source.text, source.folder)
    except ValueError as error:
        raise LanewrightError("a quote is left open", where=source.name, remedy="close it") from error
    if not container.image:
        container.image = re.sub(r"[^a-z0-9]+", "-", source.folder.name.lower()).strip("-") or "engine"
        container.notes.append(f"twins need the image: docker build --tag {container.image} {source.folder}")
    container.notes.append("a Dockerfile has no GPUs or mounts: add those of your `docker run` to build.container")
    source.unread.extend(word for word in (*(container.entrypoint or ()), *container.command) if "." in word[-4:])
    start = in_container(container, source.name, source.folder)
    return {"1": start} if start else {}


def _launchd(source: Source) -> Found:
    try:
        job = plistlib.loads(source.text.strip().encode())
        env = {name: literal(value) for name, value in job.get("EnvironmentVariables", {}).items()}
        words = [literal(word) for word in job["ProgramArguments"]]
    except (ValueError, LookupError, AttributeError, TypeError, ExpatError) as error:
        raise LanewrightError("this is not a launchd job", where=source.name, remedy="check it with plutil") from error
    return starts_in(words, source.name, source.folder, env, job.get("WorkingDirectory"))[0]


def _supervisord(source: Source) -> Found:
    parser, found = configparser.ConfigParser(interpolation=None, strict=False, inline_comment_prefixes=";"), Found()
    try:
        parser.read_string(re.sub(r"%\(ENV_(\w+)\)s", r"${\1}", source.text))
        for name, job in ((name, job) for name, job in parser.items() if "command" in job):
            pairs = re.findall(r"""(\w++)=(?:"([^"]*)"|'([^']*)'|([^,\s]*))""", job.get("environment", ""))
            env = {key: "".join(values) for key, *values in pairs}
            started, _ = starts_in(shlex.split(job["command"]), source.name, source.folder, env, job.get("directory"))
            found |= dict(zip([name.removeprefix("program:")], started.values(), strict=False))
    except (configparser.Error, ValueError) as error:
        raise LanewrightError(
            "supervisord could not read this", where=source.name, remedy="check its quotes"
        ) from error
    return found


_READERS: dict[str, Callable[[Source], Found]] = {
    "compose": compose.starts,
    "dockerfile": _dockerfile,
    "helm": helm.starts,
    "kubernetes": kubernetes.starts,
    "launchd": _launchd,
    "llama-swap": llama_swap.starts,
    "modelfile": ollama.starts,
    "presets": presets.starts,
    "python": lambda _: {},
    "script": _script,
    "settings": _settings,
    "supervisord": _supervisord,
    "systemd": systemd.starts,
}
