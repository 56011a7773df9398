// The chosen job's past: its history, newest first, the trace of one record, and a file or row delivered again.

import * as api from "./api.js";
import { paged } from "./pages.js";
import { amount, badge, byId, clear, code, element, report, span, whileBusy } from "./view.js";

const PAGE = 50;
const MOST_TRACES = 100;
const day = byId("past-day");
const list = paged("past", fetchPage);

let job;

export function show(status) {
  const isOther = status.name !== job?.name;
  job = status;
  if (isOther) {
    day.value = "";
    for (const id of ["trace", "redeliver"]) byId(id).reset();
    for (const id of ["past", "trace", "redeliver"]) clear(byId(`${id}-result`));
    const sinks = job.sinks.length > 1 ? job.sinks : [];
    byId("redeliver-sink").replaceChildren(new Option("Every sink", ""), ...sinks.map((sink) => new Option(sink)));
    byId("redeliver-sink").hidden = !sinks.length;
    list.restart();
  }
  byId("trace").hidden = !job.trace;
  byId("trace-value").placeholder = `A value of ${job.trace}${job.family ? `, in any job of ${job.family}` : ""}`;
  byId("redeliver").hidden = ["webhook", "queue", "http"].includes(job.source);
  list.refresh([job.name, job.delivered, job.filtered, job.dead_letters, job.dead_letter_changes, job.watermark].join());
}

const ask = async (path, parameters) => (await api.send("GET", path, parameters)).json();
const when = (iso) => span("quiet", `${new Date(iso).toLocaleString()} `);
const source = (origin, stage) => (stage ? `results of ${stage}` : origin);

/** By the browser's clock, like the times that are shown. */
function chosenDay() {
  if (!day.value) return {};
  const [since, until] = [new Date(`${day.value}T00:00`), new Date(`${day.value}T24:00`)];
  return { since: since.toISOString(), until: until.toISOString() };
}

async function fetchPage(until) {
  const found = await ask("history", { job: job.name, newest: true, limit: PAGE + 1, ...chosenDay(), ...(until && { until }) });
  const lines = found.slice(-PAGE).reverse();
  const none = day.value ? "Nothing was read on that day, or it is older than keep_history." : "No file or poll has been delivered.";
  return { items: lines.map(item), next: found.length > PAGE && lines.at(-1).at, note: lines.length ? null : none };
}

function item(line) {
  const { at, origin, stage, records, deletes, dead_letters, outputs } = line;
  const counts = [
    records > deletes || !deletes ? ` ${amount(records - deletes, "records")}` : null,
    ...(deletes ? [" ", span("badge warn", amount(deletes, "deletes"))] : []),
    dead_letters ? span("bad", ` with ${amount(dead_letters, "dead letters")}`) : null,
  ];
  const written = outputs.length ? span("quiet", ` → ${outputs.join(", ")}`) : null;
  const onclick = ({ target }) => redeliver(target, byId("past-result"), { item: line.item, ...(line.source && { source: line.source }) });
  const again = line.item && api.may("operator") ? element("button", { ariaLabel: `Redeliver ${line.item}`, onclick }, "Redeliver") : null;
  return element("li", { className: "row" }, element("p", {}, when(at), code(source(origin, stage)), line.source && ` of ${line.source},`, ...counts, written), again);
}

day.onchange = () => list.restart();

function via({ stage, window }) {
  if (!window) return stage;
  const [start, end] = window;
  return start === end ? `${stage} at ${start}` : `${stage} from ${start} to ${end}`;
}

function traced({ job: name, at, origin, stage, line, outcome, deleted, sinks, via: stages }) {
  const member = job.family && element("a", { href: `#${new URLSearchParams({ job: name })}` }, `${name} `);
  const way = [stages.map(via), sinks].filter((names) => names.length).map((names) => ` → ${names.join(", ")}`);
  const place = code(line && !stage ? `${origin}, line ${line}` : source(origin, stage));
  return element("p", {}, when(at), badge(outcome), " ", ...(deleted ? [badge("delete"), " "] : []), member, place, way.join(""));
}

async function trace() {
  const found = await ask("trace", { job: job.family ?? job.name, value: byId("trace-value").value, limit: MOST_TRACES });
  if (found.length) return [...found.map(traced), found.length < MOST_TRACES ? null : `These are the first ${MOST_TRACES}.`];
  const isHeld = job.last_error ? " The job is held up, and the records that wait with the one at fault cannot be traced yet." : "";
  return `No record with that value was found.${isHeld}`;
}

byId("trace").onsubmit = (event) => {
  event.preventDefault();
  whileBusy(event.submitter, () => report(byId("trace-result"), trace));
};

function redeliver(button, output, which) {
  if (!confirm(`Deliver ${which.item}${which.source ? ` of ${which.source}` : ""} again to ${which.sink ?? "every sink"}?`)) return;
  const queue = async () => {
    const { records } = await api.post(job.name, "redeliver", which);
    return `Queued ${amount(records, "records")} of ${which.item} for the job’s next poll.`;
  };
  whileBusy(button, () => report(output, queue));
}

byId("redeliver").onsubmit = (event) => {
  event.preventDefault();
  const [item, sink] = [byId("redeliver-item").value, byId("redeliver-sink").value];
  redeliver(event.submitter, byId("redeliver-result"), { item, ...(sink && { sink }) });
};
