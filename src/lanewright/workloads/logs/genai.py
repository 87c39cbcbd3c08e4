"""Rebuild a request from OpenTelemetry's GenAI conventions: the current one, message events, or indexed attributes."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from typing import Any

from lanewright.workloads.logs import bodies
from lanewright.workloads.logs.bodies import UnusableError

Attributes = dict[str, Any]
Events = list[tuple[str, Any]]

MESSAGE_EVENTS = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}
_COMPLETIONS = ("text_completion", "completion")
_MODEL_CALLS = ("chat", "generate_content", *_COMPLETIONS)
_OPTIONS = {
    **{name: name for name in "max_tokens temperature top_p top_k seed frequency_penalty presence_penalty".split()},
    "stop_sequences": "stop",
}
_INDEXED = re.compile(r"(\d{1,6})\.(.+)")
_CUT_MARK = re.compile(r"(?i)(\.\.\.|…) ?[\[(<]?truncated[\])>]?$")
_USUAL_LIMITS = {256, 512, 1000, 1024, 2000, 2048, 4000, 4095, 4096, 8000, 8192, 10_000, 16_384, 32_768, 65_536}
_TEMPLATE_TOKENS = 500  # more than a chat template adds by itself
_CAPTURE = "set OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT, or your instrumentation's own switch"
_RAISE_THE_LIMIT = "raise OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT and OTEL_ATTRIBUTE_COUNT_LIMIT"


def is_model_call(attributes: Attributes, events: Events) -> bool:
    """Tell a request for text from an agent's, a tool's or an embedding's span."""
    operation = _operation(attributes)
    return operation in _MODEL_CALLS if operation else has_content(attributes, events)


def has_content(attributes: Attributes, events: Events) -> bool:
    return bool(events) or any(name.startswith(("gen_ai.input.messages", "gen_ai.prompt")) for name in attributes)


def body(attributes: Attributes, events: Events) -> dict[str, Any]:
    """Return a body in OpenAI's format. Raises if the span does not hold the whole request."""
    messages, tools = _messages(attributes, events), _tools(attributes)
    _check_whole(messages, tools, attributes)
    options = {ours: attributes.get(f"gen_ai.request.{theirs}") for theirs, ours in _OPTIONS.items()}
    options |= {"tools": tools or None, "response_format": _response_format(attributes)}
    said = {"messages": messages}
    if _operation(attributes) in _COMPLETIONS:
        said = {"prompt": [message["content"] for message in messages]}
    return said | {name: value for name, value in options.items() if value is not None}


def _operation(attributes: Attributes) -> Any:
    return attributes.get("gen_ai.operation.name") or attributes.get("llm.request.type")


def _messages(attributes: Attributes, events: Events) -> list[dict[str, Any]]:
    if "gen_ai.input.messages" in attributes:
        given = bodies.parsed(attributes["gen_ai.input.messages"])
        if instructions := attributes.get("gen_ai.system_instructions"):
            is_text = isinstance(instructions, str) and not instructions.startswith("[{")
            parts = [{"type": "text", "content": instructions}] if is_text else bodies.parsed(instructions)
            given = [{"role": "system", "parts": parts}, *given]
        return [message for each in given for message in _from_parts(each)]
    if events:
        return [_from_event(MESSAGE_EVENTS[name], event or {}) for name, event in events]
    if "gen_ai.prompt" in attributes:  # the first convention of all: OpenAI's own messages, as JSON
        return list(bodies.parsed(attributes["gen_ai.prompt"]))
    return [_from_indexed(fields) for fields in _indexed(attributes, "gen_ai.prompt.")]


def _from_parts(given: dict[str, Any]) -> list[dict[str, Any]]:
    """Return one message, after one for each tool's result in it."""
    message: dict[str, Any] = {"role": given["role"]}
    results, content = [], []
    for part in given["parts"]:
        match part["type"], part.get("modality"):
            case "text", _:
                content.append({"type": "text", "text": part["content"]})
            case "reasoning", _:
                message["reasoning_content"] = part["content"]
            case "tool_call", _:
                message.setdefault("tool_calls", []).append(bodies.tool_call(part.get("id"), part))
            case "tool_call_response", _:
                result = part["response"] if "response" in part else part["result"]
                results.append({"role": "tool", "tool_call_id": part.get("id"), "content": bodies.as_text(result)})
            case "uri", "image":
                content.append(bodies.image(part["uri"]))
            case "blob", "image":
                content.append(bodies.image(f"data:{part.get('mime_type') or 'image/png'};base64,{part['content']}"))
            case _:
                raise UnusableError("this span has a part that is not text, an image or a tool's")
    is_plain = len(content) == 1 and "text" in content[0]
    message["content"] = content[0]["text"] if is_plain else content or None
    return results if results and not content else [*results, message]


