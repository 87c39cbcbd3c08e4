"""The user's own requests, read from OpenAI-format JSON lines."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any

from lanewright.errors import LanewrightError
from lanewright.workloads.files import json_records, lowered, read_file

MOST_TURNS = 256
MOST_OUTPUT_TOKENS = 256
_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_LENGTHS = ("max_completion_tokens", "max_tokens")
# Both sides get their own model's name, and answer once, greedily.
_REPLACED = frozenset(
    "model temperature n best_of stream stream_options logprobs top_logprobs echo prompt messages".split()
).union(_LENGTHS)
_EXAMPLE = 'write {"messages": [{"role": "user", "content": "…"}]} or {"prompt": "…"}'


@dataclass(frozen=True)
class LoggedTurn:
    """One point of a conversation at which the model is to answer."""

    where: str
    options: dict[str, Any]
    max_tokens: int
    said: list[dict[str, Any]] | str  # a whole conversation, or a prompt
    end: int = 0  # how many of the messages this turn sends
    previous: int = 0  # and how many the turn before it did

    def request(self, salt: str = "", *, earlier: bool = False) -> dict[str, Any]:
        """Build the request. A salt at its start makes it new to the cache, but for others with that salt."""
        options = {**self.options, "max_tokens": self.max_tokens}
        if isinstance(self.said, str):
            return {**options, "prompt": salt + self.said}
        first, *rest = self.said[: self.previous if earlier else self.end]
        content = first.get("content") or ""
        if salt:
            content = salt + content if isinstance(content, str) else [{"type": "text", "text": salt}, *content]
        return {**options, "messages": [{**first, "content": content}, *rest]}


@dataclass(frozen=True)
class RequestLog:
    """A sample of the turns in the user's file."""

    turns: tuple[LoggedTurn, ...]
    turns_in_file: int
    file: dict[str, str]

    def describe(self) -> dict[str, Any]:
        return {**self.file, "turns": len(self.turns), "turns_in_file": self.turns_in_file}


def read_request_log(path: Path) -> RequestLog:
    file = read_file(path)
    seen: set[bytes] = set()
    turns = [turn for where, record in json_records(file) for turn in _turns(_body(record, where), where, seen)]
    if not turns:
        raise LanewrightError("the file has no request", where=str(path), remedy=_EXAMPLE)
    kept = sorted(Random(0).sample(range(len(turns)), min(len(turns), MOST_TURNS)))
    return RequestLog(tuple(turns[index] for index in kept), len(turns), file.describe())


def _body(record: Any, where: str) -> dict[str, Any]:
    if not isinstance(record, dict):
        raise LanewrightError("a request must be a JSON object", where=where, remedy=_EXAMPLE)
    fields = lowered(record)
    wrapped = fields.get("body", fields.get("request"))  # as in a batch file, or a proxy's log
    return lowered(wrapped) if isinstance(wrapped, dict) else fields


def _turns(body: dict[str, Any], where: str, seen: set[bytes]) -> Iterator[LoggedTurn]:
    """One for each point at which the model spoke or is to speak. A log repeats a conversation's earlier turns."""
    options = {name: value for name, value in body.items() if name not in _REPLACED}
    length = _length(body, where)
    if body.get("messages") is None:
        prompt = body.get("prompt")
        prompt = prompt[0] if isinstance(prompt, list) and len(prompt) == 1 else prompt
        if not isinstance(prompt, str) or not prompt:
            raise LanewrightError("this request has no messages, and no prompt as text", where=where, remedy=_EXAMPLE)
        yield LoggedTurn(where, options, length, prompt)
        return
    messages = _messages(body["messages"], where)
    roles = [message["role"] for message in messages] + ["assistant"]
    so_far, previous = hashlib.sha256(), 0
    for end, message in enumerate(messages, 1):
        so_far.update(json.dumps(message, sort_keys=True).encode())
        if roles[end] == "assistant" and roles[end - 1] in ("user", "tool", "function"):
            if end == len(messages) or so_far.digest() not in seen:
                seen.add(so_far.digest())
                yield LoggedTurn(where, options, length, messages, end, previous)
            previous = end
    if not previous:
        raise LanewrightError(
            "this conversation has nothing for the model to answer", where=where, remedy="end it with the user"
        )


def _length(body: dict[str, Any], where: str) -> int:
    name = next((name for name in _LENGTHS if body.get(name) not in (None, -1)), None)
    if name and (type(body[name]) not in (int, float) or body[name] % 1 or body[name] < 1):
        raise LanewrightError(f"{name} is not a whole number above 0", where=where, remedy="mend or remove it")
    return int(min(body[name], MOST_OUTPUT_TOKENS)) if name else MOST_OUTPUT_TOKENS


def _messages(given: Any, where: str) -> list[dict[str, Any]]:
    if not isinstance(given, list) or not all(isinstance(message, dict) for message in given):
        raise LanewrightError("messages must be a list of objects", where=where, remedy=_EXAMPLE)
    messages = []
    for number, message in enumerate(map(lowered, given), 1):
        role, content = str(message.get("role")).strip().lower(), message.get("content")
        if role not in _ROLES:
            raise LanewrightError(f"message {number} has no known role", where=where, remedy=f"use {', '.join(_ROLES)}")
        if not (isinstance(content, str | list) or (content is None and role == "assistant")):
            raise LanewrightError(f"message {number} has no text as its content", where=where, remedy=_EXAMPLE)
        messages.append(message | {"role": role})
    return messages
