"""`knobs`."""

from __future__ import annotations

from itertools import groupby
from pathlib import Path
from typing import Annotated, Any

import typer

from lanewright.cli import output
from lanewright.errors import LanewrightError

_TYPES = {"boolean": "true, false", "integer": "whole number", "string": "text", "array": "list", "object": "mapping"}


def values(schema: dict[str, Any]) -> str:
    if "enum" in schema or "const" in schema:
        return ", ".join(schema.get("enum") or [schema["const"]])
    if "anyOf" in schema:
        return " or ".join(map(values, schema["anyOf"]))
    return str(schema.get("title") or _TYPES.get(schema["type"], schema["type"]))


def knobs(
    engine: Annotated[
        str | None, typer.Argument(metavar="[ENGINE]", help="An engine's name, or a lane file. [default: all]")
    ] = None,
    as_json: output.JsonFlag = False,
) -> None:
    """List the knobs that a lane file or --set can take."""
    from lanewright.config.load import load_lane
    from lanewright.config.schema import knobs_schema
    from lanewright.engines.registry import ENGINES

    name = load_lane(Path(engine)).engine if engine and Path(engine).is_file() else engine and engine.lower()
    if name and name not in ENGINES:
        raise LanewrightError(f"unknown engine {engine!r}", remedy=f"give {', '.join(ENGINES)}, or a lane file")
    table = [
        {
            "engine": each.name,
            "knob": knob,
            "summary": schema["description"],
            "values": values(schema),
            "flag": each.knobs[knob].flag,
        }
        for each in ENGINES.values()
        if not name or name == each.name
        for knob, schema in knobs_schema(each)["properties"].items()
    ]
    width, lines = max(len(row["knob"]) for row in table), []
    for title, rows in groupby(table, key=lambda row: row["engine"]):
        lines.append(title)
        for row in rows:
            lines += [f"  {row['knob']:{width}}  {row['summary']}", f"  {'':{width}}  {row['flag']}: {row['values']}"]
    output.show({"knobs": table}, lines, as_json)
