// Signing in with the Observatory's key, and out again.

import { action, ask, heldKey, keepKey, Refusal } from "./api.js";
import { aside, code, field, h, panel } from "./dom.js";

const KEY_LETTERS = /^[!-~]+$/; // a header can hold no others
const INVISIBLE = /[\u200b-\u200f\u2060]/g; // a paste may bring them along, as it may spaces

function signOut() {
  keepKey(null);
  location.reload(); // so that nothing that the key opened stays in the tab
}

const leave = h("button.last", { type: "button", hidden: !heldKey(), onclick: signOut }, "Sign out");
document.querySelector("header.top").append(leave);

function hold(key) {
  keepKey(key);
  leave.hidden = !key;
}

// Fills `main` with a form that asks for the key, and calls `admitted` once it has the right one.
export function askForKey(main, admitted) {
  hold(null);
  const problem = h("p.problem", { role: "alert" });
  const input = h("input", { type: "password", required: true, autocomplete: "off" });
  const onsubmit = action(problem, async () => {
    const key = input.value.replace(INVISIBLE, "").trim();
    if (!(KEY_LETTERS.test(key) && (await ask("access", { key })).admitted)) {
      input.select();
      throw new Refusal(401, "That is not the Observatory's key. An inference key does not open it.");
    }
    hold(key);
    admitted();
  });
  const form = h("form.row", { onsubmit }, field("Observatory key", input), h("button.primary", {}, "Open"));
  const how = h("p", {}, "To print it, run ", code("lanewright observatory --show-key"), " where Lanewright runs.");
  main.replaceChildren(panel("This Observatory needs its key", how, form, problem, aside("It is kept in this tab only, until you sign out.")));
  input.focus();
}
