"""List and search what a run's minds have archived. A turn that several of them hold is given once."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from lanewright.config.messages import suggestion
from lanewright.errors import LanewrightError
from lanewright.journal import Entry, Journal
from lanewright.psyche.life import read_journal
from lanewright.psyche.record import PsycheRun
from lanewright.store.runs import Record

MAX_QUERY_LETTERS = 500


@dataclass(frozen=True)
class Archives:
    """The archives that one life's voices can reach: their own, and the other life's if they are shared."""

    run: PsycheRun
    life: str
    voice: str | None = None  # only this mind's archive
    speaker: str | None = None  # only what this one said

    def entries(self) -> list[Record]:
        """Return every entry, oldest first."""
        found: dict[tuple[object, ...], Record] = {}
        for owner, journal in self._journals():
            past = self._past_epochs(owner)
            for entry in filter(self._is_wanted, journal.archive):
                record = _described(owner, journal, entry, past)
                found.setdefault(tuple(record.values()), record)
        return sorted(found.values(), key=lambda record: record["epoch"])

    def search(self, query: str, limit: int) -> list[Record]:
        """Return the best hits. Words that were said in several epochs have the epoch of the best."""
        if len(query) > MAX_QUERY_LETTERS:
            raise LanewrightError(f"the query is longer than {MAX_QUERY_LETTERS} characters", remedy="shorten it")
        found: dict[tuple[str, str, str], Record] = {}
        for owner, journal in self._journals():
            past = self._past_epochs(owner)
            hits = journal.archive.search(query, len(journal.archive) if self.speaker else limit)
            for hit in filter(self._is_wanted, hits):
                record: Record = _described(owner, journal, hit, past) | {"relevance": 0, "voices": []}
                record = found.setdefault((owner, hit.speaker, hit.text), record)
                record["relevance"] = max(record["relevance"], hit.relevance)
                record["voices"] += [journal.speaker] * (journal.speaker not in record["voices"])
        return sorted(found.values(), key=lambda record: -record["relevance"])[:limit]

    def _journals(self) -> Iterator[tuple[str, Journal]]:
        minds = [mind.name for mind in self.run.cast.minds]
        if self.voice and self.voice not in minds:
            raise LanewrightError(f"no voice is named {self.voice!r:.60}", remedy=suggestion(self.voice, minds))
        for owner in self.run.names if self.run.fact("shared_archives") else [self.life]:
            for mind in [self.voice] if self.voice else [voice.name for voice in self.run.cast.voices]:
                yield owner, read_journal(self.run, owner, mind)

    def _past_epochs(self, life: str) -> int:
        return int(self.run.fact("totals")[life]["past_epochs"])

    def _is_wanted(self, entry: Entry) -> bool:
        return not self.speaker or entry.speaker == self.speaker


def _described(life: str, journal: Journal, entry: Entry, past_epochs: int) -> Record:
    """A past ends at epoch 0. A ledger line has no speaker, and has the epoch after which it was archived."""
    kind, number, _ = entry.episode.split("-")
    epoch = int(number) if kind == "epoch" else _epoch_before(journal, int(number))
    return {"life": life, "epoch": epoch - past_epochs, "speaker": entry.speaker, "text": entry.text}


def _epoch_before(journal: Journal, dream: int) -> int:
    """A dream fills the archive before it is itself stored, so the journal may still lack it."""
    dreams = journal.dreams
    return dreams[dream - 1].after_epoch if dream <= len(dreams) else journal.epochs[-1].number
