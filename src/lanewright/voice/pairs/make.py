"""From a renamed corpus to pairs, with the leak gate on the way in and on the way out."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from random import Random

from lanewright.errors import LanewrightError
from lanewright.lane import Lane
from lanewright.progress import Progress
from lanewright.servers.server import Server
from lanewright.servers.single_server import single_server
from lanewright.servers.url import Endpoint, connected
from lanewright.voice.corpus.folder import Chapter, Corpus, open_corpus
from lanewright.voice.pairs.beats import REPLIES, Labeller
from lanewright.voice.pairs.folder import (
    FORMAT_VERSION,
    MANIFEST,
    MODEL_LABELLED,
    BeatWriter,
    Credit,
    Origin,
    Pairs,
    PairSettings,
    PairsManifest,
    TrainingPair,
    write_pairs,
)
from lanewright.voice.pairs.passages import passages_of
from lanewright.voice.rename.leaks import open_gate, require_no_leaks
from lanewright.voice.stored import require_own_folder

LEAST_TRAINING, LEAST_HELD_OUT = 16, 8  # passages


def _shuffled(chapters: Sequence[Chapter], settings: PairSettings, split: str) -> list[TrainingPair]:
    pairs = [pair for chapter in chapters for pair in passages_of(chapter, settings.min_words, settings.max_words)]
    random = Random(f"{settings.seed} {split}")
    random.shuffle(pairs)
    share = 1 if settings.raw and split == "held-out" else 0 if settings.raw else settings.context_share
    return [pair if random.random() < share else replace(pair, context="") for pair in pairs]


def _origin(corpus: Corpus) -> Origin:
    renaming, works = corpus.manifest.renaming, corpus.manifest.works
    credits = [Credit(work.title, work.author, work.rights) for work in works]
    return Origin(str(corpus.path.absolute()), corpus.digest, renaming.source_digest if renaming else None, credits)


def make_pairs(
    source: Path, out: Path, by: Lane | Endpoint | None, settings: PairSettings, at_once: int, progress: Progress
) -> Pairs:
    if settings.min_words * 2 > settings.max_words:
        raise LanewrightError("--max-words must be at least twice --min-words", remedy="widen the range")
    require_own_folder(out, MANIFEST, REPLIES)
    corpus = open_corpus(source)
    gate = open_gate(corpus)
    train, held_out = (
        _shuffled(corpus.training(), settings, "train"),
        _shuffled(corpus.held_out(), settings, "held-out"),
    )
    distinct = sum(pair.copy <= 1 for pair in train)
    if distinct < LEAST_TRAINING or len(held_out) < LEAST_HELD_OUT:
        raise LanewrightError(
            f"the corpus is too small: it gives {distinct} passages to train on and {len(held_out)} held out, "
            f"and {LEAST_TRAINING} and {LEAST_HELD_OUT} are the least",
            where=str(source),
            remedy="add books, or hold out more with `corpus build --hold-out`",
        )
    progress.step("running the leak gate on the corpus")
    require_no_leaks(corpus)
    out.mkdir(parents=True, exist_ok=True)

    async def labelled(target: Server, name: str, digest: str | None) -> Pairs:
        labeller = Labeller(target, digest or name, settings.seed, out, gate.names_in)
        prompts = await labeller.label(held_out, settings.held_out_examples, at_once, "the held-out chapters", progress)
        examples = await labeller.label(train, settings.examples or len(train), at_once, "training", progress)
        if not (prompts and examples):
            raise LanewrightError("the model wrote no usable beat", remedy="use a larger model, or --raw")
        taken = {pair.id for pair in prompts}
        rest = [replace(pair, context="") for pair in held_out if pair.id not in taken]
        writer = BeatWriter(MODEL_LABELLED, name, digest)
        manifest = PairsManifest(FORMAT_VERSION, _origin(corpus), settings, writer, dict(labeller.rejected), {})
        return Pairs(out, manifest, examples, [*prompts, *rest])

    async def on_server(server: Endpoint) -> Pairs:
        async with connected(server, progress, needs_counts=False) as target:
            return await labelled(target, target.client.model, None)

    if by is None:
        manifest = PairsManifest(FORMAT_VERSION, _origin(corpus), settings, None, {}, {})
        pairs = Pairs(out, manifest, train[: settings.examples], held_out)
    elif isinstance(by, Endpoint):
        pairs = asyncio.run(on_server(by))
    else:
        with single_server(by, progress) as single:

            async def on_twin(lane: Lane) -> Pairs:
                async with single.booted() as twin, twin.watching("the beats"):
                    return await labelled(twin, lane.model, single.launch.model.digest)

            pairs = asyncio.run(on_twin(by))
    progress.step("running the leak gate on the pairs")
    gate.check(pairs.texts()).require("the pairs")
    return write_pairs(pairs)


def require_clean(pairs: Pairs, corpus_path: Path | None) -> None:
    """Run today's leak gate again, on the pairs and on the corpus that they came from."""
    known = pairs.manifest.corpus
    path, remedy = corpus_path or Path(known.path), "name the renamed corpus with --corpus, or make the pairs again"
    if not path.is_dir():
        raise LanewrightError(
            "the leak gate needs the pairs' corpus, which is not here", where=str(path), remedy=remedy
        )
    corpus = open_corpus(path)
    if corpus.digest != known.digest:
        raise LanewrightError("the pairs were not made from this corpus as it is now", where=str(path), remedy=remedy)
    require_no_leaks(corpus)
    open_gate(corpus).check(pairs.texts()).require("the pairs")
