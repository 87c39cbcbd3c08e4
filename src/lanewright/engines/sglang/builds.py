"""Which SGLang runs a lane. Lanewright never installs it."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path

from lanewright.engines.base import Build
from lanewright.engines.executable import existing_path, expected_path, names_its_own_build
from lanewright.engines.flags import SupportedFlags
from lanewright.engines.python_package import installed_package
from lanewright.lane import Lane
from lanewright.progress import Progress

_MODULE = ("-m", "sglang.launch_server")
_OWN_IMAGES = re.compile(r"(.*/)?(lmsysorg|nvidia)/sglang([:@].*)?")


def expected_build(lane: Lane) -> Build:
    if lane.build.launcher:
        return Build((), "SGLang through a launcher")
    path = Path(expected_path(lane, lane.build.executable or "sglang"))
    words = _MODULE if path.name.startswith("python") else ("serve",)
    no_build_knows_better = not (lane.build.version or names_its_own_build(lane) or path.is_file())
    return Build((str(path), *words), f"SGLang at {path}", SupportedFlags(values_known=no_build_knows_better))


def prepare_build(lane: Lane, progress: Progress) -> Build:
    remedy = "install SGLang, and set build.executable to its `sglang` or its Python; or give build.container"
    build, path = expected_build(lane), existing_path(lane, lane.build.executable or "sglang", remedy)
    found = installed_package(lane, path, "SGLang", progress)
    return replace(build, label=f"SGLang {found.version} at {path}", digest=found.digest) if found else build


def image_command(image: str) -> tuple[str, ...]:
    """Its makers' images start a shell, and not the server."""
    return ("python3", *_MODULE) if _OWN_IMAGES.fullmatch(image) else ()


def build_env(build: Build) -> dict[str, str]:
    """Releases up to 0.5.15 die of a port above 55535, from which they derive one for gRPC that they do not open.

    Those that have --grpc-port would open one if this were set.
    """
    return {} if build.dialect.has("--grpc-port") else {"SGLANG_GRPC_PORT": "50051"}
