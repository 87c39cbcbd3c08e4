"""Read the cast file, which changes or adds to the five default voices."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError
from pydantic.dataclasses import dataclass

from lanewright.config import messages
from lanewright.config.document import Keys, parse_document, read_text
from lanewright.errors import LanewrightError
from lanewright.lane import Section, Text, place_of
from lanewright.psyche import speech, texts

FORMAT_VERSION = 1
MAX_VOICES = 12
MAX_EVENT_LETTERS = 500
MIN_BUDGET = 200
USUAL_BUDGET = 2500  # with its tail and a dream, it fits a context of 4,096

_NAME = re.compile(r"[^\W\d_](?:[\w '-]{0,30}\w)?")  # it names a folder, and starts a line of the prompt
_NAMED_SECTIONS = (("voices",), ("presets",))


def checked_name(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise ValueError(f"{name[:40]!r} is not a name; use up to 32 letters, digits, spaces and hyphens")
    if name.casefold() in (word.casefold() for word in (texts.NARRATOR, texts.WORLD, texts.NOTE)):
        raise ValueError(f"the name {name!r} is taken; choose another")
    return name


def checked_event(text: str) -> str:
    text = " ".join(speech.printable(text).split())
    if not text or len(text) > MAX_EVENT_LETTERS:
        raise ValueError(f"an event has {len(text):,} characters; give from 1 to {MAX_EVENT_LETTERS}")
    return text


Name = Annotated[Text, AfterValidator(checked_name)]
Event = Annotated[str, AfterValidator(checked_event)]
Budget = Annotated[int, Field(ge=MIN_BUDGET, le=2_000_000)]
Reply = Annotated[int, Field(ge=8, le=4000)]


class MindSettings(Section):
    """One mind's settings. What is left out comes from the cast."""

    role: Annotated[Text, Field(max_length=20_000)] | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    model: Text | None = None
    budget_tokens: Budget | None = None
    reply_tokens: Reply | None = None


class VoiceSettings(MindSettings):
    """One voice's settings, which may also name an adapter and its own question."""

    adapter: Text | None = None
    question: Event | None = None


@dataclass(frozen=True)
class Mind:
    """A voice or the Narrator, with every setting filled in."""

    name: str
    role: str
    temperature: float
    budget_tokens: int
    reply_tokens: int
    model: str | None = None
    adapter: str | None = None
    question: str | None = None

    def system(self, life: str) -> str:
        template = texts.NARRATOR_SYSTEM if self.name == texts.NARRATOR else texts.VOICE_SYSTEM
        return template.format(life=life, voice=self.name, role=self.role)


class CastFile(Section):
    """A cast file as the user wrote it."""

    version: Annotated[int, Field(ge=1, le=FORMAT_VERSION)] = FORMAT_VERSION
    names: tuple[Name, ...] = texts.NAMES
    opening: Event = texts.OPENING
    budget_tokens: Budget = USUAL_BUDGET
    reply_tokens: Reply = 60
    memory_tokens: Annotated[int, Field(ge=0, le=100_000)] = 120
    adapter: Text | None = None
    voices: dict[Name, Annotated[VoiceSettings, BeforeValidator(lambda part: part or {})]] = Field(default_factory=dict)
    order: tuple[Name, ...] | None = None
    speaker: Name = texts.SPEAKER
    narrator: MindSettings = MindSettings()
    presets: dict[Name, Event] = Field(default_factory=dict)


@dataclass(frozen=True)
class Cast:
    """A psyche's minds, with every default filled in. A run stores it, so later defaults do not change them."""

    voices: tuple[Mind, ...]
    narrator: Mind
    speaker: str
    opening: str
    memory_tokens: int
    presets: dict[str, str]

    @property
    def minds(self) -> tuple[Mind, ...]:
        return (*self.voices, self.narrator)


