"""What `corpus build` and `corpus verify` print."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from lanewright.checks.check import Check
from lanewright.stats.rules import overall
from lanewright.voice.corpus.folder import CorpusManifest
from lanewright.voice.stored import as_document


def built(manifest: CorpusManifest, folder: Path) -> dict[str, Any]:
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


def built_lines(document: dict[str, Any]) -> Iterator[str]:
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


def verified(manifest: CorpusManifest, folder: Path, checks: list[Check]) -> dict[str, Any]:
    return {
        "verdict": overall(check.verdict for check in checks),
        "path": str(folder.absolute()),
        "digest": manifest.digest,
        "checks": [asdict(check) for check in checks],
    }


def verified_lines(document: dict[str, Any]) -> Iterator[str]:
    yield f"{document['verdict'].upper()}  {document['path']}"
    width = max(len(check["name"]) for check in document["checks"])
    for check in document["checks"]:
        said = "; ".join(filter(None, (check["summary"], check["remedy"])))
        yield f"  {check['name']:{width}}  {check['verdict']}  {said}"
