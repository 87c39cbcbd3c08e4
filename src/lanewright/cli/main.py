"""The `lanewright` command. Each command imports what it needs when it runs, so that --help is quick."""

from __future__ import annotations

import atexit
import errno
import gc
import os
import signal
import sys
from typing import NoReturn

import typer

from lanewright.cli import (
    adapter,
    bench,
    canary,
    checkpoint,
    corpus,
    explain,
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
)
from lanewright.errors import LanewrightError

app = typer.Typer(
    help="Try a vLLM or llama.cpp config change on a twin: did it take effect, and did the lane get worse?",
    epilog="Exit codes: 0 pass, 1 fail, 2 bad input or could not run, 3 inconclusive.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,  # its tracebacks would print local variables, secrets among them
)
for command in (
    *(canary.demo, canary.canary, canary.ceiling, canary.calibrate, bench.bench, runs.runs, runs.report),
    *(bench.audit, explain.explain, lanes.import_, lanes.render, lanes.schema),
    *(serve.serve, observatory.observatory, serve.status, serve.start, serve.stop),
    *(promote.promote, promote.rollback, promote.history, park.park, park.parked, serve.drift, plan.plan),
):
    app.command(command.__name__.rstrip("_"))(command)
for name, group in {
    "psyche": psyche,
    "corpus": corpus,
    "adapter": adapter,
    "checkpoint": checkpoint,
    "kube": kube,
}.items():
    app.add_typer(group.app, name=name)


def _fail(error: LanewrightError) -> NoReturn:
    output.print_error(error)
    if "--json" in sys.argv:
        output.print_json({"error": {"what": error.what, "where": error.where, "remedy": error.remedy}})
    sys.exit(output.COULD_NOT_RUN)


def main() -> None:
    atexit.register(gc.freeze)  # or Python would search every imported module for garbage on its way out
    # Both end a canary as Ctrl-C does, unless nohup or the like has asked otherwise.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, lambda *_: _interrupt())
    try:
        app(prog_name="lanewright")
    except LanewrightError as error:
        _fail(error)
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = "free some disk space" if full else "check the path and its permissions"
        where = os.fsdecode(error.filename) if error.filename else None
        _fail(LanewrightError(error.strerror or str(error), where=where, remedy=remedy))
    except Exception as error:  # Python's own exit code, 1, would read as a failed canary
        if os.environ.get("LANEWRIGHT_DEBUG"):
            raise
        remedy = "please report it, with the traceback that LANEWRIGHT_DEBUG=1 prints"
        _fail(LanewrightError(f"Lanewright has a bug ({type(error).__name__})", remedy=remedy))


def _interrupt() -> None:
    handler = signal.getsignal(signal.SIGINT)  # asyncio's, while it runs
    (handler if callable(handler) else signal.default_int_handler)(signal.SIGINT, None)
