"""A run as one HTML file that needs nothing else: no script, no font, no network."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from importlib import resources

import jinja2
from markupsafe import Markup

from lanewright.compare.report import charts, tables, terminal
from lanewright.compare.report.markdown import notable, observed_text
from lanewright.store.runs import Record

_CHARTS = {"recall_by_depth": charts.recall_by_depth, "speed_by_depth": charts.speed_by_depth, "load": charts.load}


def html(run: Record, history: Sequence[Record]) -> str:
    figures = run.get("figures", {})
    shown = tables.figure_tables(figures)
    measured = [check for check in run["checks"] if check["estimate"] is not None and check["margin"]]
    drawn = {name: Markup(draw(figures[name])) for name, draw in _CHARTS.items() if name in shown}
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {
        "outcome": terminal.outcome,
        "change": terminal.change_text,
        "value": terminal.value_text,
        "quick": terminal.quick_note,
        "observed": observed_text,
        "direction": tables.gain_direction,
        "gain": tables.gain_text,
        "command": shlex.join,
    }
    template = environment.from_string(resources.files(__package__).joinpath("report.html").read_text(encoding="utf-8"))
    first, rest = notable(run)
    zero = "no loss" if run.get("kind") == "adapter" else "no change"  # a voice's loss is the gap that is left
    return template.render(
        run=run,
        first=first,
        rest=rest,
        intervals=Markup(charts.intervals(measured, zero)) if measured else None,
        tables=shown,
        matrix=tables.matrix_table(run) if run.get("matrix") else None,
        charts=drawn,
        history=history,
    )
