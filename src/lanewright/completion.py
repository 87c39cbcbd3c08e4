"""A model's reply, and how it is put together from the OpenAI protocol's events."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Token:
    """One generated token's log-probability, with the likeliest alternatives."""

    logprob: float  # NaN where the engine sent null
    top: dict[str, float]  # probabilities, not their logarithms
    text: str = ""  # in the chat form only


@dataclass
class ToolCall:
    """A function call in a reply, put together from its streamed pieces."""

    name: str = ""
    arguments: str = ""
    id: str = ""


@dataclass
class Completion:
    """A reply, with its token counts and timings."""

    content: str = ""
    reasoning: str = ""
    tool_calls: dict[int, ToolCall] = field(default_factory=dict)
    finish_reason: str | None = None
    tokens: list[Token] = field(default_factory=list)
    prompt_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int | None = None  # None is unknown, never zero
    seconds: float = 0.0
    arrivals: list[float] = field(default_factory=list)  # of a stream's pieces, in seconds from the request
    timings: dict[str, Any] = field(default_factory=dict)  # llama.cpp's own account

    @property
    def text(self) -> str:
        return self.reasoning + self.content

    @property
    def is_empty(self) -> bool:
        """It spelt nothing, and not because it was only asked for a token or two."""
        return not (self.text or self.tool_calls or 0 < self.output_tokens <= 2)

    @property
    def first_token_seconds(self) -> float | None:
        return self.arrivals[0] if self.arrivals else None

    @property
    def seconds_per_token(self) -> float | None:
        """After the first. A piece of a stream may hold several tokens, or none that is text."""
        if not self.arrivals or self.output_tokens < 2:
            return None
        return (self.seconds - self.arrivals[0]) / (self.output_tokens - 1)


def completion_of(events: Iterable[dict[str, Any]]) -> Completion:
    """Put a chat's or a completion's reply together from its events."""
    completion = Completion()
    for event in events:
        absorb(completion, event)
    if not completion.prompt_tokens and {"cache_n", "prompt_n", "predicted_n"} <= (own := completion.timings).keys():
        # Few clients ask for a stream's usage, and llama.cpp gives its own counts anyway.
        completion.cached_tokens, completion.output_tokens = int(own["cache_n"]), int(own["predicted_n"])
        completion.prompt_tokens = completion.cached_tokens + int(own["prompt_n"])
    return completion


def absorb(completion: Completion, event: dict[str, Any]) -> bool:
    """Add an event to the completion. Return whether it holds output, and not only a role, a reason or counts."""
    output = False
    for choice in event.get("choices") or []:
        message = choice.get("message") or choice.get("delta") or {}
        reasoning = message.get("reasoning_content") or message.get("reasoning") or ""
        content = choice.get("text") or message.get("content") or ""
        calls = message.get("tool_calls") or []
        _extend(completion, "reasoning", reasoning)
        _extend(completion, "content", content)
        for position, call in enumerate(calls):
            whole = completion.tool_calls.setdefault(call.get("index", position), ToolCall())
            function = call.get("function") or {}
            arguments = function.get("arguments") or ""
            whole.id = str(call.get("id") or whole.id)
            whole.name += function.get("name") or ""
            whole.arguments += arguments if isinstance(arguments, str) else json.dumps(arguments)
        completion.finish_reason = choice.get("finish_reason") or completion.finish_reason
        completion.tokens += _tokens(choice.get("logprobs") or {})
        # Past its end-of-text token, a completion may stream tokens that spell nothing.
        output |= bool(reasoning or content or calls or ("text" in choice and not choice.get("finish_reason")))
    completion.timings |= event.get("timings") or {}
    if usage := event.get("usage"):
        completion.prompt_tokens = int(usage["prompt_tokens"])
        completion.output_tokens = int(usage["completion_tokens"])
        cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens")
        if cached is None and "prompt_n" in completion.timings:
            cached = completion.prompt_tokens - completion.timings["prompt_n"]
        completion.cached_tokens = None if cached is None else int(cached)
    return output


def _extend(completion: Completion, name: str, piece: str) -> None:
    """A string grows in place only while nothing else refers to it; += on the field would copy it for every piece."""
    text = getattr(completion, name)
    setattr(completion, name, "")
    try:
        text += piece
    finally:
        setattr(completion, name, text)


def whole_text(text: str) -> str:
    """JSON can spell half a character, which no file or store takes."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _tokens(logprobs: dict[str, Any]) -> list[Token]:
    if "content" in logprobs:  # llama.cpp answers completions in the chat form
        return [
            _token(
                entry["logprob"],
                [(top["token"], top["logprob"]) for top in entry.get("top_logprobs") or []],
                entry.get("token") or "",
            )
            for entry in logprobs["content"] or []
        ]
    chosen = logprobs.get("token_logprobs") or []
    tops = logprobs.get("top_logprobs") or [None] * len(chosen)
    return [_token(logprob, list((top or {}).items())) for logprob, top in zip(chosen, tops, strict=True)]


def _token(logprob: float | None, alternatives: list[tuple[str, float | None]], spelt: str = "") -> Token:
    top: dict[str, float] = {}
    for text, value in alternatives:  # fragments of different characters can share one spelling
        top[text] = top.get(text, 0.0) + (math.nan if value is None else math.exp(value))
    return Token(math.nan if logprob is None else float(logprob), top, whole_text(spelt))
