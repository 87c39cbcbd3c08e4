"""Export a life as Markdown to read, or as JSON lines for the recall bench and for --past."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator

from lanewright.psyche.life import turns_of
from lanewright.psyche.record import PsycheRun
from lanewright.store.runs import Record

FORMAT, VERSION = "lanewright-life", 1

_SOURCE_NOTES = {"fallback": " (a fallback situation)", "stimulus": " (an injected event)"}
_MARKUP = re.compile(r"[\\`*_{}\[\]<>#|~&!$@]|(?<=\w):(?=/)|(?<=\bwww)\.")


def records(run: PsycheRun, life: str) -> Iterator[Record]:
    """Yield a header, then each epoch and dream. Only an epoch has a field that the recall bench reads as text."""
    yield {"format": FORMAT, "version": VERSION, "run": run.id, "life": life}
    seeded = run.fact("totals")[life]["past_epochs"]
    for event in run.events(life):
        number = event["epoch"] + seeded
        if event["kind"] == "dream":
            yield {"after_epoch": number, **{key: event[key] for key in ("voice", "identity", "lines", "extractive")}}
        else:
            turns = [{"speaker": speaker, "text": text} for speaker, text in turns_of(event)]
            yield {"epoch": number, "source": event["situation"] and event["situation"]["source"], "turns": turns}


def jsonl(run: PsycheRun, lives: list[str]) -> Iterator[str]:
    return (json.dumps(record, ensure_ascii=False) + "\n" for life in lives for record in records(run, life))


def _text(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))


def markdown(run: PsycheRun, lives: list[str]) -> Iterator[str]:
    for record in (record for life in lives for record in records(run, life)):
        if "format" in record:
            yield f"# {_text(record['life'])}\n\nRun {run.id}. A language model wrote the voices and the Narrator.\n\n"
        elif "turns" in record:
            yield f"## Epoch {record['epoch']}{_SOURCE_NOTES.get(record['source'], '')}\n\n"
            yield from (f"**{_text(turn['speaker'])}:** {_text(turn['text'])}\n\n" for turn in record["turns"])
        else:
            quoted = f" (quoted, not written: {', '.join(record['extractive'])})" if record["extractive"] else ""
            yield f"> **{_text(record['voice'])} dreams{quoted}:** {_text(record['identity'])}\n"
            yield from (f"> - Ledger: {_text(line)}\n" for line in record["lines"])
            yield "\n"
