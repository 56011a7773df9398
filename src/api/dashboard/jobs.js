// The table of jobs, trouble first. A family is one row that opens. A row stays from one refresh to the next, so that
// the keyboard's focus stays put, and the whole table is one stop for Tab.

import { differs, lastAudit, lastComparison } from "./audit.js";
import * as rates from "./rates.js";
import { amount, badge, byId, code, count, duration, element, fill, span } from "./view.js";

const MOST_SHOWN = 100;
const WORST_FIRST = ["blocked", "retrying", "differs", "late", "troubled", "paused"];
const CALM = ["idle", "running", "standby"];
const table = byId("jobs");
const opened = new Set();
let rows = new Map();
let last;

/** What a person should know of a job, worst first. */
export const concerns = (job) =>
  [
    job.last_error,
    ...job.notices,
    ["retrying", "blocked"].includes(job.backfill?.state) && `Its backfill is ${job.backfill.state}: ${job.backfill.error}`,
    job.parked && "Records are parked behind a dead letter, until it is replayed or discarded.",
    job.replaying && job.state === "paused" && "Replayed dead letters are waiting for the job to be resumed.",
  ].filter(Boolean);

const troubled = (job) => concerns(job).length > 0 || job.late || job.dead_letters > 0;

/** The words that a filter finds a job by. Its badge shows the first. */
function statesOf(job) {
  // The state of a job that is paused, or on another node, does not say that it fails.
  const failure = job.last_error && (job.blocked ? "blocked" : "retrying");
  const findings = [failure, differs(job) && "differs", job.late && "late"].filter(Boolean);
  return CALM.includes(job.state) ? [...findings, job.state] : [job.state, ...findings];
}

export function stateBadge(job) {
  const [word] = statesOf(job);
  return CALM.includes(word) && troubled(job) ? span("badge warn", word) : badge(word);
}

function rank(job) {
  const at = WORST_FIRST.findIndex((word) => (word === "troubled" ? troubled(job) : statesOf(job).includes(word)));
  return at < 0 ? WORST_FIRST.length : at;
}

export const worstFirst = (jobs) => jobs.toSorted((a, b) => rank(a) - rank(b));
const sum = (jobs, field) => jobs.reduce((total, job) => total + job[field], 0);

/** `staleSince` is when `jobs` were fetched, if the daemon has not answered since. */
export function show(jobs, chosen, staleSince) {
  if (chosen?.name !== last?.[1]?.name && location.hash) opened.add(chosen?.family);
  last = [jobs, chosen, staleSince];
  const [filter, onlyTroubled] = [byId("filter").value.trim().toLowerCase(), byId("only-troubled").checked];
  const wanted = (job) => (job.name.toLowerCase().includes(filter) || statesOf(job).includes(filter)) && (!onlyTroubled || troubled(job));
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

  if (staleSince) showStale(staleSince);
  else summarise(jobs);
  fill(byId("jobs-note"), note(jobs.length, lines.length));
}

function attention(jobs) {
  const [inTrouble, paused] = [jobs.filter(troubled).length, jobs.filter(({ state }) => state === "paused").length];
  return [
    inTrouble > 0 && span("bad", `${count(inTrouble)} ${inTrouble === 1 ? "needs" : "need"} attention`),
    paused > 0 && span("warn", `${count(paused)} paused`),
  ].filter(Boolean);
}

function summarise(jobs) {
  const [parts, inTrouble] = [attention(jobs), jobs.filter(troubled).length];
  fill(byId("summary"), amount(jobs.length, "jobs"), ...(parts.length ? parts : [span("good", "all is well")]).flatMap((part) => [" · ", part]));
  document.title = inTrouble ? `(${inTrouble}) tidepoll` : "tidepoll";
}

function showStale(since) {
  fill(byId("summary"), span("bad", `The daemon does not answer. This is how things were at ${since.toLocaleString()}`));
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
  const [message, checks] = [element("p", { className: "reason" }), element("p", { className: "checks quiet" })];
  const second = element("tr", {}, element("td", { colSpan: 7 }, message, checks));
  const first = element("tr", {}, element("th", { scope: "row" }, link, route), ...cells);
  const onclick = (event) => {
    if (!isFamily) return (location.hash = link.hash);
    event.preventDefault();
    if (!opened.delete(name)) opened.add(name);
    show(...last);
  };
  const className = isFamily ? "family" : members[0].family ? "member" : "";
  return { body: element("tbody", { onclick, className }, first, second), link, route, cells, second, message, checks };
}

/** A family shows its worst member's state and trouble, and the sums of the rest. */
function update({ link, route, cells, second, message, checks }, { name, members, open }, chosen) {
  const [state, watermark, lag, rate, delivered, letters] = cells;
  const [job, isFamily] = [members[0], open !== undefined];
  const [names, lags] = [members.map(({ name }) => name), members.map((job) => job.lag_seconds).filter((lag) => lag !== null)];
  link.setAttribute(isFamily ? "aria-expanded" : "aria-current", isFamily ? open : name === chosen);
  if (isFamily) fill(route, amount(members.length, "jobs"), ...attention(members).flatMap((part) => [" · ", part]));
  else fill(route, job.source && `${job.source} → ${job.sinks.join(", ")}`);
  fill(state, stateBadge(job));
  fill(watermark, isFamily ? null : job.watermark === null ? span("quiet", "none") : code(job.watermark));
  watermark.title = isFamily ? "" : (job.watermark ?? "");
  fill(lag, lags.length ? duration(Math.max(...lags)) : span("quiet", "–"));
  fill(rate, isFamily ? null : rates.chart(name), rates.now(...names));
  fill(delivered, count(sum(members, "delivered")));
  fill(letters, span(sum(members, "dead_letters") ? "bad" : "quiet", count(sum(members, "dead_letters"))));
  const text = open ? null : concerns(job)[0];
  const isCopy = !isFamily && job.family && (job.can_be_audited || job.last_comparison);
  second.hidden = !text && !isCopy;
  fill(message, text && span(job.blocked ? "bad" : "warn", isFamily ? `${job.name}: ${text}` : text));
  fill(checks, ...(isCopy ? ["Compared ", ...lastComparison(job), " · Audited ", ...lastAudit(job)] : []));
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