def _from_event(role: str, event: dict[str, Any]) -> dict[str, Any]:
    message = {"role": event.get("role") or role, "content": event.get("content")}
    if event.get("tool_calls"):
        calls = bodies.parsed(event["tool_calls"])
        message["tool_calls"] = [bodies.tool_call(call.get("id"), call["function"]) for call in calls]
    return message | ({"tool_call_id": event.get("id")} if role == "tool" else {})


def _from_indexed(fields: dict[str, Any]) -> dict[str, Any]:
    content = fields.get("content", fields.get("user"))  # `user` is a plain prompt
    if isinstance(content, str) and content.startswith('[{"type": '):  # parts, as JSON
        content = bodies.parsed(content)
    message = {"role": fields.get("role") or ("user" if "user" in fields else None), "content": content}
    if calls := _indexed(fields, "tool_calls."):
        message["tool_calls"] = [bodies.tool_call(call.get("id"), call) for call in calls]
    return message | ({"tool_call_id": fields["tool_call_id"]} if "tool_call_id" in fields else {})


def _indexed(attributes: Attributes, prefix: str) -> list[dict[str, Any]]:
    """Gather attributes such as PREFIX0.role and PREFIX0.content."""
    items: defaultdict[int, dict[str, Any]] = defaultdict(dict)
    for name, value in attributes.items():
        if name.startswith(prefix) and (found := _INDEXED.fullmatch(name, len(prefix))):
            items[int(found[1])][found[2]] = value
    if max(items, default=-1) != len(items) - 1:  # past its limit on attributes, the SDK drops the oldest
        raise UnusableError("this span has lost its first messages", remedy=_RAISE_THE_LIMIT)
    return [items[index] for index in range(len(items))]


def _tools(attributes: Attributes) -> list[dict[str, Any]]:
    defined = attributes.get("gen_ai.tool.definitions")
    given = bodies.parsed(defined) if defined else _indexed(attributes, "llm.request.functions.")
    tools = []
    for tool in (each.get("function", each) for each in given):
        function = {name: tool[name] for name in ("name", "description") if tool.get(name)}
        if schema := tool.get("parameters") or tool.get("input_schema"):
            function["parameters"] = bodies.parsed(schema)
        tools.append({"type": "function", "function": function})
    return tools


def _response_format(attributes: Attributes) -> dict[str, Any] | None:
    """A schema that was not recorded becomes a request for any JSON."""
    if schema := attributes.get("gen_ai.request.structured_output_schema"):
        return bodies.json_format(bodies.parsed(schema))
    kind = attributes.get("gen_ai.output.type") or attributes.get("gen_ai.openai.request.response_format")
    return bodies.json_format(None) if str(kind).startswith("json") else None


def _check_whole(messages: list[dict[str, Any]], tools: list[dict[str, Any]], attributes: Attributes) -> None:
    if not messages or any(each.get("content") is None and not each.get("tool_calls") for each in messages):
        raise UnusableError("this span does not have its messages' content", remedy=_CAPTURE)
    texts = [message["content"] for message in messages if isinstance(message.get("content"), str)]
    # An attribute is cut without a mark. One that holds JSON then fails to parse; in others only the length tells.
    bare = (value for name, value in attributes.items() if name.startswith("gen_ai.prompt.") and isinstance(value, str))
    if any(len(text) in _USUAL_LIMITS for text in bare) or any(_CUT_MARK.search(text[-20:]) for text in texts):
        raise UnusableError("this span's content seems to be cut short", remedy=_RAISE_THE_LIMIT)
    endings = attributes.get("gen_ai.response.finish_reasons") or ()
    used_tools = any(message.get("tool_calls") for message in messages) or any("tool" in each for each in endings)
    if used_tools and not any("parameters" in tool["function"] for tool in tools):
        remedy = "use an instrumentation that records gen_ai.tool.definitions"
        raise UnusableError("this span does not have the definitions of its tools", remedy=remedy)
    counted = attributes.get("gen_ai.usage.input_tokens") or attributes.get("gen_ai.usage.prompt_tokens") or 0
    is_all_text = not any(isinstance(message.get("content"), list) for message in messages)
    if is_all_text and counted > _TEMPLATE_TOKENS + len(json.dumps([messages, tools])):
        raise UnusableError("this span has less text than the server counted tokens", remedy=_RAISE_THE_LIMIT)
