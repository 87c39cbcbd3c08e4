// Asking before something that is hard to undo.

import { action } from "./api.js";
import { h } from "./dom.js";

// Shows `body`, and calls `work` if the button `verb` is pressed, with a function that shows its step.
// A refusal is shown in the dialog, which stays open.
// Resolves to what `work` returned, or to undefined if the person backed out. With no `work`, it only informs.
export function confirm({ title, body, verb, danger = false, busy = "Working…", work }) {
  if (document.querySelector("dialog")) return Promise.resolve();
  const [problem, doing] = [h("p.problem", { role: "alert" }), h("p.step", { role: "status", hidden: true }, busy)];
  const close = () => dialog.close();
  // It has the focus, so that a held or repeated Enter cannot confirm.
  const back = h("button", { type: "button", autofocus: true, onclick: close }, work ? "Go back" : "Close");
  let result;
  const onsubmit = action(problem, async () => {
    [doing.hidden, back.disabled] = [false, true];
    try {
      result = (await work((step) => (doing.textContent = step))) ?? true;
      close();
    } finally {
      [doing.hidden, back.disabled] = [true, false];
    }
  });
  const dialog = h("dialog", { "aria-label": title, oncancel: (event) => back.disabled && event.preventDefault() },
    h("form.page", { onsubmit }, h("h2.name", {}, title), body, problem, doing,
      h(".row.buttons", {}, back, work && h(danger ? "button.primary.danger" : "button.primary", {}, verb))));
  addEventListener("hashchange", close);
  document.body.append(dialog);
  dialog.showModal();
  dialog.scrollTop = 0; // the focus has scrolled a long one past its title
  return new Promise((resolve) => dialog.addEventListener("close", () => {
    removeEventListener("hashchange", close);
    dialog.remove();
    resolve(result);
  }));
}
