// Event cards, which open the event dialog.

import { toPageUrl } from "./api.js";
import { makeEl, makeEmptyState } from "./dom.js";
import { EventDialog } from "./event_dialog.js";
import { formatDateTime, formatSubject, getLevelClass, makeHeading } from "./event_text.js";
import { makeQueuedImage } from "./image_queue.js";

/** @param {LogEvent} event */
const formatTime = (event) => (event.time ? formatDateTime(event.time) : `at ${event.text.elapsed}`);

export class EventCardList {
  #events = [];
  #cardsByKey = new Map();
  #dialog;

  constructor(site, signal, className = "") {
    this.node = makeEl("div", { class: `cards events ${className}` });
    this.#dialog = new EventDialog(site, signal);
  }

  /** Renders `events`. Unchanged cards are reused, so that a refresh neither flickers nor moves the focus. */
  showEvents(events, emptyState = makeEmptyState("No events yet", "They appear here as they happen.")) {
    const keys = events.map((event) => JSON.stringify(event));
    this.#cardsByKey = new Map(keys.map((key, k) => [key, this.#cardsByKey.get(key) ?? this.#makeCard(events[k])]));
    this.#events = events;
    const nodes = events.length ? [...this.#cardsByKey.values()] : [emptyState];
    for (const node of [...this.node.children]) if (!nodes.includes(node)) node.remove();
    for (const [k, node] of nodes.entries())
      if (this.node.children[k] !== node) this.node.insertBefore(node, this.node.children[k] ?? null);
  }

  open(event) {
    this.#dialog.open(event, this.#events);
  }

  /** @param {LogEvent} event */
  #makeCard(event) {
    const image = event.snapshot_url
      ? makeQueuedImage(event.snapshot_url)
      : makeEl(
          "div",
          { class: "placeholder" },
          { outage: "not watching", restored: "watching again" }[event.type] ?? "no picture",
        );
    const measurement = event.text.measures[0]?.join(" ");
    const content = [
      makeHeading(event),
      makeEl("p", { class: "subject", title: formatSubject(event) }, formatSubject(event) || measurement),
      makeEl("p", { class: "note" }, `${formatTime(event)} · ${event.camera}`),
    ];
    const onclick = (click) => {
      if (click.ctrlKey || click.metaKey || click.shiftKey) return;
      click.preventDefault();
      this.open(event);
    };
    return makeEl(
      "a",
      {
        class: `card event ${getLevelClass(event)}`,
        href: toPageUrl("events", { event: event.id }),
        "data-id": event.id,
        onclick,
      },
      makeEl("div", { class: "still" }, image, event.clip_url && makeEl("span", { class: "badge" }, "▶ clip")),
      makeEl("div", { class: "card-body" }, content),
    );
  }
}
