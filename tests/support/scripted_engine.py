"""A stand-in for llama-server, for faults that a real engine cannot give on demand. A word is a token.

FAULT names what goes wrong, and DEPTH where the deep faults start. Every process appends its id to the file PIDS,
what it is asked to REQUESTS, and its comings and goings to EVENTS.
"""

import argparse
import json
import math
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, nullcontext, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import takewhile
from pathlib import Path

import scripted_tools
from scripted_model import RefusalError, chat_message, continuation
from scripted_pooling import serve_pooling
from scripted_sampler import is_sampled, sampled_chat

parser = argparse.ArgumentParser()
for flag in ("--model", "--host", "--alias", "--api-key", "--device"):
    parser.add_argument(flag)
for flag, default in (("--port", 0), ("--ctx-size", 2048), ("--parallel", 1), ("--threads", 2)):
    parser.add_argument(flag, type=int, default=default)
parser.add_argument("--cache-prompt", action=argparse.BooleanOptionalAction, default=True)
parser.add_argument("--metrics", action="store_true")
parser.set_defaults(api_key=os.environ.get("LLAMA_API_KEY"))
options, _ = parser.parse_known_args()
faults = set(os.environ.get("FAULT", "").split(","))
depth = int(os.environ.get("DEPTH", 1300))
# These are its settings, so it shows them as an engine would, and a change to one leaves a trace.
settings = {
    name: os.environ.get(name) for name in ("FAULT", "DEPTH", "TURN", "SIZE", "LINGER", "SAY", "NOTE", "MY_NOTE")
}
context = options.ctx_size // options.parallel
cached_words, first_batch, last_tokenized = [], [], []
completions = 0
asked_before = set()
slots = threading.Condition()
running, waiting = [], []


def say(text):
    print(text, flush=True)


def append(variable, text):
    if variable in os.environ:
        with Path(os.environ[variable]).open("a") as file:
            file.write(f"{text}\n")


@contextmanager
def slot(body):
    """Two requests run at once, and the others queue."""
    ticket = (body.get("priority", 0) if "priority" in faults else 0, time.monotonic_ns())
    with slots:
        if "sheds" in faults and body["max_tokens"] == 64 and (running or waiting):
            slots.notify_all()
            raise RefusalError(503, "too busy")
        waiting.append(ticket)
        slots.wait_for(lambda: len(running) < (1 if "serial" in faults else 2) and ticket == min(waiting))
        waiting.remove(ticket)
        running.append(ticket)
        slots.notify_all()
        if "sheds" in faults and body["max_tokens"] == 64:
            slots.wait(0.2)  # for a second request, if one is coming
    try:
        yield
    finally:
        with slots:
            running.remove(ticket)
            slots.notify_all()


