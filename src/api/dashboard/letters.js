// The chosen job's dead letters. The buttons for many act on exactly those that they count, or the daemon refuses.

import * as api from "./api.js";
import { paged } from "./pages.js";
import { amount, badge, byId, clear, code, count, element, fill, record, report, span, whileBusy } from "./view.js";

const PAGE = 20;
const TYPING_MS = 250;
const search = byId("letters-search");
const list = paged("letters", fetchPage, offerAll);

let job;

export function show(status) {
  const isOther = status.name !== job?.name;
  job = status;
  if (isOther) {
    search.value = "";
    clear(byId("letters-result"));
    list.restart();
  }
  const waiting = job.state === "paused" ? "the job to be resumed" : "the job’s next poll";
  fill(byId("letters-waiting"), job.replaying ? `Replayed records are waiting for ${waiting}.` : null);
  list.refresh([job.name, job.dead_letters, job.dead_letter_changes].join());
}

async function fetchPage(before) {
  const text = search.value.trim();
  const found = text ? { search: text } : {};
  const [reply, counted] = await Promise.all([
    api.send("GET", api.route(job.name, "dead-letters"), { ...found, newest: true, limit: PAGE, ...(before && { before }) }),
    api.get(job.name, "dead-letters/count", found),
  ]);
  const letters = await api.exactly(reply);
  const howMany = amount(counted.count, "dead letters");
  return {
    items: letters.map(item),
    next: reply.headers.has("link") && letters.at(-1).id,
    note: counted.count ? `${howMany}${text && ` with “${text}”`}.` : `None${text && " matches"}.`,
    all: counted.count && {
      which: { ...found, selection: counted.selection },
      label: text ? `${count(counted.count)} found` : `all ${count(counted.count)}`,
      described: howMany + (text && ` with “${text}”`),
    },
  };
}

function offerAll({ all }) {
  const [replay, discard] = [byId("replay-all"), byId("discard-all")];
  replay.hidden = discard.hidden = !all;
  if (!all) return;
  fill(replay, `Replay ${all.label}`);
  fill(discard, `Discard ${all.label}`);
  replay.onclick = () => handle(replay, "replay", all.which);
  discard.onclick = () => isSure(all.described) && handle(discard, "discard", all.which);
}

const isSure = (what) => confirm(`Discard ${what}? What is discarded will never be delivered.`);

function item(letter) {
  const { id, origin, line, sink, error, raw, deleted } = letter;
  const where = [origin, line && `line ${line}`, sink && `refused by ${sink}`, new Date(letter.at).toLocaleString()];
  const replay = ({ target }) => handle(target, "replay", { id });
  const discard = ({ target }) => isSure(`dead letter ${id}`) && handle(target, "discard", { id });
  const heading = element(
    "div",
    { className: "row" },
    element("p", {}, element("b", {}, `#${id} `), span("quiet", `${where.filter(Boolean).join(" · ")} `), deleted && badge("delete")),
    "record" in letter ? element("button", { ariaLabel: `Replay ${id}`, onclick: replay }, "Replay") : null,
    api.may("admin") ? element("button", { ariaLabel: `Discard ${id}`, onclick: discard }, "Discard") : null,
  );
  const content = "record" in letter ? record(JSON.stringify(letter.record), Infinity) : code(raw ?? "");
  return element("li", {}, heading, element("p", { className: "bad" }, error), content);
}

function handle(button, action, which) {
  const ask = async () => {
    const handled = await api.post(job.name, `dead-letters/${action}`, which).finally(list.load);
    const left = handled.unreadable ? ` ${count(handled.unreadable)} could not be read as records, and stay.` : "";
    const done = amount(handled.count, "dead letters");
    return action === "replay" ? `Queued ${done}. One that fails again comes back under a new id.${left}` : `Discarded ${done}.`;
  };
  whileBusy(button, () => report(byId("letters-result"), ask));
}

search.oninput = () => list.restart(TYPING_MS);
