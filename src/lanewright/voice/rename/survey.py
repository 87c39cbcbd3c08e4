"""Count how a corpus uses each capitalised word."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from lanewright.progress import Progress
from lanewright.voice.corpus.folder import Chapter
from lanewright.voice.rename import lexicon
from lanewright.voice.rename.lexicon import fold, is_common
from lanewright.voice.rename.mentions import WORD, Mention, mentions_in

# "Him", and "her" with no noun after it, are mostly someone else: "Ann looked at him".
_PRONOUN = re.compile(
    r"(?i)\b(?:(?P<male>he|his|himself)|(?P<female>she|herself|her(?= [a-z])"
    r"(?! (?:to|in|at|and|with|a|the|as|for|from|that|by|on|so)\b)))\b"
)
_REACH = 110  # characters after a name in which a pronoun is taken to stand for it
_SPEECH = re.compile(r'"[^"]*(?:"|$)')
_FIRST_PERSON = 1 / 150  # "I" as a share of the narration's words; third-person novels stay far below


@dataclass
class WordUsage:
    """Of one word in one work."""

    spellings: Counter[str] = field(default_factory=Counter)
    signs: Counter[str] = field(default_factory=Counter)
    titles: Counter[str] = field(default_factory=Counter)  # directly before it, where it ends the name
    leading_titles: Counter[str] = field(default_factory=Counter)  # where more of the name follows
    pronouns: Counter[str] = field(default_factory=Counter)
    precedes: Counter[str] = field(default_factory=Counter)
    follows: Counter[str] = field(default_factory=Counter)

    @property
    def count(self) -> int:
        return self.spellings.total()


@dataclass
class WordSurvey:
    usages: dict[str, dict[str, WordUsage]] = field(default_factory=lambda: defaultdict(lambda: defaultdict(WordUsage)))
    lower: Counter[str] = field(default_factory=Counter)
    lower_in: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    runs: Counter[str] = field(default_factory=Counter)  # of capitalised words, as spelt
    first_person: set[str] = field(default_factory=set)

    def total(self, key: str) -> WordUsage:
        total = WordUsage()
        for usage in self.usages.get(key, {}).values():
            for name, counter in vars(usage).items():
                getattr(total, name).update(counter)
        return total


def take_survey(chapters: Sequence[Chapter], progress: Progress) -> WordSurvey:
    survey, narration = WordSurvey(), defaultdict[str, Counter[str]](Counter)
    for chapter in chapters:
        for word, count in Counter(WORD.findall(chapter.text)).items():
            if word[0].islower():
                survey.lower[fold(word)] += count
                survey.lower_in[chapter.work][fold(word)] += count
    for chapter in chapters:
        progress.step(f"looking for names in {chapter.work}, chapter {chapter.number}")
        for paragraph in chapter.paragraphs:
            told = _SPEECH.sub(" ", paragraph).split()
            narration[chapter.work].update(words=len(told), I=told.count("I"))
            _add_paragraph(survey, chapter.work, paragraph)
    survey.first_person = {work for work, told in narration.items() if told["I"] > _FIRST_PERSON * told["words"]}
    return survey


def _add_paragraph(survey: WordSurvey, work: str, text: str) -> None:
    mentions = mentions_in(text)
    rival = len(text)  # where the next name starts, which would claim any pronoun after it
    for mention in reversed(mentions):
        usage = survey.usages[mention.key][work]
        usage.spellings[mention.text] += 1
        usage.signs.update(_signs(mention, text))
        if mention.title:
            goes_on = mention.next and not is_common(mention.next.key)
            (usage.leading_titles if goes_on else usage.titles)[mention.title] += 1
        if mention.next and (mention.mid or mention.shouted or not survey.lower[mention.key]):
            usage.precedes[mention.next.key] += 1
        if mention.previous and (mention.previous.mid or not survey.lower[mention.previous.key]):
            usage.follows[mention.previous.key] += 1
        if mention.next and mention.mid and not mention.shouted and not (mention.previous and mention.previous.mid):
            survey.runs[_run(mention, text)] += 1
        if not is_common(mention.key) and (gender := _pronoun(mention, text, rival)):
            usage.pronouns[gender] += 1
        if mention.key in lexicon.TITLES or (mention.mid and not mention.previous and not is_common(mention.key)):
            rival = mention.start


def _run(first: Mention, text: str) -> str:
    last = first
    while last.next:
        last = last.next
    return text[first.start : last.end]


def _signs(mention: Mention, text: str) -> list[str]:
    before, after, named = mention.before, mention.after, mention.mid and not mention.shouted
    article = before in lexicon.DETERMINERS
    signs = {
        "mid": named,
        "shouted": mention.shouted,
        "spoken": mention.spoken,
        "possessive": mention.possessive,
        "article": named and article,
        "bare": named and not (article or mention.title or mention.previous),
        "speaks": (named and before in lexicon.SPEECH_VERBS) or (after in lexicon.SPEECH_VERBS and not article),
        "acts": not mention.mid and (after in lexicon.PAST_VERBS or after.endswith("ed")),
        "called": not mention.mid and mention.spoken and text[mention.end : mention.end + 1] in (",", "!", "?"),
        "located": named and before in lexicon.PLACE_PREPOSITIONS and not mention.possessive,
        "landmark": bool(mention.next and mention.next.key in lexicon.PLACE_ENDINGS)
        or bool(mention.previous and mention.previous.key in lexicon.PLACE_BEGINNINGS),
    }
    return [sign for sign, holds in signs.items() if holds]


def _pronoun(mention: Mention, text: str, rival: int) -> str | None:
    """Someone who is spoken to is "you", so the pronouns near their name are other people's."""
    end = (mention.next or mention).end
    if mention.possessive or (mention.spoken and text[end : end + 1] != " "):
        return None
    if mention.before in lexicon.OBJECT_PREPOSITIONS:
        return None
    window = text[end : min(rival, end + _REACH)].partition('"')[0]
    found = _PRONOUN.search(window if len(window) < _REACH else window.rpartition(" ")[0])
    return found.lastgroup if found else None
