"""From a lane to its launch: as expected, or with the build and the models really at hand."""

from __future__ import annotations

import re
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from lanewright import claims, paths
from lanewright.errors import LanewrightError
from lanewright.progress import Progress
from lanewright.serving import launcher
from lanewright.serving.arguments import effective_knobs, emit_knobs
from lanewright.serving.engines.base import Build, Engine
from lanewright.serving.engines.endings import NO_DOCKER
from lanewright.serving.engines.flags import Dialect
from lanewright.serving.engines.registry import ENGINES
from lanewright.serving.lanes.model import Lane
from lanewright.serving.launch import Launch
from lanewright.serving.models.digest import path_digest, text_digest
from lanewright.serving.models.resolve import Model, Source, expected_model, locate, resolve_model
from lanewright.serving.runtimes.local import OwnedProcess
from lanewright.serving.runtimes.ports import free_port

_HELP_SECONDS = 90  # vLLM imports torch first


def expected_launch(lane: Lane) -> tuple[Launch, list[str]]:
    """Starts and downloads nothing. A missing file is only a warning, since the lane may be meant for elsewhere."""
    warnings = []

    def expected(source: Source, where: str) -> Model:
        try:
            return expected_model(source)
        except LanewrightError as error:
            warnings.append(str(error.at(where)))
            return Model(str(source.path or source.name))

    engine = ENGINES[lane.engine]
    return _launch(lane, engine, engine.expected_build(lane), expected, lambda path, _: Model(str(path))), warnings


def check_lane(lane: Lane) -> None:
    """Raise for whatever can be known to be wrong before anything is downloaded."""
    engine = ENGINES[lane.engine]
    launcher.check_launcher(lane)
    build = engine.expected_build(lane)
    if lane.build.executable or lane.build.launcher:  # only its own --help may refuse a knob
        build = replace(build, dialect=Dialect())
    _launch(lane, engine, build, lambda source, _: expected_model(source), _existing_file)


def prepare_launch(lane: Lane, progress: Progress, beside: Launch | None = None) -> Launch:
    """Where both ask for the same build, this launch gets the one that `beside` got, even if that was a fallback."""
    claims.note_lane(lane.path)

    def fetched(source: Source, _: str) -> Model:
        return resolve_model(source, lane.env, progress)

    engine = ENGINES[lane.engine]
    shared = beside.build if beside and _ask_for_one_build(lane, beside.lane) else None
    build = shared or _prepared_build(lane, engine, fetched, progress)
    return _launch(lane, engine, build, fetched, partial(_with_digest, progress))


def launch_at_hand(lane: Lane, progress: Progress) -> Launch:
    """With the digests of whatever is on the disk already. Starts and downloads nothing, so it is not for running."""

    def found(source: Source, _: str) -> Model:
        expected = expected_model(source)
        return resolve_model(source, lane.env, progress) if Path(expected.argument).exists() else expected

    engine = ENGINES[lane.engine]
    build = engine.expected_build(lane)
    if lane.build.executable or (build.command and Path(build.command[0]).exists()):
        build = engine.prepare_build(lane, progress)
    build = replace(build, digest=build.digest or launcher.image_digest(lane), dialect=Dialect())
    return _launch(lane, engine, build, found, partial(_with_digest, progress))


def _with_digest(progress: Progress, path: Path, where: str) -> Model:
    _existing_file(path, where)
    return Model(str(path), path_digest(path, progress))


def _ask_for_one_build(first: Lane, second: Lane) -> bool:
    commands = {ENGINES[lane.engine].expected_build(lane).command for lane in (first, second)}
    return first.build == second.build and len(commands) == 1 and not first.build.launcher


def _prepared_build(lane: Lane, engine: Engine, fetched: Callable[[Source, str], Model], progress: Progress) -> Build:
    build = engine.prepare_build(lane, progress)
    build = replace(build, digest=build.digest or launcher.image_digest(lane))
    model = _model(lane, engine, lane.model, fetched, lane.where("model"))
    dialect = _asked_dialect(Launch(lane, engine, build, model, {}, {}), progress)
    if dialect is None:
        progress.warn(f"{build.label} gave no --help, so its flags are spelt for build.version, or the newest known")
    return replace(build, dialect=dialect or build.dialect)


def _existing_file(path: Path, where: str) -> Model:
    if not path.exists():
        raise LanewrightError(f"there is no {path}", where=where, remedy="check the path")
    return Model(str(path))


def _model(lane: Lane, engine: Engine, name: str, find: Callable[[Source, str], Model], where: str) -> Model:
    if lane.twin.host:
        return Model(name)
    try:
        source = locate(name, engine.model_format, lane.folder)
        # A launcher's engine may see files that this machine does not, and fetch safetensors by itself.
        out_of_reach = not source.path.exists() if source.path else engine.model_format == "safetensors"
        return Model(name) if lane.build.launcher and out_of_reach else find(source, where)
    except LanewrightError as error:
        raise error.at(where) from None


def _launch(
    lane: Lane,
    engine: Engine,
    build: Build,
    find_model: Callable[[Source, str], Model],
    find_file: Callable[[Path, str], Model],
) -> Launch:
    knobs = effective_knobs(lane, engine)
    digests: dict[str, list[str]] = {}

    def resolved(name: str, value: Any) -> Any:
        if isinstance(value, list):
            return [resolved(name, item) for item in value]
        if isinstance(value, dict):
            return {key: resolved(name, item) for key, item in value.items()}
        where = lane.where("knobs", name)
        if engine.knobs[name].refers_to == "model":
            found = _model(lane, engine, value, find_model, where)
        else:
            path = lane.folder / (Path.home() / value[2:] if value.startswith("~/") else value)
            out_of_reach = lane.twin.host or (lane.build.launcher and not path.exists())
            found = Model(value) if out_of_reach else find_file(path, where)
        digests.setdefault(name, []).append(found.digest or found.argument)
        return found.argument

    knobs |= {name: resolved(name, value) for name, value in knobs.items() if engine.knobs[name].refers_to}
    emitted = emit_knobs(lane, engine, build, knobs)
    model = _model(lane, engine, lane.model, find_model, lane.where("model"))
    return Launch(lane, engine, build, model, knobs, emitted, digests)


def _asked_dialect(launch: Launch, progress: Progress) -> Dialect | None:
    """The flags that the build's own --help lists, remembered by its digest."""
    digest = launch.build.digest
    memo = paths.cache() / "help" / text_digest(digest) if digest else None
    if memo and memo.exists():
        return Dialect.from_help(memo.read_text(encoding="utf-8"))
    progress.step(f"asking {launch.build.label} for its flags")
    with tempfile.TemporaryDirectory() as folder:
        try:
            command = replace(launch.command(free_port(), [launch.engine.help_flag]), stop_after_exit=False)
            process = OwnedProcess(command, Path(folder) / "help")
        except LanewrightError as error:
            if launcher.start_words(launch.lane)[:1] == ["docker"]:
                error.remedy = NO_DOCKER.remedy
            raise error.at(launch.lane.where("build")) from None
        try:
            deadline = time.monotonic() + _HELP_SECONDS
            while process.alive and time.monotonic() < deadline:
                time.sleep(0.02)
        finally:
            process.stop()
        text = process.log.read_text(encoding="utf-8")
    if re.search(NO_DOCKER.pattern, text):
        raise LanewrightError(NO_DOCKER.cause, where=launch.lane.where("build", "launcher"), remedy=NO_DOCKER.remedy)
    dialect = Dialect.from_help(text)
    if memo and dialect:
        paths.write_whole(memo, text)
    return dialect
