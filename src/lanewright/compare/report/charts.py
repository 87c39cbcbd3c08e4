"""A report's charts, as inline SVG."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from markupsafe import Markup

from lanewright.checks.result import Result
from lanewright.compare.report import svg
from lanewright.compare.report.svg import Axis, Point, Series, element, line, text
from lanewright.compare.report.tables import BySide

_SIDES = {"baseline": svg.GREY, "candidate": svg.BLUE}
_VERDICTS = {"pass": svg.GREEN, "fail": svg.RED, "inconclusive": svg.AMBER}
_UNJUDGED = ("skipped", "measured")
_MOST_MARGINS = 4  # an interval is cut off here, so that one gross failure does not flatten the rest
_ROW, _BARS = 26, 330


def rests_on_more(check: Result) -> bool:
    """Whether its interval alone would not give its verdict, as when a trade passes on its KL."""
    margin = check.margin or 0
    if check.verdict == "pass":
        return check.high is None or check.high > margin
    return check.verdict == "fail" and (check.low is None or check.low <= margin)


def _in_margins(check: Result, loss: float | None, unbounded: float) -> float:
    return unbounded if loss is None else min(_MOST_MARGINS, max(-_MOST_MARGINS, loss / (check.margin or 1)))


def intervals(checks: Sequence[Result], zero: str = "no change") -> Markup:
    """Draw each loss as a multiple of its own margin, which puts all the margins on one line."""
    labels = [c.name + (" (not judged)" if c.verdict in _UNJUDGED else " *" * rests_on_more(c)) for c in checks]
    ends = [(_in_margins(c, c.low, -_MOST_MARGINS), _in_margins(c, c.high, _MOST_MARGINS)) for c in checks]
    first, last = min(-0.5, *(low for low, _ in ends)) - 0.2, max(1.5, *(high for _, high in ends)) + 0.2
    left, bottom = 10 + svg.LETTER * max(map(len, labels)), _ROW * len(checks)
    right = left + _BARS

    def x_of(margins: float) -> float:
        return left + (margins - first) / (last - first) * _BARS

    parts = [
        element("rect", x=x_of(1), width=right - x_of(1), height=bottom, fill=svg.RED, opacity=0.1),
        line(x_of(1), 0, x_of(1), bottom, svg.RED, stroke_dasharray="4 3"),
        line(x_of(0), 0, x_of(0), bottom, opacity=0.6),
        line(left, bottom, right, bottom, opacity=0.6),
        text((left + right) / 2, bottom + 32, "the candidate's loss, in margins", "middle"),
    ]
    # Where the ticks are too close for both words, they stand apart, each on its own side of its tick.
    is_tight = x_of(1) - x_of(0) < svg.LETTER * len(f"{zero} margin") / 2
    words = {0: (zero, "end" if is_tight else "middle"), 1: ("margin", "middle")}
    for tick in range(-_MOST_MARGINS, _MOST_MARGINS + 1):
        if first <= tick <= last:
            parts += [line(x_of(tick), bottom, x_of(tick), bottom + 4, opacity=0.6)]
            if not (is_tight and tick == -1):
                label, anchor = words.get(tick, (f"{tick}×", "middle"))
                parts += [text(x_of(tick) + 12 * (anchor == "end"), bottom + 14, label, anchor)]
    for row, (check, label, (low, high)) in enumerate(zip(checks, labels, ends, strict=True)):
        y, colour = _ROW * (row + 0.5), _VERDICTS.get(check.verdict, svg.GREY)
        if rests_on_more(check) or check.verdict in _UNJUDGED:  # this bar decided nothing
            bar = line(x_of(low), y, x_of(high), y, svg.GREY, stroke_width=2, stroke_dasharray="2 3")
        else:
            bar = line(x_of(low), y, x_of(high), y, colour, stroke_width=7, opacity=0.5)
        middle = _in_margins(check, check.estimate, 0)
        if abs(middle) == _MOST_MARGINS:  # an arrow, since the loss lies further out
            mark = element("path", d=f"M{x_of(middle) - middle:.1f},{y - 6}v12l{2.5 * middle},-6z", fill=colour)
        else:
            mark = element("circle", cx=x_of(middle), cy=y, r=5, fill=colour)
        parts += [element("g", element("title", check.summary), text(left - 8, y, label, "end"), bar, mark)]
    return svg.picture("Each measured check's interval against its margin", bottom + 42, parts, right + 8)


def _by_side(points: Mapping[str, Sequence[Point]]) -> list[Series]:
    return [Series(side, each, _SIDES[side], hollow=side == "baseline") for side, each in points.items()]


def recall_by_depth(sides: BySide) -> Markup:
    points = {
        side: [Point((band["from_tokens"] + band["to_tokens"]) / 2, band["recall"]) for band in bands]
        for side, bands in sides.items()
    }
    recalled = Axis("needles recalled", top=1, format="{:.0%}".format)
    return svg.lines(recalled, Axis("tokens between the needle and the question", whole=True), _by_side(points))


def speed_by_depth(sides: BySide) -> Markup:
    def panel(name: str, title: str) -> Markup:
        points = {side: [Point(at["prompt_tokens"], at[name]) for at in each] for side, each in sides.items()}
        return svg.lines(Axis(title), Axis("prompt tokens", whole=True), _by_side(points))

    return panel("first_token_seconds", "cold TTFT, s") + panel("decode_tokens_per_second", "decode, tokens/s")


def load(sides: BySide) -> Markup:
    axes = {"concurrency": Axis("requests at once", log=True, whole=True), "rate": Axis("arrivals a second")}

    def points(across: str, name: str, percentile: str) -> dict[str, list[Point]]:
        return {
            side: [
                Point(level[across], level[name] and level[name][percentile])
                for level in sorted((level for level in sweep["levels"] if level[across]), key=lambda at: at[across])
            ]
            for side, sweep in sides.items()
        }

    def panel(across: str, name: str, title: str) -> Markup:
        medians, tails = points(across, name, "p50"), points(across, name, "p90")
        if not any(medians.values()):
            return Markup()
        dashed = [Series("", each, _SIDES[side], dashed=True) for side, each in tails.items()]
        return svg.lines(Axis(f"{title} (median; dashed is p90)"), axes[across], dashed + _by_side(medians))

    return (
        panel("concurrency", "first_token_seconds", "TTFT, s")
        + panel("concurrency", "latency_seconds", "whole reply, s")
        + panel("rate", "latency_seconds", "whole reply, s")
    )
