"""Turn the arguments of `compare` and `snapshot` into targets: lane files, URLs, snapshots and model files."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from lanewright.checks.plan import Plan
from lanewright.checks.table import comparison_checks
from lanewright.compare.canary import prepare_canary
from lanewright.compare.loop import compare
from lanewright.compare.recorder import RecordedProgress
from lanewright.compare.run import Run
from lanewright.compare.series import Cell, run_series
from lanewright.compare.single import take_snapshot
from lanewright.compare.targets import Target
from lanewright.config.load import load_lane
from lanewright.errors import LanewrightError
from lanewright.lane import Lane
from lanewright.progress import Progress
from lanewright.redact import Redactor
from lanewright.servers.launch.launch import Launch, lane_redactor
from lanewright.servers.launch.prepare import prepare_launch
from lanewright.servers.single_server import prepared
from lanewright.servers.snapshot import Recorded, is_snapshot, read_snapshot
from lanewright.servers.url import Endpoint

# A model file is a path, since only the other side can say which lane it runs in.
Argument = Lane | Endpoint | Recorded | Path

_MODEL_FILE_CONTEXT = 4096  # a model's own may be too long for the memory at hand


def read_file_argument(text: str) -> Lane | Recorded | Path:
    path = Path(text).expanduser()
    if not path.exists():
        remedy = "give a lane file, a URL such as http://localhost:8000, a snapshot, or a model's GGUF file or folder"
        raise LanewrightError("there is no such file", where=text, remedy=remedy)
    if path.is_dir() or path.suffix.lower() == ".gguf":
        return path.absolute()
    if path.suffix.lower() == ".safetensors":
        return path.absolute().parent
    if not path.is_file():
        raise LanewrightError("this is not a regular file", where=text, remedy="save it to one first")
    if not path.stat().st_size:
        raise LanewrightError("the file is empty", where=text, remedy="copy or make it again")
    return read_snapshot(path) if is_snapshot(path) else load_lane(path)


def compare_arguments(named: Sequence[tuple[str, Argument]], plan: Plan, progress: Progress) -> list[Run]:
    """Compare each of the other arguments with the first, and return the runs in their order."""
    arguments = [argument for _, argument in named]
    if any(isinstance(argument, Lane) and argument.twin.production for argument in arguments):
        arguments = [_recorded_if_url(argument, plan, progress) for argument in arguments]
    if any(isinstance(argument, Recorded) for argument in arguments):
        plan.refuse_own_text()
    baseline, *candidates = arguments
    plan = replace(plan, risk=plan.risk / len(candidates))  # so that the chance of any wrong verdict is that of one run
    cells = [_cell(name, baseline, each, plan, progress) for (name, _), each in zip(named[1:], candidates, strict=True)]
    if len(cells) > 1:
        return run_series("compare", cells, progress, plan.fresh)
    [cell] = cells
    return [compare(cell.baseline, cell.candidate, comparison_checks(plan), plan, cell.progress, kind=cell.kind)]


def prepared_alone(argument: Lane | Endpoint | Path, progress: Progress) -> tuple[Launch | Endpoint, Progress]:
    """Return the target of a command that takes one server, and a progress that has kept its warnings."""
    if isinstance(argument, Endpoint):
        return argument, progress
    lane = _lane_of_model(argument, progress) if isinstance(argument, Path) else argument
    progress = RecordedProgress(progress, lane_redactor(lane))
    return prepared(lane, progress), progress


def _recorded_if_url(argument: Argument, plan: Plan, progress: Progress) -> Argument:
    """A lane that stops production may well stop this URL, so it is measured first."""
    if not isinstance(argument, Endpoint):
        return argument
    plan.refuse_own_text()
    progress.note(f"measuring {argument.url} before production is stopped")
    return Recorded(take_snapshot(argument, plan, progress)[0])


def _cell(name: str, baseline: Argument, candidate: Argument, plan: Plan, progress: Progress) -> Cell:
    # Only a run that was judged by the lane's own gate may be promoted.
    is_canary = isinstance(baseline, Lane) and isinstance(candidate, Lane | Path) and plan.gate is None
    first, second = _as_lane(baseline, candidate, progress), _as_lane(candidate, baseline, progress)
    if isinstance(first, Lane) and isinstance(second, Lane):
        sides = prepare_canary(first, second, plan, progress)
        return Cell([name], sides.baseline, sides.candidate, plan, sides.progress, "canary" if is_canary else "compare")
    lanes = [side for side in (first, second) if isinstance(side, Lane)]
    progress = RecordedProgress(progress, lane_redactor(*lanes) if lanes else Redactor([]))
    targets: list[Target] = [prepared(side, progress) if isinstance(side, Lane) else side for side in (first, second)]
    return Cell([name], targets[0], targets[1], plan, progress, "compare")


def _as_lane(argument: Argument, other: Argument, progress: Progress) -> Lane | Endpoint | Recorded:
    """A model file runs in the other side's lane, if that is one."""
    if not isinstance(argument, Path):
        return argument
    return (
        load_lane(other.path, [f"model={argument}"]) if isinstance(other, Lane) else _lane_of_model(argument, progress)
    )


def _lane_of_model(path: Path, progress: Progress) -> Lane:
    """Return a lane that runs a model file on llama.cpp's default build."""
    name = re.sub(r"[^\w.-]+", "-", path.stem if path.is_file() else path.name).strip(".-")[:100] or "model"
    lane = Lane(name=name, engine="llama.cpp", model=str(path)).read_from(path, {(): str(path)})
    context = min(_MODEL_FILE_CONTEXT, prepare_launch(lane, progress).model.facts.context or _MODEL_FILE_CONTEXT)
    return lane.model_copy(update={"knobs": {"max_context": context}})
