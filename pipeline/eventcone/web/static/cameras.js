// The cameras page: live images and health of all cameras or of one, above the latest events.

import { getJson, runPeriodically, toPageUrl } from "./api.js";
import { EventCardList } from "./cards.js";
import { formatBytes, formatCount, formatDuration, makeEl, makeSvg, makeTile, setChildren } from "./dom.js";
import { ImagePoller } from "./image_poller.js";

const STATES = { live: ["Live", "good"], starting: ["Starting", "minor"], outage: ["Outage", "severe"] };
/** Health is polled once a second, so the sparkline and the drop ratio cover the last minute. */
const HISTORY_LENGTH = 60;
const WARNING_THRESHOLDS = { dropped: 0.05, lagS: 1, freeBytes: 1e9 };

/** @param {HTMLElement} root @param {PageContext} context */
export async function renderCamerasPage(root, { site, signal, params }) {
  const health = await getJson("/api/health");
  if (signal.aborted) return;
  const names = health.cameras.map((camera) => camera.name);
  const selectedName = names.includes(params.camera) ? params.camera : null;
  const poller = new ImagePoller(signal);
  const cards = new Map(
    (selectedName ? [selectedName] : names).map((name) => [name, new CameraCard(name, selectedName, poller)]),
  );
  const tiles = makeEl("div", { class: "tiles" });
  const latest = new EventCardList(site, signal, "compact");
  setChildren(
    root,
    selectedName ? makeEl("p", { class: "back" }, makeEl("a", { href: "#cameras" }, "← All cameras")) : tiles,
    makeEl(
      "div",
      { class: `cameras ${cards.size === 1 ? "one" : cards.size > 6 ? "many" : ""}` },
      [...cards.values()].map((c) => c.node),
    ),
    makeEl(
      "h2",
      {},
      "Latest events",
      makeEl("a", { class: "note", href: toPageUrl("events", { camera: selectedName }) }, "The whole log →"),
    ),
    latest.node,
  );
  function renderHealth(current) {
    for (const [name, card] of cards)
      card.update(
        current?.cameras.find((camera) => camera.name === name),
        current?.now_s,
      );
    setChildren(tiles, current ? makeSiteTiles(current) : makeTile("–", "no connection", { class: "severe" }));
    if (current?.cameras.some((camera) => !names.includes(camera.name))) dispatchEvent(new Event("hashchange"));
  }
  renderHealth(health);
  addEventListener("health", (/** @type {CustomEvent} */ event) => renderHealth(event.detail), { signal });
  latest.showEvents([]);
  runPeriodically(signal, 2000, async () => {
    latest.showEvents((await getJson("/api/events", { camera: selectedName, limit: 12, time_zone: site.time_zone })).events);
  });
}

function makeSiteTiles({ cameras, outbox = {}, alerts_sent: sent = {}, disk_bytes: usedBytes, disk_free_bytes: freeBytes }) {
  const sum = (values) => values.reduce((total, value) => total + (value ?? 0), 0);
  const live = cameras.filter((camera) => camera.state === "live");
  const pendingCount = sum(Object.values(outbox));
  const tooltip = Object.entries(outbox)
    .map(([name, number]) => `${name}: ${number} waiting`)
    .join("\n");
  return [
    makeTile(`${live.length} of ${cameras.length}`, "cameras watching", {
      class: live.length < cameras.length && "severe",
    }),
    makeTile(formatCount(sum(live.map((camera) => camera.tracks))), "in view now"),
    Object.keys({ ...outbox, ...sent }).length > 0 &&
      makeTile(formatCount(pendingCount), `alerts waiting, ${formatCount(sum(Object.values(sent)))} sent`, {
        class: pendingCount > 0 && "moderate",
        title: tooltip,
      }),
    freeBytes != null &&
      makeTile(formatBytes(freeBytes), `disk free${usedBytes == null ? "" : `, ${formatBytes(usedBytes)} used`}`, {
        class: freeBytes < WARNING_THRESHOLDS.freeBytes && "severe",
      }),
  ];
}

class CameraCard {
  #history = [];
  #badge = makeEl("span");
  #overlay = makeEl("div", { class: "status-overlay" });
  #metrics = makeEl("div", { class: "metrics" });
  #quality = makeEl("p", { class: "note" });

