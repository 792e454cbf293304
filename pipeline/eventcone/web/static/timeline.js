// What is drawn along a player's time axis, and a drive's route.

import { formatElapsed, makeEl, makeSvg, setChildren } from "./dom.js";

const ROUTE_PX = [340, 170];

/** Returns a mark for an event, at `fraction` of the timeline. `onclick` is optional. */
export const makeMark = (fraction, level, title, onclick) =>
  makeSvg(
    "g",
    { class: `mark ${level}`, onclick },
    makeSvg("title", {}, title),
    makeSvg("line", { x1: `${100 * fraction}%`, x2: `${100 * fraction}%`, y1: level ? "0" : "35%", y2: "100%" }),
    makeSvg("line", { x1: `${100 * fraction}%`, x2: `${100 * fraction}%`, y2: "100%", class: "hit-area" }),
  );

/**
 * Returns the unobserved intervals and the event marks of a recording.
 * @param {{duration_s: number, gaps: Point[], marks: TimelineMark[]}} timeline @param {(mark: TimelineMark) => void} onSelect
 */
export function makeTimelineNodes({ duration_s: durationS, gaps, marks }, onSelect) {
  const toPercent = (seconds) => `${(100 * seconds) / durationS}%`;
  const formatTitle = ({ title, count, time_s }) => `${title}${count > 1 ? ` × ${count}` : ""} at ${formatElapsed(time_s)}`;
  return [
    gaps.map(([startS, endS]) =>
      makeSvg(
        "rect",
        { class: "unobserved", x: toPercent(startS), width: toPercent(endS - startS), height: "100%" },
        makeSvg("title", {}, "Not observed"),
      ),
    ),
    marks.map((mark) => makeMark(mark.time_s / durationS, mark.level, formatTitle(mark), () => onSelect(mark))),
  ];
}

/** Returns path data through `points`, with a gap at each that is null. */
const toPathData = (points) => points.map((point, k) => (point ? `${points[k - 1] ? "L" : "M"}${point}` : "")).join("");

/** The speed and route of a drive. Each of `points` is [time in s, speed in m/s, metres east, metres north]. */
export class DriveView {
  #marker = makeSvg("circle", { class: "own-position", r: 5 });
  #speedLabel = makeEl("b");
  #points;
  #pixels;
  #unit;

  /** @param {Site} site @param {number[][]} points @param {TimelineMark[]} marks */
  constructor(site, points, durationS, marks) {
    [this.#points, this.#unit] = [points, site.units.speed];
    const maxSpeedMps = Math.max(5, ...points.map(([, speed]) => speed));
    const trace = points.map(([timeS, speed]) => speed != null && [timeS / durationS, 1 - (0.9 * speed) / maxSpeedMps]);
    this.speedTrace = makeSvg(
      "svg",
      { viewBox: "0 0 1 1", preserveAspectRatio: "none" },
      makeSvg("path", { class: "speed", d: toPathData(trace) }),
    );
    const located = points.filter(([, , east]) => east != null);
    const bounds = [2, 3].map((axis) => [Math.min, Math.max].map((select) => select(...located.map((point) => point[axis]))));
    const scale = Math.min(...bounds.map(([low, high], axis) => (ROUTE_PX[axis] - 30) / Math.max(high - low, 20)));
    this.#pixels = points.map(
      ([, , ...position]) =>
        position[0] != null &&
        bounds.map(([low, high], axis) => ROUTE_PX[axis] / 2 + (axis ? -scale : scale) * (position[axis] - (low + high) / 2)),
    );
    const incidents = marks.map(({ time_s, level }) => {
      const [cx, cy] = this.#pixels[this.#findIndex(time_s)] || [];
      return cx != null && makeSvg("circle", { class: `incident ${level}`, cx, cy, r: 4 });
    });
    const route = makeSvg("path", { class: "route", d: toPathData(this.#pixels) });
    this.node = makeEl(
      "div",
      {},
      makeEl("p", { class: "own-speed" }, "Own speed ", this.#speedLabel),
      located.length > 0 &&
        makeSvg(
          "svg",
          { class: "birdseye", viewBox: `0 0 ${ROUTE_PX.join(" ")}`, role: "img", "aria-label": "Route" },
          route,
          incidents,
          this.#marker,
        ),
    );
  }

  showTime(timeS) {
    const index = this.#findIndex(timeS);
    const [speedMps, [cx, cy], [symbol, factor]] = [this.#points[index]?.[1], this.#pixels[index] || [-9, -9], this.#unit];
    setChildren(this.#speedLabel, speedMps == null ? "unknown" : `${Math.round(speedMps * factor)} ${symbol}`);
    this.#marker.setAttribute("transform", `translate(${cx} ${cy})`);
  }

  #findIndex(timeS) {
    return Math.max(
      this.#points.findLastIndex(([pointS]) => pointS <= timeS),
      0,
    );
  }
}
