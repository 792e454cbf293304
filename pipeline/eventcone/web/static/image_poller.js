// Live images. A browser allows six connections per server, so one stream per camera would block the seventh
// camera and all other requests. Instead, a few concurrent requests poll the visible cameras in round-robin order.

import { runPeriodically, sendRequest } from "./api.js";

const MAX_CONCURRENT_REQUESTS = 3;
/** Frame rate limits per camera and in total. Rendering and sending images takes CPU time from tracking. */
const MAX_CAMERA_FPS = 10;
const MAX_TOTAL_FPS = 24;

export class ImagePoller {
  #targets = new Map();
  #observer = new IntersectionObserver((entries) => {
    for (const entry of entries) this.#targets.get(entry.target).isVisible = entry.isIntersecting;
  });

  constructor(signal) {
    signal.addEventListener("abort", () => this.#observer.disconnect());
    for (let index = 0; index < MAX_CONCURRENT_REQUESTS; index++) runPeriodically(signal, 25, () => this.#pollNext());
  }

  /** Keeps the latest image of `camera` on `canvas`. */
  addCamera(camera, canvas) {
    this.#targets.set(canvas, { camera, canvas, dueMs: 0, etag: "" });
    this.#observer.observe(canvas);
  }

  async #pollNext() {
    const visibleTargets = [...this.#targets.values()].filter((target) => target.isVisible);
    const [target] = visibleTargets.filter(({ dueMs }) => dueMs <= performance.now()).sort((a, b) => a.dueMs - b.dueMs);
    if (!target) return;
    let nextMs = performance.now() + 1000 / Math.min(MAX_CAMERA_FPS, MAX_TOTAL_FPS / visibleTargets.length);
    target.dueMs = Infinity;
    try {
      await updateCanvas(target);
    } catch {
      nextMs += 1000; // The camera card displays the error state.
    }
    target.dueMs = nextMs;
  }
}

async function updateCanvas(target) {
  const { camera, canvas, etag } = target;
  const response = await sendRequest("/api/picture", { camera }, { headers: { "If-None-Match": etag } });
  if (response.status !== 200) return;
  const image = await createImageBitmap(await response.blob());
  if (canvas.width !== image.width || canvas.height !== image.height) {
    Object.assign(canvas, { width: image.width, height: image.height });
  }
  canvas.getContext("2d").drawImage(image, 0, 0);
  image.close();
  canvas.classList.add("painted");
  target.etag = response.headers.get("ETag");
}
