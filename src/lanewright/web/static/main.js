// Which page is shown. The address says it all, so a reload comes back to the same place.

import { answerTo, Refusal } from "./api.js";
import { h } from "./dom.js";
import { lanesPage } from "./lanes.js";
import "./presses.js";
import { psychesPage } from "./psyches.js";
import { runPage } from "./run.js";
import { reportPage, runsPage } from "./runs.js";
import { askForKey } from "./signin.js";

const PAGES = { runs: [runsPage, reportPage], lanes: [lanesPage], psyches: [psychesPage, runPage] };
const main = document.querySelector("main");
let leaving;

async function show(event) {
  leaving?.abort();
  const { signal } = (leaving = new AbortController());
  const [, asked, id] = /^#\/(\w+)(?:\/([0-9a-f-]+))?$/.exec(location.hash) ?? [];
  const name = Object.hasOwn(PAGES, asked) ? asked : "runs";
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#/${name}` ? "page" : null;
  document.title = `${name[0].toUpperCase()}${name.slice(1)} · Observatory`;
  main.replaceChildren(); // or the last page would stay for as long as the server is down
  const access = await answerTo("access", signal);
  if (signal.aborted) return;
  if (!access.admitted) return askForKey(main, show);
  const page = h(".page");
  main.replaceChildren(page);
  if (event) main.focus({ preventScroll: true });
  try {
    await ((id && PAGES[name][1]) || PAGES[name][0])(page, signal, id, access);
  } catch (error) {
    if (signal.aborted) return;
    page.replaceChildren(h("p.problem", { role: "alert" }, error.message));
    if (!(error instanceof Refusal)) throw error;
  }
}

addEventListener("hashchange", show);
show();
