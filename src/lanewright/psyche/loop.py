"""Live a run in this process, epoch by epoch, and end at a checkpoint when it is stopped."""

from __future__ import annotations

import asyncio
import os
import signal
import threading
import warnings
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

from lanewright.errors import LanewrightError
from lanewright.journal import JournalWarning, Tail
from lanewright.progress import Progress
from lanewright.psyche import live, narrator, runs, texts, voices
from lanewright.psyche.home import Opener, prepared
from lanewright.psyche.lane_client import LaneClient, LaneRequests, request_fields
from lanewright.psyche.life import OpenLife, dream_event, open_lives
from lanewright.psyche.live import EpochView
from lanewright.psyche.meter import RequestMeter
from lanewright.psyche.place import Place
from lanewright.psyche.record import PsycheRun
from lanewright.store.production import now
from lanewright.store.runs import Record

_Result = TypeVar("_Result")
Script = Callable[["EpochLoop"], Awaitable[None]]

_LOOK_SECONDS = 0.02


class EpochLoop:
    """Lives epochs and dreams. A pair lives each epoch at the same time, and both reach its checkpoint together."""

    def __init__(self, run: PsycheRun, lives: Sequence[OpenLife], lane: LaneClient, progress: Progress) -> None:
        self.run, self.lives, self.lane, self.progress = run, lives, lane, progress
        self.views: dict[str, EpochView] = {}
        self._shared: bool = run.fact("shared_archives")

    async def until(self, last: int | None) -> None:
        while last is None or self.run.epochs < last:
            await self.dream()
            await self.epoch()

    async def epoch(self) -> list[Record]:
        number = self.run.epochs + 1
        events = await _gather(self._epoch_of(life, number) for life in self.lives)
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

    async def _epoch_of(self, life: OpenLife, number: int) -> Record:
        view = self.views[life.name] = EpochView(number, busy=texts.NARRATOR)
        recent, rows = self.run.latest(life.name, "epoch", narrator.RECENT_EPOCHS), list[Record]()
        if stimulus := self.run.take_stimulus(life.name):
            situation = narrator.situation(stimulus["text"], "stimulus", stimulus=stimulus)
        elif not recent:
            situation = narrator.situation(life.cast.opening, "opening")
        else:
            self.progress.step(f"epoch {number}: {life.name}'s Narrator")
            log = LaneRequests(life.name, texts.NARRATOR, "narration", rows)
            situation = await narrator.narrate(life, self.run.names, recent, self.lane, log)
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
            log = LaneRequests(life.name, voice.name, "turn", rows)
            view.turns.append(await voices.speak(life, voice, tail, self.run.names, self.lane, log, view))
            aloud = ", aloud" * (voice.name == life.cast.speaker)
            self.progress.note(f"  {life.name}'s {voice.name}{aloud}: {view.turns[-1]['text']}")
        lived = {"situation": situation, "turns": view.turns, "heard": None, "requests": rows}
        return {"kind": "epoch", "life": life.name, "epoch": number, "at": now(), **lived}

    async def dream(self, *, force: bool = False) -> None:
        """Let each mind dream whose dream is due; with `force`, every voice."""
        await _gather(self._dreams_of(life, force) for life in self.lives)

    async def _dreams_of(self, life: OpenLife, force: bool) -> None:
        after = self.run.epochs
        for mind, journal in life.journals.items():
            forced = force and mind != texts.NARRATOR
            if not (forced or journal.usage.dream_due):
                continue
            self.views[life.name] = EpochView(after + 1, busy=mind, dreaming=True)
            self.progress.step(f"{life.name}'s {mind} is dreaming")
            log = LaneRequests(life.name, mind, "dream")
            if dreamt := await voices.dream(life, mind, self.lane, log, forced):
                self.run.commit([dream_event(life.name, after, mind, dreamt, log.rows)])
                self.progress.note(
                    f"{life.name}'s {mind} dreamt: {dreamt.tokens_before:,} tokens became {dreamt.tokens_after:,}"
                )
        self.views.pop(life.name, None)


