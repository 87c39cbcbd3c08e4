// One kind of chart: lines over whole numbers. A value of null is a gap, never a zero.

import { h, svg } from "./dom.js";

const WIDTH = 340, LEFT = 44, RIGHT = 12, TOP = 14, BOTTOM = 22, MOST_DOTS = 60;

// series: [{name, colour, points: [{x, y, title, colour, hollow, low, high}]}]; marks: [{x, title}]
// `names`, if given, label the places 0, 1, 2… in place of their numbers.
export function chart({ label, series, format, bottom = 0, top = 1, levels = [bottom, (bottom + top) / 2, top], marks = [], band, across, names, height = 140, joined = true }) {
  const xs = [...series.flatMap((line) => line.points), ...marks].map((point) => point.x);
  const first = names ? -0.5 : Math.floor(Math.min(...xs));
  const last = names ? names.length - 0.5 : Math.max(first + 1, Math.ceil(Math.max(...xs)));
  const x = (value) => LEFT + 8 + ((value - first) / (last - first)) * (WIDTH - LEFT - RIGHT - 8);
  const y = (value) => TOP + ((top - Math.min(top, Math.max(bottom, value))) / (top - bottom)) * (height - TOP - BOTTOM);
  const titled = (title) => title && svg("title", {}, title);
  const level = (value, kind) => svg("line", { class: kind, x1: LEFT, x2: WIDTH - RIGHT, y1: y(value), y2: y(value) });
  const step = Math.ceil((last - first) / 8);
  const ticks = names ? [...names.keys()] : Array.from({ length: Math.floor((last - first) / step) + 1 }, (_, place) => first + place * step);

  const lines = series.map(({ colour, points }) => {
    const path = points.map((point, place) =>
      point.y == null ? "" : `${points[place - 1]?.y == null ? "M" : "L"}${x(point.x)},${y(point.y)}`);
    const alone = (place) => points[place - 1]?.y == null && points[place + 1]?.y == null;
    const dots = points.filter((point, place) => point.y != null && (!joined || points.length <= MOST_DOTS || alone(place)));
    return svg("g", { style: `color: ${colour}` },
      joined && svg("path", { class: "line", d: path.join("") }),
      dots.map((point) => svg("g", { style: point.colour && `color: ${point.colour}` },
        point.low != null && svg("line", { class: "range", x1: x(point.x), x2: x(point.x), y1: y(point.low), y2: y(point.high ?? top) }),
        svg("circle", { class: point.hollow ? "dot hollow" : "dot", cx: x(point.x), cy: y(point.y), r: 3.2 }, titled(point.title)))));
  });

  return h("figure.chart", {},
    svg("svg", { viewBox: `0 0 ${WIDTH} ${height}`, role: "img", "aria-label": label },
      band && [
        svg("rect", { class: "band", x: LEFT, width: WIDTH - LEFT - RIGHT, y: y(top), height: y(band.from) - y(top) }),
        level(band.from, "edge"),
        svg("text", { class: "banded", x: WIDTH - RIGHT, y: TOP - 4, "text-anchor": "end" }, band.label),
      ],
      levels.map((value) =>
        [level(value, "grid"), svg("text", { x: LEFT - 5, y: y(value) + 3, "text-anchor": "end" }, format(value))]),
      ticks.map((tick) => svg("text", { x: x(tick), y: height - 7, "text-anchor": "middle" }, names?.[tick] ?? String(tick))),
      svg("text", { x: LEFT - 5, y: height - 7, "text-anchor": "end" }, across),
      marks.map((mark) => svg("g", { class: "mark" }, titled(mark.title),
        svg("line", { x1: x(mark.x), x2: x(mark.x), y1: TOP, y2: height - BOTTOM }),
        svg("path", { d: `M${x(mark.x)},${TOP - 11}l4,5l-4,5l-4,-5z` }))),
      lines),
    h("figcaption", {},
      series.length > 1 && series.map(({ name, colour }) => h("span.key", { style: `--tone: ${colour}` }, name)),
      marks.length > 0 && h("span.key.dream", {}, "dream")));
}
