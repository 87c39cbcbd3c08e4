"""What the gateway costs, beside nginx and LiteLLM, in front of one server that answers at once.

The gateway is a real `lanewright serve` with its API key and metrics, and the test server stands in for its engine. The
others are pointed at that same process. It needs wrk and nginx on the PATH, and LiteLLM in an environment of its own.

    python benchmarks/gateway.py PATH_TO_LITELLM [--seconds N] [--rounds N]

wrk sends a small chat request over 1 connection for the latency, and over 64 for the rate. Each proxy has one worker,
and each figure is the median of rounds taken in turn. After a slow reply or a pause the gateway opens a new connection
to the engine, and that cost is not included.
"""

from __future__ import annotations

import argparse
import asyncio
import json
import os
import re
import resource
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median

import aiohttp
import psutil

from lanewright.servers.processes.ports import free_port

KEY = "sk-benchmark-key-0123456789"
HEADERS = {"Authorization": f"Bearer {KEY}", "Content-Type": "application/json"}
BODY = {"model": "fast", "messages": [{"role": "user", "content": "Name one kind of boat."}], "max_tokens": 16}
CONNECTIONS, STREAMS = 64, 1000
FAST_SERVER = Path(__file__).with_name("fast_server.py")

NGINX = """daemon off; worker_processes 1; pid nginx.pid; events {{ worker_connections 4096; }}
http {{
  access_log off;
  client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp; uwsgi_temp_path temp; scgi_temp_path temp;
  keepalive_requests 1000000;
  upstream engine {{ server 127.0.0.1:{engine}; keepalive 128; keepalive_requests 1000000; }}
  server {{
    listen 127.0.0.1:{port};
    location / {{ proxy_pass http://engine; proxy_http_version 1.1; proxy_set_header Connection ""; }}
  }}
}}"""


@contextmanager
def running(command: list[str], folder: Path, port: int, **env: str) -> Iterator[subprocess.Popen[bytes]]:
    with (folder / f"{port}.log").open("w+") as log:
        process = subprocess.Popen(command, cwd=folder, env=os.environ | env, stdout=log, stderr=log)
        try:
            request = urllib.request.Request(url(port), json.dumps(BODY | {"max_tokens": 1}).encode(), HEADERS)
            while True:
                if process.poll() is not None:
                    sys.exit(f"{command[0]} ended:\n{Path(log.name).read_text()}")
                try:
                    urllib.request.urlopen(request).close()
                    break
                except OSError:
                    time.sleep(0.2)
            yield process
        finally:
            process.terminate()
            process.wait()


def url(port: int) -> str:
    return f"http://127.0.0.1:{port}/v1/chat/completions"


@contextmanager
def gateway(folder: Path, pause: float = 0, *options: str, **serve: str) -> Iterator[tuple[int, int, int]]:
    """Its port and process id, and the test server's port. Its home is the folder named as its port."""
    port = free_port()
    home = folder / str(port)
    home.mkdir()
    server = f"{sys.executable} {FAST_SERVER} $0 {pause}"  # it takes no flags
    start = f"sh -c 'case \"$*\" in *--help*) ;; *) exec {server};; esac' {{port}} {{args}}"
    lane = {"name": "fast", "engine": "llama.cpp", "model": "./none", "twin": {"device": "cpu"}, "serve": serve}
    (home / "lane.yaml").write_text(json.dumps(lane | {"build": {"launcher": {"start": start, "stop": "true"}}}))
    command, env = [sys.executable, "-m", "lanewright"], {"LANEWRIGHT_HOME": str(home), "LANEWRIGHT_API_KEY": KEY}
    with running([*command, "serve", "lane.yaml", "--port", str(port), *options], home, port, **env) as process:
        status = json.loads(subprocess.check_output([*command, "status", "--json"], env=os.environ | env))
        yield port, process.pid, status["lanes"][0]["process"]["port"]


def wrk(script: Path, port: int, connections: int, seconds: int) -> tuple[float, float]:
    """The median latency in milliseconds, and the requests per second."""
    command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}", "--timeout=30", "--latency", "-s", script, url(port)]
    text = subprocess.check_output(command, text=True)
    if "Non-2xx" in text or "Socket errors" in text:
        sys.exit(f"requests to port {port} failed:\n{text}")
    number, unit = re.findall(r"50%\s+([\d.]+)(\w+)", text)[0]
    return float(number) * {"us": 0.001, "ms": 1, "s": 1000}[unit], float(re.findall(r"sec:\s+([\d.]+)", text)[0])


