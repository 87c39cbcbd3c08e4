"""Draw line and scatter charts as SVG. Text and axes take the page's own colour, so they suit light and dark."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from markupsafe import Markup

from lanewright.compare.report.words import number

GREY, BLUE, GREEN, RED, AMBER = "#8a93a0", "#2f7fe0", "#1f9d55", "#e0443e", "#d08a00"
WIDTH = 380  # about a phone's, so text is never shrunk much; a wider page sets charts side by side
LETTER = 7  # the mean width of a character, since SVG cannot measure its own text
_LINE, _HEIGHT, _MOST_TICKS, _LONGEST_LABEL = 16, 170, 6, 24

Box = tuple[float, float, float, float]  # left, top, right, bottom


def element(tag: str, *children: str, **attributes: object) -> Markup:
    """Build an element. Attributes, and children that are not Markup, are escaped."""
    shown = {name: round(value, 1) if isinstance(value, float) else value for name, value in attributes.items()}
    pairs = (Markup(' {}="{}"').format(name.replace("_", "-"), value) for name, value in shown.items() if value != "")
    return Markup("<{0}{1}>{2}</{0}>").format(tag, Markup().join(pairs), Markup().join(children))


def text(x: float, y: float, words: str, anchor: str = "start", **style: object) -> Markup:
    """Write `words`, centred on the height `y`."""
    return element("text", words, x=x, y=y + 4, text_anchor=anchor, **style)


def line(x1: float, y1: float, x2: float, y2: float, stroke: str = "currentColor", **style: object) -> Markup:
    return element("line", x1=x1, y1=y1, x2=x2, y2=y2, stroke=stroke, **style)


def picture(title: str, height: float, parts: Iterable[str], width: float = WIDTH) -> Markup:
    """Wrap `parts` as an image that stands in a page or in a file. A screen reader says its `title`."""
    font = {"font_family": "system-ui, sans-serif", "font_size": 12, "fill": "currentColor"}
    frame = {"xmlns": "http://www.w3.org/2000/svg", "viewBox": f"0 0 {width:g} {height:g}", "role": "img"}
    return element("svg", element("title", title), *parts, **frame, **font)


@dataclass(frozen=True)
class Axis:
    """How one axis is titled and scaled. It starts at zero unless it is `log`, or `zero` is false."""

    title: str
    log: bool = False
    zero: bool = True
    whole: bool = False
    top: float | None = None
    format: Callable[[float], str] = number

    def ticks(self, values: Sequence[float]) -> list[float]:
        """Return round values, of which the first and last enclose `values`."""
        low, high = min(values, default=1), max(values, default=1) if self.top is None else self.top
        if self.log:
            base, log = (2.0, math.log2) if self.whole else (10.0, math.log10)
            first = math.floor(log(low))
            span = max(1, math.ceil(log(high)) - first)
            stride, between = math.ceil(span / _MOST_TICKS), (2, 5) if span <= 2 and not self.whole else ()
            powers = [base**power for power in range(first, first + span + stride, stride)]
            return sorted([*powers, *(power * each for power in powers[:-1] for each in between)])
        if self.zero:
            low, high = min(0, low), max(0, high)
        # Labels have three digits, so a narrower range would repeat them.
        least = (max(high - low, abs(high) / 16) or 1) / (_MOST_TICKS - 1)
        unit = 10.0 ** math.floor(math.log10(least))
        step = next(unit * each for each in (1, 2, 5, 10) if unit * each >= least * (1 - 1e-9))
        step = max(1, step) if self.whole else step
        first = math.floor(low / step + 1e-9)
        return [step * place for place in range(first, max(first + 1, math.ceil(high / step - 1e-9)) + 1)]

    def shows(self, value: float | None) -> bool:
        return value is not None and math.isfinite(value) and (value > 0 or not self.log)

    def share(self, value: float, ticks: Sequence[float]) -> float:
        """Return how far along the axis `value` lies, from 0 to 1."""
        low, at, high = (math.log2(each) if self.log else each for each in (ticks[0], value, ticks[-1]))
        return (at - low) / (high - low)


@dataclass(frozen=True)
class Point:
    """A point whose `x` or `y` is unknown is left out. Its `note` is shown on hovering."""

    x: float | None
    y: float | None
    label: str = ""
    note: str = ""


@dataclass(frozen=True)
class Series:
    """Points of one colour. The legend lists each series that has a name and something to show."""

    name: str
    points: Sequence[Point]
    colour: str = BLUE
    dashed: bool = False
    hollow: bool = False  # a ring, which a dot at the same place does not hide


def lines(up: Axis, across: Axis, series: Sequence[Series]) -> Markup:
    """Join each series' points in the order given. A dashed series has no dots."""
    return _plot(up, across, series, joined=True)


def scatter(up: Axis, across: Axis, series: Sequence[Series]) -> Markup:
    """Draw labelled points. A label with no free place is left to the hover text, so give the important ones first."""
    return _plot(up, across, series, joined=False)


