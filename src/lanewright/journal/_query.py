"""What a query asks for: terms, speakers, dates, and whether it wants a time."""

from __future__ import annotations

import math
from dataclasses import dataclass

from ._dates import Date, find_date, is_about
from ._index import Index
from ._language import PLAIN_WORDS
from ._text import one_line
from ._words import stem, terms, words

_MOST_TERMS = 24  # of a long cue, the rarest
_NAME_SHARE = 32  # a speaker's name mostly says whose words are wanted, and counts this much less as a word
_PLAIN_TERMS = frozenset(map(stem, PLAIN_WORDS))  # common in English, however rare in a small archive
_ONE_SUBJECT = 4  # this many turns of an episode that share a word make it no commoner than one would


@dataclass(frozen=True)
class Term:
    text: str
    postings: dict[int, int]
    weight: int
    episode_weight: int
    rarity: int  # its weight as evidence of relevance; none for a name or a plain word


@dataclass(frozen=True)
class Query:
    terms: list[Term]  # those in the index, rarest first
    speakers: set[str]
    dates: set[Date]
    wants_time: bool
    enough: float  # the rarity that makes an entry wholly relevant


def _idf(count: int, total: int) -> int:
    """In 1,024ths, rounded up, so that the last bit of a logarithm does not decide a rank."""
    return int(1024 * math.log(1 + (total - count + 0.5) / (count + 0.5))) + 1


def read_query(index: Index, text: str) -> Query:
    total = len(index.length)
    unique = _idf(1, total)
    known, mass = [], 0
    speakers: set[str] = set()
    for term in set(terms(text)):
        named, postings = index.by_name.get(term, ()), index.postings.get(term, {})
        episodes = len(index.episode_postings.get(term, ()))
        rarity = 0 if named or term in _PLAIN_TERMS else _idf(max(episodes, len(postings) // _ONE_SUBJECT, 1), total)
        speakers.update(named)
        mass += rarity
        if postings:
            share = _NAME_SHARE if named else 1
            weights = _idf(len(postings), total) // share + 1, _idf(episodes, index.episode_count) // share
            known.append(Term(term, postings, *weights, rarity))
    known.sort(key=lambda term: (-term.weight, term.text))
    asked = find_date(text) if index.by_date else None
    start = words(text[:40])[:2]
    return Query(
        known[:_MOST_TERMS],
        speakers,
        {told for told in index.by_date if is_about(asked, told)} if asked else set(),
        start[:1] == ["when"] or start == ["how", "long"],
        # A long cue shares more words with anything by chance, though not in proportion.
        math.sqrt(mass * min(mass, unique)),
    )


def without_names(index: Index, text: str) -> str:
    """An embedding gives a name more weight than it deserves when speakers are matched anyway."""
    kept = [word for word in one_line(text).split(" ") if not any(term in index.by_name for term in terms(word))]
    return " ".join(kept) or text
