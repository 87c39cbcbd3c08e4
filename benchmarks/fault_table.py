"""Harmful changes must not pass, and harmless ones must not fail. The peer is a plain health check.

    python -m benchmarks.fault_table LLAMA_SERVER [--only REGEX] [--results FILE] [--folder FOLDER]

LLAMA_SERVER is llama.cpp 1.0, built for this CPU; vLLM is the one that `make .venv-vllm` installs. Each row of
fault_rows.py is one default canary. Rows marked scripted run the tests' stand-in, for faults that a real engine cannot
give on demand. It ends with the ceiling of the scripted engine that dies past a depth.

A row's name, for --only, is like "harmful: 135M, llama.cpp 1.0: a wrong RoPE base".
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from functools import partial
from pathlib import Path

from benchmarks.fault_rows import DYING_DEPTH, NATIVE, ROWS, TEMPLATES, lanes
from benchmarks.results import Results, add_options, print_heading, print_row
from lanewright.servers.processes.ports import free_port
from tests.support.workbench import Workbench, is_healthy, wait_until

ALLOWED = {
    "harmful": ("fail", "inconclusive"),
    "harmless": ("pass", "inconclusive"),
    "trade": ("pass", "fail", "inconclusive"),
}


def write_lane(bench, name, native):
    if name != "scripted":
        return bench.lane(**lanes(native)[name])
    fields = {"knobs": {"max_context": 262_144}, "twin": {"request_timeout": 20}, "gate": {"depth": 512}}
    return bench.scripted_lane(env={"DEPTH": str(DYING_DEPTH), "TURN": "0.05"}, **fields)


def answer_of(bench, *words):
    """Run a command to its end, and return its JSON. Ctrl-C stops it too."""
    done = subprocess.run(
        [sys.executable, "-m", "lanewright", *words, "--json"], cwd=bench.folder, capture_output=True, text=True
    )
    return json.loads(done.stdout) if done.stdout else {"error": done.stderr[-500:] or "no output"}


def looks_healthy(bench, side):
    """Boot a run's side again, and ask what a deployment would before it sent traffic: does /health answer 200?"""
    port, argv = free_port(), list(side["argv"])
    argv[argv.index("--port") + 1] = str(port)
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(argv, env=os.environ | side["env"], cwd=bench.folder, **quiet) as engine:
        try:
            wait_until(lambda: engine.poll() is not None or is_healthy(port), 600)
            return engine.poll() is None
        finally:
            engine.terminate()


def try_row(bench, native, lane, row):
    words = [word.replace(NATIVE, native) for word in row.words]
    started = time.monotonic()
    run = answer_of(bench, "canary", write_lane(bench, lane, native), *words)
    found = {"kind": row.kind, "real": lane != "scripted", "seconds": time.monotonic() - started}
    if run.get("error"):  # which may be a mistake in the row, so it never counts as caught
        return found | {"verdict": "error", "error": run["error"]}
    deciding = [check for check in run["checks"] if check["verdict"] == run["verdict"] != "pass"]
    found |= {key: run[key] for key in ("id", "verdict", "quality", "boots")}
    found["decided_by"] = {check["name"]: check["summary"] for check in deciding}
    if row.kind == "harmful" and "vLLM" not in lane:  # whose boot takes most of a minute
        found["healthy"] = looks_healthy(bench, run["candidate"])
    return found


def estimate(found, measure, form):
    value = found["real"] and found.get("quality", {}).get(measure)  # a scripted figure means nothing
    return f"{value['estimate']:{form}} [{value['low']:{form}}, {value['high']:{form}}]" if value else "-"


def show(lane, row, found):
    verdict = found["verdict"] if found["verdict"] in ALLOWED[row.kind] else f"**{found['verdict']}**"
    why = found.get("error") or ", ".join(found["decided_by"]) or "-"
    price = estimate(found, "kl", ".3f"), estimate(found, "perplexity_change", "+.1%")
    health = {True: "misses it", False: "catches it", None: "-"}[found.get("healthy")]
    print_row(row.kind, lane, row.what, verdict, why, *price, health, f"{found['seconds']:.0f}")


def try_ceiling(bench):
    found = answer_of(bench, "ceiling", write_lane(bench, "scripted", None), "--set", "env.FAULT=dies-deep")
    return found if found.get("error") else found | {"attempts": len(found["attempts"])}


def show_ceiling(found):
    """Print the ceiling, and return whether it is right."""
    if found.get("error"):
        print(f"\nceiling: {found['error']}")
        return False
    miss = found["ceiling_tokens"] / DYING_DEPTH - 1
    print(
        f"\nceiling of the scripted engine that dies past {DYING_DEPTH:,}: {found['ceiling_tokens']:,} "
        f"({miss:+.1%}) in {found['attempts']} attempts; max_context {found['recommended_context_tokens']}, "
        f"confirmed: {found['confirmed']}"
    )
    return abs(miss) <= 0.05 and found["confirmed"]


def show_totals(results):
    """Print the totals of every row run so far, and return whether their verdicts are as they must be."""
    every = {name_of(lane, row): row.kind for lane, rows in ROWS.items() for row in rows}
    done = [found for name, found in results.rows.items() if name in every]
    print()
    for kind in ALLOWED:
        rows = [found for found in done if found["kind"] == kind]
        verdicts = ", ".join(f"{count} {verdict}" for verdict, count in Counter(r["verdict"] for r in rows).items())
        real = sum(found["real"] for found in rows)
        print(f"{kind}: {len(rows)} of {Counter(every.values())[kind]} run, {real} on a real engine; {verdicts or '-'}")
    health = [found["healthy"] for found in done if "healthy" in found]
    print(f"a health check misses {sum(health)} of the {len(health)} harmful changes that it was tried on")
    print(f"the canaries took {sum(found['seconds'] for found in done) / 60:.1f} minutes")
    undecided = sum((found["kind"], found["verdict"]) == ("harmless", "inconclusive") for found in done)
    return undecided <= 1 and all(found["verdict"] in ALLOWED[found["kind"]] for found in done)


def name_of(lane, row):
    return f"{row.kind}: {lane}: {row.what}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("llama_server", type=Path, metavar="LLAMA_SERVER")
    parser.add_argument("--folder", type=Path, help="keep the lanes here, and the runs in its home/")
    add_options(parser)
    options = parser.parse_args()
    results, native = Results(options), str(options.llama_server.absolute())
    with tempfile.TemporaryDirectory() as scratch:
        bench = Workbench((options.folder or Path(scratch)).absolute())
        bench.folder.mkdir(parents=True, exist_ok=True)
        os.environ["LANEWRIGHT_HOME"] = str(bench.folder / "home")
        for file, template in TEMPLATES.items():
            (bench.folder / file).write_text(template)
        print_heading("kind", "lane", "change", "verdict", "decided by", "KL", "perplexity", "a health check", "s")
        for lane, rows in ROWS.items():
            for row in rows:
                if found := results.get(name_of(lane, row), partial(try_row, bench, native, lane, row)):
                    show(lane, row, found)
        ceiling = results.get("scripted: ceiling", partial(try_ceiling, bench))
    right = [ceiling is None or show_ceiling(ceiling), show_totals(results)]
    sys.exit(not all(right))


if __name__ == "__main__":
    main()
