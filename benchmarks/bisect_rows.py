"""Does `bisect` name what was planted, and in how many boots? The peer tries each change alone.

    python -m benchmarks.bisect_rows LLAMA_SERVER [--only REGEX] [--results FILE]

LLAMA_SERVER is llama.cpp 1.0, built for this CPU. Each row has a home of its own, so that none finds another's samples.
A script in front of the engine counts its starts. conda-forge's builds are counted by their logs.
"""

import argparse
import os
import sys
import tempfile
import time
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from benchmarks.fault_table import answer_of
from benchmarks.results import Results, add_options, print_heading, print_row
from lanewright.checks.plan import Plan
from lanewright.checks.table import comparison_checks
from lanewright.compare.canary import prepare_canary
from lanewright.compare.loop import compare
from lanewright.config.load import load_lane
from lanewright.progress import Progress
from tests.support.workbench import SMALL_MODEL, Workbench, write_script

MOST_BOOTS = 8  # for one flag among eight
HARMLESS = "--ubatch-size=256 --top-p=0.9 --seed=7 --no-warmup --threads-http=8 --cache-ram=2048 --no-webui".split()
LANE = {"engine": "llama.cpp", "model": SMALL_MODEL, "knobs": {"max_context": 1024, "threads": 1}}


@dataclass(frozen=True)
class Row:
    guilty: list[str]
    bad: list[str] = field(default_factory=list)  # the flags of the bad lane
    good: list[str] = field(default_factory=list)
    versions: tuple[str, str] | None = None  # of conda-forge's builds, in place of LLAMA_SERVER
    options: tuple[str, ...] = ()
    has_peer: bool = False


def among_eight(good=(), has_peer=False, **at):
    """Plant flags among harmless ones, as in `_3="--temp=5"` for the third place."""
    flags = HARMLESS[: 8 - len(at)]
    for place, flag in at.items():
        flags.insert(int(place[1:]) - 1, flag)
    return Row(list(at.values()), flags, list(good), has_peer=has_peer)


ROWS = {
    "one: a repeat penalty, first of eight": among_eight(_1="--repeat-penalty=3"),
    "one: a repeat penalty, fourth": among_eight(_4="--repeat-penalty=3", has_peer=True),
    "one: a stop word, fifth": among_eight(_5="--reverse-prompt=."),
    "one: a repeat penalty, last": among_eight(_8="--repeat-penalty=3"),
    "one: a wrong RoPE base, sixth": among_eight(_6="--rope-freq-base=10000"),
    "one: temperature 5, third": among_eight(_3="--temp=5"),
    "pair: a penalty, and a window that is no longer 0": among_eight(
        ["--repeat-last-n=0"], _2="--repeat-penalty=3", _7="--repeat-last-n=64", has_peer=True
    ),
    "pair: a quantised V cache without flash attention": among_eight(_3="--cache-type-v=q8_0", _6="--flash-attn=off"),
    "build: 5649 to 9222, with a bare -fa": Row(["build.version=6402"], ["-fa"], ["-fa"], ("5649", "9222")),
    "build: 9222 to 5649, on an over-long prompt": Row(
        ["build.version=6191"], versions=("9222", "5649"), options=("--check", "overflow")
    ),
}


def words_of(flags):
    return [word for flag in flags for word in flag.split("=", 1)]


def write_lanes(bench, row, native):
    counting = f'case "$*" in *--help*) ;; *) echo >> "{bench.folder}/starts";; esac\nexec "{native}" "$@"'
    script = str(write_script(bench.folder / "llama-server", counting))
    builds = [{"version": version} for version in row.versions] if row.versions else [{"executable": script}] * 2
    sides = zip(("good.yaml", "bad.yaml"), (row.good, row.bad), builds, strict=True)
    return [bench.lane(file, **LANE, args=words_of(flags), build=build) for file, flags, build in sides]


def one_at_a_time(good, changes, check):
    """Compare the good lane with each change alone, on the check that failed."""
    plan, guilty, boots = Plan(checks=(check,)), [], 0
    for change in changes:
        sides = prepare_canary(load_lane(good), load_lane(good, [f"--flag={change}"]), plan, Progress())
        run = compare(sides.baseline, sides.candidate, comparison_checks(plan), plan, Progress())
        guilty += [change] * (run.verdict == "fail")
        boots += run.boots
    return {"guilty": guilty, "boots": boots}


def try_row(row, native):
    with tempfile.TemporaryDirectory() as scratch:
        bench = Workbench(Path(scratch))
        os.environ["LANEWRIGHT_HOME"] = str(bench.folder / "home")
        good, bad = write_lanes(bench, row, native)
        started = time.monotonic()
        found = answer_of(bench, "bisect", good, bad, *row.options)
        if found.get("error"):
            return found
        found |= {"seconds": time.monotonic() - started, "starts": len(bench.lines("starts")) or found["boots"]}
        if row.has_peer:
            found["peer"] = one_at_a_time(bench.folder / good, row.bad, found["check"])
        return found


def show(name, row, found):
    """Print a row, and return whether it is as it must be."""
    if found.get("error"):
        print_row(name, found["error"])
        return False
    peer = found.get("peer")
    last_good = "".join(f", after {cause['last_good']}" for cause in found["causes"] if cause["last_good"])
    print_row(
        *(name, found["check"], " ".join(found["guilty"]) + last_good, found["starts"], f"{found['seconds']:.0f}"),
        f"{' '.join(peer['guilty']) or 'nothing'} in {peer['boots']} boots" if peer else "-",
    )
    is_right = found["verdict"] == "fail" and sorted(found["guilty"]) == sorted(row.guilty)
    return is_right and found["starts"] == found["boots"] and (found["starts"] <= MOST_BOOTS or name[:3] != "one")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("llama_server", type=Path, metavar="LLAMA_SERVER")
    add_options(parser)
    options = parser.parse_args()
    results, are_right = Results(options), []
    print_heading("row", "check", "guilty", "boots", "seconds", "one at a time")
    for name, row in ROWS.items():
        if found := results.get(name, partial(try_row, row, options.llama_server.absolute())):
            are_right.append(show(name, row, found))
    print(f"\n{sum(are_right)} of {len(are_right)} rows are as they must be")
    return not all(are_right)


if __name__ == "__main__":
    sys.exit(main())
