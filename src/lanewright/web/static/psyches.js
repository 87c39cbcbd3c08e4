// Psyches: beginning one, and those that have lived.

import { action, ask, follow } from "./api.js";
import { aside, count, field, fill, h, moment, panel, percent, pill, select, table } from "./dom.js";

const check = (name, label) => h("label.check", {}, h("input", { type: "checkbox", name }), label);

function beginning({ lanes, names, opening, runs }) {
  const problem = h("p.problem", { role: "alert" });
  const named = (name, value) => h("input", { name, value, required: true, maxlength: 32 });
  const ofPair = [field("Second name", named("second", names[1])), check("shared", "Share their archives")];
  const pasts = runs.filter((run) => run.epochs).map((run) => [run.id, `${run.names.join(" and ")}, ${moment(run.started)}`]);
  const onsubmit = action(problem, async () => {
    const { first, second, pair, shared, epochs, lane, past, opening } = form.elements;
    const body = {
      pair: pair.checked, names: pair.checked ? [first.value, second.value] : [first.value], opening: opening.value,
      share_archives: pair.checked && shared.checked, epochs: Number(epochs.value) || null, lane: lane.value, past: past.value,
    };
    location.hash = `#/psyches/${(await ask("api/psyches", { body })).id}`;
  });
  const onchange = () => ofPair.forEach((control) => (control.hidden = !form.elements.pair.checked));
  const form = h("form.begin", { onsubmit, onchange },
    h(".row", {}, field("Name", named("first", names[0])), check("pair", "A pair, who hear each other"), ofPair),
    field("Opening", h("textarea", { name: "opening", rows: 2, maxlength: 500 }, opening)),
    h(".row", {},
      field("Lane", select("lane", lanes.map((lane) => [lane, lane]))),
      field("Epochs", h("input", { name: "epochs", type: "number", min: 1, value: 8, placeholder: "until stopped" })),
      field("Past", select("past", [["", "none"], ...pasts])),
      h("button.primary", {}, "Start")));
  onchange();
  return panel("Begin a life", form, problem,
    aside("The small local lane is a 135M model on the CPU. It shows the mechanism; good prose needs a larger model."));
}

function listing(runs) {
  const rows = runs.map((run) => (run.state === "unreadable" ? [run.id, pill("error", run.state), "", "", "", run.cause] : [
    h("a", { href: `#/psyches/${run.id}`, "data-key": run.id }, run.names.join(" and ")), pill(run.state),
    count(run.epochs), percent(run.warm_share), count(run.dreams), moment(run.started)]));
  return rows.length ? table("Runs", ["who", "state", "epochs", "warm share", "dreams", "began"], rows) : aside("None has lived yet.");
}

export function psychesPage(page, signal) {
  const list = h("div");
  return follow(() => "api/psyches", 2, signal, (found) => {
    if (!page.children.length) page.append(h("h1", {}, "Psyches"), beginning(found), panel("Runs", list));
    fill(list, found.runs, listing);
  });
}
