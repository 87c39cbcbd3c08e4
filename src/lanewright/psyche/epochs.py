"""The epoch loop. A pair lives each epoch at the same time, and both reach its checkpoint together."""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine, Iterable, Sequence
from typing import Any, TypeVar

from lanewright.journal import Tail
from lanewright.progress import Progress
from lanewright.psyche import narrator, texts, voices
from lanewright.psyche.life import Life, dream_event
from lanewright.psyche.link import Asking, Link
from lanewright.psyche.live import View
from lanewright.psyche.record import Run
from lanewright.store.production import now
from lanewright.store.runs import Record

_Result = TypeVar("_Result")


class Living:
    def __init__(self, run: Run, lives: Sequence[Life], link: Link, progress: Progress) -> None:
        self.run, self.lives, self.link, self.progress = run, lives, link, progress
        self.views: dict[str, View] = {}
        self._shared: bool = run.fact("shared_archives")

    async def until(self, last: int | None) -> None:
        while last is None or self.run.epochs < last:
            await self.dream()
            await self.epoch()

    async def epoch(self) -> list[Record]:
        number = self.run.epochs + 1
        events = await _together(self._epoch_of(life, number) for life in self.lives)
        if len(events) == 2:
            for event, other in zip(events, events[::-1], strict=True):
                aloud = next(turn for turn in other["turns"] if turn["speaker"] == self.run.cast.speaker)
                event["heard"] = None if aloud["silent"] else {"from": other["life"], "text": aloud["text"]}
        self.run.commit(events)
        self.views.clear()
        for life, event in zip(self.lives, events, strict=True):
            life.remember(event)
            if heard := event["heard"]:
                self.progress.note(f"  {life.name} hears {heard['from']}: {heard['text']}")
        return events

    async def _epoch_of(self, life: Life, number: int) -> Record:
        view = self.views[life.name] = View(number, busy=texts.NARRATOR)
        recent, rows = self.run.latest(life.name, "epoch", narrator.RECENT_EPOCHS), list[Record]()
        if stimulus := next((each for each in self.run.waiting() if each["life"] == life.name), None):
            situation = narrator.situation(stimulus["text"], "stimulus", stimulus=stimulus)
        elif not recent:
            situation = narrator.situation(life.cast.opening, "opening")
        else:
            self.progress.step(f"epoch {number}: {life.name}'s Narrator")
            asking = Asking(life.name, texts.NARRATOR, "narration", rows)
            situation = await narrator.narrate(life, self.run.names, recent, self.link, asking)
        view.situation = situation
        marked = "" if situation["speaker"] == texts.NARRATOR else f" ({situation['source']})"
        self.progress.note(f"{life.name}, epoch {number}{marked}: {situation['text']}")
        heard = recent[-1]["heard"] if recent and not recent[-1].get("seeded") else None
        cues = [situation["text"], *([heard["text"]] if heard else [])]
        sharing = [other for other in self.lives if self._shared and other is not life]
        for voice in life.cast.voices:
            self.progress.step(f"epoch {number}: {life.name}'s {voice.name}")
            tail = Tail(
                turns=[(each["speaker"], each["text"]) for each in (situation, *view.turns)],
                memories=voices.reminisce(life, voice, cues, sharing),
                guidance=voices.question(life, voice, heard and heard["from"]),
            )
            asking = Asking(life.name, voice.name, "turn", rows)
            view.turns.append(await voices.speak(life, voice, tail, self.run.names, self.link, asking, view))
            aloud = ", aloud" * (voice.name == life.cast.speaker)
            self.progress.note(f"  {life.name}'s {voice.name}{aloud}: {view.turns[-1]['text']}")
        lived = {"situation": situation, "turns": view.turns, "heard": None, "requests": rows}
        return {"kind": "epoch", "life": life.name, "epoch": number, "at": now(), **lived}

    async def dream(self, *, force: bool = False) -> None:
        """Each mind for which one is due; with `force`, every voice."""
        await _together(self._dreams_of(life, force) for life in self.lives)

    async def _dreams_of(self, life: Life, force: bool) -> None:
        after = self.run.epochs
        for mind, journal in life.journals.items():
            forced = force and mind != texts.NARRATOR
            if not (forced or journal.usage.dream_due):
                continue
            self.views[life.name] = View(after + 1, busy=mind, dreaming=True)
            self.progress.step(f"{life.name}'s {mind} is dreaming")
            asking = Asking(life.name, mind, "dream")
            if dreamt := await voices.dream(life, mind, self.link, asking, forced):
                self.run.commit([dream_event(life.name, after, mind, dreamt, asking.rows)])
                self.progress.note(
                    f"{life.name}'s {mind} dreamt: {dreamt.tokens_before:,} tokens became {dreamt.tokens_after:,}"
                )
        self.views.pop(life.name, None)


async def _together(work: Iterable[Coroutine[Any, Any, _Result]]) -> list[_Result]:
    """The first failure cancels the rest, and is raised as itself."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(each) for each in work]
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    return [task.result() for task in tasks]
