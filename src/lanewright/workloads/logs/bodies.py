"""Turn a logged body into a request that can be sent again, or say why it cannot."""

from __future__ import annotations

import io
import json
import math
import re
from datetime import UTC, datetime
from typing import Any

from lanewright.errors import LanewrightError
from lanewright.workloads.files import lowered
from lanewright.workloads.json_stream import JsonStream
from lanewright.workloads.logged import LoggedRequest

CHAT, COMPLETIONS, MESSAGES, RESPONSES = "/v1/chat/completions", "/v1/completions", "/v1/messages", "/v1/responses"
EXAMPLE = 'write {"messages": [{"role": "user", "content": "…"}]} or {"prompt": "…"}'
_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_LENGTHS = ("max_completion_tokens", "max_tokens", "max_output_tokens")
_ROUTE = re.compile(r"(?:^|/)(chat/completions|completions|messages|responses)/*$")
# A reason may name these; any other address could hold the user's text or a key.
_OTHER_ROUTE = re.compile(r"embed(dings?)?|rerank|count_tokens|(de)?tokenize|infill|audio|images?|models")
_CREDENTIALS = re.compile(r"(\w*[-_])?(headers|api[-_]?key|authorization|cookies?)|api_base|base_url|mcp_servers")
_PLACEHOLDER = re.compile(r"(?i)\*{3,}|[\[<_]+redacted[\]>_]+|redacted-by-litellm")
_SECONDS_TO_YEAR_5000 = 1e11


class UnusableError(LanewrightError):
    """One record of a log cannot be replayed. The message never holds the user's text."""


def request(
    where: str, url: Any, body: dict[str, Any], arrived: float | None = None, expected: Any = None
) -> LoggedRequest:
    """Check a body against its route, which is told from the body if there is no URL."""
    body = without_credentials(lowered(body))
    route = route_of(url) if url else _route_by_shape(body)
    _check_length(body)
    if route == RESPONSES:
        _check_input(body)
    elif route == COMPLETIONS:
        body["prompt"] = _prompt(body.get("prompt"))
    else:
        body["messages"] = _messages(body.get("messages"))
    if isinstance(body.get("tools"), list):  # a remote tool carries its own key
        body["tools"] = [without_credentials(tool) if isinstance(tool, dict) else tool for tool in body["tools"]]
    return LoggedRequest(where, route, body, arrived, expected)


def route_of(url: Any) -> str:
    """Return the route that a URL or path ends with, whatever a proxy put before it."""
    path = str(url).partition("?")[0].strip().lower()[-200:]
    if found := _ROUTE.search(path):
        return f"/v1/{found[1]}"
    other = _OTHER_ROUTE.search(path)
    what = f"this is a request for {other[0]}, not for text" if other else "this request's route is not replayed"
    raise UnusableError(what, remedy=f"give requests to {CHAT}, {COMPLETIONS}, {MESSAGES} or {RESPONSES}")


def seconds(time: Any) -> float | None:
    """Read an ISO 8601 time, or a number of seconds. One too large for that is in a thousandth of them, or finer."""
    try:
        number = float(time)
    except (TypeError, OverflowError):
        return None
    except ValueError:
        return _iso_seconds(time)
    if isinstance(time, bool) or not math.isfinite(number):
        return None
    while abs(number) > _SECONDS_TO_YEAR_5000:
        number /= 1000
    return number


def parsed(field: Any) -> Any:
    """Return a field that a log keeps either as a value or as JSON text."""
    if not isinstance(field, str):
        return field
    values = JsonStream(io.StringIO(f'{{"field": {field}}}').read, "")
    if isinstance(found := next(iter(values))[1], LanewrightError):
        raise UnusableError("the JSON inside this record is cut short or broken", remedy="raise the log's size limit")
    return found["field"]


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def tool_call(call_id: Any, function: dict[str, Any]) -> dict[str, Any]:
    called = {"name": function["name"], "arguments": as_text(function.get("arguments") or {})}
    return {"id": call_id, "type": "function", "function": called}


def image(url: str) -> dict[str, Any]:
    return {"type": "image_url", "image_url": {"url": url}}


def json_format(schema: dict[str, Any] | None) -> dict[str, Any]:
    """Return the `response_format` that asks for JSON of this schema, or for any JSON."""
    if schema is None:
        return {"type": "json_object"}
    return {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}


def _iso_seconds(time: str) -> float | None:
    try:
        moment = datetime.fromisoformat(time.strip())
    except ValueError:
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def without_credentials(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if not _CREDENTIALS.fullmatch(name[-40:].lower())}


def _route_by_shape(body: dict[str, Any]) -> str:
    if body.get("messages") is not None:
        tools = body["tools"] if isinstance(body.get("tools"), list) else []
        is_anthropic = body.get("system") or any(isinstance(tool, dict) and "input_schema" in tool for tool in tools)
        return MESSAGES if is_anthropic else CHAT
    # An embeddings request has `input` too, but only as text and with none of these.
    items = body["input"] if isinstance(body.get("input"), list) else []
    has_items = any(isinstance(item, dict) and "role" in item for item in items)
    if has_items or ("input" in body and body.keys() & {"instructions", "max_output_tokens", "tools", "stream"}):
        return RESPONSES
    return COMPLETIONS


def _check_length(body: dict[str, Any]) -> None:
    for name in _LENGTHS:
        length = body.get(name)
        if length is not None and length != -1 and (type(length) not in (int, float) or length % 1 or length < 1):
            raise UnusableError(f"{name} is not a whole number above 0", remedy="mend or remove it")


def _check_input(body: dict[str, Any]) -> None:
    if not isinstance(body.get("input"), str | list) or not body["input"]:
        raise UnusableError("this request has no input", remedy=EXAMPLE)
    if body.get("previous_response_id") or body.get("conversation"):
        raise UnusableError("this request continues a conversation that only its server kept", remedy=EXAMPLE)


def _check_not_redacted(content: Any) -> None:
    for part in content if isinstance(content, list) else [content]:
        text = part.get("text") if isinstance(part, dict) else part
        if isinstance(text, str) and _PLACEHOLDER.fullmatch(text):
            raise UnusableError("this request's text was redacted", remedy="have the log keep its messages")


def _prompt(given: Any) -> str:
    prompt = given[0] if isinstance(given, list) and len(given) == 1 else given
    if not isinstance(prompt, str) or not prompt:
        raise UnusableError("this request has no messages, and no prompt as text", remedy=EXAMPLE)
    _check_not_redacted(prompt)
    return prompt


def _messages(given: Any) -> list[dict[str, Any]]:
    if not isinstance(given, list) or not all(isinstance(message, dict) for message in given):
        raise UnusableError("messages must be a list of objects", remedy=EXAMPLE)
    messages = []
    for number, message in enumerate(map(lowered, given), 1):
        role, content = str(message.get("role")).strip().lower(), message.get("content")
        if role not in _ROLES:
            raise UnusableError(f"message {number} has no known role", remedy=f"use {', '.join(_ROLES)}")
        if not (isinstance(content, str | list) or (content is None and role == "assistant")):
            raise UnusableError(f"message {number} has no text as its content", remedy=EXAMPLE)
        _check_not_redacted(content)
        messages.append(message | {"role": role})
    if not any(message["role"] in ("user", "tool", "function") for message in messages):
        raise UnusableError("this conversation has nothing for the model to answer", remedy="end it with the user")
    return messages
