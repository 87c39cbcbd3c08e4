"""A run as Markdown, for a pull request."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from lanewright.compare.report import parts, tuning, words
from lanewright.compare.report.parts import Row
from lanewright.compare.report.replies import reply_tables, without_text
from lanewright.compare.report.summary import changes_model, summarise, worst_first
from lanewright.compare.report.tables import (
    Table,
    figure_tables,
    matrix_table,
    quant_answer,
    quant_table,
    side_effects_table,
)
from lanewright.compare.run import AdapterRun, Run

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


def _rows_table(title: str, columns: Sequence[str], rows: Sequence[Row]) -> Table:
    def account(row: Row) -> str:
        return "\n".join(filter(None, (row.text, *row.notes, row.evidence, row.remedy and f"try: {row.remedy}")))

    return Table(title, columns, [[row.name, row.word, account(row)] for row in rows])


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


def markdown(run: Run, *, with_text: bool = False) -> str:
    run = run if with_text else without_text(run)
    summary, columns = summarise(run), ("check", "verdict", "result")
    rest = [row for row in map(parts.check_row, worst_first(run.checks)) if row not in summary.details]
    remarks = [summary.caveat, *(f"warning: {warning}" for warning in summary.warnings)]
    gains = [[words.label_of(gain.name), words.gain_direction(gain), words.gain_text(gain)] for gain in run.gains]
    replies = [[each.question, each.baseline, each.candidate] for each in run.replies[:_SAMPLES] if changes_model(run)]
    kept = [each.text for each in run.replay.differing if each.text] if run.replay else []
    replies += [[each.question, each.baseline, each.candidate] for each in kept[:_SAMPLES]]
    folded = [
        _rows_table(words.counted(len(rest), "other check"), columns, rest),
        Table("Every measure", ("measure", "candidate is", "baseline → candidate"), gains),
        *(_adapter_tables(run) if isinstance(run, AdapterRun) else ()),
        *reply_tables(run),
        *figure_tables(run.figures).values(),
    ]
    lines = [
        f"## {run.outcome.upper()}: {escaped(run.lane)}, {escaped(summary.change)}",
        "",
        *_paragraph(summary.answer),
        *_table(_rows_table("", ("", "", ""), summary.parts)),
        *_table(_rows_table("", columns, summary.details)),
        *_table(side_effects_table(run)),
        *(line for remark in remarks if remark for line in (f"> Note: {escaped(remark)}", "")),
        *(_paragraph(quant_answer(run.quants)) if run.quants else ()),
        *(_table(quant_table(run.quants, run.gate["confidence"])) if run.quants else ()),
        *(_paragraph(tuning.answer(run.tuning)) if run.tuning else ()),
        *(line for table in (tuning.tables(run.tuning) if run.tuning else ()) for line in _folded(table)),
        *(_table(matrix_table(run)) if run.matrix else ()),
        *_table(Table("", ("question", "baseline's reply", "candidate's reply"), replies)),
        *(line for table in folded for line in _folded(table)),
        f"Lanewright run `{run.id}`, {escaped([*run.sides.values()][-1].build.label)}",
    ]
    return "\n".join(lines) + "\n"


def _paragraph(text: str) -> list[str]:
    """Bold, which also keeps its first word from opening a list or a heading."""
    return [f"**{escaped(text.strip())}**", ""] if text.strip() else []
