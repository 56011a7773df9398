// The chosen job. Choosing another clears every answer and form, so that none can be taken for the new job's.

import * as api from "./api.js";
import { concerns, stateBadge } from "./jobs.js";
import * as letters from "./letters.js";
import * as live from "./live.js";
import * as past from "./past.js";
import * as rates from "./rates.js";
import * as reset from "./reset.js";
import { amount, badge, byId, clear, code, count, duration, element, fill, moment, report, span } from "./view.js";

const RESULT_SHOWN_MS = 8000;

let job;
/** The request of “Poll now” that is under way. A browser has few connections to one host, so there is only one. */
let polling;
/** When the last action's result was first seen beside the job's state, and what that state was. */
let resultSeen;

export function show(status) {
  const changed = status?.name !== job?.name;
  job = status;
  byId("detail").hidden = !job;
  live.follow(job?.name);
  if (!job) return;
  if (changed) {
    byId("explain").reset();
    for (const id of ["action-result", "explain-result"]) clear(byId(id));
    polling?.abort();
    reset.choose(job.name);
  }
  expireResult();
  letters.show(job);
  past.show(job);

  fill(byId("job-name"), job.name);
  fill(byId("job-state"), stateBadge(job));
  fill(byId("pause"), job.state === "paused" ? "Resume" : "Pause");
  fill(
    byId("trouble"),
    job.last_error && notice(job.state === "blocked" ? "bad" : "warn", job.last_error, job.help),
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
    ["Last comparison", job.last_comparison && finding(job.last_comparison, ["rows", "changed", "deleted"])],
    ...[job.last_audit ?? []].flat().map((audit) => [`Last audit of ${audit.sink}`, finding(audit, ["missing", "extra", "different"])]),
  ];
  fill(byId("facts"), ...facts.flatMap(([name, value]) => (value ? [element("dt", {}, name), element("dd", {}, value)] : [])));
}

function finding(found, counts) {
  const words = counts.map((name) => `${count(found[name])} ${name}`).join(", ");
  return element("span", {}, moment(found.at), `: ${words}${found.repaired ? "; repaired" : ""}`);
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

async function act(action) {
  resultSeen = undefined;
  await report(byId("action-result"), action);
  resultSeen = { at: Date.now() };
}

byId("trigger").onclick = () =>
  polling ??
  act(async () => {
    polling = new AbortController();
    byId("trigger").ariaDisabled = true;
    const { outcome } = await api.post(job.name, "trigger", { wait: true }, polling.signal).finally(() => {
      polling = undefined;
      byId("trigger").ariaDisabled = false;
    });
    if (outcome.error) return span("bad", "The poll failed.");
    const letters = outcome.dead_letters ? span("bad", ` It kept ${amount(outcome.dead_letters, "dead letters")}.`) : null;
    return [`The poll delivered ${amount(outcome.delivered, "records")}.`, letters];
  });

byId("pause").onclick = () =>
  act(async () => {
    const { paused } = await api.post(job.name, job.state === "paused" ? "resume" : "pause");
    return paused ? "Paused until it is resumed, also across restarts." : "Resumed.";
  });

byId("explain").onsubmit = (event) => {
  event.preventDefault();
  report(byId("explain-result"), async () => {
    const { verdict, reason } = await api.get(job.name, "explain", { item: byId("explain-item").value });
    return [badge(verdict), ` ${reason}`];
  });
};
