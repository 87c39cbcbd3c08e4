"""From a lane to its launch: as expected, or with the build and the models really at hand."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from lanewright import claims
from lanewright.engines.base import Build, Engine
from lanewright.engines.flags import SupportedFlags, options
from lanewright.engines.registry import ENGINES
from lanewright.engines.staging import Staged
from lanewright.errors import LanewrightError
from lanewright.lane import Lane
from lanewright.models.digest import path_digest
from lanewright.models.resolve import HUB_NAME, Model, Source, expected_model, resolve_model
from lanewright.progress import Progress
from lanewright.servers.containers.described import described_run
from lanewright.servers.containers.mounts import read_only
from lanewright.servers.launch import builds, launcher
from lanewright.servers.launch.arguments import effective_knobs, emit_knobs
from lanewright.servers.launch.files import FileFinder, FindFile, FindModel, on_host
from lanewright.servers.launch.launch import Launch
from lanewright.servers.launch.prefetch import open_cache, prefetch
from lanewright.servers.launch.staging import site_of


def expected_launch(lane: Lane) -> tuple[Launch, list[str]]:
    """Return the launch and warnings, fetching nothing. A file may be missing: the lane may run elsewhere."""
    warnings: list[str] = []

    def expected(source: Source, where: str) -> Model:
        try:
            return expected_model(source)
        except LanewrightError as error:
            warnings.append(str(error.at(where)))
            return Model(str(source.path or source.name))

    engine = ENGINES[lane.engine]
    launcher.check_launcher(lane)
    build = builds.expected_build(lane, engine)
    return _launch(lane, engine, build, expected, lambda path, _: Model(str(path)), warn=warnings.append), warnings


def check_lane(lane: Lane) -> None:
    """Raise for whatever can be known to be wrong before anything is downloaded."""
    engine = ENGINES[lane.engine]
    launcher.check_launcher(lane)
    if lane.build.container:
        described_run(lane)
    needs_fetching = not engine.fetches_models and HUB_NAME.fullmatch(lane.model) and not lane.model.endswith(".gguf")
    if lane.twin.host and needs_fetching:
        what, remedy = f"{lane.model} cannot be fetched onto {lane.twin.host}", "download it there, and give its path"
        raise LanewrightError(what, where=lane.where("model"), remedy=remedy)
    build = builds.expected_build(lane, engine)
    if lane.build.executable or lane.runs_elsewhere:  # only its own --help may refuse a knob
        build = replace(build, dialect=SupportedFlags())
    _launch(lane, engine, build, lambda source, _: expected_model(source), _existing_file)


def prepare_launch(lane: Lane, progress: Progress, beside: Launch | None = None) -> Launch:
    """Fetch the build and the models, so that nothing is left to download once production is stopped.

    `beside` is the baseline, if this is its candidate. Where both ask for the same build, this launch gets the one that
    the baseline got, even if that was a fallback.
    """
    claims.note_lane(lane.path)

    def fetched(source: Source, _: str) -> Model:
        return resolve_model(source, lane.env, progress)

    engine, docker = ENGINES[lane.engine], builds.docker_of(lane)
    image = builds.fetched_image(lane, docker, progress) if docker else None
    shared = beside.build if beside and _ask_for_one_build(lane, beside.lane) else None
    local = not lane.runs_elsewhere
    build = shared or (engine.prepare_build(lane, progress) if local else builds.expected_build(lane, engine, image))

    def launch_of(build: Build) -> Launch:
        launch = _launch(lane, engine, build, fetched, partial(_with_digest, progress), progress)
        return replace(launch, image_env=image.env if image else {})

    if not (shared or engine.takes_flags) and docker and lane.build.container:
        open_cache(Launch(lane, engine, build, Model(""), {}, {}), docker, progress)
    if not shared and engine.takes_flags:
        unchecked = launch_of(replace(build, dialect=SupportedFlags()))
        if docker and lane.build.container:
            open_cache(unchecked, docker, progress)
        dialect = builds.asked_dialect(unchecked, image, progress)
        if dialect is None:
            progress.warn(f"{build.label} gave no --help, so its flags are spelt for its version, or the newest known")
        build = replace(build, dialect=dialect or builds.assumed_dialect(lane, engine, build))
    launch = launch_of(build)
    already_fetched = shared and beside and _downloads(launch) == _downloads(beside)
    if lane.runs_elsewhere and not lane.build.launcher and not already_fetched:
        prefetch(launch, progress)
    return replace(launch, to_prove=_to_prove(launch, beside)) if beside else launch


def installed_launch(lane: Lane, progress: Progress) -> Launch:
    """Return the launch with the digests of what is on the disk. It fetches nothing, so it is not for running."""

    def found(source: Source, _: str) -> Model:
        expected = expected_model(source)
        return resolve_model(source, lane.env, progress) if Path(expected.argument).exists() else expected

    engine, docker = ENGINES[lane.engine], builds.docker_of(lane) if lane.build.container else None
    build = builds.expected_build(lane, engine, docker.image() if docker else None)
    if not lane.runs_elsewhere and (lane.build.executable or Path(build.command[0]).exists()):
        build = engine.prepare_build(lane, progress)
    return _launch(lane, engine, replace(build, dialect=SupportedFlags()), found, partial(_with_digest, progress))


def model_on_host(lane: Lane) -> str:
    """Return the lane's model as this machine names it, where one of its container's mounts shows it."""
    with suppress(LanewrightError):
        return on_host(lane, lane.model) or lane.model
    return lane.model


def _with_digest(progress: Progress, path: Path, where: str) -> Model:
    _existing_file(path, where)
    return Model(str(path), path_digest(path, progress))


def _existing_file(path: Path, where: str) -> Model:
    if not path.exists():
        raise LanewrightError(f"there is no {path}", where=where, remedy="check the path")
    return Model(str(path))


def _ask_for_one_build(first: Lane, second: Lane) -> bool:
    commands = {builds.expected_build(lane, ENGINES[lane.engine]).command for lane in (first, second)}
    return (
        (first.engine, first.build) == (second.engine, second.build) and len(commands) == 1 and not first.build.launcher
    )


def _downloads(launch: Launch) -> object:
    """Return all that decides which weights the engine fetches."""
    return launch.model, launch.digests, launch.lane.args, launch.lane.env


def _to_prove(candidate: Launch, baseline: Launch) -> list[str]:
    """Return the knobs, flags and variables that the candidate must prove. On another build, that is every knob."""
    same_build = candidate.lane.build == baseline.lane.build
    knobs = [name for name, value in candidate.knobs.items() if not same_build or baseline.knobs.get(name) != value]
    before, after = ({(each.flag, each.values) for each in options(side.lane.args)} for side in (baseline, candidate))
    flags = {flag for flag, _ in before ^ after}
    variables = {f"env.{name}" for name, _ in candidate.lane.env.items() ^ baseline.lane.env.items()}
    return [*knobs, *sorted(flags | variables)]


def _launch(
    lane: Lane,
    engine: Engine,
    build: Build,
    find_model: FindModel,
    find_file: FindFile,
    fetching: Progress | None = None,
    warn: Callable[[str], None] | None = None,
) -> Launch:
    knobs, files = effective_knobs(lane, engine), FileFinder(lane, engine, find_model, find_file)
    digests: dict[str, list[str]] = {}

    def resolved(name: str, value: Any) -> Any:
        if isinstance(value, list):
            return [resolved(name, item) for item in value]
        if isinstance(value, dict):
            return {key: resolved(name, item) for key, item in value.items()}
        find = files.model if engine.knobs[name].refers_to == "model" else files.file
        found = find(value, lane.where("knobs", name))
        digests.setdefault(name, []).append(found.digest or found.argument)
        return found.argument

    knobs |= {name: resolved(name, value) for name, value in knobs.items() if engine.knobs[name].refers_to}
    staged = _staged(files, build, knobs, fetching, warn)
    model = staged.model
    if model.facts.encoder and "prefix_caching" not in lane.knobs:  # vLLM would die of the implied flag
        knobs.pop("prefix_caching", None)
    emitted = emit_knobs(lane, engine, build, knobs)
    file_args = files.in_args()
    beside_model = () if lane.twin.host else engine.companions(lane, knobs, fetching)
    companions = tuple(word for flag, path in beside_model for word in (flag, files.shown(path)))
    return Launch(
        lane,
        engine,
        build,
        model,
        knobs,
        emitted,
        digests,
        file_args=file_args,
        companions=companions,
        mounts=(*files.mounts, *(read_only(*mount) for mount in staged.mounts.items())),
        store_env=staged.env,
    )


def _staged(
    files: FileFinder,
    build: Build,
    knobs: dict[str, Any],
    fetching: Progress | None,
    warn: Callable[[str], None] | None,
) -> Staged:
    lane, stage = files.lane, files.engine.stage
    if stage is None:
        return Staged(files.model(lane.model, lane.where("model")))
    site = site_of(files, build, fetching)
    try:
        return stage(site, files.engine.parameters(knobs))
    except LanewrightError as error:
        if warn is None:
            raise error.at(lane.where("model")) from None
        warn(str(error.at(lane.where("model"))))
        return Staged(Model(lane.model))
