// Lanes: state, revision, proofs, history, and the changes that are parked.

import { follow } from "./api.js";
import { aside, code, count, fill, h, panel, pill, table, time } from "./dom.js";

const shown = (value) => (value == null ? "" : typeof value === "string" ? value : JSON.stringify(value));
const runLink = (id, key) => id && h("a", { href: `#/canaries/${id}`, "data-key": `${key} ${id}` }, id);
const fact = (name, value) => h("div", {}, h("dt", {}, name), h("dd", {}, value));

function proofs(lane) {
  if (!lane.proofs.length) return aside("Nothing has been proven yet.");
  const rows = lane.proofs.map((proof) => [code(proof.knob), pill(proof.status), shown(proof.requested),
    shown(proof.observed), h("span.evidence", {}, [proof.evidence].flat().join("\n"))]);
  return [!lane.process && aside("No engine is up. The revision showed this when it was made."),
    table(`Proofs of ${lane.lane}`, ["knob", "status", "asked", "found", "evidence"], rows)];
}

function history(lane) {
  const rows = lane.history.map((entry, place) => [
    time(entry.at), String(entry.revision ?? ""), [entry.action, entry.outcome !== "done" && [" ", pill(entry.outcome)]],
    [entry.change, entry.reason, entry.cause].filter(Boolean).join("; "), runLink(entry.run, `${lane.lane} ${lane.history.length - place}`)]);
  return table(`History of ${lane.lane}`, ["when", "revision", "what", "change", "run"], rows);
}

function card(lane) {
  return h("section.panel.lane", {},
    h("header.row", {}, h("h2.name", {}, lane.lane), pill(lane.state), lane.changing && pill("changing")),
    lane.engine && aside(`${lane.model?.name} on ${lane.build?.label ?? lane.engine}`),
    [lane.cause, ...lane.warnings].map((cause) => cause && h("p.problem", {}, cause)),
    h("dl.tiles", {},
      fact("revision", lane.revision ?? "none"), fact("in flight", count(lane.requests_in_flight)),
      fact("waiting", count(lane.requests_waiting)), fact("restarts", count(lane.restarts))),
    lane.run && aside("Promoted on the evidence of run ", runLink(lane.run, lane.lane), "."),
    h("h3", {}, "Proofs"), proofs(lane), h("h3", {}, "History"), history(lane));
}

function parked(entries) {
  const rows = entries.map((entry) => [
    entry.lane, entry.change, entry.gains.map((gain) => `${gain.name} ×${gain.ratio.toFixed(2)}`).join(", ") || "none shown",
    entry.reason, entry.until.map((until) => (/^\d/.test(until) ? until : `a new ${until}`)).join(" or "),
    [runLink(entry.run, "parked"), entry.retries.map((retry) => h("div", {}, pill(retry.verdict), " ", runLink(retry.run, "retry")))]]);
  return panel("Parked changes",
    rows.length ? table("Parked changes", ["lane", "change", "gain", "reason", "until", "runs"], rows) : aside("Nothing is parked."));
}

export function lanesPage(page, signal) {
  return follow(() => "api/lanes", 2, signal, (found) => fill(page, found, () => [
    h("h1", {}, "Lanes"),
    aside(found.supervisor ? ["Serving at ", code(`${found.supervisor.url}/v1`)] : [code("lanewright serve"), " is not running."]),
    found.lanes.length ? found.lanes.map(card) : panel("No lane has been served yet",
      aside(code("lanewright serve LANE.yaml"), " starts one. Meanwhile, ", h("a", { href: "#/psyches" }, "watch a psyche"), ".")),
    parked(found.parked),
  ]));
}