def read_cast(path: Path | None, usual_budget: int = USUAL_BUDGET, **changes: Any) -> tuple[Cast, tuple[str, ...]]:
    """Return the cast and the names for its lives. `changes` are top-level settings that override the file's."""
    data, places = {}, dict[Keys, str]()
    if path:
        document = parse_document(read_text(path), str(path), keep_case=True)
        if not isinstance(document.data, dict):
            what = "the file is empty" if document.data is None else "this is not a cast file"
            raise LanewrightError(what, where=f"{path}:1", remedy="give lines such as `budget_tokens: 4000`")
        places = {_spelt(keys): place for keys, place in document.places.items()}
        data = _respelt(document.data, (), document.places)
    changes = {key: value for key, value in changes.items() if value}
    places = {keys: place for keys, place in places.items() if keys and keys[0] not in changes} | {(): str(path or "")}
    places |= {(key,): "" for key in changes}  # the file is not to blame for these
    data = {"budget_tokens": usual_budget} | data | changes
    for key in (key for key in ("names", "order") if isinstance(data.get(key), str)):
        data[key] = data[key].split(",")
    try:
        file = CastFile.model_validate(data)
    except ValidationError as error:
        raise messages.invalid(error, places, root=CastFile) from None
    cast = _with_defaults(file, places)
    spoken = Counter(name.casefold() for name in (*file.names, *(voice.name for voice in cast.voices)))
    if twice := next((name for name in file.names if spoken[name.casefold()] > 1), None):
        raise LanewrightError(f"two are named {twice!r}", where=place_of(places, ("names",)), remedy="rename one")
    names = (*file.names, *(name for name in texts.NAMES if name.casefold() not in spoken))
    if len(names) < 2:
        what = f"a voice has one of the usual names for a life ({', '.join(texts.NAMES)})"
        raise LanewrightError(what, where=place_of(places, ("voices",)), remedy="give two others as `names`")
    return cast, names


def _spelt(keys: Keys) -> Keys:
    """Lower-case the keys, except for names that the user chose."""
    if not keys:
        return keys
    return (*(above := _spelt(keys[:-1])), keys[-1] if above in _NAMED_SECTIONS else keys[-1].lower())


def _respelt(data: Any, under: Keys, places: dict[Keys, str]) -> Any:
    if not isinstance(data, dict):
        return data
    folded = Counter(key.casefold() for key in data)
    if twice := next((key for key in reversed(data) if folded[key.casefold()] > 1), None):
        raise LanewrightError(f"{twice!r} is given twice", where=place_of(places, (*under, twice)), remedy="keep one")
    return {_spelt((*under, key))[-1]: _respelt(value, (*under, key), places) for key, value in data.items()}


def _with_defaults(file: CastFile, places: dict[Keys, str]) -> Cast:
    known = {name.casefold(): name for name in (*file.voices, *texts.VOICES)}
    parts = {known[name.casefold()]: part for name, part in file.voices.items()}
    for name, part in parts.items():
        if not (part.role or name in texts.VOICES):
            remedy = f"give it one, or {messages.suggestion(name, texts.VOICES)}"
            raise LanewrightError(f"{name!r} has no role", where=place_of(places, ("voices", name)), remedy=remedy)

    def among(name: str, names: dict[str, str], key: str) -> str:
        if name.casefold() not in names:
            remedy = messages.suggestion(name, names.values())
            raise LanewrightError(f"{key}: no voice is named {name!r}", where=place_of(places, (key,)), remedy=remedy)
        return names[name.casefold()]

    *first, last = texts.VOICES
    usual = (*first, *(name for name in parts if name not in texts.VOICES), last)  # Self hears everyone
    order = [among(name, known, "order") for name in file.order or usual]
    if len(set(order)) < len(order) or len(order) > MAX_VOICES:
        where, remedy = place_of(places, ("order",)), f"name each once, and at most {MAX_VOICES}"
        raise LanewrightError(f"the cast has {len(order)} voices: {', '.join(order)}", where=where, remedy=remedy)

    if (speaker := among(file.speaker, known, "speaker")) not in order:
        what, remedy = f"the order leaves out {speaker}, who speaks aloud", "add it, or name another as `speaker`"
        raise LanewrightError(what, where=place_of(places, ("order",)), remedy=remedy)

    def mind(name: str, part: MindSettings, temperature: float, role: str) -> Mind:
        temperature = temperature if part.temperature is None else part.temperature
        sizes = part.budget_tokens or file.budget_tokens, part.reply_tokens or file.reply_tokens
        return Mind(name, part.role or role, temperature, *sizes, part.model)

    def voice(name: str) -> Mind:
        part = parts.get(name, VoiceSettings())
        plain = mind(name, part, *texts.VOICES.get(name, (0.7, "")))
        return replace(plain, adapter=part.adapter or file.adapter, question=part.question)

    return Cast(
        voices=tuple(map(voice, order)),
        narrator=mind(texts.NARRATOR, file.narrator, texts.NARRATOR_TEMPERATURE, texts.NARRATOR_ROLE),
        speaker=speaker,
        opening=file.opening,
        memory_tokens=file.memory_tokens,
        presets=texts.PRESETS | {name.lower(): text for name, text in file.presets.items()},
    )
