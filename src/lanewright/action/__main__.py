"""The action's two steps: `canary` writes a report and exits with the verdict, and `comment` posts the report."""

from __future__ import annotations

import json
import math
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lanewright.action.checkout import Checkout
from lanewright.action.comment import Comment
from lanewright.action.report import Finding, overall, report, shortened
from lanewright.action.servers import Described, changed_servers
from lanewright.checks.plan import Plan
from lanewright.cli import output
from lanewright.cli.text import printable
from lanewright.compare.canary import run_canary
from lanewright.compare.report.markdown import escaped, markdown
from lanewright.config.document import parse_document
from lanewright.errors import LanewrightError, plain_errors
from lanewright.workloads.replay import read_workload

_EXIT_CODES = output.EXIT_CODES | {"unchanged": 0, "error": output.COULD_NOT_RUN}
_MOST_SUMMARY_BYTES = 1_000_000  # GitHub takes 1 MiB
_FROM_A_FORK = "Nothing was tried, since its files would choose what runs on this runner. Set allow-forks to run it"


def canary_step() -> int:
    pull_request = _pull_request()
    descriptor, path = tempfile.mkstemp(".md", "lanewright-", os.environ["RUNNER_TEMP"])
    os.close(descriptor)
    _append("GITHUB_OUTPUT", f"report={path}\n")
    job = "{GITHUB_SERVER_URL}/{GITHUB_REPOSITORY}/actions/runs/{GITHUB_RUN_ID}".format_map(os.environ)
    origin = f"For {pull_request['head']['sha']}, by [this job]({job})."
    # Should this process die, the comment must not go on showing an earlier commit's pass.
    Path(path).write_text(report([Finding("The job ended before its verdict", "error")], origin), encoding="utf-8")
    try:
        with plain_errors():
            findings = list(_findings(pull_request))
    except LanewrightError as error:
        findings = [Finding("Nothing was tried", "error", str(error))]
    verdict, text = overall(findings), printable(report(findings, origin))
    Path(path).write_text(text, encoding="utf-8")
    _append("GITHUB_STEP_SUMMARY", shortened(text, _MOST_SUMMARY_BYTES))
    _append("GITHUB_OUTPUT", f"verdict={verdict}\n")
    for finding in findings:
        said = ". ".join(filter(None, (f"{finding.verdict or 'removed'}: {finding.subject}", finding.remark)))
        _annotate("notice" if finding.verdict in ("pass", None) else "error", said)
    return _EXIT_CODES[verdict]


def comment_step() -> int:
    """The check is the verdict's, so a comment that cannot be written is only a warning."""
    env = os.environ
    key = "\n".join((env["GITHUB_WORKFLOW"], env["GITHUB_JOB"], _input("files")))
    comment = Comment(env["GITHUB_API_URL"], _input("token"), env["GITHUB_REPOSITORY"], _pull_request()["number"], key)
    try:
        comment.write(Path(env["REPORT"]).read_text(encoding="utf-8"), only_update=env["VERDICT"] == "unchanged")
    except LanewrightError as error:
        _annotate("warning", f"{error}. The report is in the job's summary")
    return 0


def _findings(pull_request: dict[str, Any]) -> Iterator[Finding]:
    source = (pull_request["head"].get("repo") or {}).get("full_name")  # a deleted fork has none
    if source != pull_request["base"]["repo"]["full_name"] and not _switch("allow-forks"):
        yield Finding("This pull request is from a fork", "inconclusive", _FROM_A_FORK)
        return
    plan = _plan()
    with tempfile.TemporaryDirectory(dir=os.environ["RUNNER_TEMP"], ignore_cleanup_errors=True) as scratch:
        checkout = Checkout(Path(os.environ["GITHUB_WORKSPACE"]), Path(scratch), pull_request["head"]["sha"])
        patterns = [line.strip() for line in _input("files").splitlines() if line.strip()]
        for old, new in changed_servers(checkout, patterns, _settings()):
            yield _finding(checkout, old, new, plan)


def _finding(checkout: Checkout, old: Described | None, new: Described | None, plan: Plan) -> Finding:
    server = new or old
    assert server
    subject = ", ".join(filter(None, (str(server.file.relative_to(checkout.root)), server.service)))
    try:
        with plain_errors():
            found = _judge(subject, old, new, plan) if new else Finding(subject, None)
    except LanewrightError as error:
        found = Finding(subject, "error", str(error))
    # The runner's folders mean nothing to a reviewer.
    for folder, name in ((checkout.before(checkout.root), "(base) "), (checkout.root, "")):
        found.remark = found.remark.replace(f"{folder}/", name)
        found.details = found.details.replace(escaped(f"{folder}/"), name)
    return found


def _judge(subject: str, old: Described | None, new: Described, plan: Plan) -> Finding:
    if isinstance(new.lane, LanewrightError):
        raise new.lane
    if old and old.recipe and new.recipe and old.recipe != new.recipe:
        remark = "Its image is built from a Dockerfile or arguments that changed, and this action builds no image"
        return Finding(subject, "inconclusive", remark)
    baseline, remark = new.lane, "It is new, so it was compared only with itself"
    if old and isinstance(old.lane, LanewrightError):
        remark = f"It could not be read before ({old.lane.what}), so it was compared only with itself"
    elif old and not isinstance(old.lane, LanewrightError):
        baseline, remark = old.lane, ""
    with output.showing_progress() as progress:
        progress.note(f"trying {subject}")
        run = run_canary(baseline, new.lane, progress, plan)
    verdict = run.verdict if run.verdict in ("pass", "fail") else "inconclusive"
    return Finding(subject, verdict, remark, markdown(run), new.notes)


def _pull_request() -> dict[str, Any]:
    # Under pull_request_target, a fork's files would run with the repository's secrets.
    if (event := os.environ["GITHUB_EVENT_NAME"]) != "pull_request":
        raise LanewrightError(f"this action does not run on {event}", remedy="use `on: pull_request`")
    return dict(json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes())["pull_request"])


def _plan() -> Plan:
    try:
        seconds = float(_input("time-limit")) if _input("time-limit") else None
    except ValueError:
        seconds = math.nan
    if seconds is not None and not 0 < seconds < math.inf:
        raise LanewrightError("this is not a number above 0", where="time-limit", remedy="give seconds")
    workload = read_workload(_input("workload")) if _input("workload") else None
    return Plan(_switch("quick"), seconds, workload=workload)


def _settings() -> dict[str, Any]:
    settings = parse_document(_input("settings"), "settings").data or {}
    if not isinstance(settings, dict) or not settings.keys() <= {"twin", "gate", "model"}:
        remedy = "give twin, gate or model, as a lane file has them"
        raise LanewrightError("these are not a lane's sections", where="settings", remedy=remedy)
    return settings


def _input(name: str) -> str:
    return os.environ[f"INPUT_{name.upper().replace('-', '_')}"].strip()


def _switch(name: str) -> bool:
    if (value := _input(name).lower()) not in ("true", "false", ""):
        raise LanewrightError("this is not true or false", where=name, remedy="write one of those")
    return value == "true"


def _append(variable: str, text: str) -> None:
    with Path(os.environ[variable]).open("a", encoding="utf-8") as file:
        file.write(text)


def _annotate(level: str, text: str) -> None:
    output.print_plain(f"::{level} title=Lanewright::{' '.join(text.split()).replace('%', '%25')}\n")


def main(step: str) -> int:
    try:
        return {"canary": canary_step, "comment": comment_step}[step]()
    except LanewrightError as error:
        _annotate("error", str(error))
        return output.COULD_NOT_RUN


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