def _plot(up: Axis, across: Axis, series: Sequence[Series], joined: bool) -> Markup:
    known = [[(p.x or 0, p.y or 0, p) for p in each.points if across.shows(p.x) and up.shows(p.y)] for each in series]
    x_ticks = across.ticks([x for points in known for x, _, _ in points])
    y_ticks = up.ticks([y for points in known for _, y, _ in points])
    left, right = 12 + LETTER * max(len(up.format(tick)) for tick in y_ticks), WIDTH - 26
    top, bottom = 2 * _LINE, 2 * _LINE + _HEIGHT

    def x_of(value: float) -> float:
        return left + 8 + across.share(value, x_ticks) * (right - left - 8)

    def y_of(value: float) -> float:
        return bottom - up.share(value, y_ticks) * _HEIGHT

    parts = [text(0, 9, up.title, font_weight=600), line(left, bottom, right, bottom, opacity=0.6)]
    for tick in y_ticks:
        parts += [line(left, y_of(tick), right, y_of(tick), GREY, opacity=0.3)]
        parts += [text(left - 6, y_of(tick), up.format(tick), "end")]
    room = min(x_of(after) - x_of(before) for before, after in pairwise(x_ticks))
    every = math.ceil((LETTER * max(len(across.format(tick)) for tick in x_ticks) + 4) / room)
    parts += [line(x_of(tick), bottom, x_of(tick), bottom + 4, opacity=0.6) for tick in x_ticks]
    parts += [text(x_of(tick), bottom + 14, across.format(tick), "middle") for tick in x_ticks[::every]]
    parts += [text((left + right) / 2, bottom + 32, across.title, "middle")]

    for each, points in [*zip(series, known, strict=True)][:: 1 if joined else -1]:  # a scatter's first lies on top
        if joined:
            parts += [_stroke(each, [(x_of(x), y_of(y)) for x, y, _ in points])]
        for x, y, point in points if not each.dashed or len(points) == 1 else ():
            said = (point.label or each.name, f"{up.title}: {up.format(y)}", f"{across.title}: {across.format(x)}")
            parts += [_dot(each, x_of(x), y_of(y), element("title", "\n".join(filter(None, (*said, point.note)))))]
    placed = [(x_of(x), y_of(y), point.label) for points in known for x, y, point in points]
    parts += _labels(placed, (left, top - 14, WIDTH, bottom))
    named = [each for each, points in zip(series, known, strict=True) if each.name and points]
    legend, end = _legend(named, bottom + 54, joined)
    return picture(f"{up.title}, against {across.title}", end + 12, [*parts, *legend])


def _stroke(series: Series, places: Sequence[tuple[float, float]]) -> Markup:
    width, dashes = (1.2, "5 3") if series.dashed else (1.8, "")
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in places)
    return element(
        "polyline", points=path, fill="none", stroke=series.colour, stroke_width=width, stroke_dasharray=dashes
    )


def _dot(series: Series, x: float, y: float, *title: str) -> Markup:
    radius, opacity = (5, 0) if series.hollow else (2 if series.dashed else 3, 1)
    colours = {"fill": series.colour, "fill_opacity": opacity, "stroke": series.colour}
    return element("circle", *title, cx=x, cy=y, r=radius, stroke_width=1.5, **colours)


def _labels(points: Sequence[tuple[float, float, str]], frame: Box) -> list[Markup]:
    """Put each label at the first place around its point that is inside `frame` and clear of dots and labels."""
    taken: list[Box] = [(x - 5, y - 5, x + 5, y + 5) for x, y, _ in points]

    def is_free(box: Box) -> bool:
        inside = frame[0] <= box[0] and frame[1] <= box[1] and box[2] <= frame[2] and box[3] <= frame[3]
        return inside and not any(box[0] < b[2] and b[0] < box[2] and box[1] < b[3] and b[1] < box[3] for b in taken)

    written = []
    for x, y, label in points:
        words = label if len(label) <= _LONGEST_LABEL else f"{label[: _LONGEST_LABEL - 1]}…"
        half = (LETTER - 0.5) * len(words) / 2
        around = [(side * (half + 8), rise) for rise in (0, -11, 11) for side in (1, -1)] + [(0, -13), (0, 13)]
        for dx, dy in around if words else ():
            if is_free(box := (x + dx - half, y + dy - 6, x + dx + half, y + dy + 6)):
                taken.append(box)
                edge, anchor = (box[0], "start") if dx > 0 else (box[2], "end") if dx else (x, "middle")
                written.append(text(edge, y + dy, words, anchor, font_size=11))
                break
    return written


def _legend(series: Sequence[Series], y: float, joined: bool) -> tuple[list[Markup], float]:
    """Return the legend, in as many rows as it needs, and the height of its last row."""
    parts: list[Markup] = []
    x = 0
    for each in series:
        width = 32 + LETTER * len(each.name)
        if x and x + width > WIDTH:
            x, y = 0, y + _LINE
        parts += [_stroke(each, [(x, y), (x + 20, y)])] if joined else []
        parts += [] if each.dashed else [_dot(each, x + 10, y)]
        parts += [text(x + 25, y, each.name)]
        x += width
    return parts, y
