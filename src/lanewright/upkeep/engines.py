"""List the installed engines, and check that a lane's build, launcher and model are there. Nothing is fetched."""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

from lanewright import paths
from lanewright.config.load import load_lane
from lanewright.engines.executable import existing_path
from lanewright.engines.python_package import packages_beside, version_of
from lanewright.engines.registry import ENGINES
from lanewright.errors import LanewrightError
from lanewright.lane import Lane
from lanewright.models.resolve import installed_files, locate
from lanewright.servers.launch import launcher
from lanewright.servers.launch.builds import expected_build
from lanewright.servers.launch.invocation import for_client
from lanewright.servers.launch.launch import lane_redactor
from lanewright.servers.launch.prepare import check_lane, expected_launch, model_on_host
from lanewright.store.runs import Record
from lanewright.upkeep.inventory import BUILD, RECEIPT
from lanewright.upkeep.reading import Findings, children

_VERSION_SECONDS = 3


def _printed_version(path: Path, **env: str) -> str | None:
    with suppress(OSError, subprocess.SubprocessError):
        done = subprocess.run(
            [path, "--version"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_VERSION_SECONDS,
            check=False,
            env=os.environ | env,
        )
        return (
            match[1].decode()
            if (match := re.search(rb"(?m)(?:^version:|version is) ([\w.-]+)", done.stderr + done.stdout))
            else None
        )
    return None


def _ollama_version(path: Path) -> str | None:
    """It would print the version of whichever server OLLAMA_HOST names, so that is given a port which none can have."""
    return _printed_version(path, OLLAMA_HOST="127.0.0.1:0")


def _package_version(path: Path) -> str | None:
    return next(map(version_of, packages_beside(path, f"{path.name}-")), None)


_PROGRAMS = {
    "llama.cpp": ("llama-server", _printed_version),
    "ollama": ("ollama", _ollama_version),
    "sglang": ("sglang", _package_version),
    "vllm": ("vllm", _package_version),
}


def builds(findings: Findings) -> list[Record]:
    found = []
    with findings.checking(paths.cache() / "engines", "check its permissions"):
        for prefix in children(paths.cache() / "engines"):
            with findings.checking(prefix, "delete that folder; the build is installed again when it is needed"):
                if BUILD.fullmatch(prefix.name) and (prefix / RECEIPT).exists():
                    found.append(_installed(prefix))
    for engine, (program, read_version) in _PROGRAMS.items():
        if path := shutil.which(program):
            version = read_version(Path(path))
            found.append({"engine": engine, "version": version, "build": None, "source": "PATH", "path": path})
            if not version:
                findings.add("info", f"the version of {path} is unknown", f"run `{program} --version`")
    return found


def _installed(prefix: Path) -> Record:
    engine, version, _ = prefix.name.rsplit("-", 2)
    build, path = json.loads((prefix / RECEIPT).read_bytes())["build"], prefix / "bin" / _PROGRAMS[engine][0]
    if not os.access(path, os.X_OK):
        raise LanewrightError(f"it counts as installed, and has no {path.name} that can be run")
    return {"engine": engine, "version": version, "build": build, "source": "conda-forge", "path": str(path)}


def defaults() -> list[Record]:
    """List the builds that a lane with no build section gets."""
    return [{"engine": name, **_build(Lane(name="lane", engine=name, model="model"))} for name in ENGINES]


def _build(lane: Lane) -> Record:
    build, container = expected_build(lane, ENGINES[lane.engine]), lane.build.container
    started_by = launcher.start_words(lane) or (["ssh"] if lane.twin.host else container and container.program.split())
    program = (started_by or build.command)[0]
    place = str(lane.folder / program) if "/" in program else program
    present = bool(shutil.which(place, path=for_client(lane, lane.env).get("PATH")))
    fetched = Path(program).is_relative_to(paths.cache() / "engines") and not lane.build.executable
    if fetched and present:
        present = (Path(program).parent.parent / RECEIPT).exists()
    return {
        "label": build.label,
        "path": program,
        "state": "present" if present else "to fetch" if fetched else "missing",
    }


def _model(lane: Lane) -> Record:
    if ENGINES[lane.engine].stage:  # check_lane says why one is missing
        launch, missing = expected_launch(lane)
        is_found = launch.model.digest or Path(launch.model.argument).is_file()
        absent = "unknown" if lane.build.container else "to fetch"
        return {"name": lane.model, "state": "missing" if missing else "present" if is_found else absent}
    form = ENGINES[lane.engine].model_format
    source = locate(model_on_host(lane), form, lane.folder)
    try:
        state = "present" if installed_files(source) else "to fetch"
    except LanewrightError:  # check_lane says why
        state = "missing"
    # A launcher's engine may see files that this machine does not, and fetch safetensors by itself.
    elsewhere = state == "missing" or (state == "to fetch" and form == "safetensors")
    return {"name": lane.model, "state": "unknown" if lane.twin.host or (lane.runs_elsewhere and elsewhere) else state}


def lane_file(file: Path, gpus: list[Record] | None, findings: Findings) -> Record:
    found: Record = {"file": str(file), "lane": None, "engine": None, "build": None, "model": None}
    with findings.checking(file, "mend the lane file"):
        lane = load_lane(file)
        found |= {"lane": lane.name, "engine": lane.engine}
        with findings.checking(file, "mend the lane file"):
            found["build"] = _build(lane)
            _check_build(lane, found["build"], findings)
        with findings.checking(lane.where("model"), f"delete {paths.cache() / 'models' / 'index'}"):
            found["model"] = _model(lane)
            _check_model(lane, found["model"], findings)
            check_lane(lane)
        _check_devices(lane, gpus, findings)
        findings.mask(redactor := lane_redactor(lane))
        found |= redactor.data(found)
    return found


def _check_build(lane: Lane, build: Record, findings: Findings) -> None:
    if build["state"] == "to fetch":
        findings.add("info", f"{lane.name}: {build['label']} is not installed", "its first canary fetches it")
    elif build["state"] == "missing" and lane.runs_elsewhere:
        where = lane.where("build", "launcher", "start")
        raise LanewrightError(f"there is no executable {build['path']}", where=where, remedy="install it, or name it")
    elif build["state"] == "missing":
        existing_path(lane, build["path"], f"install {lane.engine}, and set build.executable or build.launcher")


def _check_model(lane: Lane, model: Record, findings: Findings) -> None:
    if model["state"] == "to fetch":
        findings.add("info", f"{lane.name}: {lane.model} is not downloaded", "its first canary fetches it")
    elif model["state"] == "unknown":
        cause = f"{lane.name}: whether its engine can reach {lane.model} is unknown"
        findings.add("info", cause, f"`lanewright canary {lane.path} --quick` shows it")


def _check_devices(lane: Lane, gpus: list[Record] | None, findings: Findings) -> None:
    numbers = [gpu["number"] for gpu in gpus or ()]
    for section, place in (("twin", lane.twin), ("serve", lane.serve)):
        if place.host or lane.twin.host or gpus is None or place.device in (None, "auto", "cpu"):
            continue
        for number in (number for number in str(place.device).split(",") if number not in numbers):
            cause = f"{lane.where(section, 'device')}: no GPU {number} can be seen"
            findings.add("error" if numbers else "warning", cause, f"choose from {', '.join([*numbers, 'cpu'])}")
