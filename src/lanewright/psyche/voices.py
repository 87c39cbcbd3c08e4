"""A voice's turn, and a mind's dream."""

from __future__ import annotations

from collections.abc import Sequence

from lanewright.client import Completion, RefusedError
from lanewright.errors import LanewrightError
from lanewright.journal import Dream, DreamError, Hit, Request, Tail
from lanewright.psyche import speech, texts
from lanewright.psyche.cast import Mind
from lanewright.psyche.life import Life
from lanewright.psyche.link import Asking, Link
from lanewright.psyche.live import View
from lanewright.store.runs import Record

_TRIES = 3


def reminisce(life: Life, voice: Mind, cues: Sequence[str], sharing: Sequence[Life]) -> list[Hit]:
    """For the first cue that brings anything up. A long cue needs more words in common, so they are not joined."""
    journal, also = life.journals[voice.name], [other.journals[voice.name].archive for other in sharing]
    return next(filter(None, (journal.reminisce(cue, life.cast.memory_tokens, also=also) for cue in cues)), [])


def question(life: Life, voice: Mind, other: str | None) -> str:
    if voice.question:
        return voice.question
    asked = texts.GUIDANCE.get(voice.name, texts.OTHER_GUIDANCE)
    if voice.name == life.cast.speaker:
        asked = texts.REPLY_GUIDANCE.format(other=other) if other else texts.SPEAKER_GUIDANCE
    return f"{asked} {texts.form(voice.reply_tokens, texts.LEADS.get(voice.name, texts.OTHER_LEAD))}"


async def speak(
    life: Life, voice: Mind, tail: Tail, names: Sequence[str], link: Link, asking: Asking, view: View
) -> Record:
    """A voice that writes only the others' lines is silent. An engine that writes nothing at all is broken."""
    journal, own = life.journals[voice.name], (voice.name, life.name, f"{life.name}'s {voice.name}")
    titles = (f"{name}'s {mind}" for name in names for mind in life.journals)
    others = {*life.journals, *names, *titles, texts.WORLD, texts.NOTE} - {*own}

    def said(reply: Completion) -> str:
        asked = f"{journal.system} {tail.guidance}"
        return speech.spoken(reply.content, own, others, asked, voice.reply_tokens, reply.finish_reason == "length")

    def watch(reply: Completion) -> None:
        view.saying = lambda: said(reply)

    asking.watch, view.busy = watch, voice.name
    text, blanks = "", 0
    for _ in range(_TRIES):
        reply = await link.answer(asking, voice, journal, tail)
        blanks += not speech.unthought(reply.content)
        if text := said(reply):
            break
    if blanks == _TRIES:
        what = f"{_TRIES} replies in a row to {life.name}'s {voice.name} had no text"
        raise LanewrightError(what, remedy="`lanewright audit` shows whether this lane can chat")
    view.busy, view.saying = None, str
    memories = [{"text": hit.text, "speaker": hit.speaker, "owner": hit.owner} for hit in tail.memories]
    return {"speaker": voice.name, "text": text or speech.SILENCE, "silent": not text, "memories": memories}


async def dream(life: Life, mind: str, link: Link, asking: Asking, force: bool) -> Dream | None:
    async def model(request: Request) -> str:
        # Left to itself, a small model copies out old epochs until every attempt reaches its limit.
        options = {"temperature": request.temperature, **link.against_copying}
        return (await link.ask(asking, request.messages, request.max_tokens, **options)).content

    journal = life.journals[mind]
    try:
        dreamt = await journal.adream(model, fallback=True, force=force)
    except DreamError as error:
        cause = error.__cause__ or error
        # Too long for the lane, since tokens were only estimated. Without a dream the life could never go on.
        if not (isinstance(cause, RefusedError) and cause.status in (400, 413) and "context" in cause.body.lower()):
            raise cause from None
        dreamt = journal.dream(None, force=force)
    link.meter.dreamt(life.name, mind)
    return dreamt
