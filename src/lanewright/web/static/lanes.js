// Lanes: state, drift, probation, traffic, proofs, history and the engine's log, and the changes that are parked.

import { follow } from "./api.js";
import { aside, cards, code, count, fill, findings, fold, h, intro, moment, panel, pill, plural, table, time } from "./dom.js";
import { lanePath, rollbackButton } from "./orders.js";

const shown = (value) => (value == null ? "" : typeof value === "string" ? value : JSON.stringify(value));
const runLink = (id, key) => id && h("a", { href: `#/runs/${id}`, "data-key": `${key} ${id}` }, id);
const fact = (name, value) => h("div", {}, h("dt", {}, name), h("dd", {}, value));
const size = (bytes) => (bytes < 2 ** 20 ? `${Math.ceil(bytes / 2 ** 10)} KiB` : `${count(Math.round(bytes / 2 ** 20))} MiB`);

function driftRows(drift) {
  const name = "drift";
  if (!drift) return [{ name, word: "checking" }];
  if (drift.error) return [{ name, word: "unknown", text: drift.error }];
  const notes = drift.unknown.map((each) => `not known: ${each.setting}`);
  if (!drift.differences.length) return [{ name, word: "none", text: "The lane file, the promoted revision and the engine agree.", notes }];
  return drift.differences.map((each) => {
    const sides = ["declared", "promoted", "running"].filter((side) => each[side] != null).map((side) => `${side} ${shown(each[side])}`);
    return { name, word: "differs", text: [each.setting, sides.join(", "), each.cause].filter(Boolean).join(": "), remedy: each.remedy };
  });
}

function probationRow(probation) {
  if (!probation) return { name: "probation", text: "None. After a promotion, live requests are compared with those of the revision before." };
  const { state, revision, since, summary } = probation;
  return { name: "probation", word: state.replace("_", " "), text: summary, notes: [`of revision ${revision}, begun ${moment(since)}`] };
}

function trafficRow(traffic) {
  const name = "traffic";
  if (!traffic) return { name, text: ["Nothing is recorded. ", code("lanewright serve --record"), " keeps requests, to try changes on."] };
  const span = traffic.requests > 0 && `, from ${moment(traffic.oldest)} to ${moment(traffic.newest)}`;
  return { name, word: traffic.recording ? "recording" : "not recording", text: [`${plural(traffic.requests, "request")}, ${size(traffic.bytes)}`, span],
    notes: traffic.requests ? [[code("--workload recorded"), " tries a change on them."]] : [] };
}

function proofs(lane) {
  if (!lane.proofs.length) return aside("Nothing has been proven yet.");
  const rows = lane.proofs.map((proof) => [code(proof.knob), pill(proof.status), shown(proof.requested),
    shown(proof.observed), h("span.evidence", {}, [proof.evidence].flat().join("\n"))]);
  return [!lane.process && aside("No engine is up. The revision showed this when it was made."),
    table(`Proofs of ${lane.lane}`, ["setting", "status", "asked", "found", "evidence"], rows)];
}

function history(lane) {
  const rows = lane.history.map((entry, place) => [
    time(entry.at), String(entry.revision ?? ""), [entry.action, entry.outcome !== "done" && [" ", pill(entry.outcome)]],
    [entry.change, entry.reason, entry.cause].filter(Boolean).join("; "), runLink(entry.run, `${lane.lane} ${lane.history.length - place}`)]);
  return table(`History of ${lane.lane}`, ["when", "revision", "what", "change", "run"], rows);
}

