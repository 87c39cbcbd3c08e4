"""What `adapter rename` and `adapter leaks` print."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any

from lanewright.voice.rename.namemap import MAP
from lanewright.voice.rename.run import RenamedCorpus

_SHOWN = 10


def renamed(outcome: RenamedCorpus) -> dict[str, Any]:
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


def renamed_lines(document: dict[str, Any]) -> Iterator[str]:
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


def leak_lines(document: dict[str, Any]) -> Iterator[str]:
    leaks, control = document["leaks"], document["control"]
    found = f"{len(leaks) or 'none'} of {document['watched']:,} names from the books found"
    yield f"{document['verdict'].upper()}  {found}; {control['caught']} of {control['planted']} planted were caught"
    for leak in leaks[: 2 * _SHOWN]:
        yield f"  {leak['name']}  ×{leak['count']}  {leak['where']}: {leak['excerpt']}"
    if len(leaks) > 2 * _SHOWN:
        yield f"  and {len(leaks) - 2 * _SHOWN} more; --json lists them all"
    yield "  The gate cannot see:"
    yield from (f"  - {spot}" for spot in document["blind_spots"])
