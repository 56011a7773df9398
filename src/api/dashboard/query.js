// A query over the chosen job. Its text is sent as it was typed, so that an error's line and column fit it.

import * as api from "./api.js";
import { amount, byId, count, element, fill, record, span, whileBusy } from "./view.js";

const MOST_ROWS = 100;
const DRAW_EVERY_MS = 200;
const [form, input, list, note, mistake] = ["query", "query-text", "query-rows", "query-note", "query-mistake"].map(byId);

/** The query whose result is on the page. */
let shown;

export function choose(job) {
  start();
  Object.assign(input, { value: "", placeholder: `SELECT STREAM * FROM "${job}"` });
}

/** Ends the query before, and takes its result off the page. */
function start() {
  shown?.request.abort();
  for (const output of [list, note, mistake]) output.replaceChildren();
  byId("query-stop").hidden = true;
  return (shown = { request: new AbortController(), rows: [], seen: 0, warnings: 0 });
}

async function run(text) {
  const query = start();
  const { signal } = query.request;
  fill(note, "The query is running.");
  byId("query-stop").hidden = false;
  const timer = setInterval(() => draw(query), DRAW_EVERY_MS);
  try {
    const body = JSON.stringify({ query: text });
    const sending = () => api.send("POST", "query", {}, signal, { headers: { Accept: "text/event-stream" }, body });
    const reply = await whileBusy(byId("query-run"), sending);
    query.isStream = reply.headers.get("tidepoll-query") === "stream";
    await api.readEvents(reply, signal, (event, data) => take(query, event, data));
    if (!query.ending) throw new Error();
  } catch (problem) {
    if (signal.aborted) query.ending ??= "The query was stopped.";
    else if (query === shown) showMistake(text, problem instanceof api.Problem ? problem.message : "The connection to the daemon broke.");
    query.ending ??= "The query failed, so rows may be missing.";
    query.hasFailed = !signal.aborted;
  }
  clearInterval(timer);
  draw(query);
}

/** A finite query keeps its first rows, and a stream its newest. */
function take(query, event, data) {
  if (event === "error") {
    const { status, detail, help } = JSON.parse(data);
    throw new api.Problem(status, detail, help);
  }
  if (event === "warning") [query.warning, query.warnings] = [JSON.parse(data), query.warnings + 1];
  if (event === "end") query.ending = "The query has ended.";
  if (event !== "rows") return;
  query.seen += 1;
  if (query.isStream) query.rows.unshift(data);
  else query.rows.push(data);
  if (query.rows.length > MOST_ROWS) query.rows.pop();
}

function draw(query) {
  if (query !== shown) return;
  const { rows, seen, isStream, ending, warning, warnings } = query;
  const cut = span("warn", `Only the ${isStream ? "newest" : "first"} ${count(rows.length)} of ${amount(seen, "rows")} are shown.`);
  const whole = `${amount(seen, "rows")}${isStream && seen > 1 ? ", newest first" : ""}.`;
  const warned = warning && span("warn", ` ${warnings > 1 ? `The last of ${count(warnings)} warnings` : "Warning"}: ${warning}`);
  fill(note, `${ending ?? "The query is running."} `, seen > rows.length ? cut : whole, warned);
  if (query.hasFailed && !seen) note.replaceChildren();
  if (query.drawn !== seen) fill(list, ...rows.map((row) => element("li", {}, record(row))));
  query.drawn = seen;
  byId("query-stop").hidden = Boolean(ending);
}

/** If the message names a place, that line is shown with the word marked, and the word is selected in the query. */
function showMistake(text, message) {
  const notice = element("div", { className: "notice bad" }, element("p", {}, message));
  fill(mistake, notice);
  const [, line, column] = message.match(/\(line (\d+), column (\d+) of the query\)/) ?? [];
  const lines = text.split("\n");
  if (lines[line - 1] === undefined) return;
  const letters = [...lines[line - 1]];
  const [before, rest] = [letters.slice(0, column - 1).join(""), letters.slice(column - 1).join("")];
  const [word] = rest.match(/^[\p{L}\p{N}_]+|^.?/u);
  notice.append(element("p", {}, element("code", {}, before, element("mark", {}, word || " "), rest.slice(word.length))));
  const offset = [...lines.slice(0, line - 1), before].join("\n").length;
  if (input.value !== text) return;
  input.focus();
  input.setSelectionRange(offset, offset + word.length);
}

form.onsubmit = (event) => {
  event.preventDefault();
  run(input.value.trim() ? input.value : input.placeholder);
};
input.onkeydown = (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) byId("query-run").click();
};
byId("query-stop").onclick = () => shown.request.abort();
