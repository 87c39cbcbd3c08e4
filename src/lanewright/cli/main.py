"""The `lanewright` command. Each command imports what it needs when it runs, so that --help is quick."""

from __future__ import annotations

import atexit
import gc
import os
import signal
import sys
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperGroup

import lanewright
from lanewright.cli import (
    adapter,
    bench,
    bisect,
    canary,
    checkpoint,
    compare,
    corpus,
    demo,
    disk,
    doctor,
    explain,
    knobs,
    kube,
    lanes,
    observatory,
    output,
    park,
    plan,
    promote,
    psyche,
    runs,
    serve,
    traffic,
    tune,
)
from lanewright.cli.help import Function, add, name_of
from lanewright.errors import LanewrightError, plain_errors

_Command = Function | tuple[str, typer.Typer]
_SECTIONS: dict[str, tuple[_Command, ...]] = {
    "Start here": (demo.demo, lanes.import_, canary.canary, compare.compare, compare.snapshot, runs.runs, runs.report),
    "Search": (tune.tune, bisect.bisect),
    "Look into a server": (explain.explain, bench.audit, bench.bench, canary.ceiling, canary.calibrate),
    "Lane files": (knobs.knobs, lanes.render, plan.plan, lanes.schema),
    "Production": (
        *(serve.serve, serve.status, promote.promote, promote.rollback, promote.history),
        *(serve.start, serve.stop, serve.drift, traffic.traffic, park.park, park.parked, ("kube", kube.app)),
    ),
    "Memory and voices": (
        *(("psyche", psyche.app), observatory.observatory),
        *(("corpus", corpus.app), ("adapter", adapter.app), ("checkpoint", checkpoint.app)),
    ),
    "This installation": (doctor.doctor, disk.disk),
}


def _name(command: _Command) -> str:
    return command[0] if isinstance(command, tuple) else name_of(command)


class _InSections(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for title, commands in _SECTIONS.items():
            summaries = {name: (self.commands[name].help or "").partition("\n")[0] for name in map(_name, commands)}
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), summary) for name, summary in summaries.items()])


app = typer.Typer(
    cls=_InSections,
    epilog="Exit codes: 0 pass, 1 fail, 2 bad input or could not run, 3 inconclusive.",
    no_args_is_help=True,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    pretty_exceptions_enable=False,  # its tracebacks would print local variables, secrets among them
)
for command in (command for section in _SECTIONS.values() for command in section):
    if isinstance(command, tuple):
        app.add_typer(command[1], name=command[0])
    else:
        add(app, command)


def _print_version(asked: bool) -> None:
    if asked:
        output.print_plain(f"lanewright {lanewright.__version__}\n")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version and exit.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Try a change to an LLM server on a twin: did it take effect, and did the lane get worse?

    A lane is one model on one engine, with its settings, in a YAML file. A twin is a copy that serves no users.
    """


def _fail(error: LanewrightError) -> NoReturn:
    output.print_error(error)
    if "--json" in sys.argv:
        output.print_json({"error": {"what": error.what, "where": error.where, "remedy": error.remedy}})
    sys.exit(output.COULD_NOT_RUN)


def _misused(error: typer.TyperException) -> NoReturn:
    """The parser's complaints take the form of all others."""
    message, context = error.format_message(), getattr(error, "ctx", None)
    if message.startswith("Usage:"):  # a group with no command is a request for its help
        output.print_plain(f"{message}\n")
        sys.exit(output.COULD_NOT_RUN)
    command = context.command_path if context else "lanewright"
    what, _, guess = (message[:1].lower() + message[1:]).partition(". Did you mean ")
    _fail(LanewrightError(what.rstrip("."), remedy=f"did you mean {guess}" if guess else f"see `{command} --help`"))


def main() -> None:
    atexit.register(gc.freeze)  # or Python would search every imported module for garbage on its way out
    # Both end a canary as Ctrl-C does, unless nohup or the like has asked otherwise.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, lambda *_: _interrupt())
    try:
        with plain_errors():
            sys.exit(app(prog_name="lanewright", standalone_mode=False))
    except LanewrightError as error:
        _fail(error)
    except typer.TyperException as error:
        _misused(error)
    except Exception as error:  # Python's own exit code, 1, would read as a failed canary
        if os.environ.get("LANEWRIGHT_DEBUG"):
            raise
        remedy = "please report it, with the traceback that LANEWRIGHT_DEBUG=1 prints"
        _fail(LanewrightError(f"Lanewright has a bug ({type(error).__name__})", remedy=remedy))


def _interrupt() -> None:
    handler = signal.getsignal(signal.SIGINT)  # asyncio's, while it runs
    (handler if callable(handler) else signal.default_int_handler)(signal.SIGINT, None)
