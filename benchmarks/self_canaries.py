"""Canary a lane against itself on a real engine: verdicts, Lanewright's own cost, and the machine's noise.

    python benchmarks/self_canaries.py examples/llamacpp.yaml --runs 10

The peer of each run's wall time is the time that its own engines spent booting and answering.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time

import numpy as np
import psutil

from lanewright.stats.timing import SLOWDOWN

COMMAND = [sys.executable, "-m", "lanewright"]


def timed_canary(lane):
    """The run, its wall time from outside, and the peak memory of Lanewright and of Lanewright with its keepers."""
    started, own, with_keepers = time.monotonic(), 0, 0
    with tempfile.TemporaryFile() as output:
        process = psutil.Popen(
            [*COMMAND, "canary", lane, "--quick", "--fresh", "--json"], stdout=output, stderr=subprocess.DEVNULL
        )
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                resident = process.memory_info().rss
                own = max(own, resident)
                with_keepers = max(with_keepers, resident + sum(kid.memory_info().rss for kid in process.children()))
            with contextlib.suppress(psutil.TimeoutExpired):
                process.wait(1)
        output.seek(0)
        run = json.load(output)
    if run.get("error"):
        sys.exit(f"the canary could not run: {run['error']}")
    return run, time.monotonic() - started, own / 1e6, with_keepers / 1e6


def log_turn_times(run):
    shown = subprocess.run([*COMMAND, "runs", run["id"], "--samples", "--json"], capture_output=True, check=True)
    turns = [sample for sample in json.loads(shown.stdout)["samples"] if sample["probe"] == "typical_turn"]
    turns = [turn for turn in turns if "seconds" in turn["reading"]]  # later trials may time only the prefill
    # Once the turn is decided, further trials time only the prefill.
    sides = [
        {turn["trial"]: turn["reading"].get("seconds") for turn in turns if turn["side"] == side}
        for side in ("baseline", "candidate")
    ]
    paired = [trial for trial in sorted(sides[0]) if all(side.get(trial) for side in sides)]
    if not paired:
        sys.exit(f"run {run['id']} ended ({run['verdict']}) before any turn was timed")
    return [np.log([side[trial] for trial in paired]) for side in sides]


def spread(values):
    """A standard deviation that outliers do not inflate."""
    return 1.4826 * np.median(np.abs(values - np.median(values)))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("lane")
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--home", help="keep the runs in this folder")
    options = parser.parse_args()
    differences, levels, offsets, offset_errors = [], [], [], []
    print("verdict       pairs   wall s  engines s  wall/engines  own MB  with keepers")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["LANEWRIGHT_HOME"] = options.home or scratch
        for _ in range(options.runs):
            run, wall, own, with_keepers = timed_canary(options.lane)
            baseline, candidate = log_turn_times(run)
            differences += list(candidate - baseline)
            levels += list((candidate + baseline) / 2 - np.mean([baseline, candidate]))
            # The first look only: a run stops when its pairs happen to favour the candidate.
            first = (candidate - baseline)[: SLOWDOWN.trials[0]]
            offsets.append(first.mean())
            offset_errors.append(first.var(ddof=1) / len(first))
            engines = run["timing"]["engine_seconds"]
            print(
                f"{run['verdict']:13} {len(baseline):5} {wall:8.1f} {engines:10.1f} {wall / engines:13.3f}"
                f" {own:7.0f} {with_keepers:13.0f}",
                flush=True,
            )
    differences = np.array(differences)
    print(f"\nlog ratio of {len(differences)} paired turns:", end=" ")
    print(f"robust spread {spread(differences):.3f}, deviation {differences.std():.3f},", end=" ")
    print(f"largest {np.abs(differences).max():.3f}")
    print(f"drift that both sides share: deviation {np.sqrt(max(0, np.var(levels) - differences.var() / 4)):.3f}")
    beyond_noise = np.sqrt(max(0, np.mean(np.square(offsets)) - np.mean(offset_errors)))
    print(f"difference between two boots, beyond what that noise explains: deviation {beyond_noise:.3f}")


if __name__ == "__main__":
    main()
