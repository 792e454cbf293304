// The stored tracks and events of one stream, fetched in windows around the playback position.

import { getJson } from "./api.js";

/** As on the server. */
const WINDOW_S = 20;
const MAX_WINDOW_COUNT = 6;
/** Between samples that are further apart, nothing was observed. */
const MAX_STEP_S = 1.2;

export class TrackCache {
  /** By start time; null while loading or after a failure. @type {Map<number, PlaybackWindow | null>} */
  #windows = new Map();
  #parameters;
  #onLoad;

  /** @param {Site} site */
  constructor(site, stream, onLoad) {
    [this.#parameters, this.#onLoad] = [{ stream, time_zone: site.time_zone }, onLoad];
  }

  /** Returns the window that contains `timeS`, or null while it is loading. */
  getWindow(timeS) {
    const startS = Math.floor(Math.max(timeS, 0) / WINDOW_S) * WINDOW_S;
    if (!this.#windows.has(startS)) {
      if (this.#windows.size >= MAX_WINDOW_COUNT) this.#windows.delete(this.#windows.keys().next().value);
      this.#windows.set(startS, null);
      getJson("/api/playback/window", { ...this.#parameters, start_s: startS }).then(
        (loaded) => this.#windows.has(startS) && this.#windows.set(startS, loaded) && this.#onLoad(),
        () => setTimeout(() => this.#windows.delete(startS), 3000),
      );
    }
    return this.#windows.get(startS);
  }

  clear() {
    this.#windows.clear();
  }

  /** Returns the sample at `timeS`, with interpolated boxes; null where there is none. @returns {TrackSample | null} */
  getSample(timeS) {
    this.getWindow(timeS + WINDOW_S / 4);
    const samples = this.getWindow(timeS)?.samples ?? [];
    const index = Math.max(
      samples.findLastIndex((sample) => sample.time_s <= timeS + 1e-3),
      0,
    );
    const [before, after = before] = samples.slice(index, index + 2);
    if (!before || Math.abs(timeS - before.time_s) > MAX_STEP_S) return null;
    const stepS = after.time_s - before.time_s;
    const fraction = stepS > 0 && stepS <= MAX_STEP_S ? Math.max(timeS - before.time_s, 0) / stepS : 0;
    const objects = before.objects.map((object) => {
      const { box } = after.objects.find(({ id }) => id === object.id) ?? object;
      return { ...object, box: object.box.map((value, k) => value + fraction * (box[k] - value)) };
    });
    return { ...before, objects };
  }
}
