"""Decide which runs may be promoted, and what an override waives. One machine and Kubernetes follow the same rules.

Nothing here does I/O.
"""

from __future__ import annotations

from lanewright.compare.run import Run
from lanewright.compare.verdict import doubt_of_pass
from lanewright.errors import LanewrightError
from lanewright.lane import Lane
from lanewright.redact import Redactor, secrets_in
from lanewright.servers.launch.launch import lane_redactor

OVERRIDE = 'or go ahead with --override "REASON"'
_STATES = {"running": "it is still running", "interrupted": "it was interrupted"}


def check_is_canary(run: Run) -> None:
    """Refuse any other kind of run, since only a canary can be promoted, parked or emitted."""
    if run.kind == "adapter":
        raise LanewrightError(f"run {run.id} gated an adapter", remedy="`lanewright adapter load` ships one")
    if run.kind != "canary":
        raise LanewrightError(
            f"run {run.id} was made by `{run.kind}`, and only a canary can be promoted or parked",
            remedy="try the change with `lanewright canary LANE.yaml --set KEY=VALUE`",
        )


def check_verdict(run: Run, override: str | None) -> None:
    """Refuse a run that did not pass, or that passed without judging everything, unless an override gives a reason."""
    check_is_canary(run)
    if override is not None and not override.strip():
        raise LanewrightError("an override needs a reason", remedy='write --override "why this may ship"')
    if run.verdict is None:
        # Its proofs are what production is then held to.
        may_be_overridden = run.state == "interrupted" and bool(run.proofs)
        if not (may_be_overridden and override):
            again = "wait until it has ended" if run.state == "running" else "canary it again"
            raise LanewrightError(
                f"run {run.id} reached no verdict: {_STATES.get(run.state, 'it ended with an error')}",
                remedy=f"{again}, {OVERRIDE}" if may_be_overridden else again,
            )
    elif run.verdict != "pass" and not override:
        raise LanewrightError(
            f"run {run.id} did not pass: its verdict is {_verdict_text(run)}",
            remedy=f"promote one that did, {OVERRIDE}",
        )
    elif (part := run.plan.only or ", ".join(run.plan.checks)) and not override:
        raise LanewrightError(f"run {run.id} tried only {part}", remedy=f"canary it without --only, {OVERRIDE}")
    elif (doubt := doubt_of_pass(run)) and not override:
        raise LanewrightError(f"run {run.id} did not judge quality: {doubt}", remedy=f"canary it again, {OVERRIDE}")


def check_baseline(moved: str | None, override: str | None, hint: str = "") -> None:
    """Refuse a run whose baseline no longer serves, unless overridden. `moved` says how production differs from it."""
    if moved and not override:
        raise LanewrightError(moved, remedy=f"canary it against what runs now{hint}, {OVERRIDE}")


def check_revision(lane: str, seen: int | None, current: int) -> None:
    """Refuse a change that was confirmed while another revision, `seen`, was in force. Before the first, that is 0."""
    if seen not in (None, current):
        what = f"{lane} has changed to revision {current} since you confirmed this"
        raise LanewrightError(what, remedy="look at it again before you decide")


def cautions(run: Run) -> list[str]:
    """List the warnings to show when this run is promoted."""
    found = []
    if run.verdict is None:
        judged = ", ".join(f"{check.name} {check.verdict}" for check in run.checks) or "nothing"
        found.append(f"run {run.id} was interrupted; it had judged {judged}")
    elif run.verdict != "pass":
        found.append(f"the verdict of run {run.id} is {_verdict_text(run)}")
    elif doubt := doubt_of_pass(run):
        found.append(f"run {run.id} did not judge quality: {doubt}")
    if run.plan.only:
        found.append(f"run {run.id} tried only {run.plan.only}")
    if (turn := run.check("typical_turn")) and turn.verdict == "skipped":
        found.append(f"run {run.id} did not judge speed")
    if run.plan.quick:
        found.append(f"run {run.id} was made with --quick, so no request was tried at the full context")
    return found


def masked_reason(reason: str | None, *lanes: Lane) -> str | None:
    """Mask the lanes' secrets in a user's reason, and any that it shows itself. The history is never edited."""
    return reason and Redactor([*lane_redactor(*lanes).secrets, *secrets_in({}, [reason])]).text(reason)


def _verdict_text(run: Run) -> str:
    return f"{run.verdict} ({', '.join(check.name for check in run.deciding)})"
