"""Decide whether a run has judged the candidate's answers at all. No I/O.

A check that the baseline cannot do is skipped, so two broken engines would otherwise pass with every check skipped.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from lanewright.checks.check import Check

NAME = "quality"
REPAIR_BASELINE = "repair the lane first: `lanewright runs last --log baseline` has its log"
ALLOW_LOGPROBS = (
    "have the lane's engine give 20 log-probabilities a token; "
    "in vLLM, leave --max-logprobs and --logprobs-mode at their defaults"
)
_WEAK_OR_BROKEN = "read some replies; for a model that only answers chats, add --recall-style question"


def unjudged(checks: Iterable[Mapping[str, Any]]) -> Check | None:
    """Return an inconclusive check if skipped checks leave the answers' quality unknown.

    It takes checks as they are stored, so that it can also be asked of an earlier run.
    """
    skipped = {check["name"]: check["summary"] for check in checks if check["verdict"] == "skipped"}

    def inconclusive(summary: str, names: Iterable[str], remedy: str) -> Check:
        evidence = "\n".join(f"{name}: {skipped[name]}" for name in names)
        return Check(NAME, "inconclusive", summary, evidence, remedy)

    # One of these two is skipped in every run: which applies depends on whether the model changes.
    if {"fidelity", "likelihood"} <= skipped.keys():
        applies = "fidelity" if skipped["likelihood"].startswith("the model is the same") else "likelihood"
        remedy = REPAIR_BASELINE if "finite" in skipped[applies] else ALLOW_LOGPROBS
        return inconclusive("the two sides' answers could not be compared", [applies], remedy)
    if "logits" in skipped.get("fidelity", ""):  # likelihood cannot tell negative logits from log-probabilities
        return inconclusive("the two sides' answers could not be compared", ["fidelity"], ALLOW_LOGPROBS)
    if "health" in skipped:
        return inconclusive("neither side gives a sound reply", ["health"], REPAIR_BASELINE)
    if {"generation", "recall"} <= skipped.keys():
        summary = "neither side gets a known answer right, so both may be broken"
        return inconclusive(summary, ["generation", "recall"], _WEAK_OR_BROKEN)
    if "truncation" in skipped:
        remedy = "`lanewright ceiling` finds the depth that the lane serves; set max_context below it"
        return inconclusive("neither side serves a prompt as long as the probes'", ["truncation"], remedy)
    return None


def doubt_of_pass(run: Mapping[str, Any]) -> str | None:
    """Return why a stored pass cannot be trusted, if it cannot. Earlier releases passed runs that judged nothing."""
    is_canary = run.get("kind") != "adapter"
    check = unjudged(run["checks"]) if is_canary and run["verdict"] == "pass" else None
    return f"{check.summary} ({'; '.join((check.evidence or '').splitlines())})" if check else None
