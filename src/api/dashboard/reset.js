// The reset form. Only the job and value whose dry run is on the screen can be confirmed.

import * as api from "./api.js";
import { amount, byId, clear, code, element, fill, report, span, whileBusy } from "./view.js";

const RESETS_SHOWN = 5;
const [form, input, result, button] = ["reset", "reset-to", "reset-result", "reset-confirm"].map(byId);

let job, proposal;

export function choose(name) {
  job = name;
  form.reset();
  withdraw();
  byId("history").replaceChildren();
  showHistory();
}

function withdraw() {
  proposal = undefined;
  button.hidden = true;
  clear(result);
}

export async function showHistory() {
  const history = await api.get(job, "watermark/history").catch(() => null);
  if (history?.job !== job) return;
  const line = ({ at, who, from, to }) => element("li", {}, code(from), " → ", code(to), ` · ${who} · ${new Date(at).toLocaleString()}`);
  fill(byId("history"), ...history.resets.slice(-RESETS_SHOWN).reverse().map(line));
  const earlier = history.positions.map(({ watermark }) => watermark).filter(Boolean).reverse();
  fill(byId("reset-values"), ...[...new Set(["start", "now", ...earlier])].map((value) => element("option", { value })));
}

input.oninput = withdraw;

form.onsubmit = (event) => {
  event.preventDefault();
  withdraw();
  const asked = (proposal = { job, to: input.value.trim() });
  const dryRun = async () => {
    const { previous, watermark, would_deliver } = await api.post(asked.job, "watermark/reset", { to: asked.to, dry_run: true });
    if (proposal === asked) {
      fill(button, `Reset ${asked.job} to ${asked.to}`);
      button.hidden = false;
    }
    const effect = would_deliver ? `${amount(would_deliver.count, would_deliver.unit)} would be delivered.` : "This source cannot tell how much would be delivered.";
    const skips = would_deliver?.count === 0 && watermark !== previous && !["start", "now"].includes(asked.to);
    const warning = span("warn", " Nothing follows that value now, and whatever arrives later up to it will be skipped. “now” skips only what exists.");
    return ["The watermark would go from ", code(previous), " to ", code(watermark), ". ", element("b", {}, effect), skips ? warning : null];
  };
  whileBusy(event.submitter, () => report(result, dryRun));
};

button.onclick = () => {
  const asked = proposal;
  withdraw();
  input.focus();
  report(result, async () => {
    const { previous, watermark } = await api.post(asked.job, "watermark/reset", { to: asked.to });
    showHistory();
    return ["The watermark was reset from ", code(previous), " to ", code(watermark), "."];
  });
};
