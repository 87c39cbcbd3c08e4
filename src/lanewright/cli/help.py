"""Register commands, and lay out their --help with names as they are typed and no Python types."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import typer
from typer.core import TyperCommand

Function = Callable[..., None]


def name_of(function: Function) -> str:
    return function.__name__.rstrip("_")


def add(app: typer.Typer, *functions: Function) -> typer.Typer:
    for function in functions:
        app.command(name_of(function), cls=PlainHelpCommand)(function)
    return app


def group(summary: str, *functions: Function) -> typer.Typer:
    return add(typer.Typer(help=summary, no_args_is_help=True), *functions)


def _is_argument(parameter: Any) -> bool:
    return bool(parameter.param_type_name == "argument")


def label(parameter: Any) -> str:
    if _is_argument(parameter):
        return str(parameter.metavar)
    return " ".join(filter(None, [", ".join(sorted(parameter.opts, key=len)), parameter.metavar]))


def meaning(parameter: Any) -> str:
    default = parameter.default
    shown = parameter.show_default and default is not None and not isinstance(default, bool) and default != ""
    return str(parameter.help) + (f" [default: {default}]" if shown else "")


def usage(command: Any) -> list[str]:
    """Return the words of a usage line: every argument, and the required options."""
    arguments = [
        label(each) if each.required or label(each).startswith("[") else f"[{label(each)}]"
        for each in filter(_is_argument, command.params)
    ]
    options = [f"{each.opts[0]} {each.metavar}" for each in command.params if each.required and not _is_argument(each)]
    return [*arguments, *options]


class PlainHelpCommand(TyperCommand):
    """A command whose --help has the same wording as the command reference."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [*usage(self), "[OPTIONS]"]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        for title, arguments in (("Arguments", True), ("Options", False)):
            if listed := [each for each in self.get_params(ctx) if _is_argument(each) == arguments]:
                with formatter.section(title):
                    formatter.write_dl([(label(each), meaning(each)) for each in listed])
