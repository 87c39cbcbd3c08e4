"""The scripted engine as a server of embeddings or of reranking. A text's vector is the sum of its words' own."""

import math
import re
import time
from functools import cache
from random import Random

from scripted_model import RefusalError

LONG = 100  # words
TIMED_TEXTS = 4


@cache
def word_vector(word, seed):
    random = Random(f"{seed} {word}")
    return [random.gauss(0, 1) for _ in range(256)]


def words_of(text, faults):
    words = [word[:4] for word in re.findall(r"[\u3000-\u9fff]|\w{3,}", text.lower())]
    if len(words) > LONG and "small-batch" in faults:
        raise RefusalError(500, "input is too large to process")
    return words[:1] if "first-word" in faults else words[:LONG] if "truncates" in faults else words


def vector(text, faults):
    seed = "other" if "other-space" in faults else ""
    values = [sum(column) for column in zip(*(word_vector(word, seed) for word in words_of(text, faults)), strict=True)]
    noise = 0.3 if "coarse" in faults else 0.01 if "rounds" in faults else 0
    length, random = math.hypot(*values), Random(text)
    values = [value / length + random.gauss(0, noise / 16) for value in values]
    scale, size = 3 if "unnormalised" in faults else 1, 128 if "narrow" in faults else None
    return [scale * value for value in values[:size]]


def to_read(texts, faults):
    """A timed batch costs only its sleep, so that a busy machine decides no verdict."""
    if len(texts) != TIMED_TEXTS:
        return texts
    time.sleep(0.3 if "slow" in faults else 0)
    return ["tide"] * TIMED_TEXTS


def usage(texts, faults):
    return {"prompt_tokens": sum(len(words_of(text, faults)) for text in texts)}


def embeddings(body, faults):
    vectors = [[None] * 4 if "nan" in faults else vector(text, faults) for text in to_read(body["input"], faults)]
    data = [{"index": index, "embedding": each} for index, each in enumerate(vectors)]
    return {"data": data, "usage": usage(body["input"], faults)}


def rerank(body, faults):
    query, texts = vector(body["query"], faults), to_read(body["documents"], faults)
    scale = -10 if "reversed" in faults else 10
    scores = [scale * sum(map(float.__mul__, query, vector(text, faults))) for text in texts]
    scores = [1 / (1 + math.exp(-each)) for each in scores] if "sigmoid" in faults else scores
    results = [{"index": index, "relevance_score": score} for index, score in enumerate(scores)]
    results.sort(key=lambda each: -each["relevance_score"])
    return {"results": results, "usage": usage(body["documents"], faults)}


def serve_pooling(routes, faults):
    """With the fault `embeds` or `reranks`, that route takes the place of those that write text."""
    for fault, path, answer in (("embeds", "/v1/embeddings", embeddings), ("reranks", "/v1/rerank", rerank)):
        if fault in faults:
            for unserved in [each for each in routes if "completion" in each]:
                del routes[unserved]
            routes[path] = lambda body, answer=answer: answer(body, faults)
