"""Give a new life the past of an earlier one."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lanewright.config.messages import suggestion
from lanewright.errors import LanewrightError
from lanewright.journal import Journal, JournalError, Tail
from lanewright.progress import Progress
from lanewright.psyche import export, narrator, runs, speech, texts
from lanewright.psyche.life import OpenLife, dream_event
from lanewright.psyche.record import PsycheRun
from lanewright.store.runs import Record
from lanewright.workloads.files import json_records, lowered, read_file

_SHAPE = 'give a file from `lanewright psyche export`, or lines such as {"turns": [{"speaker": "Ego", "text": "…"}]}'


@dataclass
class Past:
    """The epochs and dreams of an earlier life, from a run or an exported file."""

    name: str
    records: list[Record] = field(default_factory=list)  # epochs, and the dreams between them


def read_seeds(seeds: Sequence[str], names: Sequence[str]) -> dict[str, Past]:
    """Read the past for each life. A seed is `[NAME=]SOURCE[:LIFE]`, where the source is a run or an exported file."""
    chosen: dict[str, Past] = {}
    for seed in seeds:
        target, equals, source = seed.partition("=")
        if not equals or Path(seed).exists():
            target, source = "", seed
        lives = [name for name in names if target.strip().casefold() in ("", name.casefold())]
        if not lives:
            raise LanewrightError(f"no life is named {target!r}", where="--past", remedy=suggestion(target, names))
        pasts = _pasts(source)
        for name in lives:
            if name in chosen:
                raise LanewrightError(f"{name} is given two pasts", where="--past", remedy="write each as NAME=SOURCE")
            namesake = (past for past in pasts if past.name.casefold() == name.casefold())
            chosen[name] = next(namesake, pasts[min(names.index(name), len(pasts) - 1)])
    return chosen


def _pasts(source: str) -> list[Past]:
    life = ""
    if ":" in source and not Path(source).exists():
        source, _, life = source.rpartition(":")
    if Path(source).is_file() or any(mark in source for mark in "./"):
        pasts = _read(json_records(read_file(Path(source).expanduser())))
    else:
        with runs.open_run(source) as run:
            pasts = [Past(name, list(export.records(run, name))[1:]) for name in run.names]
    named = [past for past in pasts if life.casefold() in ("", past.name.casefold())]
    if pasts and not named:
        remedy = suggestion(life, (past.name for past in pasts))
        raise LanewrightError(f"it has no life named {life!r}", where=source, remedy=remedy)
    if not (named and all(any("turns" in record for record in past.records) for past in named)):
        raise LanewrightError("this life has no epoch", where=source, remedy="give the past of one that has lived")
    return named


def _read(records: Iterable[tuple[str, Any]]) -> list[Past]:
    pasts: list[Past] = []
    checker = Journal("seed", 100)
    for where, given in records:
        record = lowered(given) if isinstance(given, dict) else {}
        if record.get("format") == export.FORMAT:
            if record.get("version") not in (export.VERSION, str(export.VERSION)):
                what = f"this life has format version {record.get('version')!r:.20}, and this Lanewright reads up to 1"
                raise LanewrightError(what, where=where, remedy="upgrade Lanewright")
            pasts.append(Past(str(record.get("life", ""))))
            continue
        pasts = pasts or [Past("")]
        match record:
            case {"voice": str(), "identity": str(), "lines": list(lines)} if all(isinstance(x, str) for x in lines):
                pasts[-1].records.append(record)
            case {"turns": [_, *_] as turns} if all(isinstance(x, dict) and "text" in lowered(x) for x in turns):
                said = [{key: _tidy(lowered(turn).get(key)) for key in ("speaker", "text")} for turn in turns]
                try:
                    checker.render(Tail(turns=[(turn["speaker"], turn["text"]) for turn in said]))
                except JournalError as error:
                    raise LanewrightError(str(error), where=where) from None
                if said := [turn for turn in said if turn["text"]]:  # a model's reply may be empty or null
                    pasts[-1].records.append({"turns": said, "source": record.get("source")})
            case _:
                raise LanewrightError("this is neither an epoch nor a dream", where=where, remedy=_SHAPE)
    return pasts


def _tidy(value: Any) -> Any:
    return speech.printable(value).strip() if isinstance(value, str) else value


def relive(run: PsycheRun, life: OpenLife, past: Past, progress: Progress) -> None:
    """Replay a past into a life's journals, with its dreams. Where it overfills a journal, an extra dream quotes it."""
    total = sum("turns" in record for record in past.records)
    epoch, events = -total, list[Record]()
    minds = {mind.casefold(): mind for mind in life.journals}

    def dream(mind: str, reply: str | None) -> Iterator[Record]:
        journal = life.journals[mind]
        if dreamt := journal.dream(None if reply is None else lambda _: reply, fallback=True, force=True):
            yield dream_event(life.name, epoch, mind, dreamt) | {"seeded": True}

    for record in past.records:
        if "turns" in record:
            progress.step(f"giving {life.name} a past: {epoch + total} of {total} epochs")
            for mind in (mind for mind, journal in life.journals.items() if journal.usage.over_budget):
                events += dream(mind, None)
            epoch += 1
            events.append(_epoch(life, epoch, record))
            life.remember(events[-1])
        elif voice := minds.get(record["voice"].strip().casefold()):
            lines = "".join(f"\n- {line}" for line in record["lines"])
            events += dream(voice, speech.printable(f"IDENTITY: {record['identity']}\nLEDGER:{lines}"))
    run.commit(events)


def _epoch(life: OpenLife, epoch: int, record: Record) -> Record:
    known = {name.casefold(): name for name in (*life.journals, texts.WORLD)}
    turns = [
        turn | {"speaker": known.get(turn["speaker"].casefold(), turn["speaker"]), "silent": False, "memories": []}
        for turn in record["turns"]
    ]
    situation = None
    if turns[0]["speaker"] in (texts.NARRATOR, texts.WORLD):
        first = turns.pop(0)
        source = record["source"] if record["source"] in ("opening", "fallback", "stimulus") else "narrator"
        situation = narrator.situation(first["text"], source) | {"speaker": first["speaker"]}
    lived = {"situation": situation, "turns": turns, "heard": None, "requests": []}
    return {"kind": "epoch", "life": life.name, "epoch": epoch, "seeded": True, **lived}
