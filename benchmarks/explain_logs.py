"""`explain` on a very long log, beside grep; and on reported failures.

    python benchmarks/explain_logs.py [--megabytes 1000] [--cases CASES.jsonl]

A case is a JSON line with `id` and `engine`, and either a whole `log` and its `cause`, or the `setting`, `log_lines`
and `log_conclusive` of a failure, which is set inside a sound log. What `explain` says is printed, for you to judge.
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
SOUND = {
    "llama.cpp": FIXTURES / "llamacpp-9222-draft.log",
    "vllm": FIXTURES / "vllm-0.32-plain.log",
    "ollama": FIXTURES / "ollama-0.24-tuned.log",
    "sglang": FIXTURES / "sglang-1.0-plain.log",
}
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


def whole_log(path, case):
    path.write_text(case["log"])
    found = json.loads(measured([*EXPLAIN, path])[0])
    print(f"{case['id']} ({case['engine']}): {case['cause']}\n  {found.get('verdict')}, read as {found.get('engine')}")
    for finding in found.get("findings", [])[:1]:
        print(*(f"  {field:6}  {finding[field]:.300}" for field in ("cause", "line", "remedy")), sep="\n")


def inside_a_sound_log(path, case):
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
            for case in map(json.loads, options.cases.read_text().splitlines()):
                (whole_log if "log" in case else inside_a_sound_log)(Path(folder) / "engine.log", case)
        else:
            long_logs(Path(folder) / "engine.log", options.megabytes)


if __name__ == "__main__":
    main()
