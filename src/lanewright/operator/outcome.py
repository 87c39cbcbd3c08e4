"""What becomes of a Canary's change: a patch for Git, a promotion by itself, or news of one that was made by hand."""

from __future__ import annotations

from lanewright.checks.result import Result
from lanewright.compare.verdict import unjudged
from lanewright.operator import promotion
from lanewright.operator.api import Api
from lanewright.operator.names import Object, dig
from lanewright.operator.spec import CanarySpec
from lanewright.operator.status import Status

_Answer = tuple[bool | None, str, str]


def follow_promotion(api: Api, canary: Object, spec: CanarySpec, lane: Object | None, status: Status) -> None:
    before = status.condition("Promoted").get("reason")
    if before == "Promoted":  # so a change that was rolled back later is not promoted again
        return
    if lane is None or not dig(lane, "status", "serving"):
        status.set("Promoted", False, "Stale", "the Lane is gone")
        return
    answer = _news(lane, status["run"]["id"])
    if answer is None and before == "Promoting" and promotion.written_settings(lane) != status["tried"]["candidate"]:
        # To write it again would be a fight with whoever took it out.
        answer = False, "RolledBack", "the Lane's spec was changed again before it served"
    if answer is None and before != "RolledBack" and status["verdict"] == "pass" and status["tried"]["change"]:
        answer = _offer(api, canary, spec, lane, status)
    if answer and status.set("Promoted", *answer) and answer[1] not in ("Manual", "Waiting"):
        status.event(*answer[1:], warning=answer[1] in ("RolledBack", "Stale", "NotAllowed"))


def _news(lane: Object, run: str) -> _Answer | None:
    found = lane["status"]
    if dig(found, "pending", "run") == run or (found["serving"].get("run") == run and "retiring" in found):
        return None, "Promoting", "the Lane is changing to it"
    for revision in (found["serving"], *found.get("history", ())):
        if revision.get("run") == run:
            return True, "Promoted", f"it became revision {revision['number']}"
    if dig(found, "failure", "run") == run:
        return False, "RolledBack", found["failure"]["message"]
    return None


def _offer(api: Api, canary: Object, spec: CanarySpec, lane: Object, status: Status) -> _Answer:
    name, tried = canary["metadata"]["name"], status["tried"]
    status["patch"] = None
    if doubt := unjudged(Result(**check) for check in status["checks"]):  # an earlier operator may have passed it
        return False, "Stale", f"{doubt.summary}; canary it again"
    if stale := promotion.why_stale(lane, tried):
        return False, "Stale", f"{stale}; canary it again"
    settings = promotion.promoted_settings(lane, tried)
    if promotion.git_owns(lane):
        status["patch"] = promotion.git_patch(lane, settings)
        return False, "GitOwned", "Git owns the Lane, so commit the patch in status.patch"
    if not spec.promote or spec.parked:
        return False, "Manual", f"`lanewright kube promote {name}` promotes it"
    if not dig(lane, "spec", "canaries", "promote"):
        return False, "NotAllowed", "spec.promote: the Lane's spec.canaries.promote is not true"
    if promotion.is_changing(lane):
        return None, "Waiting", "the Lane is changing"
    written = promotion.written_settings(lane)
    if written == tried["candidate"]:
        return None, "Promoting", "the Lane is changing to it"
    if written != tried["baseline"]:
        return False, "Stale", "the Lane's spec has an edit that does not serve, and a promotion would overwrite it"
    api.patch(
        "lanes", lane, promotion.spec_patch(lane, settings, action="promote", canary=name, run=status["run"]["id"])
    )
    return None, "Promoting", "the Lane is changing to it"
