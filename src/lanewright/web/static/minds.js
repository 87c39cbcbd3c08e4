// Inside one voice: identity, ledger, reminiscences and telemetry; and searching the archives.

import { action, ask } from "./api.js";
import { voiceColour } from "./dialogue.js";
import { aside, count, field, fill, h, panel, percent, plural, select, table } from "./dom.js";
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
  return rows.length ? table("Telemetry", ["epoch", "prompt", "cached", "output", "seconds", "dreams", "memories", "KV"], rows) : aside("It has asked nothing yet.");
}

function mindOf(run, mind, events) {
  const memories = events.flatMap((event) => (event.turns ?? []).filter((turn) => turn.speaker === mind.voice)
    .flatMap((turn) => turn.memories.map((memory) => ({ ...memory, epoch: event.epoch })))).slice(-LATEST).reverse();
  const part = [...run.cast.voices, run.cast.narrator].find((each) => each.name === mind.voice);
  const list = (items, none) => (items.length ? h("ul", {}, items.map((item) => h("li", {}, item))) : aside(none));
  return [
    aside([`temperature ${part.temperature}`, part.model, part.adapter && `adapter ${part.adapter}`, plural(mind.dreams, "dream"),
      `about ${count(mind.tokens)} of ${count(mind.budget_tokens)} tokens`, `${count(mind.archived)} archived`].filter(Boolean).join(" · ")),
    h(".halves", {},
      h("div", {},
        h("h3", {}, "Role"), h("p", {}, part.role),
        h("h3", {}, "Identity"), mind.identity ? h("p.identity", {}, mind.identity) : aside("It writes one when it first dreams."),
        h("h3", {}, "Ledger"), list(mind.ledger, "Empty until it dreams."),
        h("h3", {}, "Reminiscences"), list(memories.map((memory) => [h("b", {}, `Epoch ${memory.epoch}, from ${memory.owner}: `), memory.text]), "Nothing has come back to it yet.")),
      h("div", {}, h("h3", {}, "Telemetry"), telemetry(events, mind.voice))),
  ];
}

export function mindsPanel(run) {
  const choice = (group, name, place, tone) => h("label.choice", { style: `--tone: ${tone}` },
    h("input", { type: "radio", name: group, value: name, checked: place === 0 }), h("span", {}, name));
  const voices = [...run.cast.voices, run.cast.narrator].map((mind) => mind.name);
  const chooser = h("form.row", { onchange: () => draw() },
    h(".row.lives", { role: "radiogroup", "aria-label": "Life" }, run.names.map((name, place) => choice("life", name, place, `var(--life-${place})`))),
    h(".row", { role: "radiogroup", "aria-label": "Voice" }, voices.map((name, place) => choice("voice", name, place, voiceColour(run, name)))));
  const body = h("div");
  let [minds, events] = [{}, []];

  function draw() {
    const { life, voice } = Object.fromEntries(new FormData(chooser));
    const mind = minds[life]?.find((each) => each.voice === voice);
    if (mind) fill(body, [life, mind, events[0]?.id, events.at(-1)?.id], () => mindOf(run, mind, events.filter((event) => event.life === life && !event.seeded)));
  }

  function update(...latest) {
    [minds, events] = latest;
    draw();
  }

  return { element: panel("Minds", chooser, body), update };
}

export function searchPanel(run) {
  const [problem, results] = [h("p.problem", { role: "alert" }), h(".hits", { role: "status" })];
  const onsubmit = action(problem, async () => {
    const { hits } = await ask(`api/psyches/${run.id}/search?${new URLSearchParams(new FormData(form))}`);
    results.replaceChildren(hits.length
      ? h("ul", {}, hits.map((hit) => h("li", {}, h("b", {}, `${hit.life}, ${hit.speaker || "ledger"}: `), hit.text)))
      : aside("Nothing found. Only what a dream has dropped is in the archives."));
  });
  const form = h("form.row", { onsubmit, role: "search" },
    field("Look for", h("input", { name: "q", type: "search", required: true, maxlength: 500 })),
    run.names.length > 1 && field("As", select("life", run.names.map((name) => [name, name]))), h("button", {}, "Search"));
  const reach = run.names.length > 1 && aside(run.shared_archives ? "Each can find the other's past." : "Each can find only its own past.");
  return panel("Archive", form, reach, problem, results);
}
