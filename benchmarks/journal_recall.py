"""The archive's evidence recall on LoCoMo's conversations, beside plain BM25; and how often reminiscence is wrong.

    python benchmarks/journal_recall.py LOCOMO.json [--embed intfloat/e5-small-v2] [--unrelated BOOK.txt]

Needs rank-bm25, and torch and transformers for --embed. LoCoMo is by Maharana et al. (2024), CC BY-NC 4.0.

Recall is the mean share of a question's evidence among the first ten hits, with one entry for each turn. Category 5 is
left out. The weights were chosen on the first three conversations. The next two were scored during that work but not
tuned on.
"""

import argparse
import json
import random
import re
from pathlib import Path
from statistics import mean

from rank_bm25 import BM25Okapi

from lanewright.journal import Archive, Policy

TUNED_ON = 3  # the ranking's weights were chosen on this many conversations, from the start of the file


def turns_of(sample):
    """The arguments of `Archive.add` for each turn, with its image's caption."""
    talk = sample["conversation"]
    return [
        {
            "id": turn["dia_id"],
            "text": f"{turn['text']} {turn.get('blip_caption') or ''}".strip(),
            "speaker": turn["speaker"],
            "episode": name,
            "when": talk[f"{name}_date_time"],
        }
        for name, session in talk.items()
        if isinstance(session, list)
        for turn in session
    ]


def questions_of(sample):
    """Each question with its evidence. Category 5 has no answer, and a few others name no turn that exists."""
    ids = {turn["id"] for turn in turns_of(sample)}
    asked = [each for each in sample["qa"] if each["category"] != 5]
    found = [(each["question"], ids & set(re.findall(r"D\d+:\d+", " ".join(each["evidence"])))) for each in asked]
    return [(question, evidence) for question, evidence in found if evidence]


def embedders(name):
    import torch
    from transformers import AutoModel, AutoTokenizer

    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModel.from_pretrained(name).eval()

    def embed(texts):
        vectors = {}
        ordered = sorted(texts, key=len)  # less padding
        for start in range(0, len(ordered), 16):
            batch = tokenizer(ordered[start : start + 16], padding=True, truncation=True, return_tensors="pt")
            with torch.no_grad():
                states, mask = model(**batch).last_hidden_state, batch["attention_mask"][..., None]
            vectors |= zip(ordered[start : start + 16], ((states * mask).sum(1) / mask.sum(1)).tolist(), strict=True)
        return [vectors[text] for text in texts]

    if "e5" not in name:
        return {"embed": embed}
    return {
        "embed": lambda texts: embed([f"passage: {text}" for text in texts]),
        "embed_query": lambda texts: embed([f"query: {text}" for text in texts]),
    }


def plain_bm25(turns):
    def tokens(text):
        return re.findall(r"\w+", text.lower())

    peer, ids = BM25Okapi([tokens(f"{turn['speaker']} {turn['text']}") for turn in turns]), [t["id"] for t in turns]
    return lambda question: peer.get_top_n(tokens(question), ids, 10)


def filled(turns, **options):
    archive = Archive(**options)
    for turn in turns:
        archive.add(**turn)
    return archive


def report(name, samples, searches):
    recalls = [
        [len(evidence.intersection(search(question))) / len(evidence) for question, evidence in questions_of(sample)]
        for sample, search in zip(samples, searches, strict=True)
    ]
    groups = [
        [value for each in group for value in each] for group in (recalls[:TUNED_ON], recalls[TUNED_ON:], recalls)
    ]
    print(f"{name:32}", *(f"{mean(group):.4f} of {len(group):<5}" for group in groups if group), flush=True)


def surfacing(samples, archives, book):
    prose = re.split(r"(?<=[.!?]) ", " ".join(book.read_text(errors="replace").split()))
    unrelated = random.Random(0).sample([sentence for sentence in prose if len(sentence.split()) >= 6], 200)

    def surfaces(archive, cue):
        return any(hit.relevance >= Policy().min_relevance for hit in archive.search(cue, k=30))

    own = [surfaces(archive, q) for s, archive in zip(samples, archives, strict=True) for q, _ in questions_of(s)]
    other = [surfaces(archive, cue) for archive in archives for cue in unrelated]
    print(
        f"  a memory surfaces for {mean(own):.1%} of its own questions, and {mean(other):.1%} of the book's sentences"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("locomo", type=Path)
    parser.add_argument("--embed", action="append", default=[], metavar="MODEL")
    parser.add_argument("--unrelated", type=Path, metavar="BOOK")
    options = parser.parse_args()
    samples = json.loads(options.locomo.read_text(encoding="utf-8-sig"))
    print(f"{'recall at 10':32} {'tuned on':15} {'the others':15} all")
    report("rank-bm25", samples, [plain_bm25(turns_of(sample)) for sample in samples])
    for model in [None, *options.embed]:
        hybrid = embedders(model) if model else {}
        archives = [filled(turns_of(sample), **hybrid) for sample in samples]
        searches = [lambda q, archive=archive: [hit.id for hit in archive.search(q, k=10)] for archive in archives]
        report(model or "Archive()", samples, searches)
        if options.unrelated:
            surfacing(samples, archives, options.unrelated)


if __name__ == "__main__":
    main()
