// The only way to the daemon. The token stays in this tab's storage, and travels only in a header.

const KEY = "tidepoll-token";
const TIMEOUT_MS = 10_000;
const ROLES = ["viewer", "operator", "admin"];

/** Who is signed in: `{name, role}`. */
export let me;

/** Whether the role of who is signed in is at least `role`. Ask before a request that the daemon would refuse. */
export const may = (role) => ROLES.indexOf(me?.role) >= ROLES.indexOf(role);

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
export const ask = async (path, parameters) => (await send("GET", path, parameters, AbortSignal.timeout(TIMEOUT_MS))).json();
export const signIn = async () => (me = await ask("me"));
export const get = async (job, rest, parameters) => (await send("GET", route(job, rest), parameters)).json();
export const post = async (job, rest, parameters, signal) => (await send("POST", route(job, rest), parameters, signal)).json();

/** A reply's JSON with every digit of its numbers, in a browser that can keep them. Use it for what holds records. */
export async function exactly(reply) {
  const keep = (_name, value, context) => (typeof value === "number" && context && String(value) !== context.source ? JSON.rawJSON(context.source) : value);
  return JSON.parse(await reply.text(), keep);
}

/** Calls `handle(event, data)` for each line of data in server-sent events. EventSource cannot send the token. */
export async function readEvents(reply, signal, handle) {
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let unfinished = "", event; ; ) {
    const { done, value } = await reader.read();
    if (done) return;
    const lines = value.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop();
    for (const line of lines) {
      if (signal.aborted) return;
      if (line === "") event = undefined;
      else if (line.startsWith("event:")) event = line.slice("event:".length).trim();
      else if (line.startsWith("data:")) handle(event, line.slice("data:".length).trim());
    }
  }
}
