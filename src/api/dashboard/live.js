// The live window. Arriving only fills a short list, and drawing has its own pace, so any rate costs the same.

import * as api from "./api.js";
import { byId, element, fill, record } from "./view.js";

const KEPT = 30;
const DRAW_EVERY_MS = 100;
const RETRY_MS = 2000;

const list = byId("live");
let followed, stream;
let undrawn = [];

/** A hidden tab lets go of its stream, since a browser allows only a few connections to one host. */
export function follow(job) {
  if (job !== followed) {
    [followed, undrawn] = [job, []];
    list.replaceChildren();
    freeze(false);
    disconnect();
  }
  if (document.hidden) disconnect();
  else if (job && !stream) listen(job, (stream = new AbortController()).signal);
}

function disconnect() {
  stream?.abort();
  stream = undefined;
}

async function listen(job, signal) {
  while (!signal.aborted) {
    try {
      const reply = await api.send("GET", api.route(job, "tail"), {}, signal);
      fill(byId("live-note"), "A sample of the records as they are delivered, newest first");
      await read(reply.body.pipeThrough(new TextDecoderStream()).getReader(), signal);
    } catch (problem) {
      if (!signal.aborted) fill(byId("live-note"), `Not connected. ${problem.message}`);
    }
    await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
  }
}

/** Reads server-sent events by hand, because EventSource cannot send the token. */
async function read(reader, signal) {
  for (let unfinished = ""; ; ) {
    const { done, value } = await reader.read();
    if (done || signal.aborted) return;
    const lines = value.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop();
    const arrived = lines.filter((line) => line.startsWith("data:")).slice(-KEPT);
    undrawn = [...undrawn, ...arrived.map((line) => ({ at: new Date(), json: line.slice("data:".length).trim() }))].slice(-KEPT);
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
