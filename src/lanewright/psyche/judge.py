"""A model that says whether a reply drew on a memory, and the known answers that it must get right first."""

from __future__ import annotations

import json
from dataclasses import dataclass

from lanewright.config.messages import suggestion
from lanewright.errors import LanewrightError
from lanewright.psyche import speech, texts
from lanewright.psyche.link import Asking, Link
from lanewright.psyche.models import model_cards
from lanewright.store.runs import Record

_ASKED = """\
Someone who once knew a fact was asked a question.
Does the reply use details of the fact that the question does not give?
Fact: {memory}
Question: {cue}
Reply: {reply}
Answer yes or no."""
_REPLY_TOKENS = 8

_KEY = ("The miller buried a silver key under the walnut tree.", "Someone asks about the miller's key.")
_DOG = ("Aunt Wren's dog was lost in the flood and found on a barn roof.", "A neighbour asks what became of the dog.")
# Model-labelled. For each fact: its own words, a paraphrase, an echo of the question, and a wrong guess.
_KNOWN = (
    (*_KEY, "I remember that it lies buried under the walnut tree.", True),
    (*_KEY, "I have no idea where the miller's key might be.", False),
    (*_KEY, "I would dig by the roots of the old nut tree, where he put it.", True),
    (*_KEY, "I think he keeps it in his coat pocket.", False),
    (*_DOG, "I wonder what became of the dog, and I feel cold.", False),
    (*_DOG, "I saw it on a barn roof after the flood.", True),
    (*_DOG, "I believe it was sold to a travelling circus.", False),
    (*_DOG, "I know the high water took it, and it turned up on top of a farm building.", True),
)


@dataclass(frozen=True)
class Judge:
    link: Link
    model: str

    @classmethod
    async def on(cls, link: Link, model: str | None) -> Judge:
        """By default the Narrator's model, which has no adapter."""
        served = await model_cards(link.target.client)
        if model and model not in served:
            raise LanewrightError(f"{model!r} is not served", where="--judge", remedy=suggestion(model, served))
        return cls(link, model or link.fields[texts.NARRATOR]["model"])

    async def drew_on(self, memory: str, cue: str, reply: str) -> bool | None:
        """None if it says neither yes nor no."""
        quoted = {
            name: json.dumps(text, ensure_ascii=False)
            for name, text in zip(("memory", "cue", "reply"), (memory, cue, reply), strict=True)
        }
        messages = [{"role": "user", "content": _ASKED.format(**quoted)}]
        answer = await self.link.ask(Asking("", texts.NARRATOR, "judge"), messages, _REPLY_TOKENS, model=self.model)
        first = [word for word in speech.words(speech.unthought(answer.content)) if word != "answer"][:1]
        return {"yes": True, "no": False}.get("".join(first))

    async def controls(self) -> list[Record]:
        return [
            {"reply": reply, "expected": expected, "judged": await self.drew_on(memory, cue, reply)}
            for memory, cue, reply, expected in _KNOWN
        ]
