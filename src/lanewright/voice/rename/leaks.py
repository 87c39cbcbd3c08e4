"""The leak gate: no training while a name from the books survives.

It has a detector of its own, which shares only word lists with the renamer, so that each sees what the other misses.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from lanewright.errors import LanewrightError
from lanewright.progress import Progress
from lanewright.voice.corpus.folder import Corpus, CorpusManifest, read_corpus, read_manifest
from lanewright.voice.corpus.sources import read_source
from lanewright.voice.corpus.typography import normalise
from lanewright.voice.rename.lexicon import ABBREVIATIONS, NEVER_SURNAMES, NOT_AFTER_A_NAME, fold, is_common, stems
from lanewright.voice.rename.namemap import MAP
from lanewright.voice.stored import Versioned, as_written, digest, read_record
from lanewright.voice.words import some

FORMAT_VERSION = 1
RECORD = "renaming.json"
_AGAIN = "run `lanewright adapter rename` again"

LEAK_REMEDY = "remove them, or list them in names.yaml (as `keep`, if they are harmless) and rename again"
_PLANTED_NAMES = 20
_STRANGER = "Quillifer"
_PLANTINGS = ("and then {} came in", "it was {}'s turn", '"Ask for {}!"')

_NEXT_WORD = re.compile(r" ([^\W\d_]+)")
_AFTER_A_TITLE = re.compile(r"(?<=\b[MD]r\. )|(?<=\b(?:Mrs\.|Miss) )")
_NEXT_OF_A_PHRASE = re.compile(r"(?:\.? +|[-']|' )([^\W\d_]+)")

LETTERS = re.compile(r"[^\W\d_]+")
_AFTER_AN_ABBREVIATION = "|".join(rf"(?<=\b{title.title()}\. )" for title in sorted(ABBREVIATIONS))
_MID_SENTENCE = re.compile(rf"(?<=[^\W\d_] )|(?<=[,;] )|{_AFTER_AN_ABBREVIATION}")
_TITLED = re.compile(r"\b(?:Mr\.|Mrs\.|Dr\.|Miss) (?P<name>[A-Z][a-z]{2,})(?![^\W\d_]|'t)")
_POSSESSIVE = re.compile(r"'s\b")


@dataclass(frozen=True)
class WatchedName:
    """A name from the books that the leak gate searches for."""

    name: Annotated[str, Field(pattern=r"[^\W\d_]")]
    is_word: bool = False  # a common word too
    bare: bool = False  # which is used as a name with no title
    only_in: tuple[str, ...] = ()


@dataclass(frozen=True)
class RenamingRecord(Versioned):
    """The contents of `renaming.json`: what the gate watches for, and what each name became."""

    watched: list[WatchedName]
    kept: list[str]
    copies: list[dict[str, str]]


def read_renaming(folder: Path, manifest: CorpusManifest) -> RenamingRecord:
    if manifest.renaming is None:
        remedy = f"run `lanewright adapter rename {folder} --out DIR`, and use DIR"
        raise LanewrightError("this corpus has not been renamed", where=str(folder), remedy=remedy)
    path, digests = folder / RECORD, manifest.renaming.files
    if (folder / MAP).exists() and digest(as_written(folder / MAP)) != digests.get(MAP):
        raise LanewrightError("the map was edited after the corpus was renamed", where=str(folder / MAP), remedy=_AGAIN)
    if digest(as_written(path)) != digests.get(RECORD):
        raise LanewrightError("this file is missing or has changed", where=str(path), remedy=_AGAIN)
    return read_record(path, RenamingRecord, FORMAT_VERSION, _AGAIN)


@dataclass(frozen=True)
class Leak:
    """A name from the books that was found in a text."""

    name: str
    count: int
    where: str  # the first place
    excerpt: str


@dataclass(frozen=True)
class LeakReport:
    """What the gate found, how its control did, and what it cannot see."""

    leaks: list[Leak]
    watched: int
    planted: int
    caught: int
    blind_spots: list[str]

    @property
    def verdict(self) -> str:
        return "fail" if self.leaks else "pass" if self.caught == self.planted else "inconclusive"

    @property
    def passed(self) -> bool:
        return self.verdict == "pass"

    def document(self) -> dict[str, Any]:
        return {
            "verdict": self.verdict,
            "watched": self.watched,
            "leaks": [asdict(leak) for leak in self.leaks],
            "control": {"planted": self.planted, "caught": self.caught},
            "blind_spots": self.blind_spots,
        }

    def require(self, what: str) -> None:
        if self.leaks:
            names = some([f"{leak.name} ({leak.where})" for leak in self.leaks], 5)
            raise LanewrightError(f"names from the books survive in {what}: {names}", remedy=LEAK_REMEDY)
        if not self.passed:
            missed = f"the leak gate missed {self.planted - self.caught} of the names that it planted"
            raise LanewrightError(f"{missed}, so it cannot clear {what}", remedy="please report it")


class LeakGate:
    """Finds watched names in any letter case, with or without accents, and with an ending."""

    def __init__(self, record: RenamingRecord) -> None:
        self._record = record
        self._kept = set(map(fold, record.kept))
        self._by_first: dict[str, list[tuple[WatchedName, list[str]]]] = {}
        for each in record.watched:
            first, *rest = LETTERS.findall(each.name)
            self._by_first.setdefault(fold(first), []).append((each, rest))

    def sightings(self, text: str, work: str | None) -> Iterator[tuple[str, str]]:
        """Yield each name with the words around it. Given a work, only the names that count in it."""
        if not text.isascii():
            text = unicodedata.normalize("NFKC", normalise(text))
        text = text.replace("_", "").replace("*", "")  # a model's Markdown
        for word in LETTERS.finditer(text):
            key = fold(word[0])
            if key in self._by_first or word[0][0].isupper():
                for each in self._as_itself(word, key) if key in self._by_first else self._with_an_ending(word, key):
                    if not work or work in (each.only_in or [work]) or _AFTER_A_TITLE.match(text, word.start()):
                        yield each.name, " ".join(text[max(0, word.start() - 30) : word.end() + 40].split())
                        break

    def _as_itself(self, word: re.Match[str], key: str) -> Iterator[WatchedName]:
        if word.string.startswith("'t", word.end()):  # Don't
            return
        for each, rest in self._by_first[key]:
            if _goes_on(word, rest) if rest else not each.is_word or _is_used_as_a_name(word, each.bare):
                yield each

    def _with_an_ending(self, word: re.Match[str], key: str) -> Iterator[WatchedName]:
        if key in self._kept:
            return
        for stem, ending in stems(key):
            for each, rest in self._by_first.get(stem, ()):
                is_plural = not each.is_word and ending in ("s", "es")
                if not rest and (is_plural or _is_used_as_a_name(word, bare=False)):
                    yield each

    def names_in(self, text: str, work: str | None = None) -> list[str]:
        return list(dict.fromkeys(name for name, _ in self.sightings(text, work)))

    def check_corpus(self, corpus: Corpus) -> LeakReport:
        return self.check((chapter.file, chapter.text, chapter.work) for chapter in corpus.chapters)

    def check(self, texts: Iterable[tuple[str, str, str | None]]) -> LeakReport:
        """Search texts, each given as (where it is, text, its work or None)."""
        leaks: dict[str, Leak] = {}
        sample = ""
        for where, text, work in texts:
            sample = sample or text[:300]
            for name, excerpt in self.sightings(text, work):
                leak = leaks.get(name) or Leak(name, 0, where, excerpt)
                leaks[name] = replace(leak, count=leak.count + 1)
        caught = list(self._control(sample))
        found = sorted(leaks.values(), key=lambda leak: -leak.count)
        return LeakReport(found, len(self._record.watched), len(caught), sum(caught), self._blind_spots())

    def _control(self, sample: str) -> Iterator[bool]:
        """Plant names in the text, and yield whether each is found. A gate that finds none proves nothing."""
        yield fold(_STRANGER) in suspects_in([f"{sample} {_PLANTINGS[0].format(_STRANGER)}"])
        watched = self._record.watched
        for each in watched[:: max(1, len(watched) // _PLANTED_NAMES)][:_PLANTED_NAMES]:
            forms = [planting.format(each.name) for planting in _PLANTINGS]
            for form in forms if each.is_word else [*forms, forms[0].upper()]:
                yield each.name in self.names_in(f"{sample} {form}")

    def _blind_spots(self) -> list[str]:
        words = [each.name for each in self._record.watched if each.is_word]
        spots = [
            "a name that the books only ever put at the start of a sentence, or never capitalise",
            "a name that only ever follows a bracket, a quote or a dash",
            "a common word that is a name with no title or other sign of one",
            "a name misspelt or translated, initials, and whoever is known by a description or by the plot",
        ]
        if words:
            spots.append(f"names that are also words ({some(words, 5)}), where case or place does not show the name")
        if self._record.kept:
            spots.append(f"what the map keeps ({some(self._record.kept, 5)})")
        return [*spots, "nationalities, months, and the names of God and of feasts, which are left as they are"]


def open_gate(corpus: Corpus) -> LeakGate:
    return LeakGate(read_renaming(corpus.path, corpus.manifest))


def require_no_leaks(corpus: Corpus) -> LeakReport:
    report = open_gate(corpus).check_corpus(corpus)
    report.require(str(corpus.path))
    return report


def search(folder: Path, files: Sequence[Path], progress: Progress) -> LeakReport:
    """Search the given files, or if there are none the corpus as it is now, edited or not."""
    manifest = read_manifest(folder)
    gate = LeakGate(read_renaming(folder, manifest))
    progress.step("searching for the books' names")
    if not files:
        return gate.check_corpus(read_corpus(folder, manifest))
    lines = ((file, enumerate(_searchable(file).split("\n"), 1)) for file in files)
    return gate.check((f"{file}:{number}", line, None) for file, numbered in lines for number, line in numbered)


def _searchable(file: Path) -> str:
    """Read a file with its JSON escapes undone, since one may hide a name: "\\nAnn", "Ad\\u00e8le"."""
    text = re.sub(r"\\u([0-9a-fA-F]{4})", lambda match: chr(int(match[1], 16)), read_source(file)[0].text)
    return re.sub(r"\\[nrt]", "\t", text)


def _goes_on(word: re.Match[str], rest: list[str]) -> bool:
    end = word.end()
    for wanted in rest:
        found = _NEXT_OF_A_PHRASE.match(word.string, end)
        if not found or fold(found[1]) != fold(wanted) or (wanted[0].isupper() and found[1][0].islower()):
            return False
        end = found.end()
    return word[0][0].isupper()


def _is_used_as_a_name(word: re.Match[str], bare: bool) -> bool:
    """Return whether a name that is also a common word stands here as the name."""
    if word[0][0].islower() or word[0].isupper():
        return False
    following = _NEXT_WORD.match(word.string, word.end())
    if bare and not (following and fold(following[1]) in NOT_AFTER_A_NAME):
        return True
    return bool(_MID_SENTENCE.match(word.string, word.start()) or _POSSESSIVE.match(word.string, word.end()))


def suspects_in(texts: Iterable[str]) -> dict[str, str]:
    """Find words that are always capitalised, even in mid-sentence. Map each folded word to its spelling."""
    plain: set[str] = set()
    marked: dict[str, str] = {}
    for text in texts:
        for match in LETTERS.finditer(text):
            word = match[0]
            if word[0].islower():
                plain.add(word)
            elif word not in marked and word[0].isupper() and _is_unexplained(match):
                marked[word] = fold(word)
    common = set(map(fold, plain))
    return {key: word for word, key in sorted(marked.items()) if key not in common and not is_common(key)}


def titled_in(texts: Iterable[str]) -> dict[str, str]:
    """Find words after a title, which are names even if common. Map each phrase to its folded word."""
    found = {match[0]: fold(match["name"]) for text in texts for match in _TITLED.finditer(text)}
    return {phrase: key for phrase, key in found.items() if key not in NEVER_SURNAMES}


def _is_unexplained(capital: re.Match[str]) -> bool:
    if re.fullmatch("[IVXLCDM]+", capital[0]):
        return False
    return bool(
        _MID_SENTENCE.match(capital.string, capital.start()) or _POSSESSIVE.match(capital.string, capital.end())
    )
