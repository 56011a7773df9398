// The table of jobs. A job keeps its rows from one refresh to the next, so that the keyboard's focus stays put.

import * as rates from "./rates.js";
import { amount, badge, byId, code, count, duration, element, fill, span } from "./view.js";

const MOST_SHOWN = 100;
const table = byId("jobs");
let rows = new Map();

const troubled = (job) => job.last_error !== null || job.late || job.dead_letters > 0 || job.notices.length > 0;
export const stateBadge = (job) => badge(job.late && job.state === "idle" ? "late" : job.state);

export function show(jobs, chosen) {
  const [filter, onlyTroubled] = [byId("filter").value.trim().toLowerCase(), byId("only-troubled").checked];
  const wanted = (job) => (job.name.toLowerCase().includes(filter) || job.state === filter) && (!onlyTroubled || troubled(job));
  const matching = jobs.filter(wanted);
  const shown = matching.slice(0, MOST_SHOWN);

  rows = new Map(shown.map(({ name }) => [name, rows.get(name) ?? newRow(name)]));
  const bodies = [...rows.values()].map(({ body }) => body);
  for (const body of [...table.tBodies]) if (!bodies.includes(body)) body.remove();
  bodies.forEach((body, at) => table.tBodies[at] === body || table.insertBefore(body, table.tBodies[at] ?? null));
  for (const job of shown) update(rows.get(job.name), job, chosen);

  const inTrouble = jobs.filter(troubled).length;
  const verdict = inTrouble ? span("bad", `${count(inTrouble)} ${inTrouble === 1 ? "needs" : "need"} attention`) : span("good", "all is well");
  fill(byId("summary"), `${amount(jobs.length, "jobs")} · `, verdict);
  document.title = inTrouble ? `(${inTrouble}) tidepoll` : "tidepoll";
  fill(byId("jobs-note"), note(jobs.length, matching.length));
}

function note(all, matching) {
  if (!all) return "There are no jobs. “tidepoll init” writes one.";
  if (!matching) return "No job matches.";
  return matching > MOST_SHOWN ? `The first ${MOST_SHOWN} of ${count(matching)}. Filter to see the others.` : null;
}

function newRow(name) {
  const link = element("a", { href: `#${new URLSearchParams({ job: name })}` }, name);
  const route = span("quiet", "");
  const cells = ["", "", "number", "number", "number", "number"].map((className) => element("td", { className }));
  const message = element("td", { colSpan: 7 });
  const first = element("tr", {}, element("th", { scope: "row" }, link, route), ...cells);
  const body = element("tbody", { onclick: () => (location.hash = link.hash) }, first, element("tr", {}, message));
  return { body, link, route, cells, message };
}

function update({ link, route, cells, message }, job, chosen) {
  const [state, watermark, lag, rate, delivered, letters] = cells;
  link.setAttribute("aria-current", job.name === chosen);
  fill(route, job.source && `${job.source} → ${job.sinks.join(", ")}`);
  fill(state, stateBadge(job));
  fill(watermark, job.watermark === null ? span("quiet", "none") : code(job.watermark));
  watermark.title = job.watermark ?? "";
  fill(lag, job.lag_seconds === null ? span("quiet", "–") : duration(job.lag_seconds));
  fill(rate, rates.chart(job.name), rates.now(job.name));
  fill(delivered, count(job.delivered));
  fill(letters, span(job.dead_letters ? "bad" : "quiet", count(job.dead_letters)));
  const text = job.last_error ?? job.notices[0];
  message.parentElement.hidden = !text;
  fill(message, span(job.state === "blocked" ? "bad" : "warn", text));
}

table.addEventListener("keydown", (event) => {
  const step = { ArrowDown: "nextElementSibling", ArrowUp: "previousElementSibling" }[event.key];
  const next = step && event.target.closest("tbody")?.[step]?.querySelector("a");
  if (!next) return;
  event.preventDefault();
  next.focus();
});
