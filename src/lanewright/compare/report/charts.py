"""A report's charts, as inline SVG. They hold only numbers and Lanewright's own words."""

from __future__ import annotations

import io
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter, PercentFormatter

from lanewright.checks.result import Result
from lanewright.compare.report.tables import BySide
from lanewright.compare.report.words import number
from lanewright.store.runs import Record

_INK = "#010101"  # becomes the page's own text colour, so that a chart suits light and dark
_SIDES = {"baseline": ("#8a93a0", "o"), "candidate": ("#2f7fe0", "s")}
_VERDICTS = {"pass": "#1f9d55", "fail": "#e0443e", "inconclusive": "#d08a00", "skipped": "#8a93a0"}
_STYLE: dict[Any, Any] = {
    **dict.fromkeys(("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color"), _INK),
    **{"svg.fonttype": "none", "font.size": 10, "legend.frameon": False, "axes.titlesize": 10},
    **{"axes.spines.top": False, "axes.spines.right": False, "axes.linewidth": 0.6},
}
_UNJUDGED = ("skipped", "measured")
_MOST_MARGINS = 4  # an interval is cut off here, so that one gross failure does not flatten the rest


def _svg(
    name: str, draw: Callable[[Sequence[Axes]], None], panels: int = 1, size: tuple[float, float] = (9, 2.9)
) -> str:
    with matplotlib.rc_context(_STYLE | {"svg.hashsalt": name}):
        figure = Figure(figsize=size, layout="constrained")
        draw(list(figure.subplots(1, panels, squeeze=False)[0]))
        drawn = io.StringIO()
        unsigned = dict.fromkeys(("Date", "Creator", "Format", "Type"))
        figure.savefig(drawn, format="svg", transparent=True, metadata=unsigned)
    text = drawn.getvalue().replace(_INK, "currentColor")
    text = re.sub(
        r"font(-family)?: ([^;\"]*?)'DejaVu Sans'[^;\"]*", r"font\1: \2sans-serif", text[text.index("<svg") :]
    )
    return re.sub(r' id="[a-z0-9.]+_\d+"', "", text)  # these would repeat from chart to chart


def _lines(axes: Axes, series: Mapping[str, Sequence[tuple[float, float | None]]], dashed: bool = False) -> None:
    for side, points in series.items():
        colour, marker = _SIDES[side]
        known = [(x, y) for x, y in points if y is not None]
        style = (
            {"ls": "--", "lw": 1} if dashed else {"marker": marker, "ms": 7 if side == "baseline" else 4, "label": side}
        )
        axes.plot([x for x, _ in known], [y for _, y in known], color=colour, **style)


def _label(axes: Axes, title: str, across: str, log: bool = False) -> None:
    if log:
        axes.set_xscale("log", base=2)
        axes.xaxis.set_minor_formatter(NullFormatter())
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: number(value)))
    axes.set_title(title, loc="left")
    axes.set_xlabel(across)
    axes.set_ylim(0, axes.get_ylim()[1] * 1.08)
    axes.grid(axis="y", alpha=0.25, color=_SIDES["baseline"][0])


def rests_on_more(check: Result) -> bool:
    """Whether its interval alone would not give its verdict, as when a trade passes on its KL."""
    margin = check.margin or 0
    if check.verdict == "pass":
        return check.high is None or check.high > margin
    return check.verdict == "fail" and (check.low is None or check.low <= margin)


