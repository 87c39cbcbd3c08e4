"""A stand-in for llama-server, for faults that a real engine cannot give on demand. A word is a token.

FAULT names what goes wrong. Every process appends its id to the file PIDS, and its comings and goings to EVENTS.
"""

import argparse
import json
import math
import os
import re
import signal
import subprocess
import sys
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import takewhile
from pathlib import Path

parser = argparse.ArgumentParser()
for flag in ("--model", "--host", "--alias", "--api-key", "--device"):
    parser.add_argument(flag)
for flag, default in (("--port", 0), ("--ctx-size", 2048), ("--parallel", 1), ("--threads", 2)):
    parser.add_argument(flag, type=int, default=default)
parser.add_argument("--cache-prompt", action=argparse.BooleanOptionalAction, default=True)
parser.add_argument("--metrics", action="store_true")
options, _ = parser.parse_known_args()
faults = os.environ.get("FAULT", "").split(",")
cached_words = []
completions = 0


def say(text):
    print(text, flush=True)


def append(variable, text):
    if variable in os.environ:
        with Path(os.environ[variable]).open("a") as file:
            file.write(f"{text}\n")


def complete(body):
    global cached_words, completions
    completions += 1
    if "dies" in faults and completions > 30:
        say("0.00.001.001 E ggml_backend_alloc: failed to allocate a buffer of 9000 MiB")
        say("0.00.001.002 I cleaning up")
        os.abort()
    if "hangs" in faults and completions > 30:
        time.sleep(60)
    words, count = body["prompt"].split(), body["max_tokens"]
    shared = (
        sum(takewhile(bool, map(str.__eq__, words, cached_words)))
        if options.cache_prompt and "cold" not in faults
        else 0
    )
    cached_words = words
    asked = re.search(r"(\w+'s)$", body["prompt"])
    known = re.search(rf"{asked[1]} (\w+)", body["prompt"]) if asked and "forgets" not in faults else None
    if count == 64:
        time.sleep(300 if "stalls" in faults else 0.25 if "slow" in faults else 0.004)
    count = min(count, 3) if "terse" in faults else count
    chance = 0.3 if "drifts" in faults else 0.6
    top = [{"token": " yes", "logprob": math.log(chance)}, {"token": " no", "logprob": math.log(0.9 - chance)}]
    token = {"logprob": None if "nan" in faults else top[0]["logprob"], "top_logprobs": top}
    choice = {"text": "" if "empty" in faults else f" {known[1]}" if known else " yes" * count}
    if body["prompt"].endswith("Crate") and "empty" not in faults:
        choice["text"] = " 16 is on the north quay.\nCrate " + ("16 is" if "garbles" in faults else "17 is")
    usage = {"prompt_tokens": len(words), "completion_tokens": count}
    usage |= {} if "no-usage-details" in faults else {"prompt_tokens_details": {"cached_tokens": shared}}
    logprobs = {"content": [token]} if body.get("logprobs") and "no-logprobs" not in faults else None
    return {"choices": [choice | {"logprobs": logprobs}], "usage": usage}


def chat(_):
    message = {"content": None if "mute" in faults else "A skiff."}
    usage = {"prompt_tokens": 30 if "template" in faults else 20, "completion_tokens": 3}
    return {"choices": [{"message": message}], "usage": usage}


def forced(body):
    logprob = -2.5 if "worse" in faults else -2.0
    return {"completion_probabilities": [{"id": body["logit_bias"][0][0], "logprob": logprob}]}


ROUTES = {
    "/v1/models": lambda _: {"data": [{"id": options.alias}]},
    "/props": lambda _: {"default_generation_settings": {"n_ctx": options.ctx_size // options.parallel}},
    "/tokenize": lambda body: {"tokens": [len(word) for word in body["content"].split()]},
    "/v1/completions": complete,
    "/v1/chat/completions": chat,
    "/completion": forced,
}


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        allowed = not options.api_key or self.headers.get("Authorization") == f"Bearer {options.api_key}"
        status = 503 if "never-ready" in faults else 401 if not allowed else 200 if self.path in ROUTES else 404
        text = json.dumps(ROUTES[self.path](body) if status == 200 else {})
        self.send_response(status)
        self.end_headers()
        self.wfile.write((f"data: {text}\n\ndata: [DONE]\n\n" if body.get("stream") else text).encode())

    do_GET = do_POST = answer

    def log_message(self, *_):
        pass


def leave(*_):
    time.sleep(float(os.environ.get("LINGER", 0)))
    append("EVENTS", "engine down")
    os._exit(0)


def others_alive():
    events = Path(os.environ["EVENTS"]).read_text()
    return events.count("engine up") > events.count("engine down")


append("PIDS", os.getpid())
say(f"started with {sys.argv[1:]} and { ({k: v for k, v in os.environ.items() if k.startswith(('MY_', 'CUDA_'))}) }")
beside_another = {"needs-room", "squeezes"} & set(faults) and others_alive()
if "needs-room" in faults and beside_another:
    say("cudaMalloc failed: out of memory")
    sys.exit(1)
if "crashes" in faults:
    say("0.00.001.001 E load: the tensor table is inconsistent")
    say("0.00.001.002 I goodbye")
    sys.exit(1)
if "shifts" in faults:
    say("0.00.001.001 W slot update_slots: slot context shift")
if "forks" in faults:  # a worker in a session of its own, whose parent is gone
    subprocess.run('sleep 300 & echo $! >> "$PIDS"', shell=True, start_new_session=True)
signal.signal(signal.SIGTERM, leave)
append("EVENTS", "engine up")
say(f"system_info: n_threads = {1 if 'one-thread' in faults else options.threads}")
shrunk = "shrinks" in faults and Path(os.environ["EVENTS"]).read_text().count("engine up") > 2
if "spills" in faults or ("squeezes" in faults and beside_another):
    say("llama_params_fit_impl: filling dense layers back-to-front:")
    shrunk = True
say(f"load_tensors: {'CUDA0' if 'gpu' in faults else 'CPU'} model buffer size = {60 if shrunk else 100}.00 MiB")
say(f"initializing slots, n_slots = {options.parallel}")
HTTPServer(("127.0.0.1", options.port), Handler).serve_forever()
