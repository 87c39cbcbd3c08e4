"""`canary`, `calibrate` and `ceiling`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from lanewright.cli import extras, options, output
from lanewright.cli.compare import Stress, measured_baseline
from lanewright.errors import LanewrightError


def canary(
    lane: options.LaneFile,
    changes: options.Changes = None,
    flags: options.Flags = None,
    without: options.Without = None,
    candidate: Annotated[
        Path | None, typer.Option(metavar="OTHER.yaml", help="A lane file to try. Any --set applies on top of it.")
    ] = None,
    baseline: Annotated[
        str | None,
        typer.Option(
            metavar="SNAPSHOT|URL", help="The lane's snapshot, or its running server, so that only the candidate boots."
        ),
    ] = None,
    api_key_env: options.KeyVariable = None,
    stress: Stress = False,
    only: extras.Only = None,
    quick: extras.Quick = False,
    time_limit: extras.TimeLimit = None,
    material: extras.Material = None,
    max_input_tokens: extras.MaxInputTokens = None,
    recall_style: extras.RecallStyle = "completion",
    workload: extras.WorkloadFile = None,
    arrivals: extras.Arrivals = None,
    keep_replies: extras.KeepReplies = False,
    load: extras.Load = False,
    concurrency: extras.Concurrency = None,
    rate: extras.Rate = None,
    requests: extras.Requests = None,
    matrix: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KNOB=A,B", help="Try each value of a knob or flag, in all combinations. May be repeated."
        ),
    ] = None,
    one_at_a_time: Annotated[bool, typer.Option("--one-at-a-time", help="Try a matrix's values only alone.")] = False,
    fresh: extras.Fresh = False,
    as_json: output.JsonFlag = False,
) -> None:
    """Try a change on a twin, prove it, and compare it with the lane.

    With no change, the lane is compared with itself. For example:

    \b
      lanewright canary chat.yaml --set kv_cache_dtype=q8_0
      lanewright canary chat.yaml --flag=--temp=0.2 --without=--jinja
      lanewright canary chat.yaml --set build.version=9222
      lanewright canary chat.yaml --candidate next.yaml
      lanewright canary chat.yaml --set max_sequences=4 --baseline http://localhost:8080
    """
    from lanewright.compare.canary import run_canary
    from lanewright.compare.report import findings, terminal
    from lanewright.config.flags import as_changes
    from lanewright.config.load import load_lane
    from lanewright.lane import Lane
    from lanewright.search.matrix import run_matrix

    if one_at_a_time and not matrix:
        raise LanewrightError("--one-at-a-time needs a matrix", remedy="add --matrix KNOB=A,B")
    if baseline and matrix:
        raise LanewrightError("a matrix boots its own baseline", where="--baseline", remedy="leave out one of the two")
    current = load_lane(lane)

    def changed(more: Sequence[str]) -> Lane:
        return load_lane(candidate or lane, [*(changes or ()), *as_changes(flags, without), *more])

    given = material, max_input_tokens, recall_style, workload, concurrency, rate, requests, load
    plan = extras.read_plan(*given, lane=current.name, arrivals=arrivals, keep_replies=keep_replies)
    plan = replace(plan, only=only, quick=quick, time_limit=time_limit, stress=stress, fresh=fresh)
    measured = measured_baseline(baseline, api_key_env, current, plan)
    with extras.showing_comparison(as_json, fresh) as progress:
        if matrix:
            run = run_matrix(current, changed, matrix, one_at_a_time, plan, progress)
        else:
            run = run_canary(current, changed(()), progress, plan, measured)
    output.conclude(
        run.document(), lambda _: (findings.matrix_lines if matrix else terminal.canary_lines)(run), as_json
    )


def calibrate(
    lane: options.LaneFile,
    repeats: Annotated[int, typer.Option(metavar="N", min=1, max=20, help="Runs of the lane against itself.")] = 2,
    harmless: Annotated[
        list[str] | None, typer.Option(metavar="KNOB=VALUE", help="A change that must pass. May be repeated.")
    ] = None,
    harmful: Annotated[
        list[str] | None, typer.Option(metavar="KNOB=VALUE", help="A change that must fail. May be repeated.")
    ] = None,
    fresh: extras.Fresh = False,
    as_json: output.JsonFlag = False,
) -> None:
    """Measure a lane's noise, and suggest margins for its gate.

    It runs the lane against itself, and against changes known to be harmless and harmful.
    """
    from lanewright.compare.report.findings import calibration_lines
    from lanewright.search import calibrate

    with output.showing_progress("the same command carries on from here") as progress:
        found = calibrate.calibrate(lane, repeats, harmless or (), harmful or (), progress, fresh)
    output.conclude(found, calibration_lines, as_json)


def ceiling(lane: options.LaneFile, changes: options.Changes = None, as_json: output.JsonFlag = False) -> None:
    """Find the deepest prompt that a lane's twin survives."""
    from lanewright.compare.report.findings import ceiling_lines
    from lanewright.config.load import load_lane
    from lanewright.search.ceiling import find_ceiling

    loaded = load_lane(lane, changes or ())
    with output.showing_progress() as progress:
        found = find_ceiling(loaded, progress)
    output.conclude(found, ceiling_lines, as_json)
