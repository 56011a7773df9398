// The only way to the daemon. The token stays in this tab's storage, and travels only in a header.

const KEY = "tidepoll-token";
const TIMEOUT_MS = 10_000;

export const token = {
  get: () => sessionStorage.getItem(KEY),
  set: (value) => sessionStorage.setItem(KEY, value),
  forget: () => sessionStorage.removeItem(KEY),
};

/** An answer other than 2xx. `status` is 0 if none came. */
export class Problem extends Error {
  constructor(status, ...sentences) {
    super(sentences.filter(Boolean).join(" — "));
    this.status = status;
  }
}

/** Paths are relative, so that the page works under a reverse proxy's prefix. */
export async function send(method, path, parameters = {}, signal = undefined, more = {}) {
  if (/[^ -~]/.test(token.get())) throw new Problem(401, "A token holds only ASCII.");
  const query = String(new URLSearchParams(parameters));
  const headers = { ...more.headers, Authorization: `Bearer ${token.get()}` };
  const options = { method, signal, cache: "no-store", headers, body: more.body };
  const reply = await fetch(`v1/${path}${query && `?${query}`}`, options).catch(() => {
    throw new Problem(0, "The daemon does not answer.");
  });
  if (reply.ok) return reply;
  const problem = await reply.json().catch(() => ({ title: `HTTP ${reply.status}` }));
  throw new Problem(reply.status, problem.detail ?? problem.title, problem.help);
}

export const route = (job, rest) => `jobs/${encodeURIComponent(job)}/${rest}`;
export const jobs = async () => (await send("GET", "jobs", {}, AbortSignal.timeout(TIMEOUT_MS))).json();
export const get = async (job, rest, parameters) => (await send("GET", route(job, rest), parameters)).json();
export const post = async (job, rest, parameters, signal) => (await send("POST", route(job, rest), parameters, signal)).json();
