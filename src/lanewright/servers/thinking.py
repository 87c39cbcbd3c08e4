"""Tell a model's thinking from its answer, whether or not the engine has a reasoning parser."""

from __future__ import annotations

import re

from lanewright.completion import Completion

# Qwen and GLM templates read the first, DeepSeek and Granite templates the second. Any other template ignores both.
SWITCHED_OFF = {"chat_template_kwargs": {"enable_thinking": False, "thinking": False}}
SWITCHED_ON = {"chat_template_kwargs": {"enable_thinking": True, "thinking": True}}

_OPENING = re.compile(r"\s*(<(think|thinking|seed:think)>|\[THINK\])")
_CLOSING = re.compile(r"</(?:think|thinking|seed:think)>|\[/THINK\]")


def shows_thinking(reply: Completion) -> bool:
    return bool(reply.reasoning or _OPENING.match(reply.content) or _CLOSING.search(reply.content))


def has_closing_tag(reply: Completion) -> bool:
    return bool(_CLOSING.search(reply.content))


def final_answer(reply: Completion) -> str:
    """Return the content without any thinking that the engine left in it."""
    return _CLOSING.split(reply.content)[-1]


def is_unfinished(reply: Completion) -> bool:
    """Return whether the reply was cut off before the model had stopped thinking."""
    answered = reply.content.strip() or reply.tool_calls
    return reply.finish_reason == "length" and bool(reply.reasoning) and not answered
