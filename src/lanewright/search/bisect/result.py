"""What a bisection found, as a record and as lines of text."""

from __future__ import annotations

from collections.abc import Iterator

from pydantic import BaseModel

from lanewright.compare.report.words import counted
from lanewright.search.bisect.narrow import Outcome
from lanewright.stats.rules import Verdict


class Cause(BaseModel):
    """Changes that fail together, and of which none can be spared."""

    guilty: list[str]
    seen: str
    run: str
    last_good: str | None = None  # the build before the guilty one, if builds were searched
    skipped_builds: list[str] = []  # between those two; any of them may be the first bad one
    reproduction: str


class TrialRow(BaseModel):
    """One mixture that was tried."""

    changes: list[str]
    outcome: Outcome
    summary: str
    run: str | None


class Bisection(BaseModel):
    """The verdict is on the bad lane: `fail` if the changes that fail were found, and `pass` if it is no worse."""

    verdict: Verdict = "inconclusive"
    lane: str
    summary: str = ""
    check: str | None = None
    guilty: list[str] = []  # of every cause
    causes: list[Cause] = []
    suspects: list[str] = []  # the fewest changes that have failed, if the search among them did not finish
    rest: Outcome | None = None  # of the changes that are not guilty, together
    changes: list[str]
    trials: list[TrialRow] = []
    boots: int = 0
    seconds: float = 0
    warnings: list[str] = []


def bisection_lines(found: Bisection) -> Iterator[str]:
    """Lay out all but the reproductions, which must not be folded."""
    headline = "; ".join(" with ".join(cause.guilty) for cause in found.causes) or counted(len(found.changes), "change")
    yield f"{found.verdict.upper()}  {found.lane}: {headline}"
    yield f"  {found.summary}"
    yield ""
    for cause in found.causes:
        skipped = ", ".join(cause.skipped_builds)
        rows = {
            "guilty": ", ".join(cause.guilty) * (len(found.causes) > 1),
            "seen": cause.seen,
            "last good": cause.last_good,
            "skipped": skipped and f"{skipped}; the fault may have come with any of these",
            "run": cause.run,
        }
        yield from (f"  {name:9}  {text}" for name, text in rows.items() if text)
        yield ""
    if found.suspects:
        yield from (f"  suspects   {', '.join(found.suspects)}", "")
    yield f"  {counted(len(found.trials), 'step')}, {counted(found.boots, 'boot')}, {found.seconds:.0f} s"
    if found.causes and found.rest:
        yield f"  next:  only {found.check} was judged, so canary the other changes before you ship them"
