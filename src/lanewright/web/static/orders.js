// Cancelling, promoting and rolling back. Each first says what it would do, as the server sees it at that moment.

import { action, ask, Refusal } from "./api.js";
import { confirm } from "./confirm.js";
import { aside, code, field, findings, h } from "./dom.js";

export const lanePath = (lane) => `api/lanes/${encodeURIComponent(lane)}`;

// A button, and beside it the place for why its dialog could not open.
function orderButton(text, key, open) {
  const problem = h("p.problem", { role: "alert" });
  return [h("button.live", { type: "button", "data-key": `${text} ${key}`, onclick: action(problem, open) }, text), problem];
}

// Sends an order and follows it to its end. `refused` hears of a refusal before the dialog shows it.
async function carryOut(path, body, step, refused = () => {}) {
  const { order } = await ask(path, { body });
  for (;;) {
    const found = await ask(`api/orders/${order}`);
    if (found.outcome) return found;
    if (found.refusal) {
      refused(found.refusal);
      throw new Refusal(400, found.refusal.message);
    }
    if (found.step) step(found.step);
  }
}

async function tell(result, done) {
  if (!result) return;
  const title = { done, unchanged: "Nothing was changed" }[result.outcome] ?? "The change failed";
  await confirm({ title, body: h("pre.log", {}, result.lines.join("\n")) });
  location.hash = "#/lanes";
}

const howItGoes = (plan) => aside(plan.served
  ? ["The new engine is proven before it gets a request. If both engines do not fit at once, requests wait while it boots. ", code(plan.file), " is rewritten."]
  : [code("lanewright serve"), " is not running this lane, so only its history and ", code(plan.file), " change."]);
const reasonInput = () => h("input", { maxlength: 1000, autocomplete: "off" });

async function promote(run) {
  const plan = await ask(`api/runs/${run.id}/promotion`);
  const title = `Promote to ${plan.lane}: ${plan.change}?`;
  if (plan.refusal && !plan.refusal.overridable) return confirm({ title, body: h("p.warning", {}, plan.refusal.message) });
  const reason = reasonInput();
  const override = field("Reason to go ahead anyway, for the history", reason);
  const offerOverride = (refusal) => (override.hidden = !(reason.required ||= Boolean(refusal?.overridable)));
  offerOverride(plan.refusal);
  await tell(await confirm({
    title, verb: plan.refusal ? "Promote anyway" : "Promote", danger: Boolean(plan.refusal), busy: "Promoting…",
    body: [h("p.answer", {}, plan.answer), findings(plan.parts), plan.cautions.map((each) => h("p.warning", {}, each)), howItGoes(plan), override],
    work: (step) => carryOut(`api/runs/${run.id}/promote`, { seen: plan.seen, reason: reason.value.trim() || null }, step, offerOverride),
  }), "Promoted");
}

async function rollBack(lane) {
  const plan = await ask(`${lanePath(lane)}/way-back`);
  const reason = reasonInput();
  await tell(await confirm({
    title: `Roll ${lane} back from revision ${plan.seen} to ${plan.to}?`, verb: "Roll back", danger: true, busy: "Rolling back…",
    body: [h("p.answer", {}, plan.change), plan.gives_up && h("p", {}, `This undoes a change whose run found: ${plan.gives_up}`),
      howItGoes(plan), field("Reason, for the history (optional)", reason)],
    work: (step) => carryOut(`${lanePath(lane)}/rollback`, { seen: plan.seen, to: plan.to, reason: reason.value.trim() || null }, step),
  }), "Rolled back");
}

const cancel = (run) => confirm({
  title: `Cancel run ${run.id}?`, verb: "Cancel the run", danger: true,
  body: [h("p", {}, "It ends as after Ctrl-C: its engines stop, and production starts again if the run stopped it. What it has measured is kept, but it gets no verdict."),
    run.part_of && h("p.warning", {}, `This also ends the ${run.part_of} that it belongs to.`)],
  work: () => ask(`api/runs/${run.id}/cancel`, { body: {} }),
});

export const promoteButton = (run) => orderButton("Promote…", run.id, () => promote(run));
export const rollbackButton = (lane) => orderButton("Roll back…", lane, () => rollBack(lane));
export const cancelButton = (run) => orderButton("Cancel…", run.id, () => cancel(run));
