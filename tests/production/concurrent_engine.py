"""A stand-in for an engine in production, which answers many requests at once. A word is a token.

It is for faults and timing that a real engine cannot give on demand. FAULT, or the file named by FAULT_FILE, says what
goes wrong. A reply's words name the engine's --threads, so a client can tell which revision answered. A prompt that
starts with `hold NAME` is not finished until the file NAME exists. An adapter changes the output unless its name
starts with `zero`, and `replies.json` may give a reply for each adapter's initial and each prompt.

Other first words of a prompt: `fatal` ends the process. `doomed` ends only its core, as in vLLM, after which all is
answered with an error. `prefill NAME` and `offload NAME` keep every other completion waiting until the file NAME
exists, the first with a busy CPU and the second with an idle one.
"""

import argparse
import json
import os
import signal
import socketserver
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler
from pathlib import Path

parser = argparse.ArgumentParser()
for flag in ("--model", "--host", "--api-key", "--device", "--lora-scaled", "--cache-ram", "--sleep-idle-seconds"):
    parser.add_argument(flag)
parser.add_argument("--alias", "--served-model-name")
for flag, default in (("--port", 0), ("--ctx-size", 2048), ("--parallel", 1), ("--threads", 1), ("--max-num-seqs", 1)):
    parser.add_argument(flag, type=int, default=default)
for flag in ("--cache-prompt", "--enable-prefix-caching", "--enable-sleep-mode", "--enable-lora"):
    parser.add_argument(flag, action=argparse.BooleanOptionalAction)
parser.add_argument("--lora-modules", nargs="*", default=[])
parser.add_argument("--help=all", action="help")
parser.set_defaults(api_key=os.environ.get("LLAMA_API_KEY") or os.environ.get("VLLM_API_KEY"))
options, _ = parser.parse_known_args()
state = {"prompt": None, "asleep": False, "weights": True, "dead": False}
core = threading.Lock()
scaled = [entry.rpartition(":")[0] for entry in options.lora_scaled.split(",")] if options.lora_scaled else []
modules = dict(module.split("=") for module in options.lora_modules)


def fault(name):
    """`name` applies to every engine, and `name@N` to the one with N threads."""
    file = Path(os.environ.get("FAULT_FILE", "faults"))
    faults = [*os.environ.get("FAULT", "").split(), *(file.read_text().split() if file.exists() else [])]
    return name in faults or f"{name}@{options.threads}" in faults


def event(text):
    with Path("events").open("a") as file:
        file.write(f"{options.alias} {options.threads} {text}\n")


def others_up():
    lines = Path("events").read_text().splitlines() if Path("events").exists() else []
    return sum(line.endswith(" up") for line in lines) > sum(line.endswith(" down") for line in lines)


def adapter_of(body):
    picked = [Path(scaled[each["id"]]).stem for each in body.get("lora", ()) if each["scale"]]
    picked += [body["model"]] if body.get("model") in modules else []
    return next((name for name in picked if not name.startswith("zero")), None)


def models(_):
    adapters = [{"id": name, "root": path, "parent": options.alias} for name, path in modules.items()]
    return {"data": [*({"id": name} for name in (options.alias, *os.environ.get("ADAPTERS", "").split())), *adapters]}


def compute(prompt):
    with core:
        if prompt.startswith(("prefill ", "offload ")):
            event("computing")
            while not Path(prompt.split()[1]).exists():
                sum(range(10_000)) if prompt.startswith("prefill ") else time.sleep(0.1)


def complete(body):
    prompt = body.get("prompt") or body["messages"][-1]["content"]
    compute(prompt)
    if prompt.startswith("fatal "):
        print(f"error: cannot parse {prompt}", flush=True)
        os._exit(1)
    cached = len(prompt.split()) if prompt == state["prompt"] and not fault("cold") else 0
    state["prompt"] = prompt
    word = "" if fault("mute") else f" t{options.threads}" if state["weights"] else " noise"
    usage = {"prompt_tokens": len(prompt.split()), "completion_tokens": 2}
    adapter = adapter_of(body)
    replies = json.loads(Path("replies.json").read_text()) if Path("replies.json").exists() else {}
    word = replies.get(adapter[0] if adapter else "", {}).get(prompt, f" {adapter}" if adapter else word)
    top = [{"token": "yes", "logprob": -2 if adapter else -0.1 if fault("bleeds") and (scaled or modules) else -0.5}]
    top = [{"token": "no", "logprob": -0.5}, {"token": "yes", "logprob": -9}] if fault("raves") else top
    logprobs = {"content": [{"logprob": -0.5, "top_logprobs": top}]}
    choice = {"text": word, "message": {"content": word}, "logprobs": logprobs}
    return {"choices": [choice], "usage": usage | {"prompt_tokens_details": {"cached_tokens": cached}}}


