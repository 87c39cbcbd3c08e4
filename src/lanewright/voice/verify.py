"""`corpus verify`: check a corpus against its manifest and its books, and a renamed one for leaks."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from pathlib import Path

from lanewright.checks.result import Result
from lanewright.errors import LanewrightError
from lanewright.progress import Progress
from lanewright.voice.corpus.boilerplate import boilerplate_in
from lanewright.voice.corpus.build import RULES, clean_book, held_out_of
from lanewright.voice.corpus.folder import (
    CorpusManifest,
    WorkEntry,
    alphabet_of,
    changed_files,
    chapter_text,
    corpus_digest,
    count_words,
    entries,
    read_corpus,
    stray_files,
)
from lanewright.voice.rename.leaks import LEAK_REMEDY, search
from lanewright.voice.stored import digest

_AGAIN = "make the corpus again"


def _check(name: str, faults: list[str], if_sound: str, remedy: str = _AGAIN) -> Result:
    more = f", and {len(faults) - 5} more" if len(faults) > 5 else ""
    if faults:
        return Result(name, "fail", "; ".join(faults[:5]) + more, remedy=remedy)
    return Result(name, "pass", if_sound)


def verify_corpus(folder: Path, manifest: CorpusManifest, sources: Path | None, progress: Progress) -> list[Result]:
    checks = list(_stored_checks(folder, manifest))
    if manifest.renaming:
        return [*checks, *(_source_check(work, sources) for work in manifest.works), _leak_check(folder, progress)]
    moved = [
        f"{work.id} holds out other chapters than its seed chose"
        for work in manifest.works
        if held_out_of([entry.digest for entry in work.chapters], manifest.hold_out, manifest.seed)
        != {at for at, entry in enumerate(work.chapters) if entry.held_out}
    ]
    checks.append(_check("held_out", moved, "whole chapters, those that the seed chose"))
    for work in manifest.works:
        progress.step(f"making {work.id} again")
        checks.append(_remake(work, manifest, sources))
    return checks


def _stored_checks(folder: Path, manifest: CorpusManifest) -> Iterator[Result]:
    """Run the checks that do not need the books."""
    files = [
        f"{name} {'has changed' if (folder / name).exists() else 'is missing'}"
        for name in changed_files(folder, manifest)
    ]
    files += [f"{name} is not in the manifest" for name in stray_files(folder, manifest)]
    yield _check("chapters", files, f"{len(entries(manifest))} files have their digests")

    texts = [chapter.text for chapter in read_corpus(folder, manifest).chapters]
    pairs = list(zip(entries(manifest), texts, strict=True))
    wrong = [
        f"{entry.file} does not have {entry.words} words" for entry, text in pairs if count_words(text) != entry.words
    ]
    if corpus_digest(manifest.works) != manifest.digest:
        wrong.insert(0, "the corpus's digest is not that of its chapters")
    if odd := set(alphabet_of(texts)) ^ set(manifest.alphabet):
        wrong.append(f"the alphabet differs by {''.join(sorted(odd))!r:.60}")
    yield _check("manifest", wrong, "its digest, counts and alphabet are those of the chapters")

    left = [f"{entry.file} has {found!r:.60}" for entry, text in pairs if (found := boilerplate_in(text))]
    yield _check("boilerplate", left, "none is left", "delete it from the book, and make the corpus again")


def _source_check(work: WorkEntry, sources: Path | None) -> Result:
    name, file = f"source of {work.id}", _source_file(work, sources)
    if not file.is_file():
        return Result(name, "inconclusive", f"{file} is missing", remedy="say where it is now with --sources DIR")
    with file.open("rb") as stream:
        if f"sha256:{hashlib.file_digest(stream, 'sha256').hexdigest()}" != work.source.digest:
            return Result(name, "fail", f"{file} has changed since the corpus was made", remedy=_AGAIN)
    return Result(name, "pass", "unchanged")


def _source_file(work: WorkEntry, sources: Path | None) -> Path:
    return sources / Path(work.source.path).name if sources else Path(work.source.path)


def _remake(work: WorkEntry, manifest: CorpusManifest, sources: Path | None) -> Result:
    if (check := _source_check(work, sources)).verdict != "pass":
        return check
    name, cleaned = check.name, clean_book(file := _source_file(work, sources))
    again = [digest(chapter_text(paragraphs)) for _, paragraphs in cleaned.chapters]
    if (again, cleaned.unwrapped) == ([entry.digest for entry in work.chapters], work.unwrapped_digest):
        return Result(name, "pass", "unchanged; it gives the same chapters, and unwrapping changes only whitespace")
    if manifest.rules != RULES:
        return Result(name, "inconclusive", "unchanged, but another release cleaned it differently", remedy=_AGAIN)
    return Result(name, "fail", f"{file} is unchanged, but does not give these chapters", remedy=_AGAIN)


def _leak_check(folder: Path, progress: Progress) -> Result:
    try:
        report = search(folder, [], progress)
    except LanewrightError as error:
        return Result("leaks", "fail", f"{error.where}: {error.what}", remedy=error.remedy)
    control = f"the gate caught {report.caught} of {report.planted} planted"
    if report.verdict == "inconclusive":
        return Result("leaks", "inconclusive", control)
    leaks = [f"{leak.name} survives in {leak.where}" for leak in report.leaks]
    return _check("leaks", leaks, f"none of {report.watched} names survives; {control}", LEAK_REMEDY)
