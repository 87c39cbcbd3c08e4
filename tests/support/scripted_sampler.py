"""What the scripted engine says when a request has a seed and leaves the sampling to the server."""

import math
from random import Random

from scripted_model import RefusalError

WORDS = {" the": 0.4, " tide": 0.25, " and": 0.12, " boat": 0.08, " of": 0.05, " gull": 0.03, " qxz": 0.001}
RARE = -12  # the log-probability of any other token


def is_sampled(body):
    return "seed" in body and "temperature" not in body


def sampled_chat(body, faults):
    """The faults are hot, wild, endless, capped, capped-far, wordy and muses."""
    if "max-logprobs" in faults and body.get("logprobs"):
        raise RefusalError(400, "logprobs may be at most 5")
    random, is_question = Random(body["seed"]), "?" in body["messages"][-1]["content"]
    natural = math.inf if body.get("ignore_eos") else (30 if "wordy" in faults else 6) if is_question else 40
    limit = body.get("max_tokens") or (20 if "capped" in faults else 200 if "capped-far" in faults else 600)
    count = limit if "endless" in faults else min(natural, limit)
    weights = [chance ** (0.2 if "hot" in faults else 2) for chance in WORDS.values()]
    words = random.choices([*WORDS][:-1], weights[:-1], k=count)
    if "wild" in faults:
        words = [" " + "".join(random.choices("qxzvkj", k=5)) for _ in words]
    top = [{"token": word, "logprob": math.log(chance)} for word, chance in WORDS.items()]
    tokens = [{"logprob": math.log(WORDS[word]) if word in WORDS else RARE, "top_logprobs": top} for word in words]
    thought = " and so" * 50 * ("muses" in faults and is_question)
    choice = {
        "delta" if body.get("stream") else "message": {"content": "".join(words), "reasoning_content": thought},
        "logprobs": {"content": tokens} if body.get("logprobs") and "no-logprobs" not in faults else None,
        "finish_reason": "length" if count == limit else "stop",
    }
    return {"choices": [choice], "usage": {"prompt_tokens": 20, "completion_tokens": count + len(thought.split())}}
