"""Promote and roll back again and again under streaming load, and count the streams that were not whole.

The runs that it promotes are stored as passed without being measured, since the swap is what is tested. Recording and
probation are on. With no argument the engine is scripted.

    python -m benchmarks.promotions [--changes 100] [--streams 10000] [--llama-server PATH]
"""

import argparse
import json
import os
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.production.rig import Rig
from tests.support.workbench import SMALL_MODEL, Workbench, wait_until

CLIENTS, TOKENS = 4, 8


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--changes", type=int, default=100)
    parser.add_argument("--streams", type=int, default=10_000)
    parser.add_argument("--llama-server", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        os.environ["LANEWRIGHT_HOME"] = str(Path(name, "home"))
        rig, change = Rig(Workbench(Path(name))), "threads=2"
        file = rig.lane()
        if options.llama_server:
            knobs, change = {"max_context": 512, "max_sequences": CLIENTS, "threads": 1}, "max_batch_tokens=256"
            lane = {"name": "chat", "engine": "llama.cpp", "model": SMALL_MODEL, "knobs": knobs}
            file.write_text(json.dumps(lane | {"build": {"executable": str(options.llama_server)}}))
        run, started = rig.run(change), time.monotonic()
        try:
            rig.serve(file, "--record")
            # `load` raises at its end if any stream was refused or did not end with [DONE].
            with rig.load(*["chat"] * CLIENTS, max_tokens=TOKENS, temperature=0) as streams:
                for number in range(1, options.changes + 1):
                    result = rig.json(*(("promote", run) if number % 2 else ("rollback", "chat")))
                    assert (result["outcome"], result["requests_cut"]) == ("done", 0), result
                    wanted = number * options.streams / options.changes
                    wait_until(lambda: len(streams) >= wanted and streams[-1][1] == result["revision"], 600)  # noqa: B023
                    print(f"change {number}: {len(streams):,} streams", flush=True)
        finally:
            rig.close()
        revisions = Counter(revision for _, revision, _ in streams)
        seconds = time.monotonic() - started
        print(f"{len(streams):,} streams from {len(revisions)} revisions in {seconds:.0f} s, and none was dropped")


if __name__ == "__main__":
    main()
