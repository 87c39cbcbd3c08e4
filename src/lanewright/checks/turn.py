"""The speeds that are judged: prefill, decode, and a typical turn, which is new tokens on a warm prefix and a reply.

One trial gives all three. The end of its prefix is new text, so warming the prefix times the prefill.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from random import Random
from statistics import median
from typing import Any

from lanewright.checks.base import Need, Pair, Setup, first_fault
from lanewright.checks.result import SPEEDS, UNKNOWN, Gain, Result
from lanewright.checks.speed import GAIN_TRIALS, gain_of, speed_point
from lanewright.checks.timing import TimedCheck
from lanewright.client import RefusedError
from lanewright.completion import Completion
from lanewright.servers.server import Server
from lanewright.stats.intervals import Interval
from lanewright.stats.spread import spread
from lanewright.workloads.prose import document
from lanewright.workloads.workload import Sample, TrialRequest, Workload

PREFIX_SEED = "turn prefix"

_LEAST_PREFILL_TOKENS = 32
# Many short pairs settle a speed sooner than a few long ones, since the machine drifts less within each.
_SHORT_REPLY_TOKENS, _LONGEST_REPLY_SECONDS = 16, 0.25
_PACE_TOKENS = 6


class _TurnTime(TimedCheck):
    """One of the times that a turn's trials give."""

    def steadiest(self, pairs: Sequence[Pair]) -> float:
        return min(TimedCheck.steadiest(each, pairs) for each in (self, PREFILL, DECODE))


class _Rate(_TurnTime):
    """A time that is shown as tokens a second."""

    def __init__(self, name: str, gain: str, why_unknown: str) -> None:
        self.name, self.field = name, f"{name}_seconds"
        self._gain, self._why_unknown = gain, why_unknown

    def judge(self, pairs: Sequence[Pair], setup: Setup) -> Result:
        if sum(bool(self.losses(pair)) for pair in pairs) < min(len(pairs), self.trials(setup)[0]) / 2:
            return Result(self.name, "skipped", UNKNOWN + self._why_unknown)
        return self.judge_sound(pairs, setup)

    def describe(self, found: Interval, margin: float, pairs: Sequence[Pair]) -> str:
        before, after = self._rates(found, pairs)
        faster = after / before - 1
        words = f"{abs(faster):.0%} {'faster' if faster > 0 else 'slower'}" if abs(faster) >= 0.005 else "as fast"
        return f"{_rate_text(before)} → {_rate_text(after)} tokens/s, {words}; {self.change(found, margin, pairs)}"

    def gains(self, pairs: Sequence[Pair], setup: Setup) -> Iterator[Gain]:
        found = self.finding(pairs, setup)
        if not found or (setup.schedule == "snapshot" and not setup.same_hardware):
            return
        if self.is_too_quick(found.pairs) or len(found.pairs) < self.trials(setup)[0]:
            rates = [[self._tokens(found.pairs) / sample[self.field] for sample in pair] for pair in found.pairs]
            yield from gain_of(self._gain, "tokens_per_second", rates, setup)
        elif found.slowdown.low > -1:
            slowdown = found.slowdown
            ratios = (1 / (1 + each) for each in (slowdown.estimate, slowdown.high, slowdown.low))
            yield Gain(self._gain, "tokens_per_second", *self._rates(slowdown, found.pairs), *ratios)

    def _tokens(self, pairs: Sequence[Pair]) -> int:
        return int(pairs[0].baseline[f"{self.name}_tokens"])

    def _rates(self, found: Interval, pairs: Sequence[Pair]) -> tuple[float, float]:
        before, after = self.times(found, pairs)
        return self._tokens(pairs) / before, self._tokens(pairs) / after


PREFILL = _Rate("prefill", "prefill", "prefill was not timed on a prompt that was new to both sides")
DECODE = _Rate("decode", "decode_deep", "decode needs replies that come token by token, from both sides")


