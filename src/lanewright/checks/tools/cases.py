"""What the tool-call checks ask, as data. No case depends on a route."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Literal

Schema = dict[str, Any]
Choice = Literal["auto", "required", "named"]


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    parameters: Schema


@dataclass(frozen=True)
class Wording:
    """One way to put a case."""

    question: str
    # For a second turn: the arguments of the call that answered the question, and what the tool then returned.
    called_with: dict[str, str] | None = None
    result: str = ""
    quoted: str = ""  # the part of the result that an answer must hold


@dataclass(frozen=True)
class Case:
    """One kind of request. A named choice, and the call before a result, are of the first tool."""

    name: str
    wordings: tuple[Wording, ...]
    tools: tuple[Tool, ...]
    choice: Choice = "auto"
    calls: int = 1  # how many different calls a right reply has, at least
    max_tokens: int = 80
    thinking: bool | None = False  # None leaves it as clients get it

    @property
    def forced(self) -> Case:
        """The same with a required choice, under which a model that is too weak for it still exercises the parser."""
        return replace(self, name=f"forced {self.name}", choice="required")


def object_of(**properties: Schema) -> Schema:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def _one_of(*values: str) -> Schema:
    """Every value is listed. One that a parser mangles then breaks the schema, and a model's own pick does not."""
    return {"type": "string", "enum": list(values)}


def _worded(*questions: str) -> tuple[Wording, ...]:
    return tuple(map(Wording, questions))


_PORT = object_of(port=_one_of("Bergen", "Dover", "Hobart"))
_TIDE = Tool("get_tide", "Get today's tide at a port.", _PORT)
_WIND = Tool("get_wind", "Get today's wind at a port.", _PORT)
# Characters of two, three and four bytes, which tokens and a stream's pieces cut in the middle.
_CRATE = object_of(label=_one_of("crème 🐟", "緑茶 🍵"), count={"type": "integer", "enum": [2, 3]})
_SHIP = Tool(
    "ship",
    "Ship crates to a port.",
    object_of(
        to=object_of(port=_one_of("Tromsø", "釜山")),
        crates={"type": "array", "items": _CRATE, "minItems": 1, "maxItems": 2},
    ),
)
_TIDE_QUESTIONS = _worded(
    "Call get_tide for the port of Bergen.", "Get today's tide at Dover.", "Use a tool to look up the tide at Hobart."
)

AUTO = Case("auto choice", _TIDE_QUESTIONS, (_TIDE,), thinking=None)
REQUIRED = Case("required choice", _TIDE_QUESTIONS, (_TIDE,), "required", thinking=None)
# The questions lean to the other tool, so a server that ignores the name does not pass.
NAMED = Case("named choice", _TIDE_QUESTIONS, (_WIND, _TIDE), "named")
PARALLEL = Case(
    "parallel calls",
    _worded(
        "Make two calls: get_tide for Bergen and get_tide for Dover.",
        "Get today's tide at Dover and at Hobart, both at once.",
        "Look up the tide at two ports, Hobart and Bergen, with one call for each.",
    ),
    (_TIDE,),
    calls=2,
    max_tokens=160,
)
NESTED = Case(
    "nested non-ASCII arguments",
    _worded(
        "Call ship to send 2 crates of crème 🐟 to Tromsø.",
        "Ship 3 crates of 緑茶 🍵 to 釜山.",
        "Use a tool to ship 2 crates of 緑茶 🍵 to Tromsø.",
    ),
    (_SHIP,),
    max_tokens=160,
)
SECOND_TURN = Case(
    "second turn",
    (
        Wording("When is high tide at Bergen?", {"port": "Bergen"}, "High tide at Bergen is at 4:17.", "17"),
        Wording("How high is the tide at Dover?", {"port": "Dover"}, "The tide at Dover is 38 feet high.", "38"),
        Wording("When is low tide at Hobart?", {"port": "Hobart"}, "Low tide at Hobart is at 9:52.", "52"),
    ),
    (_TIDE,),
    calls=0,
)
AFTER_REASONING = Case("call after reasoning", _TIDE_QUESTIONS, (_TIDE,), thinking=True)
DEEP = Case("call near the full context", _TIDE_QUESTIONS, (_TIDE,))

OPENING = (REQUIRED, AUTO)  # a server that does neither is asked no more
FORCED_IF_NEED_BE = (PARALLEL, NESTED, AFTER_REASONING)
CASES = (*OPENING, NAMED, PARALLEL, NESTED, SECOND_TURN, AFTER_REASONING)
