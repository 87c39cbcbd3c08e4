// Making something happen to a psyche: the form, what became of the last press, and the events that wait.

import { action, ask, say } from "./api.js";
import { aside, fill, h, panel, pill, select } from "./dom.js";

export function injector(run) {
  const [problem, outcome, list] = [h("p.problem", { role: "alert" }), h("p.outcome", { role: "status", tabindex: -1 }), h("div")];

  function post(path, body) {
    outcome.textContent = "";
    return ask(`api/psyches/${run.id}/${path}`, { body });
  }

  async function inject(event) {
    const { queued } = await post("inject", { ...event, life: form.elements.life?.value || null });
    say(outcome, queued.length ? `Sent: ${queued[0].text}` : "That event is already on its way, so it was not sent again.");
  }

  async function withdraw({ id, text }) {
    await post("withdraw", { id });
    say(outcome, `Withdrawn: ${text}`);
    outcome.focus({ preventScroll: true }); // its button goes
  }

  const text = h("input", { name: "text", required: true, maxlength: 500, placeholder: "Something happens…", "aria-label": "An event, in your own words", autocomplete: "off" });
  const whom = run.names.length > 1 && select("life", [["", "to both"], ...run.names.map((name) => [name, `to ${name}`])]);
  if (whom) whom.ariaLabel = "To whom";
  const presets = Object.entries(run.cast.presets).map(([preset, title]) =>
    h("button.chip", { type: "button", title, onclick: action(problem, () => inject({ preset })) }, preset));
  const onsubmit = action(problem, async () => {
    await inject({ text: text.value });
    text.value = "";
  });
  const form = h("form.row.inject", { onsubmit }, text, whom, h("button", {}, "Inject"), h(".row", { role: "group", "aria-label": "Preset events" }, presets));

  const update = ({ waiting }) => fill(list, waiting, () => waiting.map((each) =>
    h("p.waiting", {}, h("span", {}, pill("stimulus", `waiting for ${each.life}`), ` ${each.text}`),
      h("button.chip", { type: "button", "data-key": `withdraw ${each.id}`, onclick: action(problem, () => withdraw(each)) }, "Withdraw"))));

  const about = aside("Write an event, or pick one. It opens the next epoch, and can be withdrawn until then.");
  return { element: panel("Make something happen", about, form, problem, outcome, list), update };
}
