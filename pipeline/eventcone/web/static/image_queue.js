// Snapshots that load when they are in view, a few at a time. One that is rendered from the source video takes a
// while, and a page of them would occupy all six of the browser's connections.

import { makeEl } from "./dom.js";

const MAX_CONCURRENT_REQUESTS = 3;

/** In view, and not yet requested. @type {Set<HTMLImageElement>} */
const pendingImages = new Set();
let requestCount = 0;

const observer = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries)
    pendingImages[isIntersecting ? "add" : "delete"](/** @type {HTMLImageElement} */ (target));
  requestImages();
});

function requestImages() {
  for (const image of pendingImages) {
    if (requestCount >= MAX_CONCURRENT_REQUESTS) return;
    pendingImages.delete(image);
    observer.unobserve(image);
    requestCount++;
    image.onload = image.onerror = () => {
      requestCount--;
      requestImages();
    };
    image.src = image.dataset.source;
  }
}

export function makeQueuedImage(url) {
  const image = makeEl("img", { "data-source": url, alt: "" });
  observer.observe(image);
  return image;
}
