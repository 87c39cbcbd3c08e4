"""Have a served model say in one sentence what happens in a passage."""

from __future__ import annotations

import asyncio
import json
import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from lanewright.client import RefusedError
from lanewright.errors import LanewrightError
from lanewright.models.digest import text_digest
from lanewright.progress import Progress
from lanewright.servers.server import Server
from lanewright.voice.corpus.typography import normalise
from lanewright.voice.pairs.folder import MODEL_LABELLED, TrainingPair
from lanewright.voice.pairs.passages import sentences
from lanewright.voice.stored import as_written
from lanewright.voice.words import grams, stems, words_of

REPLIES = "replies.jsonl"
_REPLY = TypeAdapter(dict[str, str])  # by the digest of its request
_TEMPERATURES = (0.3, 0.7, 1.0)  # one attempt at each
_TOKENS, _LEAST_WORDS, _MOST_WORDS = 64, 3, 45
_PATIENCE = 30  # passages that may be dropped in a row
_SHOWN = (
    (
        "The ferry had gone when I reached the steps, and the rain, which had held off all day, now came down in "
        "earnest. I stood a long while under the toll-house eaves, too proud to knock.",
        "The narrator misses the ferry and waits outside in the rain.",
    ),
    (
        '"You will not sell it," she said, laying down her needle. He answered, without raising his eyes, '
        "that it had been done on Tuesday.",
        "A woman learns that a man has already made the sale.",
    ),
)
_PREAMBLE = re.compile(
    r"(?is)^(?:<think>.*?</think>)?\s*(?:[^\n.]{0,80}:\s*\n|\W*(?:beat|summary|answer)\W*:)?[\s*#>-]*"
)
_ENDED = re.compile(r"[.!?][\"')]?$")


def _messages(text: str) -> list[dict[str, str]]:
    def asking(passage: str) -> dict[str, str]:
        ask = "Say in one short sentence, in your own plain words, what happens in this passage."
        return {"role": "user", "content": f"Passage:\n{passage}\n\n{ask}"}

    shown = [(asking(passage), {"role": "assistant", "content": beat}) for passage, beat in _SHOWN]
    return [*(message for turn in shown for message in turn), asking(text)]


def first_sentence(reply: str) -> str:
    line = normalise(_PREAMBLE.sub("", reply.strip())).partition("\n")[0].strip(" *")
    if line.count('"') == 2 and line[0] == line[-1] == '"':
        line = line[1:-1]
    return sentences(line)[0]


def fault_of(beat: str, pair: TrainingPair, names_in: Callable[[str], list[str]]) -> str | None:
    words = words_of(beat)
    if names_in(beat):  # the model knows the book
        return "source name"
    if not (_ENDED.search(beat) and _LEAST_WORDS <= len(words) <= _MOST_WORDS):
        return "not one short sentence"
    # From such a beat an adapter would learn to copy its prompt.
    if set(grams(words)) & set(grams(words_of(pair.text))):
        return "copied"
    # A small model may retell the examples that it was shown.
    echoes = any(set(grams(words, 5)) & set(grams(words_of(shown), 5)) for _, shown in _SHOWN)
    return None if stems(beat) & stems(pair.text) and not echoes else "unrelated"


class Labeller:
    """Asks a model for beats. It stores each reply at once, so that an interrupted command can resume."""

    def __init__(
        self, target: Server, model: str, seed: int, folder: Path, names_in: Callable[[str], list[str]]
    ) -> None:
        self._target, self._model, self._seed, self._names_in = target, model, seed, names_in
        self._file = folder / REPLIES
        self._known: dict[str, str] = {}
        self.rejected: Counter[str] = Counter()
        for line in as_written(self._file).splitlines():
            with suppress(ValidationError):  # a kill may have cut the last one short
                self._known |= _REPLY.validate_json(line)

    async def _reply(self, text: str, temperature: float) -> str:
        target, messages = self._target, _messages(text)
        key = text_digest(json.dumps([self._model, self._seed, temperature, messages]))
        if key not in self._known:
            options: dict[str, Any] = {"temperature": temperature, "seed": self._seed}
            options |= {"chat_template_kwargs": {"enable_thinking": False}} if not target.is_generic else {}
            reply = await target.client.chat(messages, _TOKENS, **options)
            if reply.finish_reason == "length" and (reply.reasoning or reply.content.lstrip().startswith("<think>")):
                reply = await target.client.chat(messages, target.thinking_tokens, **options)
            self._known[key] = reply.content.encode(errors="replace").decode()
            with self._file.open("a", encoding="utf-8") as file:
                file.write(f"\n{json.dumps({key: self._known[key]})}")
        return self._known[key]

    async def _labelled(self, pair: TrainingPair) -> TrainingPair | None:
        for temperature in _TEMPERATURES:
            try:
                beat = first_sentence(await self._reply(pair.text, temperature))
            except RefusedError as error:
                if error.unparsed:
                    self.rejected["not text"] += 1
                    continue
                if error.status != 400:
                    raise
                remedy = "the model needs a chat template, and a context with room for the longest passage"
                raise LanewrightError(f"the server refuses passage {pair.id}: {error.what}", remedy=remedy) from None
            if not (fault := fault_of(beat, pair, self._names_in)):
                return replace(pair, beat=beat, label=MODEL_LABELLED)
            self.rejected[fault] += 1
        return None

    async def label(
        self, pairs: Sequence[TrainingPair], wanted: int, at_once: int, split: str, progress: Progress
    ) -> list[TrainingPair]:
        """Return the first `wanted` pairs that get a usable beat, whatever order the replies come in."""
        found: dict[int, TrainingPair] = {}
        waiting, busy, dropped = iter(enumerate(pairs)), 0, 0

        async def work() -> None:
            nonlocal busy, dropped
            while len(found) + busy < wanted and (taken := next(waiting, None)):
                busy += 1
                labelled = await self._labelled(taken[1])
                busy, dropped = busy - 1, 0 if labelled else dropped + 1
                if labelled:
                    found[taken[0]] = labelled
                if dropped >= _PATIENCE:
                    why = self.rejected.most_common(1)[0][0]
                    what = f"the model wrote no usable beat for {dropped} passages in a row (mostly: {why})"
                    raise LanewrightError(what, remedy="use a larger instruction-tuned model, or --raw")
                progress.step(f"beats for {split}: {len(found):,} of {min(wanted, len(pairs)):,}")

        workers = [asyncio.create_task(work()) for _ in range(at_once)]
        try:
            await asyncio.gather(*workers)
        finally:
            for worker in workers:
                worker.cancel()
        return [found[at] for at in sorted(found)]
