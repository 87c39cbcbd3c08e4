"""Expand a script's words. A variable that is not set stays ${NAME}, and what only running would tell is $(PROGRAM)."""

from __future__ import annotations

import ast
import glob
import operator
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any

from lanewright.config.variables import COMPUTED, DOLLAR, OPEN, Variables, computed, expand_set, literal
from lanewright.importers.shell import tree
from lanewright.importers.shell.tree import Word

Value = str | dict[str, str]  # an array maps each index to its item
_Piece = tuple[str, bool] | None  # text and whether it is quoted, or the gap between two items of an array

_LONGEST_MATCHED = 500  # ${A##pattern} tries every length
LIST_OF_FLAGS = re.compile(r"(?i)(?<![a-z])(arg|opt|option|flag|param|extra|sudo)s?(?![a-z])")
_BINARY: dict[type, Callable[[int, int], int]] = {
    **{ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Mod: operator.mod},
    **{ast.Div: lambda a, b: int(a / b), ast.Pow: lambda a, b: int(a ** min(b, 64))},
    **{ast.LShift: lambda a, b: a << min(b, 64), ast.Eq: operator.eq, ast.NotEq: operator.ne},
    **{ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge},
}


def now(text: str) -> str:
    """Return the text as the shell would have it here, where a variable that is not set is empty."""
    return OPEN.sub("", expand_set(text))


@dataclass
class Scope:
    """What a script has set so far."""

    values: dict[str, Value] = field(default_factory=dict)
    exported: set[str] = field(default_factory=set)
    exports_all: bool = False
    arguments: tuple[str, ...] = ()
    cwd: str | None = None  # once it has changed
    functions: dict[str, tree.Node] = field(default_factory=dict)
    notes: tuple[str, ...] = ()  # for each command from here on
    doubts: dict[str, tuple[str, ...]] = field(default_factory=dict)  # notes for each command that uses a variable

    def copy(self) -> Scope:
        tables: dict[str, Any] = {
            key: getattr(self, key).copy() for key in ("values", "exported", "functions", "doubts")
        }
        return replace(self, **tables)

    @property
    def env(self) -> dict[str, str]:
        return {name: value for name, value in self.values.items() if name in self.exported and isinstance(value, str)}


