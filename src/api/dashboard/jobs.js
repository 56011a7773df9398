// The table of jobs, trouble first. A family is one row that opens. A row stays from one refresh to the next, so that
// the keyboard's focus stays put, and the whole table is one stop for Tab.

import * as rates from "./rates.js";
import { amount, badge, byId, code, count, duration, element, fill, span } from "./view.js";

const MOST_SHOWN = 100;
const WORST_FIRST = ["blocked", "retrying", "late", "paused", "running", "idle", "standby"];
const table = byId("jobs");
const opened = new Set();
let rows = new Map();
let last;

/** What a person should know of a job, worst first. */
export const concerns = (job) =>
  [
    job.last_error,
    ...job.notices,
    job.parked && "Records are parked behind a dead letter, until it is replayed or discarded.",
    job.replaying && job.state === "paused" && "Replayed dead letters are waiting for the job to be resumed.",
  ].filter(Boolean);

const troubled = (job) => concerns(job).length > 0 || job.late || job.dead_letters > 0;
const stateOf = (job) => (job.late && job.state === "idle" ? "late" : job.state);
export const stateBadge = (job) => badge(stateOf(job));
const rank = (job) => Math.min(WORST_FIRST.indexOf(stateOf(job)), troubled(job) ? 2.5 : 4);
export const worstFirst = (jobs) => jobs.toSorted((a, b) => rank(a) - rank(b));
const sum = (jobs, field) => jobs.reduce((total, job) => total + job[field], 0);

export function show(jobs, chosen) {
  if (chosen?.name !== last?.[1]?.name && location.hash) opened.add(chosen?.family);
  last = [jobs, chosen];
  const [filter, onlyTroubled] = [byId("filter").value.trim().toLowerCase(), byId("only-troubled").checked];
  const wanted = (job) => (job.name.toLowerCase().includes(filter) || job.state === filter) && (!onlyTroubled || troubled(job));
  const lines = [...Map.groupBy(worstFirst(jobs.filter(wanted)), (job) => job.family ?? job)].flatMap(([family, members]) => {
    const own = members.map((job) => ({ key: job.name, name: job.name, members: [job] }));
    const open = opened.has(family) || filter !== "";
    return typeof family === "string" ? [{ key: `${family}/`, name: family, members, open }, ...(open ? own : [])] : own;
  });
  const shown = lines.slice(0, MOST_SHOWN);

  const focused = table.contains(document.activeElement) ? document.activeElement : null;
  rows = new Map(shown.map((line) => [line.key, rows.get(line.key) ?? newRow(line)]));
  const bodies = [...rows.values()].map(({ body }) => body);
  for (const body of [...table.tBodies]) if (!bodies.includes(body)) body.remove();
  bodies.forEach((body, at) => table.tBodies[at] === body || table.insertBefore(body, table.tBodies[at] ?? null));
  for (const line of shown) update(rows.get(line.key), line, chosen?.name);
  if (focused !== document.activeElement) focused?.focus();
  const stop = focused?.isConnected ? focused : table.querySelector("a");
  for (const { link } of rows.values()) link.tabIndex = link === stop ? 0 : -1;

  summarise(jobs);
  fill(byId("jobs-note"), note(jobs.length, lines.length));
}

function summarise(jobs) {
  const [inTrouble, paused] = [jobs.filter(troubled).length, jobs.filter(({ state }) => state === "paused").length];
  const parts = [
    inTrouble > 0 && span("bad", `${count(inTrouble)} ${inTrouble === 1 ? "needs" : "need"} attention`),
    paused > 0 && span("warn", `${count(paused)} paused`),
  ].filter(Boolean);
  fill(byId("summary"), amount(jobs.length, "jobs"), ...(parts.length ? parts : [span("good", "all is well")]).flatMap((part) => [" · ", part]));
  document.title = inTrouble ? `(${inTrouble}) tidepoll` : "tidepoll";
}

export function showUnreachable() {
  fill(byId("summary"), span("bad", "The daemon does not answer, so this is out of date"));
  document.title = "(down) tidepoll";
}

function note(all, lines) {
  if (!all) return "There are no jobs. “tidepoll init” writes one.";
  if (!lines) return "No job matches.";
  return lines > MOST_SHOWN ? `The first ${MOST_SHOWN} of ${count(lines)}. Filter to see the others.` : null;
}

function newRow({ name, open, members }) {
  const isFamily = open !== undefined;
  const link = element("a", { href: `#${new URLSearchParams({ job: name })}` }, name);
  const route = span("quiet", "");
  const cells = ["", "watermark", "number", "number rate", "number", "number"].map((className) => element("td", { className }));
  const message = element("td", { colSpan: 7 });
  const first = element("tr", {}, element("th", { scope: "row" }, link, route), ...cells);
  const onclick = (event) => {
    if (!isFamily) return (location.hash = link.hash);
    event.preventDefault();
    if (!opened.delete(name)) opened.add(name);
    show(...last);
  };
  const className = isFamily ? "family" : members[0].family ? "member" : "";
  return { body: element("tbody", { onclick, className }, first, element("tr", {}, message)), link, route, cells, message };
}

/** A family shows its worst member's state and trouble, and the sums of the rest. */
function update({ link, route, cells, message }, { name, members, open }, chosen) {
  const [state, watermark, lag, rate, delivered, letters] = cells;
  const [job, isFamily] = [members[0], open !== undefined];
  const [names, lags] = [members.map(({ name }) => name), members.map((job) => job.lag_seconds).filter((lag) => lag !== null)];
  link.setAttribute(isFamily ? "aria-expanded" : "aria-current", isFamily ? open : name === chosen);
  fill(route, isFamily ? amount(members.length, "jobs") : job.source && `${job.source} → ${job.sinks.join(", ")}`);
  fill(state, stateBadge(job));
  fill(watermark, isFamily ? null : job.watermark === null ? span("quiet", "none") : code(job.watermark));
  watermark.title = isFamily ? "" : (job.watermark ?? "");
  fill(lag, lags.length ? duration(Math.max(...lags)) : span("quiet", "–"));
  fill(rate, isFamily ? null : rates.chart(name), rates.now(...names));
  fill(delivered, count(sum(members, "delivered")));
  fill(letters, span(sum(members, "dead_letters") ? "bad" : "quiet", count(sum(members, "dead_letters"))));
  const text = open ? null : concerns(job)[0];
  message.parentElement.hidden = !text;
  fill(message, span(job.state === "blocked" ? "bad" : "warn", text && (isFamily ? `${job.name}: ${text}` : text)));
}

table.addEventListener("keydown", (event) => {
  const links = [...table.querySelectorAll("a")];
  const at = links.indexOf(event.target);
  const next = links[{ ArrowDown: at + 1, ArrowUp: at - 1, Home: 0, End: links.length - 1 }[event.key]];
  if (!next) return;
  event.preventDefault();
  [event.target.tabIndex, next.tabIndex] = [-1, 0];
  next.focus();
});
