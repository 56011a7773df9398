// The live window. Arriving only fills a short list, and drawing has its own pace, so any rate costs the same.

import * as api from "./api.js";
import { byId, element, fill, record } from "./view.js";

const KEPT = 30;
const DRAW_EVERY_MS = 100;
const RETRY_MS = 2000;

const list = byId("live");
let followed, stream;
let query = "";
let undrawn = [];

/** A hidden tab lets go of its sample, since a browser allows only a few connections to one host. A query would lose its sums. */
export function follow(job) {
  if (job !== followed) {
    followed = job;
    Object.assign(byId("live-sql"), { value: "", placeholder: `SELECT STREAM * FROM "${job}"` });
    restart("");
  }
  if (query) return;
  if (document.hidden) disconnect();
  else if (job && !stream) listen(job, (stream = new AbortController()).signal);
}

function restart(text) {
  [query, undrawn] = [text, []];
  list.replaceChildren();
  freeze(false);
  disconnect();
}

function disconnect() {
  stream?.abort();
  stream = undefined;
}

byId("live-query").onsubmit = (event) => {
  event.preventDefault();
  restart(byId("live-sql").value.trim());
  if (query) ask((stream = new AbortController()).signal);
  else follow(followed);
};

const note = (text) => fill(byId("live-note"), text);

async function listen(job, signal) {
  while (!signal.aborted) {
    try {
      const reply = await api.send("GET", api.route(job, "tail"), {}, signal);
      note("A sample of the records as they are delivered, newest first");
      await read(reply, signal, {});
    } catch (problem) {
      if (!signal.aborted) note(`Not connected. ${problem.message}`);
    }
    await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
  }
}

/** It is not started again by itself, which would hide that its sums begin anew. */
async function ask(signal) {
  let last = "The daemon has gone.";
  try {
    note("The query is running");
    const request = { headers: { Accept: "text/event-stream" }, body: JSON.stringify({ query }) };
    await read(await api.send("POST", "query", {}, signal, request), signal, {
      warning: (text) => note(`The query is running, but ${text}`),
      error: (problem) => (last = new api.Problem(problem.status, problem.detail, problem.help).message),
      end: () => (last = `The query has ended. These are its last ${KEPT} rows at most, the last one first`),
    });
  } catch (problem) {
    last = problem.message;
  }
  if (!signal.aborted) note(last);
}

/** Reads server-sent events by hand, because EventSource cannot send the token. An event without a handler holds rows. */
async function read(reply, signal, handlers) {
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let unfinished = "", handler; ; ) {
    const { done, value } = await reader.read();
    if (done || signal.aborted) return;
    const [lines, rows] = [value.split("\n"), []];
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop();
    for (const line of lines) {
      if (line.startsWith("event:")) handler = handlers[line.slice("event:".length).trim()];
      else if (line.startsWith("data:") && handler) handler(JSON.parse(line.slice("data:".length)));
      else if (line.startsWith("data:")) rows.push(line);
    }
    const arrived = rows.slice(-KEPT).map((line) => ({ at: new Date(), json: line.slice("data:".length).trim() }));
    undrawn = [...undrawn, ...arrived].slice(-KEPT);
  }
}

function freeze(frozen) {
  list.classList.toggle("frozen", frozen);
  byId("freeze").setAttribute("aria-pressed", frozen);
}

byId("freeze").onclick = () => freeze(!list.classList.contains("frozen"));

setInterval(() => {
  if (list.classList.contains("frozen")) return;
  for (const { at, json } of undrawn.splice(0)) {
    list.prepend(element("li", {}, element("time", {}, at.toTimeString().slice(0, 8)), record(json)));
  }
  while (list.children.length > KEPT) list.lastChild.remove();
}, DRAW_EVERY_MS);
