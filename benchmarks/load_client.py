"""`lanewright bench load` beside guidellm: request rate on a server that answers at once, and latency on a real engine.

    python -m benchmarks.load_client PATH/TO/guidellm [--only rate|latency]

Install guidellm in an environment of its own. Each tool runs as its own command, and reports its own figures.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from lanewright.servers.processes.ports import free_port
from tests.support.workbench import SMALL_MODEL, Workbench, is_listening, wait_until

OUTPUT_TOKENS, RATE_REQUESTS, LATENCY_REQUESTS, ROUNDS = 16, 2000, 12, 4
# No model stops in the middle of this, so both tools get replies of the full length.
PROMPT = "".join(f"Crate {number} is on the north quay.\n" for number in range(11, 16)) + "Crate"
SALT = "[123456] "  # Lanewright puts one like it before each of a workload's prompts


def ours(bench, url, users, requests):
    (bench.folder / "ours.jsonl").write_text(json.dumps({"prompt": PROMPT, "max_tokens": OUTPUT_TOKENS}))
    sizes = ["--concurrency", str(users), "--requests", str(requests), "--rate", "none", "--prefix-tokens", "0"]
    [level] = bench.json("bench", "load", url, "--workload", "ours.jsonl", *sizes)["figures"]["load"]["levels"]
    assert not level["errors"], level
    times = (level[name]["p50"] for name in ("latency_seconds", "first_token_seconds", "per_token_seconds"))
    return level["requests_per_second"], *(1000 * each for each in times)


def theirs(bench, guidellm, url, users, requests):
    row = json.dumps({"prompt": SALT + PROMPT, "output_tokens_count": OUTPUT_TOKENS})
    (bench.folder / "theirs.jsonl").write_text(f"{row}\n" * requests)
    backend = {"kind": "openai_http", "target": url, "request_format": "/v1/completions"}
    options = {
        "backend": json.dumps(backend | {"extras": {"body": {"temperature": 0}}}),
        "profile": f"kind=concurrent,streams={users}",
        "constraint": f"kind=max_requests,count={requests}",
        "tokenizer": f"kind=huggingface_auto,model={SMALL_MODEL}",
        "data": "kind=json_file,path=theirs.jsonl",
        "output": "kind=json,path=theirs.json",
    }
    words = [word for name, value in options.items() for word in (f"--{name}", value)]
    subprocess.run([guidellm, "run", *words, "--disable-console"], cwd=bench.folder, check=True, capture_output=True)
    metrics = json.loads((bench.folder / "theirs.json").read_text())["benchmarks"][0]["metrics"]
    assert not metrics["request_totals"]["errored"]
    names = ("request_latency", "time_to_first_token_ms", "inter_token_latency_ms")
    latency, first, later = (metrics[name]["successful"]["median"] for name in names)
    return metrics["requests_per_second"]["successful"]["mean"], 1000 * latency, first, later


def rate(bench, guidellm):
    port = free_port()
    server = subprocess.Popen([sys.executable, Path(__file__).with_name("fast_server.py"), str(port)])
    try:
        wait_until(lambda: is_listening(port))
        print("streamed requests a second, on a server that is no engine\nat once  lanewright  guidellm")
        best = [0, 0]
        for users in (4, 16, 64):
            url = f"http://127.0.0.1:{port}"
            rates = ours(bench, url, users, RATE_REQUESTS)[0], theirs(bench, guidellm, url, users, RATE_REQUESTS)[0]
            best = list(map(max, best, rates))
            print(f"{users:7} {rates[0]:11.0f} {rates[1]:9.0f}", flush=True)
        print(f"best against best: {best[0] / best[1]:.1f} times")
    finally:
        server.terminate()
        server.wait()


def latency(bench, guidellm):
    # One thread leaves the client a core of its own, and with no cache every request is the same work.
    knobs = {"max_context": 512, "max_sequences": 1, "threads": 1, "prefix_caching": False, "kv_cache_dtype": "q8_0"}
    with bench.serving(bench.lane(engine="llama.cpp", model=SMALL_MODEL, knobs=knobs)) as url:
        rounds = ([], [])
        tools = (
            lambda: ours(bench, url, 1, LATENCY_REQUESTS),
            lambda: theirs(bench, guidellm, url, 1, LATENCY_REQUESTS),
        )
        for tool in (0, 1, 1, 0) * (ROUNDS // 2):
            rounds[tool].append(tools[tool]()[1:])
    print("\none request at a time on llama.cpp, ms   lanewright  guidellm  difference  (each round's median)")
    for column, name in enumerate(("whole reply", "first token", "each later token")):
        sides = [[each[column] for each in side] for side in rounds]
        mine, peers = map(median, sides)
        detail = " / ".join(" ".join(f"{value:.0f}" for value in side) for side in sides)
        print(f"{name:40} {mine:10.1f} {peers:9.1f} {mine / peers - 1:+11.1%}  ({detail})")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("guidellm")
    parser.add_argument("--only", choices=("rate", "latency"))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for part in (rate, latency):
            if options.only in (None, part.__name__):
                part(Workbench(Path(folder)), options.guidellm)


if __name__ == "__main__":
    main()
