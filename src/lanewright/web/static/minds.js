// Inside one voice: its identity, its ledger, what it has recalled, and what its requests cost.

import { fromWhom, lifeColour, voiceColour } from "./dialogue.js";
import { aside, count, fill, h, panel, percent, plural, table } from "./dom.js";
import { epochOf, most, sum } from "./gauges.js";

const LATEST = 12;

function telemetry(events, voice) {
  const rows = [...Map.groupBy(events, epochOf)].map(([epoch, group]) => {
    const requests = group.flatMap((event) => event.requests).filter((request) => request.voice === voice);
    const turns = group.flatMap((event) => event.turns ?? []).filter((turn) => turn.speaker === voice);
    return requests.length > 0 && [epoch, ...["prompt_tokens", "cached_tokens", "output_tokens"].map((name) => count(sum(requests, name))),
      sum(requests, "request_seconds").toFixed(1), group.filter((event) => event.voice === voice).length,
      turns.flatMap((turn) => turn.memories).length, percent(most(requests, "kv_usage"))].map(String);
  }).filter(Boolean).slice(-LATEST).reverse();
  return rows.length ? table("Requests", ["epoch", "prompt", "cached", "output", "seconds", "dreams", "recalled", "KV"], rows) : aside("It has asked nothing yet.");
}

function mindOf(run, life, mind, events) {
  const memories = events.flatMap((event) => (event.turns ?? []).filter((turn) => turn.speaker === mind.voice)
    .flatMap((turn) => turn.memories.map((memory) => ({ ...memory, epoch: event.epoch })))).slice(-LATEST).reverse();
  const part = [...run.cast.voices, run.cast.narrator].find((each) => each.name === mind.voice);
  const list = (items, none) => (items.length ? h("ul", {}, items.map((item) => h("li", {}, item))) : aside(none));
  return [
    aside([`temperature ${part.temperature}`, part.model, part.adapter && `adapter ${part.adapter}`, plural(mind.dreams, "dream"),
      `memory holds about ${count(mind.tokens)} of ${count(mind.budget_tokens)} tokens`, `${plural(mind.archived, "line")} archived`].filter(Boolean).join(" · ")),
    h(".halves", {},
      h("div", {},
        h("h3", {}, "Role"), h("p", {}, part.role),
        h("h3", {}, "Identity: how it sees itself"), mind.identity ? h("p.identity", {}, mind.identity) : aside("It writes one when it first dreams."),
        h("h3", {}, "Ledger: its notes on what it has archived"), list(mind.ledger, "Empty until it dreams."),
        h("h3", {}, "Recalled from the archive"), list(memories.map((memory) => [h("b", {}, `In epoch ${memory.epoch}${fromWhom(life, memory)}: `), memory.text]), "Nothing has come back to it yet.")),
      h(".requests", {}, h("h3", {}, "Its requests, in tokens"), telemetry(events, mind.voice))),
  ];
}

export function mindsPanel(run) {
  const choice = (group, name, place, tone) => h("label.choice", { style: `--tone: ${tone}` },
    h("input", { type: "radio", name: group, value: name, checked: place === 0 }), h("span", {}, name));
  const voices = [...run.cast.voices, run.cast.narrator].map((mind) => mind.name);
  const voiceChoices = voices.map((name, place) => choice("voice", name, place, "inherit"));
  const chooser = h("form.row", { onchange: () => draw() },
    h(".row.lives", { role: "radiogroup", "aria-label": "Life" }, run.names.map((name, place) => choice("life", name, place, lifeColour(run, name)))),
    h(".row", { role: "radiogroup", "aria-label": "Voice" }, voiceChoices));
  const body = h("div");
  let [minds, events] = [{}, []];

  function draw() {
    const { life, voice } = Object.fromEntries(new FormData(chooser));
    voiceChoices.forEach((each, place) => each.style.setProperty("--tone", voiceColour(run, life, voices[place])));
    const mind = minds[life]?.find((each) => each.voice === voice);
    if (mind) fill(body, [life, mind, events[0]?.id, events.at(-1)?.id], () => mindOf(run, life, mind, events.filter((event) => event.life === life && !event.seeded)));
  }

  function update(...latest) {
    [minds, events] = latest;
    draw();
  }

  return { element: panel("Minds", aside("Choose a voice to see what it remembers."), chooser, body), update };
}
