"""What a journal holds. It changes only by applying a record, so a life that is replayed is the life that was lived."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from dataclasses import field as default
from typing import cast

from . import _render as render
from ._arguments import wrong_type
from ._errors import InputError
from ._log import Record, field
from ._text import check_label, check_name, check_text, is_blank
from ._values import Attempt, Dream, Entry, Epoch, Outcome, Turn

MAX_SCALE = 4000  # real tokens to 1,000 estimated ones


def _episode_name(kind: str, number: int, contents: Iterable[str]) -> str:
    """Named by its contents, so that archiving it again after a crash adds nothing, and two lives never collide."""
    digest = hashlib.sha256()
    for part in map(str.encode, contents):
        digest.update(b"%d:%s" % (len(part), part))
    return f"{kind}-{number}-{digest.hexdigest()[:16]}"


def _texts(record: Record, name: str) -> tuple[str, ...]:
    for text in field(record, name, list):
        check_text(name, text)
    return tuple(record[name])


def _text(record: Record, name: str) -> str:
    text: str = field(record, name, str)
    check_text(name, text, optional=True)
    return text


def checked_turns(turns: Iterable[tuple[str, str | None]], *, stored: bool = False) -> tuple[Turn, ...]:
    """The turns that have text. A model's reply may have none, as when it calls a tool; a stored turn always has."""
    if not isinstance(turns, Iterable):
        raise wrong_type("turns", turns, "a list of (speaker, text)")
    checked = []
    for place, turn in enumerate(turns, 1):
        if not isinstance(turn, tuple | list) or len(turn) != 2:
            raise InputError(f"turn {place} is not a pair; give a list of (speaker, text)")
        speaker = check_label(f"the speaker of turn {place}", turn[0])
        if stored or not is_blank(turn[1]):
            checked.append(Turn(speaker, check_text(f"the text of turn {place}", turn[1])))
    return tuple(checked)


@dataclass
class State:
    owner: str = ""
    speaker: str = ""
    system: str = ""
    identity: str = ""
    ledger: tuple[str, ...] = ()
    pins: dict[str, str] = default(default_factory=dict)
    head_pins: dict[str, str] = default(default_factory=dict)  # those open at the last dream
    head: str = ""
    blocks: list[render.Block] = default(default_factory=list)
    lived: int = 0
    archived: list[Epoch] = default(default_factory=list)
    dreams: list[Dream] = default(default_factory=list)
    surfaced: dict[str, int] = default(default_factory=dict)  # the epoch in which a memory last came up
    scale: int = 1000

    def apply(self, record: Record) -> None:
        kind = field(record, "type", str)
        if kind not in _APPLY or (kind == "begin") == bool(self.owner):
            raise ValueError(f"a record of type '{kind}' is not expected")
        _APPLY[kind](self, record)

    def epoch_entries(self, epoch: Epoch, key: str = "") -> list[Entry]:
        contents = [self.owner, epoch.when, *(part for turn in epoch.turns for part in turn)]
        episode = _episode_name("epoch", epoch.number, contents)
        return [
            Entry(
                f"{episode}.{place}", text, speaker=speaker, episode=episode, when=epoch.when, owner=self.owner, key=key
            )
            for place, (speaker, text) in enumerate(epoch.turns, 1)
        ]

    def ledger_entries(self, dream: int, lines: Sequence[str]) -> list[Entry]:
        episode = _episode_name("ledger", dream, [self.owner, *lines])
        return [
            Entry(f"{episode}.{place}", line, episode=episode, owner=self.owner) for place, line in enumerate(lines, 1)
        ]

    def dropped_entries(self) -> Iterator[Entry]:
        """All that dreams have put in the archive, but for its keys."""
        ledger: tuple[str, ...] = ()
        for dream in self.dreams:
            for epoch in self.archived[dream.first_dropped - 1 : dream.first_dropped - 1 + dream.dropped]:
                yield from self.epoch_entries(epoch)
            ledger += dream.lines
            yield from self.ledger_entries(dream.number, ledger[: dream.spilled])
            ledger = ledger[dream.spilled :]

    def epochs(self) -> list[Epoch]:
        return [block.epoch for block in self.blocks if block.epoch]

    def _begin(self, record: Record) -> None:
        self.owner, self.speaker, self.identity = (_text(record, name) for name in ("owner", "speaker", "identity"))
        check_name("owner", self.owner)
        check_label("speaker", self.speaker)
        self._system(record)

    def _system(self, record: Record) -> None:
        self.system = _text(record, "system")
        self.head = render.head(self.system, self.ledger, self.identity, self.head_pins)

    def _epoch(self, record: Record) -> None:
        when = check_name("when", field(record, "when", str), optional=True)
        epoch = Epoch(field(record, "number", int), checked_turns(field(record, "turns", list), stored=True), when)
        if epoch.number != self.lived + 1 or not epoch.turns or not 1 <= field(record, "scale", int) <= MAX_SCALE:
            raise ValueError(f"epoch {self.lived + 1} is expected")
        self.blocks.append(render.epoch(epoch, self.speaker))
        self.surfaced |= dict.fromkeys(_texts(record, "surfaced"), epoch.number)
        self.lived, self.scale = epoch.number, record["scale"]

    def _pin(self, record: Record) -> None:
        name, text = _text(record, "id"), _text(record, "text")
        if name in self.pins:
            raise ValueError(f"pin '{name}' is open already")
        self.pins[name] = text
        self.blocks.append(render.pin_opened(name, text))

    def _unpin(self, record: Record) -> None:
        name = _text(record, "id")
        if self.pins.pop(name, None) is None:
            raise ValueError(f"pin '{name}' is not open")
        self.blocks.append(render.pin_closed(name))

    def _dream(self, record: Record) -> None:
        epochs = self.epochs()
        dropped, spilled = field(record, "dropped", int), field(record, "spilled", int)
        lines = _texts(record, "lines")
        if not (0 <= dropped <= len(epochs) and 0 <= spilled <= len(self.ledger) + len(lines)):
            raise ValueError("the dream drops more than there is")
        attempts = tuple(
            Attempt(
                temperature=field(each, "temperature", int) / 1000,
                passage=_text(each, "passage"),
                similarity=field(each, "similarity", int) / 1000,
                outcome=cast(Outcome, _text(each, "outcome")),
            )
            for each in field(record, "attempts", list)
        )
        dream = Dream(
            number=len(self.dreams) + 1,
            after_epoch=self.lived,
            first_dropped=len(self.archived) + 1,
            dropped=dropped,
            identity=_text(record, "identity"),
            similarity=field(record, "similarity", int) / 1000,
            lines=lines,
            spilled=spilled,
            extractive=_texts(record, "extractive"),
            attempts=attempts,
            tokens_before=field(record, "tokens_before", int),
            tokens_after=field(record, "tokens_after", int),
        )
        self.dreams.append(dream)
        self.archived += epochs[:dropped]
        self.blocks = [block for block in self.blocks if block.epoch][dropped:]
        self.identity, self.ledger, self.head_pins = dream.identity, (self.ledger + lines)[spilled:], dict(self.pins)
        self.head = render.head(self.system, self.ledger, self.identity, self.head_pins)


_APPLY = {
    "begin": State._begin,
    "system": State._system,
    "epoch": State._epoch,
    "pin": State._pin,
    "unpin": State._unpin,
    "dream": State._dream,
}
