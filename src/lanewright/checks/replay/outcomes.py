"""What came of one replayed turn, and whether the candidate's reply is better or worse than the baseline's. No I/O.

An outcome holds no text. A side's words are kept apart from it, as `Said`, and are stored only if the user asks.
"""

from __future__ import annotations

import json
import re
from typing import Any, NamedTuple

from lanewright.checks.tools.faults import arguments_of, fault_of
from lanewright.checks.tools.routes import parsed
from lanewright.completion import Completion
from lanewright.servers import thinking
from lanewright.workloads.turns import LoggedTurn
from lanewright.workloads.workload import Sample

_FINISH_REASONS = ("stop", "length", "tool_calls", "content_filter")
_LEAST_LOST_TOKENS = 8  # for a reply to count as much shorter
_BRIEF_LETTERS = 32
_FENCE = re.compile(r"\A```\w*|```\Z")


class Said(NamedTuple):
    """A reply's own words."""

    content: str = ""
    reasoning: str = ""
    calls: tuple[tuple[str, Any], ...] = ()  # each one's name and arguments, which are text if they do not parse

    @classmethod
    def of(cls, reply: Completion) -> Said:
        calls = ((call.name, arguments_of(call), call.arguments) for call in reply.tool_calls.values())
        return cls(reply.content, reply.reasoning, tuple((n, raw if got is None else got) for n, got, raw in calls))

    def has_same_calls(self, other: Said) -> bool:
        """Neither the order of calls, nor of keys, nor white space matters."""
        ours, theirs = (sorted(json.dumps(call, sort_keys=True) for call in side.calls) for side in (self, other))
        return ours == theirs

    def has_plainly_other_calls(self, other: Said) -> bool:
        """Return whether the calls differ in a way that few tokens decide, so that chance would seldom repeat it.

        Long texts part sooner or later, and after other words or thoughts any call may follow.
        """
        is_same_so_far = (self.content, self.reasoning) == (other.content, other.reasoning)
        ours, theirs = (
            Said(calls=tuple((name, _brief(given)) for name, given in side.calls)) for side in (self, other)
        )
        return bool(is_same_so_far and self.calls and other.calls) and not ours.has_same_calls(theirs)

    @property
    def shown(self) -> str:
        calls = (f"{name}({json.dumps(arguments, ensure_ascii=False)})" for name, arguments in self.calls)
        return "\n".join(filter(None, (self.content, *calls))) or self.reasoning


def _brief(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _brief(part) for key, part in value.items()}
    is_long = isinstance(value, str | list) and len(json.dumps(value, ensure_ascii=False)) > _BRIEF_LETTERS
    return type(value).__name__ if is_long else value


def outcome_of(turn: LoggedTurn, reply: Completion) -> Sample:
    outcome: Sample = {
        "wrong": fault_of(turn.logged.body, turn.route, reply),
        "finish": reply.finish_reason if reply.finish_reason in _FINISH_REASONS else "other",
        "calls": len(reply.tool_calls),
        "prompt_tokens": reply.prompt_tokens,
        "cached_tokens": reply.cached_tokens,
        "output_tokens": reply.output_tokens,
    }
    return outcome | ({} if turn.expected is None else {"as_expected": is_as_expected(turn.expected, reply)})


def is_as_expected(expected: Any, reply: Completion) -> bool:
    """A text must be in the answer, and an object in a call or in its JSON. Of a list, any one will do."""
    answer = thinking.final_answer(reply).strip()
    if isinstance(expected, list):
        return any(is_as_expected(each, reply) for each in expected)
    if isinstance(expected, dict):
        calls = [{"name": name, "arguments": arguments} for name, arguments in Said.of(reply).calls]
        return any(_holds(value, expected) for value in calls or [parsed(_FENCE.sub("", answer))])
    wanted = _plain(expected if isinstance(expected, str) else json.dumps(expected))
    if not wanted:
        return not answer
    # 4 is not in 14, 4.5 or -4. Scripts without spaces have no word boundary to ask for.
    before = r"(?<![a-z\d])(?<!\d[.,])" * wanted[0].isascii() + r"(?<!(?<!\w)-)" * wanted[0].isdigit()
    after = r"(?![a-z\d]|[.,]\d)" * wanted[-1].isascii()
    return re.search(before + re.escape(wanted) + after, _plain(answer)) is not None


def _plain(text: str) -> str:
    return " ".join(text.casefold().split())


def _holds(value: Any, wanted: Any) -> bool:
    """An object may have more keys than are expected."""
    if not isinstance(wanted, dict):
        return bool(value == wanted) and isinstance(value, bool) == isinstance(wanted, bool)
    return isinstance(value, dict) and all(key in value and _holds(value[key], part) for key, part in wanted.items())


class Change(NamedTuple):
    """How the candidate's reply stands to the baseline's."""

    sign: int = 0  # negative if it is worse
    why: str = ""  # what is wrong with the worse of the two


def change_of(before: Sample, after: Sample, *, one_model: bool, is_trade: bool) -> Change:
    """Every rule treats the two sides alike, or equal sides would not flip each way equally often."""
    if why := _why_worse(after, before, one_model, is_trade):
        return Change(-1, why)
    return Change(1, why) if (why := _why_worse(before, after, one_model, is_trade)) else Change()


def expected_change(before: Sample, after: Sample) -> Change:
    return Change(after.get("as_expected", False) - before.get("as_expected", False), "not the expected answer")


def _why_worse(ours: Sample, theirs: Sample, one_model: bool, is_trade: bool) -> str | None:
    if _gravity(ours) != _gravity(theirs):
        return _fault(ours) if _gravity(ours) > _gravity(theirs) else None
    if _gravity(ours) > 1 or "as_expected" in ours:
        return None
    # Another model may rightly answer where this one calls, or say less.
    if ours["calls"] or theirs["calls"]:
        return "no call" if one_model and not ours["calls"] else None
    lost = theirs["output_tokens"] - ours["output_tokens"]
    return "under half as long" if not is_trade and lost > max(ours["output_tokens"], _LEAST_LOST_TOKENS) else None


def _gravity(outcome: Sample) -> int:
    """A reply that the client's own limit cuts off on both sides can still get worse."""
    return 0 if not _fault(outcome) else 1 if _fault(outcome) == "cut off" else 2


def _fault(outcome: Sample) -> str | None:
    return f"refused ({outcome['refused']})" if "refused" in outcome else outcome["wrong"]


def outcome_text(outcome: Sample) -> str:
    calls, tokens = outcome.get("calls"), outcome.get("output_tokens")
    parts = [
        _fault(outcome) or ("a call" if calls == 1 else f"{calls} calls" if calls else "text"),
        f"{tokens:,} token{'s' * (tokens > 1)}" if tokens else "",
        {True: "as expected", False: "not as expected", None: ""}[outcome.get("as_expected")],
    ]
    return ", ".join(filter(None, parts))
