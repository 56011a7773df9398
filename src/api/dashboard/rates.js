// Each job's rate over time, worked out from its counts since the page was opened. It goes by `delivered`, since `sent`
// also counts the records that a sink has thrown away.

const KEPT_S = 300;
const SHORTEST_CHART_S = 20;
const SMOOTHING_S = 5;

let samples = new Map();

export function sample(jobs) {
  const at = Date.now() / 1000;
  const extend = ({ name, delivered: total }) => {
    const kept = (samples.get(name) ?? []).filter((old) => old.at > at - KEPT_S);
    const base = kept.findLast((old) => old.at <= at - SMOOTHING_S) ?? kept[0];
    const rate = base && at > base.at ? Math.max(0, total - base.total) / (at - base.at) : null;
    return [name, [...kept, { at, total, rate }]];
  };
  samples = new Map(jobs.map(extend));
}

const series = (job) => (samples.get(job) ?? []).filter(({ rate }) => rate !== null);
const highest = (points) => Math.max(0, ...points.map(({ rate }) => rate));
const words = (rate) => rate.toLocaleString(undefined, { notation: "compact", maximumFractionDigits: rate < 10 || rate >= 1000 ? 1 : 0 });

export const now = (...jobs) => words(jobs.reduce((sum, job) => sum + (samples.get(job)?.at(-1).rate ?? 0), 0));
export const peak = (job) => words(highest(series(job)));

export function chartedSeconds(job) {
  const points = series(job);
  return Math.max(SHORTEST_CHART_S, points.length ? points.at(-1).at - points[0].at : 0);
}

export function chart(job) {
  const points = series(job);
  const [top, width] = [highest(points) || 1, chartedSeconds(job)];
  const x = ({ at }) => (100 - (100 * (points.at(-1).at - at)) / width).toFixed(2);
  const line = points.map((point) => `${x(point)},${(100 - (90 * point.rate) / top).toFixed(1)}`).join(" ");
  const svg = shape("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": true });
  if (points.length) {
    svg.append(shape("polygon", { points: `${x(points[0])},100 ${line} 100,100` }), shape("polyline", { points: line }));
  }
  return svg;
}

function shape(tag, attributes) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return made;
}