def sleep(level):
    state.update(asleep=True, weights=level == 1 and not fault("forgets"))
    print("Sleep mode is not supported on CPU" if fault("insomnia") else "Sleep mode freed 7.5 GiB memory", flush=True)
    return {}


ROUTES = {
    "/health": lambda _: {},
    "/v1/models": models,
    "/lora-adapters": lambda _: [{"path": path, "scale": 0} for path in scaled],
    "/props": lambda _: {"default_generation_settings": {"n_ctx": options.ctx_size // options.parallel}},
    "/tokenize": lambda body: {"tokens": [1 for _ in (body.get("content") or body["prompt"]).split()]},
    "/v1/completions": complete,
    "/v1/chat/completions": complete,
    "/sleep?level=1": lambda _: sleep(1),
    "/sleep?level=2": lambda _: sleep(2),
    "/wake_up": lambda _: state.update(asleep=False),
    "/wake_up?tags=weights": lambda _: {},
    "/wake_up?tags=kv_cache": lambda _: state.update(asleep=False),
    "/collective_rpc": lambda body: state.update(weights=body["method"] == "reload_weights"),
    "/reset_prefix_cache": lambda _: {},
}
if fault("embeds"):
    ROUTES["/v1/embeddings"] = lambda body: {
        "data": [{"index": index, "embedding": [0.5, len(text)]} for index, text in enumerate(body["input"])]
    }
if os.environ.get("VLLM_ALLOW_RUNTIME_LORA_UPDATING") and not fault("no-lora-routes"):
    ROUTES["/v1/load_lora_adapter"] = lambda body: modules.update({body["lora_name"]: body["lora_path"]})
    ROUTES["/v1/unload_lora_adapter"] = lambda body: fault("clings") or modules.pop(body["lora_name"], None)


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        status = 200 if self.path in ROUTES else 404
        state["dead"] |= str(body.get("prompt")).startswith("doomed ")
        if self.path == "/health" and fault("few-threads"):
            compute("")
        if options.api_key and self.headers.get("Authorization") != f"Bearer {options.api_key}":
            status = 401
        elif state["dead"]:
            status = 503 if self.path == "/health" else 500
        elif "completions" in self.path and (state["asleep"] or fault("embeds")):
            status = 501
        elif self.path == "/health" and fault("sick"):
            status = 503
        elif self.path.startswith(("/sleep", "/wake_up", "/collective_rpc")):
            event(self.path)
        text = json.dumps(ROUTES[self.path](body) if status == 200 else {})
        self.send_response(status)
        self.send_header("Content-Type", "text/event-stream" if body.get("stream") else "application/json")
        self.end_headers()
        if not body.get("stream"):
            self.wfile.write(text.encode())
            return
        self.wfile.write(f"data: {text}\n\n".encode())
        time.sleep(0.01)
        while body["prompt"].startswith("hold ") and not Path(body["prompt"].split()[1]).exists():
            time.sleep(0.01)
        self.wfile.write(f"data: {text}\n\ndata: [DONE]\n\n".encode())

    do_GET = do_POST = answer

    def log_message(self, *_):
        pass


class Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 256


def leave(*_):
    event("down")
    os._exit(0)


print(f"started with {sys.argv[1:]}", flush=True)
if fault("crashes") or (fault("needs-room") and others_up()):
    print("cudaMalloc failed: out of memory" if fault("needs-room") else "error: the tensor table is inconsistent")
    sys.exit(1)
signal.signal(signal.SIGTERM, leave)
if fault("forks"):
    os.system("sleep 300 & echo $! >> workers")
event("up")
if fault("hangs"):
    signal.pause()
while fault("dawdles"):
    time.sleep(0.01)
print(f"system_info: n_threads = {1 if fault('one-thread') else options.threads}", flush=True)
print(f"initializing slots, n_slots = {options.parallel}", flush=True)
Server(("127.0.0.1", options.port), Handler).serve_forever()
