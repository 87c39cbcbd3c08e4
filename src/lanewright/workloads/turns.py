"""A turn: one point of a logged request at which the model is to answer, in the format of that request's route."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from lanewright.workloads.logged import LoggedRequest
from lanewright.workloads.logs.bodies import CHAT, MESSAGES, RESPONSES
from lanewright.workloads.logs.other_routes import INFILL, NATIVE_COMPLETION

MOST_OUTPUT_TOKENS = 2048
MOST_TIMED_TOKENS = 256  # a timed request is sent many times, and its pace shows long before its end

_SAID = {CHAT: "messages", MESSAGES: "messages", RESPONSES: "input", INFILL: "input_prefix"}  # otherwise "prompt"
_SYSTEM = {MESSAGES: "system", RESPONSES: "instructions"}
_LENGTH = {RESPONSES: "max_output_tokens", INFILL: "n_predict", NATIVE_COMPLETION: "n_predict"}
_LENGTHS = ("max_completion_tokens", "max_output_tokens", "n_predict", "max_tokens")
# Both sides get their own model's name, answer once and greedily, and keep nothing.
_REPLACED = frozenset(
    "model temperature n best_of stream stream_options logprobs top_logprobs n_probs echo store background "
    "response_fields id_slot prompt messages".split()
).union(_LENGTHS)


@dataclass(frozen=True, slots=True)
class LoggedTurn:
    """The turns of one request share its body, so a long conversation is held once."""

    logged: LoggedRequest
    conversation: int = 0
    end: int = 0  # how many of the messages this turn sends; 0 for a prompt
    previous: int = 0  # and how many the turn before it did
    is_last: bool = True  # otherwise it is a part of the request's history

    @property
    def where(self) -> str:
        return self.logged.where + f", message {self.end}" * (not self.is_last)

    @property
    def route(self) -> str:
        return self.logged.route

    @property
    def expected(self) -> Any:
        return self.logged.expected if self.is_last else None

    @property
    def said(self) -> Any:
        """The whole request's messages, or its prompt."""
        return said_in(self.logged)

    @property
    def streams(self) -> bool:
        return self.logged.body.get("stream") is True

    @property
    def own_limit(self) -> int | None:
        lengths = (self.logged.body.get(name) for name in _LENGTHS)
        return next((int(each) for each in lengths if isinstance(each, int | float) and 1 <= each < 1e12), None)

    @property
    def kind(self) -> tuple[object, ...]:
        """Turns of different kinds go through different code in an engine."""
        body = self.logged.body
        return self.route, self.streams, bool(body.get("tools")), bool(body.get("response_format"))

    def max_tokens(self, most: int) -> int:
        return min(self.own_limit or most, most)

    def request(self, salt: str = "", *, most: int = MOST_TIMED_TOKENS, earlier: bool = False) -> dict[str, Any]:
        """Build the request. A salt at its start makes it new to the cache, but for others with that salt."""
        route, said = self.route, self.said
        body = options_of(self.logged) | {length_field(route): self.max_tokens(most)}
        body |= {"store": False} if route == RESPONSES else {}
        said = said[: self.previous if earlier else self.end] if self.end else said
        if salt and body.get(system := _SYSTEM.get(route, "")):
            body[system] = _salted(body[system], salt, route)
        elif salt and not self.end:
            said = salt + said
        elif salt and isinstance(said[0], dict) and "role" in said[0]:
            said = [said[0] | {"content": _salted(said[0].get("content"), salt, route)}, *said[1:]]
        return body | {_SAID.get(route, "prompt"): said}

    def text(self, *, earlier: bool = False) -> str:
        """Return about what the model reads, in about its order."""
        body = self.request(earlier=earlier)
        tools = json.dumps(body["tools"], ensure_ascii=False) if body.get("tools") else ""
        said = body[_SAID.get(self.route, "prompt")]
        return "\n".join(_texts([tools, body.get(_SYSTEM.get(self.route, "")), body.get("input_extra"), said]))

    def question(self) -> str:
        """Return the last thing that the model was told."""
        return "\n".join(_texts(self.said[self.end - 1] if self.end else self.said))


def length_field(route: str) -> str:
    return _LENGTH.get(route, "max_tokens")


def said_in(logged: LoggedRequest) -> Any:
    return logged.body.get(_SAID.get(logged.route, "prompt"), "")


def options_of(logged: LoggedRequest) -> dict[str, Any]:
    """Return the fields that are sent as they were logged. For a gap in code, `prompt` is one of them."""
    replaced = (_REPLACED - {"prompt"} if logged.route == INFILL else _REPLACED) | {_SAID.get(logged.route, "prompt")}
    return {name: value for name, value in logged.body.items() if name not in replaced}


def turn_ends(logged: LoggedRequest) -> list[int]:
    """Return each number of messages after which the model spoke or is to speak, or [0] for a prompt."""
    said = said_in(logged)
    if not isinstance(said, list):
        return [0]
    speakers = [*map(_speaker, said)]
    ends = [end for end in range(1, len(said)) if speakers[end - 1 : end + 1] == ["user", "model"]]
    if speakers[-1] != "model":
        return [*ends, len(said)]
    is_begun_reply = logged.route == MESSAGES or logged.body.get("continue_final_message")
    return [*ends[:-1], len(said)] if is_begun_reply or not ends else ends


def _speaker(message: Any) -> str:
    role, kind = (message.get("role"), str(message.get("type"))) if isinstance(message, dict) else ("user", "")
    if role == "assistant" or kind == "reasoning" or kind.endswith("_call"):
        return "model"
    return "system" if role in ("system", "developer") else "user"


def _salted(content: Any, salt: str, route: str) -> Any:
    if not isinstance(content, list):
        return f"{salt}{content or ''}"
    return [{"type": "input_text" if route == RESPONSES else "text", "text": salt}, *content]


def _texts(value: Any) -> Iterator[str]:
    """Yield the words in a message or a list of them, and not its roles, ids or images."""
    if isinstance(value, str) and value:
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item)
    elif isinstance(value, dict):
        for name in ("content", "text", "output", "tool_calls", "function", "arguments"):
            yield from _texts(value.get(name))
