"""Lanewright's KL divergence beside llama-perplexity's: on a ladder of changes, and the time for a table of quants.

    python -m benchmarks.quality_ladder FOLDER [--only agreement|time] [--threads N]

FOLDER holds llama-server, llama-perplexity and llama-quantize of one build. Run it on an idle machine.
"""

import argparse
import asyncio
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean

from lanewright.config.load import load_lane
from lanewright.engines.distribution import kl_divergence, top_token
from lanewright.progress import Progress
from lanewright.servers.launch.prepare import prepare_launch
from lanewright.workloads.passages import plain_passages
from lanewright.workloads.prose import paragraphs
from tests.support.servers import booted
from tests.support.workbench import SMALL_MODEL

CHUNK, CHUNKS = 1024, 4  # llama-perplexity scores the second half of each chunk
LADDER = {
    "a smaller micro-batch": ("Q8_0", "-ub 64"),
    "flash attention off": ("Q8_0", "-fa off"),
    "KV q8_0": ("Q8_0", "-ctk q8_0 -ctv q8_0"),
    "F16 weights": ("F16", ""),
    "KV q5_1": ("Q8_0", "-ctk q5_1 -ctv q5_1"),
    "KV q4_0": ("Q8_0", "-ctk q4_0 -ctv q4_0"),
    "Q4_K_M weights": ("Q4_K_M", ""),
    "a wrong RoPE base": ("Q8_0", "--rope-freq-base 10000"),
    "Q4_0 weights": ("Q4_0", ""),
}
QUANTS = ("Q8_0", "Q4_K_M", "Q4_0")


class Ladder:
    def __init__(self, programs, folder, threads):
        self.threads = threads
        self.programs, self.folder, self.text = programs.absolute(), folder, folder / "text.txt"
        prose = "".join(word for paragraph in paragraphs()[:18] for word in paragraph)
        code = "".join(plain_passages(trial)[1].body["prompt"] for trial in range(len(paragraphs())))
        self.text.write_text(prose + code + Path(asyncio.__file__).with_name("queues.py").read_text())
        self.model("F16").symlink_to(self.launch(f"{SMALL_MODEL}:F16").model.argument)
        for quant in QUANTS:
            self.run("llama-quantize", self.model("F16"), self.model(quant), quant, str(self.threads))

    def model(self, quant):
        return self.folder / f"{quant}.gguf"

    def run(self, program, *words):
        done = subprocess.run([self.programs / program, *words], check=True, capture_output=True, text=True)
        return done.stdout + done.stderr

    def lane(self, model, flags=""):
        build = {"executable": str(self.programs / "llama-server")}
        lane = {"name": "ladder", "engine": "llama.cpp", "model": str(model), "build": build, "args": flags.split()}
        (path := self.folder / "lane.yaml").write_text(
            json.dumps(lane | {"knobs": {"max_context": 4 * CHUNK, "threads": self.threads}})
        )
        return path

    def launch(self, model, flags=""):
        return prepare_launch(load_lane(self.lane(model, flags)), Progress())

    def peer(self, quant, flags="", is_base=False):
        words = [
            "-m",
            self.model(quant),
            "-f",
            self.text,
            "-c",
            str(CHUNK),
            "--chunks",
            str(CHUNKS),
            "-t",
            str(self.threads),
        ]
        words += ["--kl-divergence-base", self.folder / "base.logits", *["--kl-divergence"] * (not is_base)]
        output = self.run("llama-perplexity", *words, *flags.split())
        names = r"Mean\s+KLD", r"Mean ln\(PPL\(Q\)/PPL\(base\)\)", "Same top p"
        return None if is_base else [float(re.search(rf"{name}\s*:\s*(\S+)", output)[1]) for name in names]

    async def scored(self, quant, flags=""):
        launch, scored = self.launch(self.model(quant), flags), []
        async with booted(launch, Path(tempfile.mkdtemp(dir=self.folder))) as server:
            ids = await launch.engine.tokenize(server.client, self.text.read_text())
            for start in range(0, CHUNK * CHUNKS, CHUNK):
                halves = ids[start : start + CHUNK // 2 + 1], ids[start + CHUNK // 2 + 1 : start + CHUNK]
                texts = [(await server.client.json("/detokenize", {"tokens": half}))["content"] for half in halves]
                scored += await launch.engine.score(server.client, *texts, False)
        return scored

    def agreement(self):
        self.peer("Q8_0", is_base=True)
        base = asyncio.run(self.scored("Q8_0"))
        print(
            "| candidate | KL | the peer's | loss | the peer's | same top token | the peer's |\n" + "| --- " * 7 + "|"
        )
        for name, change in LADDER.items():
            pairs, (kl, loss, same) = (
                list(zip(base, asyncio.run(self.scored(*change)), strict=True)),
                self.peer(*change),
            )
            cells = [
                f"{fmean(kl_divergence(a.top, b.top) for a, b in pairs):.4f} | {kl:.4f}",
                f"{fmean(a.logprob - b.logprob for a, b in pairs if a.logprob and b.logprob):+.3f} | {loss:+.3f}",
                f"{fmean(top_token(a.top) == top_token(b.top) for a, b in pairs):.1%} | {same:.1f}%",
            ]
            print(f"| {name} | {' | '.join(cells)} |", flush=True)

    def time(self):
        started = time.monotonic()
        self.peer("F16", is_base=True)
        theirs = [self.peer(quant)[0] for quant in QUANTS]
        peer_seconds, started = time.monotonic() - started, time.monotonic()
        command = ["compare", self.lane(self.model("F16")), *map(self.model, QUANTS), "--only", "quality", "--json"]
        env = os.environ | {"LANEWRIGHT_HOME": str(self.folder / "home")}
        done = subprocess.run([sys.executable, "-m", "lanewright", *command], env=env, stdout=subprocess.PIPE)
        seconds = time.monotonic() - started
        for quant, kl, run in zip(QUANTS, theirs, json.loads(done.stdout)["runs"], strict=True):
            found, took = run["quality"], run["timing"]["wall_seconds"]
            ours = f"KL {found['kl']['estimate']:.4f} over {found['positions']} positions in {took:.0f} s"
            print(f"{quant}: {run['verdict']}, {ours}; the peer's KL, on other text: {kl:.4f}")
        print(f"{seconds:.1f} s against the peer's {peer_seconds:.1f} s: {seconds / peer_seconds:.2f} times as long")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path)
    parser.add_argument("--only", choices=("agreement", "time"))
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        ladder = Ladder(options.programs, Path(folder), options.threads)
        for part in [options.only] if options.only else ["agreement", "time"]:
            getattr(ladder, part)()


if __name__ == "__main__":
    main()
