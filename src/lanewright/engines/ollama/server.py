"""Ollama's own routes."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import suppress
from typing import Any

import aiohttp

from lanewright.client import CHAT, Client, RefusedError, expected_form, lines_of
from lanewright.engines.evidence import dig
from lanewright.engines.settled import scalar
from lanewright.progress import Progress

GENERATE = "/api/generate"
_AS_OPTIONS = ("temperature", "top_p", "top_k", "min_p", "seed", "presence_penalty", "frequency_penalty")
_USUAL_SAMPLING = {"temperature": 0.8, "top_p": 0.9}  # of its own routes; under /v1 both become 1 unless they are given
_OF_THE_LOAD = ("num_ctx", "num_batch", "num_gpu", "num_thread")


class OllamaClient(Client):
    """Sends plain prompts to /api/generate: /v1/completions wraps them in a chat, and gives no log-probabilities."""

    _sampling: Mapping[str, Any] | None = None

    async def models(self) -> Any:
        """List the models, those that are loaded first, since asking another may evict them."""
        entries = await super().models()
        if entries is None:  # an empty store
            return []
        loaded = [dig(each, "name") for each in _listed(await self.page("/api/ps"))]
        return sorted(entries, key=lambda each: dig(each, "id") not in loaded) if isinstance(entries, list) else entries

    async def model_entry(self) -> dict[str, Any]:
        shown = await _shown(self)
        weights = re.search(r"(?m)^FROM .*(sha256-[0-9a-f]{12})", str(dig(shown, "modelfile")))
        return {
            "root": weights and weights[1],
            "meta": {"n_params": dig(shown, "model_info", "general.parameter_count")},
        }

    def spellings(self, model: str) -> list[str]:
        return [model, f"{model}:latest"]

    async def routed(self, body: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        if "messages" in body:
            if "temperature" not in body:  # the model's own, as most of its clients get it
                self._sampling = self._sampling or _USUAL_SAMPLING | parameters_in(await _shown(self))
                body = {name: self._sampling[name] for name in _USUAL_SAMPLING} | body
            return CHAT, body
        options = {name: body[name] for name in _AS_OPTIONS if name in body}
        # Its default penalty would lead a greedy reply away from the likeliest tokens, and from a known answer.
        options |= {"repeat_penalty": 1} if body.get("temperature") == 0 else {}
        options |= {"num_predict": body["max_tokens"]} if "max_tokens" in body else {}
        options |= {"stop": [stop] if isinstance(stop, str) else stop} if (stop := body.get("stop")) else {}
        native = {"model": body["model"], "prompt": body["prompt"], "raw": True, "stream": bool(body.get("stream"))}
        native |= {"logprobs": True, "top_logprobs": body["logprobs"]} if body.get("logprobs") else {}
        return GENERATE, native | {"options": options}

    async def read_events(
        self, path: str, response: aiohttp.ClientResponse, stream: bool
    ) -> AsyncIterator[dict[str, Any]]:
        if path != GENERATE:
            async for event in super().read_events(path, response, stream):
                yield event
            return
        async for line in lines_of(path, response, with_last=True):
            with expected_form(path):
                event = _as_completion(json.loads(line)) if line.strip() else {}
            yield event


def _as_completion(reply: dict[str, Any]) -> dict[str, Any]:
    if reply.get("error"):
        raise RefusedError(GENERATE, 500, str(reply["error"]))
    choice = {"text": reply["response"], "logprobs": {"content": reply.get("logprobs")}}
    if not reply.get("done"):
        return {"choices": [choice]}
    usage = {
        "prompt_tokens": reply.get("prompt_eval_count", 0),
        "completion_tokens": reply.get("eval_count", 0),
        "prompt_tokens_details": {"cached_tokens": reply.get("prompt_eval_cached_count")},
    }
    return {"choices": [choice | {"finish_reason": reply.get("done_reason") or "stop"}], "usage": usage}


def _listed(page: Any) -> list[Any]:
    return models if isinstance(models := dig(page, "models"), list) else []


async def _shown(client: Client) -> Any:
    return await client.page("/api/show", {"model": client.model})


async def recognises(client: Client) -> bool:
    """Others have one of these routes too: Open WebUI the first, and some proxies the second."""
    has_version = isinstance(dig(await client.page("/api/version"), "version"), str)
    return has_version and isinstance(dig(await client.page("/api/ps"), "models"), list)


def parameters_in(shown: Any) -> dict[str, Any]:
    """Return the parameters that /api/show lists as a table."""
    found: dict[str, Any] = {}
    for name, value in re.findall(r"(?m)^(\w+) +(.+)$", str(dig(shown, "parameters") or "")):
        if name != "stop":
            found[name] = scalar(value)
            continue
        with suppress(ValueError):  # Go's quoting is nearly JSON's
            value = json.loads(value)
        found.setdefault(name, []).append(value)
    return found


async def _loaded(client: Client) -> dict[str, Any]:
    loaded = _listed(await client.page("/api/ps"))
    entry: dict[str, Any] = next((each for each in loaded if dig(each, "name") == client.model), {})
    return {name: entry[name] for name in ("context_length", "size", "size_vram") if type(entry.get(name)) is int}


async def gather(client: Client, *_: Mapping[str, Any] | Collection[str] | Progress) -> dict[str, Any]:
    return {"/api/ps": await _loaded(client), "parameters": parameters_in(await _shown(client))}


async def settings(client: Client) -> dict[str, Any]:
    """Return the settings that /api/ps, /api/show and /api/version show."""
    loaded, shown = await _loaded(client), await _shown(client)
    found = {
        "max_context": loaded.get("context_length"),
        "build": dig(await client.page("/api/version"), "version"),
        "model.quantization": dig(shown, "details", "quantization_level"),
    }
    if isinstance(template := dig(shown, "template"), str):
        worded = f"{template} {dig(shown, 'system') or ''}".encode(errors="replace")
        found["chat_template_digest"] = hashlib.sha256(worded).hexdigest()[:12]
    for name, value in parameters_in(shown).items():
        if name not in _OF_THE_LOAD:
            found[f"parameters.{name}"] = ",".join(map(str, value)) if isinstance(value, list) else value
    return {name: value for name, value in found.items() if isinstance(value, str | int | float)}


async def render_chat(client: Client, chat: Mapping[str, Any]) -> str | None:
    reply = await client.page(CHAT, {"model": client.model, **chat, "_debug_render_only": True, "max_tokens": 1})
    return prompt if isinstance(prompt := dig(reply, "_debug_info", "rendered_template"), str) else None
