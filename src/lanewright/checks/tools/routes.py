"""The three routes on which agents call tools. Each turns a case into a request, and its reply into a Completion."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from lanewright.checks.tools.cases import Case, Wording
from lanewright.client import CHAT, Client, GarbledError, expected_form
from lanewright.completion import Completion, ToolCall, whole_text

_CALL_ID = "tide00001"  # Mistral's templates take only nine letters and digits
_Json = dict[str, Any]
Reader = Callable[[list[_Json], bool], Completion]  # from the events, and whether they were streamed


@dataclass(frozen=True)
class Ask:
    """One request, in no route's form."""

    case: Case
    wording: Wording
    max_tokens: int


@dataclass(frozen=True)
class Route:
    path: str
    body: Callable[[Ask], _Json]
    read: Reader | None = None  # the client itself reads a chat

    async def send(self, client: Client, ask: Ask, stream: bool, options: Mapping[str, Any]) -> Completion:
        return await exchange(client, self.path, self.read, {**self.body(ask), **options}, stream)


async def exchange(client: Client, path: str, read: Reader | None, body: _Json, stream: bool) -> Completion:
    """Send a request in its route's own format, and read and time the reply."""
    if read is None:
        return await client.generate(body, stream=stream)
    limit = body.get("max_output_tokens") or body.get("max_tokens") or math.inf
    timed = await client.events(path, body | {"stream": stream})
    with expected_form(path):
        reply = read([event for _, event in timed], stream)
        reply.content, reply.reasoning = whole_text(reply.content), whole_text(reply.reasoning)
        if reply.output_tokens >= limit:  # llama.cpp calls a response complete though it was cut off
            reply.finish_reason = "length"
    if reply.finish_reason is None:
        raise GarbledError(f"the reply from {path} breaks off before its end")
    reply.seconds, reply.arrivals = timed[-1][0], [at for at, event in timed if stream and _is_output(event)]
    return reply


def _is_output(event: _Json) -> bool:
    kind = str(event.get("type"))
    return kind == "content_block_delta" or kind.endswith(".delta") or bool(event.get("content"))


def _functions(case: Case, schema_key: str = "parameters") -> list[_Json]:
    return [{"name": tool.name, "description": tool.description, schema_key: tool.parameters} for tool in case.tools]


def _chat_body(ask: Ask) -> _Json:
    name, wording = ask.case.tools[0].name, ask.wording
    messages: list[_Json] = [{"role": "user", "content": wording.question}]
    if wording.called_with:
        function = {"name": name, "arguments": json.dumps(wording.called_with)}
        call = {"id": _CALL_ID, "type": "function", "function": function}
        messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": _CALL_ID, "content": wording.result})
    return {
        "messages": messages,
        "max_tokens": ask.max_tokens,
        "tools": [{"type": "function", "function": function} for function in _functions(ask.case)],
        "tool_choice": {"type": "function", "function": {"name": name}}
        if ask.case.choice == "named"
        else ask.case.choice,
        "parallel_tool_calls": ask.case.calls > 1,
    }


def _responses_body(ask: Ask) -> _Json:
    name, wording = ask.case.tools[0].name, ask.wording
    items: list[_Json] = [{"role": "user", "content": wording.question}]
    if wording.called_with:
        arguments = json.dumps(wording.called_with)
        items.append({"type": "function_call", "call_id": _CALL_ID, "name": name, "arguments": arguments})
        items.append({"type": "function_call_output", "call_id": _CALL_ID, "output": wording.result})
    return {
        "input": items,
        "max_output_tokens": ask.max_tokens,
        "tools": [{"type": "function", **function} for function in _functions(ask.case)],
        "tool_choice": {"type": "function", "name": name} if ask.case.choice == "named" else ask.case.choice,
        "parallel_tool_calls": ask.case.calls > 1,
        "store": False,
    }