// It is followed only while it is unfolded, and keeps to its end unless the reader has scrolled up.
function engineLog(name, signal) {
  const [lines, where] = [h("pre.log", { tabindex: 0, role: "log", "aria-live": "off", "aria-label": `Log of ${name}` }), aside()];
  const element = fold("Engine's log", "log", lines, where);
  let folded;
  function take({ file, text }) {
    const atEnd = lines.scrollTop + lines.clientHeight >= lines.scrollHeight - 4;
    if (lines.textContent !== text) lines.textContent = text;
    if (atEnd) lines.scrollTop = lines.scrollHeight;
    where.textContent = file ? `The end of ${file}, with secrets masked.` : "No engine of this lane has a log now.";
  }
  element.addEventListener("toggle", () => {
    folded?.abort();
    if (!element.open) return;
    folded = new AbortController();
    follow(() => `${lanePath(name)}/log`, 2, AbortSignal.any([signal, folded.signal]), take).catch((error) => (where.textContent = error.message));
  });
  return element;
}

// Its parts are drawn apart, so that a moving count never replaces a button or the log.
function card(name, signal, administers) {
  const [head, now, records] = [h("header.row"), h(".page"), h(".page")];
  const element = h("section.panel.lane", {}, head, now, records, administers && engineLog(name, signal));
  function update(lane) {
    fill(head, [lane.state, lane.changing, lane.previous_revision], () => [
      h("h2.name", {}, name), pill(lane.state), lane.changing && pill("changing"),
      administers && lane.previous_revision && !lane.changing && h(".row.last", {}, rollbackButton(name))]);
    fill(now, lane, () => [
      lane.engine && aside(`${lane.model?.name} on ${lane.build?.label ?? lane.engine}`, lane.run && [", promoted by run ", runLink(lane.run, name)]),
      [lane.cause, ...lane.warnings].map((cause) => cause && h("p.problem", {}, cause)),
      h("dl.tiles", {},
        fact("revision", lane.revision ?? "none"), fact("in flight", count(lane.requests_in_flight)),
        fact("waiting", count(lane.requests_waiting)), fact("restarts", count(lane.restarts))),
      findings([...driftRows(lane.drift), probationRow(lane.probation), trafficRow(lane.traffic)])]);
    const proven = lane.proofs.filter((proof) => proof.status === "proven").length;
    fill(records, [lane.history, lane.proofs, lane.process], () => [
      h("div", {}, h("h3", {}, "History"), history(lane)),
      fold(`Settings (${proven} of ${lane.proofs.length} proven)`, "proofs", proofs(lane))]);
  }
  return { element, update };
}

function parked(entries) {
  const rows = entries.map((entry) => [
    entry.lane, entry.change, entry.gains.map((gain) => `${gain.name} ×${gain.ratio.toFixed(2)}`).join(", ") || "none shown",
    entry.reason, entry.until.map((until) => (/^\d/.test(until) ? until : `a new ${until}`)).join(" or "),
    [runLink(entry.run, "parked"), entry.retries.map((retry) => h("div", {}, pill(retry.verdict), " ", runLink(retry.run, "retry")))]]);
  return rows.length > 0 && panel("Parked changes", aside("Put aside, to be tried again. ", code("lanewright parked"), " says which are due."),
    table("Parked changes", ["lane", "change", "gain", "reason", "until", "runs"], rows));
}

export function lanesPage(page, signal, _, { administers }) {
  const [serving, lanes, rest] = [h("div"), h(".page"), h("div")];
  page.append(intro("Lanes", "A lane is one model on one engine, with its settings. This page shows what each runs in production, whether that is still what was promoted, and how it got there. ",
    code("lanewright serve LANE.yaml"), " starts one."), serving, lanes, rest);
  const showLanes = cards(lanes, (lane) => lane.lane, (lane) => card(lane.lane, signal, administers));
  return follow(() => "api/lanes", 2, signal, (found) => {
    fill(serving, [found.supervisor?.url, found.lanes.length > 0], ([url, any]) => (any
      ? aside(url ? ["Serving at ", code(`${url}/v1`)] : [code("lanewright serve"), " is not running."])
      : panel("No lane has been served yet", h("p", {}, code("lanewright import"), " writes a lane file from your command line or compose file."))));
    showLanes(found.lanes);
    fill(rest, found.parked, parked);
  });
}
