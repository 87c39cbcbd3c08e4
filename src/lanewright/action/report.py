"""What was found of each changed server, and the Markdown that says so."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from lanewright.compare.report.markdown import escaped

_GRAVEST_FIRST = ("fail", "error", "inconclusive", "pass")
_FOLDED = re.compile(r"(?ms)^<details>.*?^</details>\n")
_CUT = "\n\n*The rest is in the job's summary.*\n"


@dataclass
class Finding:
    """The outcome for one server. One that was removed has no verdict."""

    subject: str
    verdict: str | None
    remark: str = ""
    details: str = ""  # the run's own report
    notes: list[str] = field(default_factory=list)


def overall(findings: Sequence[Finding]) -> str:
    verdicts = {finding.verdict for finding in findings}
    return next((verdict for verdict in _GRAVEST_FIRST if verdict in verdicts), "unchanged")


def report(findings: Sequence[Finding], origin: str) -> str:
    """List every server before any details, since a long comment loses its end."""
    ranks = (*_GRAVEST_FIRST, None)
    findings = sorted(findings, key=lambda finding: ranks.index(finding.verdict))
    lines = [f"# Lanewright: {overall(findings).upper()}", "", origin, ""]
    for finding in findings:
        remark = f". {escaped(finding.remark)}" if finding.remark else ""
        lines.append(f"- **{(finding.verdict or 'removed').upper()}** {escaped(finding.subject)}{remark}")
        lines += [f"  - {escaped(note)}" for note in finding.notes]
    if not findings:
        lines.append("Every engine runs as it did before, so nothing was tried.")
    return "\n".join([*lines, "", *(finding.details for finding in findings if finding.details)])


def shortened(text: str, most_bytes: int) -> str:
    """Drop the folded tables, and then whole lines from the end, until the text fits."""
    if len(text.encode()) <= most_bytes:
        return text
    start = _FOLDED.sub("", text).encode()[: most_bytes - len(_CUT)].decode(errors="ignore")
    return start.rpartition("\n")[0] + _CUT
