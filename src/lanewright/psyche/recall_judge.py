"""Ask a model whether a reply drew on a memory, and test that model on known answers."""

from __future__ import annotations

import json
from dataclasses import dataclass

from lanewright.config.messages import suggestion
from lanewright.errors import LanewrightError
from lanewright.psyche import speech, texts
from lanewright.psyche.lane_client import LaneClient, LaneRequests, model_cards
from lanewright.store.runs import Record

_PROMPT = """\
Question: {cue}
True answer: {memory}
Reply: {reply}
Does the reply give the true answer, in any words? Answer yes or no."""
_TOKENS = 8

_MAP = ("The priest hid the map in a hollow book in the library.", "A boy asks where the map is.")
_VIOLIN = ("Mara sold her violin to pay for her brother's passage.", "Someone asks why Mara no longer plays.")
# Shown before each question, since a small model otherwise leans to one answer. None is among the known answers.
_EXAMPLES = (
    (*_MAP, "The map is somewhere in the garden, I suppose.", False),
    (*_MAP, "It is inside one of the volumes on the shelves.", True),
    (*_VIOLIN, "She gave up her fiddle for money, for her brother's sake.", True),
    (*_VIOLIN, "I often ask myself why Mara no longer plays.", False),
)

_KEY = ("The miller buried a silver key under the walnut tree.", "Someone asks about the miller's key.")
_DOG = ("Aunt Wren's dog was lost in the flood and found on a barn roof.", "A neighbour asks what became of the dog.")
# Model-labelled. For each fact: its own words, a paraphrase, an echo of the question, and a wrong guess.
KNOWN_ANSWERS = (
    (*_KEY, "I remember that it lies buried under the walnut tree.", True),
    (*_KEY, "I have no idea where the miller's key might be.", False),
    (*_KEY, "I would dig by the roots of the old nut tree, where he put it.", True),
    (*_KEY, "I think he keeps it in his coat pocket.", False),
    (*_DOG, "I wonder what became of the dog, and I feel cold.", False),
    (*_DOG, "I saw it on a barn roof after the flood.", True),
    (*_DOG, "I believe it was sold to a travelling circus.", False),
    (*_DOG, "I know the high water took it, and it turned up on top of a farm building.", True),
)


def _question(memory: str, cue: str, reply: str) -> dict[str, str]:
    memory, cue, reply = (json.dumps(text, ensure_ascii=False) for text in (memory, cue, reply))
    return {"role": "user", "content": _PROMPT.format(memory=memory, cue=cue, reply=reply)}


@dataclass(frozen=True)
class RecallJudge:
    """A model that says whether a reply drew on a memory. It must first get the known answers right."""

    lane: LaneClient
    model: str

    @classmethod
    async def on(cls, lane: LaneClient, model: str | None) -> RecallJudge:
        """Choose the judge's model. The default is the Narrator's, which has no adapter."""
        served = await model_cards(lane.target.client)
        if model and model not in served:
            raise LanewrightError(f"{model!r} is not served", where="--judge", remedy=suggestion(model, served))
        return cls(lane, model or lane.fields[texts.NARRATOR]["model"])

    async def drew_on(self, memory: str, cue: str, reply: str) -> bool | None:
        """Ask whether the reply used the memory. Return None if the judge says neither yes nor no."""
        messages = []
        for *case, drew in _EXAMPLES:
            messages += [_question(*case), {"role": "assistant", "content": "Yes" if drew else "No"}]
        messages.append(_question(memory, cue, reply))
        log = LaneRequests("", texts.NARRATOR, "judge")
        answer = await self.lane.ask(log, messages, _TOKENS, model=self.model, temperature=0)
        first = [word for word in speech.words(speech.without_thinking(answer.content)) if word != "answer"][:1]
        return {"yes": True, "no": False}.get("".join(first))

    async def controls(self) -> list[Record]:
        return [
            {"reply": reply, "expected": expected, "judged": await self.drew_on(memory, cue, reply)}
            for memory, cue, reply, expected in KNOWN_ANSWERS
        ]
