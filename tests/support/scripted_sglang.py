"""The scripted engine with SGLang's flags and routes. Its /server_info is a real one, with the flags put in.

It keeps three of SGLang's rules: deterministic inference can turn the radix cache off, speculation limits the running
requests to 48, and the KV cache holds no more than fits.
"""

import argparse
import json
import math
import os
import sys
from importlib import import_module
from pathlib import Path
from zlib import crc32

CAPTURED = json.loads((Path(__file__).parents[1] / "fixtures" / "sglang-1.0-plain.json").read_text())["facts"]
FITS = 8192

parser = argparse.ArgumentParser()
for flag in "model-path host served-model-name api-key speculative-algorithm".split():
    parser.add_argument(f"--{flag}")
for flag in "port context-length max-running-requests chunked-prefill-size max-total-tokens stream-interval".split():
    parser.add_argument(f"--{flag}", type=int)
for flag in "disable-radix-cache enable-cache-report enable-metrics enable-deterministic-inference".split():
    parser.add_argument(f"--{flag}", action="store_true")
given = vars(parser.parse_args(sys.argv[1 + (sys.argv[1] == "serve") :]))
info = CAPTURED["/server_info"] | {name: value for name, value in given.items() if value is not None}
info["disable_radix_cache"] |= info["enable_deterministic_inference"]
if info["speculative_algorithm"]:
    info["max_running_requests"] = info["max_running_requests"] or 48
info["max_total_num_tokens"] = min(info["max_total_tokens"], FITS)
info["max_req_len"] = min(info["context_length"], info["max_total_num_tokens"])
scheduler = {"effective_max_running_requests_per_dp": info["max_running_requests"] or 2048, "random_seed": os.getpid()}

sys.argv[1:] = ["--port", str(info["port"]), "--ctx-size", str(info["max_req_len"])]
sys.argv += ["--no-cache-prompt"] * info["disable_radix_cache"]
sys.argv += [f"--api-key={given['api_key']}"] * bool(given["api_key"])
engine, words = import_module("scripted_engine"), {}


def tokenize(body):
    text = body["prompt"] if "prompt" in body else f"user: {body['messages'][-1]['content']} assistant: "
    words.update({crc32(word.encode()): word for word in text.split()})
    return {"tokens": [crc32(word.encode()) for word in text.split()]}


def generate(body):
    if "text" in body:
        return {"meta_info": {"spec_verify_ct": 20} if info["speculative_algorithm"] else {}}
    engine.admitted(body["input_ids"])
    chance, logprob = (0.3, -2.5) if "damaged" in info["model_path"] else (0.6, -2.0)
    top = [[math.log(chance), 1, None], [math.log(0.9 - chance), 2, None]]
    if "token_ids_logprob" in body:
        asked = [[logprob, token, None] for token in body["token_ids_logprob"]]
        return {"meta_info": {"output_token_ids_logprobs": [asked], "output_top_logprobs": [top]}}
    first, *rest = body["input_ids"][body["logprob_start_len"] :]
    own = [[None, first, None], *([logprob, token, None] for token in rest)]
    return {"meta_info": {"input_token_logprobs": own, "input_top_logprobs": [None, *[top] * len(rest)]}}


name = info["served_model_name"]
card = {"id": name, "root": name, "owned_by": "sglang", "max_model_len": info["context_length"]}
for route in ("/props", "/apply-template", "/completion"):
    del engine.ROUTES[route]
engine.ROUTES |= {
    "/v1/models": lambda _: {"data": [card]},
    "/server_info": lambda _: info | {"launch_command": json.dumps(given), "internal_states": [scheduler]},
    "/tokenize": tokenize,
    "/detokenize": lambda body: {"text": "".join(f"{words[token]} " for token in body["tokens"])},
    "/generate": generate,
}


class Handler(engine.Handler):
    def do_GET(self):
        return self.start(200) if self.path == "/health" else self.answer()  # which needs no key


engine.Server(("127.0.0.1", info["port"]), Handler).serve_forever()
