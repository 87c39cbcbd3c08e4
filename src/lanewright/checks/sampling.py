"""The server's own sampling. Every other check overrides the sampler, and most clients do not.

Engines report log-probabilities from before the sampler, so each token can be set against the distribution that it came
from. Sampling from the model as it is gives a surprise of 0 and a temperature of 1, and anything sharper passes.
Without log-probabilities the words decide, so a hot sampler that still writes English passes. If the baseline is itself
past a limit, the candidate only has to be no worse.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from lanewright.checks.base import Check, Pair, Setup
from lanewright.checks.own_replies import Asker, may_limit_replies
from lanewright.checks.result import REPAIR_BASELINE, UNKNOWN, Gain, Result
from lanewright.checks.speed import length_gain
from lanewright.client import RefusedError
from lanewright.servers.server import Server
from lanewright.stats import picks
from lanewright.stats.intervals import Interval
from lanewright.stats.rules import Verdict, overall
from lanewright.workloads.workload import Sample, TrialRequest, Workload

# Even a small model ends its replies to these, which gives their length.
_QUESTIONS = (
    "What is the capital of Spain? Be brief.",
    "What is 2 + 3? Be brief.",
    "What is the capital of Egypt?",
    "What is 10 - 4? Be brief.",
)
# Free writing gives a sampler choices. Data needs the same tokens again and again, which a penalty forbids.
_PROSE = (
    "Tell me a story about {}.",
    "Describe a morning at {} in a few lively sentences.",
    "Write a poem about {}.",
)
_DATA = "Continue this JSON list with the next three entries: {}"
_PLACES = ("a lighthouse", "a market", "an orchard", "a railway station", "a mountain hut", "a bakery")
_QUESTION_TOKENS, _OPENING_TOKENS = 32, 32
_LEAST_OPENINGS, _LEAST_PICKS, _LEAST_CONTESTED = 2, 24, 12
_MOST_REFUSALS = 6

# Sampling stops at the first pass, which is tried after each reply. A failure must be far beyond luck.
_PASS_SIGMAS, _FAIL_SIGMAS = 2.8, 3.5
_COMMON_WORD = re.compile(
    r"(?i)\W*(the|an?|and|or|but|of|to|in|on|at|as|by|for|from|with|is|was|are|were|be|it|its|that|this|i|you|he|she"
    r"|we|they|his|her|my|your|their|has|had|have|not)\W*"
)
_IF_MEANT = "mend the server's sampler defaults; if this is meant, `promote --override` ships it"


def _picks(sample: Sample) -> list[picks.Pick]:
    found = [picks.Pick(*pick) for reply in sample["answers"] + sample["openings"] for pick in reply["picks"]]
    return found if len(found) >= _LEAST_PICKS else []


def _surprise(sample: Sample, sigmas: float) -> Interval | None:
    return picks.surprise(found, sigmas) if (found := _picks(sample)) else None


def _flatness(sample: Sample, sigmas: float) -> Interval | None:
    contested = [pick for pick in _picks(sample) if pick.rivals]
    return picks.flatness(contested, sigmas) if len(contested) >= _LEAST_CONTESTED else None


def _rare_words(sample: Sample, sigmas: float) -> Interval:
    words = [word for reply in sample["openings"] if reply["prose"] for word in reply["text"].split()]
    return picks.share(sum(not _COMMON_WORD.fullmatch(word) for word in words), len(words), sigmas)


def _temperature(flatness: float) -> str:
    return "over 10" if flatness > 0.9 else "near 0" if flatness < -4 else f"{1 / (1 - flatness):.1f}"


@dataclass(frozen=True)
class _Measure:
    """A sign of a ruinous sampler. It has a limit of its own, so one server's replies can settle it."""

    of: Callable[[Sample, float], Interval | None]
    limit: float
    leeway: float  # how much worse than a baseline that is itself past the limit
    sentence: str
    spell: Callable[[float], str]

    def verdict(self, baseline: Sample, candidate: Sample) -> Verdict | None:
        after, surely = self.of(candidate, _PASS_SIGMAS), self.of(candidate, _FAIL_SIGMAS)
        if after is None or surely is None:
            return None
        if after.high < self.limit:
            return "pass"
        before = self.of(baseline, _PASS_SIGMAS) if baseline else None
        if before is None or before.high < self.limit:
            return "fail" if surely.low > self.limit else "inconclusive"
        if surely.low > max(self.limit, before.high + self.leeway):
            return "fail"
        reach = math.hypot(after.high - after.estimate, before.estimate - before.low)
        return "pass" if after.estimate - before.estimate + reach < self.leeway else "inconclusive"

    def describe(self, baseline: Sample, candidate: Sample) -> str:
        sides = [found for sample in (baseline, candidate) if sample and (found := self.of(sample, _PASS_SIGMAS))]
        values = " → ".join(self.spell(found.estimate) for found in sides)
        values += f" [{self.spell(sides[-1].low)}, {self.spell(sides[-1].high)}]"
        return f"{self.sentence.format(values)} (limit {self.spell(self.limit)})"


