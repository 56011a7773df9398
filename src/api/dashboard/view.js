// Builds the page's elements. Whatever comes from the API enters as a text node, never as markup.

const MOST_COLOURED = 2000;
const TONES = { idle: "good", running: "accent", retrying: "warn", late: "warn", differs: "bad", blocked: "bad", delivered: "good", pending: "accent", open: "accent", waiting: "warn", delete: "warn", failed: "bad", "dead-letter": "bad" };

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter((child) => child != null));
  return made;
}

/** Leaves alone what has not changed, so that a selection survives and a screen reader stays quiet. */
export function fill(parent, ...children) {
  const fresh = element("div", {}, ...children).childNodes;
  const same = fresh.length === parent.childNodes.length && [...fresh].every((node, at) => node.isEqualNode(parent.childNodes[at]));
  if (!same) parent.replaceChildren(...fresh);
}

export const span = (className, text) => element("span", { className }, text);
export const code = (text) => element("code", {}, text ?? "none");
export const badge = (word) => span(`badge ${TONES[word] ?? "quiet"}`, word);

/** Shows in `output` what `action` gives, or why it failed. Only the latest action may write there. */
export async function report(output, action) {
  const turn = clear(output);
  fill(output, span("quiet", "Working…"));
  const result = await action().catch((problem) => span("bad", problem.message));
  if (output.turn === turn) fill(output, ...[result].flat());
}

/** Disables `button` while `action` runs. Unlike `disabled`, `aria-disabled` leaves the keyboard's focus on it. */
export async function whileBusy(button, action) {
  button.ariaDisabled = true;
  try {
    return await action();
  } finally {
    button.ariaDisabled = false;
  }
}

// A busy button takes no click, which also stops Enter in its form. No button takes the second click of a double click:
// by then the first may have been answered, and the button may stand for something else.
document.addEventListener(
  "click",
  (event) => {
    const button = event.target.closest("button");
    if (!button || (button.ariaDisabled !== "true" && event.detail < 2)) return;
    event.preventDefault();
    event.stopPropagation();
  },
  { capture: true },
);

export function clear(output) {
  output.replaceChildren();
  return (output.turn = Symbol());
}

/** Colours JSON without parsing it, which would round its long numbers. */
export function record(json, longest = MOST_COLOURED) {
  const rest = json.length > longest ? span("warn", `… (cut after ${count(MOST_COLOURED)} of ${count(json.length)} characters)`) : json.slice(MOST_COLOURED);
  const pieces = json.slice(0, MOST_COLOURED).split(/("(?:[^"\\]|\\.)*":?)/);
  return element("code", {}, ...pieces.map((piece, at) => (at % 2 ? span(piece.endsWith(":") ? "quiet" : "string", piece) : piece)), rest);
}

export const count = (number) => number.toLocaleString();
export const amount = (number, plural) => `${count(number)} ${number === 1 ? plural.replace(/s$/, "") : plural}`;

export function duration(seconds) {
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${Math.round(seconds / size)} ${unit}`;
}

export function moment(iso) {
  if (!iso) return "never";
  const ahead = (Date.parse(iso) - Date.now()) / 1000;
  const words = Math.abs(ahead) < 1 ? "now" : ahead > 0 ? `in ${duration(ahead)}` : `${duration(-ahead)} ago`;
  return element("time", { dateTime: iso, title: new Date(iso).toLocaleString() }, words);
}
