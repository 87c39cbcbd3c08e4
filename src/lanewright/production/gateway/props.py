"""What clients may know of an engine, in the shapes of llama.cpp's /props and of /v1/models."""

from __future__ import annotations

from typing import Any

Props = dict[str, Any]

_DEFAULTS = "default_generation_settings"
# Named one by one, because the page also has paths and a pairing code, and each release adds to it.
_PUBLIC = (
    *("total_slots", "modalities", "model_ftype", "build_info", "bos_token", "eos_token"),
    *("chat_template", "chat_template_tool_use", "chat_template_caps"),
)
_PUBLIC_TEXTS = ("samplers", "chat_format", "reasoning_format")  # among the defaults, where any number is public


def public_props(page: Any, context: int | None) -> Props:
    """Return the part of an engine's /props that clients may see. An engine without that page shows its context."""
    params = _mapping(_mapping(_mapping(page).get(_DEFAULTS)).get("params")).items()
    defaults: Props = {"params": {k: v for k, v in params if isinstance(v, int | float) or k in _PUBLIC_TEXTS}}
    defaults |= {"n_ctx": context} if context else {}
    return {_DEFAULTS: defaults} | {name: value for name, value in _mapping(page).items() if name in _PUBLIC}


def _mapping(value: Any) -> Props:
    return value if isinstance(value, dict) else {}


def props_page(props: Props, name: str, asleep: bool) -> Props:
    """Return /props for a model's name, which also stands for its path, since clients show that as the name."""
    closed = dict.fromkeys(("endpoint_props", "endpoint_slots"), False)
    return props | {"model_alias": name, "model_path": name, "is_sleeping": asleep} | closed


def context_fields(props: Props | None) -> Props:
    """Return the context under the names that OpenRouter, vLLM and llama.cpp have taught clients to read."""
    context = props[_DEFAULTS].get("n_ctx") if props else None
    return {"context_length": context, "max_model_len": context, "meta": {"n_ctx": context}} if context else {}
