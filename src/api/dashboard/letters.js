// The chosen job's dead letters, oldest first. They are fetched again whenever their number changes.

import * as api from "./api.js";
import { amount, byId, clear, code, count, element, fill, record, report, span } from "./view.js";

const PAGE = 20;
const MOST = 1000;

let job, total, limit;
let loads = 0;

export function show(status) {
  if (status.name !== job) {
    [job, total, limit] = [status.name, undefined, PAGE];
    clear(byId("letters-result"));
    byId("letters").replaceChildren();
  }
  if (status.dead_letters !== total) {
    total = status.dead_letters;
    load();
  }
}

/** Keeps every digit of a record's numbers, in a browser that can. */
function exact(_name, value, context) {
  return typeof value === "number" && context && String(value) !== context.source ? JSON.rawJSON(context.source) : value;
}

async function load() {
  const turn = ++loads;
  try {
    const reply = await api.send("GET", api.route(job, "dead-letters"), { limit });
    const letters = JSON.parse(await reply.text(), exact);
    if (turn !== loads) return;
    const hadFocus = byId("letters").contains(document.activeElement);
    fill(byId("letters"), ...letters.map(item));
    if (hadFocus && document.activeElement === document.body) byId("letters-title").focus();
    const more = letters.length === limit && total > limit;
    fill(byId("letters-note"), more ? `The oldest ${count(limit)} of ${count(total)}.` : letters.length ? null : "None.");
    byId("letters-more").hidden = !more || limit === MOST;
    byId("replay-all").hidden = !letters.length;
  } catch (problem) {
    if (turn !== loads) return;
    total = undefined; // so that the next refresh tries again
    fill(byId("letters-note"), problem.message);
  }
}

function item(letter) {
  const { id, origin, line, sink, error, raw } = letter;
  const where = [origin, line && `line ${line}`, sink && `refused by ${sink}`, new Date(letter.at).toLocaleString()];
  const discard = () => confirm(`Discard dead letter ${id}? It will never be delivered.`) && handle("discard", { id });
  const heading = element(
    "div",
    { className: "row" },
    element("p", {}, element("b", {}, `#${id} `), span("quiet", where.filter(Boolean).join(" · "))),
    "record" in letter ? element("button", { ariaLabel: `Replay ${id}`, onclick: () => handle("replay", { id }) }, "Replay") : null,
    element("button", { ariaLabel: `Discard ${id}`, onclick: discard }, "Discard"),
  );
  const content = "record" in letter ? record(JSON.stringify(letter.record)) : code(raw?.slice(0, 2000) ?? "");
  return element("li", {}, heading, element("p", { className: "bad" }, error), content);
}

function handle(action, which) {
  const name = job;
  report(byId("letters-result"), async () => {
    const handled = await api.post(name, `dead-letters/${action}`, which);
    load();
    const left = handled.unreadable ? ` ${count(handled.unreadable)} could not be read as records, and stay.` : "";
    return `${action === "replay" ? "Replayed" : "Discarded"} ${amount(handled.count, "dead letters")}.${left}`;
  });
}

byId("replay-all").onclick = () => handle("replay", {});
byId("letters-more").onclick = () => {
  limit = Math.min(2 * limit, MOST);
  load();
};
