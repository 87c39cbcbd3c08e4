"""What recording and probation cost the gateway: its rate beside one with both off, and its memory over time.

The server behind it answers at once, and is no engine. Every request is different. The watching gateway records, and
has a revision on probation. It needs wrk on the PATH.

    python -m benchmarks.gateway_watching [--seconds N] [--rounds N]
"""

import argparse
import json
import os
import re
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from random import Random
from statistics import median
from urllib.request import Request, urlopen

import psutil

from benchmarks.gateway import BODY, CONNECTIONS, HEADERS, gateway, wrk
from lanewright.config.load import load_lane
from lanewright.production import control
from lanewright.production.recording import traffic
from lanewright.progress import Progress
from lanewright.servers.launch.prepare import prepare_launch
from lanewright.servers.side import describe_side
from lanewright.store.runs import open_store

MEMORY_REQUESTS, MEMORY_READINGS = 100_000, 5
AGENT_PROMPT = " ".join(Random(0).choices("the tide boat quay rope crate north harbour".split(), k=4000))
BODIES = {
    "one line": BODY,
    "streamed": BODY | {"stream": True},
    "22 KB": BODY | {"messages": [{"role": "system", "content": AGENT_PROMPT}, *BODY["messages"]]},
}


def script(file, body):
    start, end = json.dumps(body).split("kind of boat")
    headers = "".join(f'wrk.headers["{key}"] = "{value}"\n' for key, value in HEADERS.items())
    request = f"return wrk.format('POST', nil, nil, '{start}' .. os.time() .. ' ' .. n .. '{end}')"
    file.write_text(f"{headers}n = 0\nrequest = function() n = n + 1; {request} end\n")
    return file


def put_on_probation(home):
    os.environ["LANEWRIGHT_HOME"] = str(home)
    lanes = load_lane(home / "lane.yaml"), load_lane(home / "lane.yaml", ["env.NOTE=2"])
    sides = [describe_side(prepare_launch(lane, Progress())) for lane in lanes]
    with (
        open_store(home) as store,
        store.recording("fast", {"verdict": "pass", "baseline": sides[0], "candidate": sides[1]}) as run,
    ):
        pass  # the test server would pass no canary
    result = control.order({"command": "promote", "lane": "fast", "run": run.id, "reason": "a benchmark"}, Progress())
    assert result["outcome"] == "done", result


def memory(pid):
    """Resident megabytes of the gateway, and of the process that writes the recording."""
    process = psutil.Process(pid)
    [writer] = [each for each in process.children() if "recording.writer" in " ".join(each.cmdline())]
    return f"{process.memory_info().rss / 1e6:.0f} + {writer.memory_info().rss / 1e6:.0f}"


def unrecorded(port):
    with urlopen(Request(f"http://127.0.0.1:{port}/metrics", headers=HEADERS)) as page:
        return float(re.findall(r"(?m)^lanewright_unrecorded_requests_total (.*)", page.read().decode())[0])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=int, default=3)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        folder = Path(name)
        plain, *_ = stack.enter_context(gateway(folder, probation="off"))
        watching, pid, _ = stack.enter_context(gateway(folder, 0, "--record"))
        scripts = {kind: script(folder / f"{at}.lua", body) for at, (kind, body) in enumerate(BODIES.items())}
        for each in scripts.values():
            wrk(each, watching, CONNECTIONS, 1)
        put_on_probation(folder / str(watching))

        print("| request | both off, requests/s | both on | share |\n| --- | --- | --- | --- |")
        for kind, each in scripts.items():
            rates = {plain: [], watching: []}
            for port in (plain, watching) * options.rounds:
                rates[port].append(wrk(each, port, CONNECTIONS, options.seconds)[1])
                time.sleep(1)  # for what was still to be written
            off, on = map(median, rates.values())
            print(f"| {kind} | {off:,.0f} | {on:,.0f} | {on / off:.0%} |", flush=True)

        sent, readings = 0, [memory(pid)]
        while sent < MEMORY_REQUESTS:
            sent += wrk(scripts["streamed"], watching, CONNECTIONS, 1)[1]
            if sent >= len(readings) * MEMORY_REQUESTS / MEMORY_READINGS:
                readings.append(memory(pid))
        print(f"resident MB, gateway + writer, over {sent:,.0f} more requests: {', '.join(readings)}")
        print(f"probation: {control.live()['lanes']['fast']['probation']['summary']}")
        print(f"recorded: {traffic.totals()['fast']['requests']:,} requests")
        print(f"not recorded: {unrecorded(watching):,.0f}")


if __name__ == "__main__":
    main()
