// Runs of every kind: those that are running, why each other one ended as it did, each check run by run, and reports.

import { ask, follow } from "./api.js";
import { chart } from "./charts.js";
import { aside, cards, code, duration, fill, findings, fold, h, intro, panel, pill, time } from "./dom.js";
import { cancelButton, promoteButton } from "./orders.js";

const COLOURS = { pass: "var(--good)", fail: "var(--bad)", inconclusive: "var(--open)" };
const CHARTED_RUNS = 10;
const title = (run) => [run.lane, run.change].filter(Boolean).join(": ") || run.kind;
const shortId = (run) => run.id.split("-").at(-1).slice(0, 4);

// The letters by which the charts know a run stand out in its id.
function about(run) {
  const at = run.id.indexOf("-") + 1;
  return aside(run.kind, run.part_of && ` in a ${run.part_of}`, " · ", time(run.started), " · ",
    h("code.id", {}, run.id.slice(0, at), h("b", {}, shortId(run)), run.id.slice(at + 4)));
}

function timeText({ seconds, expected_seconds: expected, limit_seconds: limit }) {
  const left = expected == null ? "" : expected > seconds ? `about ${duration(expected - seconds)} left` : "longer than expected";
  const latest = limit == null ? "" : limit > seconds ? `stops within ${duration(limit - seconds)}` : "at its time limit";
  return [`${duration(seconds)} so far`, left, latest].filter(Boolean).join(" · ");
}

// Its parts are drawn apart, so that the ticking time never replaces a button in the middle of a press.
function running(first, administers) {
  const [head, step, clock, found] = [h("header.row"), h("p.step"), h("p.clock.live"), h(".page")];
  const bar = h("progress.live", { "aria-label": "Share of the expected time" });
  const element = h("section.panel.running", {}, head, about(first), step, bar, clock, found);
  function update({ progress, ...run }) {
    fill(head, [title(run), progress.cancelling], ([name, cancelling]) => [
      cancelling ? pill("stopping", "cancelling") : pill("running"), h("h2.name", {}, name),
      administers && cancelling === false && h(".row.last", {}, cancelButton(run))]);
    step.textContent = progress.cancelling ? "stopping its engines" : progress.step ?? "starting";
    clock.textContent = timeText(progress);
    const whole = progress.expected_seconds ?? progress.limit_seconds;
    bar.hidden = !(whole > progress.seconds);
    if (!bar.hidden) bar.value = progress.seconds / whole;
    fill(found, [progress.open, progress.so_far, progress.decided], ([open, soFar, decided]) => [
      open.length > 0 && h("div", {}, h("h3", {}, "Open questions"), findings(open)),
      soFar.length > 0 && h("div", {}, h("h3", {}, "So far"), findings(soFar)),
      decided.length > 0 && fold(`Decided (${decided.length})`, "decided", findings(decided))]);
  }
  return { element, update };
}

function ended(run, administers) {
  const offered = administers && run.tries_a_change && run.outcome === "pass" && !run.in_production;
  return h("li.run", {},
    h("div", {}, pill(run.outcome)),
    h("div", {},
      h("a.name", { href: `#/runs/${run.id}`, "data-key": run.id }, title(run)),
      h("p", {}, run.answer), run.caveat && h("p.caveat", {}, run.caveat), about(run)),
    h(".row", {}, run.in_production && pill("measured", "in production"), offered && promoteButton(run)));
}

// Each loss as a multiple of its own margin, so that runs with different gates can be compared.
function trends(lane, newestFirst) {
  const runs = newestFirst.filter((run) => run.losses.length).slice(0, CHARTED_RUNS).reverse();
  const points = Map.groupBy(runs.flatMap((run, place) => run.losses.map((check) => ({
    name: check.name, x: place, y: check.estimate / check.margin, colour: COLOURS[check.verdict],
    low: (check.low ?? -Infinity) / check.margin, high: (check.high ?? Infinity) / check.margin,
    title: `${run.id}, ${run.change}: ${check.summary}`,
  }))), (point) => point.name);
  const format = (value) => ["no loss", "margin"][value] ?? `${value}×`;
  return runs.length > 0 && panel(`${lane}: each check's loss, run by run`,
    aside("Runs go from older to newer, named by the bold letters of their ids. A bar is the check's interval, cut off at the axis. A trade can pass on its KL while its bar crosses the margin: its report says so."),
    h(".charts", {}, [...points].map(([name, each]) => h("div", {}, h("h3", {}, name), chart({
      label: `${name}: ${each.map((point) => point.title).join("; ")}`, series: [{ colour: "var(--dim)", points: each }],
      bottom: -1, top: 3, levels: [0, 1, 2, 3], band: { from: 1, label: "past the margin" }, format, across: "run", names: runs.map(shortId), joined: false,
    })))));
}

const firstSteps = () => panel("No run yet",
  h("p", {}, "Start one in a terminal, and it appears here."),
  h("ul", {},
    h("li", {}, code("lanewright demo"), " tries three changes on a small model."),
    h("li", {}, code("lanewright canary LANE.yaml --set KEY=VALUE"), " tries one change to your own server."),
    h("li", {}, code("lanewright compare BASELINE CANDIDATE"), " compares two servers or model files.")));

export function runsPage(page, signal, _, { administers }) {
  const [now, past] = [h(".page"), h(".page")];
  page.append(intro("Runs", "Each run tries a change on a copy of your server: did it take effect, did answers get worse, and what does it cost and buy? Start one with ",
    code("lanewright canary"), ", follow it here, and promote it if it passes."), now, past);
  const showRunning = cards(now, (run) => run.id, (run) => running(run, administers));
  return follow(() => "api/runs", 1, signal, ({ runs }) => {
    showRunning(runs.filter((run) => run.state === "running"));
    fill(past, [runs.length > 0, runs.filter((run) => run.state !== "running")], ([any, over]) => [
      !any && firstSteps(),
      over.length > 0 && panel("Ended", h("ul.runs", { "aria-label": "Ended runs" }, over.map((run) => ended(run, administers)))),
      [...Map.groupBy(over, (run) => run.lane || run.kind)].map(([lane, each]) => trends(lane, each)),
    ]);
  });
}

export async function reportPage(page, signal, id, { administers }) {
  page.append(aside("Drawing the report…"));
  const { html, run } = await ask(`api/runs/${id}/report`, { signal });
  const href = URL.createObjectURL(new Blob([html], { type: "application/octet-stream" }));
  signal.addEventListener("abort", () => URL.revokeObjectURL(href));
  page.replaceChildren(
    h("header.row", {}, intro("Report", `The verdict and evidence of run ${run.id}.`),
      h(".row.last", {}, h("a.button", { href, download: `lanewright-${run.id}.html` }, "Download"), administers && run.tries_a_change && promoteButton(run))),
    h("iframe.report", { title: `The report of run ${run.id}`, sandbox: "", srcdoc: html }));
}
