"""Pairs on disk: a manifest, and a file of JSON lines for each split."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from lanewright.errors import LanewrightError
from lanewright.files import write_atomically
from lanewright.voice.stored import Versioned, as_written, damaged, digest, read_record, write_record

FORMAT_VERSION = 1
MANIFEST, TRAIN, HELD_OUT = "pairs.json", "train.jsonl", "held-out.jsonl"
MODEL_LABELLED = "model-labelled"
_MAKE = "`lanewright adapter pairs` makes such a folder"


@dataclass(frozen=True)
class TrainingPair:
    """One example: a passage, with the beat and the context that prompt it."""

    work: str
    chapter: int
    copy: int
    number: int  # within the chapter
    text: str
    context: str = ""
    beat: str | None = None
    label: str | None = None  # who wrote the beat

    @property
    def id(self) -> str:
        return f"{self.work}/{self.chapter}/{self.number}" + (f" (copy {self.copy})" if self.copy > 1 else "")

    @property
    def prompt(self) -> str:
        """Return a chat message if there is a beat, and otherwise text to continue."""
        return prompt_for(self.beat, self.context) if self.beat else f"{self.context}\n\n" * bool(self.context)


_PAIR = TypeAdapter(TrainingPair)


def prompt_for(beat: str, context: str = "") -> str:
    so_far = f"The story so far:\n{context}\n\n" if context else ""
    return f"{so_far}Write the next passage of the novel.\n\nWhat happens: {beat}"


@dataclass(frozen=True)
class PairSettings:
    """The options that `adapter pairs` was run with."""

    raw: bool = False
    seed: int = 0
    examples: int | None = None  # at most
    held_out_examples: int = 200
    min_words: int = 50
    max_words: int = 200
    context_share: float = 0.3


@dataclass(frozen=True)
class Credit:
    """A work's title, author and rights, for an adapter's card."""

    title: str
    author: str | None
    rights: str | None


@dataclass(frozen=True)
class Origin:
    """The renamed corpus that pairs were made from."""

    path: str
    digest: str
    source_digest: str | None  # of the corpus before it was renamed
    works: list[Credit]


@dataclass(frozen=True)
class BeatWriter:
    """The model that wrote the beats."""

    label: str
    model: str
    digest: str | None


@dataclass(frozen=True)
class PairsManifest(Versioned):
    """The contents of `pairs.json`: where the pairs came from, and how they were made."""

    corpus: Origin
    settings: PairSettings
    labelled_by: BeatWriter | None
    rejected: dict[str, int]  # beats, by why
    files: dict[str, str]  # their digests

    @property
    def digest(self) -> str:
        return digest(f"{self.files[TRAIN]} {self.files[HELD_OUT]}")


@dataclass(frozen=True)
class Pairs:
    """An opened folder of pairs, with both splits."""

    path: Path
    manifest: PairsManifest
    train: Sequence[TrainingPair]
    held_out: Sequence[TrainingPair]  # every passage of those chapters, in a seeded order

    @property
    def prompts(self) -> list[TrainingPair]:
        """Return the held-out passages that a model can be asked for."""
        return [pair for pair in self.held_out if pair.prompt]

    def texts(self) -> Iterator[tuple[str, str, str | None]]:
        """Yield all the text that a model would read, with its pair's id and the work that it is from, if any."""
        for pair in (*self.train, *self.prompts):
            yield pair.id, "\n\n".join(filter(None, (pair.context, pair.text))), pair.work
            if pair.beat:  # its writer may know any of the books
                yield pair.id, pair.beat, None


def write_pairs(pairs: Pairs) -> Pairs:
    """Write both splits, and then the manifest with their digests."""
    files = {}
    for name, split in ((TRAIN, pairs.train), (HELD_OUT, pairs.held_out)):
        raw = b"".join(_PAIR.dump_json(pair) + b"\n" for pair in split)
        write_atomically(pairs.path / name, raw.decode())
        files[name] = digest(raw)
    manifest = replace(pairs.manifest, files=files)
    write_record(pairs.path / MANIFEST, manifest)
    return Pairs(pairs.path, manifest, pairs.train, pairs.held_out)


def open_pairs(folder: Path) -> Pairs:
    manifest = read_record(folder / MANIFEST, PairsManifest, FORMAT_VERSION, _MAKE)
    return Pairs(folder, manifest, *(_read_split(folder / name, manifest) for name in (TRAIN, HELD_OUT)))


def _read_split(path: Path, manifest: PairsManifest) -> list[TrainingPair]:
    raw, again = as_written(path), "run `lanewright adapter pairs` again"
    if not raw or digest(raw) != manifest.files.get(path.name):
        what = f"{path.name} is missing or has changed since the pairs were made"
        raise LanewrightError(what, where=str(path.parent), remedy=again)
    try:
        return [_PAIR.validate_json(line) for line in raw.splitlines()]
    except ValidationError as error:
        raise damaged(path, error, again) from None
