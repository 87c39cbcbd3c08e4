"""Someone who follows a page of the manual, and the stand-ins for the engines and the model that it names.

A block that starts with a file's name is saved. The `$` lines of a console block are run, and so is any other Python
block. An sh block needs what a test lacks, such as a cluster or a GPU, and is only parsed, by test_docs.py.
"""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import psutil
from typer.testing import CliRunner

from lanewright.cli.main import app
from lanewright.engines.llamacpp import conda
from lanewright.files import write_atomically
from lanewright.models.resolve import locate
from lanewright.servers.processes.ports import free_port
from tests.support.workbench import SMALL_MODEL, is_healthy, wait_until, write_gguf, write_script

ENGINE = f"""\
case "$*" in *--help*) exit;; esac  # with no help to read, the flags are spelt for its version
case "$*" in *q8_0*) type=q8_0 size=48;; *f32*) type=f32 size=180;; *) type=f16 size=90;; esac
case "$*" in *q4_0.gguf*) export FAULT=worse;; *"repeat-penalty 3"*) export FAULT=garbles;; esac
export SAY="llama_kv_cache: size = $size.00 MiB (4096 cells, 30 layers, 1/1 seqs), K ($type): 1 MiB, V ($type): 1 MiB"
exec "{sys.executable}" -S "{Path(__file__).with_name("scripted_engine.py")}" "$@"
"""
DOCKER = """\
case "$1" in
  run) echo $$ > "$(dirname "$0")/$4.pid";;
  stop) kill "$(cat "$(dirname "$0")/$4.pid")"; exit;;
  *) exit 0;;
esac
until case "$1" in ghcr.io/*) true;; *) false;; esac; do shift; done
shift
"""


def stand_in(folder):
    """Fill the test's cache as downloads would, and put a script in Docker's place."""
    write_script(folder / "bin" / "docker", DOCKER + ENGINE)
    write_script(folder / "bin" / "docker-compose", "exit 1")
    for version in ("8646", "9222"):
        server = conda.server_path(version, conda.CPU)
        server.parent.mkdir(parents=True)
        write_script(server, ENGINE)
        conda.server_path(version, conda.CUDA).parents[1].symlink_to(server.parents[1])  # tests have an nvidia-smi
        (server.parents[1] / "lanewright.json").write_text(json.dumps({"build": "scripted", "sha256": version * 16}))
    model = write_gguf(folder / "small.gguf")
    write_atomically(locate(SMALL_MODEL, "gguf", folder).index, json.dumps([str(model)]))


class Reader:
    """`gate` is added to a lane file before its canary, so that a busy machine does not decide the verdict."""

    def __init__(self, folder, gate=None):
        self.folder, self.gate, self.port = folder, gate, free_port()
        self.env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
        self.background = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.background:
            process.send_signal(signal.SIGTERM)
            process.wait(120)

    def follow(self, block):
        """Yields each command that it runs, the output that the page shows, and what came of it."""
        text = block.text.replace("127.0.0.1:8080/", f"127.0.0.1:{self.port}/")
        if block.file:
            with (self.folder / block.file[0]).open(block.file[1]) as file:
                file.write(text)
        elif block.language == "python":
            with chdir(self.folder):
                exec(text, {})
            yield text, [], subprocess.CompletedProcess(text, 0, "")
        elif block.language == "console":
            for line, shown in block.commands():
                self.widen_gate(line)
                yield line, shown, self.start(line) if line.endswith("&") else self.run(line)

    def widen_gate(self, line):
        for name in re.findall(r"(?:canary|serve) (\w+\.yaml)", line) if self.gate else ():
            if "gate:" not in (text := (self.folder / name).read_text()):
                (self.folder / name).write_text(f"{text}gate: {self.gate}\n")

    def run(self, line):
        if plain := re.fullmatch(r"lanewright ([^|*>]+)(?:> (\S+))?", line):  # this spares starting Python
            with chdir(self.folder):
                result = CliRunner().invoke(app, plain[1], catch_exceptions=False)
            if plain[2]:
                (self.folder / plain[2]).write_text(result.stdout)
            return subprocess.CompletedProcess(line, result.exit_code, result.output)
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.run(line, shell=True, cwd=self.folder, env=self.env, timeout=600, **pipes)

    def start(self, line):
        """Waits until it serves, or has an engine up."""
        log = self.folder / f"background-{len(self.background)}.log"
        command = f"exec {line.removesuffix('&').replace('8080', str(self.port))} >{log.name} 2>&1"
        self.background.append(process := subprocess.Popen(["sh", "-c", command], cwd=self.folder, env=self.env))

        def under_way():
            assert process.poll() is None, log.read_text()
            return is_healthy(self.port) if "8080" in line else len(psutil.Process(process.pid).children(True)) > 1

        wait_until(under_way, 300)
        return subprocess.CompletedProcess(line, 0, log.read_text())