@dataclass
class Expander:
    """Expands words in a scope, and gathers the notes on the variables that they use."""

    scope: Scope
    output_of: Callable[[tree.Output], str]
    budget: Variables
    on_host: bool  # where this process's environment and files are the script's
    hold_flags: set[str]  # variables that the script sets to flags, in some branch
    notes: dict[str, None] = field(default_factory=dict)

    def joined(self, word: Word) -> str:
        return "".join(piece[0] if piece else " " for piece in self._pieces(word))

    def pattern(self, word: Word) -> str:
        pieces = filter(None, self._pieces(word))
        return "".join(glob.escape(now(text)) if quoted else now(text) for text, quoted in pieces)

    def fields(self, word: Word) -> list[str]:
        fields: list[list[str]] = [[]]
        has_star = False
        for piece in self._pieces(word):
            if piece is None:
                fields.append([])
            elif piece[1]:
                fields[-1].append(piece[0])
            elif resolved := OPEN.sub(self._unless_flags, expand_set(piece[0])):
                first, *others = re.split(r"[ \t\n]+", resolved)
                fields[-1] += filter(None, [first if others else piece[0]])
                fields += [[other] if other else [] for other in others]
                has_star = has_star or "*" in resolved
        words = ["".join(parts) for parts in fields if parts]
        words = [flag if word[:1] == "$" and (flag := expand_set(word))[:1] == "-" else word for word in words]
        return [path for word in words for path in self._matching(word)] if has_star and self.on_host else words

    def _unless_flags(self, unset: re.Match[str]) -> str:
        """Leave out an $EXTRA_ARGS that is not set. Any other variable is wanted."""
        if unset[1] not in self.hold_flags and not LIST_OF_FLAGS.search(unset[1]):
            return unset[0]
        self.notes[f"${unset[1]} is not set here, so it adds no flags"] = None
        return ""

    def _matching(self, word: str) -> list[str]:
        if word.count("*") > 2 or "=" in word:
            return [word]
        return sorted(map(literal, glob.glob(now(word), root_dir=self.scope.cwd))) or [word]  # noqa: PTH207

    def assign(self, assignment: tree.Assignment) -> None:
        name, value, old = assignment.name, assignment.value, self.scope.values.get(assignment.name)
        items = dict(old) if isinstance(old, dict) else {"0": old} if old else {}
        self.budget.spend(len(old or "") if assignment.appends or assignment.index else 0)
        if isinstance(value, list):
            items = items if assignment.appends else {}
            for item in (item for word in value for item in self.fields(word)):
                keyed = re.fullmatch(r"(?s)\[([^\]]+)\]=(.*)", item)
                items[keyed[1] if keyed else str(len(items))] = keyed[2] if keyed else item
            self.store(name, items, assignment.appends)
        elif assignment.index:
            self.store(name, items | {self._key(assignment.index, items): self.joined(value)}, True)
        else:
            text = items.get("0", "") * assignment.appends + self.joined(value)
            is_own = text == f"${{{name}}}"  # in A="$A more", an A that is not set is empty
            self.store(name, text if is_own else text.replace(f"${{{name}}}", f"${{{name}:-}}"), assignment.appends)

    def store(self, name: str, value: Value, keeps_doubts: bool = False) -> None:
        if isinstance(value, str) and COMPUTED.search(value):
            value = COMPUTED.sub(lambda match: computed(match[1], match[2] or name), value)
            if os.environ.get(name) and name in (match[2] for match in COMPUTED.finditer(value)):
                value, self.notes[f"the script works out {name}; it was taken from your environment"] = (
                    f"${{{name}}}",
                    None,
                )
        self.scope.values[name] = value
        self.scope.doubts[name] = tuple(dict.fromkeys([*self.scope.doubts.get(name, ()) * keeps_doubts, *self.notes]))
        if self.scope.exports_all:
            self.scope.exported.add(name)

    def _pieces(self, word: Word) -> Iterator[_Piece]:
        for part in word:
            match part:
                case tree.Text():
                    yield part.text, part.quoted
                case tree.Output():
                    yield self.output_of(part), part.quoted
                case tree.Arithmetic():
                    yield self.number(part.word), part.quoted
                case tree.Parameter():
                    for piece in self._parameter(part):
                        self.budget.spend(len(piece[0]) if piece else 50)  # an item costs more than a character
                        yield piece

    def _key(self, index: Word, items: dict[str, str]) -> str:
        key = now(self.joined(index))
        if key in items or "0" not in items or COMPUTED.search(number := self.number(index)):
            return key
        return str(int(number) + len(items) * number.startswith("-"))

    def _lookup(self, name: str) -> Value | None:
        scope = self.scope
        self.notes |= dict.fromkeys(scope.doubts.get(name, ()))
        numbered = {str(at): word for at, word in enumerate(scope.arguments, 1)}
        if name in ("@", "*"):
            return numbered
        if name.isdecimal() and name != "0":
            return numbered.get(name)
        if name in ("$", "!", "RANDOM"):
            return computed(f"${name}")
        own = {"#": str(len(numbered)), "?": "0", "PWD": self.folder, "UID": str(os.getuid()), "EUID": str(os.getuid())}
        value = scope.values.get(name, own.get(name))
        return f"${{{name}}}" if value is None and self.on_host and name in os.environ else value

    @property
    def folder(self) -> str:
        return self.scope.cwd or (literal(os.getcwd()) if self.on_host else ".")  # noqa: PTH109

    def _parameter(self, part: tree.Parameter) -> Iterator[_Piece]:
        value = self._lookup(part.name)
        every = part.name if part.name in ("@", "*") else self.joined(part.index) if part.index else ""
        items = value if isinstance(value, dict) else {} if value is None else {"0": value}
        if every in ("@", "*"):
            found = list(items if part.prefix == "!" else items.values())
        else:
            found = [items[key]] if (key := self._key(part.index, items) if part.index else "0") in items else []
            if part.prefix == "!" and found:
                found = [named] if isinstance(named := self._lookup(now(found[0])), str) else []
        if part.prefix == "#":
            found = [str(len(found) if every in ("@", "*") else len(now("".join(found))))]
        has_value = bool(now("".join(found))) if part.operator[:1] == ":" else bool(found)
        if part.operator in (":-", "-", ":=", "="):
            yield from self._with_default(part, found if has_value else None)
        elif part.operator in (":+", "+"):
            yield from self._pieces(part.operand) if has_value else [("", part.quoted)] * (every != "@")
        elif not found and every not in ("@", "*"):
            yield f"${{{part.name}}}", part.quoted
        else:
            for at, item in enumerate(self._changed(part, found, every in ("@", "*"))):
                yield from [(" ", part.quoted) if every == "*" else None] * bool(at)
                yield item, part.quoted

    def _with_default(self, part: tree.Parameter, found: list[str] | None) -> Iterator[_Piece]:
        pieces: list[_Piece] = [piece for item in found or () for piece in (None, (item, part.quoted))][1:]
        if found is None:
            pieces = list(self._pieces(part.operand)) or [("", part.quoted)]
            # The environment may give it later, as it would to the script.
            if self.on_host and part.name.isidentifier() and part.name not in self.scope.values and len(pieces) == 1:
                text, quoted = pieces[0] or ("$", False)
                pieces = pieces if set("${}") & set(text) else [(f"${{{part.name}:-{text}}}", quoted)]
        if part.operator.endswith("="):
            self.store(part.name, "".join(piece[0] if piece else " " for piece in pieces))
        yield from pieces

    def _changed(self, part: tree.Parameter, items: list[str], is_list: bool) -> list[str]:
        if part.operator in ("", "?", ":?") or any(COMPUTED.search(item) for item in items):
            return items
        if part.operator == ":":
            bounds = [self.number((tree.Text(each),)) for each in self.joined(part.operand).split(":")[:2]]
            if any(map(COMPUTED.search, bounds)):
                return [computed(f"${part.name}:…")]
            start, length = int(bounds[0]) - (part.name in ("@", "*")), int(bounds[1]) if bounds[1:] else None
            return items[start:][:length] if is_list else [expand_set(item)[start:][:length] for item in items]
        pattern, other = self.pattern(part.operand), now(self.joined(part.replacement))
        self.budget.spend(sum(len(item) for item in items) * (len(other) + 20))
        return [_edited(expand_set(item), part.operator, pattern, other) for item in items]

    def number(self, word: Word) -> str:
        """Return what an arithmetic expression comes to."""
        text = self.joined(word)
        if changes := re.match(r"\s*+(\w++)\s*+(?:\+\+|--|[-+*/]?=(?!=))", text):
            self.store(changes[1], computed("arithmetic"))
            return computed("arithmetic")

        def value(match: re.Match[str]) -> str:
            found = self._lookup(match[0])
            return found if isinstance(found, str) else f"${{{match[0]}}}"

        text = expand_set(
            re.sub(r"\$[({][^)}]*+[)}]|\b[A-Za-z_]\w*+", lambda m: m[0] if "$" in m[0] else value(m), text)
        )
        if unknown := COMPUTED.search(text):
            return unknown[0]
        if unset := OPEN.search(text):
            return computed(f"${unset[1]}", unset[1])
        source = re.sub("!(?!=)", " not ", text.replace("&&", " and ").replace("||", " or ")).strip() or "0"
        try:
            return str(_evaluated(ast.parse(source[:_LONGEST_MATCHED], mode="eval").body))
        except (SyntaxError, KeyError, ValueError, ArithmeticError, RecursionError):
            return computed("arithmetic")


