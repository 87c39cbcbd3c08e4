// Canaries and every other kind of run: those that are running, the history of each lane's checks, and reports.

import { ask, follow } from "./api.js";
import { chart } from "./charts.js";
import { aside, code, fill, h, panel, pill, table, time } from "./dom.js";

const COLOURS = { pass: "var(--good)", fail: "var(--bad)", inconclusive: "var(--open)" };
const kind = (run) => run.kind ?? "canary"; // the first release stored no other
const link = (run, text, key) => h("a", { href: `#/canaries/${run.id}`, "data-key": `${key} ${run.id}` }, text);

function running(run) {
  return h("section.panel.running", {},
    h("header.row", {}, h("h2.name", {}, [run.lane, run.change].filter(Boolean).join(": ")), pill(kind(run)), pill("running")),
    h("p.step", {}, run.step ?? "starting"),
    h("p.row", {}, run.proofs.map((proof) => pill(proof.status, `${proof.knob} ${proof.status}`))),
    run.checks.length > 0 && table(`Checks of ${run.id}`, ["check", "verdict", "so far"],
      run.checks.map((check) => [check.name, pill(check.verdict), check.summary])));
}

// Each loss as a multiple of its own margin, so that runs with different gates can be compared.
function trends(lane, runs) {
  const points = Map.groupBy(
    runs.toReversed().flatMap((run, place) => run.checks.filter((check) => check.estimate != null && check.margin).map((check) => ({
      name: check.name, x: place + 1, y: check.estimate / check.margin, colour: COLOURS[check.verdict],
      low: (check.low ?? -Infinity) / check.margin, high: (check.high ?? Infinity) / check.margin,
      title: `${run.id}, ${run.change}: ${check.summary}`,
    }))), (point) => point.name);
  const format = (value) => (value === 1 ? "margin" : `${value}×`);
  return points.size > 0 && panel(`${lane}: each check's loss, run by run`,
    h(".charts", {}, [...points].map(([name, each]) => h("div", {}, h("h3", {}, name), chart({
      label: `${name}: ${each.map((point) => point.title).join("; ")}`, series: [{ colour: "var(--dim)", points: each }],
      bottom: -1, top: 3, band: { from: 1, label: "past the margin" }, format, across: "run", joined: false,
    })))),
    aside("A bar is the check's interval. Losses beyond the axis are drawn at its end. A check can pass on other evidence, as a trade does on its KL, while its bar crosses the margin: its report says so."));
}

export function canariesPage(page, signal) {
  const [now, past] = [h(".page"), h(".page")];
  page.append(h("h1", {}, "Canaries"), now, past);
  return follow(() => "api/canaries", 1, signal, ({ runs }) => {
    fill(now, runs.filter((run) => run.state === "running"), (each) => each.map(running));
    fill(past, runs.filter((run) => run.state !== "running"), (ended) => [
      [...Map.groupBy(ended, (run) => run.lane || kind(run))].map(([lane, each]) => trends(lane, each)),
      panel("Runs", ended.length
        ? table("Runs", ["verdict", "kind", "lane", "change", "started", "report"], ended.map((run) =>
          [pill(run.outcome), kind(run), run.lane, [run.change, run.error && h("p.aside", {}, run.error)], time(run.started), link(run, run.id, "row")]))
        : aside("None has ended yet. ", code("lanewright demo"), " runs three.")),
    ]);
  });
}

export async function reportPage(page, signal, id) {
  page.append(aside("Drawing the report…"));
  const { html } = await ask(`api/canaries/${id}/report`, { signal });
  const href = URL.createObjectURL(new Blob([html], { type: "application/octet-stream" }));
  signal.addEventListener("abort", () => URL.revokeObjectURL(href));
  page.replaceChildren(
    h("header.row", {}, h("h1", {}, `Run ${id}`), h("a.button.last", { href, download: `lanewright-${id}.html` }, "Download")),
    h("iframe.report", { title: `The report of run ${id}`, sandbox: "", srcdoc: html }));
}
