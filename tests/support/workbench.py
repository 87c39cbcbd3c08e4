"""Run the real command in an isolated home, as a user would."""

import json
import os
import socket
import struct
import subprocess
import sys
import time
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path

import psutil

from lanewright.config.load import load_lane
from lanewright.progress import Progress
from lanewright.servers.launch.prepare import prepare_launch
from lanewright.servers.processes.local import OwnedProcess
from lanewright.servers.processes.ports import free_port
from tests.support import forkserver

ROOT = Path(__file__).parents[2]
COMMAND_SECONDS = 1500
SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMALL_WORKLOAD = '{"messages": [{"role": "user", "content": "Count to 20."}], "max_tokens": 16}'


def write_gguf(path, context=8192):
    """A header with no tensors."""

    def text(value):
        return struct.pack("<Q", len(value)) + value.encode()

    entries = text("general.architecture") + struct.pack("<I", 8) + text("llama")
    entries += text("llama.context_length") + struct.pack("<II", 4, context)
    path.write_bytes(b"GGUF" + struct.pack("<IQQ", 3, 0, 2) + entries)
    return path


def write_script(path, body):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def is_healthy(port, path="/health"):
    with suppress(OSError, HTTPException), closing(HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        connection.request("GET", path)
        return connection.getresponse().status == 200
    return False


def named(items, key="name"):
    return {item[key]: item for item in items}


def verdicts(run):
    return {check["name"]: check["verdict"] for check in run["checks"]}


class Workbench:
    def __init__(self, folder, forks=False):
        self.folder = folder
        self.forks = forks  # whether `run` may spare a command its imports
        self.started = []
        self.options = []  # for every canary

    def lane(self, file="lane.yaml", **fields):
        (self.folder / file).write_text(json.dumps({"name": "chat", **fields}, indent=2))
        return file

    def scripted_lane(self, fault="", file="lane.yaml", env=None, **fields):
        script = Path(__file__).with_name("scripted_engine.py")
        write_script(self.folder / "server", f'exec "{sys.executable}" -S "{script}" "$@"')
        write_gguf(self.folder / "model.gguf")
        files = {"PIDS": str(self.folder / "pids"), "EVENTS": str(self.folder / "events")}
        # The wide speed margin keeps a busy test machine from deciding a verdict.
        defaults = {"model": "model.gguf", "build": {"executable": "./server"}, "gate": {"depth": 256, "slowdown": 9}}
        return self.lane(file, engine="llama.cpp", env={"FAULT": fault, **files, **(env or {})}, **defaults | fields)

    def server(self, fault="", *args, **env):
        """The URL of a scripted engine that is already running."""
        port, script = free_port(), Path(__file__).with_name("scripted_engine.py")
        command = [sys.executable, "-S", script, "--port", str(port), "--alias", "chat", *args]
        env = os.environ | {"FAULT": fault, "REQUESTS": str(self.folder / "requests"), **env}
        self.started.append(subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL))
        wait_until(lambda: is_listening(port))
        return f"http://127.0.0.1:{port}"

    @contextmanager
    def serving(self, lane, *changes):
        """The URL of a lane's engine, started as a twin would be; None if /health never answers 200."""
        launch, port = prepare_launch(load_lane(self.folder / lane, changes), Progress()), free_port()
        engine = OwnedProcess(launch.command(port), self.folder / "served.log")
        try:
            wait_until(lambda: not engine.alive or is_healthy(port, "/" if launch.engine.stage else "/health"), 900)
            yield f"http://127.0.0.1:{port}" if engine.alive else None
        finally:
            engine.stop()

    def requests(self):
        return [json.loads(line) for line in self.lines("requests")]

    def start(self, *words, **options):
        command = [sys.executable, "-m", "lanewright", *words]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        self.started.append(subprocess.Popen(command, cwd=self.folder, start_new_session=True, **pipes, **options))
        return self.started[-1]

    def run(self, *words, **options):
        done = forkserver.run(words, self.folder, COMMAND_SECONDS) if self.forks and not options else None
        if not done:
            process = self.start(*words, **options)
            out, err = process.communicate(timeout=COMMAND_SECONDS)
            done = subprocess.CompletedProcess(words, process.returncode, out, err)
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def json(self, *words):
        return json.loads(self.run(*words, "--json").stdout)

    def canary(self, lane, *changes, candidate=None, options=()):
        words = [*self.options, *options, *(word for change in changes for word in ("--set", change))]
        done = self.run("canary", lane, *words, *(["--candidate", candidate] if candidate else []), "--json")
        run = json.loads(done.stdout)
        assert done.returncode == {"pass": 0, "fail": 1, "inconclusive": 3}.get(run.get("verdict")), done.stderr
        return run

    def lines(self, name):
        path = self.folder / name
        return path.read_text().splitlines() if path.exists() else []

    def survivors(self):
        """Processes started from this home: engines, their workers and their keepers."""
        home = os.environ["LANEWRIGHT_HOME"]
        return [
            process
            for process in psutil.process_iter(["environ", "cmdline"])
            if (process.info["environ"] or {}).get("LANEWRIGHT_HOME") == home and process.pid != os.getpid()
        ]

    def engines(self):
        return sum("--model" in (process.info["cmdline"] or ()) for process in self.survivors())
