"""Which llama.cpp runs a lane, and which flags that build knows."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from lanewright.engines.base import Build
from lanewright.engines.executable import existing_path, expected_path, names_its_own_build
from lanewright.engines.flags import SupportedFlags
from lanewright.engines.llamacpp import conda
from lanewright.engines.llamacpp.slow_build import note_if_slow
from lanewright.errors import LanewrightError
from lanewright.lane import Lane
from lanewright.models.digest import digest_of
from lanewright.progress import Progress

PINNED = 9222

# The first and last conda-forge build whose --help lists the flag. Used only where the build itself cannot be asked.
_SPANS: dict[str, tuple[int, int | None]] = {
    "--n-cpu-moe": (6191, None),
    "--flash-attn=on": (6402, None),
    "--flash-attn=off": (6402, None),
    "--cache-ram": (6800, None),
    "--no-jinja": (7327, None),
    "--sleep-idle-seconds": (7700, None),
    "--cache-prompt": (7880, None),
    "--no-cache-prompt": (7880, None),
    "--spec-type": (7880, None),
    "--spec-ngram-size-m": (7880, 9221),
    "--spec-ngram-size-n": (7880, 9221),
    "--draft-max": (0, 9221),
    "--spec-type=draft-simple": (9222, None),
    "--spec-type=draft-mtp": (9222, None),
    "--spec-draft-n-max": (9222, None),
    "--spec-ngram-simple-size-m": (9222, None),
    "--spec-ngram-simple-size-n": (9222, None),
    "--no-log-prefix": (9222, None),
}


def dialect_of(version: int) -> SupportedFlags:
    lacking = frozenset(flag for flag, (first, last) in _SPANS.items() if not first <= version <= (last or version))
    return SupportedFlags(lacking=lacking, values_known=True)


def version_of(lane: Lane) -> str:
    """Return a build number, or a release such as 1.0.0."""
    return (lane.build.version or str(PINNED)).lstrip("bv")


def assumed_dialect(lane: Lane) -> SupportedFlags:
    version = version_of(lane)
    return dialect_of(int(version) if version.isdecimal() else PINNED)  # releases came after the numbered builds


def expected_build(lane: Lane) -> Build:
    version, dialect = version_of(lane), assumed_dialect(lane)
    is_known = int(version) <= PINNED if version.isdecimal() else version.startswith("1.0")
    if not is_known or (names_its_own_build(lane) and not lane.build.version):
        dialect = replace(dialect, values_known=False)
    if lane.build.launcher:
        return Build((), "llama.cpp through a launcher", dialect)
    if lane.build.executable:
        path = expected_path(lane, lane.build.executable)
        subcommand = ("serve",) if Path(path).stem == "llama" else ()  # 1.0's one program for all its tools
        return Build((path, *subcommand), f"llama.cpp at {path}", dialect)
    variant = conda.variants(lane.twin.device)[0]
    command = (str(conda.server_path(version, variant)),)
    return Build(command, f"llama.cpp {version} for {variant.name} from conda-forge", dialect)


def prepare_build(lane: Lane, progress: Progress) -> Build:
    build = replace(expected_build(lane), dialect=assumed_dialect(lane))
    if lane.build.executable:
        path = existing_path(lane, lane.build.executable, "point build.executable at llama-server").resolve()
        # In a shared build most of the engine is in its libraries.
        libraries = {
            library.resolve()
            for folder in (path.parent, path.parent.parent / "lib")
            for pattern in ("libllama*", "libggml*", "libmtmd*")
            for library in folder.glob(pattern)
            if library.is_file()
        }
        return replace(build, digest=digest_of([path, *sorted(libraries)], progress))
    try:
        installed = conda.install(version_of(lane), conda.variants(lane.twin.device), progress)
    except LanewrightError as error:
        raise error.at(lane.where("build", "version")) from None
    if conda.variants(lane.twin.device) == [conda.CPU]:
        note_if_slow(version_of(lane), Path(installed.command[0]), progress)
    return replace(installed, dialect=build.dialect)
