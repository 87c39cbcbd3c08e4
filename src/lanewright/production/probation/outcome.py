"""Reduce a request and its reply to what probation needs, which holds none of their text."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any

import msgspec

from lanewright.checks.tools.faults import fault_of, wanted_json
from lanewright.checks.tools.routes import ROUTES
from lanewright.client import CHAT, COMPLETIONS, GarbledError, expected_form
from lanewright.completion import Completion, completion_of
from lanewright.production.gateway.taps import Observation

_READERS = {route.path: route.read for route in ROUTES if route.read}
_CHATS = (CHAT, *_READERS)
_NOT_SUPPORTED = 501
_TOO_LONG = re.compile(rb"context (size|length|window)|exceed_context|model length|too long", re.IGNORECASE)
_LIMITS = ("max_completion_tokens", "max_output_tokens", "max_tokens")
_ROOMY_LIMIT = 2048  # a client that sets less may well expect its replies to be cut off
_CALL_FAULTS = (
    *("call does not parse", "unknown tool", "arguments break the schema"),
    *("call left as text", "required call missing"),
)
_LEAST_TIMED_TOKENS = 8
_LEAST_CACHED = 0.5  # of a prompt that goes on from an earlier one


@dataclass
class Outcome:
    """How one request went."""

    size: int  # of its body, in bytes
    faults: dict[str, bool]  # by the name of each signal that applies to it
    request: int = 0  # a hash of its body
    conversation: int = 0  # and one of its opening
    sent: float = 0
    ended: float = 0
    beside: int = 0
    is_too_long: bool = False  # for the engine's context
    seconds: dict[str, float] = field(default_factory=dict)  # by the name of a signal
    new_tokens: int | None = None  # of the prompt, that were not cached
    output_tokens: int = 0
    is_cached: bool | None = None


def outcome_of(seen: Observation) -> Outcome:
    has_failed = seen.is_broken and seen.status != _NOT_SUPPORTED
    is_refused = seen.status != 200 and not has_failed
    body, data = _body_of(seen), b"".join(seen.chunks)
    outcome = Outcome(len(seen.body), {"errors": has_failed, "refusals": is_refused}, hash(seen.body))
    outcome.conversation = _opening_of(body) or outcome.request
    outcome.sent, outcome.ended, outcome.beside = seen.sent, seen.ended, seen.beside
    outcome.is_too_long = is_refused and bool(_TOO_LONG.search(data))
    if has_failed or is_refused or not seen.is_whole or seen.path not in (COMPLETIONS, *_CHATS):
        return outcome
    try:
        reply = _reply_of(seen, data)
    except GarbledError:
        outcome.faults["errors"] = True
        return outcome
    if seen.path in _CHATS and body.get("n") in (None, 1):
        outcome.faults |= _faults_of(body, seen.path, reply)
    _add_speed(outcome, seen, data, reply)
    return outcome


def _body_of(seen: Observation) -> dict[str, Any]:
    try:
        return msgspec.json.decode(seen.body, type=dict[str, Any])
    except (ValueError, RecursionError):
        return {}


def _opening_of(body: dict[str, Any]) -> int | None:
    """Hash the user's first message, which every turn of a conversation repeats."""
    messages = body.get("messages") or body.get("input")
    for message in messages if isinstance(messages, list) else ():
        if isinstance(message, dict) and message.get("role") == "user":
            return hash(msgspec.json.encode(message.get("content")))
    return None


def _reply_of(seen: Observation, data: bytes) -> Completion:
    with expected_form(seen.path):
        payloads = [line[5:].strip() for line in data.splitlines() if line.startswith(b"data:")]
        wanted = [each for each in payloads if each not in (b"", b"[DONE]")] if seen.is_stream else [data]
        events = [msgspec.json.decode(each.decode(errors="replace")) for each in wanted]
        return _READERS[seen.path](events, seen.is_stream) if seen.path in _READERS else completion_of(events)


def _faults_of(body: dict[str, Any], path: str, reply: Completion) -> dict[str, bool]:
    fault = fault_of(body, path, reply)
    limit = next((body[name] for name in _LIMITS if isinstance(body.get(name), int) and body[name] > 0), _ROOMY_LIMIT)
    as_asked = limit < _ROOMY_LIMIT and not 0 < reply.output_tokens < limit
    faults = {"empty": fault == "empty" and not body.get("stop"), "cut_off": fault == "cut off" and not as_asked}
    if fault in _CALL_FAULTS or (reply.tool_calls and not fault):
        faults["tool_calls"] = fault is not None
    elif wanted_json(body) is not None and fault not in ("cut off", "empty"):
        faults["json"] = fault is not None
    return faults


def _add_speed(outcome: Outcome, seen: Observation, data: bytes, reply: Completion) -> None:
    outcome.output_tokens = reply.output_tokens
    if reply.cached_tokens is not None and reply.prompt_tokens:
        outcome.new_tokens = max(0, reply.prompt_tokens - reply.cached_tokens)
        outcome.is_cached = reply.cached_tokens >= _LEAST_CACHED * reply.prompt_tokens
    if not (seen.is_stream and seen.first_output):
        outcome.seconds["latency"] = seen.ended - seen.sent
        return
    outcome.seconds["ttft"] = seen.first_output - seen.sent
    tokens = reply.output_tokens or data.count(b"data:")  # about one to an event
    if tokens >= _LEAST_TIMED_TOKENS:
        outcome.seconds["tpot"] = (seen.ended - seen.first_output) / (tokens - 1)
