"""A run as Markdown, for a pull request."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from lanewright.checks.result import Result
from lanewright.compare.report.tables import Table, figure_tables, gain_direction, gain_text, matrix_table
from lanewright.compare.report.terminal import caveat_text, change_text
from lanewright.compare.run import AdapterRun, Run
from lanewright.config.diff import value_text
from lanewright.servers.proofs import Proof

_MARKUP = re.compile(r"[\\`*\[\]|~$!]|(?<![^\W_])_|_(?![^\W_])")
# A forge turns these into links, mentions and emoji, whatever is escaped. An invisible joiner keeps them text.
_LINKING = re.compile(r"(?i)(?<=[@#])|(?<=:)(?=[\w/+-])|(?<=www)(?=\.)|(?<=GH)(?=-\d)")
_SAMPLES = 5  # a forge limits a comment's length
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def escaped(text: str | None) -> str:
    lines = (
        _LINKING.sub("\u2060", _MARKUP.sub(r"\\\g<0>", line)).translate(_ENTITIES) for line in (text or "").splitlines()
    )
    return "<br>".join(lines)


def _table(table: Table) -> Iterator[str]:
    if table.rows:
        for row in (table.columns, None, *table.rows):
            yield "| " + " | ".join(["---"] * len(table.columns) if row is None else map(escaped, row)) + " |"
        yield ""
    for note in table.notes:
        yield from (escaped(note), "")


def _folded(table: Table) -> Iterator[str]:
    if table.rows or table.notes:
        yield from (f"<details><summary>{table.title}</summary>", "", *_table(table), "</details>", "")


def _check_rows(checks: Sequence[Result]) -> list[list[str]]:
    def account(check: Result) -> str:
        return "\n".join(filter(None, (check.summary, check.evidence, check.remedy and f"try: {check.remedy}")))

    return [[check.name, check.verdict, account(check)] for check in checks]


def _proof_rows(proofs: Sequence[Proof]) -> list[list[str]]:
    return [
        [proof.knob, proof.status, value_text(proof.requested), observed_text(proof), proof.evidence]
        for proof in proofs
    ]


def observed_text(proof: Proof) -> str:
    return "-" if proof.observed is None else value_text(proof.observed)


def notable(run: Run) -> tuple[list[Result], list[Result]]:
    """Return the checks that decide or measure, worst first; and the rest."""
    order = {"fail": 0, "inconclusive": 1}
    checks = sorted(run.checks, key=lambda check: order.get(check.verdict, 2))
    first = [check for check in checks if check.verdict in order or check.estimate is not None]
    return first, [check for check in checks if check not in first]


def _adapter_tables(run: AdapterRun) -> list[Table]:
    matches = [[str(each["words"]), each["text"], each["source"]] for each in run.matches]
    samples = [
        [each["prompt"], *(each[side]["text"] for side in ("baseline", "candidate", "author"))]
        for each in run.side_by_side[:_SAMPLES]
    ]
    return [
        Table("Matches with the training text", ("words", "match", "source"), matches),
        Table("The first samples", ("prompt", "base model", "adapter", "author, held out"), samples),
    ]


def markdown(run: Run) -> str:
    first, rest = notable(run)
    changed = {change.setting for change in run.changes}
    proofs = [proof for proof in run.proofs if proof.knob in changed or proof.status != "proven"]
    check_columns, proof_columns = ("check", "verdict", "result"), ("knob", "status", "asked", "engine", "evidence")
    remarks = [caveat_text(run), run.error, *(f"warning: {warning}" for warning in run.warnings)]
    gains = [[gain.name, gain_direction(gain), gain_text(gain)] for gain in run.gains]
    folded = [
        Table(f"{len(rest)} other checks", check_columns, _check_rows(rest)),
        Table("Unchanged knobs", proof_columns, _proof_rows([proof for proof in run.proofs if proof not in proofs])),
        Table("Gains", ("measure", "candidate is", "baseline → candidate"), gains),
        *(_adapter_tables(run) if isinstance(run, AdapterRun) else ()),
        *figure_tables(run.figures).values(),
    ]
    lines = [
        f"## {run.outcome.upper()}: {escaped(run.lane)}, {escaped(change_text(run))}",
        "",
        *(line for remark in remarks if remark for line in (f"> Note: {escaped(remark)}", "")),
        *_table(Table("", check_columns, _check_rows(first))),
        *_table(Table("", proof_columns, _proof_rows(proofs))),
        *(_table(matrix_table(run)) if run.matrix else ()),
        *(line for table in folded for line in _folded(table)),
        f"Lanewright run `{run.id}`, {escaped([*run.sides.values()][-1].build.label)}",
    ]
    return "\n".join(lines) + "\n"
