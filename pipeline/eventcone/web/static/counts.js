// The Counts page: totals, a chart over time, turning movements and speeds. Every number links to its events.

import { getJson, runPeriodically, sendRequest, sleep, toPageUrl } from "./api.js";
import { makeCorrectionList } from "./corrections.js";
import { makeCountChart } from "./count_chart.js";
import { formatCount, formatSentence, makeEl, makeEmptyState, makeTable, makeTile, saveBlob, setChildren } from "./dom.js";
import { FilterForm, toChoices } from "./filters.js";
import { makeQualityPanel, makeRecountNotice } from "./notices.js";

const BINS_S = { "1s": 1, "10s": 10, "1min": 60, "5min": 300, "15min": 900, "1h": 3600, "1d": 86400 };
const MAX_BIN_COUNT = 60;
/** A live log grows while the page is open, so its bins cover at least this. */
const MIN_LIVE_SPAN_S = 3600;
const REFRESH_MS = 10000;

/** @param {HTMLElement} root @param {PageContext} context */
export async function renderCountsPage(root, context) {
  const { site, signal } = context;
  const form = new FilterForm("counts", context);
  const [, { quality }] = await Promise.all([form.addSourceFields(), getJson("/api/recordings")]);
  const spanS = Math.max(site.span_s, site.live ? MIN_LIVE_SPAN_S : 0);
  const defaultBin = Object.keys(BINS_S).find((name) => spanS <= MAX_BIN_COUNT * BINS_S[name]) ?? "1d";
  form.addClassField();
  form.addTimeFields();
  form.addSelect("Bin", "bin", "Automatic", toChoices(Object.keys(BINS_S)));
  const [totals, turns, speeds] = ["totals", "turns", "speeds"].map((id) => makeEl("section", { id }));
  const error = makeEl("p", { class: "error", role: "alert" });
  let latestRequestId = 0;

  /** A refresh leaves out the turning movements, which read tracks. */
  async function loadCounts({ isRefresh = false } = {}) {
    const [{ bin = defaultBin, ...filters }, requestId] = [form.values, isRefresh ? latestRequestId : ++latestRequestId];
    const query = { ...filters, time_zone: site.time_zone };
    const makeUrl = (more) => toPageUrl("events", { ...filters, ...more, sort: "time" });
    async function loadSection(section, path, more, makeContent) {
      section.ariaBusy = String(!isRefresh);
      const content = await getJson(path, { ...query, ...more }, { signal }).then(makeContent, ({ status, message }) => {
        if (requestId === latestRequestId && status !== 404) setChildren(error, formatSentence(message));
        return status === 404 && section === totals && makeNoLinesState(filters);
      });
      if (requestId === latestRequestId) setChildren(section, content).ariaBusy = "false";
    }
    setChildren(error);
    await Promise.all([
      loadSection(totals, "/api/counts", { bin, type: "crossed,entered" }, ({ counts }) =>
        counts.length ? makeTotals(site, counts, bin, makeUrl) : makeNoLinesState(filters),
      ),
      loadSection(speeds, "/api/speeds", {}, (body) => makeSpeeds(site, body.speeds, makeUrl)),
    ]);
    if (!isRefresh)
      await loadSection(turns, "/api/turns", {}, ({ sites }) =>
        sites.map((each) => makeTurns(each, sites.length > 1, makeUrl)),
      );
  }

  async function saveWorkbook() {
    const { camera, stream, since, until, bin } = form.values;
    setChildren(workbookButton, "Preparing…").disabled = true;
    await sendRequest("/api/study.xlsx", { camera, stream, since, until, bin, time_zone: site.time_zone }, { signal })
      .then(async (response) => saveBlob(await response.blob(), "study.xlsx"))
      .catch(({ message }) => setChildren(error, formatSentence(message)));
    setChildren(workbookButton, "Download the workbook").disabled = false;
  }
  const workbookButton = makeEl("button", { type: "button", class: "primary", onclick: saveWorkbook }, "Download the workbook");
  form.listen(loadCounts);
  form.node.append(workbookButton);
  const notices = [makeRecountNotice(site), quality && quality.verdict !== "good" && makeQualityPanel(quality)];
  setChildren(root, form.node, error, notices, makeCorrectionList(context), totals, turns, speeds);
  addEventListener("corrected", () => loadCounts(), { signal });
  await loadCounts();
  if (site.live) sleep(REFRESH_MS).then(() => runPeriodically(signal, REFRESH_MS, () => loadCounts({ isRefresh: true })));
}

const makeNoLinesState = (filters) =>
  Object.keys(filters).length
    ? makeEmptyState("Nothing was counted", "No line or zone was observed with these filters. Widen them, or clear them.")
    : makeEmptyState("No lines or zones yet", [
        makeEl("a", { href: "#draw" }, "Draw them"),
        ", or start from the proposed ones.",
      ]);

