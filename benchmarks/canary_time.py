"""Time a default canary, and the demo. The peer is the last release, on the same lane and build.

    git worktree add --detach ../release 6457603
    python -m benchmarks.canary_time ../release [--executable LLAMA_SERVER] [--only REGEX] [--results FILE]

The lane is the demo's, and each run has a new home. With --stored, this commit's canaries are then run again in theirs,
where the baseline's samples are. Models and builds are fetched beforehand. `demo` takes no --executable, so there each
commit runs its own default build.

A row's name, for --only, is like "a q8_0 cache: release", "a q8_0 cache, on LLAMA_SERVER: release" or
"demo: this commit".
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from benchmarks.results import Results, add_options, print_heading, print_row
from lanewright.compare.demo import LANE
from lanewright.config.load import load_lane
from lanewright.progress import Progress
from lanewright.servers.launch.prepare import prepare_launch
from tests.support.workbench import ROOT

RELEASED_BUILD = "9222"  # named in the lane, so that both commits run it whatever their defaults
# In the spelling that both commits take, with the most that each may take of the release's time.
CASES = {
    "no change": ([], 1 / 3),
    "a q8_0 cache": (["--set", "kv_cache_dtype=q8_0"], 1 / 3),
    "a wrong RoPE base": (["--set", "args=--rope-freq-base 10000"], 1 / 3),
    "demo": (None, 1 / 2),
}


def python(checkout, home, *words):
    env = os.environ | {"PYTHONPATH": str(checkout / "src"), "LANEWRIGHT_HOME": f"{home}/home"}
    return subprocess.run([sys.executable, *words], cwd=home, env=env, capture_output=True, text=True)


def check_imports(checkout, folder):
    """Make sure that a checkout's own code is run, and compile it, which the first timed run would otherwise do."""
    imported = python(checkout, folder, "-c", "import lanewright; print(lanewright.__file__)").stdout.strip()
    if not Path(imported).is_relative_to(checkout):
        sys.exit(f"{checkout} is not a checkout of Lanewright: it has no src/lanewright")
    python(checkout, folder, "-m", "compileall", "-q", checkout / "src")


def timed(checkout, home, words):
    started = time.monotonic()
    done = python(checkout, home, "-m", "lanewright", *words, "--json")
    seconds = time.monotonic() - started
    found = json.loads(done.stdout) if done.stdout else {"error": done.stderr[-500:] or "no output"}
    runs = found.get("runs", [found])
    if error := next((run["error"] for run in runs if run.get("error")), None):
        return {"error": error}
    return {"seconds": seconds, "verdict": ", ".join(run["verdict"] for run in runs), "runs": runs}


def measure(checkout, words, twice):
    with tempfile.TemporaryDirectory() as home:
        found = timed(checkout, home, words)
        if twice and not found.get("error"):
            found["again"] = timed(checkout, home, words)
    return found


def cell(found):
    if not found or found.get("error"):
        return f"error: {found['error']}" if found else "-"
    return f"{found['seconds']:.0f} s, {found['verdict']}"


def write_lanes(folder, executable):
    """Fetch what the demo and the canaries need, and return the canaries' lane file."""
    build = {"executable": str(executable.absolute())} if executable else {"version": RELEASED_BUILD}
    texts = {"demo": LANE, "released": f"{LANE}build: {{version: '{RELEASED_BUILD}'}}\n"}
    for name, text in (texts | {"timed": f"{LANE}build: {json.dumps(build)}\n"}).items():
        (folder / f"{name}.yaml").write_text(text)
        prepare_launch(load_lane(folder / f"{name}.yaml"), Progress())
    return folder / "timed.yaml"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("release", type=Path, metavar="RELEASE_CHECKOUT")
    parser.add_argument("--executable", type=Path, help=f"a llama-server to use in place of build {RELEASED_BUILD}")
    parser.add_argument("--stored", action="store_true", help="also time each canary with its baseline stored")
    add_options(parser)
    options = parser.parse_args()
    results, within = Results(options), []
    checkouts = {"release": options.release.resolve(), "this commit": ROOT.resolve()}
    with tempfile.TemporaryDirectory() as folder:
        os.environ["LANEWRIGHT_HOME"] = f"{folder}/home"
        for checkout in checkouts.values():
            check_imports(checkout, folder)
        lane = write_lanes(Path(folder), options.executable)
        print_heading("change", "release", "this commit", "share", "at most", "with the baseline stored")
        for what, (change, most) in CASES.items():
            words = ["demo"] if change is None else ["canary", lane, *change]
            # One file may hold the times of several builds.
            case = f"{what}, on {options.executable}" if options.executable and change is not None else what
            twice = options.stored and what != "demo"
            chosen = [
                results.get(f"{case}: {who}", partial(measure, checkout, words, twice and who != "release"))
                for who, checkout in checkouts.items()
            ]
            if not any(chosen):
                continue
            before, now = (results.rows.get(f"{case}: {who}", {}) for who in checkouts)
            share = now["seconds"] / before["seconds"] if "seconds" in now and "seconds" in before else None
            within.append(not (before.get("error") or now.get("error")) and (share or 0) <= most)
            shares = f"{share:.2f}" if share else "-", f"{most:.2f}"
            print_row(what, cell(before), cell(now), *shares, cell(now.get("again")))
    sys.exit(not all(within))


if __name__ == "__main__":
    main()
