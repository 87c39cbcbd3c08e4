"""The voice gate's controls on real books: texts whose verdict is known, in the place of an adapter's samples.

    python -m benchmarks.voice_controls --author BOOK... --other BOOK... [--run RUN]

It needs no model. The base arm is Lanewright's own modern prose, or with --run the base model's samples from a stored
gate. Each control is drawn anew for each seed. Exits 1 if any verdict is not the known one.

The gate's distance was chosen on Charlotte Brontë and Jane Austen, so other authors may lie closer together.
"""

import argparse
import sys
import tempfile
from collections import Counter
from pathlib import Path
from random import Random
from statistics import median

from lanewright import paths
from lanewright.cli.main import app
from lanewright.store.runs import open_store
from lanewright.voice.corpus.folder import Chapter, open_corpus
from lanewright.voice.gate.judge import AdapterJudge
from lanewright.voice.gate.rule import GateRule, GateSample, GateTexts
from lanewright.voice.pairs.passages import passages_of
from lanewright.workloads.prose import paragraphs

WORDS = (40, 100)
RULE = GateRule(min_words=20, max_words=125, max_tokens=200)


def passages(chapters, words=WORDS):
    return [pair for chapter in chapters for pair in passages_of(chapter, *words)]


def corpus_of(books, folder):
    app(["corpus", "build", *books, "--out", str(folder)], standalone_mode=False)
    return open_corpus(folder)


def base_samples(run):
    if run is None:
        own = Chapter("prose", 1, 0, False, "", tuple("".join(words).strip() for words in paragraphs()))
        return [GateSample(pair.text) for pair in passages([own], (20, 45))]
    with open_store(paths.home()) as store:
        return [GateSample(each["baseline"]["text"]) for each in store.find(run)["side_by_side"]]


def controls(author, other, base, count, random):
    """Each with the axis that it tests, the verdicts that are right, and its samples."""
    held_out, training = passages(author.held_out()), passages(author.training())
    random.shuffle(held_out)
    prompts, unseen, reference = held_out[:count], held_out[count : 2 * count], held_out[2 * count :]
    base = random.sample(base, len(base))

    def arm(pairs):
        return [GateSample(pair.text) for pair in pairs]

    looping = [GateSample(" ".join(pair.text.split()[:12] * 5)) for pair in unseen]
    return (
        AdapterJudge(RULE, GateTexts(prompts, tuple(pair.text for pair in reference), training)),
        base[:count],
        [
            ("the author, held out", "voice", {"pass"}, arm(unseen)),
            (
                "the other author",
                "voice",
                {"fail", "inconclusive"},
                arm(random.sample(passages(other.chapters), count)),
            ),
            ("the base against itself", "voice", {"fail", "inconclusive"}, base[-count:]),
            ("the author, held out", "not_copied", {"pass"}, arm(unseen)),
            ("the training text", "not_copied", {"fail"}, arm(random.sample(training, count))),
            ("the author, held out", "no_damage", {"pass"}, arm(unseen)),
            ("looping text", "no_damage", {"fail"}, looping),
        ],
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--author", nargs="+", required=True, metavar="BOOK")
    parser.add_argument("--other", nargs="+", required=True, metavar="BOOK")
    parser.add_argument("--run", help="a stored gate, for its base model's samples")
    parser.add_argument("--prompts", type=int, default=48)
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        author, other = corpus_of(options.author, Path(folder, "a")), corpus_of(options.other, Path(folder, "b"))
    base = base_samples(options.run)
    if not base:
        parser.error("that run holds no samples of a base model")
    count, seen, closed, sound = min(options.prompts, len(base)), {}, {}, True
    for seed in range(options.seeds):
        print(f"seed {seed + 1} of {options.seeds}", file=sys.stderr)
        judge, drawn, arms = controls(author, other, base, count, Random(seed))
        judged = {}
        for name, axis, right, samples in arms:
            found = judged[name] = judged.get(name) or judge.compare(drawn, samples)
            seen.setdefault((name, axis), Counter())[found["axes"][axis]] += 1
            sound &= found["axes"][axis] in right
            shares = [1 - check["estimate"] for check in found["checks"][:2] if check["estimate"] is not None]
            closed.setdefault((name, axis), []).extend([shares] if axis == "voice" and len(shares) == 2 else [])
    print(f"\n{count} prompts, of {len(base)} base samples\n")
    print("| candidate | axis | verdicts | median gap closed, with and without punctuation |\n" + "| --- " * 4 + "|")
    for key, verdicts in seen.items():
        counts = ", ".join(f"{times} {verdict}" for verdict, times in verdicts.most_common())
        print(
            "|",
            " | ".join([*key, counts, ", ".join(f"{median(each):.0%}" for each in zip(*closed[key], strict=True))]),
            "|",
        )
    sys.exit(not sound)


if __name__ == "__main__":
    main()
