"""A production to test: lanes on a scripted engine, runs to promote, `serve`, and clients."""

import asyncio
import json
import os
import subprocess
import sys
import threading
import time
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import asdict
from http.client import HTTPConnection
from importlib import import_module
from pathlib import Path

import openai
import psutil
from typer.testing import CliRunner

from lanewright import paths
from lanewright.checks.plan import Plan
from lanewright.cli.main import app
from lanewright.config.load import load_lane
from lanewright.errors import LanewrightError
from lanewright.files import write_atomically
from lanewright.production import address
from lanewright.production.gateway.access import Access
from lanewright.production.gateway.app import Gateway
from lanewright.production.gateway.routes import Routes
from lanewright.production.settings import changes, flat
from lanewright.production.startup import initial_proposal, read_lane
from lanewright.production.supervisor import Supervisor
from lanewright.progress import Progress
from lanewright.servers.devices import Device
from lanewright.servers.launch.prepare import prepare_launch
from lanewright.servers.proofs import prove
from lanewright.servers.side import describe_side
from lanewright.store.production import open_production
from lanewright.store.runs import open_store
from tests.support.workbench import wait_until, write_gguf, write_script

LANE = """\
# The lane that {name} runs on
name: {name}
engine: llama.cpp
model: model.gguf
build: {{executable: ./server}}
knobs:
    threads: 1   # one is plenty
"""
QUICK = Plan(quick=True)


class Rig:
    def __init__(self, bench):
        self.bench, self.folder = bench, bench.folder
        self.process = self.port = None
        bench.options = ["--quick"]
        script = Path(__file__).with_name("concurrent_engine.py")
        write_script(self.folder / "server", f'exec "{sys.executable}" -SP "{script}" "$@"')
        write_gguf(self.folder / "model.gguf")

    def lane(self, name="chat", more="", **serve):
        path = self.folder / f"{name}.yaml"
        path.write_text(LANE.format(name=name) + more + (f"serve: {json.dumps(serve)}\n" if serve else ""))
        return path

    def faults(self, text):
        write_atomically(self.folder / "faults", text)

    def events(self):
        return self.bench.lines("events")

    def run(self, *settings, lane="chat", verdict="pass", candidate=None, gains=(), plan=QUICK):
        """The record that a canary would leave, with every knob proven, and without its minute of probes."""
        file = self.folder / f"{lane}.yaml"
        return stored_run(load_lane(file), load_lane(candidate or file, settings), verdict, gains, plan)["id"]

    def call(self, *words):
        """A command's exit code and output, from this process, which spares starting Python."""
        result = CliRunner().invoke(app, [str(word) for word in words])
        if isinstance(result.exception, LanewrightError):
            return 2, str(result.exception)
        if not isinstance(result.exception, SystemExit | None):
            raise result.exception
        return result.exit_code, result.stdout

    def json(self, *words, code=0):
        found, text = self.call(*words, "--json")
        assert found == code, text
        return json.loads(text)

    def refused(self, *words):
        code, text = self.call(*words)
        assert code == 2, text
        return text

    def status(self, name="chat"):
        return self.json("status", name)["lanes"][0]

    def history(self, name="chat"):
        entries = self.json("history", name)["history"]
        return [(entry["action"], entry["outcome"], entry["revision"]) for entry in entries]

    def serve(self, *words, program=("-m", "lanewright"), wait=True, **options):
        with (self.folder / "serve.log").open("a") as log:
            command = [sys.executable, "-P", *program, "serve", *map(str, words or ["chat.yaml"]), "--port", "0"]
            self.process = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log, **options)

        def listening():
            assert self.process.poll() is None, self.log()
            supervisor = self.json("status")["supervisor"]
            self.port = supervisor and int(supervisor["url"].rpartition(":")[2])
            return self.port

        wait_until(listening, 300)
        if wait:
            wait_until(lambda: self.request("/health")[0] == 200, 300)
        return self.process

    def log(self):
        return (self.folder / "serve.log").read_text()

    def end(self):
        if self.process and self.process.poll() is None:
            self.process.terminate()
        return self.process.wait(120) if self.process else None

    def kill(self):
        self.process.kill()
        self.process.wait()

    def engines(self):
        """The command line of each one that runs."""
        lines = (process.info["cmdline"] or () for process in self.bench.survivors())
        return [line for line in lines if "--port" in line and "--model" in line]

    def open(self, path, body=None, headers=None):
        connection = HTTPConnection("127.0.0.1", self.port, timeout=300)
        headers = {"Connection": "close", **(headers or {})}
        connection.request("GET" if body is None else "POST", path, body and json.dumps(body), headers)
        return connection.getresponse()

    def request(self, path, body=None, headers=None):
        with self.open(path, body, headers) as response:
            return response.status, json.loads(response.read())

    def ask(self, model="chat", **options):
        status, reply = self.request("/v1/completions", {"model": model, "prompt": "Hello"}, **options)
        assert status == 200, reply
        return reply["choices"][0]["text"].strip()

    def hold(self, model="chat"):
        """A stream that stays in flight until `release`."""
        (self.folder / "go").unlink(missing_ok=True)
        response = self.open("/v1/completions", {"model": model, "prompt": "hold go", "stream": True})
        assert response.readline().startswith(b"data: ")
        return response

    def release(self, response):
        (self.folder / "go").touch()
        with response:
            return response.read().endswith(b"data: [DONE]\n\n")

    @contextmanager
    def load(self, *models, **fields):
        """Streams, one after another for each model. Yields the list of their models, revisions and whole texts."""
        streams, errors, stop = [], [], threading.Event()

        def client(model):
            try:
                while not stop.is_set():
                    body = {"model": model, "prompt": "Count: 1, 2,", "stream": True, **fields}
                    with self.open("/v1/completions", body) as response:
                        text = response.read().decode()
                    assert response.status == 200, text
                    assert text.endswith("data: [DONE]\n\n"), text
                    streams.append((model, int(response.headers["X-Lanewright-Revision"]), text))
            except Exception as error:
                errors.append(error)

        threads = [threading.Thread(target=client, args=(model,)) for model in models]
        for thread in threads:
            thread.start()
        try:
            yield streams
        finally:
            stop.set()
            for thread in threads:
                thread.join()
            assert errors == []

    def close(self):
        (self.folder / "go").touch()
        self.end()
        left = self.bench.survivors()
        for process in left:
            process.kill()
        psutil.wait_procs(left, 10)
        assert [process.info["cmdline"] for process in left] == []


