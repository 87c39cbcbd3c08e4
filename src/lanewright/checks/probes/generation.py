"""Generation: does a reply stay right after its first token?

The other probes read one token at a time, so they cannot see a draft, a decode graph or a recurrent state go wrong. A
counted list has one right continuation, and makes a drafter's guesses be accepted and rejected in turn.
"""

from __future__ import annotations

from lanewright.checks.check import Check
from lanewright.checks.probes.soundness import is_noise, repeats
from lanewright.checks.quality import REPAIR_BASELINE
from lanewright.servers.server import Target

_LIST = "".join(f"Crate {number} is on the north quay.\n" for number in range(11, 30))
_GIVEN = _LIST.index("Crate 16") + len("Crate")
_OUTPUT_TOKENS = 40
_STUCK_LETTERS = 12  # a weak model may repeat a whole line, but only a broken engine repeats a word


async def measure(target: Target) -> str:
    return (await target.client.complete(_LIST[:_GIVEN], _OUTPUT_TOKENS, ignore_eos=True)).text


def _is_right(reply: str) -> bool:
    return "\n" in reply.strip() and _LIST[_GIVEN:].strip().startswith(reply.strip())


def judge(baseline: str, candidate: str) -> Check:
    if _is_right(candidate):
        return Check("generation", "pass", f"a counted list is continued for {_OUTPUT_TOKENS} tokens without a slip")
    if not _is_right(baseline):
        if is_noise(candidate) or repeats(candidate, _STUCK_LETTERS):
            summary = "it continues a counted list with noise, and the baseline cannot continue one either"
            return Check("generation", "inconclusive", summary, f"{candidate[:200]!r}", REPAIR_BASELINE)
        return Check("generation", "skipped", "the baseline cannot continue a counted list either")
    return Check("generation", "fail", "it garbles a counted list that the baseline continues", f"{candidate[:200]!r}")


def judge_alone(reply: str) -> Check:
    if _is_right(reply):
        return judge(reply, reply)
    return Check("generation", "fail", "it garbles a counted list", f"{reply[:200]!r}")
