"""What a shell script is made of."""

from __future__ import annotations

from dataclasses import dataclass

from lanewright.config.variables import computed, literal

PLACEHOLDER = r"<\w[\w./-]{0,80}(?: \w{1,20}){0,5}>"  # as manuals write <your-model>


@dataclass(frozen=True)
class Text:
    """Plain characters of a word."""

    text: str
    quoted: bool = False


@dataclass(frozen=True)
class Parameter:
    """A variable, in full: ${<prefix><name>[<index>]<operator><operand>/<replacement>}."""

    name: str
    quoted: bool
    prefix: str = ""
    index: Word | None = None
    operator: str = ""
    operand: Word = ()
    replacement: Word = ()


@dataclass(frozen=True)
class Output:
    """$(…)"""

    body: Block
    source: str
    quoted: bool


@dataclass(frozen=True)
class Arithmetic:
    """$((…)), or ((…)) as a command."""

    word: Word
    quoted: bool


Part = Text | Parameter | Output | Arithmetic
Word = tuple[Part, ...]


def text(characters: str) -> Text:
    return Text(literal(characters), True)


def unknown(what: str) -> Text:
    return Text(computed(what), True)


@dataclass(frozen=True)
class Assignment:
    """NAME=value, NAME+=value, NAME[index]=value or NAME=(items)."""

    name: str
    index: Word | None
    appends: bool
    value: Word | list[Word]


@dataclass
class Command:
    """A program or a function, with its words."""

    words: list[Word | Assignment]
    line: int
    span: tuple[int, int] | None = None  # of its words in the script
    input: Word | None = None  # a here-document
    output: Word | None = None  # the file that it writes


@dataclass(frozen=True)
class Block:
    """Commands in a row."""

    nodes: list[Node]
    is_subshell: bool = False


@dataclass(frozen=True)
class Pipeline:
    """a | b, or ! a."""

    stages: list[Node]
    negated: bool


@dataclass(frozen=True)
class Chain:
    """Commands, each with the && or || before it."""

    links: list[tuple[str, Node]]
    line: int
    source: str


@dataclass(frozen=True)
class If:
    """Conditions, each with its commands."""

    branches: list[tuple[Node, Node]]
    line: int
    source: str


@dataclass(frozen=True)
class Case:
    """A word, and patterns with their commands."""

    subject: Word
    items: list[tuple[list[Word], Node]]
    line: int
    source: str


@dataclass(frozen=True)
class For:
    """A loop over words."""

    name: str
    words: list[Word]
    body: Node


@dataclass(frozen=True)
class While:
    """A loop with a condition."""

    condition: Node
    body: Node


@dataclass(frozen=True)
class Test:
    """[[ … ]]"""

    words: list[Word]


@dataclass(frozen=True)
class Function:
    """A function's definition."""

    name: str
    body: Node


Node = Command | Block | Pipeline | Chain | If | Case | For | While | Test | Function | Arithmetic
