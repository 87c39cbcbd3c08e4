"""Parse a shell script."""

from __future__ import annotations

import re
from bisect import bisect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import NoReturn, TypeVar

from lanewright.config.variables import COMPUTED
from lanewright.errors import LanewrightError
from lanewright.importers.shell import tree
from lanewright.importers.shell.tree import Node, Word

MAX_DEPTH = 40
DECLARING = ("export", "declare", "typeset", "local", "readonly")

_BLANK = r"(?:[ \t]++|\\[ \t]*+\n|(?<= )[`^][ \t]*+\n|#[^\n]*+)*+"  # with the continuations of PowerShell and cmd
_ENDS = r"(?=[\s;&|()<>]|\Z)"
_CLOSING = rf"(?:then|do|done|fi|elif|else|esac|\}}){_ENDS}|\)|;;&?|;&"
_NAME = r"[A-Za-z_]\w*+"
# The characters that are only text, in each context.
_BARE = r"""[^\s;&|()<>\\'"`$~]++"""
_IN_TEST = r"""=~|[^\s;&|()\\'"`$~]++|(?<=[^\s|(])\|(?![\s|])|(?<=[\^@*+?])\(|(?<=\S)\)(?=\$)"""
_IN_STRING = r'[^\\"`$]++'
_IN_HEREDOC = r"[^\\`$]++"
_UNTIL = r"""[^{}\\'"`$~]++"""
_REDIRECTION = r"(?P<from>\d?|&)(?P<kind><<<|<<-?|>>|[<>]&|>\||[<>])(?!\()"
_ESCAPES = {"n": "\n", "t": "\t", "\\": "\\", "'": "'", '"': '"'}

_Result = TypeVar("_Result")
_compiled = cache(re.compile)


