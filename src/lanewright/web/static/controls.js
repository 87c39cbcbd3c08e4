// A run's buttons, and the line that says how far it will go. Each button has one meaning and one place.

import { action, ask } from "./api.js";
import { confirm } from "./confirm.js";
import { fill, h, plural } from "./dom.js";

const MORE_EPOCHS = 10;

export const askToDelete = (run) => confirm({
  title: `Delete ${run.names?.join(" and ") ?? `run ${run.id}`}?`, verb: "Delete", danger: true, busy: "Deleting…",
  body: h("p", {}, `All that was said and remembered in run ${run.id} is deleted for good. Runs that began with it as their past keep their copy.`),
  work: () => ask(`api/psyches/${run.id}/delete`, { body: {} }),
});

async function download(run, format) {
  const { text } = await ask(`api/psyches/${run.id}/export?format=${format}`);
  const href = URL.createObjectURL(new Blob([text], { type: "application/octet-stream" }));
  h("a", { href, download: `life-${run.id}.${format}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

const isFinished = (run) => run.state === "stopped" && run.epochs === run.until_epoch;

function course(run, more) {
  if (isFinished(run)) return [`It has lived its ${plural(run.epochs, "epoch")}. Resume adds `, more, " more."];
  const end = run.until_epoch ? `to the end of epoch ${run.until_epoch}` : "until you stop it";
  return { running: `It goes on ${end}.`, stopping: "It is stopping.", stopped: `Resume goes on ${end}.` }[run.state];
}

export function controls(run, administers) {
  const [problem, plan] = [h("p.problem", { role: "alert" }), h("p.course")];
  const button = (name, label, work, title) => h(name, { type: "button", title, onclick: action(problem, work) }, label);
  const more = h("input", { type: "number", required: true, min: 1, max: 1e9, value: MORE_EPOCHS, "aria-label": "More epochs" });
  const resume = h("button.primary", {}, "Resume");
  const stop = button("button.primary.danger", "Stop", () => ask(`api/psyches/${run.id}/stop`, { body: {} }));
  const remove = button("button", "Delete", async () => (await askToDelete(run)) && location.replace("#/psyches"));
  const onsubmit = action(problem, async () => {
    await ask(`api/psyches/${run.id}/resume`, { body: { epochs: isFinished(run) ? more.valueAsNumber : null } });
    resume.ariaDisabled = true; // before the page hears that it runs
  });
  const element = h("form.controls", { onsubmit }, h(".row", {}, stop, resume), plan,
    h(".row", {}, button("button", "Markdown", () => download(run, "md"), "Download the story, to read"),
      button("button", "JSONL", () => download(run, "jsonl"), "Download the story, as data"), administers && remove),
    problem);

  function update(latest) {
    run = latest;
    // Unlike `disabled`, this lets a button keep the focus.
    stop.ariaDisabled = run.state !== "running";
    resume.ariaDisabled = remove.ariaDisabled = run.state !== "stopped";
    fill(plan, [run.state, run.until_epoch, isFinished(run)], () => course(run, more));
  }

  return { element, update };
}
