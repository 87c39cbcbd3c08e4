"""Which vLLM runs a lane. Lanewright never installs it."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from lanewright.errors import LanewrightError
from lanewright.progress import Progress
from lanewright.serving.engines.base import Build
from lanewright.serving.engines.executable import existing_path, expected_path
from lanewright.serving.engines.flags import Dialect
from lanewright.serving.lanes.model import Lane
from lanewright.serving.models.digest import digest_of

_MODULE = "vllm.entrypoints.openai.api_server"
# Used only where the build itself cannot be asked.
_GONE_IN = {"--mamba-cache-mode": (0, 35), "--cudagraph-capture-sizes": (0, 35)}


def _dialect(version: str | None) -> Dialect:
    number = tuple(int(part) for part in (version or "0").lstrip("bv").split(".")[:2] if part.isdecimal())
    return Dialect(lacking=frozenset(flag for flag, gone in _GONE_IN.items() if number >= gone))


def expected_build(lane: Lane) -> Build:
    dialect = _dialect(lane.build.version)
    if lane.build.launcher:
        return Build((), "vLLM through a launcher", dialect)
    path = expected_path(lane, lane.build.executable or "vllm")
    command = (path, "-m", _MODULE) if Path(path).name.startswith("python") else (path, "serve")
    return Build(command, f"vLLM at {path}", dialect)


def prepare_build(lane: Lane, progress: Progress) -> Build:
    build = expected_build(lane)
    if lane.build.launcher:
        return build
    remedy = "install vLLM, and set build.executable to its `vllm` or its Python; or give build.launcher"
    path = existing_path(lane, lane.build.executable or "vllm", remedy)
    # A package's RECORD holds the digest of each of its files. The Python of an environment is a link out of it.
    for prefix in (path.parent.parent, path.resolve().parent.parent):
        for record in sorted(prefix.glob("lib/python*/*-packages/vllm*.dist-info/RECORD")):
            if "\nvllm/__init__.py," in record.read_text(encoding="utf-8"):
                version = record.parent.name.removesuffix(".dist-info").rpartition("-")[2]
                _check_version(lane, version)
                return replace(build, label=f"vLLM {version} at {path}", digest=digest_of([record], progress))
    return build


def _check_version(lane: Lane, found: str) -> None:
    wanted = (lane.build.version or "").lstrip("bv")
    if wanted and not f"{found.partition('+')[0]}.".startswith(f"{wanted}."):
        raise LanewrightError(
            f"the lane asks for vLLM {wanted}, and the one at hand is {found}",
            where=lane.where("build", "version"),
            remedy="install that version in an environment of its own, and set build.executable",
        )


def model_words(model: str, build: Build) -> list[str]:
    return [model] if build.command[-1:] == ("serve",) else ["--model", model]
