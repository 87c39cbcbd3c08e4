"""Ollama's request dumps (OLLAMA_DEBUG_LOG_REQUESTS), and any body for its own routes, in OpenAI's format."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from lanewright.workloads.logged import LoggedRequest
from lanewright.workloads.logs import bodies
from lanewright.workloads.logs.bodies import UnusableError
from lanewright.workloads.logs.reader import Reader

# Only a dump's name has its route and its time, which is when the reply ended.
_DUMP = re.compile(r"(?P<time>\d{8}T[\d.]{6,20}Z)-\d+_(?P<route>\w+)_body\.json(\.gz)?:\d+$")
_OWN_FIELDS = {"options", "keep_alive", "format", "think", "raw", "images"}
_OPENAI_FIELDS = {"max_tokens", "max_completion_tokens", "response_format", "tool_choice", "input", "body", "request"}
# The other options, such as num_ctx, are settings of the server, which the lane decides.
_SAMPLING = "temperature top_p top_k min_p seed stop repeat_penalty presence_penalty frequency_penalty".split()
_IMAGE_TYPES = {"/9j/": "jpeg", "UklG": "webp", "R0lG": "gif"}  # by how their base64 starts


class Ollama(Reader):
    name = "Ollama"

    def recognises(self, record: dict[str, Any], where: str) -> bool:
        is_own_shape = "model" in record and record.keys() & _OWN_FIELDS and not record.keys() & _OPENAI_FIELDS
        return bool(is_own_shape or _DUMP.search(where))

    def read(self, record: dict[str, Any], where: str) -> Iterator[LoggedRequest]:
        dump = _DUMP.search(where)
        arrived = bodies.seconds(dump["time"]) if dump else None
        if dump and not dump["route"].startswith("api_"):
            yield bodies.request(where, dump["route"].replace("_", "/"), record, arrived)
        else:
            yield bodies.request(where, None, _conversation(record) | _options(record), arrived, record.get("expected"))


def _conversation(body: dict[str, Any]) -> dict[str, Any]:
    if body.get("messages"):
        return {"messages": _messages(body["messages"])} | ({"tools": body["tools"]} if body.get("tools") else {})
    if not body.get("prompt"):
        raise UnusableError("this request has no prompt; it only loads or unloads a model, or asks for embeddings")
    if field := next((name for name in ("context", "template", "suffix") if body.get(name)), None):
        raise UnusableError(f"this request has Ollama's `{field}`, which has no equivalent in a chat request")
    if body.get("raw"):
        return {"prompt": body["prompt"]}
    system = [{"role": "system", "content": body["system"]}] if body.get("system") else []
    return {"messages": _messages([*system, {"role": "user", "content": body["prompt"], "images": body.get("images")}])}


def _options(body: dict[str, Any]) -> dict[str, Any]:
    given, shape, think = body.get("options") or {}, body.get("format"), body.get("think")
    options = {name: given[name] for name in _SAMPLING if given.get(name) is not None}
    if (given.get("num_predict") or 0) > 0:
        options["max_tokens"] = given["num_predict"]
    if shape:
        options["response_format"] = bodies.json_format(shape if isinstance(shape, dict) else None)
    if isinstance(think, bool):
        options["chat_template_kwargs"] = {"enable_thinking": think}
    elif think:
        options["reasoning_effort"] = think
    return options


def _messages(given: list[dict[str, Any]]) -> list[dict[str, Any]]:
    messages: list[dict[str, Any]] = []
    unanswered: list[dict[str, Any]] = []
    for number, said in enumerate(given):
        message = {"role": said.get("role"), "content": _content(said)}
        if said.get("thinking"):
            message["reasoning_content"] = said["thinking"]
        if said.get("tool_calls"):
            unanswered = [
                bodies.tool_call(call.get("id") or f"call{number:03}{index:02}", call["function"])
                for index, call in enumerate(said["tool_calls"])
            ]
            message["tool_calls"] = list(unanswered)
        if said.get("role") == "tool":
            message["tool_call_id"] = said.get("tool_call_id") or _answered(unanswered, said.get("tool_name"))
        messages.append(message)
    return messages


def _answered(calls: list[dict[str, Any]], name: str | None) -> str:
    """Take the call that a result is for. Ollama needs no ids, and goes by the tool's name or by order."""
    index = next((index for index, call in enumerate(calls) if call["function"]["name"] == name), 0)
    return str(calls.pop(index)["id"]) if calls else "call00000"


def _content(message: dict[str, Any]) -> Any:
    text = message.get("content") or ""
    images = [
        bodies.image(f"data:image/{_IMAGE_TYPES.get(data[:4], 'png')};base64,{data}")
        for data in message.get("images") or ()
    ]
    return [*images, {"type": "text", "text": text}] if images else text