def _messages_body(ask: Ask) -> _Json:
    name, wording = ask.case.tools[0].name, ask.wording
    messages: list[_Json] = [{"role": "user", "content": wording.question}]
    if wording.called_with:
        use = {"type": "tool_use", "id": _CALL_ID, "name": name, "input": wording.called_with}
        result = {"type": "tool_result", "tool_use_id": _CALL_ID, "content": wording.result}
        messages += [{"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}]
    choice = {"auto": {"type": "auto"}, "required": {"type": "any"}, "named": {"type": "tool", "name": name}}
    return {
        "messages": messages,
        "max_tokens": ask.max_tokens,
        "tools": _functions(ask.case, "input_schema"),
        "tool_choice": choice[ask.case.choice] | {"disable_parallel_tool_use": ask.case.calls < 2},
    }


def _read_responses(events: list[_Json], stream: bool) -> Completion:
    reply = Completion()
    if not stream:
        _add_items(reply, events[0]["output"])
        return _ended(reply, events[0])
    pieces: dict[Any, str] = {}  # the arguments of each call, by its item's id
    for event in events:
        match event.get("type"):
            case "response.function_call_arguments.delta":
                pieces[event.get("item_id")] = pieces.get(event.get("item_id"), "") + event["delta"]
            case "response.output_item.done":
                _add_items(reply, [event["item"]])
            case "response.completed" | "response.incomplete":
                _ended(reply, event["response"])
    # Some clients join the pieces, and others wait for the finished item.
    finished = [parsed(call.arguments) for call in reply.tool_calls.values()]
    joined = [text for text in pieces.values() if parsed(text) not in finished]
    if joined and reply.finish_reason == "tool_calls" and None not in finished:
        raise GarbledError(f"a call's streamed pieces make {joined[0][:80]!r}, which is not the finished call")
    return reply


def _add_items(reply: Completion, items: Iterable[_Json]) -> None:
    for item in items:
        text = "".join(part.get("text") or "" for part in item.get("content") or item.get("summary") or [])
        if item["type"] == "function_call":
            call = ToolCall(str(item["name"]), str(item["arguments"]), str(item.get("call_id") or ""))
            reply.tool_calls[len(reply.tool_calls)] = call
        elif item["type"] == "reasoning":
            reply.reasoning += text
        else:
            reply.content += text


def _ended(reply: Completion, response: _Json) -> Completion:
    usage = response.get("usage") or {}
    reply.prompt_tokens, reply.output_tokens = (int(usage.get(name) or 0) for name in ("input_tokens", "output_tokens"))
    reply.cached_tokens = _count((usage.get("input_tokens_details") or {}).get("cached_tokens"))
    is_cut = response.get("status") == "incomplete"
    reply.finish_reason = "length" if is_cut else "tool_calls" if reply.tool_calls else "stop"
    return reply


_STOP_REASONS = {"max_tokens": "length", "tool_use": "tool_calls", "end_turn": "stop", "stop_sequence": "stop"}


def _read_messages(events: list[_Json], stream: bool) -> Completion:
    message = _streamed_message(events) if stream else events[0]
    reason, usage = message.get("stop_reason"), message.get("usage") or {}
    reply = Completion(finish_reason=_STOP_REASONS.get(reason or "", reason))
    reply.prompt_tokens = sum(int(usage.get(name) or 0) for name in ("input_tokens", "cache_read_input_tokens"))
    reply.output_tokens = int(usage.get("output_tokens") or 0)
    reply.cached_tokens = _count(usage.get("cache_read_input_tokens"))
    for block in message["content"]:
        reply.content += block.get("text") or ""
        reply.reasoning += block.get("thinking") or ""
        if block["type"] == "tool_use":
            arguments = block.get("partial_json") or json.dumps(block.get("input") or {}, ensure_ascii=False)
            call = ToolCall(str(block["name"]), str(arguments), str(block.get("id") or ""))
            reply.tool_calls[len(reply.tool_calls)] = call
    return reply


def _streamed_message(events: list[_Json]) -> _Json:
    """Put a message together as Anthropic's clients do. A piece for a block that never started is an error."""
    message: _Json = {"usage": {}}
    blocks: dict[int, _Json] = {}
    for event in events:
        match event.get("type"):
            case "message_start":
                message["usage"] |= event["message"].get("usage") or {}
            case "content_block_start":
                blocks[event["index"]] = dict(event["content_block"])
            case "content_block_delta":
                block = blocks[event["index"]]
                for name in ("text", "thinking", "partial_json"):
                    block[name] = (block.get(name) or "") + (event["delta"].get(name) or "")
            case "message_delta":
                message["stop_reason"] = event["delta"].get("stop_reason")
                message["usage"] |= event.get("usage") or {}
    return message | {"content": list(blocks.values())}


def _count(value: Any) -> int | None:
    return None if value is None else int(value)


def parsed(text: str) -> Any:
    """Return the value of a JSON text, or None if it is not one."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


CHAT_ROUTE = Route(CHAT, _chat_body)
ROUTES = (
    CHAT_ROUTE,
    Route("/v1/responses", _responses_body, _read_responses),
    Route("/v1/messages", _messages_body, _read_messages),
)
