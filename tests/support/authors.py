"""Invented authors: each draws words from a stock of its own, and has its own habits of punctuation."""

from random import Random

from lanewright.voice.pairs.folder import (
    MODEL_LABELLED,
    Origin,
    Pairs,
    PairSettings,
    PairsManifest,
    TrainingPair,
    write_pairs,
)

SHARED = "the and of to a in was that it with for had at not but on".split()
STOCKS = {
    "moor": "heath wind grief hearth shadow wild thorn whisper gloom storm harsh threshold withered shroud breath "
    "wrath height ghost path bleak dread mourn shiver weather heather brook crag dusk frost lantern hollow rook",
    "parlour": "civility opinion acquaintance amiable fortune society propriety engagement felicity invitation "
    "assembly carriage relation attention agreeable consequence situation elegance visit compliment regiment estate",
    "machine": "journey explore unique vibrant quickly amazing project challenge community exciting complex "
    "experience enjoy major subject objective quality example family busy puzzle zone jump fix click buzz",
}
MARKS = {"moor": [";", "—", ",", ":"], "parlour": [","], "machine": [",", "!"]}
NAMES = ("Mr. Oswin Tarrant", "Miss Hestia Vane", "Mrs. Quillon")


def passage(author, random, words=50, marks=None, names=()):
    stock, sentences = STOCKS[author].split(), []
    for _ in range(words // 10):
        chosen = [random.choice(SHARED if at % 2 == 0 else stock) for at in range(10)]
        chosen[random.randrange(2, 8)] += random.choice(MARKS[marks or author])
        if names and random.random() < 0.4:
            chosen[8] = f"said {random.choice(names)} of"
        text = " ".join(chosen).replace("— ", "—")
        sentences.append(f"{text[0].upper()}{text[1:]}.")
    return " ".join(sentences)


def passages(author, count, seed, **options):
    random = Random(f"{author} {seed}")
    return [passage(author, random, **options) for _ in range(count)]


def write_book(path, chapters=4, paragraphs=16, words=30):
    random = Random(0)
    text = ""
    for number in range(1, chapters + 1):
        body = "\n\n".join(passage("moor", random, words, names=NAMES) for _ in range(paragraphs))
        text += f"Chapter {number}\n\n{body}\n\n"
    path.write_text(text, encoding="utf-8")
    return path


def moor_pairs(folder, prompts=40):
    """A held-out passage ends on a word of its own, which its beat names."""
    train = [
        TrainingPair("moor", 1, 1, at, text, "", "A walk.", MODEL_LABELLED)
        for at, text in enumerate(passages("moor", 60, 1))
    ]
    held_out = [TrainingPair("moor", 2, 1, at, text) for at, text in enumerate(passages("moor", 200, 2))]
    held_out[:prompts] = [
        TrainingPair("moor", 2, 1, at, f"{pair.text} {topic(at)}", "", f"Of {topic(at)}", MODEL_LABELLED)
        for at, pair in enumerate(held_out[:prompts])
    ]
    manifest = PairsManifest(1, Origin("renamed", "sha256:0", None, []), PairSettings(), None, {}, {})
    return write_pairs(Pairs(folder, manifest, train, held_out))


def topic(number):
    return f"{'bcdfghlmnprstw'[number % 14]}{'aeiou'[number // 14 % 5]}ther."


def on_beat(texts):
    return [f"{text} {topic(at)}" for at, text in enumerate(texts)]
