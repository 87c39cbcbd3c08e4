"""Arguments and options that several commands take, so that one idea has one flag and one wording."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Annotated, Any

import typer

from lanewright.cli import completion
from lanewright.errors import LanewrightError

MOST_TOKENS = 2_000_000
TIMEOUT = 600
_LONGEST_REASON = 2000


def lane_name(text: str) -> str:
    """Return a lane's name, given either the name or the lane's file."""
    if not (text.lower().endswith((".yaml", ".yml", ".json")) and Path(text).is_file()):
        return text
    from lanewright.config.load import load_lane

    return load_lane(Path(text)).name


def reason(help: str) -> Any:
    def short(text: str | None) -> str | None:
        if text and len(text) > _LONGEST_REASON:
            raise LanewrightError(f"a reason may have at most {_LONGEST_REASON:,} characters", remedy="shorten it")
        return text

    return typer.Option(metavar="REASON", help=help, callback=short)


def number(help: str, least: float | None = None, most: float | None = None) -> Any:
    def finite(value: float) -> float:
        if not math.isfinite(value):
            raise typer.BadParameter("this is not a number")
        return value

    return typer.Option(metavar="X", min=least, max=most, help=help, callback=finite)


def tokens(help: str, least: int = 256, most: int = MOST_TOKENS) -> Any:
    return typer.Option(metavar="TOKENS", min=least, max=most, help=help)


def changes(settings: str) -> Any:
    help = f"Change a knob, or {settings}. An empty value unsets it. May be repeated. See `lanewright knobs`."
    return typer.Option("--set", metavar="KNOB=VALUE", help=help, autocompletion=completion.changes)


def out_folder(help: str) -> Any:
    return typer.Option("--out", "-o", metavar="DIR", help=help)


def out_file(default: str) -> Any:
    return typer.Option("--out", "-o", metavar="FILE", help=f"Where to write it. [default: {default}]")


# Lanes and runs
LaneFile = Annotated[Path, typer.Argument(metavar="LANE.yaml", help="The lane file.", readable=False)]
LaneName = Annotated[
    str, typer.Argument(metavar="NAME", help="The lane's name, or its file.", autocompletion=completion.lanes)
]
LaneNames = Annotated[
    list[str] | None,
    typer.Argument(metavar="[NAME]...", help="Names or files. [default: every lane]", autocompletion=completion.lanes),
]
RUN_HELP = "A run's id, a part of it, or `last`."
Run = Annotated[str, typer.Argument(metavar="RUN", help=RUN_HELP, autocompletion=completion.runs)]
Changes = Annotated[list[str] | None, changes("model, args, env.NAME or build.version")]
Flags = Annotated[
    list[str] | None,
    typer.Option(
        "--flag", metavar="FLAG", help="Add or change one engine flag, as in --flag=--temp=0.2. May be repeated."
    ),
]
Without = Annotated[
    list[str] | None,
    typer.Option(metavar="FLAG", help="Remove one engine flag, as in --without=--jinja. May be repeated."),
]
Limit = Annotated[int, typer.Option(metavar="N", min=1, max=1_000_000, help="List this many, newest first.")]
Seed = Annotated[int, typer.Option(metavar="N", min=0, max=2**31 - 1, help="For all that is random.")]

# Changes to production
Override = Annotated[str | None, reason("Go ahead although the run did not pass, was interrupted, or is stale.")]
Reason = Annotated[str | None, reason("Why, for the history.")]
ToRevision = Annotated[
    int | None, typer.Option(metavar="N", min=1, max=10**9, help="A revision's number. [default: the one before]")
]

# A server that is already running
Url = Annotated[str | None, typer.Option("--url", metavar="URL", help="Any OpenAI-compatible server.")]
Model = Annotated[str | None, typer.Option(metavar="NAME", help="Which model, if the server lists several.")]
MaxContext = Annotated[int | None, tokens("The context that the server should have. [default: what it states]")]
KeyVariable = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", help="The variable that holds the server's API key. Your own `serve` gets LANEWRIGHT_API_KEY."
    ),
]
Timeout = Annotated[
    int | None,
    typer.Option(metavar="SECONDS", min=1, max=86_400, help=f"For one request to a URL. [default: {TIMEOUT}]"),
]
