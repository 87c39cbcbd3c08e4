"""Rename a corpus."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

from lanewright.errors import LanewrightError
from lanewright.files import write_atomically
from lanewright.progress import Progress
from lanewright.voice.corpus.folder import (
    WORKS,
    Chapter,
    ChapterEntry,
    Corpus,
    CorpusManifest,
    Renaming,
    alphabet_of,
    chapter_text,
    corpus_digest,
    count_words,
    open_corpus,
    read_corpus,
    require_replaceable,
    write_corpus,
)
from lanewright.voice.rename.detect import detect_names
from lanewright.voice.rename.leaks import (
    FORMAT_VERSION,
    LETTERS,
    RECORD,
    LeakGate,
    LeakReport,
    RenamingRecord,
    WatchedName,
    suspects_in,
    titled_in,
)
from lanewright.voice.rename.lexicon import fold, stems
from lanewright.voice.rename.namemap import MAP, NameEntry, extended_map, key_of, new_map, read_map
from lanewright.voice.rename.replace import NameFinder, NamePool, OldName, choose_names, old_name_of, replaced
from lanewright.voice.rename.survey import WordSurvey, take_survey
from lanewright.voice.stored import as_written, digest, record_text


@dataclass(frozen=True)
class RenamedCorpus:
    """What renaming wrote, and what the leak gate said of it."""

    folder: Path
    manifest: CorpusManifest
    entries: list[NameEntry]
    replacements: int  # in each copy
    report: LeakReport


def rename_corpus(
    source: Path, out: Path, progress: Progress, *, copies: int = 1, seed: int = 0, force: bool = False
) -> RenamedCorpus:
    corpus = open_corpus(source)
    if corpus.manifest.renaming:
        remedy = "give the one that `lanewright corpus build` made"
        raise LanewrightError("this corpus is already renamed", where=str(source), remedy=remedy)
    if not any(letter.isupper() for letter in corpus.alphabet):
        what = "this corpus has no capital letters, and names are found by them"
        raise LanewrightError(what, where=str(source), remedy="use books in a script that has them")
    require_replaceable(out, renamed=True, force=force)
    survey = take_survey(corpus.chapters, progress)
    entries = _entries(corpus, survey, out / MAP)
    _check_works([entry for entry in entries if entry.kind != "keep"], corpus, survey)
    targets = [old_name_of(entry, survey) for entry in entries if entry.kind != "keep"]
    kept = [entry.name for entry in entries if entry.kind == "keep"]

    progress.step("looking for names again, with the leak gate's detector")
    watched = _watched(corpus, targets, kept)
    names = (fold(each.name) for each in watched if not each.is_word)
    pool = NamePool(corpus.alphabet, {*survey.lower, *survey.usages}, names)
    chosen = choose_names(targets, survey, pool, seed, copies)
    became = [{target.entry.name: copy[target.core] for target in targets} for copy in chosen]
    record = RenamingRecord(FORMAT_VERSION, watched, kept, became)

    texts: dict[str, str] = {}
    works, replacements = [], 0
    for work in corpus.manifest.works:
        finder = NameFinder(targets, set(map(key_of, kept)), work.id)
        chapters: list[ChapterEntry] = []
        for chapter in (each for each in corpus.chapters if each.work == work.id):
            progress.step(f"renaming {work.id}, chapter {chapter.number}")
            found = [(paragraph, list(finder.hits(paragraph))) for paragraph in chapter.paragraphs]
            replacements += sum(len(hits) for _, hits in found)
            for copy, new in enumerate(chosen, 1):
                text = chapter_text(replaced(paragraph, hits, new) for paragraph, hits in found)
                chapters.append(_entry_of(chapter, copy, text))
                texts[chapters[-1].file] = text
        works.append(replace(work, removed=[], chapters=sorted(chapters, key=lambda each: each.copy)))
    files = {MAP: digest(as_written(out / MAP)), RECORD: digest(record_text(record))}
    manifest = replace(
        corpus.manifest,
        digest=corpus_digest(works),
        alphabet=alphabet_of(texts.values()),
        works=works,
        renaming=Renaming(corpus.digest, seed, copies, files),
    )
    write_corpus(out, manifest, texts | {RECORD: record_text(record)})
    progress.step("running the leak gate")
    return RenamedCorpus(
        out, manifest, entries, replacements, LeakGate(record).check_corpus(read_corpus(out, manifest))
    )


def _entry_of(chapter: Chapter, copy: int, text: str) -> ChapterEntry:
    """Describe a renamed chapter, without its heading, which may hold a name."""
    file = f"{WORKS}/{chapter.work}/copy-{copy}/{chapter.number:03}.txt"
    return ChapterEntry(file, chapter.number, copy, None, chapter.held_out, count_words(text), digest(text))


def _check_works(entries: list[NameEntry], corpus: Corpus, survey: WordSurvey) -> None:
    """Refuse a misspelt `only_in`, which would turn a name off for both the renamer and the gate."""
    works = [work.id for work in corpus.manifest.works]
    for entry in entries:
        if entry.only_in and not set(entry.only_in) & set(works) and key_of(entry.name)[0] in survey.usages:
            what = f"{entry.name!r} is a name only in {entry.only_in[0]!r:.80}, which is not in this corpus"
            raise LanewrightError(what, where=entry.where, remedy=f"write one of {', '.join(works)}, or `kind: keep`")


def _entries(corpus: Corpus, survey: WordSurvey, path: Path) -> list[NameEntry]:
    """Return the map's entries. Detected names are added only if it is new, or was made for another corpus."""
    if not path.exists():
        write_atomically(path, new_map(corpus.digest, detect_names(survey)))
    elif (old := read_map(path)).corpus != corpus.digest:
        write_atomically(path, extended_map(old, corpus.digest, detect_names(survey)))
    else:
        return old.entries
    return read_map(path).entries


def _watched(corpus: Corpus, targets: list[OldName], kept: list[str]) -> list[WatchedName]:
    """List what the map replaces, and whatever else the gate's own detector finds that the map does not keep."""
    watched = [
        WatchedName(each.entry.name, each.is_word, each.is_word and each.bare, each.entry.only_in) for each in targets
    ]
    names = {fold(each.name) for each in watched if not each.only_in or each.is_word}
    known = names | {fold(word) for name in kept for word in LETTERS.findall(name)}
    texts = [chapter.text for chapter in corpus.chapters]
    words = suspects_in(texts)
    suspects = {word: key for key, word in words.items()}
    suspects |= {phrase: key for phrase, key in titled_in(texts).items() if key not in words}
    return watched + [
        WatchedName(name)
        for name, key in suspects.items()
        if not {key, fold(name), *(stem for stem, _ in stems(key))} & known
    ]
