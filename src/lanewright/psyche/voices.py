"""Take a voice's turn, and dream a mind's dream."""

from __future__ import annotations

from collections.abc import Sequence

from lanewright.client import RefusedError
from lanewright.completion import Completion
from lanewright.errors import LanewrightError
from lanewright.journal import Dream, DreamError, Hit, Request, Tail
from lanewright.psyche import speech, texts
from lanewright.psyche.cast import Mind
from lanewright.psyche.lane_client import LaneClient, LaneRequests
from lanewright.psyche.life import OpenLife
from lanewright.psyche.live import EpochView
from lanewright.store.runs import Record

_TRIES = 3


def reminisce(life: OpenLife, voice: Mind, cues: Sequence[str], sharing: Sequence[OpenLife]) -> list[Hit]:
    """Recall memories for the first cue that finds any. Cues are not joined, as a long one needs more shared words."""
    journal, also = life.journals[voice.name], [other.journals[voice.name].archive for other in sharing]
    return next(filter(None, (journal.reminisce(cue, life.cast.memory_tokens, also=also) for cue in cues)), [])


def question(life: OpenLife, voice: Mind, other: str | None) -> str:
    if voice.question:
        return voice.question
    asked = texts.GUIDANCE.get(voice.name, texts.OTHER_GUIDANCE)
    if voice.name == life.cast.speaker:
        asked = texts.REPLY_GUIDANCE.format(other=other) if other else texts.SPEAKER_GUIDANCE
    return f"{asked} {texts.form(voice.reply_tokens, texts.LEADS.get(voice.name, texts.OTHER_LEAD))}"


async def speak(
    life: OpenLife, voice: Mind, tail: Tail, names: Sequence[str], lane: LaneClient, log: LaneRequests, view: EpochView
) -> Record:
    """Take a voice's turn. If it writes only the others' lines it is silent; no text at all is an error."""
    journal, own = life.journals[voice.name], (voice.name, life.name, f"{life.name}'s {voice.name}")
    titles = (f"{name}'s {mind}" for name in names for mind in life.journals)
    others = {*life.journals, *names, *titles, texts.WORLD, texts.NOTE} - {*own}

    def said(reply: Completion) -> str:
        asked = f"{journal.system} {tail.guidance}"
        return speech.spoken(reply.content, own, others, asked, voice.reply_tokens, reply.finish_reason == "length")

    def watch(reply: Completion) -> None:
        view.saying = lambda: said(reply)

    log.watch, view.busy = watch, voice.name
    text, blanks = "", 0
    for _ in range(_TRIES):
        reply = await lane.answer(log, voice, journal, tail)
        blanks += not speech.without_thinking(reply.content)
        if text := said(reply):
            break
    if blanks == _TRIES:
        what = f"{_TRIES} replies in a row to {life.name}'s {voice.name} had no text"
        raise LanewrightError(what, remedy="`lanewright audit` shows whether this lane can chat")
    view.busy, view.saying = None, str
    memories = [{"text": hit.text, "speaker": hit.speaker, "owner": hit.owner} for hit in tail.memories]
    return {"speaker": voice.name, "text": text or speech.SILENCE, "silent": not text, "memories": memories}


async def dream(life: OpenLife, mind: str, lane: LaneClient, log: LaneRequests, force: bool) -> Dream | None:
    async def model(request: Request) -> str:
        # Left to itself, a small model copies out old epochs until every attempt reaches its limit.
        options = {"temperature": request.temperature, **lane.against_copying}
        return (await lane.ask(log, request.messages, request.max_tokens, **options)).content

    journal = life.journals[mind]
    try:
        dreamt = await journal.adream(model, fallback=True, force=force)
    except DreamError as error:
        cause = error.__cause__ or error
        # Too long for the lane, since tokens were only estimated. Without a dream the life could never go on.
        if not (isinstance(cause, RefusedError) and cause.status in (400, 413) and "context" in cause.body.lower()):
            raise cause from None
        dreamt = journal.dream(None, force=force)
    lane.meter.dreamt(life.name, mind)
    return dreamt
