"""Facts to plant in a text or to find in it, how to ask for each, and what a reply is worth."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product, takewhile
from random import Random
from typing import Literal

Style = Literal["completion", "question"]
Kind = Literal["planted", "found", "multi_key", "multi_hop"]

_NAMES = (
    "Alice Boris Clara David Emma Felix Grace Henry Iris James Karen Louis Maria Noah Oscar Peter Ruth Simon "
    "Thomas Victor Walter Anna Carl Diana Edward Frank George Helen Isaac Julia Kevin Laura Martin Nancy Paul "
    "Robert Sarah Adam Amy Andrew Barbara Ben Betty Brian Charles Chris Daniel Donna Emily Eric Fred Gary Hannah "
    "Harry Ian Jack Jane Jason Jennifer Jessica Jim Joan Joseph Kate Keith Larry Lily Linda Lisa Lucy Luke Margaret "
    "Matthew Michael Molly Neil Nick Oliver Patrick Philip Rachel Ralph Richard Roger Ryan Sally Sam Scott Sophie "
    "Steve Susan Ted Tim Tony Vincent William"
).split()
_SURNAMES = [
    "".join(parts) for parts in product("Ash Cold Fen Mar Oak Thorn".split(), "by combe holt mere stow wick".split())
]
THINGS = (
    "lamp knife mirror basket drum rope candle hammer map ring bell spoon ladder flag key book coin brush "
    "clock sword pencil bottle blanket camera feather guitar helmet lemon magnet needle pillow shovel ticket "
    "umbrella whistle egg"
).split()
# What stands between the text and every needle's own words.
OPENINGS: dict[Style, str] = {
    "completion": "\n\nAs the text above says:",
    "question": "\n\nAnswer from the text above, in a few words.",
}

_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # each of these characters counts as a word
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")
_CUE_WORDS, _SHORT_CUE_WORDS, _ANSWER_WORDS = 8, 5, 3
_LONG_WORD = 7
_LEAST_LETTERS = 3  # a reply that shares fewer with the answer may do so by chance


@dataclass(frozen=True)
class Needle:
    """A fact in a haystack, with its question and its right answers."""

    kind: Kind
    ask: str
    answers: tuple[str, ...]
    statements: tuple[str, ...] = ()  # to be planted; the first goes deepest
    halfway: str | None = None  # the first hop's answer

    def reply_tokens(self, style: Style) -> int:
        return 48 if style == "question" else 12 if self.kind == "found" else 2


def planted(kinds: Sequence[Kind], style: Style, random: Random, surnames: bool) -> list[Needle]:
    """Make a needle of each kind. Surnames keep them apart from a real text's people, and make room for many."""
    wanted = sum(3 if kind == "multi_key" else 1 for kind in kinds)
    full_names = surnames or wanted > len(_NAMES)
    names = iter(
        random.sample([" ".join(pair) for pair in product(_NAMES, _SURNAMES)] if full_names else _NAMES, wanted)
    )
    lockers = iter(random.sample(range(1000, 10_000), len(kinds)))
    things = _shuffled_again_and_again(random)
    needles = []
    for kind in kinds:
        name, thing = next(names), next(things)
        if style == "completion":
            needle = Needle(kind, f" Here is {name}'s", (thing,), (f" Here is {name}'s {thing}.",))
        elif kind == "multi_hop":
            locker = str(next(lockers))
            hops = [f" {name} uses locker {locker}.", f" Locker {locker} holds the {thing}."]
            random.shuffle(hops)
            needle = Needle(kind, f" What is in the locker that {name} uses?", (thing,), tuple(hops), locker)
        else:
            owners = {name: thing}
            while kind == "multi_key" and len(owners) < 3:
                owners[next(names)] = next(other for other in things if other not in owners.values())
            ask = f" What {'do' if len(owners) > 1 else 'does'} {' and '.join(owners)} own?"
            facts = tuple(f" {owner} owns the {owned}." for owner, owned in owners.items())
            needle = Needle(kind, ask, tuple(owners.values()), facts)
        needles.append(needle)
    return needles


def _shuffled_again_and_again(random: Random) -> Iterator[str]:
    while True:
        yield from random.sample(THINGS, len(THINGS))


def found(sentences: Sequence[str], also: str, style: Style) -> list[tuple[int, Needle]]:
    """Make a needle from each sentence that has a rare word, and give the sentence's index.

    The word occurs once in the sentences and `also` together, and so do the words that lead up to it.
    """
    spelt = [_words(sentence) for sentence in sentences]
    stream = [word for words in (*spelt, _words(also)) for word in words]
    counts = Counter(stream)
    lead_ins = Counter[int]()
    for length in (_CUE_WORDS, _SHORT_CUE_WORDS):
        lead_ins.update(map(hash, zip(*(stream[start:] for start in range(length)), strict=False)))
    needles = []
    for index, (sentence, words) in enumerate(zip(sentences, spelt, strict=True)):
        once = [at for at in range(_SHORT_CUE_WORDS, len(words)) if counts[words[at]] == 1]
        matches = list(_WORD.finditer(sentence)) if once else []
        for at in once:
            start = at - (_CUE_WORDS if at >= _CUE_WORDS else _SHORT_CUE_WORDS)
            if _is_rare(matches[at][0]) and lead_ins[hash(tuple(words[start:at]))] == 1:
                cue = sentence[matches[start].start() : matches[at].start()].rstrip()
                ask = f" {cue}" if style == "completion" else f' Which words come right after "{cue}"?'
                needles.append((index, Needle("found", ask, (" ".join(words[at : at + _ANSWER_WORDS]),))))
                break
    return needles


def _is_rare(word: str) -> bool:
    """A name, a number, a long word or a character of its own, and not so long as to be a key or a hash."""
    marked = len(word) >= _LEAST_LETTERS and (word[0].isupper() or word[0].isdigit())
    return len(word) <= 20 and (marked or len(word) >= _LONG_WORD or bool(re.match(f"[{_UNSPACED}]", word)))


def _words(text: str) -> list[str]:
    return [word.casefold() for word in _WORD.findall(text)]


def credit(needle: Needle, reply: str, style: Style) -> float:
    """Score a reply from 0 to 1."""
    words = _words(reply.rpartition("</think>")[2])
    if needle.kind == "found":
        starts = range(len(words)) if style == "question" else range(1)
        return max((_shared_start(words[at : at + _ANSWER_WORDS], needle.answers[0]) for at in starts), default=0)
    if style == "completion":  # the reply may stop in mid-word, but must tell this answer from the others
        word, answer = next(iter(words), ""), needle.answers[0]
        return float(word.startswith(answer) or (len(word) >= _LEAST_LETTERS and answer.startswith(word)))
    # Only the first things that it names count, so that listing everything earns nothing.
    named = list(dict.fromkeys(thing for word in words if (thing := word.removesuffix("s")) in THINGS))
    right = len(set(named[: len(needle.answers)]) & set(needle.answers)) / len(needle.answers)
    return right or (0.5 if needle.halfway in words else 0)


def _shared_start(words: Sequence[str], answer: str) -> float:
    shared = sum(takewhile(bool, map(str.__eq__, " ".join(words), answer)))
    return shared / len(answer) if shared >= min(_LEAST_LETTERS + 1, len(answer.split()[0])) else 0
