"""Runs of one server: `snapshot`, `bench` and `audit`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from lanewright import paths
from lanewright.checks.base import first_fault
from lanewright.checks.health import StillHealthyCheck
from lanewright.checks.plan import Plan
from lanewright.checks.table import audit_checks, bench_checks, comparison_checks
from lanewright.compare.loop import compare
from lanewright.compare.run import Run, load_run
from lanewright.config.messages import suggestion
from lanewright.errors import LanewrightError
from lanewright.progress import Progress
from lanewright.servers.launch.launch import Launch
from lanewright.servers.snapshot import Snapshot
from lanewright.servers.url import READ_THE_LOG, Endpoint
from lanewright.store.runs import open_store

_SEVERITIES = {"fail": "error", "inconclusive": "warning"}
_QUICK_ROUNDS = 3
_NEEDED_LATER = ("health", "fidelity", "typical_turn")


def take_snapshot(target: Launch | Endpoint, plan: Plan, progress: Progress) -> tuple[Snapshot, Run]:
    """Record all the samples that any later comparison could ask of this server as its baseline."""
    plan = replace(plan, rounds=_QUICK_ROUNDS if plan.quick else plan.rounds, time_limit=None)
    kept: list[Snapshot] = []
    run = compare(target, None, comparison_checks(plan), plan, progress, kind="snapshot", keep=kept.append)
    return kept[0], run


def snapshot_gaps(snapshot: Snapshot) -> list[str]:
    """Return what a comparison with this snapshot will not be able to judge."""
    recorded = [name for name in _NEEDED_LATER if name in snapshot.trials]
    faults = {name: first_fault(trial.sample for trial in snapshot.trials[name]) for name in recorded}
    return [f"{name} may not be judged against this snapshot: {fault}" for name, fault in faults.items() if fault]


def depth_of_last_snapshot(endpoint: Endpoint) -> int | None:
    """Return the prompt length of this URL's last snapshot. Two snapshots can be compared only at the same length."""
    with open_store(paths.home()) as store:
        for record in store.recent(200):
            run = load_run(record) if record.get("kind") == "snapshot" else Run()
            if run.shape and run.baseline and run.baseline.url == endpoint.url:
                return run.shape.depth_tokens
    return None


def check_named(name: str, plan: Plan) -> str:
    """Return a check's name as the table has it. Raise if it is unknown, or if an option is of no use to it."""
    spelt, known = name.strip().lower().replace("-", "_"), bench_checks(plan)
    if spelt not in known:
        raise LanewrightError(f"unknown probe {name!r}", remedy=suggestion(spelt, known))
    if spelt == "workload" and not plan.workload:
        raise LanewrightError("this probe replays your requests", remedy="give them with --workload FILE")
    unused = {
        "--material": plan.material and spelt != "recall",
        "--workload": plan.workload and spelt not in ("workload", "load"),
        "--arrivals": plan.arrivals and spelt != "workload",
        "--concurrency, --rate or --requests": plan.load and spelt not in ("load", "priority", "pressure"),
    }
    if option := next((option for option, is_unused in unused.items() if is_unused), None):
        raise LanewrightError(f"the probe {spelt} has no use for {option}", remedy="leave it out")
    return spelt


def bench(name: str, target: Launch | Endpoint, plan: Plan, progress: Progress) -> dict[str, Any]:
    """Run one check. Figures from an engine that writes noise mean nothing, so its health is checked as well."""
    table = [*bench_checks(plan)[name], [StillHealthyCheck()]]
    run = compare(None, target, table, replace(plan, stress=True), progress, kind="bench")
    assert run.candidate
    if not run.checks:
        what = f"the probe {name} needs /v1/completions, which this server refuses"
        raise LanewrightError(what, where=run.candidate.url, remedy="try load, workload, recall or serving")
    document = run.document()
    figures = {figure: sides["candidate"] for figure, sides in document["figures"].items() if sides}
    return {
        "verdict": run.verdict,
        "probe": name,
        "lane": run.lane if isinstance(target, Launch) else None,
        "url": run.candidate.url,
        "checks": document["checks"],
        "figures": figures | ({"shape": document["shape"]} if "load" in figures else {}),
        "warnings": run.warnings,
        "run": run.id,
    }


def audit(endpoint: Endpoint, most_tokens: int, progress: Progress) -> dict[str, Any]:
    run = compare(None, endpoint, audit_checks(most_tokens), Plan(), progress, kind="audit")
    assert run.candidate
    findings = [
        {
            "severity": severity,
            "check": check.name,
            "cause": check.summary,
            "evidence": check.evidence,
            "remedy": check.remedy or READ_THE_LOG,
        }
        for verdict, severity in _SEVERITIES.items()
        for check in run.checks
        if check.verdict == verdict
    ]
    return {
        "verdict": run.verdict,
        "url": endpoint.url,
        "model": run.candidate.model.name,
        "engine": run.candidate.shown.get("engine"),
        "context_tokens": run.candidate.shown.get("max_context"),
        "findings": findings,
        "checks": run.document()["checks"],
        "run": run.id,
    }
