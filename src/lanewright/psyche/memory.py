"""Looking into a run's journals, beside their writer."""

from __future__ import annotations

from lanewright.errors import LanewrightError
from lanewright.journal import Journal
from lanewright.psyche.life import journal_folder, plainly
from lanewright.psyche.record import Run
from lanewright.store.runs import Record

MAX_QUERY_LETTERS = 500


def _journal(run: Run, life: str, mind: str) -> Journal:
    with plainly():
        return Journal(path=journal_folder(run.folder, life, mind), read_only=True)


def minds(run: Run, life: str) -> list[Record]:
    def described(name: str, budget: int) -> Record:
        journal = _journal(run, life, name)
        return {
            "voice": name,
            "identity": journal.identity,
            "ledger": journal.ledger,
            "tokens": journal.usage.tokens,
            "budget_tokens": budget,
            "archived": len(journal.archive),
            "too_similar": journal.policy.too_similar,
            # The first dream has no passage to be compared with.
            "drift": [
                {"number": dream.number, "similarity": dream.similarity, "extractive": "identity" in dream.extractive}
                for dream in journal.dreams[1:]
            ],
            "dreams": len(journal.dreams),
        }

    return [described(mind.name, mind.budget_tokens) for mind in run.cast.minds]


def search(run: Run, life: str, query: str, limit: int) -> list[Record]:
    """What this life's voices can find: their own archives, and with shared archives the other life's too."""
    if len(query) > MAX_QUERY_LETTERS:
        raise LanewrightError(f"the query is longer than {MAX_QUERY_LETTERS} characters", remedy="shorten it")
    found: dict[tuple[str, str, str], Record] = {}
    for owner in run.names if run.fact("shared_archives") else [life]:
        for voice in run.cast.voices:
            for hit in _journal(run, owner, voice.name).archive.search(query, limit):
                entry: Record = {"life": owner, "speaker": hit.speaker, "text": hit.text, "relevance": 0, "voices": []}
                entry = found.setdefault((owner, hit.speaker, hit.text), entry)
                entry["relevance"] = max(entry["relevance"], hit.relevance)
                entry["voices"] += [voice.name] * (voice.name not in entry["voices"])
    return sorted(found.values(), key=lambda entry: -entry["relevance"])[:limit]
