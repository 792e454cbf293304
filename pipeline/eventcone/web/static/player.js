// Plays part of a stream with its tracks drawn over it, and keeps the bird's-eye map in step.

import { toPageUrl } from "./api.js";
import { makeCrossingForm } from "./corrections.js";
import { formatElapsed, makeEl, makeSvg, setChildren } from "./dom.js";
import { BirdseyeMap, drawOverlay } from "./overlay.js";
import { TrackCache } from "./track_cache.js";

const SAMPLE_STEP_S = 0.1;

/**
 * @typedef {object} PlayerOptions
 * @property {string} stream
 * @property {[number, number]} spanS
 * @property {(timeS: number) => VideoPart | null} getPart Where it returns null, the tracks play over `stillUrl`.
 * @property {number[]} markedIds
 * @property {string} [stillUrl]
 * @property {boolean} [hasOverlay] False for a video that has its own.
 * @property {() => void} [onUpdate]
 */

export class Player {
  timeS = 0;
  /** Drawn above the position slider, with x from 0 to 100% of the span. */
  timeline = makeSvg("svg", { class: "timeline" });
  #isPlaying = false;
  #isScrubbing = false;
  #drawnState = "";
  /** The current part and the next one, which is preloaded, by URL. @type {Map<string, HTMLVideoElement>} */
  #videos = new Map();
  /** @type {VideoPart | null} */
  #part = null;
  #overlay = makeSvg("svg", { class: "overlay" });
  #message = makeEl("p", { class: "message", role: "status" });
  #screen = makeEl("div", { class: "screen" }, this.#overlay, this.#message);
  #playButton = makeEl("button", { class: "play", title: "Space", onclick: () => this.setPlaying(!this.#isPlaying) });
  #clock = makeEl("output");
  #slider = makeEl("input", { type: "range", step: "any", value: 0, "aria-label": "Position" });
  #actions = makeEl("span", { class: "actions" });
  #formSlot = makeEl("div", { class: "form-slot" });
  #site;
  #options;

