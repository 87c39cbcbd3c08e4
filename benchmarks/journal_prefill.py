"""Tokens prefilled over a life: the journal, an identity-first layout with a separate dream prompt, and a window.

    python benchmarks/journal_prefill.py BOOK.txt [--chart docs/images/journal-warm-share.svg]
    python benchmarks/journal_prefill.py BOOK.txt --engine http://localhost:8080

The first form counts tokens, with the book standing in for every speaker and for the dreaming model. It needs
tokenizers<1, and matplotlib for the chart. The second checks the counting on a one-slot llama.cpp with a ChatML model.

One cache slot reuses the start that each prompt shares with the last. An epoch is six turns and one request, and every
dream is scripted at full length and counted. The window keeps as many of the newest epochs as fit.
"""

import argparse
import functools
import itertools
import json
import random
import re
import urllib.request
from dataclasses import dataclass, field, replace
from pathlib import Path

from lanewright.journal import Journal, Policy, Tail

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SYSTEM = "You are Ego, one voice of five. Answer the situation in a few sentences, and heed those who spoke before you."
BEFORE, AFTER = ("World", "Shadow"), ("Anima", "Self", "Persona")


@dataclass
class Cache:
    """One slot of an engine: it holds the last prompt and its reply, and reuses the start that a prompt shares."""

    tokenize: object
    held: list = field(default_factory=list)
    prompted: int = 0
    prefilled: int = 0

    def send(self, messages, reply):
        """The prompt's tokens, and how many of them were cached."""
        pieces = [f"<|im_start|>{each['role']}\n{each['content']}<|im_end|>\n" for each in messages]
        prompt = [token for piece in [*pieces, "<|im_start|>assistant\n"] for token in self.tokenize(piece)]
        same = (mine == held for mine, held in zip(prompt[:-1], self.held, strict=False))  # the last is always run
        cached = sum(itertools.takewhile(bool, same))
        self.held = prompt + self.tokenize(reply)
        self.prompted += len(prompt)
        self.prefilled += len(prompt) - cached
        return len(prompt), cached

    @property
    def warm_share(self):
        return 1 - self.prefilled / self.prompted


def as_chat(epochs):
    """Epochs as the journal would write them, without its head. Each keeps its number, wherever it stands."""
    scratch = Journal("Ego", 10**9)
    for epoch in epochs:
        scratch.append(epoch.turns)
    numbers = (epoch.number for epoch in epochs)

    def renumbered(message):
        return message | {
            "content": re.sub(r"(?m)^## Epoch \d+", lambda _: f"## Epoch {next(numbers)}", message["content"])
        }

    return [*map(renumbered, scratch.messages()[1:])]


def identity_first(messages):
    system, *sections = messages[0]["content"].split("\n\n## ")
    sections.sort(key=lambda section: not section.startswith("Who I am"))
    return [{"role": "system", "content": "\n\n## ".join([system, *sections])}, *messages[1:]]


class Window:
    """As many of the newest epochs as fit the budget."""

    def __init__(self, tokenize, budget):
        self.cache, self.budget, self.epochs = Cache(tokenize), budget, []

    def size(self, messages):
        return sum(len(self.cache.tokenize(each["content"])) + 5 for each in messages)

    def send(self, tail, reply):
        while self.size(past := as_chat(self.epochs)) > self.budget:
            del self.epochs[0]
        lead = past.pop()["content"] + "\n\n" if past else ""
        self.cache.send([{"role": "system", "content": SYSTEM}, *past, {"role": "user", "content": lead + tail}], reply)


