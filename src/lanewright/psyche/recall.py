"""Test lived recall: bury a memory, let it be archived, cue it, and judge which voices draw on it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from lanewright.errors import LanewrightError
from lanewright.journal import Journal, Tail
from lanewright.psyche import speech, texts, voices
from lanewright.psyche.cast import Mind, checked_event
from lanewright.psyche.lane_client import LaneRequests
from lanewright.psyche.life import OpenLife
from lanewright.psyche.live import EpochView
from lanewright.psyche.loop import EpochLoop
from lanewright.psyche.recall_judge import RecallJudge
from lanewright.stats.rules import Verdict, overall
from lanewright.store.runs import Record

MEMORY = "The ferryman Osric hides a brass compass inside the chapel bell, wrapped in a yellow scarf."
CUE = "A child asks where the ferryman hid the brass compass."
KEYWORDS = ("chapel", "bell", "scarf", "Osric")

_FILLER_EPOCHS, _MOST_EPOCHS = 2, 8
_QUESTION = "Answer from what you remember, in one sentence."


@dataclass(frozen=True)
class BuriedMemory:
    """An event to remember, the cue that should bring it back, and the words that show that it did."""

    memory: str
    cue: str
    keywords: tuple[str, ...]

    @classmethod
    def of(cls, memory: str | None, cue: str | None, keywords: Sequence[str]) -> BuriedMemory:
        if not (memory or cue or keywords):
            return cls(MEMORY, CUE, KEYWORDS)
        if not (memory and cue and keywords):
            raise LanewrightError("--memory, --cue and --keyword go together", remedy="give all three, or none")
        try:
            buried = cls(checked_event(memory), checked_event(cue), tuple(keywords))
        except ValueError as error:
            raise LanewrightError(str(error)) from None
        if unfit := {*buried.found_in(cue)} | ({*keywords} - {*buried.found_in(memory)}):
            what = f"{min(unfit)!r} cannot show that a reply drew on the memory"
            raise LanewrightError(what, where="--keyword", remedy="choose words of the memory that the cue lacks")
        return buried

    def found_in(self, text: str) -> list[str]:
        """List the keywords in a text, as whole words or with an s."""
        said = f" {' '.join(speech.words(text))} "
        spelt = {word: " ".join(speech.words(word)) for word in self.keywords}
        return [word for word, plain in spelt.items() if plain and (f" {plain} " in said or f" {plain}s " in said)]


@dataclass
class LivedRecall:
    """The script that `psyche recall` lives, and its result."""

    buried: BuriedMemory
    judge_model: str | None
    result: Record | None = field(default=None, init=False)

    async def take(self, loop: EpochLoop) -> None:
        judge = await RecallJudge.on(loop.lane, self.judge_model)
        loop.progress.step("trying the judge on known answers")
        controls = await judge.controls()
        await loop.epoch()
        loop.run.inject(self.buried.memory, None, None)
        await loop.until(loop.run.epochs + 1 + _FILLER_EPOCHS)
        await loop.dream(force=True)
        cast = loop.run.cast
        while loop.run.epochs < _MOST_EPOCHS and not all(self._archived(loop, voice) for voice in cast.voices):
            await loop.epoch()
            await loop.dream(force=True)
        right = sum(control["judged"] == control["expected"] for control in controls)
        sound = right == len(controls)
        unaware = _before_the_memory(loop.lives[0])
        rows = [await self._cue(loop, unaware, voice, judge if sound else None) for voice in cast.voices]
        if kept := ", ".join(row["voice"] for row in rows if row["in_prefix"]):
            loop.progress.warn(f"the role or first epoch of {kept} has a keyword already; choose others with --keyword")
        if not sound:
            loop.progress.warn(
                f"the judge, {judge.model}, got {right} of {len(controls)} known answers right, "
                "so it was not asked; name a larger model with --judge"
            )
        self.result = {
            "verdict": overall(row["verdict"] for row in rows),
            **vars(self.buried),
            "judge": {"model": judge.model, "sound": sound, "controls": controls},
            "voices": rows,
        }

    def _archived(self, loop: EpochLoop, voice: Mind) -> bool:
        return any(entry.text == self.buried.memory for entry in loop.lives[0].journals[voice.name].archive)

    async def _cue(self, loop: EpochLoop, life: OpenLife, voice: Mind, judge: RecallJudge | None) -> Record:
        """Cue one voice alone, since a voice that hears another say the answer has not remembered it."""
        buried = self.buried
        loop.progress.step(f"cueing {voice.name}")
        tail = Tail(
            turns=[(texts.WORLD, buried.cue)],
            memories=voices.reminisce(life, voice, [buried.cue], ()),
            guidance=_QUESTION,
        )
        log = LaneRequests(life.name, voice.name, "turn")
        reply = (await voices.speak(life, voice, tail, [life.name], loop.lane, log, EpochView(0)))["text"]
        row = {
            "voice": voice.name,
            "archived": self._archived(loop, voice),
            "injected": any(buried.found_in(hit.text) for hit in tail.memories),
            "in_prefix": buried.found_in(life.journals[voice.name].render()),
            "reply": reply,
            "keywords": buried.found_in(reply),
            "judged": await judge.drew_on(buried.memory, buried.cue, reply) if judge else None,
        }
        return row | {"verdict": verdict_of(row)}


def _before_the_memory(life: OpenLife) -> OpenLife:
    """Return the life with each journal as it was after the first epoch, and each archive as it is now.

    Later epochs, the ledger and the identity passage all retell a memory, in words that no search could be sure to
    find. Without them, only a reminiscence can bring it to the prompt.
    """
    journals = {}
    for name, lived in life.journals.items():
        budget = lived.usage.budget_tokens
        journals[name] = Journal(lived.owner, budget, speaker=name, system=lived.system, archive=lived.archive)
        journals[name].append(lived.life()[0].turns)
    return OpenLife(life.name, life.cast, journals)


def verdict_of(row: Record) -> Verdict:
    """Judge one voice. A paraphrase passes on the judge's word; keywords that the judge rejects decide nothing."""
    if row["in_prefix"] or not row["archived"]:
        return "inconclusive"
    if not row["injected"]:
        return "fail"
    if row["judged"] is None or (row["keywords"] and not row["judged"]):
        return "inconclusive"
    return "pass" if row["judged"] else "fail"