/** Returns the sum of `rows`; null if none of them was observed. @param {CountRow[]} rows */
const sumCounts = (rows) =>
  rows.some(({ count }) => count != null) ? rows.reduce((total, { count }) => total + count, 0) : null;

const makeCountLink = (count, href) =>
  count == null ? makeEl("i", { class: "note" }, "not observed") : count ? makeEl("a", { href }, formatCount(count)) : "0";

/** @param {Site} site @param {CountRow[]} counts */
function makeTotals(site, counts, bin, makeUrl) {
  const formatPlace = (/** @type {CountRow} */ { camera, zone }) => (site.cameras.length > 1 ? `${camera}: ${zone}` : zone);
  const toFilter = ({ camera, type, zone }) => ({ type, zone, camera: site.cameras.length > 1 ? camera : null });
  const places = [...Map.groupBy(counts, formatPlace)];
  const getClassFilter = (row) => `${row.class}/${row.subclass || "undecided"}`;
  const classes = [
    ...Map.groupBy(
      counts.filter((row) => row.count),
      getClassFilter,
    ),
  ].toSorted();
  const titles = classes.map(([, [row]]) => {
    const hasDecided = classes.some(([, [other]]) => other.class === row.class && other.subclass);
    return row.subclass || (hasDecided ? `${row.class}, undecided` : row.class);
  });
  const rows = places.flatMap(([place, placeRows]) =>
    [...Map.groupBy(placeRows, (row) => row.direction)].map(([direction, flow]) => {
      const [filter, total] = [{ ...toFilter(flow[0]), direction }, sumCounts(flow)];
      const cells = classes.map(([name]) => {
        const count = sumCounts(flow.filter((row) => getClassFilter(row) === name)) ?? (total == null ? null : 0);
        return makeCountLink(count, makeUrl({ ...filter, class: name }));
      });
      return [place, flow[0].type === "entered" ? "entered" : direction, makeCountLink(total, makeUrl(filter)), ...cells];
    }),
  );
  const tiles = places.map(([place, placeRows]) => {
    const label = `${placeRows[0].type} ${place}`;
    return makeTile(formatCount(sumCounts(placeRows)), label, { href: makeUrl(toFilter(placeRows[0])) });
  });
  const charts = places.map(([place, placeRows]) =>
    makeCountChart(`${place}, by ${bin}`, placeRows, (more) => makeUrl({ ...toFilter(placeRows[0]), ...more })),
  );
  return [
    makeEl("div", { class: "tiles" }, tiles),
    makeTable(["Line or zone", "Direction", "Total", ...titles], rows, 2),
    makeEl("h2", {}, "Over time"),
    makeEl("div", { class: "charts" }, charts),
  ];
}

function makeTurns({ name, filter, turns, diagram }, showName, makeUrl) {
  const rows = turns
    .filter(({ from, to, count }) => count || from !== to)
    .map(({ from, to, turn, count }) => [
      from,
      to,
      turn,
      makeCountLink(count, makeUrl({ ...filter, from_arm: from, to_arm: to })),
    ]);
  const image = diagram && makeEl("img", { class: "panel diagram", src: diagram, alt: "Turning diagram" });
  return [
    makeEl("h2", {}, `Turning movements${showName ? `: ${name}` : ""}`),
    makeEl("div", { class: "charts" }, makeTable(["From", "To", "Turn", "Vehicles"], rows, 3), image),
  ];
}

/** @param {Site} site */
function makeSpeeds(site, speeds, makeUrl) {
  const [symbol, factor] = site.units.speed;
  const rows = speeds.map((row) => {
    const type = row.zone ? (row.direction ? "crossed" : "exited") : "left";
    const label = row.subclass ? `${row.class}/${row.subclass}` : row.class;
    const href = makeUrl({ camera: row.camera, type, zone: row.zone, direction: row.direction, class: label, has_speed: true });
    const place = `${site.cameras.length > 1 ? `${row.camera}: ` : ""}${row.zone || "whole view"}`;
    const values = [row.mean_kmh, row.p85_kmh].map((kmh) => ((kmh / 3.6) * factor).toFixed(1));
    return [
      place,
      row.direction,
      row.subclass || row.class,
      ...[row.count, ...values].map((text) => makeEl("a", { href }, text)),
    ];
  });
  const titles = ["Where", "Direction", "Class", "With a speed", `Mean, ${symbol}`, `85th percentile, ${symbol}`];
  const advice = ["No road user has a speed here. ", makeEl("a", { href: "#calibrate" }, "A known length"), " may give them."];
  return [makeEl("h2", {}, "Speeds"), rows.length ? makeTable(titles, rows, 3) : makeEl("p", { class: "note" }, advice)];
}
