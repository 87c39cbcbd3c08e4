"""What each command of a script does: set variables, read another script, or start a program."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from lanewright.config.variables import COMPUTED, DOLLAR, OPEN, computed, expand_set, literal
from lanewright.errors import LanewrightError
from lanewright.importers.shell import programs, tree
from lanewright.importers.shell.builtins import Status, output_of, status_of
from lanewright.importers.shell.flow import Flow, Leave
from lanewright.importers.shell.syntax import DECLARING, Parser
from lanewright.importers.shell.words import Expander, Scope, Value, now

# Colour, a fence, or a prompt.
_PASTED = re.compile(r"(?m)\x1b\[[\d;]*m|^```\w*$|^(?:\([\w.-]+\) )?\[?[\w.-]+@[\w.-]+[: ]\S*[$#] |^\$ ")
_SETS_UP_A_SHELL = re.compile(r"(activate|conda\.sh|profile|bashrc|zshrc|setvars\.sh)$")
_HOLDS_FLAGS = re.compile(r"""\b(\w++)\+?=["'( ]*+--?[A-Za-z]""")
_SILENT = ("echo", "printf", "pwd", "dirname", "basename", "sleep", "wait", "trap", "shopt", ":", "true")


def tidied(text: str) -> str:
    return _PASTED.sub("", text.replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " "))


@dataclass(frozen=True)
class ShellCommand:
    """A program that a script starts, with its variables."""

    words: list[str]
    env: dict[str, str]
    where: str
    notes: list[str] = field(default_factory=list)  # what stands around it that a lane cannot say
    prefix: Sequence[str] = ()  # the assignments, sudo and the like before the words
    cwd: str | None = None
    script: str | None = None  # the text that it stands in
    span: tuple[int, int] | None = None  # there, if "$@" at that place is still the script's own arguments
    arguments: Sequence[str] = ()  # of the outermost script
    label: str | None = None  # the word that the script must be given to start it


