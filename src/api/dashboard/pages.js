// A list that is fetched a page at a time, newest first. If a page cannot be fetched, the list is emptied and says why.

import { byId, fill, whileBusy } from "./view.js";

/** A list that keeps changing is fetched for at most one part in this many of the time. */
const PACE = 5;

/**
 * Runs the list `id`, with its `-title`, `-note`, `-older` and `-newer`. `fetchPage(start)` gives `{items, note, next}`, where `next`
 * is the `start` of the page of older items, if there are any. `onDraw` is given each page that is shown.
 */
export function paged(id, fetchPage, onDraw = () => {}) {
  const [list, title, note, older, newer] = ["", "-title", "-note", "-older", "-newer"].map((end) => byId(id + end));
  /** The start of each page that was opened. The first has none. */
  let starts = [];
  let next, version, timer;
  let [loads, busyUntil] = [0, 0];

  function draw(page) {
    const hadFocus = list.contains(document.activeElement);
    fill(list, ...page.items);
    if (hadFocus && !list.contains(document.activeElement)) title.focus();
    const isPaged = page.items.length && (page.next || starts.length);
    fill(note, page.note, isPaged ? ` Page ${starts.length + 1}, newest first.` : null);
    [next, older.hidden, newer.hidden] = [page.next, !page.next, !starts.length];
    onDraw(page);
  }

  async function load() {
    const [turn, began] = [++loads, Date.now()];
    busyUntil = Infinity;
    const page = await fetchPage(starts.at(-1)).catch((problem) => ({ items: [], note: problem.message, hasFailed: true }));
    if (turn !== loads) return;
    busyUntil = began + PACE * (Date.now() - began);
    if (page.hasFailed) [version, busyUntil] = [undefined, 0];
    else if (!page.items.length && starts.pop()) return load();
    draw(page);
  }

  async function turnTo(button, opened) {
    starts = opened;
    await whileBusy(button, load);
    list.scrollTop = 0;
  }

  older.onclick = () => turnTo(older, [...starts, next]);
  newer.onclick = () => turnTo(newer, starts.slice(0, -1));

  return {
    load,
    /** For another job, search or day: empties the list at once, and fetches its first page after `waitMs`. */
    restart(waitMs = 0) {
      [starts, loads, busyUntil] = [[], loads + 1, Infinity];
      draw({ items: [], note: "Loading…" });
      clearTimeout(timer);
      timer = setTimeout(load, waitMs);
    },
    /** Fetches the page again if `now`, which stands for the list's content, has changed. */
    refresh(now) {
      if (now === version || Date.now() < busyUntil) return;
      version = now;
      load();
    },
  };
}
