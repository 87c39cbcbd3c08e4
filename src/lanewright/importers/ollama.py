"""Ollama's models, which no flag names: a Modelfile, or those that a file pulls."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path

from lanewright.config.variables import OPEN, Variables, expand_set
from lanewright.engines.ollama import OLLAMA
from lanewright.engines.ollama.importing import knobs_of_parameters
from lanewright.engines.ollama.modelfile import parse_modelfile
from lanewright.errors import LanewrightError
from lanewright.importers.command import EngineStart, Found, Source

_NAMED = re.compile(
    r"""\bollama["', ]{1,4}(?:pull|run|create)["', ]{1,4}(\w[\w./:-]*+|\$\$?\{[^}\n]{1,99}\}|\$\$?\w++)"""
)
_LISTED = re.compile(r"(?m)^[ \t]++(?:pull|models):[ \t]*+\n((?:[ \t]++- [^\n]*+\n?)++)")  # in its Helm chart


def starts(source: Source) -> Found:
    said = parse_modelfile(source.text, source.name)
    start = EngineStart(OLLAMA, [], [], {}, source.name, fields={"knobs": knobs_of_parameters(said.parameters)})
    own = [*said.texts, *["messages"] * bool(said.messages), *["adapter"] * bool(said.adapters)]
    own += ["projector"] * bool(said.sources[1:])
    if own and source.file is None:
        what = f"a lane cannot hold this Modelfile's {', '.join(own)}"
        raise LanewrightError(what, where=source.name, remedy="save it as a file, and import that")
    base = said.sources[0]
    is_file = base.startswith(".") or (base.endswith(".gguf") and not base.startswith(("/", "~", "hf.co/")))
    start.model = str(source.file) if own else str(Path(source.folder, base)) if is_file else base
    start.notes += [f"the model is this Modelfile, which adds its {', '.join(own)} to {base}"] * bool(own)
    start.notes.append(
        "a Modelfile has neither the name that clients call nor the server's variables: check name and env"
    )
    called = re.sub(r"(?i)[._-]?modelfile[._-]?", "", source.file.name) if source.file else ""
    if base.endswith(".gguf"):
        base = Path(base).stem
    elif own or said.parameters:  # clients that call the base model mean it as it is
        base = base.replace(":", "-")
    start.names = [called or base]
    return {"1": start}


def with_models(start: EngineStart, text: str) -> Found:
    """Return a start for each model that the text pulls or runs, or else the start as it is."""
    text = re.sub(r"(?m)^[ \t]*+(#|echo ).*", "", "\n".join([*start.beside, text, *start.files.values()]))
    named = [expand_set(Variables(start.env).filled(name.replace("$$", "$"))) for name in _NAMED.findall(text)]
    named += re.findall(r"""- +["']?(\w[\w./:-]*\w)(?!\S*:\s)""", "".join(_LISTED.findall(text))) * (
        start.kind == "helm"
    )
    models = [name for name in dict.fromkeys(named) if name and not OPEN.search(name) and "$" not in name]
    return {model: replace(start, model=model) for model in models} or {"": start}
