"""The leak gate: no training while a name from the books survives."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from lanewright.errors import LanewrightError
from lanewright.progress import Progress
from lanewright.voice.corpus.folder import Corpus, read_corpus, read_manifest
from lanewright.voice.corpus.sources import read_source
from lanewright.voice.rename.lexicon import fold
from lanewright.voice.rename.record import RenamingRecord, read_record
from lanewright.voice.rename.suspects import suspects_in
from lanewright.voice.rename.watcher import Watcher

LEAK_REMEDY = "remove them, or list them in names.yaml (as `keep`, if they are harmless) and rename again"
_PLANTED_NAMES = 20
_STRANGER = "Quillifer"
_PLANTINGS = ("and then {} came in", "it was {}'s turn", '"Ask for {}!"')


@dataclass(frozen=True)
class Leak:
    name: str
    count: int
    where: str  # the first place
    excerpt: str


@dataclass(frozen=True)
class LeakReport:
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
            names = ", ".join(f"{leak.name} ({leak.where})" for leak in self.leaks[:5])
            more = f" and {len(self.leaks) - 5} more" if len(self.leaks) > 5 else ""
            raise LanewrightError(
                f"names from the books survive in {what}: {names}{more}",
                remedy=LEAK_REMEDY,
            )
        if not self.passed:
            missed = f"the leak gate missed {self.planted - self.caught} of the names that it planted"
            raise LanewrightError(f"{missed}, so it cannot clear {what}", remedy="please report it")


class LeakGate:
    def __init__(self, record: RenamingRecord) -> None:
        self._record = record
        self._watcher = Watcher(record.watched, record.kept)

    def names_in(self, text: str, work: str | None = None) -> list[str]:
        return list(dict.fromkeys(name for name, _ in self._watcher.sightings(text, work)))

    def check(self, texts: Iterable[tuple[str, str]]) -> LeakReport:
        """Each text comes with a few words that say where it is."""
        return self._check((where, text, None) for where, text in texts)

    def check_corpus(self, corpus: Corpus) -> LeakReport:
        return self._check((chapter.file, chapter.text, chapter.work) for chapter in corpus.chapters)

    def _check(self, texts: Iterable[tuple[str, str, str | None]]) -> LeakReport:
        leaks: dict[str, Leak] = {}
        sample = ""
        for where, text, work in texts:
            sample = sample or text[:300]
            for name, excerpt in self._watcher.sightings(text, work):
                leak = leaks.get(name) or Leak(name, 0, where, excerpt)
                leaks[name] = replace(leak, count=leak.count + 1)
        caught = list(self._control(sample))
        found = sorted(leaks.values(), key=lambda leak: -leak.count)
        return LeakReport(found, len(self._record.watched), len(caught), sum(caught), self._blind_spots())

    def _control(self, sample: str) -> Iterator[bool]:
        """Plant names in the text at hand, and see each found. A gate that finds none proves nothing."""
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
            spots.append(f"names that are also words ({_some(words)}), where case or place does not show the name")
        if self._record.kept:
            spots.append(f"what the map keeps ({_some(self._record.kept)})")
        return [*spots, "nationalities, months, and the names of God and of feasts, which are left as they are"]


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")


def open_gate(corpus: Corpus) -> LeakGate:
    return LeakGate(read_record(corpus.path, corpus.manifest))


def require_no_leaks(corpus: Corpus) -> LeakReport:
    report = open_gate(corpus).check_corpus(corpus)
    report.require(str(corpus.path))
    return report


def search(folder: Path, files: Sequence[Path], progress: Progress) -> LeakReport:
    """The corpus as it is now, edited or not; or else the files."""
    manifest = read_manifest(folder)
    gate = LeakGate(read_record(folder, manifest))
    progress.step("searching for the books' names")
    if not files:
        return gate.check_corpus(read_corpus(folder, manifest))
    lines = ((file, enumerate(_searchable(file).split("\n"), 1)) for file in files)
    return gate.check((f"{file}:{number}", line) for file, numbered in lines for number, line in numbered)


def _searchable(file: Path) -> str:
    """In a file of JSON, a name may stand behind an escape: "\\nAnn", "Ad\\u00e8le"."""
    text = re.sub(r"\\u([0-9a-fA-F]{4})", lambda match: chr(int(match[1], 16)), read_source(file)[0].text)
    return re.sub(r"\\[nrt]", "\t", text)
