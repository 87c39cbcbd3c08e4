"""The YAML file that vLLM and SGLang take after --config."""

from __future__ import annotations

import json
import re
import shlex
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import YAMLError

from lanewright.config.variables import literal
from lanewright.engines.base import Engine
from lanewright.engines.vllm import VLLM
from lanewright.engines.vllm.importing import switched_off
from lanewright.errors import LanewrightError
from lanewright.importers.command import EngineStart, Found, Source
from lanewright.importers.recognise import engine_by_flags

_PLAIN_KEYS = r"^(model|host|port|dtype)$|^(served|trust|uvicorn|api|enable)[-_]"  # none is a knob's


class _LastKeyCounts(SafeConstructor):
    """The engines keep the last value of a repeated key; ruamel.yaml would keep the first."""

    def check_mapping_key(self, *_: Any, **__: Any) -> bool:
        return True


def starts(source: Source) -> Found:
    """Read such a file by itself. Any other YAML may hold scripts, as SkyPilot's `run` is."""
    data = source.document().data
    if not isinstance(data, dict):
        return {}
    if data.keys() >= {"name", "engine", "model"}:
        raise LanewrightError("this is a lane file already", where=source.name, remedy="give it to `canary`")
    keys = [f"--{key.lstrip('-')}" for key in data]
    is_plain = "model" in data and all(re.search(_PLAIN_KEYS, key) for key in data)
    if (engine := engine_by_flags(keys, 0 if is_plain else 1)) and not isinstance(data.get("model"), dict | list):
        notes = ["flags on the command line outrank these: import that command to include them"]
        words = words_of(source.text, source.name, engine)
        return {"1": EngineStart(engine, [], words, {}, source.name, notes=notes, needs_model=False)}
    given = data["envs"] if isinstance(data.get("envs"), dict) else {}
    exports = "".join(f"export {name}={shlex.quote(str(value))}; " for name, value in given.items() if value)
    source.embedded.update({key: exports + text for key, text in data.items() if isinstance(text, str)})
    return {}


def words_of(text: str, name: str, engine: Engine) -> list[str]:
    """Return the flags that the engine makes of the file."""
    written, loader = Source(text, name, Path()).document().data or {}, YAML(typ="safe", pure=True)
    loader.Constructor = _LastKeyCounts
    if not isinstance(written, dict):
        raise LanewrightError("this is not a file of settings", where=name, remedy="write `flag: value` on each line")
    # The engines read YAML 1.1, where `yes` is true.
    text = "%YAML 1.1\n---\n" + re.sub(r"(?m)^(%YAML.*|---)", "", text.replace("\xa0", " "))
    try:
        typed = {str(key): value for key, value in (loader.load(text) or {}).items()}
        return [literal(word) for key in written for word in _words(key, written[key], typed.get(key), engine)]
    except (YAMLError, TypeError, ValueError) as error:
        raise LanewrightError("a value here cannot be a flag's", where=name, remedy="put it in quotes") from error


def _words(key: str, written: Any, typed: Any, engine: Engine) -> list[str]:
    key = key.lstrip("-").replace("_", "-")
    if typed is False:
        return switched_off(key) if engine is VLLM else []
    if written is None or written == []:
        return []
    values = (
        [] if typed is True else typed if isinstance(typed, list) else [typed if isinstance(typed, dict) else written]
    )
    return [f"--{key}", *(json.dumps(value) if isinstance(value, dict) else str(value) for value in values)]
