"""Harmful changes must not pass, and harmless ones must not fail. The peer is a plain health check.

    python -m benchmarks.fault_table [--only PATTERN] [--home FOLDER]

Rows marked real run llama.cpp on a CPU, with the default margins. Rows marked scripted run the tests' stand-in, for
faults that a real engine cannot give on demand. It ends with the ceiling of the engine that dies past a depth.
"""

import argparse
import os
import re
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tests.support.workbench import SMALL_MODEL, Workbench

DYING_DEPTH = 198_000


@dataclass(frozen=True)
class Row:
    what: str
    changes: tuple[str, ...]
    harmful: bool = True
    real: bool = True
    options: tuple[str, ...] = ()


def scripted(what, fault, *options):
    return Row(what, (f"env.FAULT={fault}",), real=False, options=options)


ROWS = (
    Row("a context past the model's", ("max_context=16384",)),
    Row("GPU layers with no GPU", ("gpu_layers=all",)),
    Row("a quantised V cache without flash attention", ("kv_cache_dtype=q8_0", "flash_attention=off")),
    Row("empty text while healthy", ("""args=--grammar 'root ::= ""'""",)),
    Row("special tokens left in replies", ("args=--special",)),
    Row("another model's chat template", ("args=--no-jinja --chat-template llama2",)),
    Row("a wrong RoPE base", ("args=--rope-freq-base 10000",)),
    Row("a wrong RoPE scale", ("args=--rope-scale 4",)),
    Row("a q4_0 cache", ("kv_cache_dtype=q4_0",)),
    Row("weights at Q4_0", (f"model={SMALL_MODEL}:Q4_0",)),
    Row("an old build that cuts long prompts", ("build.version=5649",)),
    Row("half the threads", ("threads=1",)),
    scripted("dies past 198,000 tokens", "dies-deep"),
    scripted("hangs past 198,000 tokens", "hangs-deep"),
    scripted("forgets past 198,000 tokens", "forgets-deep", "--max-input-tokens=260000"),
    scripted("mixes up simultaneous requests", "crosstalk"),
    scripted("NaN log-probabilities", "nan"),
    scripted("tool calls that do not parse", "bad-arguments"),
    scripted("blind to images", "blind"),
    Row("no change", (), harmful=False),
    Row("a q8_0 cache", ("kv_cache_dtype=q8_0",), harmful=False),
    Row("a smaller micro-batch", ("micro_batch_tokens=256",), harmful=False),
    Row("a longer context", ("max_context=768",), harmful=False),
    Row("another slot", ("max_sequences=3",), harmful=False),
    Row("build 8646", ("build.version=8646",), harmful=False),
)


def lane_for(bench, real):
    if real:
        knobs = {"max_context": 512, "max_sequences": 2, "threads": 2}
        sizes = {"depth": 256, "turn": {"prefix_tokens": 256, "new_tokens": 32, "output_tokens": 8}}  # for a CPU
        return bench.lane(engine="llama.cpp", model=SMALL_MODEL, knobs=knobs, twin={"device": "cpu"}, gate=sizes)
    fields = {"knobs": {"max_context": 262_144}, "twin": {"request_timeout": 20}, "gate": {"depth": 512}}
    return bench.scripted_lane(env={"DEPTH": str(DYING_DEPTH), "TURN": "0.05"}, **fields)


def looks_healthy(bench, lane, changes):
    """What a deployment would ask before it sent traffic: does /health answer 200?"""
    with bench.serving(lane, *changes) as url:
        return url is not None


def try_row(bench, row):
    """Prints the row, and returns whether its verdict is allowed."""
    lane = lane_for(bench, row.real)
    run = bench.canary(lane, *row.changes, options=row.options)
    deciding = [check["name"] for check in run["checks"] if check["verdict"] == run["verdict"] != "pass"]
    health = "-" if not row.harmful else "misses it" if looks_healthy(bench, lane, row.changes) else "catches it"
    kind, engine = "harmful" if row.harmful else "harmless", "real" if row.real else "scripted"
    print(
        f"| {kind} | {row.what} | {engine} | {run['verdict']} | {', '.join(deciding) or '-'} | {health} |", flush=True
    )
    return run["verdict"] != ("pass" if row.harmful else "fail")


def try_ceiling(bench):
    found = bench.json("ceiling", lane_for(bench, real=False), "--set", "env.FAULT=dies-deep")
    error = found["ceiling_tokens"] / DYING_DEPTH - 1
    print(
        f"\nceiling of the scripted engine that dies past {DYING_DEPTH:,}: {found['ceiling_tokens']:,} "
        f"({error:+.1%}) in {len(found['attempts'])} attempts; max_context {found['recommended_context_tokens']}, "
        f"confirmed: {found['confirmed']}"
    )
    return abs(error) <= 0.05 and found["confirmed"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", default="", help="run the rows whose description matches")
    parser.add_argument("--home", help="keep the runs in this folder")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["LANEWRIGHT_HOME"] = options.home or f"{folder}/home"
        bench = Workbench(Path(folder))
        print("| kind | change | engine | verdict | decided by | a health check |\n" + "| --- " * 6 + "|")
        right = [try_row(bench, row) for row in ROWS if re.search(options.only, row.what)]
        right += [try_ceiling(bench)] if re.search(options.only, "ceiling") else []
    print(f"{sum(right)} of {len(right)} as they must be")
    sys.exit(not all(right))


if __name__ == "__main__":
    main()
