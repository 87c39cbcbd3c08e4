"""Count how a corpus uses each capitalised word, from what stands around each mention of it."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from lanewright.progress import Progress
from lanewright.voice.corpus.folder import Chapter
from lanewright.voice.rename import lexicon
from lanewright.voice.rename.lexicon import ABBREVIATIONS, KIN, PARTICLES, TITLES, fold, is_common

WORD = re.compile(r"(?:\b[OD]'(?=[A-Z][^\W\d_]))?[^\W\d_]+")
_NOT_PLAIN_LOWER = re.compile(r"(?<![^\W\d_])(?:[OD]'(?=[A-Z][^\W\d_]))?[^\W\d_a-z][^\W\d_]*")
_WORD_BEFORE = re.compile(r"(?<![^\W\d_])([^\W\d_]+)(\.?) $")
_WORD_AFTER = re.compile(r" ([^\W\d_]+)")
_MID_SENTENCE = re.compile(r"(?:[^\W_]|[,;&]|,[\"']|[^\W_][')])\s$|[^\W\d_][-']$")
_POSSESSIVE = re.compile(r"'[sS](?![^\W\d_])|(?<=s)' (?=[a-z])")

# "Him", and "her" with no noun after it, are mostly someone else: "Ann looked at him".
_PRONOUN = re.compile(
    r"(?i)\b(?:(?P<male>he|his|himself)|(?P<female>she|herself|her(?= [a-z])"
    r"(?! (?:to|in|at|and|with|a|the|as|for|from|that|by|on|so)\b)))\b"
)
_REACH = 110  # characters after a name in which a pronoun is taken to stand for it
_SPEECH = re.compile(r'"[^"]*(?:"|$)')
_FIRST_PERSON = 1 / 150  # "I" as a share of the narration's words; third-person novels stay far below


@dataclass(slots=True)
class Mention:
    """One capitalised word in a paragraph, with what stands around it."""

    start: int
    end: int
    text: str
    key: str
    before: str  # the word before, folded, if only a space parts them
    after: str
    title: str  # the one that stands directly before it
    mid: bool  # where a common word would have no capital
    possessive: bool
    spoken: bool
    previous: Mention | None = None  # in a run of capitalised words
    next: Mention | None = None

    @property
    def shouted(self) -> bool:
        return self.text.isupper()


def mentions_in(text: str) -> list[Mention]:
    found: list[Mention] = []
    quotes = position = 0
    for match in _NOT_PLAIN_LOWER.finditer(text):
        if not match[0][0].isupper():
            continue
        start, end = match.span()
        quotes, position = quotes + text.count('"', position, start), start
        lead = text[max(0, start - 24) : start]
        word = _WORD_BEFORE.search(lead)
        before = fold(word[1]) if word else ""
        shortened = bool(word and word[2] and word[1][0].isupper() and (before in ABBREVIATIONS or _is_initial(before)))
        if word and word[2] and not shortened:
            before = ""
        following = _WORD_AFTER.match(text, end)
        mention = Mention(
            start,
            end,
            match[0],
            fold(match[0]),
            before,
            after=fold(following[1]) if following else "",
            title=before if before in KIN or (before in TITLES and word and word[1][0].isupper()) else "",
            mid=(shortened and before in ABBREVIATIONS) or (bool(_MID_SENTENCE.search(lead[-3:])) and lead[-1] != "\n"),
            possessive=bool(_POSSESSIVE.match(text, end)),
            spoken=quotes % 2 == 1,
        )
        if found:
            _link(found[-1], mention, text[found[-1].end : start] if start - found[-1].end < 12 else "!", shortened)
        found.append(mention)
    return found


def _is_initial(key: str) -> bool:
    return len(key) == 1 and key != "i"


def _link(first: Mention, second: Mention, between: str, shortened: bool) -> None:
    particles = between.split()
    joined = between == " " or (between == ". " and shortened)
    if particles and between[-1] == " " and PARTICLES.issuperset(particles[particles[0] == "." :] or ["."]):
        joined = between[0] == " " or first.key in ABBREVIATIONS
        second.title = first.key if joined and first.key in TITLES else ""
    if joined and "i" not in (first.key, second.key):
        first.next, second.previous = second, first


@dataclass
class WordUsage:
    """Counts of how one work uses one capitalised word."""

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
    """Counts of how a whole corpus uses its words, from which names are detected."""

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
    """Return the gender of the pronoun that follows a name. One who is spoken to is "you", and so has none."""
    end = (mention.next or mention).end
    if mention.possessive or (mention.spoken and text[end : end + 1] != " "):
        return None
    if mention.before in lexicon.OBJECT_PREPOSITIONS:
        return None
    window = text[end : min(rival, end + _REACH)].partition('"')[0]
    found = _PRONOUN.search(window if len(window) < _REACH else window.rpartition(" ")[0])
    return found.lastgroup if found else None
