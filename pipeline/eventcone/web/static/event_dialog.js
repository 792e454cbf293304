// The dialog that plays an event, with its own object marked, and takes corrections.

import { getJson, toPageUrl } from "./api.js";
import { addCorrection, undoEventCorrection } from "./corrections.js";
import { formatSentence, handleShortcut, makeDetailList, makeEl, makeSelect, setChildren } from "./dom.js";
import { formatDateTime, formatSubject, getLevelClass, makeHeading } from "./event_text.js";
import { formatTimeZone, toChoices } from "./filters.js";
import { Player } from "./player.js";
import { makeShareForm } from "./share.js";
import { makeMark } from "./timeline.js";

/** Events close in time share one clip; playback starts this long before the event. */
const LEAD_IN_S = 4;

export class EventDialog {
  #dialog = makeEl("dialog", { "aria-label": "Event" });
  #summary = makeEl("div");
  #error = makeEl("p", { class: "error", role: "alert" });
  #playerController = new AbortController();
  #keyHandlers = {};
  /** Those that the arrows step through. @type {LogEvent[]} */
  #events = [];
  #index = 0;
  #site;

  /** @param {Site} site @param {AbortSignal} signal */
  constructor(site, signal) {
    this.#site = site;
    const dialog = this.#dialog;
    document.body.append(dialog);
    signal.addEventListener("abort", () => [this.#playerController.abort(), dialog.remove()]);
    dialog.addEventListener("close", () => dialog.open || this.#playerController.abort());
    dialog.addEventListener("click", (click) => click.target === dialog && dialog.close());
    // The listener is on the window, because the focus leaves the dialog when the focused control is replaced.
    addEventListener("keydown", (key) => dialog.open && handleShortcut(key, this.#keyHandlers), { signal });
  }

  /** @param {LogEvent} event @param {LogEvent[]} events */
  open(event, events) {
    this.#events = events.some(({ id }) => id === event.id) ? [...events] : [event];
    this.#showEvent(this.#events.findIndex(({ id }) => id === event.id));
  }

  #showEvent(index) {
    const event = this.#events[index];
    if (!event) return;
    this.#index = index;
    this.#playerController.abort();
    this.#playerController = new AbortController();
    const player = event.clip_url && this.#makePlayer(event);
    const steps = { ArrowLeft: () => this.#showEvent(index - 1), ArrowRight: () => this.#showEvent(index + 1) };
    this.#keyHandlers = { ...(player ? player.keyHandlers : {}), ...steps };
    const makeButton = (text, label, onclick, disabled = false) =>
      makeEl("button", { "aria-label": label, title: label, disabled, onclick }, text);
    const navigation = [
      makeButton("←", "Previous", steps.ArrowLeft, index === 0),
      makeButton("→", "Next", steps.ArrowRight, index === this.#events.length - 1),
      makeButton("✕", "Close", () => this.#dialog.close()),
    ];
    const image = event.snapshot_url
      ? makeEl("img", { src: event.snapshot_url, alt: "Snapshot" })
      : makeEl("div", { class: "placeholder" }, "This event has no picture, and its source video is not available.");
    const aside = makeEl(
      "aside",
      { tabindex: -1 },
      makeEl("div", { class: "navigation" }, navigation),
      this.#summary,
      setChildren(this.#error),
      player ? player.map.node : null,
      makeEl("p", { class: "links" }, this.#makeLinks(event)),
      (event.text.where || event.clip_url) && !this.#site.read_only && makeShareForm(() => ({ event: event.id })),
    );
    this.#showSummary();
    const media = player ? player.node : makeEl("div", { class: "media-pane" }, image);
    setChildren(this.#dialog, makeEl("div", { class: "viewer" }, media, aside));
    if (!this.#dialog.open) this.#dialog.showModal();
    aside.focus({ preventScroll: true });
  }

  /** @param {LogEvent} event */
  #makePlayer(event) {
    const startS = event.time_s + (event.measurements.shown_after_s ?? 0) - (event.clip_offset_s ?? 0);
    /** @type {Point} */
    const spanS = [startS, Infinity];
    const player = new Player(this.#site, this.#playerController.signal, {
      stream: event.stream,
      spanS,
      getPart: () => ({ url: event.clip_url, startS, endS: Infinity }),
      markedIds: [event.track, event.other_track, event.measurements.first_track].filter((id) => id != null),
      onUpdate: () => {
        if (spanS[1] < Infinity && !player.timeline.firstChild)
          player.timeline.append(makeMark((event.time_s - startS) / (spanS[1] - startS), event.level, event.text.title));
      },
    });
    player.seek(event.time_s - LEAD_IN_S);
    player.setPlaying(true);
    return player;
  }

  /** @param {LogEvent} event */
  #makeLinks({ id, stream, time_s, track, snapshot_url, clip_url }) {
    const position = { name: stream, time_s: Math.max(time_s - LEAD_IN_S, 0).toFixed(1), track };
    return [
      !this.#site.live && makeEl("a", { href: toPageUrl("recordings", position) }, "Show in the recording"),
      snapshot_url && makeEl("a", { href: snapshot_url, download: `event-${id}.jpg` }, "Save snapshot"),
      clip_url && makeEl("a", { href: clip_url, download: `event-${id}.mp4` }, "Save clip"),
      makeEl("a", { href: toPageUrl("events", { event: id }) }, `Link to event ${id}`),
    ];
  }

  #showSummary() {
    const event = this.#events[this.#index];
    const time = event.time ? `${formatDateTime(event.time)} ${formatTimeZone(this.#site)}` : event.text.elapsed;
    const details = [["time", time], ["camera", event.camera], ["file", event.text.where], ...event.text.measures];
    this.#summary.className = getLevelClass(event);
    setChildren(
      this.#summary,
      makeHeading(event),
      makeEl("p", { class: "subject" }, formatSubject(event)),
      makeDetailList(details.filter(([, value]) => value)),
      !this.#site.read_only && this.#makeReviewControls(event),
    );
  }

  /** @param {LogEvent} event */
  #makeReviewControls(event) {
    const sendCorrection = (action, options) =>
      this.#correctEvent(() => addCorrection({ action, event: event.id, ...options }));
    const classes = [["", "Class (K)"], ...toChoices(this.#site.assignable_classes)];
    const onchange = () => select.value && sendCorrection("reclassify", { class: select.value });
    const select = makeSelect({ name: "class", "aria-label": "Change the class", disabled: !event.class, onchange }, classes);
    const makeButton = (text, key, action, disabled) => {
      const button = makeEl("button", { disabled, onclick: action }, text, makeEl("kbd", {}, key.toUpperCase()));
      this.#keyHandlers[key] = () => button.click();
      return button;
    };
    this.#keyHandlers.k = () => select.disabled || [select.focus(), select.showPicker()];
    return makeEl(
      "div",
      { class: "review" },
      makeButton("Confirm", "c", () => sendCorrection("confirm"), event.review === "confirmed"),
      makeButton("Reject", "r", () => sendCorrection("reject"), event.review === "rejected"),
      select,
      makeButton("Undo", "u", () => this.#correctEvent(() => undoEventCorrection(event)), !event.review),
    );
  }

  /** Runs `send`, then shows the event as it is now. An added crossing no longer exists once it is undone. */
  async #correctEvent(send) {
    const [events, index] = [this.#events, this.#index];
    try {
      await send();
      setChildren(this.#error);
      events[index] = await getJson(`/api/events/${events[index].id}`, { time_zone: this.#site.time_zone });
      this.#showSummary();
    } catch (error) {
      if (error.status === 404) this.#dialog.close();
      setChildren(this.#error, formatSentence(error.message));
    }
  }
}
