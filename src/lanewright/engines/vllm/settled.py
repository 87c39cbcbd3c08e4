"""vLLM's settled configuration: its config line, its cache's metric and, in development mode, /server_info."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from lanewright.engines.evidence import Evidence, dig
from lanewright.engines.settled import OF_THE_MODEL, flat, scalar, without_secrets

# What differs between two boots of one lane.
_VOLATILE = re.compile(
    r"(.*[._])?(port|ports|port_list|id|ip|addr|cache_dir|engine|time|_\w+|num_[cg]pu_blocks|kv_cache_size_tokens"
    r"|kv_cache_max_concurrency|kv_cache_memory_bytes)|_\w+|VLLM_\w*SHM_BUFFER_NAME"
)
_SHOWN_OTHERWISE = re.compile(
    r"model|max_seq_len|enable_prefix_caching|cache_config\.(cache_dtype|enable_prefix_caching|block_size"
    r"|gpu_memory_utilization)|model_config\.(hf_token|hf_\w*config\b.*)"
)
_OF_THE_MODEL = ("tokenizer", "revision", "tokenizer_revision")
_LONGEST_VALUE = 400
_ITEM = re.compile(r"""\s*(?:(\w+)=|['"](\w+)['"]: )(.*)""", re.DOTALL)
_SECTION = re.compile(r"\w+\((.*)\)|\{(.*)\}", re.DOTALL)
RECEIVED = r"non-default args:"
DISMISSALS = (r"Unknown vLLM environment variable detected: (\w+)",)


def settled(evidence: Evidence) -> dict[str, Any]:
    # The engine's own line outranks /server_info, which is the API process's copy and prints values in another way.
    found = dict(evidence.fact("whole_config") or {})
    found |= {f"cache_config.{name}": scalar(value) for name, value in (evidence.fact("cache_config") or {}).items()}
    if line := evidence.log.last(r"Initializing a V\d LLM engine .*? with config: (.*)"):
        found |= {OF_THE_MODEL * (name in _OF_THE_MODEL) + name: value for name, value in _fields(line[1])}
        defaults = evidence.log.first(r"Default (?:vLLM )?sampling parameters have been overridden by .*?: `(\{.*\})`")
        found["default_sampling"] = defaults[1] if defaults else "vLLM's own"
    return {name: value for name, value in found.items() if not _is_left_out(name, value)}


def whole_config(server_info: Any) -> dict[str, Any]:
    """Return the flat settings and variables in /server_info, without its secrets."""
    sections = [dig(server_info, name) for name in ("vllm_config", "vllm_env")]
    leaves = (leaf for section in sections if isinstance(section, dict) for leaf in flat(section))
    return without_secrets({name: value for name, value in leaves if not _is_left_out(name, value)})


def _is_left_out(name: str, value: Any) -> bool:
    if _VOLATILE.fullmatch(name) or _SHOWN_OTHERWISE.fullmatch(name):
        return True
    return isinstance(value, str) and (len(value) > _LONGEST_VALUE or " at 0x" in value)


def _fields(text: str, section: str = "") -> Iterator[tuple[str, Any]]:
    """Read Python's way of printing nested settings: `a=1, b=B(c=2), d={'e': 3}`."""
    for item in filter(None, map(_ITEM.fullmatch, _split(text))):
        name = section + (item[1] or item[2])
        inner = _SECTION.fullmatch(item[3]) if name.count(".") < 3 else None
        nested = list(_fields(inner[1] or inner[2] or "", f"{name}.")) if inner else []
        yield from nested or [(name, scalar(item[3]))]


def _split(text: str) -> Iterator[str]:
    """Split at the commas that are outside brackets and quotes."""
    start = depth = 0
    for mark in re.finditer(r"""'[^']*'|"[^"]*"|[][(){},]""", text):
        depth += (mark[0] in "([{") - (mark[0] in ")]}")
        if mark[0] == "," and depth == 0:
            yield text[start : mark.start()]
            start = mark.end()
    yield text[start:]
