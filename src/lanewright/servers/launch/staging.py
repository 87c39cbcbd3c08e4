"""Give an engine that loads its models from a store what it needs to make one of its own."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from lanewright.engines.base import Build
from lanewright.engines.staging import Site, request
from lanewright.errors import LanewrightError
from lanewright.models.resolve import Model, locate
from lanewright.progress import Progress
from lanewright.servers.launch import invocation, launcher
from lanewright.servers.launch.files import FileFinder, on_host
from lanewright.servers.launch.launch import Launch
from lanewright.servers.processes.local import CommandOutput, OwnedProcess, run_setup_command
from lanewright.servers.processes.ports import free_port

_READ_SECONDS = 120


def site_of(files: FileFinder, build: Build, progress: Progress | None) -> Site:
    lane, engine = files.lane, files.engine
    if lane.twin.host or lane.serve.host or launcher.is_ssh(lane) or launcher.starts_container(lane):
        raise LanewrightError(
            f"{engine.name} gets a store of its own, which can be made only on this machine or for build.container",
            where=lane.where("build"),
            remedy="run Lanewright on that host, describe the container in build.container, or compare by URL",
        )
    # Production may still have the GPU.
    on_cpu = lane.changed({"twin": lane.twin.model_copy(update={"device": "cpu"})}, {})
    bare = Launch(on_cpu, engine, build, Model(""), {}, {})

    def model(name: str) -> Model:
        return files.find_model(locate(name, engine.model_format, lane.folder), lane.where("model"))

    shown = progress or Progress()
    reading, serving = partial(_read, bare, shown), partial(_scratch_server, bare, shown)
    return Site(lane, build.digest, progress, model, partial(on_host, lane), files.shown, reading, serving)


def _read(launch: Launch, progress: Progress, path: str) -> str | None:
    call = invocation.in_container(launch.lane, launch.container, free_port(), {}, ["cat", path])
    command = replace(launch.as_command(call), stop_after_exit=False)
    answer = run_setup_command(command, progress, f"reading {path}", _READ_SECONDS)
    if answer.exit_code not in (0, 1):
        raise LanewrightError(
            f"the container cannot read {path} ({answer.last_line})", where=launch.lane.where("build")
        )
    return None if answer.exit_code else answer.text


@contextmanager
def _scratch_server(launch: Launch, progress: Progress, env: Mapping[str, str]) -> Iterator[str]:
    lane, port = launch.lane, free_port()
    url, deadline = f"http://127.0.0.1:{port}", time.monotonic() + lane.twin.boot_timeout
    with tempfile.TemporaryDirectory() as folder:
        process = OwnedProcess(replace(launch, store_env=env).command(port), Path(folder) / "log")
        try:
            while not _answers(url):
                if not process.alive or time.monotonic() > deadline:
                    said = CommandOutput(None, process.log.read_text(errors="replace")).last_line or "no answer"
                    remedy = "check the lane's build section; `lanewright render` shows the command"
                    what = f"the engine cannot be started ({said})"
                    raise LanewrightError(what, where=lane.where("build"), remedy=remedy)
                progress.step(f"starting {launch.engine.name} to import the model")
                time.sleep(0.05)
            yield url
        finally:
            process.stop()


def _answers(url: str) -> bool:
    try:
        return bool(request(f"{url}/v1/models"))
    except OSError:
        return False
