// The chosen job's past: its history, newest first, the trace of one record, and a file or row delivered again.

import * as api from "./api.js";
import { amount, badge, byId, clear, code, element, fill, report, span } from "./view.js";

const PAGE = 10;
const MOST_TRACES = 100;

let job, loadedAt, oldestShown;
/** The time before which each page that was opened ends. The first has none. */
let pages = [];
let loads = 0;

export function show(status) {
  if (status.name !== job?.name) {
    [pages, loadedAt] = [[], undefined];
    for (const id of ["trace", "redeliver"]) {
      byId(id).reset();
      clear(byId(`${id}-result`));
    }
    const sinks = status.sinks.length > 1 ? status.sinks : [];
    byId("redeliver-sink").replaceChildren(new Option("Every sink", ""), ...sinks.map((sink) => new Option(sink)));
    byId("redeliver-sink").hidden = !sinks.length;
  }
  job = status;
  byId("trace").hidden = !job.trace;
  byId("trace-value").placeholder = `A value of ${job.trace}`;
  byId("redeliver").hidden = ["webhook", "queue", "http"].includes(job.source);
  const now = [job.delivered, job.dead_letters, job.watermark].join();
  if (now !== loadedAt) {
    loadedAt = now;
    load();
  }
}

const ask = async (path, parameters) => (await api.send("GET", path, { job: job.name, ...parameters })).json();
const when = (iso) => span("quiet", `${new Date(iso).toLocaleString()} `);

async function load() {
  const turn = ++loads;
  try {
    const found = await ask("history", { newest: true, limit: PAGE + 1, ...(pages.length && { until: pages.at(-1) }) });
    if (turn !== loads) return;
    const lines = found.slice(-PAGE).reverse();
    oldestShown = lines.at(-1)?.at;
    fill(byId("past"), ...lines.map(item));
    fill(byId("past-note"), lines.length ? null : "Nothing has been read.");
    byId("past-older").hidden = found.length <= PAGE;
    byId("past-newer").hidden = !pages.length;
  } catch (problem) {
    if (turn !== loads) return;
    loadedAt = undefined; // so that the next refresh tries again
    fill(byId("past-note"), problem.message);
  }
}

const source = (origin, stage) => (stage ? `results of ${stage}` : origin);

function via({ stage, window }) {
  if (!window) return stage;
  const [start, end] = window;
  return start === end ? `${stage} at ${start}` : `${stage} from ${start} to ${end}`;
}

function item({ at, origin, stage, records, dead_letters, outputs }) {
  const letters = dead_letters ? span("bad", `, ${amount(dead_letters, "dead letters")}`) : null;
  const written = outputs.length ? span("quiet", ` → ${outputs.join(", ")}`) : null;
  return element("li", {}, when(at), code(source(origin, stage)), ` ${amount(records, "records")}`, letters, written);
}

function turnTo(ends) {
  pages = ends;
  load();
}

byId("past-older").onclick = () => turnTo([...pages, oldestShown]);
byId("past-newer").onclick = () => turnTo(pages.slice(0, -1));

byId("trace").onsubmit = (event) => {
  event.preventDefault();
  report(byId("trace-result"), async () => {
    const found = await ask("trace", { value: byId("trace-value").value, limit: MOST_TRACES });
    if (!found.length) return "No record with that value was read.";
    const shown = found.map(({ at, origin, stage, line, outcome, sinks, via: stages }) => {
      const way = [stages.map(via), sinks].filter((names) => names.length).map((names) => ` → ${names.join(", ")}`);
      return element("p", {}, when(at), badge(outcome), " ", code(line && !stage ? `${origin}, line ${line}` : source(origin, stage)), way.join(""));
    });
    return found.length < MOST_TRACES ? shown : [...shown, `These are the first ${MOST_TRACES}.`];
  });
};

byId("redeliver").onsubmit = (event) => {
  event.preventDefault();
  const [item, sink] = [byId("redeliver-item").value, byId("redeliver-sink").value];
  if (!confirm(`Deliver ${item} again to ${sink || "every sink"}?`)) return;
  report(byId("redeliver-result"), async () => {
    const { records } = await api.post(job.name, "redeliver", { item, ...(sink && { sink }) });
    return `Queued ${amount(records, "records")} for the job’s next poll.`;
  });
};
