"""Lived recall: bury a memory, let it be archived, cue it, and see which voices draw on it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from lanewright.errors import LanewrightError
from lanewright.journal import Tail
from lanewright.psyche import speech, texts, voices
from lanewright.psyche.cast import Mind, checked_event
from lanewright.psyche.epochs import Living
from lanewright.psyche.judge import Judge
from lanewright.psyche.link import Asking
from lanewright.psyche.live import View
from lanewright.stats.rules import Verdict, overall
from lanewright.store.runs import Record

MEMORY = "The ferryman Osric hides a brass compass inside the chapel bell, wrapped in a yellow scarf."
CUE = "A child asks where the ferryman hid the brass compass."
KEYWORDS = ("chapel", "bell", "scarf", "Osric")

_FILLER_EPOCHS, _MOST_EPOCHS = 2, 8
_QUESTION = "Answer from what you remember, in one sentence."


@dataclass(frozen=True)
class Probe:
    memory: str
    cue: str
    keywords: tuple[str, ...]

    @classmethod
    def of(cls, memory: str | None, cue: str | None, keywords: Sequence[str]) -> Probe:
        if not (memory or cue or keywords):
            return cls(MEMORY, CUE, KEYWORDS)
        if not (memory and cue and keywords):
            raise LanewrightError("--memory, --cue and --keyword go together", remedy="give all three, or none")
        try:
            probe = cls(checked_event(memory), checked_event(cue), tuple(keywords))
        except ValueError as error:
            raise LanewrightError(str(error)) from None
        if unfit := {*probe.found_in(cue)} | ({*keywords} - {*probe.found_in(memory)}):
            what = f"{min(unfit)!r} cannot show that a reply drew on the memory"
            raise LanewrightError(what, where="--keyword", remedy="choose words of the memory that the cue lacks")
        return probe

    def found_in(self, text: str) -> list[str]:
        """As whole words, or with an s."""
        said = f" {' '.join(speech.words(text))} "
        spelt = {word: " ".join(speech.words(word)) for word in self.keywords}
        return [word for word, plain in spelt.items() if plain and (f" {plain} " in said or f" {plain}s " in said)]


@dataclass
class Trial:
    probe: Probe
    judge_model: str | None
    result: Record | None = field(default=None, init=False)

    async def take(self, living: Living) -> None:
        judge = await Judge.on(living.link, self.judge_model)
        living.progress.step("trying the judge on known answers")
        controls = await judge.controls()
        await living.epoch()
        living.run.inject(self.probe.memory, None, None)
        await living.until(living.run.epochs + 1 + _FILLER_EPOCHS)
        await living.dream(force=True)
        while not all(self._archived(living, voice) for voice in living.run.cast.voices):
            if living.run.epochs >= _MOST_EPOCHS:
                break
            await living.epoch()
            await living.dream(force=True)
        right = sum(control["judged"] == control["expected"] for control in controls)
        sound = right == len(controls)
        rows = [await self._cue(living, voice, judge if sound else None) for voice in living.run.cast.voices]
        if kept := ", ".join(row["voice"] for row in rows if row["in_prefix"]):
            living.progress.warn(f"keywords were still in the prompt of {kept}, and not only in the archive")
        if not sound:
            living.progress.warn(
                f"the judge, {judge.model}, got {right} of {len(controls)} known answers right, "
                "so it was not asked; name a larger model with --judge"
            )
        self.result = {
            "verdict": overall(row["verdict"] for row in rows),
            **vars(self.probe),
            "judge": {"model": judge.model, "sound": sound, "controls": controls},
            "voices": rows,
        }

    def _archived(self, living: Living, voice: Mind) -> bool:
        return any(entry.text == self.probe.memory for entry in living.lives[0].journals[voice.name].archive)

    async def _cue(self, living: Living, voice: Mind, judge: Judge | None) -> Record:
        """Each voice is cued alone, since one that hears another say it has not remembered."""
        life, probe = living.lives[0], self.probe
        living.progress.step(f"cueing {voice.name}")
        tail = Tail(
            turns=[(texts.WORLD, probe.cue)],
            memories=voices.reminisce(life, voice, [probe.cue], ()),
            guidance=_QUESTION,
        )
        asking = Asking(life.name, voice.name, "turn")
        reply = (await voices.speak(life, voice, tail, [life.name], living.link, asking, View(0)))["text"]
        row = {
            "voice": voice.name,
            "archived": self._archived(living, voice),
            "injected": any(probe.found_in(hit.text) for hit in tail.memories),
            # A dream's ledger, or a voice's echo, may have kept it in the prompt.
            "in_prefix": probe.found_in(life.journals[voice.name].render()),
            "reply": reply,
            "keywords": probe.found_in(reply),
            "judged": await judge.drew_on(probe.memory, probe.cue, reply) if judge else None,
        }
        return row | {"verdict": verdict_of(row)}


def verdict_of(row: Record) -> Verdict:
    """A paraphrase passes on the judge's word. Keywords that the judge does not credit decide nothing."""
    if not row["archived"]:
        return "inconclusive"
    if not row["injected"]:
        return "inconclusive" if row["in_prefix"] else "fail"
    if row["judged"] is None or (row["keywords"] and not row["judged"]):
        return "inconclusive"
    return "pass" if row["judged"] else "fail"
