"""An adapter's card: where it came from, what the gate said, and why it shipped if it did not pass."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from pathlib import Path

from lanewright import paths
from lanewright.compare.report.markdown import escaped
from lanewright.files import write_atomically
from lanewright.progress import Progress
from lanewright.store.production import open_production
from lanewright.store.runs import Record
from lanewright.voice.lora.export import shelf_of
from lanewright.voice.lora.weights import Adapter
from lanewright.voice.pairs.folder import prompt_for
from lanewright.voice.stored import as_document

CARD = "CARD.md"


def card_of(adapter: Adapter) -> Record:
    """Gather an adapter's card from its training record, and from this machine's runs and history."""
    mark = shelf_of(adapter).name

    def brought_it(entry: Record) -> bool:
        sides = [
            [json.dumps(each[side]).count(mark) for each in entry["changes"]] for side in ("baseline", "candidate")
        ]
        return entry["outcome"] == "done" and sum(sides[1]) > sum(sides[0])

    with open_production(paths.home()) as store:
        gates = store.runs.gates(adapter.digest)
        shipped = [
            {"lane": lane, **entry} for lane in store.lanes() for entry in store.history(lane) if brought_it(entry)
        ]

    def entries(action: str, *keys: str) -> list[Record]:
        return [{key: entry[key] for key in keys} for entry in shipped if entry["action"] == action]

    return {
        "name": adapter.label,
        "path": str(adapter.folder),
        "digest": adapter.digest,
        "base": adapter.base_name,
        "rank": adapter.rank,
        "training": adapter.training and as_document(adapter.training),
        "gates": [
            {"run": run["id"]} | {key: run[key] for key in ("lane", "started", "verdict", "checks")} for run in gates
        ],
        "loads": entries("load", "lane", "at", "revision", "run", "reason"),
        "exports": entries("export", "lane", "at", "run", "reason"),
    }


def _training_paragraphs(training: Record) -> Iterator[str]:
    corpus, pairs, (before, *_, after) = training["corpus"], training["pairs"], training["evaluations"]
    facts = []
    for work in corpus["works"]:
        title = ", by ".join(filter(None, (work["title"], work["author"])))
        facts.append(f"{escaped(title)}. Rights: {escaped(work['rights'] or 'unknown')}")
    writer = pairs["labelled_by"]
    kind = f"with beats {writer['label']} by {escaped(writer['model'])}" if writer else "of raw continuation"
    facts += [
        f"Corpus `{corpus['digest']}`, with its names replaced",
        f"{pairs['examples']:,} examples {kind}, `{pairs['digest']}`",
        f"Held-out loss {before['held_out_loss']:.3f} → {after['held_out_loss']:.3f} after {after['step']} steps",
        f"PairSettings: {escaped(', '.join(f'{name} {value}' for name, value in training['settings'].items()))}",
    ]
    yield "## Training"
    yield _bullets(facts)
    if writer:
        yield "It was trained on this user message, with and without the story so far:"
        yield f"```\n{prompt_for('BEAT', 'CONTEXT')}\n```"


def _paragraphs(card: Record) -> Iterator[str]:
    yield f"# {escaped(card['name'])}"
    yield f"A LoRA of rank {card['rank']} for {escaped(card['base'] or 'an unstated base')}, `{card['digest']}`."
    for how, kind in (("on", "loads"), ("as a file for", "exports")):
        for each in (each for each in card[kind] if each["reason"]):
            where, why = f"{how} {escaped(each['lane'])}, {each['at'][:10]}", escaped(each["reason"])
            yield f"**Shipped without passing the gate** {where}. The reason given: {why}"
    yield "## Gate"
    for run in card["gates"]:
        yield f"**{run['verdict'].upper()}** on {escaped(run['lane'])}, {run['started'][:10]}, run `{run['run']}`"
        yield _bullets(f"{escaped(one['name'])}: {one['verdict']}; {escaped(one['summary'])}" for one in run["checks"])
    if not card["gates"]:
        yield "It has not been gated."
    if card["training"]:
        yield from _training_paragraphs(card["training"])
    if card["loads"]:
        yield "## Loaded"
        yield _bullets(f"{escaped(one['lane'])}, revision {one['revision']}, {one['at'][:10]}" for one in card["loads"])


def _bullets(items: Iterable[str]) -> str:
    return "\n".join(f"- {item}" for item in items)


def card_text(card: Record) -> str:
    """Format a card as Markdown."""
    return "\n\n".join(_paragraphs(card)) + "\n"


def write_card(adapter: Adapter, progress: Progress) -> Path | None:
    """Write the card beside the adapter's weights, and beside production's copy if there is one."""
    text, written = card_text(card_of(adapter)), None
    for folder in filter(Path.is_dir, (shelf_of(adapter), adapter.folder)):
        try:
            write_atomically(folder / CARD, text)
            written = folder / CARD
        except OSError as error:
            progress.warn(f"{folder / CARD} cannot be written ({error.strerror}); `lanewright adapter card` prints it")
    return written