_SURPRISE = _Measure(_surprise, 0.4, 0.4, "surprise, in nats a token, {}", "{:+.2f}".format)
_FLATNESS = _Measure(_flatness, 0.5, 0.4, "temperature in effect {}", _temperature)
_RARE_WORDS = _Measure(_rare_words, 0.87, 0.1, "uncommon words {}", "{:.0%}".format)


def _verdicts(baseline: Sample, candidate: Sample) -> dict[_Measure, Verdict]:
    """Judge by the probabilities. The text decides where there are none, or where it is plainly no English."""
    found = {each: verdict for each in (_SURPRISE, _FLATNESS) if (verdict := each.verdict(baseline, candidate))}
    by_text = _RARE_WORDS.verdict(baseline, candidate) or "inconclusive"
    return found | {_RARE_WORDS: by_text} if by_text == "fail" or not found else found


def _is_sound(sample: Sample) -> bool:
    return overall(_verdicts({}, sample).values()) == "pass"


def _is_settled(sample: Sample) -> bool:
    has_every_measure = not _picks(sample) or _flatness(sample, _PASS_SIGMAS)
    return len(sample["openings"]) >= _LEAST_OPENINGS and bool(has_every_measure) and _is_sound(sample)


class SamplingCheck(Check):
    """With the server's own defaults, replies are made of likely tokens, end by themselves, and are not cut."""

    name, part, reusable = "sampling", "quality", True
    sends = "about eight short chats with no sampler fields, or 30 if the replies look wrong"

    async def workload(self, server: Server, setup: Setup, trial: int) -> Workload:
        asked = [(question, "question", _QUESTION_TOKENS) for question in _QUESTIONS]
        for number, place in enumerate(_PLACES):
            entries = ", ".join(f'{{"id": {number + at}, "place": "{place}", "open": true}}' for at in range(2))
            first, *rest = ((task.format(place), "prose", _OPENING_TOKENS) for task in _PROSE)
            asked += [first, (_DATA.format(f"[{entries},"), "data", _OPENING_TOKENS), *rest]
        requests = [
            TrialRequest(body={"prompt": text, "max_tokens": tokens, "seed": seed}, notes={"kind": kind})
            for seed, (text, kind, tokens) in enumerate(asked, 1)
        ]
        return Workload(requests=requests, sizes={"long_reply": setup.plan.stress})

    async def measure(self, server: Server, workload: Workload) -> Sample:
        """Each side is asked only until its replies are shown to be sound, so twins never reboot for more."""
        asker = Asker(server)
        if refusal := await asker.find_form():
            return {"fault": f"refuses a request with no sampler fields: {refusal.what}"}
        sample: Sample = {"answers": [], "openings": [], "cut_at": None}
        refusals: list[RefusedError] = []
        for request in workload.requests:
            try:
                await self._ask(asker, request, sample)
            except RefusedError as error:  # llama.cpp refuses its own reply if that ends in half a character
                await server.check_alive_after(error)
                refusals.append(error)
            if len(refusals) >= _MOST_REFUSALS:
                return {"fault": f"fails {len(refusals)} replies with its own sampler: {refusals[0].what}"}
            if _is_settled(sample):
                break
        await self._look_for_limits(server, asker, workload, sample)
        server.new_log_lines()
        return sample

    async def _ask(self, asker: Asker, request: TrialRequest, sample: Sample) -> None:
        options, kind = dict(request.body), request.notes["kind"]
        text = options.pop("prompt")
        if kind == "question":
            sample["answers"] += [await asker.whole(text, options) | {"seed": options["seed"]}] if asker.chats else []
        elif sample["openings"]:
            sample["openings"].append(await asker.opening(text, options) | {"prose": kind == "prose"})
        else:
            tokens = options.pop("max_tokens")
            reply = await asker.unlimited(text, options, tokens)
            sample["cut_at"] = reply.pop("cut_at", None)
            sample["openings"].append(reply | {"prose": True})

    async def _look_for_limits(self, server: Server, asker: Asker, workload: Workload, sample: Sample) -> None:
        question, task = (workload.requests[at].body["prompt"] for at in (0, -2))
        try:
            if not sample["cut_at"] and (workload.sizes["long_reply"] or may_limit_replies(server)):
                sample["cut_at"] = await asker.distant_limit(task)
            if sample["answers"] and all(answer["ended"] is False for answer in sample["answers"]):
                sample["never_ends"] = not await asker.ends_when_greedy(question)
        except RefusedError as error:
            await server.check_alive_after(error)

    def judge(self, pairs: Sequence[Pair], setup: Setup) -> Result:
        baseline, candidate = pairs[0]
        if "fault" in candidate and "fault" in baseline:
            return Result(self.name, "skipped", f"{UNKNOWN}the baseline too {baseline['fault']}")
        if "fault" in candidate:
            return Result(self.name, "fail", f"the server {candidate['fault']}", remedy=_IF_MEANT)
        baseline = {} if "fault" in baseline else baseline
        changes = [_change_text(gain) for gain in self.gains(pairs, setup) if gain.low > 1 or gain.high < 1]
        verdict, summary, remedy = _judge(baseline, candidate)
        quoted = repr(candidate["openings"][0]["text"][:200]) if candidate["openings"] and verdict != "pass" else None
        return Result(self.name, verdict, "; ".join([summary, *changes]), quoted, remedy)

    def warnings(self, pairs: Sequence[Pair], setup: Setup) -> Iterator[str]:
        baseline = pairs[0].baseline
        if baseline and "fault" not in baseline:
            verdict, summary, _ = _judge({}, baseline)
            if verdict == "fail" and not baseline["cut_at"]:
                yield f"in the baseline, {summary}"

    def gains(self, pairs: Sequence[Pair], setup: Setup) -> Iterator[Gain]:
        """Compare the replies to the same questions. Fewer tokens count as the gain, since a user waits for them."""
        before, after = ({each["seed"]: each for each in side.get("answers", ())} for side in pairs[0])
        for name, field in (("reply_length", "reply_tokens"), ("thinking_length", "thinking_tokens")):
            yield from length_gain(name, [(before[at][field], after[at][field]) for at in before if at in after])


