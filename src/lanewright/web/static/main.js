// Which page is shown. The address says it all, so a reload comes back to the same place.

import { action, ask, follow, keepKey, Refusal } from "./api.js";
import { canariesPage, reportPage } from "./canaries.js";
import { aside, field, h, panel } from "./dom.js";
import { lanesPage } from "./lanes.js";
import { psychesPage } from "./psyches.js";
import { runPage } from "./run.js";

const PAGES = { lanes: [lanesPage], canaries: [canariesPage, reportPage], psyches: [psychesPage, runPage] };
const main = document.querySelector("main");
let leaving;

function keyPage() {
  const problem = h("p.problem", { role: "alert" });
  const input = h("input", { type: "password", required: true, pattern: "[!-~]+", autocomplete: "off" });
  const onsubmit = action(problem, async () => {
    keepKey(input.value);
    if (!(await ask("access")).admitted) throw new Refusal(401, "That is not the Observatory's key. An inference key does not open it.");
    show();
  });
  const form = h("form.row", { onsubmit }, field("Observatory key", input), h("button.primary", {}, "Open"));
  const how = h("p", {}, "To print it, run ", h("code", {}, "lanewright observatory --show-key"), " where Lanewright runs.");
  main.replaceChildren(panel("This Observatory needs its key", how, form, problem, aside("It is kept in this tab only.")));
  input.focus();
}

async function admitted(signal) {
  const answered = new AbortController();
  let answer = false;
  await follow(() => "access", 0, AbortSignal.any([signal, answered.signal]), (found) => {
    answer = found.admitted;
    answered.abort();
  });
  return answer;
}

async function show(event) {
  leaving?.abort();
  const { signal } = (leaving = new AbortController());
  const [, asked, id] = /^#\/(\w+)(?:\/([0-9a-f-]+))?$/.exec(location.hash) ?? [];
  const name = Object.hasOwn(PAGES, asked) ? asked : "lanes";
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#/${name}` ? "page" : null;
  document.title = `${name[0].toUpperCase()}${name.slice(1)} · Observatory`;
  main.replaceChildren(); // or the last page would stay for as long as the server is down
  const welcome = await admitted(signal);
  if (signal.aborted) return;
  if (!welcome) return keyPage();
  const page = h(".page");
  main.replaceChildren(page);
  if (event) main.focus({ preventScroll: true });
  try {
    await ((id && PAGES[name][1]) || PAGES[name][0])(page, signal, id);
  } catch (error) {
    if (signal.aborted) return;
    page.replaceChildren(h("p.problem", { role: "alert" }, error.message));
    if (!(error instanceof Refusal)) throw error;
  }
}

addEventListener("hashchange", show);
show();
