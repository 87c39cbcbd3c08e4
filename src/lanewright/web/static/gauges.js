// A run's charts: cache hits, the lane's KV usage, and how far each dream moved a mind.

import { chart } from "./charts.js";
import { lifeColour, voiceColour } from "./dialogue.js";
import { aside, h, panel, percent } from "./dom.js";

// A dream counts with the epoch that it made room for.
export const epochOf = (event) => event.epoch + (event.kind === "dream");

export const sum = (requests, name) =>
  requests.some((request) => request[name] == null) ? null : requests.reduce((total, request) => total + request[name], 0);

export function most(requests, name) {
  const known = requests.map((request) => request[name]).filter((value) => value != null);
  return known.length ? Math.max(...known) : null;
}

function warmShare(requests) {
  const known = requests.filter((request) => request.cached_tokens != null);
  return known.length ? sum(known, "cached_tokens") / sum(known, "prompt_tokens") : null;
}

function line(name, colour, events, value) {
  const points = [...Map.groupBy(events, epochOf)].map(([x, group]) => {
    const y = value(group.flatMap((event) => event.requests));
    return { x, y, title: `${name}, epoch ${x}: ${percent(y)}` };
  });
  return { name, colour, points };
}

const known = (series) => series.some(({ points }) => points.some((point) => point.y != null));
const described = (series) => series.flatMap(({ points }) => points.slice(-12).map((point) => point.title)).join("; ");

export function gauges(run, all) {
  const events = all.filter((event) => !event.seeded);
  const dreams = Map.groupBy(events.filter((event) => event.kind === "dream"), epochOf);
  const marks = [...dreams].map(([x, each]) => ({ x, title: each.map((dream) => `${dream.life}'s ${dream.voice}`).join(", ") + " dreamt" }));
  const warm = run.names.map((life) => line(life, lifeColour(run, life), events.filter((event) => event.life === life), warmShare));
  const usage = [line("KV usage", "var(--dim)", events, (requests) => most(requests, "kv_usage"))];
  const drawn = (name, series, unknown, options) => (known(series)
    ? chart({ label: `${name}. ${described(series)}`, series, format: percent, across: "epoch", ...options })
    : aside(events.length ? unknown : "Nothing has been measured yet."));
  return [
    panel("Cache hits", aside("The share of prompt tokens that the server did not have to read again. A dream rewrites the prompt, so it dips."),
      drawn("Cache hits", warm, "Unknown: the server does not say how many tokens were cached.", { marks })),
    panel("KV cache usage", aside("How full the server's cache is.", known(usage) && run.kv_usage_source === "counted" && " It is counted from the replies."),
      drawn("KV usage", usage, "Unknown: this server does not report it.", { height: 96 })),
  ];
}

function driftOf(run, life, minds) {
  const series = minds.filter((mind) => mind.drift.length).map((mind) => ({
    name: run.names.length > 1 ? `${life}'s ${mind.voice}` : mind.voice, colour: voiceColour(run, life, mind.voice),
    points: mind.drift.map((dream) => ({ x: dream.number, y: dream.similarity, hollow: dream.extractive,
      title: `${life}'s ${mind.voice}, dream ${dream.number}: ${percent(dream.similarity)} like the last` })),
  }));
  const band = { from: minds[0].too_similar, label: "too similar: dreamt again" };
  return series.length > 0 && chart({ label: `Change of identity. ${described(series)}`, series, format: percent, across: "dream", band });
}

export function drift(run, minds) {
  const charts = Object.entries(minds).map(([life, each]) => driftOf(run, life, each)).filter(Boolean);
  return panel("Change of identity", aside("In each dream a voice describes itself anew. The chart shows how much that resembles its last description. ",
    charts.length ? "A hollow dot means that the model wrote none, so old lines were quoted." : "It begins with a voice's second dream."),
    charts.length > 0 && h(".charts", {}, charts));
}
