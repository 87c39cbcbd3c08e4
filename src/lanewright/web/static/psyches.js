// Psyches: beginning one, and those that have lived.

import { action, answerTo, ask, follow, say } from "./api.js";
import { askToDelete } from "./controls.js";
import { aside, count, field, fill, h, intro, moment, panel, percent, pill, select, table, time } from "./dom.js";

const check = (name, label) => h("label.check", {}, h("input", { type: "checkbox", name }), label);

function explained(label, control, hint) {
  control.setAttribute("aria-describedby", `about-${control.name}`);
  return h("div", {}, field(label, control), h("p.aside", { id: `about-${control.name}` }, hint));
}

// The browser selects the first option that is not disabled.
function laneChoice(lanes) {
  const options = lanes.map(({ name, problem }) => h("option", { value: name, disabled: Boolean(problem) }, name));
  const unusable = lanes.filter((lane) => lane.problem).map(({ name, problem }) => h("p.warning", {}, h("b", {}, `${name} cannot be used. `), problem));
  return [explained("Lane", h("select", { name: "lane", required: true }, options),
    "The model server that writes the words. The small local one is a 135M model on the CPU, downloaded on first use. Good prose needs a larger one."), unusable];
}

function beginning({ lanes, names, opening, memory_can_be_short }, runs, signal) {
  const [problem, starting] = [h("p.problem", { role: "alert" }), h("p.step", { role: "status", hidden: true })];
  const named = (name, value) => h("input", { name, value, required: true, maxlength: 32 });
  const ofPair = h("fieldset.row", {}, field("Second name", named("second", names[1])), check("shared", "Each can recall the other's past"));
  const pasts = runs.filter((run) => run.epochs).map((run) => [run.id, `${run.names.join(" and ")}, ${moment(run.started)}`]);
  const [lane, unusable] = laneChoice(lanes);

  const onsubmit = action(problem, async () => {
    const given = Object.fromEntries(new FormData(form)); // without the fields that are disabled
    const body = {
      pair: "pair" in given, names: "pair" in given ? [given.first, given.second] : [given.first], share_archives: "shared" in given,
      opening: given.opening, epochs: Number(given.epochs) || null, short_memory: given.memory === "short", lane: given.lane, past: given.past,
    };
    starting.hidden = false;
    say(starting, "Checking the lane and setting up the run…");
    const { id } = await ask("api/psyches", { body }).finally(() => (starting.hidden = true));
    if (!signal.aborted) location.hash = `#/psyches/${id}`;
  });

  function onchange() {
    ofPair.hidden = ofPair.disabled = !form.elements.pair.checked; // or a field out of sight could block Start
    form.elements.opening.placeholder = form.elements.past?.value ? "The story goes on from where that run ended." : opening;
  }

  const form = h("form.begin", { onsubmit, onchange },
    h(".row", {}, field("Name", named("first", names[0])), check("pair", "A pair, who hear each other"), ofPair),
    explained("Opening", h("textarea", { name: "opening", rows: 3, maxlength: 500 }), "The first thing that happens. Write your own, or leave it as it is."),
    h(".choices", {}, lane,
      explained("Epochs", h("input", { name: "epochs", type: "number", min: 1, max: 1e9, value: 10, placeholder: "no limit" }),
        "How many rounds it lives. In each, every voice speaks once."),
      memory_can_be_short && explained("Memory", select("memory", [["short", "short"], ["long", "long"]]),
        "A short one fills within a few epochs, so you soon see a dream. A long one holds about three times as much."),
      pasts.length > 0 && explained("Past", select("past", [["", "none"], ...pasts]), "An earlier run, whose memories it begins with.")),
    unusable, h(".row", {}, h("button.primary", {}, "Start"), starting), problem);
  onchange();
  return form;
}

function listing(runs, administers) {
  const deleter = (run) => administers && !["running", "stopping"].includes(run.state) &&
    h("button.chip", { type: "button", "data-key": `delete ${run.id}`, onclick: () => askToDelete(run) }, "Delete");
  const rows = runs.map((run) => (run.state === "unreadable" ? [run.id, [pill("error", run.state), aside(run.cause)], "", "", "", "", deleter(run)] : [
    h("a", { href: `#/psyches/${run.id}`, "data-key": run.id }, run.names.join(" and ")), [pill(run.state), run.cause && aside(run.cause)],
    count(run.epochs), count(run.dreams), run.epochs ? percent(run.warm_share) : "", time(run.started), deleter(run)]));
  return rows.length ? table("Runs", ["who", "state", "epochs", "dreams", "cache hits", "began", ""], rows) : aside("None yet. Press Start to begin one.");
}

export async function psychesPage(page, signal, _, { administers }) {
  const [list, checking] = [h("div"), h("p.step", {}, "Checking which lanes can be used…")];
  page.append(
    intro("Psyches", "A psyche is a character, played by a model as several inner voices. Each voice keeps a memory, and when that is full it dreams: ",
      "it sums up what has happened, and moves the old lines to an archive. Press Start to watch one, and to see how well a server caches its growing prompts."),
    panel("Start a psyche", checking), panel("Runs", list));
  const draw = (found) => fill(list, found.runs, (runs) => listing(runs, administers));
  const offered = async () => {
    const [offer, listed] = await Promise.all(["api/psyches/offer", "api/psyches"].map((path) => answerTo(path, signal)));
    if (offer && listed) checking.replaceWith(beginning(offer, listed.runs, signal));
  };
  await Promise.all([offered(), follow(() => "api/psyches", 2, signal, draw)]);
}