  constructor(name, isEnlarged, poller) {
    const canvas = makeEl("canvas", { width: 1338, height: 540, role: "img", "aria-label": `${name}, with its map` });
    const links = [
      makeEl("a", { href: toPageUrl("events", { camera: name }) }, "Events"),
      makeEl("a", { href: toPageUrl("counts", { camera: name }) }, "Counts"),
      makeEl("a", { href: toPageUrl("draw", { name }) }, "Draw"),
    ];
    const imageLink = makeEl(
      "a",
      { class: "live-image", href: toPageUrl("cameras", { camera: isEnlarged ? null : name }) },
      canvas,
      this.#overlay,
    );
    const head = makeEl("div", { class: "head" }, makeEl("h3", {}, name), this.#badge, links);
    this.node = makeEl("article", { class: "card camera" }, head, imageLink, this.#metrics, this.#quality);
    poller.addCamera(name, canvas);
  }

  /** `health` is undefined while the server is unreachable. A stale image must never appear to be live. */
  update(health, nowS) {
    const live = health?.state === "live";
    const [stateLabel, stateClass] = health ? (STATES[health.state] ?? ["Stopped", "minor"]) : ["No connection", "severe"];
    setChildren(this.#badge, stateLabel).className = `pill ${stateClass}`;
    const since = health?.since_s == null ? "" : ` for ${formatDuration(nowS - health.since_s)}`;
    setChildren(
      this.#overlay,
      makeEl("b", {}, health?.state === "outage" ? `Not watching${since}` : stateLabel),
      health?.reason,
    );
    this.#overlay.hidden = live;
    const { verdict = "good", reasons = [] } = (live && health.quality) || {};
    setChildren(
      this.#quality,
      verdict !== "good" && [makeEl("b", { class: `verdict ${verdict}` }, `Quality: ${verdict}. `), reasons.join(" ")],
    );
    this.#history = [...this.#history, { ...health, fps: live ? (health.fps ?? 0) : 0 }].slice(-HISTORY_LENGTH);
    const dropped = live ? this.#computeDropRatio() : null;
    const lagS = live ? health.lag_s : null;
    const totals = `${formatCount(health?.dropped_frames)} dropped and ${formatCount(health?.frames)} tracked in all`;
    setChildren(
      this.#metrics,
      makeMetric(live ? health.fps?.toFixed(1) : null, "frames/s"),
      makeMetric(
        lagS == null ? null : lagS < 1 ? `${Math.round(1000 * lagS)} ms` : `${lagS.toFixed(1)} s`,
        "lag",
        lagS > WARNING_THRESHOLDS.lagS,
      ),
      makeMetric(
        dropped == null ? null : `${(100 * dropped).toFixed(dropped < 0.1 ? 1 : 0)}%`,
        "dropped",
        dropped > WARNING_THRESHOLDS.dropped,
        totals,
      ),
      makeMetric(live ? health.tracks : null, "in view"),
      makeMetric(
        health?.outages,
        health?.outages === 1 ? "outage" : "outages",
        false,
        `${formatCount(health?.restarts)} restarts`,
      ),
      this.#makeSparkline(),
    );
  }

  /** Returns the fraction of frames dropped within the history; over all frames until enough have been tracked. */
  #computeDropRatio() {
    const current = this.#history.at(-1);
    const before = this.#history.find((health) => health.frames < current.frames - 20) ?? {
      frames: 0,
      dropped_frames: 0,
    };
    const [tracked, dropped] = ["frames", "dropped_frames"].map((key) => current[key] - before[key]);
    return tracked + dropped > 0 && dropped >= 0 ? dropped / (tracked + dropped) : null;
  }

  #makeSparkline() {
    const maxFps = Math.max(1, ...this.#history.map(({ fps }) => fps));
    const points = this.#history.map(({ fps }, k) => [HISTORY_LENGTH - this.#history.length + k, 19 - (16 * fps) / maxFps]);
    const shapes = [
      makeSvg("title", {}, "Frames a second, over the last minute"),
      makeSvg("polyline", { points: points.join(" ") }),
    ];
    return makeSvg("svg", { viewBox: `0 0 ${HISTORY_LENGTH} 20`, preserveAspectRatio: "none" }, shapes);
  }
}

const makeMetric = (value, label, isWarning, title) =>
  makeEl("span", { class: isWarning && "moderate", title }, makeEl("b", {}, value ?? "–"), label);
