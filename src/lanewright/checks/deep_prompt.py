"""The one deep prompt. The full context, quality at depth and recall all start with it, so a side prefills it once."""

from __future__ import annotations

from lanewright.checks.base import Setup
from lanewright.checks.plan import Plan
from lanewright.checks.result import UNKNOWN
from lanewright.checks.sizes import longest_prompt, may_fill_context
from lanewright.client import RefusedError
from lanewright.errors import LanewrightError
from lanewright.servers.managed import EngineFailedError
from lanewright.servers.server import Server
from lanewright.workloads.haystack import Haystack, Haystacks
from lanewright.workloads.needles import Style
from lanewright.workloads.workload import Sample

_LONGEST_ASK = {"completion": 48, "question": 96}  # a needle's own words and its reply
_THINKING_SHARE, _THINKING_TOKENS = 8, 1024
# Before each deep passage. On a CPU, llama.cpp can take 13 times as long over 63 new tokens at depth as over 64.
LEAD_IN_WORDS = 48
_PASSAGE_ROOM = 256 + 2 * LEAD_IN_WORDS  # for the longest passage, at a token for each byte


class DeepPrompt:
    """A run's haystacks. The first is the deep prompt; recall goes on to others if its needles run out."""

    def __init__(self) -> None:
        self._builders: dict[int, Haystacks] = {}  # by depth
        self._haystacks: dict[int, list[Haystack]] = {}

    async def haystack(self, server: Server, setup: Setup, trial: int) -> tuple[Haystack, int]:
        """Return the haystack that holds this trial's needles, and which of its rounds they are."""
        plan, depth, style = setup.plan, depth_of(setup), style_of(setup)
        if plan.material and not (setup.candidate.capacity.context or plan.max_input_tokens):
            raise LanewrightError("the server does not say how long its context is", remedy="give --max-input-tokens")
        if depth not in self._builders:
            self._builders[depth] = Haystacks(
                depth - await _kept_free(server, plan, style, depth), style, plan.material
            )
        builder, built = self._builders[depth], self._haystacks.setdefault(depth, [])
        index, round_ = divmod(trial, builder.rounds)
        while len(built) <= index:
            built.append(await builder.build(server, len(built)))
        return built[index], round_

    async def opening(self, server: Server, setup: Setup) -> str:
        """Return as much of the deep prompt as leaves room for a passage after it."""
        haystack, _ = await self.haystack(server, setup, 0)
        share = max(0, longest_prompt(setup) - _PASSAGE_ROOM) / haystack.tokens
        return haystack.straw if share >= 1 else haystack.straw[: int(share * len(haystack.straw))].rpartition(" ")[0]


def style_of(setup: Setup) -> Style:
    return "question" if setup.chat_only else setup.plan.recall_style


def was_asked_for(plan: Plan) -> bool:
    return bool(plan.material or plan.max_input_tokens)


def depth_of(setup: Setup) -> int:
    """Return the deep prompt's length. If a side has not served the default one, it falls back to the usual depth."""
    sizes = setup.sizes
    served = [pair.candidate["outcome"] == "served" for pair in setup.samples.get("full_context", ())]
    served += ["fault" not in pair.baseline for pair in setup.samples.get("deep_fidelity", ())]
    deepest = sizes.recall_depth_tokens or 0
    return deepest if all(served) or was_asked_for(setup.plan) else min(deepest, sizes.depth_tokens)


def why_too_deep(setup: Setup) -> str | None:
    """Return why the deep prompt that a snapshot holds cannot go to the other side, if it cannot."""
    depth = setup.sizes.recall_depth_tokens or 0
    if setup.schedule != "snapshot" or depth <= setup.sizes.depth_tokens or was_asked_for(setup.plan):
        return None
    if depth > longest_prompt(setup):
        return f"{UNKNOWN}the snapshot's deep prompt of {depth:,} tokens does not fit the other side's context"
    if not may_fill_context(setup):
        return f"{UNKNOWN}the snapshot's deep prompt fills the context: a URL needs --stress, and not --quick"
    return None


def fault_of_crash(error: EngineFailedError) -> Sample:
    return {"fault": f"{error.outcome} on the deep prompt", "broken": True}


async def _kept_free(server: Server, plan: Plan, style: Style, depth: int) -> int:
    """Return the tokens that the haystack must leave for a question, the chat template and the reply."""
    if style == "completion":
        return _LONGEST_ASK[style] if was_asked_for(plan) else 0
    try:
        template = (await server.client.chat([{"role": "user", "content": "Hello"}], 1)).prompt_tokens
    except RefusedError:  # the trial will say so
        template = 0
    return min(depth // 2, template + _LONGEST_ASK[style] + min(_THINKING_TOKENS, depth // _THINKING_SHARE))
