// A run's charts: warm share, the lane's KV usage, and how far each dream moved a mind.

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
    panel("Warm share", drawn("Warm share", warm, "Unknown: the server does not say how many tokens were cached.", { marks })),
    panel("The lane's KV usage", drawn("KV usage", usage, "Unknown: this server has no such gauge. vLLM has.", { height: 96 }),
      known(usage) && run.kv_usage_source === "counted" && aside("Counted from the replies; this engine has no gauge.")),
  ];
}

export function drift(run, minds) {
  const series = run.names.flatMap((life) => (minds[life] ?? []).filter((mind) => mind.drift.length).map((mind) => ({
    name: run.names.length > 1 ? `${life}'s ${mind.voice}` : mind.voice, colour: voiceColour(run, mind.voice),
    points: mind.drift.map((dream) => ({ x: dream.number, y: dream.similarity, hollow: dream.extractive,
      title: `${life}'s ${mind.voice}, dream ${dream.number}: ${percent(dream.similarity)} like the last` })),
  })));
  const band = { from: Object.values(minds)[0]?.[0].too_similar, label: "too similar: dreamt again" };
  return panel("Dream drift", series.length
    ? [chart({ label: `Dream drift. ${described(series)}`, series, format: percent, across: "dream", band }),
      aside("How like its last passage each new one is. A hollow dot was quoted, not written.")]
    : aside("A mind's second dream is the first that can be compared."));
}
