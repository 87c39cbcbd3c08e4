// The dialogue: a row for each epoch, with a column for each life, and the crossings between rows.

import { action } from "./api.js";
import { aside, count, fill, h, pill, plural, svg } from "./dom.js";

const MARKED = { fallback: "stock event", stimulus: "injected" };

export const lifeColour = (run, name) => `var(--life-${run.names.indexOf(name)})`;

// The hues are spread over all the minds of the run. The second life's fall between the first's, in another shade.
export function voiceColour(run, life, name) {
  const [minds, side] = [[...run.cast.voices, run.cast.narrator].map((mind) => mind.name), run.names.indexOf(life)];
  if (!minds.includes(name)) return "var(--dim)";
  const hue = 20 + (360 * (minds.indexOf(name) + side / 2)) / minds.length;
  return `light-dark(oklch(${side ? 42 : 54}% 0.15 ${hue}), oklch(${side ? 87 : 74}% 0.13 ${hue}))`;
}

export function fromWhom(life, memory) {
  const [owner] = memory.owner.split("/");
  return owner === life ? "" : ` from ${owner}'s past`;
}

function situation({ text, source, rejected }, key) {
  return h(".situation", { "data-source": source },
    h("p", {}, MARKED[source] && [pill(source, MARKED[source]), " "], text),
    rejected.length > 0 && h("details", { "data-key": `refused ${key}` }, h("summary", {}, `${plural(rejected.length, "draft")} of this event refused`),
      rejected.map((draft) => h("p", {}, h("b", {}, `${draft.reason}: `), draft.text))));
}

function turn(run, life, { speaker, text, memories = [] }, kind = "") {
  const aloud = speaker === run.cast.speaker ? ".aloud" : "";
  return h(`.turn${aloud}${kind}`, { style: `--tone: ${voiceColour(run, life, speaker)}` }, h("b", {}, speaker),
    h("div", {}, memories.map((memory) => h("p.memory", {}, h("i", {}, `recalls${fromWhom(life, memory)}: `), memory.text)), h("p", {}, text)));
}

function card(run, life, number, ...children) {
  const title = number > 0 ? `epoch ${number}` : "its past";
  return h("article.epoch", { style: `--life: ${lifeColour(run, life)}`, "data-life": life, "aria-label": `${life}, ${title}` },
    h("header", {}, h("b", {}, life), title), children);
}

function lived(run, event, dreams) {
  const key = `${event.life} ${event.epoch}`;
  return card(run, event.life, event.epoch,
    event.situation && situation(event.situation, key), event.turns.map((each) => turn(run, event.life, each)),
    dreams.length > 0 && h("details.dreams", { "data-key": `dreams ${key}` },
      h("summary", {}, `${dreams.map((dream) => dream.voice).join(", ")} dreamt`),
      dreams.map((dream) => h("p", {}, h("b", {}, `${dream.voice}, ${count(dream.tokens_before)} → ${count(dream.tokens_after)} tokens`),
        dream.extractive.length > 0 && ` (${dream.extractive.join(" and ")} quoted, not written)`, `: ${dream.identity}`))));
}

function coming(run, life, view) {
  const waiting = (text) => h("p.step", {}, text);
  const element = card(run, life, view.epoch,
    view.dreaming ? waiting(`${view.busy} is dreaming`) : view.situation ? situation(view.situation, `${life} ${view.epoch}`) : waiting("The Narrator is writing"),
    view.turns.map((each) => turn(run, life, each)),
    view.situation && view.busy && turn(run, life, { speaker: view.busy, text: view.saying }, ".streaming"));
  element.classList.add("coming");
  return element;
}

function crossings(run, events) {
  const heard = events.filter((event) => event?.heard);
  const curve = ({ life, heard }) => {
    const [from, to] = [heard.from, life].map((name) => 25 + 50 * run.names.indexOf(name));
    return svg("path", { d: `M${from},0C${from},13 ${to},7 ${to},20`, style: `color: ${lifeColour(run, heard.from)}` });
  };
  return heard.length > 0 && h(".crossings", {},
    svg("svg", { viewBox: "0 0 100 20", preserveAspectRatio: "none", "aria-hidden": "true" }, heard.map(curve)),
    events.map((event) => (event?.heard
      ? h("p.crossing", { style: `--life: ${lifeColour(run, event.heard.from)}` }, h("b", {}, `${event.life} hears ${event.heard.from}`), event.heard.text)
      : h("span"))));
}

export function dialogue(fetchEarlier) {
  const problem = h("p.problem", { role: "alert" });
  const more = h("button.more", { type: "button", hidden: true, onclick: action(problem, async () => {
    const known = past.firstElementChild;
    await fetchEarlier();
    // The button is now far above, or gone. The reader goes on from the row that has taken its place.
    (known.previousElementSibling ?? known).focus({ preventScroll: true });
  }) }, "Show earlier epochs");
  const [past, present, rows] = [h("div"), h(".round"), new Map()];
  const element = h("section.dialogue", { tabindex: 0, "aria-label": "The dialogue" }, more, problem, past, present);
  const foot = (row) => row.offsetTop + row.offsetHeight;
  let first, last; // of the events that are drawn

  function drawPast(run, events) {
    const epochs = [...Map.groupBy(events, (event) => event.epoch)].sort(([one], [other]) => one - other);
    const wanted = new Set(epochs.map(([number]) => number));
    for (const [number, row] of rows) if (!wanted.has(number) && rows.delete(number)) row.remove();
    epochs.forEach(([number, group], place) => {
      if (!rows.has(number)) past.insertBefore(rows.set(number, h(".round", { tabindex: -1 })).get(number), past.children[place] ?? null);
      fill(rows.get(number), group.map((event) => event.id), () => {
        const of = (life, kind) => group.filter((event) => event.life === life && event.kind === kind);
        const sides = run.names.map((life) => of(life, "epoch")[0]);
        return [sides.map((event) => (event ? lived(run, event, of(event.life, "dream")) : h("span"))), crossings(run, sides)];
      });
    });
  }

  function update(run, events, live) {
    // It follows the newest words, unless the reader has scrolled away from them.
    const following = element.scrollHeight - element.scrollTop - element.clientHeight < 60;
    // Otherwise the row being read stays put when earlier ones come. That goes by its foot, as it may gain events too.
    const read = events[0]?.id !== first && [...past.children].find((row) => foot(row) > element.scrollTop);
    const wasAt = read && foot(read);
    element.classList.toggle("pair", run.names.length > 1);
    more.hidden = !(events[0]?.id > 1);
    if (events[0]?.id !== first || events.at(-1)?.id !== last) drawPast(run, events);
    const cut = run.state === "stopped" && run.epochs !== run.until_epoch;
    fill(present, [live, run.step, cut], () => (Object.keys(live).length
      ? run.names.map((life) => (live[life] ? coming(run, life, live[life]) : h("span")))
      : (run.step && h("p.step", {}, run.step)) || (cut && aside(`Only whole epochs are kept. Resume goes on from the start of epoch ${run.epochs + 1}.`))));
    if (following) element.scrollTop = element.scrollHeight;
    else if (read?.isConnected) element.scrollTop += foot(read) - wasAt;
    [first, last] = [events[0]?.id, events.at(-1)?.id];
    return following;
  }

  return { element, update };
}
