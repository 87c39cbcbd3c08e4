"""Cut a chapter into passages. None reaches into another chapter, and neither does its context."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from lanewright.voice.corpus.folder import Chapter, count_words
from lanewright.voice.pairs.folder import TrainingPair

_TITLES = "".join(
    rf"(?<!\b{title}\.)" for title in "Mr Mrs Ms Dr St Mme Mlle Mdlle Mons Messrs Prof Rev Capt Col [A-Z]".split()
)
_SENTENCE_END = re.compile(rf"(?:(?<=[.!?]){_TITLES}|(?<=[.!?][\"']))\s+(?=[\"']?[^\W_a-z])")
_CONTEXT_PASSAGES = 2


def sentences(text: str) -> list[str]:
    return _SENTENCE_END.split(text)


def _pieces(paragraph: str, most: int) -> Iterator[str]:
    """Cut a long paragraph into even parts: between sentences or a stanza's lines, or failing that between words."""
    words = count_words(paragraph)
    if words <= most:
        yield paragraph
        return
    joint, units = ("\n", paragraph.split("\n")) if "\n" in paragraph else (" ", sentences(paragraph))
    units = [part for unit in units for part in (unit.split(" ") if count_words(unit) > most else [unit])]
    aim, piece, size = words / -(-words // most), list[str](), 0
    for unit in units:
        if piece and (size >= aim or size + count_words(unit) > most):
            yield joint.join(piece)
            piece, size = [], 0
        piece.append(unit)
        size += count_words(unit)
    yield joint.join(piece)


def _passages(paragraphs: Sequence[str], least: int, most: int) -> Iterator[str]:
    """Join paragraphs into passages. Without that, short speech would be left out."""
    passage, size = list[str](), 0
    for piece in (piece for paragraph in paragraphs for piece in _pieces(paragraph, most)):
        if passage and (size >= least or size + count_words(piece) > most):
            yield "\n\n".join(passage)
            passage, size = [], 0
        passage.append(piece)
        size += count_words(piece)
    if passage:
        yield "\n\n".join(passage)


def _context(before: Sequence[str], most: int) -> str:
    kept = [paragraph for passage in before for paragraph in passage.split("\n\n")]
    while sum(map(count_words, kept)) > most:
        del kept[0]
    return "\n\n".join(kept)


def passages_of(chapter: Chapter, least: int, most: int) -> Iterator[TrainingPair]:
    """Yield a chapter's passages with their context and no beat. Those that are too short serve only as context."""
    texts = list(_passages(chapter.paragraphs, least, most))
    for at, text in enumerate(texts):
        if count_words(text) >= least:
            context = _context(texts[max(0, at - _CONTEXT_PASSAGES) : at], most)
            yield TrainingPair(chapter.work, chapter.number, chapter.copy, at + 1, text, context)