def _judge(baseline: Sample, candidate: Sample) -> tuple[Verdict, str, str | None]:
    """Return a verdict, its summary and its remedy."""
    if (cut := candidate["cut_at"]) and cut < (baseline.get("cut_at") or math.inf):
        remedy = "remove the default limit (--n-predict, or max_new_tokens in the generation config)"
        return "fail", f"a reply that sets no limit is cut off after {cut} tokens", remedy
    verdicts = _verdicts(baseline, candidate)
    verdict = overall(verdicts.values())
    figures = ", ".join(each.describe(baseline, candidate) for each in verdicts if verdicts[each] == verdict)
    if verdict == "fail":
        return "fail", f"the server's own sampler picks unlikely tokens: {figures}", _IF_MEANT
    endings = [answer["ended"] for answer in baseline.get("answers", ()) if answer["ended"] is not None]
    if candidate.get("never_ends") and (not baseline or endings.count(True) > len(endings) / 2):
        return "fail", "no reply to a short question ends by itself", "remove --ignore-eos, or mend the end token"
    if verdict == "pass":
        basis = "" if _picks(candidate) else ", by their text alone, as there are no log-probabilities"
        return "pass", f"replies with the server's own sampler are sound{basis}: {figures}", None
    if baseline and _is_same(baseline, candidate):
        return "pass", "with the server's own sampler and the same seeds, the replies are the baseline's", None
    if baseline and not _is_sound(baseline):
        return "inconclusive", f"neither side's own sampler is shown to be sound: {figures}", REPAIR_BASELINE
    return "inconclusive", f"the server's own sampler is too near the limit to tell: {figures}", _IF_MEANT


def _is_same(baseline: Sample, candidate: Sample) -> bool:
    """The first opening is left out, since it ends wherever its stream was hung up on."""
    before, after = ([reply["text"] for reply in side["openings"][1:]] for side in (baseline, candidate))
    return any(before) and before == after


def _change_text(gain: Gain) -> str:
    what = "thinking is" if gain.name == "thinking_length" else "replies are"
    return f"{what} {'shorter' if gain.ratio > 1 else 'longer'}: {gain.baseline:g} → {gain.candidate:g} tokens"
