"""`canary`, `calibrate`, `ceiling` and `demo`."""

from __future__ import annotations

import shlex
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from lanewright.cli import extras, output
from lanewright.cli.lanes import Changes, LaneFile
from lanewright.errors import LanewrightError

Fresh = Annotated[bool, typer.Option("--fresh", help="Start again, and do not carry on after an interruption.")]

_KEEPS, _RESUMES = "`lanewright runs` keeps what was measured", "the same command carries on from here"


def canary(
    lane: LaneFile,
    changes: Changes = None,
    candidate: Annotated[
        Path | None, typer.Option(metavar="OTHER.yaml", help="A lane file to try. Any --set applies on top of it.")
    ] = None,
    quick: Annotated[bool, typer.Option("--quick", help="Skip the request at the candidate's full context.")] = False,
    material: extras.Material = None,
    max_input_tokens: extras.MaxInputTokens = None,
    recall_style: extras.RecallStyle = "completion",
    workload: extras.WorkloadFile = None,
    load: Annotated[bool, typer.Option("--load", help="Also sweep concurrency and arrival rate.")] = False,
    concurrency: extras.Concurrency = None,
    rate: extras.Rate = None,
    requests: extras.Requests = None,
    matrix: Annotated[
        list[str] | None,
        typer.Option(metavar="KNOB=A,B", help="Try each value, in every combination with the others. May be repeated."),
    ] = None,
    one_at_a_time: Annotated[bool, typer.Option("--one-at-a-time", help="Try a matrix's values only alone.")] = False,
    fresh: Fresh = False,
    as_json: output.JsonFlag = False,
) -> None:
    """Boot a change on a twin, prove it, and compare it with the lane.

    With no change, the lane is compared with itself.
    """
    from lanewright.canary.loop import run_canary
    from lanewright.canary.matrix import run_matrix
    from lanewright.canary.plan import Plan
    from lanewright.canary.report import findings, terminal
    from lanewright.serving.lanes.load import load_lane
    from lanewright.serving.lanes.model import Lane

    if not matrix and (one_at_a_time or fresh):
        raise LanewrightError("--one-at-a-time and --fresh need a matrix", remedy="add --matrix KNOB=A,B")
    baseline = load_lane(lane)

    def changed(more: Sequence[str]) -> Lane:
        return load_lane(candidate or lane, [*(changes or ()), *more])

    plan = Plan(
        quick, extras.read_extras(material, max_input_tokens, recall_style, workload, concurrency, rate, requests, load)
    )
    with output.showing_progress(_RESUMES if matrix else _KEEPS) as progress:
        if matrix:
            run = run_matrix(baseline, changed, matrix, one_at_a_time, plan, progress, fresh)
        else:
            run = run_canary(baseline, changed(()), progress, plan)
    output.conclude(run, findings.matrix_lines if matrix else terminal.verdict_lines, as_json)


def calibrate(
    lane: LaneFile,
    repeats: Annotated[int, typer.Option(min=1, max=20, help="Runs of the lane against itself.")] = 2,
    harmless: Annotated[
        list[str] | None, typer.Option(metavar="KNOB=VALUE", help="A change that must pass. May be repeated.")
    ] = None,
    harmful: Annotated[
        list[str] | None, typer.Option(metavar="KNOB=VALUE", help="A change that must fail. May be repeated.")
    ] = None,
    fresh: Fresh = False,
    as_json: output.JsonFlag = False,
) -> None:
    """Measure a lane's noise, and suggest margins for its gate.

    It runs the lane against itself, and against changes known to be harmless and harmful.
    """
    from lanewright.canary import calibrate
    from lanewright.canary.report.findings import calibration_lines

    with output.showing_progress(_RESUMES) as progress:
        found = calibrate.calibrate(lane, repeats, harmless or (), harmful or (), progress, fresh)
    output.conclude(found, calibration_lines, as_json)


def ceiling(lane: LaneFile, changes: Changes = None, as_json: output.JsonFlag = False) -> None:
    """Find the deepest prompt that a lane's twin survives."""
    from lanewright.canary.ceiling import find_ceiling
    from lanewright.canary.report.findings import ceiling_lines
    from lanewright.serving.lanes.load import load_lane

    loaded = load_lane(lane, changes or ())
    with output.showing_progress() as progress:
        found = find_ceiling(loaded, progress)
    output.conclude(found, ceiling_lines, as_json)


def demo(as_json: output.JsonFlag = False) -> None:
    """Run three real canaries on a small model.

    The first time, it downloads llama.cpp and SmolLM2-135M-Instruct: about 500 MB without a GPU.
    """
    from lanewright.canary.demo import CHANGES, write_lane
    from lanewright.canary.loop import run_canary
    from lanewright.canary.plan import Plan
    from lanewright.canary.report.terminal import verdict_lines
    from lanewright.serving.lanes.load import load_lane

    path = write_lane()
    command, lane = _own_command(), shlex.quote(str(path))
    runs = []
    for number, (question, change) in enumerate(CHANGES, 1):
        heading = [
            f"{number} of {len(CHANGES)}. {question}",
            f"$ {command} canary {lane} --set {shlex.quote(change)} --quick",
        ]
        output.print_lines(heading, stderr=as_json)
        with output.showing_progress(_KEEPS) as progress:
            runs.append(run_canary(load_lane(path), load_lane(path, [change]), progress, Plan(quick=True)))
        output.print_lines(["", *verdict_lines(runs[-1]), ""], stderr=as_json)
    if as_json:
        output.print_json({"runs": runs})
        return
    output.print_lines(
        [
            "What to try next:",
            f"  {command} runs {runs[0]['id']}   # every proof and digest of the first run",
            f"  {command} report {runs[0]['id']}   # the same as a page, with charts",
            f"  {command} canary {lane} --set speculation=ngram",
            f"  cp {lane} my-lane.yaml   # then name your own model and knobs in it",
        ]
    )


def _own_command() -> str:
    """What to type to get this program: `make demo` does not put it on the PATH."""
    script = Path(sys.executable).with_name("lanewright")
    if shutil.which("lanewright") or not script.exists():
        return "lanewright"
    return shlex.quote(str(script.relative_to(Path.cwd()) if script.is_relative_to(Path.cwd()) else script))
