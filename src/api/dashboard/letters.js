// The chosen job's dead letters, newest first, a page at a time. They are fetched again after each poll, since a
// replay that fails again changes an id and not the count.

import * as api from "./api.js";
import { amount, byId, clear, code, count, element, fill, record, report, span } from "./view.js";

const PAGE = 20;
const [list, search] = [byId("letters"), byId("letters-search")];

let job, loadedAt, shownIds;
/** The id below which each page that was opened starts. The first has none. */
let pages = [];
let loads = 0;

export function show(status) {
  if (status.name !== job?.name) {
    [pages, loadedAt, shownIds, search.value] = [[], undefined, undefined, ""];
    clear(byId("letters-result"));
    list.replaceChildren();
  }
  job = status;
  const waiting = job.state === "paused" ? "are waiting for the job to be resumed" : "are waiting for the job’s next poll";
  fill(byId("letters-waiting"), job.replaying ? `Replayed dead letters ${waiting}.` : null);
  // A search may read every dead letter, so it is not made again for a mere poll.
  const now = [job.dead_letters, job.replaying, job.dead_letters && !search.value && job.last_poll].join();
  if (now !== loadedAt) {
    loadedAt = now;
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
    const which = { newest: true, limit: PAGE, ...(search.value && { search: search.value }), ...(pages.length && { before: pages.at(-1) }) };
    const reply = await api.send("GET", api.route(job.name, "dead-letters"), which);
    const letters = JSON.parse(await reply.text(), exact);
    if (turn !== loads) return;
    if (!letters.length && pages.pop()) return load();
    draw(letters, reply.headers.has("link"));
  } catch (problem) {
    if (turn !== loads) return;
    loadedAt = undefined; // so that the next refresh tries again
    fill(byId("letters-note"), problem.message);
  }
}

function draw(letters, hasOlder) {
  const ids = letters.map(({ id }) => id);
  if (ids.join() !== shownIds?.join()) {
    const hadFocus = list.contains(document.activeElement);
    list.replaceChildren(...letters.map(item));
    if (hadFocus) byId("letters-title").focus();
  }
  shownIds = ids;
  const none = search.value ? "None matches." : "None.";
  fill(byId("letters-note"), letters.length ? `Page ${pages.length + 1}, newest first. ${count(job.dead_letters)} in all.` : none);
  byId("letters-older").hidden = !hasOlder;
  byId("letters-newer").hidden = !pages.length;
  byId("replay-all").hidden = !letters.length || search.value !== "";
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
  const content = "record" in letter ? record(JSON.stringify(letter.record), Infinity) : code(raw ?? "");
  return element("li", {}, heading, element("p", { className: "bad" }, error), content);
}

function handle(action, which) {
  const { name } = job;
  report(byId("letters-result"), async () => {
    const handled = await api.post(name, `dead-letters/${action}`, which);
    [loadedAt, pages] = [undefined, "id" in which ? pages : []];
    load();
    const left = handled.unreadable ? ` ${count(handled.unreadable)} could not be read as records, and stay.` : "";
    const done = amount(handled.count, "dead letters");
    return action === "replay" ? `Queued ${done}. One that fails again comes back under a new id.${left}` : `Discarded ${done}.`;
  });
}

function turnTo(starts) {
  pages = starts;
  load();
}

byId("replay-all").onclick = () => handle("replay", {});
byId("letters-older").onclick = () => turnTo([...pages, shownIds.at(-1)]);
byId("letters-newer").onclick = () => turnTo(pages.slice(0, -1));
search.oninput = () => {
  clearTimeout(search.timer);
  search.timer = setTimeout(() => turnTo([]), 250);
};
