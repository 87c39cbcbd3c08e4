// One run: its state and controls, around the dialogue, the charts and the minds.

import { ask, follow } from "./api.js";
import { archivePanel } from "./archive.js";
import { controls } from "./controls.js";
import { dialogue, lifeColour } from "./dialogue.js";
import { count, fill, h, intro, percent, pill } from "./dom.js";
import { drift, gauges } from "./gauges.js";
import { injector } from "./inject.js";
import { mindsPanel } from "./minds.js";

const KEPT_EVENTS = 600; // so that a page left open for days stays small
const MINDS_SECONDS = 2; // reading them opens every journal

function tiles(run) {
  return [
    ["epochs", count(run.epochs) + (run.until_epoch ? ` of ${count(run.until_epoch)}` : "")],
    ["dreams", count(run.dreams)], ["memories recalled", count(run.reminiscences)],
    run.names.length > 1 && ["lines heard", count(run.crossings)],
    ["cache hits", run.requests ? percent(run.warm_share) : "–"],
  ].filter(Boolean).map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value)));
}

function heading(run, state) {
  const names = run.names.map((name, number) => [number > 0 && " and ", h("span", { style: `color: ${lifeColour(run, name)}` }, name)]);
  return intro([names, " ", state], "In each round, or epoch, a Narrator says what happens and every inner voice answers. ",
    `Only ${run.cast.speaker} speaks aloud${run.names.length > 1 ? ", and the other of the pair hears it" : ""}. `,
    "A voice whose memory is full dreams: it sums up its past, and archives the old lines.");
}

function build(page, first, signal, administers) {
  let [run, events, live, minds] = [first, [], {}, {}];
  const [state, numbers, notes, charts, drifting] = [h("span", { id: "state", role: "status" }), h("dl.tiles"), h("div"), h(".page"), h("div")];
  const place = h("p.aside");
  const talk = dialogue(async () => {
    events = [...(await ask(`api/psyches/${run.id}/earlier?before=${events[0].id}`)).events, ...events];
    draw();
  });
  const [buttons, happenings, inside, archive] = [controls(run, administers), injector(run), mindsPanel(run), archivePanel(run)];
  document.title = `${run.names.join(" and ")} · Observatory`;
  page.append(heading(run, state), buttons.element, notes,
    h(".stage", {}, h(".page", {}, talk.element, happenings.element), h(".page", {}, h(".panel", {}, numbers, place), charts)),
    inside.element, drifting, archive.element);

  function draw() {
    fill(state, run.state, pill);
    fill(place, run.lane ?? run.url ?? "a small local lane", (where) => `On ${where} · run ${run.id}`);
    fill(numbers, run, tiles);
    fill(notes, [run.cause, run.warnings], () => [
      run.cause && h("p.problem", {}, h("b", {}, "It stopped early. "), run.cause), run.warnings.map((warning) => h("p.warning", {}, warning))]);
    buttons.update(run);
    happenings.update(run);
    if (talk.update(run, events, live)) events = events.slice(-KEPT_EVENTS);
    fill(charts, [events[0]?.id, events.at(-1)?.id, run.kv_usage_source], () => gauges(run, events));
    fill(drifting, minds, () => drift(run, minds));
    inside.update(minds, events);
    archive.update(minds);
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

export function runPage(page, signal, id, { administers }) {
  let [take, after, seen] = [null, null, ""];
  return follow(() => `api/psyches/${id}?${after === null ? "" : `after=${after}&seen=${seen}`}`, 0.03, signal, (found) => {
    [after, seen] = [found.events.at(-1)?.id ?? after ?? 0, found.seen];
    (take ??= build(page, found.run, signal, administers))(found);
  });
}
