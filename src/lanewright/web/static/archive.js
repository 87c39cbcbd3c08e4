// The archive: reading it page by page, or searching it.

import { action, ask, say } from "./api.js";
import { voiceColour } from "./dialogue.js";
import { aside, count, field, fill, h, panel, select } from "./dom.js";

const entry = (run, { life, epoch, speaker, text }) => h("li", {},
  h("span.aside", {}, epoch > 0 ? `epoch ${epoch}` : "its past"), " ",
  h("span", {}, h("b", { style: `color: ${voiceColour(run, life, speaker)}` }, `${life}, ${speaker || "ledger"}: `), text));

export function archivePanel(run) {
  const [problem, summary, results] = [h("p.problem", { role: "alert" }), h("p.aside", { role: "status" }), h("ul.hits")];
  let [asked, skip, page, archived, latest] = [{}, 0, 0, null, 0];

  function described({ entries, total }) {
    if (!archived) return "Nothing is archived until a voice first dreams.";
    if (!total) return "Nothing found. What a voice still has in its memory is not archived yet.";
    return asked.q ? "The best matches, best first." : `${count(skip + 1)} to ${count(skip + entries.length)} of ${count(total)}, oldest first.`;
  }

  async function read() {
    const number = ++latest;
    const found = await ask(`api/psyches/${run.id}/archive?${new URLSearchParams({ ...asked, skip })}`);
    if (number !== latest) return;
    page = found.page;
    summary.textContent = described(found);
    fill(results, found.entries, (entries) => entries.map((each) => entry(run, each)));
    pager.hidden = found.total <= page;
    [earlier.ariaDisabled, later.ariaDisabled] = [skip === 0, skip + page >= found.total];
  }

  // Each change is read afresh, even while the last is on its way.
  const search = (event) => action(problem, async () => {
    [asked, skip] = [{ ...Object.fromEntries(new FormData(form)), q: form.elements.q.value.trim() }, 0];
    await read();
    if (event.type === "submit") say(summary, summary.textContent);
  })(event);
  const turner = (label, pages) => h("button.chip", { type: "button", onclick: action(problem, () => {
    skip += pages * page;
    return read();
  }) }, label);
  const [earlier, later] = [turner("Earlier", -1), turner("Later", 1)];
  const pager = h(".row.last", { hidden: true }, earlier, later);

  const minds = [...run.cast.voices, run.cast.narrator].map(({ name }) => [name, name]);
  const choice = (label, name, options) => field(label, Object.assign(select(name, options), { onchange: search }));
  const form = h("form.row", { onsubmit: search, role: "search" },
    field("Look for", h("input", { name: "q", type: "search", maxlength: 500, placeholder: "everything" })),
    run.names.length > 1 && choice("As", "life", run.names.map((name) => [name, name])),
    choice("In the archive of", "voice", [["", "every voice"], ...minds]), choice("Said by", "speaker", [["", "anyone"], ...minds]),
    h("button", {}, "Search"));

  function update(minds) {
    const now = Object.values(minds).flat().reduce((total, mind) => total + mind.archived, 0);
    if (!Object.keys(minds).length || now === archived) return;
    archived = now;
    read().catch(() => (archived = null)); // asked again at the next update
  }

  const reach = run.names.length > 1 && (run.shared_archives ? " Each of the pair can find the other's past." : " Each of the pair can find only its own past.");
  const about = aside("The lines that dreams have moved out of memory. A voice recalls one when the story touches on it.", reach);
  return { element: panel("Archive", about, form, problem, h(".row", {}, summary, pager), results), update };
}
