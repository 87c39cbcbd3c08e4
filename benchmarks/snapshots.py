"""Compare a real llama.cpp with its own snapshot, and then with a wrong RoPE base, at the default margins.

    python -m benchmarks.snapshots [--runs 10] [--executable LLAMA_SERVER]

The peers are `audit` and `bench`, which look at one server alone, and a comparison of the same two servers live.
"""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

from tests.support.workbench import SMALL_MODEL, Workbench, named

WRONG_ROPE = "args=--rope-freq-base 10000"


def show(bench, what, *words):
    """Print a row for one command, and return its verdict."""
    started = time.monotonic()
    found = bench.json(*words)
    checks = named(found.get("checks", ()))
    kl, turn = found.get("quality", {}).get("kl"), checks.get("typical_turn", {}).get("estimate")
    cells = [what, found["verdict"], f"{kl['estimate']:.3f}" if kl else "-"]
    cells += ["-" if turn is None else f"{turn:+.1%}, {checks['typical_turn']['verdict']}"]
    print(f"| {' | '.join(cells)} | {time.monotonic() - started:.0f} |", flush=True)
    return found["verdict"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--executable", type=Path, help="a llama-server to use in place of the default build")
    options = parser.parse_args()
    fields = {"knobs": {"max_context": 4096}, "twin": {"device": "cpu"}}
    if options.executable:
        fields["build"] = {"executable": str(options.executable.absolute())}
    with tempfile.TemporaryDirectory() as folder:
        os.environ["LANEWRIGHT_HOME"] = f"{folder}/home"
        bench = Workbench(Path(folder))
        lane = bench.lane(engine="llama.cpp", model=SMALL_MODEL, **fields)
        print("| what | verdict | KL | typical turn | seconds |\n" + "| --- " * 5 + "|")
        with bench.serving(lane) as url:
            show(bench, "the snapshot", "snapshot", url, "--out", "before.json")
            same = [show(bench, "the same server", "compare", "before.json", url) for _ in range(options.runs)]
        with bench.serving(lane, WRONG_ROPE) as wrong:
            caught = [show(bench, "a wrong RoPE base, against the snapshot", "compare", "before.json", wrong)]
            show(bench, "the same, by `audit`", "audit", wrong, "--max-input-tokens", "600")
            show(bench, "the same, by `bench likelihood`", "bench", "likelihood", wrong)
            with bench.serving(lane) as url:
                caught += [show(bench, "the same, against a live URL", "compare", url, wrong)]
        print(f"the snapshot takes {(bench.folder / 'before.json').stat().st_size / 1e6:.1f} MB")
    sys.exit(set(same) != {"pass"} or set(caught) != {"fail"})


if __name__ == "__main__":
    main()
