"""The journal: memory that only grows between dreams, so that each prompt extends the last."""

from __future__ import annotations

import contextlib
import datetime
import os
import threading
import warnings
from collections.abc import Callable, Iterable
from typing import Self

from . import _render as render
from ._archive import Archive, checked_entry
from ._arguments import check_function, check_list, check_optional, check_path, wrong_type
from ._dreaming import Dreaming, DreamSizes
from ._errors import DreamError, InputError, JournalWarning
from ._folder import check_not_wiped, read_life, read_past
from ._log import Log, Record
from ._meter import Meter
from ._plan import epochs_to_drop, settle
from ._reminiscence import choose_memories, memory_name
from ._render import Block
from ._sleep import AsyncModel, Model, Sleep
from ._state import State, checked_turns
from ._text import MAX_COUNT, check_count, check_label, check_name, check_text, check_when
from ._values import Dream, Entry, Epoch, Hit, Policy, Request, Tail, Usage

MIN_BUDGET = 100


class Journal:
    """One mind's memory. With a `path`, it lives in that folder, and opening it again continues the life."""

    def __init__(
        self,
        owner: str = "",
        budget_tokens: int | None = None,
        *,
        system: str = "",
        identity: str = "",
        speaker: str = "",
        path: str | os.PathLike[str] | None = None,
        read_only: bool = False,
        archive: Archive | None = None,
        count_tokens: Callable[[str], int] | None = None,
        policy: Policy | None = None,
    ) -> None:
        owner = check_name("owner", owner, optional=read_only)
        if read_only and budget_tokens is None:
            budget_tokens = MAX_COUNT
        budget_tokens = check_count("budget_tokens", budget_tokens, MIN_BUDGET)
        system = check_text("system", system, optional=True)
        identity = check_text("identity", identity, optional=True)
        speaker = check_label("speaker", speaker) if speaker else ""
        path = check_path(path)
        check_optional("archive", archive, Archive)
        check_optional("policy", policy, Policy)
        check_function("count_tokens", count_tokens)
        if path is None and read_only:
            raise InputError("read_only needs a path; give the journal's folder")
        if path is not None and archive is not None and archive.path is None:
            raise InputError("a journal on disk would lose its past to an archive in memory; give the archive a path")
        self._budget, self._policy = budget_tokens, policy or Policy()
        self._sizes = DreamSizes.of(budget_tokens, self._policy)
        self._lock = threading.RLock()
        self._state = State()
        self._surfacing: list[str] = []  # since the last epoch
        self._log: Log | None = None
        self._archive = Archive() if archive is None else archive
        with contextlib.ExitStack() as opened:
            if path is not None:
                self._log = read_life(path, self._state, owner, speaker, read_only, opened)
                logs = [self._log]
                if archive is None:
                    logs.append(read_past(path, self._state, self._archive, read_only, opened))
                check_not_wiped(path, self._state, self._archive, owner if archive is not None else "")
                for log in logs:  # only now, so that a life that is refused is left untouched
                    log.start()
                self._restore_archive(read_only)
            self._begin(owner, speaker or owner, system, identity, read_only)
            if archive is None:
                self._archive._owner = self._state.owner
            self._meter = Meter(count_tokens, self._state.scale)
            self._opened = opened.pop_all()

    def _restore_archive(self, read_only: bool) -> None:
        if count := self._archive._keep(self._state.dropped_entries(), durably=not read_only):
            message = f"{self._archive.path}: {count} entries were missing, and are restored from the journal"
            warnings.warn(JournalWarning(message), stacklevel=3)

    def _begin(self, owner: str, speaker: str, system: str, identity: str, read_only: bool) -> None:
        if not self._state.owner:
            check_label("owner", speaker)
            system = system or f"You are {speaker}."
            begin = {"type": "begin", "owner": owner, "speaker": speaker, "system": system, "identity": identity}
            (self._state.apply if read_only else self._commit)(begin)
        elif self._log and not read_only and system not in ("", self._state.system):
            self._commit({"type": "system", "system": system})
            warnings.warn(JournalWarning(f"{self._log.path}: new system text; the next prompt is cold"), stacklevel=3)

    def _commit(self, record: Record) -> None:
        if self._log:
            self._log.commit([record], self._state.apply)
        else:
            self._state.apply(record)

    def close(self) -> None:
        """Let another writer in. Nothing waits to be saved. An archive that was given stays open."""
        with self._lock:
            self._opened.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # What it holds

    @property
    def owner(self) -> str:
        return self._state.owner

    @property
    def speaker(self) -> str:
        return self._state.speaker

    @property
    def system(self) -> str:
        return self._state.system

    @property
    def policy(self) -> Policy:
        return self._policy

    @property
    def archive(self) -> Archive:
        return self._archive

    @property
    def identity(self) -> str:
        return self._state.identity

    @property
    def ledger(self) -> tuple[str, ...]:
        return self._state.ledger

    @property
    def pins(self) -> dict[str, str]:
        """The open pins, oldest first."""
        return dict(self._state.pins)

    @property
    def epochs(self) -> tuple[Epoch, ...]:
        """Those in the prompt. The newest always is."""
        return tuple(self._state.epochs())

    @property
    def dreams(self) -> tuple[Dream, ...]:
        return tuple(self._state.dreams)

    def life(self) -> list[Epoch]:
        """Every epoch from the first, archived or not."""
        with self._lock:
            return self._state.archived + self._state.epochs()

    # Living

    def append(self, turns: Iterable[tuple[str, str | None]], *, when: str | datetime.date | None = "") -> Epoch:
        """Add one epoch. With a path, it is on the disk when this returns.

        A turn whose text is blank or None is left out. If that leaves none, nothing is added and the number is 0.
        """
        turns = list(turns) if isinstance(turns, Iterable) else turns
        when, checked = check_when("when", when), checked_turns(turns)
        if not turns:
            raise InputError("the epoch has no turns; give at least one")
        if not checked:
            return Epoch(0, ())
        with self._lock:
            epoch = Epoch(self._state.lived + 1, checked, when)
            if (tokens := self._meter.at_least(render.epoch(epoch, "").text)) > self._budget:
                raise InputError(
                    f"the epoch has {tokens} tokens, more than the whole budget of {self._budget}; "
                    "split it, or add it to the archive instead"
                )
            facts = {"scale": self._meter.scale, "surfaced": self._surfacing}
            self._commit({"type": "epoch", "number": epoch.number, "when": when, "turns": list(checked), **facts})
            self._surfacing = []
            return epoch

    def pin(self, id: str, text: str) -> None:
        """Keep this in the prompt, word for word, until `unpin`."""
        id = check_label("the pin's id", id)
        text = check_text(f"the text of pin '{id}'", text)
        with self._lock:
            if id in self._state.pins:
                raise InputError(f"pin '{id}' is open already; unpin it first, or choose another id")
            self._commit({"type": "pin", "id": id, "text": text})

    def unpin(self, id: str) -> None:
        id = check_label("the pin's id", id)
        with self._lock:
            if id not in self._state.pins:
                raise InputError(f"pin '{id}' is not open; look at the open pins for its id")
            self._commit({"type": "unpin", "id": id})

    # Prompts

    def render(self, tail: Tail | None = None) -> str:
        """The prefix as text, and the tail if there is one."""
        with self._lock:
            return render.as_text(self._state.head, self._state.blocks + self._tail(tail))

    def messages(self, tail: Tail | None = None) -> list[dict[str, str]]:
        """The same as chat messages, in which this mind is the assistant."""
        with self._lock:
            return render.as_messages(self._state.head, self._state.blocks + self._tail(tail))

    def _tail(self, tail: Tail | None) -> list[Block]:
        if tail is None:
            return []
        if not isinstance(tail, Tail):
            raise wrong_type("the tail", tail, "a Tail(turns=..., guidance=...)")
        guidance = check_text("the guidance", tail.guidance, optional=True)
        memories = [checked_entry(vars(entry)) for entry in check_list("memories", tail.memories, Entry)]
        coming = Epoch(self._state.lived + 1, checked_turns(tail.turns), check_when("when", tail.when))
        blocks = [render.epoch(coming, self._state.speaker)] if coming.turns else []
        return [*blocks, render.memories(memories, self.owner), render.guidance(guidance)]

    def observe(self, prompt_tokens: int, tail: Tail | None = None) -> None:
        """Correct the estimate with the engine's count of the prompt just sent. Call it before the next append."""
        prompt_tokens = check_count("prompt_tokens", prompt_tokens, 1)
        with self._lock:
            weight = self._meter.prefix(self._state) + self._meter.weigh(render.as_text("", self._tail(tail)))
            self._meter.correct(weight, prompt_tokens)

    @property
    def usage(self) -> Usage:
        with self._lock:
            state, meter = self._state, self._meter
            asked = meter.count(render.guidance(self._sizes.instruction(state.lived, state.lived)).text)
            due = epochs_to_drop(state, meter, self._budget, self._policy, force=False) is not None
            tokens, dream_tokens = meter.tokens(meter.prefix(state)), asked + self._sizes.reply_tokens
            return Usage(tokens=tokens, budget_tokens=self._budget, dream_tokens=dream_tokens, dream_due=due)

    def reminisce(self, cue: str, budget_tokens: int = 200, *, also: Iterable[Archive] = ()) -> list[Hit]:
        """Archived memories that bear on the cue, for a tail. The policy may rest them for some epochs afterwards."""
        budget_tokens = check_count("budget_tokens", budget_tokens, 0)
        hits = [
            hit for archive in (self._archive, *check_list("also", also, Archive)) for hit in archive.search(cue, k=30)
        ]
        with self._lock:
            chosen = choose_memories(hits, self._state, self._meter, budget_tokens, self._policy)
            self._surfacing = list(dict.fromkeys([*self._surfacing, *map(memory_name, chosen)]))
            return chosen

    # Dreams

    def dream(self, model: Model | None, *, fallback: bool = False, force: bool = False) -> Dream | None:
        """Consolidate the oldest epochs, if that is due. Without a model, the dream is extractive."""
        if (sleep := self._fall_asleep(model, fallback, force)) and model is not None:
            sleep.ask(model)
        return self._wake(sleep) if sleep else None

    async def adream(self, model: AsyncModel | None, *, fallback: bool = False, force: bool = False) -> Dream | None:
        """`dream` with an asynchronous model. Cancelling it changes nothing."""
        if (sleep := self._fall_asleep(model, fallback, force)) and model is not None:
            await sleep.ask_async(model)
        return self._wake(sleep) if sleep else None

    def _fall_asleep(self, model: object, fallback: bool, force: bool) -> Sleep | None:
        check_function("the model", model)
        with self._lock:
            state = self._state
            if (count := epochs_to_drop(state, self._meter, self._budget, self._policy, force)) is None:
                return None
            if self._log:
                self._log.check_writable()
            tail = Tail(guidance=self._sizes.instruction(len(state.archived) + 1, len(state.archived) + count))
            epochs = state.epochs()[:count]
            dreaming = Dreaming(epochs, state.speaker, state.identity, state.ledger, self._policy, self._sizes)
            request = Request(
                text=self.render(tail), messages=self.messages(tail), temperature=0, max_tokens=self._sizes.reply_tokens
            )
            return Sleep(dreaming, request, len(state.dreams), fallback or model is None)

    def _wake(self, sleep: Sleep) -> Dream:
        result = sleep.dreaming.result(sleep.fallback)
        with self._lock:
            if len(self._state.dreams) != sleep.dreams_before:
                raise DreamError("another dream ended first, so this one changed nothing; dream one at a time")
            if self._log:
                self._log.check_writable()
            entries, record = settle(self._state, self._meter, self._budget, self._policy, sleep.dreaming, result)
            self._archive._keep(entries)  # first, so that a crash between the two loses nothing
            self._commit(record)
            return self._state.dreams[-1]