@dataclass
class Parser:
    """Reads the part of bash that start scripts use, and passes over what only a paste would hold."""

    text: str
    name: str
    first_line: int = 1
    depth: int = 0
    at: int = 0
    _heredocs: list[tuple[tree.Command, str, bool]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._breaks = [match.end() for match in re.finditer("\n", self.text)]

    def statements(self) -> Iterator[Node]:
        """Yield one at a time, as a shell does, so that a fault further down does not hide them."""
        while not self._at_the_end():
            yield self._statement()
        if self.at < len(self.text):
            self._fail(f"`{self._take(_CLOSING)}` closes nothing")

    def _line(self) -> int:
        return self.first_line + bisect(self._breaks, self.at)

    def _fail(self, what: str, remedy: str = "check it with `bash -n`") -> NoReturn:
        raise LanewrightError(what, where=f"{self.name}:{self._line()}", remedy=remedy)

    def _match(self, pattern: str) -> re.Match[str] | None:
        if match := _compiled(pattern).match(self.text, self.at):
            self.at = match.end()
        return match

    def _take(self, pattern: str) -> str:
        return match[0] if (match := self._match(pattern)) else ""

    def _next(self, pattern: str) -> str:
        self._take(_BLANK)
        return self._take(pattern)

    def _expect(self, word: str) -> None:
        if not self._next(re.escape(word)):
            self._fail(f"`{word}` is missing")

    def _nested(self, read: Callable[[], _Result]) -> _Result:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            self._fail(f"this is nested more than {MAX_DEPTH} deep", "give only the engine's command")
        result = read()
        self.depth -= 1
        return result

    def _inner(self, text: str) -> Parser:
        return Parser(text, self.name, self._line(), self.depth + 1)

    def _skip_lines(self) -> None:
        while separator := self._next(r"\n|;(?![;&])|[^\S\n]"):
            while separator == "\n" and self._heredocs:
                command, mark, is_literal = self._heredocs.pop(0)
                end = re.compile(rf"(?m)^[ \t]*+{re.escape(mark)}[ \t]*+$|\Z").search(self.text, self.at)
                assert end
                body = self.text[self.at : end.start()]
                command.input = (tree.text(body),) if is_literal else self._inner(body)._word(_IN_HEREDOC, True)
                self.at = end.end()

    def _at_the_end(self) -> bool:
        self._skip_lines()
        return self.at == len(self.text) or bool(_compiled(_CLOSING).match(self.text, self.at))

    def _block(self, closed_by: str = "") -> tree.Block:
        nodes = []
        while not self._at_the_end():
            nodes.append(self._statement())
        if closed_by:
            self._expect(closed_by)
        return tree.Block(nodes)

    def _statement(self) -> Node:
        start, line = self.at, self._line()
        links = [("", self._pipeline())]
        while operator := self._next(r"&&|\|\|"):
            self._skip_lines()
            links.append((operator, self._pipeline()))
        node = tree.Chain(links, line, self.text[start : self.at]) if links[1:] else links[0][1]
        node = tree.Block([node], is_subshell=True) if self._next("&") else node
        self._skip_lines()
        return node

    def _pipeline(self) -> Node:
        negated, stages = bool(self._next(r"!(?=\s)")), [self._nested(self._command)]
        while self._next(r"\|(?!\|)&?"):
            self._skip_lines()
            stages.append(self._nested(self._command))
        return tree.Pipeline(stages, negated) if negated or stages[1:] else stages[0]

    def _command(self) -> Node:
        self._take(_BLANK)
        start, line = self.at, self._line()
        if named := self._match(r"function +([\w:.-]++)(?: *\( *\))?|([\w:.-]++) *\( *\)"):
            self._skip_lines()
            return tree.Function(named[1] or named[2], self._nested(self._command))
        node: Node
        match self._take(rf"(?:if|case|for|select|while|until|\{{|\[\[){_ENDS}|\(\(?"):
            case "":
                return self._simple()
            case "if":
                node = tree.If(self._branches(), line, self.text[start : self.at])
            case "case":
                node = tree.Case(self._bare(), self._items(), line, self.text[start : self.at])
            case "for" | "select":
                node = self._for()
            case "while" | "until" as keyword:
                node = tree.While(tree.Pipeline([self._block("do")], keyword == "until"), self._block("done"))
            case "[[":
                node = tree.Test(self._test())
            case "((":
                node = self._arithmetic(False)
            case opening:
                node = tree.Block(self._block("}" if opening == "{" else ")").nodes, is_subshell=opening == "(")
        while self._redirection(tree.Command([], line)):
            pass
        return node

    def _branches(self) -> list[tuple[Node, Node]]:
        branches: list[tuple[Node, Node]] = [(self._block("then"), self._block())]
        while self._next("elif"):
            branches.append((self._block("then"), self._block()))
        if self._next("else"):
            branches.append((tree.Block([]), self._block()))
        self._expect("fi")
        return branches

    def _items(self) -> list[tuple[list[Word], Node]]:
        self._skip_lines()
        self._expect("in")
        items: list[tuple[list[Word], Node]] = []
        while not self._at_the_end():
            self._take(r"\(")
            patterns = [self._bare()]
            while self._next(r"\|"):
                patterns.append(self._bare())
            self._expect(")")
            items.append((patterns, self._block()))
            self._next(";;&?|;&")
        self._expect("esac")
        return items

    def _for(self) -> tree.For:
        words: list[Word] = [(tree.Parameter("@", True),)]
        if counted := self._match(rf"\s*+\(\(\s*+({_NAME})?=?(\w*+)[^\n]*\)\)"):
            name, words = counted[1] or "_", [(tree.text(counted[2]),)]
        elif (name := self._next(_NAME)) and self._next(rf"in{_ENDS}"):
            words = list(iter(self._bare, ()))
        self._skip_lines()
        self._expect("do")
        return tree.For(name, words, self._block("done"))

    def _test(self) -> list[Word]:
        words: list[Word] = []
        while not self._next(r"\s*+\]\]"):
            operator = self._next(r"\s*+(?:&&|\|\||[()|])").strip()
            word = (tree.Text(operator),) if operator else self._next(r"\s++") or self._word(_IN_TEST)
            if not word:
                self._fail("`]]` is missing")
            words += [word] if isinstance(word, tuple) else []
        return words

    def _simple(self) -> tree.Command:
        command, start = tree.Command([], self._line()), self.at
        may_assign, declares, brackets = True, False, 0
        while True:
            if self._redirection(command):
                continue
            if (may_assign or declares) and (assignment := self._assignment()):
                command.words.append(assignment)
            elif word := self._bare():
                declares = declares or (may_assign and any(word == (tree.Text(each),) for each in DECLARING))
                may_assign = False
                command.words.append(word)
            elif bracket := self._take(r"[()]" if brackets else r"\("):  # prose, or another language
                brackets += 1 if bracket == "(" else -1
                command.words.append((tree.text(bracket),))
            else:
                return command
            command.span = (start, self.at)

    def _redirection(self, command: tree.Command) -> bool:
        self._take(_BLANK)
        if _compiled(tree.PLACEHOLDER).match(self.text, self.at) or not (found := self._match(_REDIRECTION)):
            return False
        self._take(_BLANK)
        start, target = self.at, self._bare()
        if found["kind"] == "<<<":
            command.input = target
        elif found["kind"].startswith("<<"):
            mark = re.sub(r"""["'\\]""", "", self.text[start : self.at])
            self._heredocs.append((command, mark, len(mark) < self.at - start))
        elif found["kind"].startswith(">") and found["from"] != "2":
            command.output = target
        return True

    def _assignment(self) -> tree.Assignment | None:
        if not (found := self._match(rf"({_NAME})(?:\[([^\]\n]{{1,200}})\])?(\+?)=")):
            return None
        index = self._inner(found[2])._word(_UNTIL.format("")) if found[2] else None
        if not self._take(r"\("):
            return tree.Assignment(found[1], index, bool(found[3]), self._word(_BARE))
        items = list(iter(self._bare, ()))
        while self._take(r"\s++"):
            items += iter(self._bare, ())
        self._expect(")")
        return tree.Assignment(found[1], index, bool(found[3]), items)

    def _bare(self) -> Word:
        self._take(_BLANK)
        return self._word(_BARE)

    def _word(self, plain: str, quoted: bool = False) -> Word:
        parts: list[tree.Part] = []
        while True:
            if text := self._take(plain):
                parts.append(tree.Text(text, quoted))
            elif (more := self._special(quoted, plain)) is None:
                return tuple(parts)
            else:
                parts += more

    def _special(self, quoted: bool, plain: str) -> Word | None:
        if plain == _IN_STRING and self.text.startswith('"', self.at):
            return None
        if self._take(r"\\\n"):
            return ()
        if escape := self._take(r"\\." if quoted else r"\\(?![ \t]++\n)."):
            means_itself = escape[1] in "$`\\" or (escape[1] in '"}' and escape[1] in plain and plain != _IN_HEREDOC)
            return (tree.text(escape[1] if means_itself or not quoted else escape),)
        if not quoted and (single := self._match(r"'([^']*+)'|\$'((?:[^'\\]|\\.)*+)'")):
            escaped = re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[0]), single[2] or "")
            return (tree.text(single[1] or escaped),)
        if quote := self._take("['\"]"):
            start = self.at
            if quote == "'" and quoted:
                return (tree.text(quote),)
            parts = self._nested(lambda: self._word(_IN_STRING, True)) if quote == '"' else ()
            if quote == "'" or not self._take('"'):
                self.at = start
                self._fail("a quote is left open", "close it")
            return parts or (tree.text(""),)
        if placeholder := self._take(tree.PLACEHOLDER):
            return (tree.unknown(placeholder),)
        if not quoted and self._take(r"(?<![^\s=:(-])~(?=[/\s}]|\Z)"):
            return (tree.Parameter("HOME", True),)
        if part := self._nested(lambda: self._substitution(quoted)):
            return (part,)
        return (tree.text(alone),) if (alone := self._take(r"[$~`]|\\\Z")) else None

    def _substitution(self, quoted: bool) -> tree.Part | None:
        start = self.at
        if (earlier := COMPUTED.match(self.text, self.at)) and earlier[2]:  # in a string that is given to eval
            self.at = earlier.end()
            return tree.Text(earlier[0], True)
        if self._take(r"\$\(\("):
            return self._arithmetic(quoted)
        if self._take(r"[$<>]\("):
            return tree.Output(self._block(")"), self.text[start : self.at], quoted)
        if ticked := self._match(r"`((?:[^`\\\n]|\\[\s\S])++)`"):
            return tree.Output(self._inner(ticked[1])._block(), ticked[0], quoted)
        if name := self._take(rf"\$(?:{_NAME}|[\d@*#?$!])"):
            return tree.Parameter(name[1:], quoted)
        if not (found := self._match(r"\$\{([#!](?!\}))?(\w++|[@*#?$!])?(?:\[([^\]\n]{1,200})\])?")):
            return None
        index = self._inner(found[3])._word(_UNTIL.format("")) if found[3] else None
        operator = self._take(r":?[-=+?]|##?|%%?|/[/#%]?|,,?|\^\^?|:|[^}]")
        is_default = operator[-1:] in ("-", "=", "+", "?")
        operand = self._word(_UNTIL.format("/}" if operator[:1] == "/" else "}"), quoted and is_default)
        replacement = self._word(_UNTIL.format("}")) if self._take("/") else ()
        self._expect("}")
        return tree.Parameter(found[2] or "?", quoted, found[1] or "", index, operator, operand, replacement)

    def _arithmetic(self, quoted: bool) -> tree.Arithmetic:
        parts, brackets = list(self._word(_UNTIL.format("()"))), 0
        while bracket := self._take(r"[()]" if brackets else r"\("):
            brackets += 1 if bracket == "(" else -1
            parts += [tree.Text(bracket), *self._word(_UNTIL.format("()"))]
        self._expect("))")
        return tree.Arithmetic(tuple(parts), quoted)