def _evaluated(node: ast.expr) -> int:
    match node:
        case ast.Constant(int(value)):
            result = value
        case ast.BinOp(left, sign, right):
            result = _BINARY[type(sign)](_evaluated(left), _evaluated(right))
        case ast.Compare(left, [comparison], [right]):
            result = _BINARY[type(comparison)](_evaluated(left), _evaluated(right))
        case ast.UnaryOp(ast.USub() | ast.Not() as unary, operand):
            result = -_evaluated(operand) if isinstance(unary, ast.USub) else not _evaluated(operand)
        case ast.BoolOp(joins, values):
            result = (all if isinstance(joins, ast.And) else any)(map(_evaluated, values))
        case _:
            raise ValueError("not arithmetic")
    if abs(result) >> 63:
        raise OverflowError
    return int(result)


def _edited(text: str, kind: str, pattern: str, other: str) -> str:
    """Apply ${A#pattern}, ${A%pattern}, ${A/pattern/other} or a change of case."""
    if OPEN.search(text):
        return text
    if kind[0] in ",^":
        end = None if kind[1:] else 1
        return (text[:end].lower() if kind[0] == "," else text[:end].upper()) + (text[1:] if end else "")
    if kind[0] in "#%" and len(text) <= _LONGEST_MATCHED:
        cuts = range(len(text) + 1) if kind in ("#", "%%") else range(len(text), -1, -1)
        halves = ((text[:at], text[at:]) if kind[0] == "#" else (text[at:], text[:at]) for at in cuts)
        return next((kept for cut, kept in halves if fnmatchcase(cut, pattern)), text)
    if kind in ("/", "//") and not set(pattern) & set("*?["):
        return text.replace(pattern, other, 1 if kind == "/" else -1) if pattern else text
    if kind == "/#" and pattern == "~":
        return other + text[1:] if text.startswith("~") else text
    return computed(f"{DOLLAR}{{…{kind}…}}")
