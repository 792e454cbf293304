// Draws a track sample over the video, and as a bird's-eye map.

import { makeSvg, setChildren } from "./dom.js";

const MAP_PX = 340;
const TRAIL_S = 3;
const DRIVING_RANGE_M = 60;

/**
 * Draws the boxes of `sample` and `shapes` into `svg`, which has the aspect ratio of the video behind it.
 * @param {SVGSVGElement} svg @param {TrackSample | null} sample @param {RuleShape[]} shapes @param {number[]} markedIds
 */
export function drawOverlay(svg, sample, shapes, markedIds) {
  if (!sample) return setChildren(svg);
  const scale = Math.min(svg.clientWidth / sample.size[0], svg.clientHeight / sample.size[1]);
  const size = sample.size.map((side) => side * scale);
  const toPixels = (/** @type {number[]} */ values) => values.map((value, k) => value * size[k % 2]);
  svg.setAttribute("viewBox", `0 0 ${size.join(" ")}`);
  const boxes = sample.objects.map(({ id, box, class: label }) => {
    const [x, y, right, bottom] = toPixels(box);
    const isMarked = markedIds.includes(id);
    return makeSvg(
      "g",
      { class: `object ${isMarked ? "marked" : ""}`, "data-track": id },
      makeSvg("rect", { x, y, width: Math.max(right - x, 0), height: Math.max(bottom - y, 0) }),
      (isMarked || right - x > 24) &&
        makeSvg("text", { x: Math.max(x, 2), y: Math.max(y - 5, 14) }, isMarked ? `${label} #${id}` : id),
    );
  });
  const visibleShapes = sample.turned ? [] : shapes.filter((shape) => shape.image);
  setChildren(
    svg,
    visibleShapes.map((shape) => makeOutline(shape, shape.image.map(toPixels))),
    boxes.toSorted((a, b) => a.classList.length - b.classList.length),
  );
}

/** @param {RuleShape} shape */
const makeOutline = (shape, points) =>
  makeSvg(
    "g",
    { class: `outline ${shape.directions ? "line" : "zone"}` },
    makeSvg("polygon", { points: points.join(" ") }),
    makeSvg("text", { x: points[0][0] + 4, y: points[0][1] - 5 }, shape.name.slice(0, 28)),
  );

/** The ground around the camera, which is at the bottom and faces up. */
export class BirdseyeMap {
  node = makeSvg("svg", { class: "birdseye", viewBox: `0 0 ${MAP_PX} ${MAP_PX}`, role: "img", "aria-label": "Bird's-eye map" });
  /** For a fixed camera it is set once, so that the scale does not change during playback. */
  #rangeM = 0;
  #unit;

  /** @param {Site} site */
  constructor(site) {
    this.#unit = site.units.length;
  }

  /** @param {TrackSample | null} sample @param {PlaybackWindow | null} playback @param {number[]} markedIds */
  draw(sample, playback, markedIds) {
    this.#rangeM ||= playback?.driving ? DRIVING_RANGE_M : measureRange(playback?.samples ?? []);
    if (!sample || !this.#rangeM || sample.pose.includes(null))
      return setChildren(this.node, playback && makeSvg("text", { x: "50%", y: "50%" }, "No positions on the ground here"));
    const [originX, originZ, heading] = sample.pose;
    const [pixelsPerM, sin, cos] = [(MAP_PX - 24) / this.#rangeM, Math.sin(heading), Math.cos(heading)];
    const toPixels = (/** @type {number[]} */ [x, z]) => [
      MAP_PX / 2 + pixelsPerM * ((x - originX) * cos - (z - originZ) * sin),
      MAP_PX - 16 - pixelsPerM * ((x - originX) * sin + (z - originZ) * cos),
    ];
    const trailStartS = playback.driving ? sample.time_s : sample.time_s - TRAIL_S;
    const recent = playback.samples.filter(({ time_s }) => time_s <= sample.time_s && time_s > trailStartS);
    const trails = Map.groupBy(recent.flatMap(({ objects }) => objects).filter(hasPosition), ({ id }) => id);
    const objects = sample.objects.filter(hasPosition).map(({ id, pose, size_m }) => {
      const [width, height] = size_m.map((sideM) => Math.max(sideM * pixelsPerM, 5));
      const transform = `translate(${toPixels(pose)}) rotate(${((pose[2] - heading) * 180) / Math.PI})`;
      return makeSvg(
        "g",
        { class: `object ${markedIds.includes(id) ? "marked" : ""}`, "data-track": id },
        makeSvg("polyline", { points: (trails.get(id) ?? []).map((earlier) => toPixels(earlier.pose)).join(" ") }),
        makeSvg("rect", { x: -width / 2, y: -height / 2, width, height, rx: 2, transform }),
      );
    });
    const outlines = playback.shapes
      .filter(({ ground }) => ground)
      .map((shape) => makeOutline(shape, shape.ground.map(toPixels)));
    const camera = makeSvg("path", { class: "own-position", d: `M${MAP_PX / 2},${MAP_PX - 22}l6,14h-12z` });
    setChildren(this.node, this.#makeRings(pixelsPerM), outlines, objects, camera);
  }

  #makeRings(pixelsPerM) {
    const [symbol, factor] = this.#unit;
    const step = [2, 5, 10, 20, 50, 100, 200].find((step) => 6 * step >= this.#rangeM * factor) ?? 500;
    return [1, 2, 3, 4, 5, 6].map((count) => {
      const r = (count * step * pixelsPerM) / factor;
      return [
        makeSvg("circle", { cx: MAP_PX / 2, cy: MAP_PX - 16, r }),
        makeSvg("text", { x: MAP_PX / 2, y: MAP_PX - 19 - r }, `${count * step} ${symbol}`),
      ];
    });
  }
}

/** @param {TrackedObject} object */
const hasPosition = ({ pose }) => pose[0] != null;

/** Returns a range that holds most objects of `samples`; 0 if none has a position. @param {TrackSample[]} samples */
function measureRange(samples) {
  const rangesM = samples.flatMap(({ pose: [x, z], objects }) =>
    objects.filter(hasPosition).map(({ pose }) => Math.hypot(pose[0] - x, pose[1] - z)),
  );
  return 1.2 * (rangesM.toSorted((a, b) => a - b)[Math.floor(0.9 * rangesM.length)] ?? 0);
}
