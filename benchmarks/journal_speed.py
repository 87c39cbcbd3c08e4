"""Search over 100,000 entries beside rank-bm25 on the same terms, and the cost of an append as a life grows.

    python benchmarks/journal_speed.py LOCOMO.json BOOK.txt... [--entries 100000] [--epochs 20000]

Needs rank-bm25. One corpus repeats LoCoMo's turns, so that every term is common; the other is runs of words from the
books, searched with a few words of one entry.
"""

import argparse
import json
import os
import random
import tempfile
import time
import tracemalloc
from itertools import cycle, islice
from pathlib import Path
from statistics import mean, median

from journal_recall import filled, questions_of, turns_of
from rank_bm25 import BM25Okapi

from lanewright.journal import Journal
from lanewright.journal._words import terms

QUERIES = 200
UNPRUNED = 30


def timed(work, *arguments):
    started = time.perf_counter()
    result = work(*arguments)
    return time.perf_counter() - started, result


def conversations(samples, count, rng):
    turns = [(number, turn) for number, sample in enumerate(samples) for turn in turns_of(sample)]
    entries = [
        turn | {"id": str(place), "episode": f"{place // len(turns)} {number} {turn['episode']}"}
        for place, (number, turn) in enumerate(islice(cycle(turns), count))
    ]
    return entries, [(q, None) for q, _ in rng.sample([q for s in samples for q in questions_of(s)], QUERIES)]


def prose(words, count, rng):
    def run():
        start = rng.randrange(len(words) - 15)
        return words[start : start + rng.randint(5, 15)]

    entries = [
        {"id": str(place), "text": " ".join(run() + run() + run()), "episode": str(place // 6)}
        for place in range(count)
    ]
    sought = rng.sample([entry for entry in entries if len(entry["text"]) > 120], QUERIES)
    return entries, [(" ".join(rng.sample(entry["text"].split(), 10)), entry["id"]) for entry in sought]


def search(name, entries, queries):
    def ready():
        archive = filled(entries)
        archive.search("first")  # builds the index
        return archive

    def peer_ready():
        return BM25Okapi([terms(entry["text"]) for entry in entries])

    ids = [entry["id"] for entry in entries]
    (built, archive), (peer_built, peer) = timed(ready), timed(peer_ready)
    rows = {"Archive": [], "rank-bm25": []}
    for query, _ in queries:  # in turns, so that both meet the same machine
        rows["Archive"].append(timed(lambda q: [hit.id for hit in archive.search(q, k=10)], query))
        rows["rank-bm25"].append(timed(peer.get_top_n, terms(query), ids, 10))
    print(f"\n{name}: {len(entries):,} entries, {mean(len(terms(query)) for query, _ in queries):.1f} terms a query")
    for (side, results), seconds, build in zip(rows.items(), (built, peer_built), (ready, peer_ready), strict=True):
        times = sorted(1000 * took for took, _ in results)
        found = [sought in hits for (_, sought), (_, hits) in zip(queries, results, strict=True) if sought]
        tracemalloc.start()
        kept = build()
        megabytes = tracemalloc.get_traced_memory()[0] / 1e6
        tracemalloc.stop()
        del kept
        print(
            f"  {side:10} mean {mean(times):6.2f} ms, 95th percentile {times[len(times) * 95 // 100]:6.2f};",
            f"built in {seconds:.1f} s, {megabytes:.0f} MB" + (f"; source found {mean(found):.1%}" if found else ""),
        )
    print(f"  {sum(t for t, _ in rows['rank-bm25']) / sum(t for t, _ in rows['Archive']):.1f} times as fast")
    # Asking for every entry turns the pruning off.
    whole = [{hit.id for hit in archive.search(query, k=len(entries))[:10]} for query, _ in queries[:UNPRUNED]]
    shared = [
        len(best & set(hits)) / len(best) for best, (_, hits) in zip(whole, rows["Archive"], strict=False) if best
    ]
    print(f"  {mean(shared):.0%} of the first 10 of an unpruned ranking, over {len(shared)} queries")


def appends(turns, epochs):
    """The peer is a bare write and fsync of as many bytes, in turns with each append."""
    said = cycle((turn["speaker"], turn["text"]) for turn in turns)
    with tempfile.TemporaryDirectory() as folder, Path(folder, "bare").open("ab", buffering=0) as bare:

        def write(data):
            bare.write(data)
            os.fsync(bare.fileno())

        rows = []
        with Journal("Ego", 8000, path=folder) as stored:
            in_memory = Journal("Ego", 8000)
            for _ in range(epochs):
                epoch = list(islice(said, 4))
                data = json.dumps(epoch).encode()
                rows.append([timed(in_memory.append, epoch)[0], timed(stored.append, epoch)[0], timed(write, data)[0]])
                in_memory.dream(None), stored.dream(None)
        print("\nmedian append, µs   in memory  on disk  bare fsync")
        for end in (500, epochs // 10, epochs):
            print(
                f"  to epoch {end:<8,}", *(f"{1e6 * median(c):9.0f}" for c in zip(*rows[end - 500 : end], strict=True))
            )
        seconds, again = timed(lambda: Journal("Ego", 8000, path=folder, read_only=True))
        print(
            f"  opening that life: {seconds:.1f} s, and {timed(again.archive.search, 'x')[0]:.1f} s at the first search"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("locomo", type=Path)
    parser.add_argument("books", type=Path, nargs="+")
    parser.add_argument("--entries", type=int, default=100_000)
    parser.add_argument("--epochs", type=int, default=20_000)
    options = parser.parse_args()
    samples = json.loads(options.locomo.read_text(encoding="utf-8-sig"))
    words = [word for book in options.books for word in book.read_text(errors="replace").split()]
    if options.entries:
        search("conversations", *conversations(samples, options.entries, random.Random(0)))
        search("prose", *prose(words, options.entries, random.Random(0)))
    if options.epochs:
        appends(turns_of(samples[0]), options.epochs)


if __name__ == "__main__":
    main()
