"""Write, read and search a life's journals. They follow the run's record, and catch up with it after a kill."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from lanewright.errors import LanewrightError
from lanewright.journal import Dream, InputError, Journal, JournalError, Policy
from lanewright.psyche import texts
from lanewright.psyche.cast import Cast
from lanewright.psyche.record import PsycheRun
from lanewright.store.runs import Record

_POLICY = Policy(rest_epochs=10)  # or a life would dwell on one memory


def journal_folder(run: Path, life: str, mind: str) -> Path:
    return run / "journals" / life / mind


def turns_of(event: Record) -> list[tuple[str, str]]:
    """Return an epoch's turns as each voice remembers them."""
    situation, heard = event["situation"], event["heard"]
    opening = [(situation["speaker"], situation["text"])] if situation else []
    crossing = [(texts.WORLD, f'{heard["from"]} says: "{heard["text"]}"')] if heard else []
    return [*opening, *((turn["speaker"], turn["text"]) for turn in event["turns"]), *crossing]


def dream_event(life: str, epoch: int, voice: str, dream: Dream, requests: Sequence[Record] = ()) -> Record:
    return {
        **{"kind": "dream", "life": life, "epoch": epoch, "voice": voice},
        **{name: getattr(dream, name) for name in ("number", "identity", "lines", "similarity", "extractive")},
        **{name: getattr(dream, name) for name in ("dropped", "tokens_before", "tokens_after")},
        "requests": list(requests),
    }


class OpenLife:
    """One life of a run, with its minds' journals open for writing."""

    def __init__(self, name: str, cast: Cast, journals: dict[str, Journal]) -> None:
        self.name, self.cast, self.journals = name, cast, journals

    def remember(self, event: Record, minds: Sequence[str] | None = None) -> None:
        for mind in self.journals if minds is None else minds:
            _append(self.journals[mind], self._outside(event) if mind == texts.NARRATOR else turns_of(event))

    def _outside(self, event: Record) -> list[tuple[str, str]]:
        """Return what the Narrator hears of an epoch: what was said aloud, and what its guardrails decided."""
        # A past may have voices that this cast lacks.
        inner = {*texts.VOICES, *(voice.name for voice in self.cast.voices)} - {self.cast.speaker}
        turns = [
            (self.name if speaker == self.cast.speaker else speaker, text)
            for speaker, text in turns_of(event)
            if speaker not in inner
        ]
        if event["situation"] and (rejected := event["situation"]["rejected"]):
            fallback = " A fallback was used." if event["situation"]["source"] == "fallback" else ""
            turns.insert(1, (texts.NOTE, f"Refused: {', '.join(each['reason'] for each in rejected)}.{fallback}"))
        return turns or [(texts.WORLD, "Time passes.")]

    def catch_up(self, run: PsycheRun) -> None:
        """Finish what a kill interrupted: an epoch that some journals lack, or a dream that the record lacks."""
        sums = run.fact("totals")[self.name]
        told = {(dream["voice"], dream["number"]) for dream in run.latest(self.name, "dream")}
        for mind, journal in self.journals.items():
            behind = sums["past_epochs"] + sums["epochs"] - (journal.epochs[-1].number if journal.epochs else 0)
            if behind < 0:
                what = f"the journal of {self.name}'s {mind} is {-behind} epochs ahead of the run's record"
                raise LanewrightError(what, where=str(run.folder), remedy="restore the whole folder from one copy")
            for event in run.latest(self.name, "epoch", behind):
                self.remember(event, [mind])
            for dream in (dream for dream in journal.dreams if (mind, dream.number) not in told):
                run.commit([dream_event(self.name, dream.after_epoch - sums["past_epochs"], mind, dream)])


def _append(journal: Journal, turns: list[tuple[str, str]]) -> None:
    """Append an epoch, shortening one that exceeds the whole budget. The record has it, so it cannot be refused."""
    while True:
        try:
            journal.append(turns)
            return
        except InputError:
            longest = max(len(text) for _, text in turns)
            if len(turns) == 1 and longest < 20:
                raise
            cut = longest * 2 // 3
            turns = turns[:-1] if longest < 20 else [(who, text[:cut].strip() or text) for who, text in turns]


@contextmanager
def open_lives(run: PsycheRun) -> Iterator[list[OpenLife]]:
    def journals(life: str) -> Iterator[tuple[str, Journal]]:
        for mind in run.cast.minds:
            path = journal_folder(run.folder, life, mind.name)
            # A life that goes on keeps the system text that it began with, and so its prefix.
            system = "" if path.exists() else mind.system(life)
            owner = f"{life}/{mind.name}"
            journal = Journal(owner, mind.budget_tokens, speaker=mind.name, system=system, path=path, policy=_POLICY)
            yield mind.name, opened.enter_context(journal)

    with journal_errors(), ExitStack() as opened:
        lives = [OpenLife(name, run.cast, dict(journals(name))) for name in run.names]
        for life in lives:
            life.catch_up(run)
        yield lives


@contextmanager
def journal_errors() -> Iterator[None]:
    """Raise the journal's errors as LanewrightError, which the command line prints without a traceback."""
    try:
        yield
    except JournalError as error:
        raise LanewrightError(str(error)) from error


def read_journal(run: PsycheRun, life: str, mind: str) -> Journal:
    with journal_errors():
        return Journal(path=journal_folder(run.folder, life, mind), read_only=True)


def describe_minds(run: PsycheRun, life: str) -> list[Record]:
    def described(name: str, budget: int) -> Record:
        journal = read_journal(run, life, name)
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