class TurnCheck(_TurnTime):
    """Neither prefill, nor decode, nor a whole turn of a conversation is much slower."""

    name, sends = "typical_turn", "one turn of a conversation"
    names: tuple[str, ...] = SPEEDS
    needs: tuple[Need, ...] = ("completions", "counts", "sizes")

    def __init__(self) -> None:
        self._open = set(self.names)  # further trials time only these
        self._reply_tokens: int | None = None

    async def workload(self, server: Server, setup: Setup, trial: int) -> Workload:
        sizes, seed = setup.sizes, f"{server.salt}turn {trial}"
        prefill_tokens, length = _prefill_tokens(setup), _prefix_length(setup, trial)
        times_prefill = PREFILL.name in self._open and setup.schedule != "alone"
        shared = sizes.prefix_tokens - prefill_tokens
        requests = []
        if times_prefill and shared >= 0 and _counts_cached_tokens(setup):
            prefix = await _extended(server, await server.prose(PREFIX_SEED, shared), f"{seed} prefill", length)
            requests.append(_one_token(prefix, "prefill"))
        else:
            if times_prefill:
                requests.append(_one_token(await server.prose(f"{seed} prefill", prefill_tokens), "prefill"))
            prefix = await server.prose(PREFIX_SEED, length)
        if times_prefill and trial < GAIN_TRIALS:
            requests.append(TrialRequest(body=requests[0].body, notes={"times": "repeat"}))
        if self._open - {PREFILL.name}:
            if not requests or requests[0].body["prompt"] != "".join(prefix):
                requests.append(_one_token(prefix, None))
            whole = await _extended(server, prefix, seed, await server.count("".join(prefix)) + sizes.new_tokens)
            body = {"prompt": "".join(whole), "max_tokens": await self._timed_reply_tokens(server, setup)}
            requests.append(TrialRequest(body=body, notes={"times": "turn"}))
        return Workload(requests=requests, sizes={"prefill": prefill_tokens, "output": sizes.output_tokens})

    async def _timed_reply_tokens(self, server: Server, setup: Setup) -> int:
        """Return how much of the reply is generated. The rest is reckoned at the same pace."""
        whole = setup.sizes.output_tokens
        if self._reply_tokens is None:
            self._reply_tokens = whole
            # Drafts are accepted in runs, so the start of a reply does not show their pace.
            drafts = any(_may_draft(side.knobs or {}) for side in (setup.baseline, setup.candidate))
            asked_for = "output_tokens" in setup.gate.turn.model_fields_set or setup.schedule == "alone"
            if not (drafts or asked_for) and whole * await _seconds_per_token(server) > _LONGEST_REPLY_SECONDS:
                self._reply_tokens = min(whole, _SHORT_REPLY_TOKENS)
        return self._reply_tokens

    async def measure(self, server: Server, workload: Workload) -> Sample:
        sample: Sample = {"spent": 0.0}
        for request in workload.requests:
            body, times = workload.body(request), request.notes["times"]
            is_turn = times == "turn"
            try:  # without ignore_eos a side could win by saying less
                reply = await server.client.generate(body | server.exact_length if is_turn else body, stream=is_turn)
            except RefusedError as error:
                if not error.unparsed:
                    raise
                if is_turn:
                    return {"fault": "answers a turn with bytes that are no text", "broken": True}
                continue  # one token may well be half a character
            sample["spent"] += reply.seconds
            if times == "prefill":
                sample |= _prefill_sample(reply, workload.sizes["prefill"])
            elif times == "repeat":
                sample["warm_prefill"] = reply.seconds
            elif is_turn:
                sample |= _turn_sample(server, reply, body["max_tokens"], workload.sizes["output"])
        return sample

    def results(self, pairs: Sequence[Pair], setup: Setup) -> list[Result]:
        turn = self.judge(pairs, setup)
        if turn.estimate is None:  # a side has a fault, and its times mean nothing
            rates = [Result(rate.name, "skipped", "no turn could be timed") for rate in (PREFILL, DECODE)]
        else:
            sound = [pair for pair in pairs if not first_fault(pair)]
            rates = [rate.judge(sound, setup) for rate in (PREFILL, DECODE)]
        lines = [*rates, turn]
        undecided = {line.name for line in lines if line.verdict == "inconclusive" and not line.remedy}
        if undecided and setup.schedule != "turns":  # where every pair counts to the end
            self._open = undecided
        return lines

    def describe_alone(self, samples: Sequence[Sample], setup: Setup) -> str:
        sizes, seconds = setup.sizes, median(sample["seconds"] for sample in samples)
        turn = f"{sizes.new_tokens} tokens on a warm {sizes.prefix_tokens:,}, and {sizes.output_tokens} out"
        ttft, decode = _median_of(samples, "first_token_seconds"), _median_of(samples, DECODE.field)
        parts = [f"{seconds:.2f} s"]
        parts += [f"TTFT {ttft:.3g} s"] if ttft else []
        parts += [f"decode {_rate_text((sizes.output_tokens - 1) / decode)} tokens/s"] if decode else []
        return f"{turn}: {', '.join(parts)}"

    def gains(self, pairs: Sequence[Pair], setup: Setup) -> Iterator[Gain]:
        sound = [pair for pair in pairs if not first_fault(pair)]
        yield from PREFILL.gains(sound, setup)
        yield from gain_of("warm_prefill", "seconds", [[s.get("warm_prefill") for s in pair] for pair in sound], setup)
        yield from DECODE.gains(sound, setup)

    def figures(self, samples: Sequence[Sample]) -> dict[str, Any]:
        turns = [sample for sample in samples if "seconds" in sample]
        if first_fault(samples) or not turns:
            return {}
        figures: dict[str, Any] = {"latency_seconds": spread(sample["seconds"] for sample in turns)}
        if any(PREFILL.field in sample for sample in samples):
            tokens = round(median(sample["prompt_tokens"] for sample in turns))
            paces = [each[DECODE.field] / each["decode_tokens"] for each in turns if DECODE.field in each]
            points = [each["cold"] for each in samples if "cold" in each][:1]
            figures["speed_by_depth"] = [*points, speed_point(tokens, None, median(paces) if paces else None)]
        return figures