async def _gather(work: Iterable[Coroutine[Any, Any, _Result]]) -> list[_Result]:
    """Run coroutines together. The first failure cancels the rest, and is raised as itself."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(each) for each in work]
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    return [task.result() for task in tasks]


class _RecordedProgress(Progress):
    """Keeps the warnings in the record, and until the first epoch the steps too, for a page that shows the run."""

    def __init__(self, run: PsycheRun, progress: Progress) -> None:
        self._run, self._progress = run, progress
        self._warnings: dict[str, str] = {}
        self._thread = threading.get_ident()  # a download reports from others, which may not use the record
        self._step = ""
        self.starting = True
        run.set(warnings={})

    def step(self, text: str) -> None:
        self._progress.step(text)
        if self.starting and text != self._step and threading.get_ident() == self._thread:
            self._step = text
            self._run.set(step=text)

    def note(self, text: str) -> None:
        self._progress.note(text)

    def warn(self, text: str) -> None:
        self.warn_of(text, text)

    def warn_of(self, subject: str, text: str) -> None:
        if self._warnings.get(subject) != text:
            self._warnings[subject] = text
            self._progress.warn(text)
            if threading.get_ident() == self._thread:
                self._run.set(warnings=self._warnings)


def live_run(run: PsycheRun, progress: Progress, script: Script | None = None) -> None:
    """Live a run whose lock the caller holds. A request to stop arrives as Ctrl-C does, and neither is an error."""
    recorder = _RecordedProgress(run, progress)
    script = script or (lambda loop: loop.until(run.fact("until_epoch")))
    try:
        with suppress(KeyboardInterrupt), _interrupted_by_stop(run) as heeded, warnings.catch_warnings():
            warnings.simplefilter("always", JournalWarning)
            warnings.showwarning = lambda message, *_, **__: recorder.warn(str(message))
            with open_lives(run) as lives:
                opener = prepared(Place(**run.fact("place")), run.cast, len(lives), run.folder, recorder)
                heeded.clear()  # an event loop that is interrupted while it is being built cannot be closed
                asyncio.run(_heeding(heeded, partial(_live, run, lives, opener, script, recorder)))
    except LanewrightError as error:
        run.set(living=False, cause=str(error))
        raise
    except Exception as error:
        run.set(living=False, cause=error.strerror if isinstance(error, OSError) else f"a bug ({type(error).__name__})")
        raise
    run.set(living=False)


@contextmanager
def _interrupted_by_stop(run: PsycheRun) -> Iterator[threading.Event]:
    """Turn the stop file or SIGTERM into Ctrl-C. A thread watches, since a download never yields to an event loop.

    While the event that it yields is clear, a stop waits.
    """
    ended, heeded = threading.Event(), threading.Event()
    heeded.set()

    def watch() -> None:
        while not ended.wait(_LOOK_SECONDS):
            if (run.folder / runs.STOP_FILE).exists():
                os.kill(os.getpid(), signal.SIGTERM)

    def interrupt(*_: object) -> None:
        if ended.is_set():
            return
        (run.folder / runs.STOP_FILE).touch()
        if heeded.is_set():
            ended.set()
            handler = signal.getsignal(signal.SIGINT)  # asyncio's, while it runs
            (handler if callable(handler) else signal.default_int_handler)(signal.SIGINT, None)

    before = signal.signal(signal.SIGTERM, interrupt)
    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield heeded
    finally:
        ended.set()
        watcher.join()
        signal.signal(signal.SIGTERM, before)


async def _heeding(heeded: threading.Event, work: Callable[[], Awaitable[None]]) -> None:
    heeded.set()
    try:
        await work()
    finally:
        heeded.clear()


async def _live(
    run: PsycheRun, lives: Sequence[OpenLife], opener: Opener, script: Script, recorder: _RecordedProgress
) -> None:
    async with opener() as home:
        fields = await request_fields(home.target.client, run.cast)
        meter = RequestMeter(home, len(lives) * len(run.cast.minds), recorder.warn_of)
        await meter.find_gauge()
        loop = EpochLoop(run, lives, LaneClient(home, fields, meter, recorder), recorder)
        recorder.starting = False
        run.set(step=None, kv_usage_source=meter.kv_source)
        aside = [asyncio.create_task(each) for each in (meter.watch(), live.publish(loop.views, run.folder))]
        try:
            await script(loop)
            run.set(living=False)
        except asyncio.CancelledError:
            run.set(living=False)  # the lives have ended, though an engine may take longer to
            raise
        finally:
            for task in aside:
                task.cancel()
            await asyncio.gather(*aside, return_exceptions=True)
