"""What bench, audit, explain, ceiling, calibrate and a matrix found, as lines of text with the answer first."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace

from lanewright.checks.result import Result
from lanewright.compare import ranking
from lanewright.compare.report.summary import caveat_text
from lanewright.compare.report.tables import (
    Table,
    figure_tables,
    loss_text,
    matrix_table,
    quant_answer,
    quant_table,
    series_table,
    times_table,
)
from lanewright.compare.report.terminal import check_lines, next_lines, proof_lines, warning_lines
from lanewright.compare.run import Quants, Run
from lanewright.servers.proofs import Proof
from lanewright.stats.rules import Verdict
from lanewright.store.runs import Record

_TO_JUDGE = "`lanewright compare` judges a server against another, or against its `snapshot`"


def _check_lines(found: Record) -> Iterator[str]:
    return check_lines([Result(**check) for check in found["checks"]])


def bench_lines(found: Record) -> Iterator[str]:
    yield f"{found['verdict'].upper()}  {found['probe']} on {found['lane'] or found['url']}"
    yield from _check_lines(found)
    for table in figure_tables({name: {"": data} for name, data in found["figures"].items()}).values():
        yield from table.lines()
    if (times := times_table(found["figures"])).rows:
        yield from times.lines()
    yield from warning_lines(found["warnings"])
    yield f"  run {found['run']}"
    if found["verdict"] == "measured":
        yield f"  next:  nothing was judged; {_TO_JUDGE}"


def audit_lines(found: Record) -> Iterator[str]:
    lead = found["findings"][0]["cause"] if found["findings"] else "no fault found"
    yield f"{found['verdict'].upper()}  {found['model']} at {found['url']}: {lead}"
    yield from _check_lines(found)
    yield f"  run {found['run']}"
    yield f"  next:  an audit cannot tell whether answers got worse; {_TO_JUDGE}"


def snapshot_lines(found: Record) -> Iterator[str]:
    yield f"MEASURED  {found['model']} at {found['target']}: saved to {found['path']}"
    depth = f", with prompts of up to {found['depth_tokens']:,} tokens" if found["depth_tokens"] else ""
    yield f"  {found['trials']} trials{depth}"
    yield from warning_lines(found["warnings"])
    yield f"  next:  make your change, then `lanewright compare {shlex.join([found['path'], found['target']])}`"


def explanation_lines(explained: Record) -> Iterator[str]:
    findings = explained["findings"]
    lead = findings[0]["cause"] if explained["verdict"] != "pass" else "no error"
    yield f"{explained['verdict'].upper()}  {explained['log']}: {lead}"
    for finding in findings:
        times = f" (on {finding['count']:,} lines)" if finding["count"] > 1 else ""
        yield f"  {finding['severity']:7}  {finding['cause']}{times}"
        if finding["line"]:
            when = f", {finding['line_stamp']}" if finding["line_stamp"] else ""
            yield f"           log line {finding['line_number']}{when}: {finding['line'][:600]}"
        yield f"           try: {finding['remedy']}"
    yield from proof_lines([Proof(**proof) for proof in explained["proofs"]])


def ceiling_lines(found: Record) -> Iterator[str]:
    failure, context, recommended = found["failure"], found["context_tokens"], found["recommended_context_tokens"]
    if found["ceiling_tokens"] is None:
        lead = "not even a short prompt is served"
    elif failure:
        served, failed = found["ceiling_tokens"], failure["prompt_tokens"]
        lead = f"it serves {served:,} tokens and not {failed:,}, though its context is {context:,}"
    else:
        lead = f"it serves its whole context of {context:,} tokens"
    yield f"{found['verdict'].upper()}  {found['lane']}: {lead}"
    if failure:
        remedy = failure["remedy"] and f"try: {failure['remedy']}"
        yield from (f"  {line}" for line in (failure["summary"], failure["evidence"], remedy) if line)
    rows = [
        [f"{each['prompt_tokens']:,}", each["outcome"], f"{took:.1f}" if (took := each["latency_seconds"]) else ""]
        for each in found["attempts"]
    ]
    yield from Table("", ["tokens", "outcome", "seconds"], rows).lines()
    yield from warning_lines(found["warnings"])
    if recommended and recommended != context:
        state = "confirmed" if found["confirmed"] else "NOT confirmed"
        yield f"  set max_context: {recommended}   # at least 20% under the trouble; {state} on a twin"
    elif recommended is None and found["ceiling_tokens"]:
        yield "  no context that leaves headroom is long enough to be of use"
    yield from _check_lines(found)


def calibration_lines(found: Record) -> Iterator[str]:
    parted = "these margins tell the harmless changes from the harmful ones"
    yield f"{found['verdict'].upper()}  {found['lane']}: {parted if found['verdict'] == 'pass' else 'see the warnings'}"
    settings = [*found["cells"][0]["losses"]]
    rows = [
        [
            each["role"],
            each["summary"],
            *(loss_text(setting, each["losses"][setting], "+") for setting in settings),
            ", ".join(each["caught_by"]) or "-",
        ]
        for each in found["cells"]
    ]
    yield from Table("Known changes", ["kind", "change", *settings, "caught by"], rows).lines()
    names = ("deviation", "margin", "smallest_caught", "suggested_margin", "smallest_caught_if_suggested")
    rows = [[each["check"], *(loss_text(each["setting"], each[name]) for name in names)] for each in found["noise"]]
    columns = ["check", "noise", "margin now", "sees", "suggested", "would see"]
    notes = ["noise is one sample's deviation; a gate sees the smallest regression that fails 9 times in 10"]
    yield from Table("The gate", columns, rows, notes).lines()
    yield from warning_lines(found["warnings"])
    yield from ("", "gate:", *(f"  {setting}: {margin:g}" for setting, margin in found["gate"].items()))


def matrix_lines(best: Run) -> Iterator[str]:
    assert best.matrix
    passed, quick = sum(cell.verdict == "pass" for cell in best.matrix.cells), caveat_text(best)
    yield f"{best.outcome.upper()}  {best.lane}: {passed} of {len(best.matrix.cells)} configurations pass" + (
        quick and f" ({quick})"
    )
    yield from replace(matrix_table(best), title="").lines()
    for each in best.matrix.left_out or ():
        yield f"  left out: {', '.join(each['set'])}: {each['error']}"
    yield from next_lines(best)


def candidates_lines(verdict: Verdict, baseline: str, runs: Sequence[Run], quants: Quants | None) -> Iterator[str]:
    passed, confidence = sum(run.verdict == "pass" for run in runs), runs[0].gate["confidence"]
    caveat, against = caveat_text(runs[0]), quants.rows[0].model if quants else baseline
    yield f"{verdict.upper()}  {passed} of {len(runs)} candidates pass against {against}" + (caveat and f" ({caveat})")
    if quants is None:
        yield from series_table("", "candidate", [ranking.row_of(run) for run in runs], confidence).lines()
        yield "  next:  `lanewright runs RUN` shows one in full, and `lanewright report RUN` writes it as a page"
        return
    yield from (f"  {quant_answer(quants)}", "", *replace(quant_table(quants, confidence), title="").lines(), "")
    yield from warning_lines(dict.fromkeys(warning for run in runs for warning in run.warnings))
    shown = next((row for row in quants.rows[1:] if row.model == quants.recommended), quants.rows[-1])
    yield f"  next:  `lanewright report {shown.run}` writes this table as a page, with every check of {shown.model}"
    yield "         `lanewright runs` lists the others"
