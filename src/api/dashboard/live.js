// The live window: a sample of the records that have landed. Arriving only fills a short list, and drawing has its own pace.

import * as api from "./api.js";
import { badge, byId, element, fill, record } from "./view.js";

const KEPT = 30;
const DRAW_EVERY_MS = 100;
const RETRY_MS = 2000;
const END_OF_DELETE = '"_deleted":true}';

const list = byId("live");
let followed, stream;
let undrawn = [];

/** A hidden tab lets go of its sample, since a browser allows only a few connections to one host. */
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
  const note = (text) => signal.aborted || fill(byId("live-note"), text);
  note("Connecting…");
  while (!signal.aborted) {
    try {
      const reply = await api.send("GET", api.route(job, "tail"), {}, signal);
      note("A sample of the records that have landed, newest first");
      await api.readEvents(reply, signal, (_event, json) => (undrawn = [...undrawn, { at: new Date(), json }].slice(-KEPT)));
    } catch (problem) {
      note(`Not connected. ${problem.message}`);
    }
    await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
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
    const kind = json.endsWith(END_OF_DELETE) ? [badge("delete"), " "] : [];
    list.prepend(element("li", {}, element("time", {}, at.toTimeString().slice(0, 8)), ...kind, record(json)));
  }
  while (list.children.length > KEPT) list.lastChild.remove();
}, DRAW_EVERY_MS);