@dataclass
class Script(Flow):
    """Reads scripts, and lists the programs that they would start."""

    read: Callable[[str], str | None] = lambda _: None
    wanted: Callable[[ShellCommand], bool] = lambda _: False
    commands: list[ShellCommand] = field(default_factory=list)
    found: list[ShellCommand] = field(default_factory=list)  # those that are wanted
    written: dict[str, str] = field(default_factory=dict)  # here-documents, by the file that each becomes
    sourced: list[str] = field(default_factory=list)
    _name: str = ""
    _texts: list[str] = field(default_factory=list)
    _arguments: Sequence[str] = ()
    _locals: list[dict[str, Value | None]] = field(default_factory=list)
    _called: set[str] = field(default_factory=set)

    def text(self, text: str, name: str, first_line: int = 1) -> None:
        text = tidied(text)
        if text in self._texts:  # as when it starts itself again under sudo
            return
        self.budget.spend(len(text) * bool(self._texts))
        self._arguments = self._arguments if self._texts else self.scope.arguments
        outer, self._name = self._name, name
        self._texts.append(text)
        self.hold_flags |= set(_HOLDS_FLAGS.findall(text))
        try:
            for node in Parser(text, name, first_line).statements():
                self.run(node)
            if self.every_branch and len(self._texts) == 1:
                for function in [each for each in self.scope.functions if each not in self._called]:
                    with self.subshell(note=f"nothing calls {function} here, and it was read all the same"):
                        self._call(function, [])
        finally:
            self._name = outer
            self._texts.pop()

    def lines(self) -> list[str]:
        """Return the start of each command."""
        return [expand_set(" ".join(command.words[:12])) for command in self.commands]

    def argv(self, words: Sequence[str], name: str, line: int) -> None:
        """Read a command that is already split, as a unit or a container gives it."""
        self._name = name
        self.run(tree.Command([(tree.Text(word, True),) for word in words], line))

    def command(self, node: tree.Command) -> Status:
        self.where = f"{self._name}:{node.line}"
        try:
            return self._command(node)
        except LanewrightError as error:
            raise error.at(self.where) from None

    def _command(self, node: tree.Command) -> Status:
        expander, words, own = self.expander(), list[str](), dict[str, str]()
        only_assigns = all(isinstance(word, tree.Assignment) for word in node.words)
        for word in node.words:
            if isinstance(word, tuple):
                words += expander.fields(word)
            elif only_assigns or words:
                self._declare(words, word.name)
                expander.assign(word)
            elif isinstance(word.value, tuple):
                own[word.name] = expander.joined(word.value)
        if node.input and words[:1] != ["read"]:
            self._keep(node, words, expander)
        if not words:
            return Status(True)
        if not now(words[0]) and isinstance(first := node.words[0], tuple) and isinstance(first[0], tree.Parameter):
            words[0] = f"${{{first[0].name}}}"  # a program that the script looked for in vain
        if words[0] in ("read", "mapfile", "readarray") or words[:2] == ["printf", "-v"]:
            return self._read_into(node, words, own.get("IFS", " "), expander)
        if self.commands and re.match(r"--?[A-Za-z]", words[0]):
            self.commands[-1].notes.append(
                f"line {node.line} starts with a flag and was left out: is a \\ missing before it?"
            )
            return Status(False)
        if words[0] in self.scope.functions:
            return self._call(words[0], words[1:], own)
        if words[0] in DECLARING:
            return self._declared(node, words, expander)
        status = self._builtin(words)
        return self._program(node, words, own, expander) if status is None else status

    def _keep(self, node: tree.Command, words: list[str], expander: Expander) -> None:
        body = expand_set(expander.joined(node.input or ())).replace(DOLLAR, "$")
        file = words[-1] if "tee" in words else expander.joined(node.output) if node.output else None
        if file or self.printed is None or words != ["cat"]:
            self.written[self.path(file) if file else self.where] = body
        else:
            self.printed.append(literal(body))
            words.clear()

    def _read_into(self, node: tree.Command, words: list[str], separator: str, expander: Expander) -> Status:
        names = [word for word in words[1:] if word.isidentifier()][: None if words[0] == "read" else 1]
        is_array = any(re.fullmatch(r"-[rs]*a[rs]*", word) for word in words)
        if words[0] != "read":
            values: list[Value] = [computed(words[0]) if words[0] == "printf" else {"0": computed(words[0])}]
        elif node.input:
            text = expand_set(expander.joined(node.input)).strip()
            pieces = (
                text.split(separator.strip()[:1] or None, -1 if is_array else len(names) - 1) if separator else [text]
            )
            values = (
                [{str(at): piece for at, piece in enumerate(pieces)}] if is_array else [*pieces, *[""] * len(names)]
            )
        else:  # a question, which is left to its default
            return Status(False)
        for name, value in zip(names, values, strict=False):
            expander.store(name, value)
        return Status(True)

    def path(self, written: str) -> str:
        return posixpath.normpath(posixpath.join(self.scope.cwd or "", expand_set(written))).replace(DOLLAR, "$")

    def _read(self, written: str) -> str | None:
        return self.written.get(self.path(written)) or self.read(self.path(written))

    def _declare(self, words: list[str], name: str) -> None:
        if words[:1] == ["export"] or "-x" in words:
            self.scope.exported.add(name)
        elif words[:1] == ["local"] and self._locals:
            self._locals[-1].setdefault(name, self.scope.values.get(name))

    def _declared(self, node: tree.Command, words: list[str], expander: Expander) -> Status:
        if "-n" in words and words[0] != "export":
            self.scope.notes += (f"line {node.line} names one variable by another, which is not followed: check args",)
        for name, given, value in (word.partition("=") for word in words[1:]):
            if name.isidentifier():
                self._declare(words, name)
                if given or words[0] == "local":
                    expander.store(name, value)
        # export $(grep -v '^#' .env | xargs)
        parts = (part for word in node.words if isinstance(word, tuple) for part in word)
        for output in (part.source for part in parts if isinstance(part, tree.Output)):
            for file in re.findall(r"(?<![\w./-])[\w./-]*\.env\b[\w.]*", output[:500]):
                before, self.scope.exports_all = self.scope.exports_all, True
                self._source(file)
                self.scope.exports_all = before
        return Status(True)

    def _call(self, name: str, arguments: list[str], own: dict[str, str] | None = None) -> Status:
        scope, own = self.scope, own or {}
        outer, scope.arguments = scope.arguments, tuple(arguments)
        self._called.add(name)
        self._locals.append({key: scope.values.get(key) for key in own})
        scope.values |= own
        scope.exported |= set(own)
        try:
            return self.run(scope.functions[name])
        except Leave as leave:
            if leave.keyword != "return":
                raise
            return Status(leave.ok)
        finally:
            scope.arguments = outer
            for key, value in self._locals.pop().items():
                scope.values.pop(key, None)
                scope.values |= {} if value is None else {key: value}

    def _builtin(self, words: list[str]) -> Status | None:
        scope = self.scope
        match words:
            case ["[" | "test", *rest]:
                return self.test(rest[:-1] if words[0] == "[" else rest)
            case ["exit" | "return" | "break" | "continue" as keyword, *rest]:
                raise Leave(keyword, rest in ([], ["0"]))
            case ["false", *_]:
                return Status(False)
            case ["getopts", *_]:
                if scope.arguments and scope.arguments[0].startswith("-"):
                    raise LanewrightError("getopts is not followed", remedy="give the engine's own command")
                return Status(False)
            case ["shift", *rest]:
                count = int(rest[0]) if re.fullmatch(r"\d{1,4}", "".join(rest)) else 1
                scope.arguments = scope.arguments[count:]
            case ["set", "--", *rest]:
                scope.arguments = tuple(rest)
            case ["set", option, *rest]:
                if "allexport" in rest or re.fullmatch(r"[-+][b-z]*a[b-z]*", option):
                    scope.exports_all = option.startswith("-")
            case ["unset", *names]:
                scope.exported -= set(names)
                scope.values |= dict.fromkeys(filter(str.isidentifier, names), "")
            case ["cd" | "pushd", *_, folder] if folder != "-":
                is_known = not (OPEN.search(expand_set(folder)) or COMPUTED.search(folder))
                scope.cwd = literal(str(self.folder / self.path(folder))) if is_known else expand_set(folder)
            case ["source" | ".", file, name] | ["conda" | "mamba" | "micromamba" | "pyenv", file, name] if (
                file.endswith("activate")
            ):
                scope.values["VIRTUAL_ENV"] = name if "/" in expand_set(name) else ""
                note = f"the script activates {expand_set(name)}: activate it too, or check build.executable"
                scope.notes += (note,) * ("/" not in expand_set(name))
            case ["source" | ".", file, *_]:
                self._source(file)
            case ["module", "load", *names]:
                scope.notes += (f"the script loads {now(' '.join(names))}: do so before a canary too",)
            case ["ulimit", *_]:
                scope.notes += (f"the script sets `{now(' '.join(words))}`: do so before a canary too",)
            case ["eval", *rest]:
                self._inline(" ".join(rest))
            case _:
                return None
        return Status(True)

    def _source(self, file: str) -> None:
        if (whole := expand_set(file)).endswith("bin/activate"):
            self.scope.values["VIRTUAL_ENV"] = whole.removesuffix("bin/activate").rstrip("/") or "."
        elif _SETS_UP_A_SHELL.search(file) or (text := self._read(file)) is None:
            shown = expand_set(file).replace(DOLLAR, "$")
            self.scope.notes += (f"the script reads {shown}, which was not imported: check env and build.executable",)
        else:
            self.sourced.append(self.path(file))
            try:
                self.text(text, self.path(file))
            except Leave as leave:
                if leave.keyword != "return":
                    raise

    def _inline(self, script: str) -> None:
        name, _, line = self.where.rpartition(":")
        self.text(expand_set(script).replace(DOLLAR, "$"), name, int(line))

    def _program(self, node: tree.Command, words: list[str], own: dict[str, str], expander: Expander) -> Status:
        before = [f"{name}={value}" for name, value in own.items()]
        assigned, rest = programs.without_prefix(words)
        if not rest:
            return Status(True)
        if self.printed is not None and node.output is None:
            self.printed.append(output_of(rest, expander.folder, self.on_host))
        if rest[0] in _SILENT:
            return Status(True)
        env = self.scope.env | own | assigned
        notes = [
            *self.scope.notes,
            *expander.notes,
            *(note for name in env for note in self.scope.doubts.get(name, ())),
        ]
        is_plain = len(self._texts) == 1 and not self._locals and self.scope.arguments == tuple(self._arguments)
        command = ShellCommand(
            programs.in_environment(rest, self.scope.values.get("VIRTUAL_ENV")),
            env,
            self.where,
            list(dict.fromkeys(notes)),
            [*before, *words[: -len(rest)]],
            self.scope.cwd,
            self._texts[0] if self._texts else None,
            node.span if is_plain else None,
            self._arguments,
        )
        if self.wanted(command):
            self.commands.append(command)
            self.found.append(command)
            self.started = True
        elif not self._follow(command):
            self.commands.append(command)
        if words[0] == "exec":
            raise Leave("exit")
        return status_of(rest, self.on_host)

    def _follow(self, command: ShellCommand) -> bool:
        """Read the script that a command runs, if it runs one."""
        if (called := programs.script_in(command.words)) is None:
            return False
        text = called.text if called.file is None else self._read(called.file)
        if text is None or (called.file and not programs.is_script(called.file, text)):
            return False
        itself = literal(str(Path(self.folder, self.path(called.file)))) if called.file else "sh"
        values: dict[str, Value] = {**command.env, "0": itself, "BASH_SOURCE": itself}
        scope = Scope(values, set(command.env), notes=(*command.notes, *called.notes), cwd=self.scope.cwd)
        with self.subshell(replace(scope, arguments=tuple(called.arguments))):
            self.text(text, self.path(called.file)) if called.file else self._inline(text)
        return True