class Book:
    """Speakers, and a model that always dreams at full length."""

    def __init__(self, text, words_a_turn):
        self.words, self.rng, self.size = re.sub(r"[#*:]", "", text).split(), random.Random(0), words_a_turn
        self.stream = itertools.cycle(self.words)

    def say(self):
        return " ".join(itertools.islice(self.stream, self.rng.randint(self.size // 2, self.size * 3 // 2)))

    def dream(self, request, epochs):
        words, lines = map(int, re.findall(r"at most (\d+)", request.text.rpartition("## Now")[2]))
        start = self.rng.randrange(len(self.words) - words)
        events = [re.findall(r"[a-z]{3,}", self.rng.choice(epochs).turns[0].text)[:18] for _ in range(lines)]
        ledger = "".join(f"\n- World told of {' '.join(word for word in each if word != 'our')}." for each in events)
        return f"IDENTITY: I am {' '.join(self.words[start : start + words])}\nLEDGER:{ledger}"


def next_tail(journal, book):
    tail = Tail(turns=[(speaker, book.say()) for speaker in BEFORE], guidance="Answer as Ego.")
    return replace(tail, memories=journal.reminisce(tail.turns[0][1], 100))


def simulate(text, tokenize, budget, epochs=400, words_a_turn=35, every=None, policy=None):
    """All three live the same epochs, and the first two have the same dreams at the same times."""
    journal, book = (
        Journal("Ego", budget, system=SYSTEM, policy=replace(policy or Policy(), rest_epochs=10)),
        Book(text, words_a_turn),
    )
    ours, theirs, window = Cache(tokenize), Cache(tokenize), None if every else Window(tokenize, budget)

    def model(request):
        asked = request.text.rpartition("## Now\n")[2]
        dropped = [epoch for epoch in journal.epochs if epoch.number <= int(re.search(r"to (\d+)", asked)[1])]
        reply = book.dream(request, dropped)
        ours.send(request.messages, reply)
        # The separate prompt holds only what it needs, and evicts nothing.
        told = "\n".join(f"{speaker}: {said}" for epoch in dropped for speaker, said in epoch.turns)
        held = theirs.held
        theirs.send([{"role": "user", "content": f"{journal.identity}\n{told}\n{asked}"}], reply)
        theirs.held = held
        return reply

    for number in range(1, epochs + 1):
        tail, reply = next_tail(journal, book), book.say()
        messages = journal.messages(tail)
        journal.observe(ours.send(messages, reply)[0], tail)
        theirs.send(identity_first(messages), reply)
        coming = journal.render(tail).removeprefix(journal.render()).strip()
        epoch = journal.append([*tail.turns, ("Ego", reply), *((speaker, book.say()) for speaker in AFTER)])
        if window:
            window.send(coming, reply)
            window.epochs.append(epoch)
        journal.dream(model, force=bool(every) and number % every == 0)
    return len(journal.dreams), ours, theirs, window and window.cache


def against_engine(text, url, budget=800, epochs=16):
    """A life on a real engine: each request's prompt and cached tokens, as counted here and as reported."""

    def post(route, **body):
        request = urllib.request.Request(url + route, json.dumps(body).encode(), {"Content-Type": "application/json"})
        with urllib.request.urlopen(request, timeout=600) as response:
            return json.load(response)

    def ask(messages, max_tokens):  # short and greedy, since only the prompts matter
        reply = post("/v1/chat/completions", messages=messages, max_tokens=max_tokens, temperature=0)
        said, usage = reply["choices"][0]["message"]["content"], reply["usage"]
        rows.append(
            (*cache.send(messages, said), usage["prompt_tokens"], usage["prompt_tokens_details"]["cached_tokens"])
        )
        return said

    cache, rows = Cache(lambda piece: post("/tokenize", content=piece)["tokens"]), []
    journal, book = Journal("Ego", budget, system=SYSTEM, policy=Policy(retries=0)), Book(text, 8)
    for _ in range(epochs):
        tail = next_tail(journal, book)
        reply = ask(journal.messages(tail), 12).strip() or "..."
        journal.observe(rows[-1][2], tail)
        journal.append([*tail.turns, ("Ego", reply), *((speaker, book.say()) for speaker in AFTER)])
        journal.dream(lambda asked: ask(asked.messages, 40), fallback=True)
    return rows, journal.dreams


def chart(path, runs, window):
    import matplotlib.pyplot as plt

    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "0", "font.family": "sans-serif"}
    figure, axes = plt.subplots(figsize=(7, 4), layout="constrained")
    dreams = [run[0] / 4 for run in runs]
    for side, label, colour in (1, "journal", "#1f6fb2"), (2, "identity first, separate dream prompt", "#d1791a"):
        axes.plot(dreams, [run[side].warm_share for run in runs], "o-", color=colour, label=label)
    axes.axhline(window.warm_share, color="#666666", linestyle="--", label="sliding window, which never dreams")
    axes.annotate("default", (dreams[0], runs[0][1].warm_share), (4, 6), textcoords="offset points")
    axes.set(
        xlabel="dreams in 100 epochs", ylabel="warm share: cached over prompt tokens", ylim=(0, 1.05), xlim=(0, None)
    )
    axes.set_title("400 epochs at a budget of 16,000 tokens, counted", loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.legend(frameon=False, loc="lower left", bbox_to_anchor=(0, 0.12))
    figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def counted(text, chart_path):
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_pretrained(MODEL)
    tokenize = functools.cache(lambda piece: tokenizer.encode(piece).ids)
    print("words a turn  budget  dreams  prefilled  warm | identity first  warm  saved | window  warm  times")
    runs = {}
    for size, budget in itertools.product((35, 12), (2500, 4000, 8000, 16_000)):
        dreams, ours, theirs, window = runs[size, budget] = simulate(text, tokenize, budget, words_a_turn=size)
        print(
            f"{size:12} {budget:7} {dreams:7} {ours.prefilled:10,} {ours.warm_share:.3f} | {theirs.prefilled:,}",
            f"{theirs.warm_share:.3f} {1 - ours.prefilled / theirs.prefilled:.1%} |",
            f"{window.prefilled:,} {window.warm_share:.3f} {window.prefilled / ours.prefilled:.1f}",
            f"| mean prompt {ours.prompted // (400 + dreams):,}, the window's {window.prompted // 400:,}",
        )
    dreams, ours, theirs, _ = simulate(text, tokenize, 8000, policy=Policy(keep=0.5))
    print(f"keep=0.5 at 8,000: {dreams} dreams, {ours.prefilled:,} prefilled, warm {ours.warm_share:.3f},", end=" ")
    print(f"saved {1 - ours.prefilled / theirs.prefilled:.1%}", flush=True)
    if chart_path:
        forced = [simulate(text, tokenize, 16_000, every=every) for every in (20, 10, 7, 5, 4, 3, 2)]
        chart(chart_path, [runs[35, 16_000], *forced], runs[35, 16_000][3])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("book", type=Path)
    parser.add_argument("--chart", type=Path)
    parser.add_argument("--engine", metavar="URL")
    options = parser.parse_args()
    text = options.book.read_text(errors="replace")
    if not options.engine:
        counted(text, options.chart)
        return
    rows, dreams = against_engine(text, options.engine.rstrip("/"))
    print("counted prompt, cached; the engine's prompt, cached", *rows, sep="\n")
    print(f"{len(rows)} requests, {len(dreams)} of them dreams; sums", *map(sum, zip(*rows, strict=True)))


if __name__ == "__main__":
    main()
