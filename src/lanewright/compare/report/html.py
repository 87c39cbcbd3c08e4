"""A run as one HTML file that needs nothing else: no script, no font, no network."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from importlib import resources

import jinja2
from markupsafe import Markup

from lanewright.compare.report import charts, tables, terminal
from lanewright.compare.report.markdown import notable, observed_text
from lanewright.compare.run import Run
from lanewright.config.diff import value_text

_CHARTS = {"recall_by_depth": charts.recall_by_depth, "speed_by_depth": charts.speed_by_depth, "load": charts.load}


def html(run: Run, history: Sequence[Run]) -> str:
    shown = tables.figure_tables(run.figures)
    measured = [check for check in run.checks if check.estimate is not None and check.margin]
    drawn = {name: Markup(draw(run.figures[name] or {})) for name, draw in _CHARTS.items() if name in shown}
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {
        "change": terminal.change_text,
        "value": value_text,
        "shown": terminal.shown_text,
        "unknown": terminal.is_unknown,
        "quick": terminal.caveat_text,
        "observed": observed_text,
        "direction": tables.gain_direction,
        "gain": tables.gain_text,
        "command": shlex.join,
    }
    template = environment.from_string(resources.files(__package__).joinpath("report.html").read_text(encoding="utf-8"))
    first, rest = notable(run)
    zero = "no loss" if run.kind == "adapter" else "no change"  # a voice's loss is the gap that is left
    return template.render(
        run=run,
        first=first,
        rest=rest,
        intervals=Markup(charts.intervals(measured, zero)) if measured else None,
        tables=shown,
        matrix=tables.matrix_table(run) if run.matrix else None,
        charts=drawn,
        history=history,
    )
