// One run: its state and controls, around the dialogue, the charts and the minds.

import { action, ask, follow } from "./api.js";
import { dialogue, lifeColour } from "./dialogue.js";
import { count, fill, h, percent, pill, select } from "./dom.js";
import { drift, gauges } from "./gauges.js";
import { mindsPanel, searchPanel } from "./minds.js";

const KEPT_EVENTS = 600; // so that a page left open for days stays small
const MINDS_SECONDS = 2; // reading them opens every journal

function injector(run, problem) {
  const send = (body) => ask(`api/psyches/${run.id}/inject`, { body: { ...body, life: form.elements.life?.value || null } });
  const text = h("input", { name: "text", required: true, maxlength: 500, placeholder: "Something happens…", "aria-label": "An event, in your own words", autocomplete: "off" });
  const whom = run.names.length > 1 && select("life", [["", "to both"], ...run.names.map((name) => [name, `to ${name}`])]);
  if (whom) whom.ariaLabel = "To whom";
  const onsubmit = action(problem, async () => {
    await send({ text: text.value });
    text.value = "";
  });
  const presets = Object.entries(run.cast.presets).map(([preset, title]) =>
    h("button.chip", { type: "button", title, onclick: action(problem, () => send({ preset })) }, preset));
  const form = h("form.row.inject", { onsubmit }, text, whom, h("button", {}, "Inject"), h(".row", { role: "group", "aria-label": "Preset events" }, presets));
  return form;
}

function exporter(run, problem, format, label) {
  const onclick = action(problem, async () => {
    const { text } = await ask(`api/psyches/${run.id}/export?format=${format}`);
    const href = URL.createObjectURL(new Blob([text], { type: "application/octet-stream" }));
    h("a", { href, download: `life-${run.id}.${format}` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  });
  return h("button", { type: "button", onclick }, label);
}

function tiles(run) {
  const refused = Object.values(run.refused_drafts).reduce((total, each) => total + each, 0);
  return [
    ["epochs", count(run.epochs) + (run.until_epoch ? ` of ${count(run.until_epoch)}` : "")],
    ["warm share", run.requests ? percent(run.warm_share) : "–"],
    run.names.length > 1 && ["crossings", count(run.crossings)],
    ["dreams", count(run.dreams)], ["reminiscences", count(run.reminiscences)],
    ["drafts refused", count(refused)], ["fallbacks", count(run.situations.fallback ?? 0)],
  ].filter(Boolean).map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value)));
}

function build(page, first, signal) {
  let [run, events, live, minds] = [first, [], {}, {}];
  const problem = h("p.problem", { role: "alert" });
  const [state, numbers, notes, charts, drifting] = [h("span", { id: "state", role: "status" }), h("dl.tiles"), h("div"), h(".page"), h("div")];
  const place = h("span.aside");
  const toggle = h("button.primary", { type: "button", onclick: action(problem, () =>
    ask(`api/psyches/${run.id}/${run.state === "stopped" ? "resume" : "stop"}`, { body: {} })) });
  const talk = dialogue(action(problem, async () => {
    events = [...(await ask(`api/psyches/${run.id}/earlier?before=${events[0].id}`)).events, ...events];
    draw();
  }));
  const inside = mindsPanel(run);
  const title = run.names.map((name, number) => [number > 0 && " and ", h("span", { style: `color: ${lifeColour(run, name)}` }, name)]);
  document.title = `${run.names.join(" and ")} · Observatory`;
  page.append(
    h("header.row", {}, h("h1", {}, title), state, place,
      h(".row.last", {}, exporter(run, problem, "md", "Markdown"), exporter(run, problem, "jsonl", "JSONL"), toggle)),
    numbers, notes, problem,
    h(".stage", {}, h(".page", {}, talk.element, injector(run, problem)), h(".page", {}, charts, drifting)),
    inside.element, searchPanel(run));

  function draw() {
    fill(state, run.state, pill);
    fill(place, run.lane ?? run.url ?? "a small local lane", (where) => `on ${where} · run ${run.id}`);
    toggle.textContent = { running: "Stop", stopping: "Stopping…", stopped: "Resume" }[run.state];
    toggle.dataset.state = run.state;
    fill(numbers, run, tiles);
    fill(notes, [run.cause, run.warnings, run.waiting], () => [
      run.cause && h("p.problem", {}, `Stopped at the last checkpoint: ${run.cause}`),
      run.warnings.map((warning) => h("p.warning", {}, warning)),
      run.waiting.map((each) => h("p.waiting", {}, pill("stimulus", `waiting for ${each.life}`), ` ${each.text}`))]);
    if (talk.update(run, events, live)) events = events.slice(-KEPT_EVENTS);
    fill(charts, [events[0]?.id, events.at(-1)?.id, run.kv_usage_source], () => gauges(run, events));
    fill(drifting, minds, () => drift(run, minds));
    inside.update(minds, events);
  }

  let [known, asking] = [null, false];
  async function readMinds() {
    const last = events.at(-1)?.id ?? 0;
    if (asking || last === known) return;
    asking = true;
    const found = await ask(`api/psyches/${run.id}/minds`, { signal }).catch(() => null); // asked again at the next tick
    asking = false;
    if (found) [minds, known] = [found, last];
    draw();
  }
  const timer = setInterval(readMinds, 1000 * MINDS_SECONDS);
  signal.addEventListener("abort", () => clearInterval(timer));

  return (found) => {
    [run, live, events] = [found.run, found.live, events.concat(found.events)];
    draw();
    if (known === null) readMinds();
  };
}

export function runPage(page, signal, id) {
  let [take, after, seen] = [null, null, ""];
  return follow(() => `api/psyches/${id}?${after === null ? "" : `after=${after}&seen=${seen}`}`, 0.03, signal, (found) => {
    [after, seen] = [found.events.at(-1)?.id ?? after ?? 0, found.seen];
    (take ??= build(page, found.run, signal))(found);
  });
}
