"""The inverted index. Entries are known by their place in the archive."""

from __future__ import annotations

from ._dates import Date, find_date
from ._language import STOP_WORDS, TIME_WORDS
from ._text import sentences
from ._values import Entry
from ._words import stem, terms, words

ASKED = 16  # a posting is the times that a term is stated, plus this for each time that it is asked about
_TIME_TERMS = frozenset(map(stem, TIME_WORDS))


def name_terms(speaker: str) -> list[str]:
    """Not single characters, such as an initial or half of a Chinese name, unless there is nothing else."""
    found = terms(speaker)
    return [term for term in found if len(term) > 1] or found


class Index:
    def __init__(self) -> None:
        self.postings: dict[str, dict[int, int]] = {}
        self.episode_postings: dict[str, dict[int, int]] = {}  # an episode is known by its first entry's place
        self.episode_count = 0  # an entry without an episode is one by itself
        self.total_length = 0
        self.by_speaker: dict[str, list[int]] = {}
        self.by_name: dict[str, list[str]] = {}  # the speakers that a term can mean
        self.by_date: dict[Date, list[int]] = {}
        # One item for each entry:
        self.length: list[int] = []
        self.previous: list[int] = []  # in the same episode, or -1
        self.following: list[int] = []
        self.episode: list[int] = []
        self.speaker: list[str] = []
        self.date: list[Date | None] = []
        self.asks: list[bool] = []
        self.tells_time: list[bool] = []
        self._latest: dict[str, int] = {}  # each episode's last entry
        self._stems: dict[str, str] = {}
        self._last_date: tuple[str, Date | None] = ("", None)

    def add(self, entry: Entry) -> None:
        place = len(self.length)
        self._link(place, entry.episode)
        self._attribute(place, entry.speaker, entry.when)
        stated: list[str] = []
        asked: list[str] = []
        # U+FEFF is a space between sentences, though `words` alone would drop it.
        for sentence in sentences(entry.text) if "?" in entry.text or "\ufeff" in entry.text else [entry.text]:
            (asked if sentence.rstrip(" ").endswith("?") else stated).extend(self._terms(sentence))
        self.length.append(len(stated) + len(asked))
        self.total_length += self.length[-1]
        self.asks.append("?" in entry.text)
        self.tells_time.append(not _TIME_TERMS.isdisjoint(stated))
        episode = self.episode[-1]
        for found, step in (stated + self._terms(entry.key), 1), (asked, ASKED):
            for term in found:
                if term not in self.postings:
                    self.postings[term], self.episode_postings[term] = {}, {}
                counts, totals = self.postings[term], self.episode_postings[term]
                if (count := counts.get(place, 0)) // step % ASKED < ASKED - 1:
                    counts[place] = count + step
                totals[episode] = totals.get(episode, 0) + 1

    def _terms(self, text: str) -> list[str]:
        known = self._stems
        found = words(text) if text else ()
        return [known.get(word) or known.setdefault(word, stem(word)) for word in found if word not in STOP_WORDS]

    def _link(self, place: int, episode: str) -> None:
        before = self._latest.get(episode, -1)
        self.previous.append(before)
        self.following.append(-1)
        self.episode.append(self.episode[before] if before >= 0 else place)
        if before >= 0:
            self.following[before] = place
        else:
            self.episode_count += 1
        if episode:
            self._latest[episode] = place

    def _attribute(self, place: int, speaker: str, when: str) -> None:
        if speaker not in self.by_speaker:
            self.by_speaker[speaker] = []
            for term in name_terms(speaker):
                self.by_name.setdefault(term, []).append(speaker)
        self.by_speaker[speaker].append(place)
        self.speaker.append(speaker)
        if when != self._last_date[0]:
            self._last_date = when, find_date(when)
        self.date.append(date := self._last_date[1])
        if date:
            self.by_date.setdefault(date, []).append(place)
