// The chosen job. Choosing another clears every answer and form, so that none can be taken for the new job's.

import * as actions from "./actions.js";
import * as api from "./api.js";
import * as audit from "./audit.js";
import { concerns, stateBadge } from "./jobs.js";
import * as letters from "./letters.js";
import * as live from "./live.js";
import * as past from "./past.js";
import * as query from "./query.js";
import * as rates from "./rates.js";
import * as reset from "./reset.js";
import { amount, badge, byId, clear, code, count, duration, element, fill, moment, report, span, whileBusy } from "./view.js";

const RESULT_SHOWN_MS = 8000;
/** The daemon counts no further. */
const MOST_WINDOWS = 1000;

let job;
/** The last request of “Poll now”. A browser has few connections to one host, so it ends when another job is chosen. */
let polling;
/** When the last action's result was first seen beside the job's state, and what that state was. */
let resultSeen;

export function show(status, jobs) {
  const changed = status?.name !== job?.name;
  job = status;
  byId("detail").hidden = !job;
  if (api.may("operator")) live.follow(job?.name);
  if (changed) query.choose(job?.name);
  if (!job) return;
  if (changed) {
    byId("explain").reset();
    for (const id of ["action-result", "explain-result"]) clear(byId(id));
    polling?.abort();
    reset.choose(job.name);
  }
  expireResult();
  if (api.may("operator")) letters.show(job);
  past.show(job);
  audit.show(job, jobs);
  actions.show(job.name, reset.showHistory);

  fill(byId("job-name"), job.name);
  fill(byId("job-state"), stateBadge(job));
  fill(byId("pause"), job.state === "paused" ? "Resume" : "Pause");
  fill(
    byId("trouble"),
    job.last_error && notice(job.blocked ? "bad" : "warn", job.last_error, ...(job.help ?? "").split("\n  help: ")),
    ...concerns({ ...job, last_error: null }).map((text) => notice("warn", text)),
  );
  fill(byId("rate"), rates.chart(job.name));
  fill(byId("rate-note"), `${rates.now(job.name)} now, ${rates.peak(job.name)} at most in ${duration(rates.chartedSeconds(job.name))}`);
  const facts = [
    ["Watermark", code(job.watermark)],
    ["Schedule", job.schedule],
    ["Last poll", moment(job.last_poll)],
    ["Last delivery", moment(job.last_delivery)],
    ["Next poll", job.next_poll && moment(job.next_poll)],
    ["Queue", job.queue_depth === null ? null : amount(job.queue_depth, "messages")],
    ["Node", job.node],
    ["Method", job.method],
    ...windows(job),
  ];
  fill(byId("facts"), ...facts.flatMap(([name, value]) => (value ? [element("dt", {}, name), element("dd", {}, value)] : [])));
}

/** A frontier is an event time, so it is shown as the records spell it, and not by the browser's clock. */
function windows({ frontier, open_windows: open, sources }) {
  const time = (iso) => (iso ? code(iso) : "none yet");
  const ofJoin = (source) => [
    [`Watermark of ${source.name}`, code(source.watermark)],
    [`Frontier of ${source.name}`, time(source.frontier)],
    ["Frontier of its input", time(source.input_frontier)],
  ];
  if (open === null) return [];
  const howMany = count(open) + (open < MOST_WINDOWS ? "" : " or more") + (sources.length ? ", counting rows that wait in a join" : "");
  return [["Frontier", time(frontier)], ["Open windows", howMany], ...sources.flatMap(ofJoin)];
}

function notice(tone, ...paragraphs) {
  return element("div", { className: `notice ${tone}` }, ...paragraphs.map((text) => text && element("p", {}, text)));
}

/** A result says how things were, so it goes once they change. */
function expireResult() {
  if (!resultSeen) return;
  const state = [job.state.replace("running", "idle"), job.last_error].join();
  resultSeen.state ??= state;
  if (resultSeen.state === state && Date.now() - resultSeen.at < RESULT_SHOWN_MS) return;
  resultSeen = undefined;
  clear(byId("action-result"));
}

async function act(button, action) {
  resultSeen = undefined;
  await whileBusy(button, () => report(byId("action-result"), action));
  resultSeen = { at: Date.now() };
}

byId("trigger").onclick = ({ target }) =>
  act(target, async () => {
    polling = new AbortController();
    const { outcome } = await api.post(job.name, "trigger", { wait: true }, polling.signal);
    if (outcome.error) return span("bad", "The poll failed.");
    const letters = outcome.dead_letters ? span("bad", ` It kept ${amount(outcome.dead_letters, "dead letters")}.`) : null;
    return [`The poll delivered ${amount(outcome.delivered, "records")}.`, letters];
  });

byId("pause").onclick = ({ target }) =>
  act(target, async () => {
    const { paused } = await api.post(job.name, job.state === "paused" ? "resume" : "pause");
    return paused ? "Paused until it is resumed, also across restarts." : "Resumed.";
  });

byId("explain").onsubmit = (event) => {
  event.preventDefault();
  const explain = async () => {
    const { verdict, reason } = await api.get(job.name, "explain", { item: byId("explain-item").value });
    return [badge(verdict), ` ${reason}`];
  };
  whileBusy(event.submitter, () => report(byId("explain-result"), explain));
};