  /** @param {Site} site @param {AbortSignal} signal @param {PlayerOptions} options */
  constructor(site, signal, options) {
    [this.#site, this.#options] = [site, options];
    this.markedIds = options.markedIds;
    this.map = new BirdseyeMap(site);
    this.tracks = new TrackCache(site, options.stream, () => this.#invalidate());
    const controls = makeEl("div", { class: "controls" }, this.#playButton, this.#clock, this.#actions);
    const seekBar = makeEl("div", { class: "seek-bar" }, this.timeline, this.#slider);
    this.node = makeEl("div", { class: "track-player" }, this.#screen, seekBar, controls, this.#formSlot);
    if (options.stillUrl)
      this.#screen.prepend(makeEl("img", { src: options.stillUrl, alt: "", onerror: (event) => event.target.remove() }));
    this.#slider.oninput = () => ([this.timeS, this.#isScrubbing] = [this.#slider.valueAsNumber, true]);
    this.#slider.onchange = () => this.seek(this.#slider.valueAsNumber);
    for (const svg of [this.#overlay, this.map.node]) svg.onpointerdown = (event) => this.#selectObject(event);
    addEventListener("corrected", () => [this.tracks.clear(), this.#invalidate()], { signal });
    signal.addEventListener("abort", () => this.#releaseVideos([]));
    let previousMs = performance.now();
    const onFrame = (/** @type {number} */ nowMs) => {
      if (signal.aborted) return;
      this.#advance(Math.min(Math.max(nowMs - previousMs, 0) / 1000, 1));
      previousMs = nowMs;
      this.#draw();
      requestAnimationFrame(onFrame);
    };
    requestAnimationFrame(onFrame);
    this.setPlaying(false);
  }

  /** Keyboard commands, by `KeyboardEvent.key`. */
  keyHandlers = {
    " ": () => this.setPlaying(!this.#isPlaying),
    ",": () => this.#step(-SAMPLE_STEP_S),
    ".": () => this.#step(SAMPLE_STEP_S),
    j: () => this.seek(this.timeS - 5),
    l: () => this.seek(this.timeS + 5),
    a: () => this.#openCrossingForm(),
  };

  seek(timeS) {
    const { spanS, getPart } = this.#options;
    [this.timeS, this.#isScrubbing] = [Math.max(Math.min(timeS, spanS[1] - 0.01), spanS[0]), false];
    this.#part = getPart(this.timeS);
    const nextPart = this.#part?.endS < spanS[1] - SAMPLE_STEP_S ? getPart(this.#part.endS) : null;
    const urls = [this.#part?.url, nextPart?.url].filter(Boolean);
    this.#releaseVideos(urls);
    for (const url of urls) this.#videos.getOrInsertComputed(url, () => this.#makeVideo(url)).hidden = url !== urls[0];
    if (this.#video) this.#video.currentTime = this.timeS - this.#part.startS;
    this.setPlaying(this.#isPlaying, false);
  }

  setPlaying(isPlaying, rewindAtEnd = true) {
    const { spanS } = this.#options;
    this.#isPlaying = isPlaying;
    if (isPlaying && rewindAtEnd && (this.#video?.ended || this.timeS > spanS[1] - SAMPLE_STEP_S)) this.seek(spanS[0]);
    setChildren(this.#playButton, isPlaying ? "Pause" : "Play");
    if (isPlaying)
      this.#video?.play().catch(() => null); // A seek or an error aborts the request.
    else this.#video?.pause();
  }

  get #video() {
    return this.#videos.get(this.#part?.url);
  }

  #step(stepS) {
    this.setPlaying(false);
    this.seek(this.timeS + stepS);
  }

  #makeVideo(src) {
    const video = makeEl("video", { src, playsinline: true, preload: "auto" });
    video.muted = true;
    // A stored clip's length is known only once it has loaded.
    video.onloadedmetadata = () => {
      const { spanS } = this.#options;
      if (spanS[1] === Infinity) spanS[1] = spanS[0] + video.duration;
    };
    this.#overlay.before(video);
    return video;
  }

  /** A video element that is only removed keeps one of the browser's six connections open. */
  #releaseVideos(keptUrls) {
    for (const [url, video] of this.#videos) {
      if (keptUrls.includes(url)) continue;
      this.#videos.delete(url);
      video.removeAttribute("src");
      video.load();
      video.remove();
    }
  }

  #advance(elapsedS) {
    if (this.#isScrubbing || !this.#isPlaying) return;
    const [video, endS] = [this.#video, this.#options.spanS[1]];
    if (!video) this.timeS = Math.min(this.timeS + elapsedS, endS);
    else if (video.readyState > 1 && !video.seeking) this.timeS = this.#part.startS + video.currentTime;
    if (video?.ended && this.#part.endS < endS - SAMPLE_STEP_S) this.seek(this.#part.endS);
    else if (video ? video.ended || video.error : this.timeS >= endS) this.setPlaying(false);
  }

  #invalidate() {
    this.#drawnState = "";
  }

  #draw() {
    const [video, { spanS, hasOverlay = true, onUpdate }] = [this.#video, this.#options];
    const isLoading = video && (video.readyState < 2 || this.#isScrubbing);
    const state = [this.timeS, isLoading, video?.error, this.markedIds, spanS, this.#screen.clientWidth].join();
    if (state === this.#drawnState) return;
    this.#drawnState = state;
    const [sample, playback] = [this.tracks.getSample(this.timeS), this.tracks.getWindow(this.timeS)];
    drawOverlay(this.#overlay, hasOverlay ? sample : null, playback?.shapes ?? [], this.markedIds);
    this.map.draw(sample, playback, this.markedIds);
    if (sample && hasOverlay) this.#screen.style.aspectRatio = sample.size.join(" / ");
    this.#screen.classList.toggle("loading", Boolean(isLoading));
    setChildren(this.#message, video?.error ? "This video cannot be played; it may have expired." : isLoading && "Loading…");
    setChildren(this.#clock, formatElapsed(this.timeS));
    if (spanS[1] < Infinity) Object.assign(this.#slider, { min: spanS[0], max: spanS[1], value: this.timeS });
    this.#showActions(this.#listLines().length > 0);
    onUpdate?.();
  }

  /** The controls are replaced only when they change, so that a click on one is not lost. */
  #showActions(hasLines) {
    const [like] = this.markedIds;
    if (this.#actions.dataset.state === `${like} ${hasLines}`) return;
    this.#actions.dataset.state = `${like} ${hasLines}`;
    setChildren(
      this.#actions,
      like != null &&
        makeEl("a", { href: toPageUrl("find", { like, like_stream: this.#options.stream }) }, `More like #${like}`),
      hasLines && makeEl("button", { title: "A", onclick: () => this.#openCrossingForm() }, "Add a missed crossing"),
    );
  }

  #selectObject(event) {
    const id = event.target.closest("[data-track]")?.dataset.track;
    this.markedIds = id ? [Number(id)] : this.#options.markedIds;
  }

  #listLines() {
    return this.#site.read_only ? [] : (this.tracks.getWindow(this.timeS)?.shapes ?? []).filter((shape) => shape.directions);
  }

  #openCrossingForm() {
    const lines = this.#listLines();
    if (!lines.length) return;
    this.setPlaying(false);
    const selectedId = this.markedIds === this.#options.markedIds ? null : this.markedIds[0];
    const object = this.tracks.getSample(this.timeS)?.objects.find(({ id }) => id === selectedId);
    setChildren(this.#formSlot, makeCrossingForm(this.#site, this.#options.stream, this.timeS, lines, object));
    this.#formSlot.querySelector("select").focus();
  }
}