def stored_run(baseline, candidate, verdict="pass", gains=(), plan=QUICK):
    launches = {"baseline": prepare_launch(baseline, Progress()), "candidate": prepare_launch(candidate, Progress())}
    record = {side: describe_side(launch) for side, launch in launches.items()}
    for key, launch in zip(("baseline_proofs", "proofs"), launches.values(), strict=True):
        proofs = launch.redactor.data([asdict(proof) for proof in prove(launch, None)])
        record[key] = [proof | {"status": proof["status"].replace("unknown", "proven")} for proof in proofs]
    verdicts = {"health": "pass", "warm_repeat": "pass", "turn": verdict or "pass"}
    checks = [{"name": name, "verdict": each, "summary": ""} for name, each in verdicts.items()]
    record |= {
        "verdict": verdict,
        "checks": checks,
        "gains": [{"unit": "seconds", "baseline": 1, "candidate": 1, "ratio": 1, "high": 9} | gain for gain in gains],
    }
    record["plan"] = plan.describe()
    record["changes"] = changes(*(flat(launch.lane.model_dump(mode="json")) for launch in launches.values()))
    for launch in launches.values():
        record["changes"] = launch.redactor.data(record["changes"])
    time.sleep(0.002)  # `last` goes by the millisecond
    with open_store(paths.home()) as store:
        with store.recording(baseline.name, record) as recording:
            pass
        return store.find(recording.id)


def everything_stored():
    files = [Path(folder, name) for folder, _, names in os.walk(paths.home()) for name in names]
    return b"".join(file.read_bytes() for file in files if file.is_file())


class Warnings(Progress):
    def __init__(self):
        self.warnings = []

    def warn(self, text):
        self.warnings.append(text)


@asynccontextmanager
async def supervising(*files, gpus=()):
    """In this process, where the pauses can be shortened."""
    log = Warnings()
    with open_production(paths.home()) as store:
        firsts = [initial_proposal(store, read_lane(store, file, log), log) for file in files]
        supervisor = Supervisor([(first, Device(None, gpus)) for first in firsts], store, log)
        supervisor.warnings = log.warnings
        supervisor.task = asyncio.create_task(supervisor.run())
        try:
            yield supervisor
        finally:
            supervisor.task.cancel()
            await asyncio.wait([supervisor.task])
            supervisor.cut_short()
            await supervisor.shut_down()


@asynccontextmanager
async def serving(*files, gpus=()):
    """A supervisor behind a gateway, once its lanes are ready. Its `client` is OpenAI's, with the usual retries."""
    async with supervising(*files, gpus=gpus) as supervisor:
        gateway = Gateway(Routes(lane.route for lane in supervisor.lanes.values()), Access(()))
        bound = address.bind("127.0.0.1", 0)
        url = address.url_of(bound)
        await gateway.listen(bound)
        try:
            async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="none", timeout=60) as client:
                await until(lambda: all(lane.route.state == "ready" for lane in supervisor.lanes.values()))
                supervisor.url, supervisor.client = url, client
                yield supervisor
        finally:
            await gateway.close()


async def order(supervisor, command, lane="chat", **fields):
    return await supervisor.handle({"command": command, "lane": lane, "reason": None, **fields}, Progress())


def shorten(monkeypatch, module, **constants):
    """Set the waits of a module of `production`, where it has them."""
    with suppress(ImportError):
        for name, value in constants.items():
            monkeypatch.setattr(import_module(f"lanewright.production.{module}"), name, value)


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)
