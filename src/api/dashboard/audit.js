// The chosen job's copies: what the last comparison and audit found, and an audit or a repair with its example rows.

import * as api from "./api.js";
import { amount, byId, clear, count, element, fill, moment, record, report, span, whileBusy } from "./view.js";

const FAULTS = ["missing", "extra", "different"];
const result = byId("audit-result");

let job, family;

const hasFaults = (audit) => FAULTS.some((kind) => audit[kind] > 0);
export const differs = (job) => job.last_audit?.some(hasFaults) ?? false;
const counts = (found, kinds) => kinds.filter((kind) => found[kind] > 0).map((kind) => `${count(found[kind])} ${kind}`).join(", ");

export function lastComparison({ last_comparison: last }) {
  if (!last) return ["never"];
  return [moment(last.at), `: ${amount(last.rows, "rows")}, ${counts(last, ["changed", "deleted"]) || "no change"}`];
}

export function lastAudit({ last_audit: audits }) {
  if (!audits?.length) return ["never"];
  const ofSinks = audits.flatMap((audit, at) => [at ? "; " : ": ", audits.length > 1 ? `${audit.sink}: ` : null, verdict(audit)]);
  return [moment(audits[0].at), ...ofSinks];
}

/** An audit that could not run keeps the counts of the one before. */
function verdict(audit) {
  if (audit.error) return span("bad", `it could not run: ${audit.error}`);
  if (audit.repaired) return span("good", hasFaults(audit) ? `repaired ${counts(audit, FAULTS)}` : "repaired");
  if (hasFaults(audit)) return span("bad", counts(audit, FAULTS));
  return span("good", audit.pending ? `no fault, ${count(audit.pending)} pending` : "no fault");
}

export function show(status, jobs) {
  if (status.name !== job?.name) clear(result);
  job = status;
  family = jobs.filter((other) => job.family && other.family === job.family && other.can_be_audited);
  byId("copy").hidden = !job.can_be_audited && !job.last_audit && !job.last_comparison;
  byId("audit").hidden = !job.can_be_audited;
  byId("audit-family").hidden = family.length < 2;
  byId("repair").hidden = !job.can_be_audited || !differs(job);
  fill(byId("audit-family"), `Audit all ${count(family.length)} tables`);
  fill(byId("last-comparison"), ...lastComparison(job));
  fill(byId("last-audit"), ...lastAudit(job));
}

/** One job at a time, to spare the source. What is wrong comes first, and a job that fails keeps no other from its audit. */
async function auditEach(jobs, repair) {
  const [wrong, right] = [[], []];
  for (const { name } of jobs) {
    try {
      const audits = await api.exactly(await api.send("POST", api.route(name, "audit"), { repair }));
      for (const audit of audits) (hasFaults(audit) ? wrong : right).push(findings(audit));
    } catch (problem) {
      wrong.push(element("p", {}, element("b", {}, `${name}: `), span("bad", problem.message)));
    }
  }
  return [...wrong, ...right];
}

const run = (button, jobs, repair) => whileBusy(button, () => report(result, () => auditEach(jobs, repair)));

function findings(audit) {
  const { job, sink, source_rows, target_rows, examples, help } = audit;
  const sizes = ` · ${amount(source_rows, "rows")} in the source, ${count(target_rows)} in the copy · ${new Date(audit.at).toLocaleString()}`;
  const faults = audit.missing + audit.extra + audit.different;
  return element(
    "div",
    {},
    element("p", {}, element("b", {}, `${job} → ${sink}: `), verdict(audit), span("quiet", sizes)),
    help && element("p", { className: "warn" }, help),
    element("ul", {}, ...examples.map(example)),
    examples.length < faults ? element("p", { className: "quiet" }, `These are ${count(examples.length)} of ${amount(faults, "rows")}.`) : null,
  );
}

function example({ kind, key, columns }) {
  const row = key === null ? "a row without a key" : record(JSON.stringify(key));
  return element("li", {}, span("kind", kind), " ", row, columns.length ? ` in ${columns.join(", ")}` : null);
}

byId("audit").onclick = ({ target }) => run(target, [job], false);
byId("audit-family").onclick = ({ target }) => run(target, family, false);
byId("repair").onclick = ({ target }) => {
  const question = `Repair the copy of ${job.name}? Its missing and different rows are written, and its extra rows are deleted.`;
  if (confirm(question)) run(target, [job], true);
};