async def hold_streams(port: int, pid: int) -> tuple[float, float]:
    """The process's resident megabytes before, and at their peak while all the streams are open and flowing."""
    process = psutil.Process(pid)
    before, body = process.memory_info().rss, BODY | {"stream": True, "max_tokens": 200}
    async with aiohttp.ClientSession(headers=HEADERS, connector=aiohttp.TCPConnector(limit=0)) as http:
        streams = await asyncio.gather(*(http.post(url(port), json=body) for _ in range(STREAMS)))
        peak = 0
        for _ in range(20):
            events = await asyncio.gather(*(stream.content.readuntil(b"\n\n") for stream in streams))
            assert all(b" word" in event for event in events)
            peak = max(peak, process.memory_info().rss)
        assert len(process.net_connections()) >= 2 * STREAMS
        for stream in streams:
            stream.close()
    return before / 1e6, peak / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("litellm")
    parser.add_argument("--seconds", type=int, default=3)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (4096, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))

    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        folder, script = Path(name), Path(name, "post.lua")
        headers = "".join(f'wrk.headers["{key}"] = "{value}"\n' for key, value in HEADERS.items())
        script.write_text(f"wrk.method = 'POST'\nwrk.body = '{json.dumps(BODY)}'\n{headers}")
        ours, _, engine = stack.enter_context(gateway(folder))
        ports = {"direct": engine, "nginx": free_port(), "LiteLLM": free_port(), "Lanewright": ours}
        (folder / "nginx.conf").write_text(NGINX.format(engine=engine, port=ports["nginx"]))
        stack.enter_context(running(["nginx", "-p", name, "-c", "nginx.conf", "-e", "stderr"], folder, ports["nginx"]))
        target = {"model": "openai/fast", "api_base": f"http://127.0.0.1:{engine}/v1", "api_key": "none"}
        config = {"model_list": [{"model_name": "fast", "litellm_params": target}]}
        (folder / "litellm.yaml").write_text(json.dumps(config | {"general_settings": {"master_key": KEY}}))
        litellm = [options.litellm, "--config", "litellm.yaml", "--host", "127.0.0.1", "--port", str(ports["LiteLLM"])]
        offline = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_LOG": "ERROR"}
        stack.enter_context(running(litellm, folder, ports["LiteLLM"], **offline))

        latencies, rates = {name: [] for name in ports}, {name: [] for name in ports}
        for port in ports.values():
            wrk(script, port, 4, 1)
        for number in range(options.rounds):  # in turn, so that a noisy minute falls on all of them
            print(f"round {number + 1} of {options.rounds}", file=sys.stderr)
            for proxy, port in ports.items():
                latencies[proxy].append(wrk(script, port, 1, options.seconds)[0])
                rates[proxy].append(wrk(script, port, CONNECTIONS, options.seconds)[1])
                time.sleep(1)  # for what was still in flight
        idle, holding = asyncio.run(hold_streams(*stack.enter_context(gateway(folder, 0.25))[:2]))

    added = {proxy: median(values) - median(latencies["direct"]) for proxy, values in latencies.items()}
    rate = {proxy: median(values) for proxy, values in rates.items()}
    print("| | median latency | added | requests/s (range) |\n| --- | --- | --- | --- |")
    for proxy in ports:
        spread = f"{rate[proxy]:,.0f} ({min(rates[proxy]):,.0f} to {max(rates[proxy]):,.0f})"
        print(f"| {proxy} | {median(latencies[proxy]):.3f} ms | {added[proxy]:.3f} ms | {spread} |")
    print(f"added latency: 1/{added['LiteLLM'] / added['Lanewright']:.0f} of LiteLLM's")
    for peer in ("LiteLLM", "nginx"):
        print(f"requests/s: {rate['Lanewright'] / rate[peer]:.2f} times {peer}'s")
    print(f"{STREAMS:,} open streams: {holding:.0f} MB resident, {idle:.0f} MB before")


if __name__ == "__main__":
    main()
