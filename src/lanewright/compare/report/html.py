"""A run as one HTML file that needs nothing else: no script, no font, no network."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from importlib import resources

import jinja2

from lanewright.compare.report import charts, parts, replies, summary, tables, terminal, tuning, words
from lanewright.compare.run import Run

_CHARTS = {"recall_by_depth": charts.recall_by_depth, "speed_by_depth": charts.speed_by_depth, "load": charts.load}


def html(run: Run, history: Sequence[Run], *, with_text: bool = False) -> str:
    run = run if with_text else replies.without_text(run)
    shown = tables.figure_tables(run.figures)
    measured = [check for check in run.checks if check.estimate is not None and check.margin]
    drawn = {name: draw(run.figures[name] or {}) for name, draw in _CHARTS.items() if name in shown}
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {
        "change": summary.change_text,
        "shown": terminal.shown_text,
        "label": words.label_of,
        "direction": words.gain_direction,
        "gain": words.gain_text,
        "command": shlex.join,
    }
    template = environment.from_string(resources.files(__package__).joinpath("report.html").read_text(encoding="utf-8"))
    brief = summary.summarise(run)
    zero = "no loss" if run.kind == "adapter" else "no change"  # a voice's loss is the gap that is left
    return template.render(
        run=run,
        summary=brief,
        rest=[row for row in map(parts.check_row, run.checks) if row not in brief.details],
        proofs=[parts.proof_row(proof) for proof in run.proofs],
        side_effects=tables.side_effects_table(run),
        changes_model=summary.changes_model(run),
        starred=[parts.check_row(check) for check in measured if charts.rests_on_more(check)],
        quants=tables.quant_table(run.quants, run.gate["confidence"]) if run.quants else None,
        quant_answer=tables.quant_answer(run.quants) if run.quants else None,
        intervals=charts.intervals(measured, zero) if measured else None,
        tables=shown,
        reply_tables=[*replies.reply_tables(run)],
        matrix=tables.matrix_table(run) if run.matrix else None,
        tuning=tuning,
        charts=drawn,
        history=history,
    )
