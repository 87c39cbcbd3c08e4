"""From a run's results to its verdict. No I/O."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import PurePosixPath

from lanewright.checks.result import ALLOW_LOGPROBS, REPAIR_BASELINE, UNKNOWN, Result
from lanewright.compare.run import Run
from lanewright.servers.pooling import ROUTES
from lanewright.servers.profile import Profile
from lanewright.servers.snapshot import SnapshotServer
from lanewright.stats.rules import Verdict, overall

_WEAK_OR_BROKEN = "read some replies; for a model that only answers chats, add --recall-style question"


def verdict_of(run: Run) -> Verdict:
    """Fail if any check failed; otherwise inconclusive if any was, or if all were skipped; otherwise pass."""
    if run.candidate is None and run.kind in ("snapshot", "trial"):
        return "measured"
    verdicts = {check.verdict for check in run.checks} - {"skipped"}
    return overall(verdicts) if verdicts else "inconclusive"


def unjudged(results: Iterable[Result]) -> Result | None:
    """Return an inconclusive result if skipped checks leave the answers' quality unknown.

    A check that the baseline cannot do is skipped, so two broken engines would otherwise pass.
    """
    skipped = {result.name: result.summary for result in results if result.verdict == "skipped"}

    def inconclusive(summary: str, names: Iterable[str], remedy: str) -> Result:
        evidence = "\n".join(f"{name}: {skipped[name]}" for name in names)
        return Result("quality", "inconclusive", summary, evidence, remedy)

    # One of these two is skipped in every run: which applies depends on whether the model changes.
    if {"fidelity", "likelihood"} <= skipped.keys():
        applies = "fidelity" if skipped["likelihood"].startswith(("the model is the same", UNKNOWN)) else "likelihood"
        remedy = REPAIR_BASELINE if "finite" in skipped[applies] else ALLOW_LOGPROBS
        return inconclusive("the two sides' answers could not be compared", [applies], remedy)
    if "logits" in skipped.get("fidelity", ""):  # likelihood cannot tell negative logits from log-probabilities
        return inconclusive("the two sides' answers could not be compared", ["fidelity"], ALLOW_LOGPROBS)
    if skipped.get("ranking", "").startswith(UNKNOWN):
        return inconclusive("the two sides' results could not be compared", ["ranking"], "take a new snapshot")
    if "health" in skipped:
        return inconclusive("neither side gives a sound reply", ["health"], REPAIR_BASELINE)
    if {"generation", "recall"} <= skipped.keys():
        summary = "neither side gets a known answer right, so both may be broken"
        return inconclusive(summary, ["generation", "recall"], _WEAK_OR_BROKEN)
    if "truncation" in skipped:
        remedy = "`lanewright ceiling` finds the depth that the lane serves; set max_context below it"
        return inconclusive("neither side serves a prompt as long as the probes'", ["truncation"], remedy)
    return None


def other_work(baseline: Profile, candidate: Profile) -> Result | None:
    """Return a failure if the two sides do not serve the same kind of request."""
    if baseline.pooling == candidate.pooling:
        return None
    before, after = (ROUTES[side.pooling] if side.pooling else "text" for side in (baseline, candidate))
    return Result("health", "fail", f"the baseline serves {before}, and the candidate serves {after}")


def doubt_of_model(recorded: SnapshotServer, other: Profile) -> Result | None:
    """Return an inconclusive result if a snapshot may not be of the model that the user takes it for."""
    ours, theirs, launch = recorded.profile.weights, other.weights, recorded.launch
    if launch is None:
        if not (recorded.path and ours.is_another_model(theirs)):
            return None
        summary = f"the snapshot is of {ours.label}, and the other side serves {theirs.label}"
        return Result("model", "inconclusive", summary, remedy="use a snapshot of this model, or compare the two live")
    # It stands for a lane. One that was taken of a lane file has been checked against that already.
    if recorded.snapshot.side.settings:
        return None
    if ours.is_same_as_declared(theirs):
        is_the_lanes = not (ours.size and theirs.size) or (ours.size, ours.parameters) == (
            theirs.size,
            theirs.parameters,
        )
    else:
        shown = recorded.profile.settings.get("model_file") or ours.source or ""
        is_the_lanes = PurePosixPath(shown).name in {
            PurePosixPath(each).name for each in (launch.lane.model, launch.model.argument)
        }
    if is_the_lanes:
        return None
    summary = f"the baseline was measured on {ours.label}, which is not shown to be the lane's {launch.lane.model}"
    return Result("model", "inconclusive", summary, remedy="give a snapshot of the lane file, or leave out --baseline")


def doubt_of_pass(run: Run) -> str | None:
    """Return why a stored pass cannot be trusted, if it cannot. Earlier releases passed runs that judged nothing."""
    result = unjudged(run.checks) if run.kind == "canary" and run.verdict == "pass" else None
    return f"{result.summary} ({'; '.join((result.evidence or '').splitlines())})" if result else None
