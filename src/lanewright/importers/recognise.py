"""Tell which kind of file a text is, and which engine a command, an image or some settings belong to."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable, Sequence
from itertools import product

from lanewright.config.variables import COMPUTED, OPEN, expand_set
from lanewright.engines.base import Engine
from lanewright.engines.flags import last_value, mentions, options
from lanewright.engines.llamacpp import LLAMACPP
from lanewright.engines.registry import ENGINES
from lanewright.files import unix_newlines
from lanewright.importers.shell import programs

_FIRST = r"\A(?:[ \t]*+(?:[#;].*+|---[ \t]*+|%YAML.*+)?\n)*+[ \t]*+"  # after any comments
_YAML = rf"""{_FIRST}(?:(?:- )?["']?[\w./-]++["']?[ \t]*+:(?:\s|\Z)|\{{\s*+["{{])"""
_SECTION = r"\[ ?[^\s\[\]$\"!-][^\]\n]*+\][ \t]*+(?:[\n;#]|\Z)"


def _key(name: str) -> str:
    return rf"""(?m)^["']?(?:{name})["']?[ \t]*+:|\A\s*+\{{(?s:.*?)"(?:{name})"[ \t]*+:"""


# The first kind whose patterns are all found.
_KINDS = {
    "python": (rf"""\A#!.*python|{_FIRST}(?:import \w|from [\w.]++ import |\"\"\")""",),
    "script": (r"\A#!.*sh\b",),
    "kubernetes": (_YAML, _key("apiVersion"), _key("kind")),
    "compose": (_YAML, _key("services|include")),
    "llama-swap": (_YAML, _key("models"), r"""\bcmd["']?:"""),
    "helm": (_YAML, r"""(?m)(?:^[ \t-]*+|")(?:servingEngineSpec|image)["']?:|^ollama:"""),
    "settings": (_YAML,),
    "launchd": (rf"{_FIRST}<(?:\?xml|!DOCTYPE|plist)",),
    "dockerfile": (rf"{_FIRST}(?:FROM|ARG) ", r"(?m)^(?:CMD|ENTRYPOINT|ENV|EXPOSE|COPY|WORKDIR) "),
    "modelfile": (rf"(?i){_FIRST}(?:FROM|PARAMETER|SYSTEM|TEMPLATE) ",),
    "systemd": (
        rf"{_FIRST}(?:\[(?i:Unit|Service|Container|Install)\]|Environment(?:File)?[ \t]*+=)"
        r"|(?m:\A(?!(?s:.*?)(?:<<|```))(?s:.*?)^[ \t]*+ExecStart[ \t]*+=)",
    ),
    "supervisord": (rf"{_FIRST}\[", r"(?m)^\[program:"),
    "presets": (rf"{_FIRST}(?:version[ \t]*+=|{_SECTION})", rf"(?m)^[ \t]*+{_SECTION}"),
}
_NAMES_AN_ENGINE = re.compile(r"(?i)vllm|llama[._-]?(cpp|server)|llama serve|sglang|ollama|\.gguf")
_BESIDE_AN_ENGINE = re.compile(r"(router|proxy|web-?ui|exporter|bench\w*|swap|cpp-python|operator|gateway)[^/]*$")
_ANOTHER_SERVER = re.compile(r"whisper|sd-|tts|kobold|rpc|\.(py|sh)$")
_ONLY_ASKS = ("--help", "-h", "--version", "--list-devices")


def kind_of(text: str) -> str:
    text = textwrap.dedent(re.sub(r"(?m)^[ \t]*+#(?!!).*", "", unix_newlines(text).replace("\xa0", " ")))
    found = (kind for kind, patterns in _KINDS.items() if all(re.search(pattern, text) for pattern in patterns))
    return next(found, "script")


def without_comments(text: str) -> str:
    return re.sub(r"(?m)^[ \t]*+#.*", "", text)


def names_an_engine(text: str) -> bool:
    return bool(_NAMES_AN_ENGINE.search(text))


def program_name(words: Sequence[str]) -> str:
    """Return the name of the first word's program. If that is a variable without a value, tell it from the rest."""
    name = programs.name_of(words[0])
    if not (unknown := OPEN.fullmatch(name) or COMPUTED.fullmatch(name)):
        return name.removesuffix(".exe")
    if "-m" in words[1:3] and not _has_a_gguf(words):
        return "python3"
    named = (each for each in ("vllm", "sglang", "ollama") if each in unknown[0].lower())
    return next(named, "llama-server" if _has_a_gguf(words) or "llama" in unknown[0].lower() else name)


def _has_a_gguf(words: Sequence[str]) -> bool:
    return expand_set(last_value(words, "-m", "--model") or "").endswith(".gguf") or mentions(words, "-hf", "--hf-repo")


def engine_in(words: Sequence[str], anywhere: bool = False) -> tuple[Engine, int, int] | None:
    """Return the engine, and where the words that name its program start and end."""
    outer = program_name(words) if words else ""
    is_wrapper = anywhere or (outer in programs.WRAPPERS and (outer not in ("docker", "podman") or "exec" in words[:2]))
    reach = programs.MOST_WRAPPING if is_wrapper else 2 if outer.startswith("python") else 1  # `ps` shows it first
    names = [outer, *(programs.name_of(word).removesuffix(".exe") for word in words[1:reach])]
    for first, length, engine in product(range(len(names)), range(1, min(len(words), 5) + 1), ENGINES.values()):
        # Among a wrapper's words, a lone `llama-server` may be the name of a session or a container.
        is_placed = not first or length > 1 or "".join(words[first + 1 : first + 2])[:1] in ("-", "")
        is_placed = is_placed and not (first and " " in words[first])
        program = " ".join([names[first], *words[first + 1 : first + length]])[:300]
        if is_placed and re.fullmatch(engine.program, program) and not mentions(words[first:], *_ONLY_ASKS):
            return engine, first, min(first + length, len(words))
    # Until 2024 llama.cpp's was called `server`, and people rename their builds.
    is_a_server = "server" in outer and not _ANOTHER_SERVER.search(outer)
    return (LLAMACPP, 0, 1) if is_a_server and _has_a_gguf(words) else None


def engine_by_flags(words: Sequence[str], least: int) -> Engine | None:
    """Of the engines that take a hub model, return the one with the most knobs among these flags, if that many."""
    flags = {each.flag for each in options(words)}

    def fit(engine: Engine) -> tuple[int, bool, bool]:
        known = {spelling for knob in engine.knobs.values() for spelling in knob.spellings}
        return len(flags & known), mentions(words, *engine.model_flags), engine.name == "vllm"

    best = max((engine for engine in ENGINES.values() if engine.fetches_models), key=fit)
    return best if fit(best)[0] >= least else None


def engine_by_image(image: str, words: Sequence[str]) -> Engine | None:
    """Tell the engine from an image's name, or else from the flags that it is given."""
    if _BESIDE_AN_ENGINE.search(image.rpartition(":")[0] or image) or _ANOTHER_SERVER.search(image):
        return None
    if named := next((engine for engine in ENGINES.values() if re.search(engine.image, image.lower())), None):
        return named
    if not (words and (words[0].startswith("-") or "/" in words[0])):
        return None
    return LLAMACPP if _has_a_gguf(words) else engine_by_flags(words, 1)


def engine_by_variables(names: Iterable[str]) -> Engine | None:
    prefixes = {engine.setting_variables: engine for engine in ENGINES.values() if engine.setting_variables}
    return next((engine for name in names for prefix, engine in prefixes.items() if name.startswith(prefix)), None)
