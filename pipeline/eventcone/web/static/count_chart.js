// A bar chart of the counts at one line or zone, stacked by direction.

import { formatCount, formatElapsed, makeEl, makeSvg } from "./dom.js";
import { formatDateTime } from "./event_text.js";

/** A bin is complete if its observed fraction rounds to 100%, as in the workbook. */
const MIN_COMPLETE_FRACTION = 0.995;

/** `makeUrl(filter)` returns the address of the events of one bar. @param {CountRow[]} rows */
export function makeCountChart(title, rows, makeUrl) {
  const bins = [...Map.groupBy(rows, (row) => row.start_s).values()];
  const directions = [...new Set(rows.map((row) => row.direction))];
  const sumCounts = (subset) => subset.reduce((total, { count }) => total + count, 0);
  const maxCount = Math.max(1, ...bins.map(sumCounts));
  const formatStart = (/** @type {CountRow[]} */ [{ start, start_s }]) =>
    start ? formatDateTime(start) : formatElapsed(start_s, 0);
  const columns = bins.map((bin, index) => {
    const [{ start, start_s, observed }, next] = [bin[0], bins[index + 1]?.[0]];
    // The outer bins keep the bounds of the page's filter, which may lie inside them.
    const bounds = { ...(index > 0 && { since: start ?? start_s }), ...(next && { until: next.start ?? next.start_s }) };
    const coverage =
      observed < MIN_COMPLETE_FRACTION ? `, ${observed ? `${Math.round(100 * observed)}%` : "not"} observed` : "";
    let y = maxCount;
    const bars = directions.map((direction, series) => {
      const count = sumCounts(bin.filter((row) => row.direction === direction));
      const label = `${formatStart(bin)}: ${count} ${direction}${coverage}`;
      y -= count;
      return (
        count > 0 &&
        makeSvg(
          "a",
          { href: makeUrl({ ...bounds, direction }), class: `c${series % 8}` },
          makeSvg("rect", { x: index + 0.1, width: 0.8, y, height: count }, makeSvg("title", {}, label)),
        )
      );
    });
    const shade = { class: observed ? "partial" : "unobserved", x: index, width: 1, height: maxCount };
    return [coverage && makeSvg("rect", shade, makeSvg("title", {}, formatStart(bin) + coverage)), bars];
  });
  const makeKey = (name, style) => makeEl("span", { class: style }, makeEl("i"), name);
  const legend = [
    directions.map((direction, series) => direction && makeKey(direction, `c${series % 8}`)),
    rows.some(({ observed }) => observed > 0 && observed < MIN_COMPLETE_FRACTION) && makeKey("partly observed", "partial"),
    rows.some(({ observed }) => !observed) && makeKey("not observed", "unobserved"),
  ];
  return makeEl(
    "figure",
    { class: "panel chart" },
    makeEl("figcaption", {}, makeEl("h3", {}, title), makeEl("span", { class: "legend" }, legend)),
    makeEl("p", { class: "axis" }, formatCount(maxCount)),
    makeSvg("svg", { viewBox: `0 0 ${bins.length} ${maxCount}`, preserveAspectRatio: "none" }, columns),
    makeEl(
      "p",
      { class: "axis" },
      [bins[0], bins.at(-1)].map((bin) => makeEl("span", {}, formatStart(bin))),
    ),
  );
}
