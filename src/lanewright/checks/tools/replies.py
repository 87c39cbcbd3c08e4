"""What is wrong with one reply, and whether the engine or the model is to blame. No I/O."""

from __future__ import annotations

from typing import Literal, NamedTuple

from lanewright.checks.text_faults import leaked_tag
from lanewright.checks.tools.cases import Case
from lanewright.checks.tools.faults import CALL_MARKUP
from lanewright.checks.tools.routes import Ask, parsed
from lanewright.checks.tools.schemas import schema_breach
from lanewright.completion import Completion, ToolCall
from lanewright.servers import thinking

Kind = Literal[
    "right",
    "broken",  # a parser, a template or the protocol is at fault, though a weak model can cause it now and then
    "chosen",  # a sound reply, in which the model did something else
    "refused",  # with an error status
    "unserved",  # the route is not there
    "thinking",  # the model was cut off before it answered
    "moot",  # the case does not arise on this server, which is never held against it
]


class Outcome(NamedTuple):
    kind: Kind
    fault: str = ""


def outcome_of(ask: Ask, reply: Completion) -> Outcome:
    case, calls, answer = ask.case, list(reply.tool_calls.values()), thinking.final_answer(reply)
    if thinking.is_unfinished(reply):
        return Outcome("thinking", f"the model is still thinking after {reply.output_tokens:,} tokens")
    if case.thinking and not thinking.shows_thinking(reply):
        return Outcome("moot", "the model does not think")
    if not case.calls:
        return _outcome_of_answer(ask, reply, answer)
    if not calls:
        return _outcome_of_no_call(reply, answer)
    if reply.finish_reason == "length":
        return Outcome("chosen", f"the model is still calling after {reply.output_tokens:,} tokens")
    if fault := next(filter(None, (_fault_of_call(case, call) for call in calls)), None):
        return fault
    if len({call.id for call in calls} - {""}) < len(calls):
        return Outcome("broken", "a call has no id of its own, so its result could not be sent back")
    if CALL_MARKUP.search(answer) or leaked_tag(answer):
        return Outcome("broken", f"markup leaks into the text beside a call: {answer[:80]!r}")
    if case.choice == "auto" and reply.finish_reason != "tool_calls":  # a forced call may end as plain text does
        return Outcome("broken", f"a reply with a call ends for the reason {reply.finish_reason!r:.40}")
    if case.choice == "named" and any(call.name != case.tools[0].name for call in calls):
        return Outcome("chosen", f"{case.tools[0].name} is named, and {case.tools[1].name} is called")
    if len({repr(parsed(call.arguments)) for call in calls}) < case.calls:
        return Outcome("chosen", f"{case.calls} different calls are asked for, and one comes back")
    return Outcome("right")


def _outcome_of_answer(ask: Ask, reply: Completion, answer: str) -> Outcome:
    if reply.tool_calls:
        return Outcome("chosen", "given a tool's result, the model calls again")
    if not answer.strip():
        return Outcome("broken", "given a tool's result, the reply is empty")
    if ask.wording.quoted not in answer:
        return Outcome("chosen", f"told {ask.wording.result!r}, the model says {answer[:80]!r}")
    return Outcome("right")


def _outcome_of_no_call(reply: Completion, answer: str) -> Outcome:
    is_cut = reply.finish_reason == "length"
    if CALL_MARKUP.search(answer) and not is_cut:
        return Outcome("broken", f"a call is left in the text, unparsed: {answer[:80]!r}")
    if not answer.strip() and not is_cut:
        where = "left in the reasoning" if CALL_MARKUP.search(reply.reasoning) else "lost"
        return Outcome("broken", f"the reply has no parsed call and no text, so the call is {where}")
    return Outcome("chosen", f"the reply has no parsed call: {answer[:80]!r}")


def _fault_of_call(case: Case, call: ToolCall) -> Outcome | None:
    """Under `auto` an engine may not hold the model to the tools, so it can make up a name or keys of its own."""
    made_up: Kind = "chosen" if case.choice == "auto" else "broken"
    tool = next((tool for tool in case.tools if tool.name == call.name), None)
    if tool is None:
        is_mangled = any(each.name in call.name or call.name in each.name for each in case.tools)
        return Outcome("broken" if is_mangled else made_up, f"a call is of {call.name[:40]!r}, which is no tool's name")
    arguments = parsed(call.arguments)
    if arguments is None:
        return Outcome("broken", f"a call's JSON does not parse: {call.arguments[:80]!r}")
    if breach := schema_breach(arguments, tool.parameters, "arguments"):
        has_own_keys = isinstance(arguments, dict) and arguments.keys() - tool.parameters["properties"].keys()
        return Outcome(made_up if has_own_keys else "broken", f"a call breaks its schema: {breach}")
    return None