def _prefill_tokens(setup: Setup) -> int:
    return max(_LEAST_PREFILL_TOKENS, setup.sizes.depth_tokens // 4)


def _prefix_length(setup: Setup, trial: int) -> int:
    """Vary the length even where no block size is known, since a server need not say that it has one."""
    sizes = setup.sizes
    if sizes.prefix_spread_tokens or setup.gate.turn.prefix_tokens or setup.schedule == "alone":
        return sizes.prefix_of(trial)
    step = min(_prefill_tokens(setup), sizes.prefix_tokens) // 2
    return replace(sizes, prefix_tokens=sizes.prefix_tokens - step, prefix_spread_tokens=step).prefix_of(trial)


def _counts_cached_tokens(setup: Setup) -> bool:
    return all(side.repeat and side.repeat.cached_tokens is not None for side in (setup.baseline, setup.candidate))


def _may_draft(knobs: dict[str, Any]) -> bool:
    return knobs.get("speculation") not in (None, "none") or bool(knobs.get("draft_model"))


async def _extended(server: Server, words: Sequence[str], seed: str, tokens: int) -> list[str]:
    """Return these words with new ones after them, up to a length."""
    first, *rest = document(Random(seed), max(1, tokens - len(words)) + 1)
    return await server.fit([*words, f" {first}", *rest], tokens)


async def _seconds_per_token(server: Server) -> float:
    """Return a rough pace of decoding, or 0 if the server does not show one."""
    with suppress(RefusedError):  # the trial itself will say what is wrong
        reply = await server.say("One morning the", _PACE_TOKENS, stream=True, **server.exact_length)
        return _pace(reply) or 0
    return 0


def _pace(reply: Completion) -> float | None:
    return reply.seconds_per_token if len(reply.arrivals) > 1 else None


def _one_token(words: Sequence[str], times: str | None) -> TrialRequest:
    return TrialRequest(body={"prompt": "".join(words) or "Hello there", "max_tokens": 1}, notes={"times": times})


def _prefill_sample(reply: Completion, tokens: int) -> Sample:
    """Scale the time to the same number of tokens on both sides, whatever each found in its cache."""
    computed = reply.prompt_tokens - (reply.cached_tokens or 0)
    if computed < tokens / 4:
        return {}
    sample: Sample = {"prefill_seconds": reply.seconds * tokens / computed, "prefill_tokens": tokens}
    if computed > 0.95 * reply.prompt_tokens:
        sample["cold"] = speed_point(reply.prompt_tokens, reply.seconds, None)
    return sample


def _turn_sample(server: Server, reply: Completion, asked: int, whole: int) -> Sample:
    if reply.is_empty:
        return {"fault": "answers a turn with no text", "broken": True}
    # A server of an unknown kind cannot be told to ignore the end of its text.
    if reply.output_tokens < asked and not (server.is_generic and reply.seconds_per_token):
        return {"fault": f"stops after {reply.output_tokens} of the {asked} tokens asked for"}
    pace = _pace(reply)
    # A reply that comes in one piece shows no pace. Its whole time is then spread over the tokens asked for.
    rest = max(0, whole - reply.output_tokens) * (pace or reply.seconds / max(1, asked))
    sample = {
        "seconds": reply.seconds + rest,
        "first_token_seconds": reply.first_token_seconds,
        "prompt_tokens": reply.prompt_tokens,
        "cached_tokens": reply.cached_tokens,
        "output_tokens": reply.output_tokens,
    }
    return sample | ({"decode_seconds": pace * (whole - 1), "decode_tokens": whole - 1} if pace else {})


def _median_of(samples: Sequence[Sample], field: str) -> float | None:
    values = [sample[field] for sample in samples if sample.get(field)]
    return median(values) if values else None


def _rate_text(tokens_per_second: float) -> str:
    return f"{tokens_per_second:,.0f}" if tokens_per_second >= 100 else f"{tokens_per_second:.3g}"
