"""Ranking: a quick pass picks candidates, and each is then scored in full.

The score is BM25 over stems. An entry also counts the words of two entries on each side, and its episode's match. It
gains if the query names its speaker or its date, or asks when and the entry has a word of time, and a long entry gains
too. Among equals the newer comes first.

The quick pass reads postings from the rarest term up. In a large archive, a query made only of common words therefore
sees just the newest entries that have its rarest word, and a larger `k` can change the first hits.

The Go port does the same arithmetic in the same order, so that both give the same scores.
"""

from __future__ import annotations

import heapq
from collections.abc import Iterable
from itertools import islice

from ._index import ASKED, Index
from ._query import Query

# What a term is worth in an entry, by where it stands
IN_QUESTION = 0.5
BEFORE, ASKED_BEFORE, AFTER = 0.25, 0.8, 0.25  # an answer seldom repeats its question's words
TWO_BEFORE, TWO_AFTER = 0.15, 0.1
SATURATION, EPISODE_SATURATION, LENGTH_SHARE, COVERAGE = 2.0, 1.2, 0.4, 0.5  # the first and third are BM25's k1 and b
# Added to the words' score, of which the best is 1
EPISODE, ON_DATE, MEANING = 0.4, 0.2, 0.35
# Factors
SPEAKER, DATE, TIME, TIME_WANTED, SUBSTANCE = 1.7, 2.0, 1.1, 1.6, 0.6
# Standard scores of an embedding's closeness
MEANING_NEAR, MEANING_EPISODE, MEANING_FLOOR, MEANING_SURE = 0.2, 0.5, 0.5, 9.0

SCAN = 3000  # postings that the quick pass reads; commoner terms only add to entries found by then
SEEDS = 40
FEW = 500  # with no more postings than this, every match is scored in full
_GAINS = tuple(4 + min(sum(divmod(posting, ASKED)), 4) for posting in range(ASKED * ASKED))  # for repeating a term


def rank(index: Index, query: Query, k: int, closeness: list[float] | None) -> list[tuple[int, float, float]]:
    """Each hit's place, score and relevance. Among equals the newer comes first."""
    count = max(SEEDS, 2 * min(k, len(index.length)))
    seeds = set(_seeds(index, query, count))
    if closeness:
        seeds.update(heapq.nlargest(count, reversed(range(len(closeness))), key=closeness.__getitem__))
    candidates = _around(index, seeds)
    words = _word_scores(index, query, candidates)
    episodes = _episode_scores(index, query, {index.episode[place] for place in candidates})
    meanings = _meanings(index, closeness, candidates) if closeness else {}
    best_words, best_episode = max(words.values(), default=0) or 1, max(episodes.values(), default=0) or 1
    mean_length = index.total_length / len(index.length) or 1
    ranked = []
    for place in candidates:
        score = words.get(place, 0) / best_words + EPISODE * episodes[index.episode[place]] / best_episode
        score += MEANING * meanings.get(place, 0)
        if index.date[place] in query.dates:
            score += ON_DATE
        if not score and index.speaker[place] in query.speakers:
            score = 0.001
        if score:
            length = index.length[place]
            score *= _favour(index, query, place) * (1 + SUBSTANCE * length / (length + mean_length))
            ranked.append((int(score * 1e6), place))
    ranked.sort(reverse=True)
    return [(place, score / 1e6, _relevance(index, query, place, closeness)) for score, place in ranked[:k]]


def _favour(index: Index, query: Query, place: int) -> float:
    factor = SPEAKER if index.speaker[place] in query.speakers else 1.0
    if index.date[place] in query.dates:
        factor *= DATE
    if index.tells_time[place]:
        factor *= TIME_WANTED if query.wants_time else TIME
    return factor