def intervals(checks: Sequence[Result], zero: str = "no change") -> str:
    """Draw each loss as a multiple of its own margin, which puts all the margins on one line."""

    def scaled(check: Result, name: str, unbounded: float) -> float:
        loss: float | None = getattr(check, name)
        return unbounded if loss is None else min(_MOST_MARGINS, max(-_MOST_MARGINS, loss / (check.margin or 1)))

    def label(check: Result) -> str:
        return check.name + (" (not judged)" if check.verdict in _UNJUDGED else " *" * rests_on_more(check))

    def draw(panels: Sequence[Axes]) -> None:
        [axes] = panels
        ends = [(scaled(check, "low", -_MOST_MARGINS), scaled(check, "high", _MOST_MARGINS)) for check in checks]
        for row, (check, (low, high)) in enumerate(zip(checks, ends, strict=True)):
            middle, colour = scaled(check, "estimate", 0), _VERDICTS.get(check.verdict, _VERDICTS["skipped"])
            if rests_on_more(check) or check.verdict in _UNJUDGED:  # this bar decided nothing
                axes.plot([low, high], [row, row], color=_VERDICTS["skipped"], lw=1.5, ls=":")
            else:
                axes.plot([low, high], [row, row], color=colour, lw=5, alpha=0.45, solid_capstyle="butt")
            axes.plot(middle, row, {_MOST_MARGINS: ">", -_MOST_MARGINS: "<"}.get(int(middle), "o"), color=colour, ms=8)
        left, right = min(-0.5, *(low for low, _ in ends)) - 0.15, max(1.5, *(high for _, high in ends)) + 0.15
        axes.axvspan(1, right, color=_VERDICTS["fail"], alpha=0.07, lw=0)
        axes.axvline(1, color=_VERDICTS["fail"], ls="--", lw=1)
        axes.axvline(0, color=_INK, lw=0.5)
        ticks = [tick for tick in range(-_MOST_MARGINS, _MOST_MARGINS + 1) if left <= tick <= right]
        axes.set_xticks(ticks, [{0: zero, 1: "margin"}.get(tick, f"{tick}×") for tick in ticks])
        axes.set_yticks(range(len(checks)), [label(check) for check in checks])
        axes.set(xlim=(left, right), ylim=(len(checks) - 0.5, -0.5), xlabel="the candidate's loss, in margins")

    return _svg("intervals", draw, size=(5.6, 0.8 + 0.3 * len(checks)))  # fits a phone, margin and all


def recall_by_depth(sides: BySide) -> str:
    def middle(band: Record) -> float:
        return float(band["from_tokens"] + band["to_tokens"]) / 2

    def draw(panels: Sequence[Axes]) -> None:
        [axes] = panels
        _lines(axes, {side: [(middle(band), band["recall"]) for band in bands] for side, bands in sides.items()})
        _label(axes, "needles recalled", "tokens between the needle and the question")
        axes.set(ylim=(0, 1.05), xlim=(0, max(band["to_tokens"] for bands in sides.values() for band in bands)))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.legend()

    return _svg("recall", draw)


def speed_by_depth(sides: BySide) -> str:
    def draw(panels: Sequence[Axes]) -> None:
        titles = {
            "first_token_seconds": "cold TTFT, s",
            "decode_tokens_per_second": "decode, tokens/s",
        }
        for axes, (name, title) in zip(panels, titles.items(), strict=True):
            _lines(axes, {side: [(at["prompt_tokens"], at[name]) for at in points] for side, points in sides.items()})
            _label(axes, title, "prompt tokens")
        panels[0].legend()

    return _svg("speed", draw, panels=2)


def load(sides: BySide) -> str:
    def panel(axes: Axes, across: str, name: str, title: str) -> None:
        levels = {side: [level for level in sweep["levels"] if level[across]] for side, sweep in sides.items()}
        for point in ("p50", "p90"):
            series = {
                side: sorted((level[across], level[name] and level[name][point]) for level in each)
                for side, each in levels.items()
            }
            _lines(axes, series, dashed=point == "p90")
        _label(
            axes, title, "requests at once" if across == "concurrency" else "arrivals a second", log=across != "rate"
        )

    wanted = [
        ("concurrency", "first_token_seconds", "TTFT, s"),
        ("concurrency", "latency_seconds", "whole reply, s"),
        ("rate", "latency_seconds", "whole reply, s"),
    ]
    wanted = [each for each in wanted if any(level[each[0]] for sweep in sides.values() for level in sweep["levels"])]

    def draw(panels: Sequence[Axes]) -> None:
        for axes, each in zip(panels, wanted, strict=True):
            panel(axes, *each)
        panels[0].legend(title="median; dashed is p90", title_fontsize=9)

    return _svg("load", draw, panels=len(wanted))
