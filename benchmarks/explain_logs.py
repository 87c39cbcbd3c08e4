"""`explain` on a very long log, beside grep; and on reported failures, each set inside a sound log.

    python benchmarks/explain_logs.py [--megabytes 1000] [--cases FAILURES.jsonl]

A case is a JSON line with `id`, `engine`, `setting`, `log_lines` and `log_conclusive`.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

FIXTURES = Path(__file__).parents[1] / "tests" / "fixtures"
SOUND = {"llama.cpp": FIXTURES / "llamacpp-9222-draft.log", "vllm": FIXTURES / "vllm-0.32-plain.log"}
EXPLAIN = [sys.executable, "-m", "lanewright", "explain", "--json"]


def measured(command):
    """Its output, peak megabytes and seconds."""
    started = time.monotonic()
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    output = process.stdout.read()
    return output, os.wait4(process.pid, 0)[2].ru_maxrss / 1000, time.monotonic() - started


def long_logs(path, megabytes):
    boot, marker, serving = SOUND["llama.cpp"].read_text().partition("all slots are idle\n")
    print("    MB  explain s  peak MB  grep s  root cause found")
    for size in (megabytes // 100, megabytes):
        with path.open("w") as log:
            log.write(boot + marker)
            while log.tell() < size * 1_000_000:
                log.write(serving.replace("task ", f"task {log.tell()}"))
            log.write("CUDA error: out of memory\n")
        output, peak, seconds = measured([*EXPLAIN, path])
        found = "out of memory" in json.loads(output)["findings"][0]["cause"]
        peer = measured(["grep", "-ciE", "error|warn|fail", path])[2]
        print(f"{size:6} {seconds:10.1f} {peak:8.0f} {peer:7.1f}  {found}")


def reported_cases(path, cases):
    for case in map(json.loads, cases.read_text().splitlines()):
        if case["engine"] not in SOUND:
            continue
        lines = SOUND[case["engine"]].read_text().split("\n")
        path.write_text("\n".join([*lines[:30], *case["log_lines"], *lines[30:]]))
        lane = {"name": "case", "engine": case["engine"], "model": "a/b"}
        lane["env"] = dict(re.findall(r"\b([A-Z_]+)=(\w+)", case["setting"]))
        path.with_suffix(".yaml").write_text(json.dumps(lane))
        findings = json.loads(measured([*EXPLAIN, path, "--lane", path.with_suffix(".yaml")])[0])["findings"]
        hit = next((each for each in findings if each["line"] in case["log_lines"]), None)
        outcome = f"{hit['severity']}: {hit['cause']}" if hit else "not found"
        print(f"{'conclusive' if case['log_conclusive'] else '':10}  {case['id']:36} {outcome}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--megabytes", type=int, default=1000)
    parser.add_argument("--cases", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.cases:
            reported_cases(Path(folder) / "engine.log", options.cases)
        else:
            long_logs(Path(folder) / "engine.log", options.megabytes)


if __name__ == "__main__":
    main()
