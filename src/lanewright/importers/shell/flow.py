"""Follow a script's branches, loops and functions as they would go on this machine."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from lanewright.config.variables import COMPUTED, OPEN, Variables, computed, expand_set
from lanewright.errors import LanewrightError
from lanewright.importers.shell import tree
from lanewright.importers.shell.builtins import CASE_CHANGES, Status, counted, tested
from lanewright.importers.shell.words import Expander, Scope, now

MAX_COMMANDS = 2000
_MAX_DEPTH = 80  # of blocks, functions and scripts together
_ASSIGNED = re.compile(r"\b([A-Za-z_]\w*+)\+?=")


class Leave(Exception):
    """exit, return, break or continue."""

    def __init__(self, keyword: str, ok: bool = True) -> None:
        self.keyword, self.ok = keyword, ok


@dataclass
class Choice:
    """A `case` that wants a word which it was not given, such as start or a model's name."""

    line: int
    variable: str | None  # or else the script's first argument
    labels: list[str]
    refused: bool = False  # without one, it ends the script


@dataclass
class Flow:
    """Walks a script's tree. A subclass says what each command does."""

    folder: Path
    on_host: bool
    every_branch: bool = False  # also look into those that would not run
    scope: Scope = field(default_factory=Scope)
    where: str = ""
    started: bool = False  # what is looked for has been found
    choice: Choice | None = None
    matched: set[int] = field(default_factory=set)  # the lines of each `case` that found its word
    printed: list[str] | None = None  # inside $(…)
    budget: Variables = field(default_factory=Variables)
    hold_flags: set[str] = field(default_factory=set)
    _steps: int = 0
    _depth: int = 0

    def command(self, node: tree.Command) -> Status:
        raise NotImplementedError

    def expander(self) -> Expander:
        return Expander(self.scope, self._output, self.budget, self.on_host, self.hold_flags)

    @contextmanager
    def subshell(self, scope: Scope | None = None, note: str | None = None) -> Iterator[None]:
        outer, self.scope = self.scope, scope or self.scope.copy()
        self.scope.notes += (note,) if note else ()
        try:
            with suppress(Leave):
                yield
        finally:
            self.scope = outer

    def _output(self, output: tree.Output) -> str:
        outer, self.printed = self.printed, []
        with self.subshell():
            self.run(output.body)
        text, self.printed = "".join(self.printed or ()), outer
        return text.rstrip("\n")

    def run(self, node: tree.Node) -> Status:
        self._steps += isinstance(node, tree.Command | tree.Test | tree.Arithmetic | tree.For | tree.Case)
        self._steps += len(node.items) if isinstance(node, tree.Case) else 0
        if self._steps > MAX_COMMANDS:
            what = f"this has more than {MAX_COMMANDS:,} commands"
            raise LanewrightError(what, where=self.where, remedy="give only the engine's")
        if self._depth >= _MAX_DEPTH:
            raise LanewrightError("this calls itself", where=self.where, remedy="give only the engine's command")
        self._depth += 1
        try:
            return self._run(node)
        finally:
            self._depth -= 1

    def _run(self, node: tree.Node) -> Status:
        status = Status(True)
        match node:
            case tree.Command():
                return self.command(node)
            case tree.Block(is_subshell=True):
                with self.subshell():
                    status = self.run(tree.Block(node.nodes))
            case tree.Block():
                for each in node.nodes:
                    status = self.run(each)
            case tree.Pipeline():
                status = self._pipeline(node.stages) if node.stages[1:] else self.run(node.stages[0])
                return ~status if node.negated else status
            case tree.Chain():
                return self._chain(node)
            case tree.If():
                self._if(node)
            case tree.Case():
                self._case(node)
            case tree.For() | tree.While():
                self._loop(node)
            case tree.Test():
                return self._test(node.words)
            case tree.Arithmetic():
                unknown = COMPUTED.search(number := self.expander().number(node.word))
                return Status(not unknown and number != "0", f"`{unknown[1]}`" if unknown else "")
            case tree.Function():
                self.scope.functions[node.name] = node.body
        return status

    def test(self, words: list[str]) -> Status:
        if words[-2:-1] == ["-v"]:
            name = words[-1].partition("[")[0]
            words = [*words[:-2], "-n", "set" if self.scope.values.get(name) else f"${{{name}}}"]
        return tested(words, str(self.folder / now(self.scope.cwd or "")) if self.on_host else None)

    def _test(self, words: list[tree.Word]) -> Status:
        expander, texts = self.expander(), list[str]()
        for word in words:
            texts.append(expander.pattern(word) if texts[-1:] in (["="], ["=="], ["!="]) else expander.joined(word))
        return self.test(texts)

    def _pipeline(self, stages: list[tree.Node]) -> Status:
        outer, self.printed = self.printed, None if self.printed is None else []
        statuses = [self.run(tree.Block([stage], is_subshell=True)) for stage in stages]
        printed, self.printed = self.printed or [], outer
        if outer is not None and len(printed) == 2 and printed[1] in CASE_CHANGES and not COMPUTED.search(printed[0]):
            outer.append(CASE_CHANGES[printed[1]](now(printed[0])))
        elif outer is not None:
            outer.append(unknown[0] if (unknown := COMPUTED.search("".join(printed))) else computed("|"))
        return Status(all(status.ok for status in statuses), next((each.asks for each in statuses if each.asks), ""))

    def _branch(self, body: tree.Node, taken: bool, line: int) -> Status:
        """Run a branch. One that would end the script before any engine only checks this machine, and is passed."""
        if not taken:
            if self.every_branch and self.printed is None:
                with self.subshell(note=f"the branch at line {line} would not run here, and was read all the same"):
                    self.run(body)
            return Status(True)
        try:
            return self.run(body)
        except Leave as leave:
            if self.started or not (leave.keyword == "exit" or self.every_branch) or self.printed is not None:
                raise
            return Status(False, "exit")

    def _doubt(self, node: tree.If | tree.Chain | tree.Case, asks: str) -> None:
        """Attach a note to each variable that the branches set."""
        if asks and asks != "exit":
            self.budget.spend(len(node.source) // 10)
            note = f"line {node.line} depends on {asks}, and may go another way where it runs: check the values"
            for name in set(_ASSIGNED.findall(node.source)):
                self.scope.doubts[name] = tuple(dict.fromkeys([*self.scope.doubts.get(name, ()), note]))

    def _chain(self, node: tree.Chain) -> Status:
        status, asks = self.run(node.links[0][1]), ""
        for sign, link in node.links[1:]:
            asks, taken = asks or status.asks, status.ok == (sign == "&&")
            result = self._branch(link, taken, node.line)
            status = result if taken else status
        if not isinstance(link, tree.Command) or all(isinstance(word, tree.Assignment) for word in link.words[-1:]):
            self._doubt(node, asks)
        return Status(status.ok, asks or status.asks)

    def _if(self, node: tree.If) -> None:
        done, asks = False, ""
        for condition, body in node.branches:
            status = Status(False) if done else self.run(condition)
            done, asks = done or status.ok, asks or status.asks
            self._branch(body, status.ok, node.line)
        self._doubt(node, asks)

    def _case(self, node: tree.Case) -> None:
        expander = self.expander()
        subject = expander.joined(node.subject)
        items = [([expander.pattern(word) for word in words], body) for words, body in node.items]
        hits = (at for at, (patterns, _) in enumerate(items) if any(fnmatchcase(now(subject), p) for p in patterns))
        hit = next(hits, None)
        results = [self._branch(body, at == hit, node.line) for at, (_, body) in enumerate(items)]
        refused = hit is not None and results[hit].asks == "exit"
        labels = [label for patterns, _ in items for label in patterns[:1] if re.fullmatch(r"\w[\w.:/-]*", label)]
        if hit is not None and items[hit][0][0] != "*" and not refused:
            self.matched.add(node.line)
        elif labels and self.choice is None:
            named = OPEN.fullmatch(subject)
            self.choice = Choice(node.line, named[1] if named and named[1].isidentifier() else None, labels, refused)
        self._doubt(node, f"`{unknown[1]}`" if (unknown := COMPUTED.search(subject)) else "")

    def _loop(self, node: tree.For | tree.While) -> None:
        for _ in self._turns(node):
            try:
                self.run(node.body)
            except Leave as leave:
                if leave.keyword == "break" or (leave.keyword == "exit" and not self.started):
                    return
                if leave.keyword != "continue":
                    raise

    def _turns(self, node: tree.For | tree.While) -> Iterator[None]:
        if isinstance(node, tree.While):  # only one that takes the script's arguments goes round again
            left = len(self.scope.arguments) + 1
            while len(self.scope.arguments) < left:
                left = len(self.scope.arguments)
                if not self.run(node.condition).ok:
                    return
                yield
            return
        expander = self.expander()
        for item in (item for word in node.words for item in expander.fields(word)):
            span = re.fullmatch(r"\{(\d{1,6})\.\.(\d{1,6})\}", expand_set(item))
            for value in counted(int(span[1]), int(span[2])) if span else [item]:
                self.scope.values[node.name] = value
                yield
