"""`corpus verify`, for a renamed corpus."""

from __future__ import annotations

from pathlib import Path

from lanewright.checks.check import Check
from lanewright.errors import LanewrightError
from lanewright.progress import Progress
from lanewright.voice.corpus.folder import CorpusManifest
from lanewright.voice.corpus.verify import judged, source_check, stored_checks
from lanewright.voice.rename.leaks import LEAK_REMEDY, search


def verify_renamed(folder: Path, manifest: CorpusManifest, sources: Path | None, progress: Progress) -> list[Check]:
    checks = [*stored_checks(folder, manifest), *(source_check(work, sources) for work in manifest.works)]
    try:
        report = search(folder, [], progress)
    except LanewrightError as error:
        return [*checks, Check("leaks", "fail", f"{error.where}: {error.what}", remedy=error.remedy)]
    control = f"the gate caught {report.caught} of {report.planted} planted"
    if report.verdict == "inconclusive":
        return [*checks, Check("leaks", "inconclusive", control)]
    leaks = [f"{leak.name} survives in {leak.where}" for leak in report.leaks]
    return [*checks, judged("leaks", leaks, f"none of {report.watched} names survives; {control}", LEAK_REMEDY)]
