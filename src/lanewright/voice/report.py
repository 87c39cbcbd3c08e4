"""The JSON documents of the `corpus` and `adapter` commands, and the lines that are printed for them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from lanewright.checks.result import Result
from lanewright.stats.rules import overall
from lanewright.store.runs import Record
from lanewright.voice.corpus.folder import CorpusManifest
from lanewright.voice.pairs.folder import Pairs
from lanewright.voice.rename.namemap import MAP
from lanewright.voice.rename.run import RenamedCorpus
from lanewright.voice.stored import as_document

_SHOWN = 10


def built(manifest: CorpusManifest, folder: Path) -> Record:
    works = [
        {
            "id": work.id,
            "title": work.title,
            "author": work.author,
            "rights": work.rights,
            "source": as_document(work.source),
            "split": work.split,
            "chapters": len(work.chapters),
            "words": sum(entry.words for entry in work.chapters),
            "held_out_chapters": [entry.number for entry in work.chapters if entry.held_out],
            "removed_words": {each.what: each.words for each in work.removed},
        }
        for work in manifest.works
    ]
    return {
        "verdict": "pass",
        "path": str(folder.absolute()),
        "digest": manifest.digest,
        "alphabet": manifest.alphabet,
        "works": works,
        "warnings": manifest.warnings,
    }


def built_lines(document: Record) -> Iterator[str]:
    works = document["works"]
    chapters, words = (sum(work[key] for work in works) for key in ("chapters", "words"))
    yield f"{document['path']}: {chapters} chapters, {words:,} words, {document['digest'][:19]}"
    width = max(len(work["id"]) for work in works)
    for work in works:
        held = ", ".join(map(str, work["held_out_chapters"])) or "none"
        yield f"  {work['id']:{width}}  {work['chapters']:3} chapters  {work['words']:9,} words  held out: {held}"
        if removed := ", ".join(f"{what} {words:,}" for what, words in work["removed_words"].items()):
            yield f"  {'':{width}}  words left out: {removed}"
    yield from (f"warning: {warning}" for warning in document["warnings"])


def verified(manifest: CorpusManifest, folder: Path, checks: list[Result]) -> Record:
    return {
        "verdict": overall(check.verdict for check in checks),
        "path": str(folder.absolute()),
        "digest": manifest.digest,
        "checks": [asdict(check) for check in checks],
    }


def verified_lines(document: Record) -> Iterator[str]:
    yield f"{document['verdict'].upper()}  {document['path']}"
    width = max(len(check["name"]) for check in document["checks"])
    for check in document["checks"]:
        said = "; ".join(filter(None, (check["summary"], check["remedy"])))
        yield f"  {check['name']:{width}}  {check['verdict']}  {said}"


def renamed(outcome: RenamedCorpus) -> Record:
    renaming = outcome.manifest.renaming
    assert renaming
    held = sorted((entry for entry in outcome.entries if entry.held), key=lambda entry: -entry.count)
    return {
        "verdict": outcome.report.verdict,
        "path": str(outcome.folder.absolute()),
        "digest": outcome.manifest.digest,
        "map": str(outcome.folder.absolute() / MAP),
        "copies": renaming.copies,
        "seed": renaming.seed,
        "names": dict(Counter(entry.kind for entry in outcome.entries)),
        "replacements": outcome.replacements,
        "review": [
            {"name": entry.name, "count": entry.count, "replaced": entry.kind != "keep", "reason": entry.review or None}
            for entry in held
        ],
        "leak_gate": outcome.report.document(),
    }


def renamed_lines(document: Record) -> Iterator[str]:
    names, held = sum(count for kind, count in document["names"].items() if kind != "keep"), document["review"]
    copies = "one copy" if document["copies"] == 1 else f"each of {document['copies']} copies"
    yield from leak_lines(document["leak_gate"])
    yield f"{document['path']}: {names:,} names replaced in {document['replacements']:,} places, in {copies}"
    if held:
        yield f"{len(held)} held for review in {document['map']}; edit it, and run this again:"
        width = max(len(each["name"]) for each in held[:_SHOWN])
        for each in held[:_SHOWN]:
            fate = "replaced" if each["replaced"] else "kept"
            yield f"  {each['name']:{width}}  {each['count']:5}  {fate:8}  {each['reason'] or ''}".rstrip()
    if document["leak_gate"]["leaks"]:
        yield f"Training is blocked. Add the names that survive to {document['map']}, and run this again."


def leak_lines(document: Record) -> Iterator[str]:
    leaks, control = document["leaks"], document["control"]
    found = f"{len(leaks) or 'none'} of {document['watched']:,} names from the books found"
    yield f"{document['verdict'].upper()}  {found}; {control['caught']} of {control['planted']} planted were caught"
    for leak in leaks[: 2 * _SHOWN]:
        yield f"  {leak['name']}  ×{leak['count']}  {leak['where']}: {leak['excerpt']}"
    if len(leaks) > 2 * _SHOWN:
        yield f"  and {len(leaks) - 2 * _SHOWN} more; --json lists them all"
    yield "  The gate cannot see:"
    yield from (f"  - {spot}" for spot in document["blind_spots"])


def pairs(made: Pairs) -> Record:
    counts = {"examples": len(made.train), "with_context": sum(bool(pair.context) for pair in made.train)}
    counts |= {"prompts": len(made.prompts), "held_out_passages": len(made.held_out)}
    return as_document(made.manifest) | counts | {"path": str(made.path.absolute()), "digest": made.manifest.digest}


def pairs_lines(made: Record) -> Iterator[str]:
    writer = made["labelled_by"]
    yield f"{made['path']}: {made['examples']:,} examples, {made['with_context']:,} of them with context"
    yield f"  beats      {writer['label']} by {writer['model']}" if writer else "  beats      none: raw continuation"
    if made["rejected"]:
        yield f"  rejected   {', '.join(f'{why} {count:,}' for why, count in made['rejected'].items())}"
    yield f"  held out   {made['held_out_passages']:,} passages, of which {made['prompts']:,} can be prompts"
    yield "  leak gate  pass on the corpus and the pairs; `lanewright adapter leaks` says what it cannot see"


def training_lines(done: Record) -> Iterator[str]:
    evaluations = done["evaluations"]
    best = min(evaluations[1:], key=lambda each: each["held_out_loss"])
    yield f"{done['path']}: held-out loss {evaluations[0]['held_out_loss']:.3f} → {best['held_out_loss']:.3f}"
    yield "    step  held out  training"
    for each in evaluations:
        training = "-" if each["training_loss"] is None else f"{each['training_loss']:.3f}"
        yield f"  {each['step']:6}  {each['held_out_loss']:8.3f}  {training:>8}" + "  lowest" * (each is best)
    yield f"  plot  {done['plot']}"
    yield f"  next  lanewright adapter gate {Path(done['best'])} --lane LANE.yaml"


def change_lines(result: Record) -> Iterator[str]:
    lane, name, loading = result["lane"], result["adapter"], result["action"] == "load"
    if result["outcome"] == "unchanged":
        yield f"{lane} has that adapter already, as {result['model']}; nothing was changed"
        return
    if result["outcome"] == "failed":
        yield f"FAIL  {lane}: {name} was not {result['action']}ed"
        yield f"  {result['cause']}"
        state = "still serves" if result["serving"] else "is not up; see `lanewright status`"
        yield f"  revision {result['revision']} {state}"
    else:
        how = "by a swap of engines" if result["restarted"] else "in the running engine"
        revisions = f"{result['previous_revision']} → {result['revision']}"
        lead = "OVERRIDDEN" if result["reason"] else "PASS"
        yield f"{lead}  {lane}: {name} {result['action']}ed {how}, revision {revisions}"
        for proof in result["proofs"] if loading else ():
            yield from (f"  {proof['status']}  {line}" for line in proof["evidence"].splitlines()[:-1])
        if result["base_moved"] is not None:
            yield f"  the base model's output is {result['base_moved']:.4f} from what it was before"
        if result["reason"]:
            yield f"  warning: it did not pass the gate, and its card says so: {result['card']}"
        yield from [f"  ask for the model {result['model']}"] * loading
    if result["requests_cut"]:
        yield f"  warning: requests that outlasted serve.drain_timeout were cut: {result['requests_cut']}"
