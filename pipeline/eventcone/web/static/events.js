// The Events page: the log, filtered and paginated.

import { buildUrl, getJson, runPeriodically } from "./api.js";
import { EventCardList } from "./cards.js";
import { makeCorrectionList } from "./corrections.js";
import { formatCount, formatPlural, formatSentence, makeEl, makeEmptyState, setChildren } from "./dom.js";
import { FilterForm, toChoices } from "./filters.js";

const PAGE_SIZE = 48;
const REFRESH_MS = 2000;
/** Counting scans a whole index, so a live log's total is updated only on every tenth refresh. */
const REFRESHES_PER_COUNT = 10;

/** @param {HTMLElement} root @param {PageContext} context */
export async function renderEventsPage(root, context) {
  const { site, signal, params } = context;
  const form = await makeFilterForm(context);
  if (signal.aborted) return;
  const cards = new EventCardList(site, signal);
  const [countLabel, errorLabel] = [makeEl("span", { id: "event-count" }), makeEl("p", { class: "error", role: "alert" })];
  const download = makeEl("a", { download: "events.csv" }, "Download as CSV");
  const makePageHandler = (change) => () => [change(), loadPage(), scrollTo(0, 0)];
  const back = makeEl("button", { disabled: true, onclick: makePageHandler(() => cursors.pop()) }, "← Previous");
  const forward = makeEl("button", { disabled: true, onclick: makePageHandler(() => cursors.push(nextCursor)) }, "Next →");
  const rangeLabel = makeEl("span", { class: "note" });
  const emptyLog = makeEmptyState("No events", site.live ? "They appear here as they happen." : "The rules found nothing.");
  let [cursors, nextCursor, latestRequestId, refreshCount] = [[], null, 0, 0];

  async function loadPage({ withCount = false, inBackground = false } = {}) {
    const { sort, ...values } = form.values;
    const filters = { ...values, time_zone: site.time_zone };
    const requestId = ++latestRequestId;
    if (!inBackground) back.disabled = forward.disabled = true;
    try {
      const [page, all] = await Promise.all([
        getJson("/api/events", { ...filters, sort, limit: PAGE_SIZE, cursor: cursors.at(-1) }),
        withCount && getJson("/api/total", filters),
      ]);
      if (requestId !== latestRequestId) return;
      cards.showEvents(
        page.events,
        Object.keys(values).length ? makeEmptyState("No events match", "Widen the filters, or clear them.") : emptyLog,
      );
      nextCursor = page.next;
      [back.disabled, forward.disabled] = [!cursors.length, !nextCursor];
      const first = cursors.length * PAGE_SIZE;
      setChildren(
        rangeLabel,
        page.events.length > 0 && `${formatCount(first + 1)} to ${formatCount(first + page.events.length)}`,
      );
      if (all) setChildren(countLabel, formatPlural(all.total, "event"));
      download.href = buildUrl("/api/events.csv", { ...filters, sort });
      setChildren(errorLabel);
    } catch (error) {
      if (requestId !== latestRequestId) return;
      // The previous results do not match these filters.
      cards.showEvents([], error.status === 404 ? emptyLog : makeEl("div"));
      [back.disabled, refreshCount] = [!cursors.length, -1];
      download.removeAttribute("href");
      for (const node of [countLabel, rangeLabel]) setChildren(node);
      setChildren(errorLabel, error.status !== 404 && formatSentence(error.message));
    }
  }

  form.listen(() => {
    cursors = [];
    loading = loadPage({ withCount: true });
  });
  addEventListener("corrected", () => loadPage({ withCount: true, inBackground: true }), { signal });
  setChildren(
    root,
    form.node,
    makeCorrectionList(context),
    makeEl("p", { class: "results-bar" }, countLabel, download),
    errorLabel,
    cards.node,
    makeEl("div", { class: "pager" }, back, rangeLabel, forward),
  );
  let loading = loadPage({ withCount: true });
  await loading;
  if (/^\d+$/.test(params.event)) {
    const eventRequest = getJson(`/api/events/${params.event}`, { time_zone: site.time_zone });
    await eventRequest.then(
      (event) => signal.aborted || cards.open(event),
      (error) => setChildren(errorLabel, formatSentence(error.message)),
    );
  }
  if (!site.live) return;
  runPeriodically(signal, REFRESH_MS, async () => {
    await loading;
    if (!cursors.length) await loadPage({ withCount: ++refreshCount % REFRESHES_PER_COUNT === 0, inBackground: true });
  });
}

/** @param {PageContext} context */
async function makeFilterForm(context) {
  const [form, { site }] = [new FilterForm("events", context), context];
  await form.addSourceFields();
  form.addSelect("Type", "type", "All", Object.entries(site.types), 0);
  form.addSelect("Line or zone", "zone", "All", toChoices(site.zones));
  form.addSelect("Direction", "direction", "All", []);
  form.addSelect("From arm", "from_arm", "Any", []);
  form.addSelect("To arm", "to_arm", "Any", []);
  form.addClassField();
  const levels = { minor: "Minor and up", moderate: "Moderate and up", severe: "Severe" };
  form.addSelect("Severity", "severity", "Any or none", Object.entries(levels));
  form.addSelect("Speed", "has_speed", "Known or not", [["true", "Known"]], 2);
  form.addTimeFields();
  form.addSelect("Order", "sort", "Newest first", Object.entries({ time: "Oldest first", severity: "Worst first" }));
  return form;
}