def admitted(words):
    """The words that it reads, if the prompt's length does it no harm."""
    if len(words) >= context:
        if "overflow-dies" in faults:
            os.abort()
        if "overflow-cuts" not in faults:
            message = "no" if "overflow-vague" in faults else f"{len(words)} tokens exceed the context of {context}"
            say(f"0.00.001.001 E srv send_error: {message}")
            raise RefusalError(500 if "overflow-500" in faults else 400, message)
        return words[-context // 2 :]
    if len(words) > depth:
        if "dies-deep" in faults:
            say("CUDA error: out of memory")
            os.abort()
        if "hangs-deep" in faults:
            time.sleep(600)
        if "404-deep" in faults:
            raise RefusalError(404, "no deployment available")
        if "refuses-deep" in faults:
            raise RefusalError(400, f"the pool holds only {depth} tokens")
        if "nearly" in faults:
            say("0.00.001.001 W srv update_slots: failed to find free space in the KV cache, retrying")
    return words[-depth:] if "cuts" in faults else words


def usage_of(prompt, count):
    global cached_words, completions
    completions += 1
    if "dies" in faults and completions > 30:
        say("0.00.001.001 E ggml_backend_alloc: failed to allocate a buffer of 9000 MiB")
        say("0.00.001.002 I cleaning up")
        os.abort()
    if "hangs" in faults and completions > 30:
        time.sleep(60)
    if "picky" in faults and "forbidden" in prompt:
        raise RefusalError(400, f"cannot serve {prompt}")
    if "quotes" in faults and "near the mill" in prompt:
        raise RefusalError(500, f"cannot serve {prompt[prompt.index('near the mill') :]}")
    if "stray-bytes" in faults and count in (1, 2) and len(prompt.split()) > depth:
        raise RefusalError(500, "Failed to parse input at pos 0")
    words = admitted(prompt.split())
    shared = sum(takewhile(bool, map(str.__eq__, words, cached_words)))
    shared *= options.cache_prompt and "cold" not in faults
    cached_words = words
    append("REQUESTS", json.dumps({"prompt": prompt, "tokens": len(words), "cached": shared, "count": count}))
    usage = {"prompt_tokens": len(words), "completion_tokens": count}
    return usage | ({} if "no-usage-details" in faults else {"prompt_tokens_details": {"cached_tokens": shared}})


def logprobs_of(body, count):
    if "max-logprobs" in faults and int(body.get("top_logprobs") or body.get("logprobs") or 0) > 5:
        raise RefusalError(400, "logprobs may be at most 5")
    chance = 0.3 if "drifts" in faults or ("drifts-in-chat" in faults and "private" in str(body)) else 0.6
    chance = body.get("chance", chance)
    top = [{"token": " yes", "logprob": math.log(chance)}, {"token": " no", "logprob": math.log(0.9 - chance)}]
    shift = 20 if "logits" in faults else -100 if "negative-logits" in faults else 0
    top = [each | {"logprob": each["logprob"] + shift} for each in top]
    if "one-hot" in faults:
        top = [{"token": " yes", "logprob": 0.0}, {"token": " no", "logprob": -9999.0}]
    top += [{"token": " maybe", "logprob": None}] * ("nan-below" in faults)
    token = {"logprob": None if "nan" in faults else max(each["logprob"] for each in top[:2]), "top_logprobs": top}
    return {"content": [token] * count} if body.get("logprobs") and "no-logprobs" not in faults else None


def complete(body):
    prompt, count = body["prompt"], body["max_tokens"]
    usage = usage_of(prompt, min(count, 3) if "terse" in faults else count)
    if count == 64:
        time.sleep(300 if "stalls" in faults else 0.6 if "slow" in faults else float(os.environ.get("TURN", 0.004)))
    if "crosstalk" in faults and prompt.endswith("Crate"):
        time.sleep(0.3)  # for the others to arrive
    text = continuation(prompt, usage["completion_tokens"], faults, depth, crowded=len(running) > 1)
    if body.get("stop"):
        text = " 4, 5" if "ignores-stop" in faults else " 4"
    if "wavers" in faults and "Here is" in prompt and prompt not in asked_before:
        asked_before.add(prompt)
        text = " no"
    return {
        "choices": [{"text": text, "logprobs": logprobs_of(body, count), "finish_reason": "length"}],
        "usage": usage,
    }


def chat(body):
    if "chat-500" in faults:
        raise RefusalError(500, "oops")
    if is_sampled(body):
        return sampled_chat(body, faults)
    parts = [message.get("content") or "" for message in body["messages"]]
    parts = parts[-1:] if "drops-history" in faults else parts
    prompt = " ".join(part if isinstance(part, str) else "image" for part in parts)
    tools = "tool " * len(body.get("tools", ())) * ("drops-tools" not in faults)
    usage = usage_of("chat " * (26 if "template" in faults else 16) + tools + prompt, 3)
    time.sleep(0.25 if "slow-chat" in faults and body["max_tokens"] == 256 else 0)
    message, reason = chat_message(body, prompt, faults, depth)
    choice = {"delta" if body.get("stream") else "message": message, "logprobs": logprobs_of(body, 16)}
    return {"choices": [choice | {"finish_reason": reason}], "usage": usage}


def models(_):
    foreign = {"owned_by": "someone"} | ({} if "no-claim" in faults else {"context_length": context})
    own = {"owned_by": "llamacpp", "meta": {"size": int(os.environ.get("SIZE", 100)), "n_params": 0}}
    names = [options.alias, *["other"] * ("two-models" in faults)]
    return {"data": [{"id": name, **(foreign if "foreign" in faults else own)} for name in names]}


def forced(body):
    """Every text is as likely as any other, and the tokens that it expects are those of its replies."""
    if "stray-bytes" in faults and len(body["prompt"]) > depth:
        return {}
    admitted(body["prompt"])
    asked = {"logprobs": body["n_probs"]}
    if not body["cache_prompt"]:
        first_batch[:] = body["prompt"]
    if "touchy" in faults:  # where the first batch ends changes its mind, and so does drifting
        asked["chance"] = 0.3 if (len(first_batch) // 8 + ("drifts" in faults)) % 2 else 0.6
    if "wobbles" in faults and len(body["prompt"]) < 256:  # on half of the short passages
        asked["chance"] = 0.3 if len(first_batch) % 2 else 0.6
    is_private = any("private" in word for word in last_tokenized)
    if ("drifts-deep" in faults and len(body["prompt"]) > depth) or ("drifts-in-chat" in faults and is_private):
        asked["chance"] = 0.3
    [token] = (logprobs_of(asked, 1) or {"content": [{}]})["content"]
    listed = [each | {"id": -number} for number, each in enumerate(token.get("top_logprobs", ()))]
    logprob = -2.5 if "worse" in faults else -1.5 if "better" in faults else -2.0
    return {"completion_probabilities": [{"id": body["logit_bias"][0][0], "logprob": logprob, "top_logprobs": listed}]}


def tokenize(body):
    words = last_tokenized[:] = body["content"].split()
    return {"tokens": [{"id": len(word), "piece": word} if body.get("with_pieces") else len(word) for word in words]}


ROUTES = {
    "/v1/models": models,
    "/props": lambda _: {"default_generation_settings": {"n_ctx": context}, **settings},
    "/tokenize": tokenize,
    "/apply-template": lambda body: {"prompt": f"user: {body['messages'][0]['content']} assistant: "},
    "/v1/completions": complete,
    "/v1/chat/completions": chat,
    "/completion": forced,
    "/health": lambda _: {"status": "ok"},
}
if "agent-routes" in faults:
    ROUTES["/v1/responses"] = lambda body: scripted_tools.responses(body, chat, faults)
    ROUTES["/v1/messages"] = lambda body: scripted_tools.messages(body, chat, faults)
if "chat-only" in faults:
    del ROUTES["/v1/completions"]
serve_pooling(ROUTES, faults)


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        key = self.headers.get("Authorization")
        with suppress(ConnectionError):
            try:
                if options.api_key and key != f"Bearer {options.api_key}":
                    raise RefusalError(401, f"{key} is not a key")
                if "never-ready" in faults or self.path not in ROUTES:
                    raise RefusalError(503 if "never-ready" in faults else 404, "not here")
                if ("limited" in faults and body) or ("limits-logprobs" in faults and body.get("logprobs")):
                    raise RefusalError(429, "slow down")
                with slot(body) if "max_tokens" in body else nullcontext():
                    self.reply(body, ROUTES[self.path](body))
            except RefusalError as refusal:
                self.start(refusal.status)
                self.wfile.write(json.dumps({"error": {"message": refusal.message}}).encode())

    do_GET = do_POST = answer

    def start(self, status, kind="application/json"):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.end_headers()

    def reply(self, body, whole):
        if "no-usage" in faults:
            whole.pop("usage", None)
        self.start(200, "application/json" if "never-streams" in faults else "text/plain")
        if not body.get("stream") or "never-streams" in faults:
            self.wfile.write(b"<html>" if "not-openai" in faults else json.dumps(whole).encode())
            return
        if "paced" in faults or {"stream-breaks", "stream-stalls"} & faults:
            for _ in range(body.get("max_tokens", 2) if "paced" in faults else 2):
                self.wfile.write(b'data: {"choices": [{"text": " yes"}]}\n\n')
                time.sleep(0.02)
        if "stream-stalls" in faults:
            time.sleep(600)
        if "stream-breaks" not in faults:
            events = map(json.dumps, whole if isinstance(whole, list) else [whole])
            self.wfile.write("".join(f"data: {event}\n\n" for event in [*events, "[DONE]"]).encode())

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128


def leave(*_):
    time.sleep(float(os.environ.get("LINGER", 0)))
    append("EVENTS", "engine down")
    os._exit(0)


def others_alive():
    events = Path(os.environ["EVENTS"]).read_text()
    return events.count("engine up") > events.count("engine down")


append("PIDS", os.getpid())
say(f"started with {sys.argv[1:]} and { ({k: v for k, v in os.environ.items() if k.startswith(('MY_', 'CUDA_'))}) }")
if "SAY" in os.environ:
    say(os.environ["SAY"])
beside_another = {"needs-room", "squeezes"} & faults and others_alive()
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
if __name__ == "__main__":
    Server((os.environ.get("POD_IP", "127.0.0.1"), options.port), Handler).serve_forever()
