"""What is wrong with the reply to any request, going by that request's own tools and schemas. No I/O."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, Literal

from lanewright.checks.tools.routes import parsed
from lanewright.checks.tools.schemas import schema_breach
from lanewright.client import CHAT
from lanewright.completion import Completion, ToolCall
from lanewright.engines.evidence import dig
from lanewright.servers import thinking

# None of these quotes the request or the reply, so they can be stored.
Fault = Literal[
    "cut off",
    "empty",
    "call does not parse",
    "unknown tool",
    "arguments break the schema",
    "call left as text",
    "required call missing",
    "invalid JSON",
    "JSON breaks the schema",
]

CALL_MARKUP = re.compile(r"""</?[\w:]*(tool_?call|function)|\[TOOL_CALLS]|["'](name|arguments)["']\s*:""", re.I)
_CHAT_ROUTES = (CHAT, "/v1/messages", "/v1/responses")


def fault_of(body: Mapping[str, Any], route: str, reply: Completion) -> Fault | None:
    """Return a reply's fault, if it has one. `body` is in its route's own format, and may be malformed.

    It reads the reply's `content`, `reasoning`, `tool_calls` and `finish_reason`, which is "length" if it was cut off.
    """
    if reply.finish_reason == "length":
        return "cut off"
    answer, tools = thinking.final_answer(reply).strip(), offered_tools(body)
    # A tool that the engine runs or describes itself gives calls that cannot be checked, or that are not read at all.
    has_others = len(tools) < len(_listed(body.get("tools"))) or bool(body.get("functions"))
    if reply.tool_calls:
        known = (call for call in reply.tool_calls.values() if call.name in tools or not has_others)
        return next(filter(None, (_fault_of_call(call, tools) for call in known)), None)
    choice = body.get("tool_choice") or "auto"
    choice = choice.get("mode") or choice.get("type") if isinstance(choice, dict) else choice
    said = answer or reply.reasoning
    if choice != "none" and CALL_MARKUP.search(said) and any(name in said for name in tools):
        return "call left as text"
    if not answer:  # a plain prompt, or a gap in code, may well need nothing more
        return "empty" if route in _CHAT_ROUTES and not has_others else None
    if tools and choice in ("required", "any", "tool", "function"):
        return "required call missing"
    if (schema := wanted_json(body)) is None:
        return None
    if (value := parsed(answer)) is None and answer != "null":
        return "invalid JSON"
    return "JSON breaks the schema" if schema_breach(value, schema) else None


def offered_tools(body: Mapping[str, Any]) -> dict[str, Any]:
    """Return the schema of each function's arguments, by its name."""
    tools = (tool for tool in _listed(body.get("tools")) if isinstance(tool, dict))
    functions = (tool.get("function", tool) for tool in tools if tool.get("type") != "custom" or "input_schema" in tool)
    return {
        function["name"]: function.get("parameters") or function.get("input_schema") or {}
        for function in functions
        if isinstance(dig(function, "name"), str)
    }


def wanted_json(body: Mapping[str, Any]) -> Any:
    """Return the schema that the reply's text must keep, which is {} for any JSON, or None if it need not be JSON."""
    for form in (body.get("response_format"), dig(body, "text", "format"), dig(body, "output_config", "format")):
        if dig(form, "type") in ("json_object", "json_schema"):
            return dig(form, "json_schema", "schema") or dig(form, "schema") or {}
    return body.get("json_schema") or dig(body, "structured_outputs", "json") or None  # llama.cpp's, and vLLM's


def arguments_of(call: ToolCall) -> Any:
    """Return None if they do not parse. Some engines give a function that takes none an empty text."""
    return parsed(call.arguments.strip() or "{}")


def _fault_of_call(call: ToolCall, tools: Mapping[str, Any]) -> Fault | None:
    if call.name not in tools:
        return "unknown tool"
    if not isinstance(arguments := arguments_of(call), dict):
        return "call does not parse"
    return "arguments break the schema" if schema_breach(arguments, tools[call.name]) else None


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []
