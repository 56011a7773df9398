// Signs in, and keeps the page up to date. The address holds the chosen job, and never keeps the token.

import * as api from "./api.js";
import * as detail from "./detail.js";
import * as table from "./jobs.js";
import * as rates from "./rates.js";
import { byId, fill } from "./view.js";

const REFRESH_MS = 1000;
const REFRESH_MS_PER_JOB = 5;

let jobs = [];
let refreshes = 0;
let fetchedAt, staleSince;
/** Shown until a job is chosen. It stays, so that a button never acts on another job than the one that was seen. */
let firstShown;

const address = () => new URLSearchParams(location.hash.slice(1));

function draw() {
  const wanted = address().get("job") ?? (firstShown ??= table.worstFirst(jobs)[0]?.name);
  const chosen = jobs.find(({ name }) => name === wanted);
  const [ofFamily] = table.worstFirst(jobs.filter(({ family }) => family === wanted));
  if (!chosen && ofFamily) return location.replace(`#${new URLSearchParams({ job: ofFamily.name })}`);
  table.show(jobs, chosen, staleSince);
  detail.show(chosen, jobs);
  byId("gone").hidden = Boolean(chosen) || wanted === undefined;
  fill(byId("gone"), `There is no job “${wanted}”. It may have been renamed or removed. Choose one from the list.`);
  byId("signed-in").classList.toggle("stale", Boolean(staleSince));
  if (!api.token.get()) document.title = "(signed out) tidepoll";
}

function showSignedIn(signedIn) {
  byId("sign-in").hidden = signedIn;
  byId("signed-in").hidden = byId("sign-out").hidden = byId("me").hidden = !signedIn;
  fill(byId("me"), signedIn ? `Signed in as ${api.me.name} (${api.me.role})` : null);
  document.body.className = signedIn ? `as-${api.me.role}` : "";
}

function askForToken(complaint) {
  api.token.forget();
  jobs = [];
  draw();
  showSignedIn(false);
  fill(byId("sign-in-error"), complaint);
  byId("token").focus();
}

async function fetchJobs() {
  if (!api.me) await api.signIn();
  return api.ask("jobs");
}

/** Starts a new round of refreshes, which ends the one before. */
async function refresh() {
  // What was fetched for one token must not stay in the page for the next.
  if (api.me) return location.reload();
  for (const round = ++refreshes; round === refreshes; ) {
    if (!api.token.get()) return askForToken();
    const answer = await fetchJobs().catch((problem) => problem);
    if (round !== refreshes) return;
    const failed = answer instanceof Error;
    fill(byId("connection"), failed && answer.status !== 401 ? `${answer.message} Trying again…` : null);
    if (answer.status === 401) return askForToken("The daemon does not accept that token.");
    if (failed) staleSince ??= fetchedAt ?? new Date();
    else {
      [jobs, fetchedAt, staleSince] = [answer, new Date(), undefined];
      rates.sample(jobs);
      showSignedIn(true);
    }
    draw();
    await new Promise((resolve) => setTimeout(resolve, Math.max(REFRESH_MS, jobs.length * REFRESH_MS_PER_JOB)));
  }
}

/** Takes the token out of a sign-in link, and so out of the address bar. */
function takeToken() {
  const fields = address();
  if (!fields.has("token")) return false;
  api.token.set(fields.get("token"));
  fields.delete("token");
  history.replaceState(null, "", location.pathname + (fields.size ? `#${fields}` : ""));
  return true;
}

byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  api.token.set(byId("token").value.trim());
  event.target.reset();
  refresh();
};

// Loading the page again leaves no record behind in it.
byId("sign-out").onclick = () => {
  api.token.forget();
  location.reload();
};

byId("filter").oninput = byId("only-troubled").onchange = draw;
document.addEventListener("visibilitychange", draw);
window.addEventListener("hashchange", () => (takeToken() ? refresh() : draw()));
window.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input, textarea, select")) return;
  event.preventDefault();
  byId("filter").focus();
});

takeToken();
refresh();
