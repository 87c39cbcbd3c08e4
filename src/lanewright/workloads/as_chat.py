"""Put a request of another route as a chat or a prompt, the only forms for which engines give distributions."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from lanewright.workloads.logs.bodies import CHAT, COMPLETIONS, MESSAGES, RESPONSES
from lanewright.workloads.logs.other_routes import NATIVE_COMPLETION

_Json = dict[str, Any]
_TEXT_PARTS = ("text", "input_text", "output_text")
_THINKING = ("thinking", "redacted_thinking", "reasoning")


def as_chat(route: str, body: _Json) -> _Json | None:
    """Return None for a request that has no such form, or that holds something other than text and functions."""
    if route in (CHAT, COMPLETIONS):
        return body
    if route == NATIVE_COMPLETION:
        return {"prompt": body["prompt"], "max_tokens": body["n_predict"]}
    if route not in (MESSAGES, RESPONSES):
        return None
    try:
        system = body.get("system") or body.get("instructions")
        said = _from_messages(body["messages"]) if route == MESSAGES else _from_items(body["input"])
        chat = {
            "messages": [*([{"role": "system", "content": _text(system)}] if system else []), *said],
            "max_tokens": body.get("max_tokens") or body["max_output_tokens"],
        }
        return chat | _tools(body) | {name: body[name] for name in ("chat_template_kwargs",) if name in body}
    except (LookupError, TypeError, AttributeError, ValueError):
        return None


def has_media(chat: _Json) -> bool:
    contents = (message.get("content") for message in chat.get("messages", ()))
    parts = (part for content in contents if isinstance(content, list) for part in content)
    return any(not isinstance(part, dict) or part.get("type") != "text" for part in parts)


def _tools(body: _Json) -> _Json:
    functions = [
        {"name": tool["name"], "description": tool.get("description", ""), "parameters": schema}
        for tool in body.get("tools") or ()
        if (schema := tool.get("input_schema") or tool.get("parameters"))
    ]
    choice = body.get("tool_choice") or "auto"
    choice = choice if isinstance(choice, str) else choice["type"]
    choice = choice if choice in ("auto", "none") else "required"
    tools = [{"type": "function", "function": function} for function in functions]
    return {"tools": tools, "tool_choice": choice} if tools else {}


def _from_messages(messages: list[_Json]) -> Iterator[_Json]:
    for message in messages:
        blocks = message["content"]
        blocks = [{"type": "text", "text": blocks}] if isinstance(blocks, str) else blocks
        for block in (each for each in blocks if each["type"] == "tool_result"):
            yield {"role": "tool", "tool_call_id": block["tool_use_id"], "content": _text(block.get("content", ""))}
        uses = (each for each in blocks if each["type"] == "tool_use")
        calls = [_call(use["id"], use["name"], json.dumps(use["input"], ensure_ascii=False)) for use in uses]
        text = _text([each for each in blocks if each["type"] not in ("tool_result", "tool_use", *_THINKING)])
        if text or calls:
            yield {"role": message["role"], "content": text} | ({"tool_calls": calls} if calls else {})


def _from_items(items: str | list[_Json]) -> list[_Json]:
    messages: list[_Json] = []
    for item in [{"role": "user", "content": items}] if isinstance(items, str) else items:
        if item.get("type") == "function_call":
            if not (messages and messages[-1]["role"] == "assistant"):
                messages.append({"role": "assistant", "content": ""})
            messages[-1].setdefault("tool_calls", []).append(_call(item["call_id"], item["name"], item["arguments"]))
        elif item.get("type") == "function_call_output":
            messages.append({"role": "tool", "tool_call_id": item["call_id"], "content": _text(item["output"])})
        elif item.get("type") not in _THINKING:
            messages.append({"role": item["role"], "content": _text(item["content"])})
    return messages


def _call(call_id: str, name: str, arguments: str) -> _Json:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def _text(content: str | list[_Json]) -> str:
    if isinstance(content, str):
        return content
    if any(part["type"] not in _TEXT_PARTS for part in content):
        raise ValueError("not text")
    return "".join(part["text"] for part in content)