def _seeds(index: Index, query: Query, count: int) -> list[int]:
    groups = [(index.by_date[date], SCAN // 4 // len(query.dates) + 1) for date in query.dates]
    groups += [(index.by_speaker[speaker], count) for speaker in query.speakers if not query.terms]
    sums = {place: 0 for places, newest in groups for place in places[-newest:]}
    room = max(SCAN, 8 * count)
    for number, term in enumerate(query.terms):
        weight, postings = term.weight, term.postings
        read = len(postings) <= room or number == 0
        for place in islice(reversed(postings), room) if read else sums.keys() & postings.keys():
            sums[place] = sums.get(place, 0) + weight * _GAINS[postings[place]]
        room -= min(len(postings), room) if read else 0
    if sum(len(term.postings) for term in query.terms) <= FEW:
        count = max(count, FEW)
    # Only to save time: no favour can lift an entry below this floor into the best.
    most = (
        (SPEAKER if query.speakers else 1) * (DATE if query.dates else 1) * (TIME_WANTED if query.wants_time else TIME)
    )
    floor = min(sorted(sums.values())[-count:], default=0) // most - 1
    favoured = [(weight * _favour(index, query, place), place) for place, weight in sums.items() if weight >= floor]
    return [place for _, place in heapq.nlargest(count, favoured)]


def _around(index: Index, places: Iterable[int]) -> set[int]:
    """These entries, and the two on each side of each."""
    found = set(places)
    for links in index.previous, index.following:
        step = set(places)
        for _ in range(2):
            step = set(map(links.__getitem__, step)) - {-1}
            found |= step
    return found


def _word_scores(index: Index, query: Query, candidates: set[int]) -> dict[int, float]:
    """BM25, in which an entry also counts its neighbours' words, and gains for covering more of the query."""
    sources, previous, following = _around(index, candidates), index.previous, index.following
    mean_length = index.total_length / len(index.length) or 1
    scores: dict[int, float] = {}
    covered: dict[int, int] = {}
    for term in query.terms:
        counts: dict[int, float] = {}
        for place in sorted(term.postings.keys() & sources):
            norm = 1 - LENGTH_SHARE + LENGTH_SHARE * index.length[place] / mean_length
            asked, stated = divmod(term.postings[place], ASKED)
            counts[place] = counts.get(place, 0) + (stated + IN_QUESTION * asked) / norm
            either = (stated + asked) / norm
            if (near := following[place]) >= 0:
                counts[near] = counts.get(near, 0) + (BEFORE * stated + ASKED_BEFORE * asked) / norm
                if (near := following[near]) >= 0:
                    counts[near] = counts.get(near, 0) + TWO_BEFORE * either
            if (near := previous[place]) >= 0:
                counts[near] = counts.get(near, 0) + AFTER * either
                if (near := previous[near]) >= 0:
                    counts[near] = counts.get(near, 0) + TWO_AFTER * either
        for place in counts.keys() & candidates:
            scores[place] = scores.get(place, 0) + term.weight * counts[place] / (counts[place] + SATURATION)
            covered[place] = covered.get(place, 0) + term.weight
    whole = sum(term.weight for term in query.terms)
    return {place: score * (1 + COVERAGE * covered[place] / whole) for place, score in scores.items()}


def _episode_scores(index: Index, query: Query, episodes: set[int]) -> dict[int, float]:
    scores = dict.fromkeys(episodes, 0.0)
    for term in query.terms:
        counts = index.episode_postings[term.text]
        for episode in counts.keys() & episodes:
            scores[episode] += term.episode_weight * counts[episode] / (counts[episode] + EPISODE_SATURATION)
    return scores


def _meanings(index: Index, closeness: list[float], candidates: set[int]) -> dict[int, float]:
    best: dict[int, float] = {}
    for episode, close in zip(index.episode, closeness, strict=True):
        best[episode] = max(best.get(episode, close), close)
    meanings = {}
    for place in candidates:
        meaning = closeness[place] + MEANING_EPISODE * best[index.episode[place]] + MEANING_FLOOR
        if (near := index.previous[place]) >= 0:
            meaning += MEANING_NEAR * (1 + index.asks[near]) * closeness[near]
        if (near := index.following[place]) >= 0:
            meaning += MEANING_NEAR * closeness[near]
        meanings[place] = max(meaning, 0)
    return meanings


def _relevance(index: Index, query: Query, place: int, closeness: list[float] | None) -> float:
    before = index.previous[place]  # an answer is as relevant as its question
    evidence = sum(
        term.rarity for term in query.terms if place in term.postings or term.postings.get(before, 0) >= ASKED
    )
    relevance = evidence / query.enough if evidence else 0
    if closeness:
        relevance = max(relevance, closeness[place] / MEANING_SURE)
    return int(1000 * min(relevance, 1)) / 1000
