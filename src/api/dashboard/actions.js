// What people have changed in the chosen job, newest first.

import * as api from "./api.js";
import { byId, element, fill, span } from "./view.js";

const SHOWN = 20;
/** Nothing in a job's status tells of every action, so they are asked for at intervals. */
const RELOAD_MS = 3000;

let job, loadedAt, newest;

/** Calls `onAction` when someone has done something to the job. */
export function show(name, onAction) {
  if (name === job && Date.now() - loadedAt < RELOAD_MS) return;
  if (name !== job) for (const id of ["actions", "actions-note"]) byId(id).replaceChildren();
  [job, loadedAt] = [name, Date.now()];
  load(name, onAction);
}

async function load(name, onAction) {
  const found = await api.ask("actions", { job: name, newest: true, limit: SHOWN + 1 }).catch((problem) => problem);
  if (name !== job) return;
  if (found instanceof Error) return fill(byId("actions-note"), found.message);
  const before = newest;
  newest = JSON.stringify(found.at(-1));
  if (newest !== before) onAction();
  fill(byId("actions"), ...found.slice(-SHOWN).reverse().map(item));
  fill(byId("actions-note"), found.length > SHOWN ? `The last ${SHOWN}. “tidepoll actions” lists all.` : found.length ? null : "None.");
}

function item({ at, who, action, detail }) {
  return element("li", {}, element("b", {}, action), ` · ${who}`, span("quiet", ` · ${new Date(at).toLocaleString()}${detail && ` · ${detail}`}`));
}
