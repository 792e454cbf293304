// The player of a whole recording: its timeline, the events around the position, a drive's route, and sharing.

import { buildUrl, getJson } from "./api.js";
import { formatElapsed, formatSentence, handleShortcut, makeEl, makeField, setChildren } from "./dom.js";
import { EventDialog } from "./event_dialog.js";
import { formatSubject, getLevelClass } from "./event_text.js";
import { Player } from "./player.js";
import { makeShareForm } from "./share.js";
import { DriveView, makeTimelineNodes } from "./timeline.js";

/** As on the server. */
const SEGMENT_S = 5;
const LEAD_IN_S = 3;

/**
 * Returns the player of `recording`, and the panels that follow it. Without the source video it plays the preview or,
 * lacking that, the tracks over a still. @param {PageContext} context
 */
export async function makeRecordingPlayer({ site, signal, params }, { name: stream, kind, preview_url: previewUrl }) {
  let timeline = await getJson("/api/playback/timeline", { stream });
  const { duration_s: durationS, source_error: sourceError } = timeline;
  const isPreview = Boolean(sourceError && previewUrl);
  function getPart(timeS) {
    const startS = Math.floor(timeS / SEGMENT_S) * SEGMENT_S;
    if (sourceError) return isPreview ? { url: previewUrl, startS: 0, endS: durationS } : null;
    return { url: buildUrl("/api/playback/video", { stream, start_s: startS }), startS, endS: startS + SEGMENT_S };
  }
  const dialog = new EventDialog(site, signal);
  const [eventList, driveSlot] = [makeEl("ul", { class: "nearby" }), makeEl("div")];
  /** @type {DriveView | undefined} */
  let drive;
  /** @type {LogEvent[] | undefined} */
  let listedEvents;

  function onUpdate() {
    drive?.showTime(player.timeS);
    const events = player.tracks.getWindow(player.timeS)?.events;
    if (events && events !== listedEvents) {
      listedEvents = events;
      setChildren(eventList, events.map(makeEventItem));
    }
    listedEvents?.forEach((event, k) => {
      eventList.children[k].classList.toggle("current", Math.abs(event.time_s - player.timeS) < 0.5);
    });
  }

  /** @param {LogEvent} event */
  function makeEventItem(event) {
    const onclick = () => [player.setPlaying(false), dialog.open(event, listedEvents)];
    const text = [
      makeEl("span", { class: "note" }, formatElapsed(event.time_s)),
      makeEl("b", {}, event.text.title),
      formatSubject(event),
    ];
    return makeEl("li", { class: getLevelClass(event) }, makeEl("button", { class: "secondary", onclick }, text));
  }

  /** @param {TimelineMark} mark */
  function playMark(mark) {
    player.markedIds = mark.track == null ? [] : [mark.track];
    player.seek(mark.time_s - LEAD_IN_S);
    player.setPlaying(true);
  }

  const player = new Player(site, signal, {
    stream,
    spanS: [0, durationS],
    getPart,
    markedIds: /^\d+$/.test(params.track) ? [Number(params.track)] : [],
    stillUrl: sourceError && !isPreview && kind === "site" && buildUrl("/api/drawing/still", { name: stream }),
    hasOverlay: !isPreview,
    onUpdate,
  });
  const showTimeline = () => setChildren(player.timeline, drive?.speedTrace, makeTimelineNodes(timeline, playMark));
  async function reloadTimeline() {
    timeline = await getJson("/api/playback/timeline", { stream });
    showTimeline();
  }
  async function loadDrive() {
    drive = new DriveView(
      site,
      (await getJson("/api/playback/drive", { stream }, { signal })).points,
      durationS,
      timeline.marks,
    );
    setChildren(driveSlot, drive.node);
    player.node.classList.add("driving");
    showTimeline();
    onUpdate();
  }
  showTimeline();
  player.seek(Number(params.time_s) || 0);
  if (kind === "driving") loadDrive().catch(console.warn);
  addEventListener("corrected", () => reloadTimeline().catch(console.warn), { signal });
  addEventListener("keydown", (key) => document.querySelector("dialog[open]") || handleShortcut(key, player.keyHandlers), {
    signal,
  });
  const fallback = isPreview ? " This is the run's preview." : " Only the tracks are shown.";
  return {
    main: [
      sourceError && makeEl("p", { class: "panel warnings source-error" }, formatSentence(sourceError) + fallback),
      makeEl("div", { class: "card" }, player.node),
      !sourceError && !site.read_only && makeEl("div", { class: "panel" }, makeSpanShareForm(player, stream, durationS)),
    ],
    aside: [driveSlot, player.map.node, eventList],
  };
}

/** @param {Player} player */
function makeSpanShareForm(player, stream, durationS) {
  const max = Math.ceil(10 * durationS) / 10;
  const inputs = [0, Math.min(10, max)].map((value, k) =>
    makeEl("input", { type: "number", name: k ? "end_s" : "start_s", min: 0, max, step: "any", required: true, value }),
  );
  const fields = inputs.map((input, k) => [
    makeField(k ? "Until, s" : "Share from, s", input),
    makeEl("button", { type: "button", class: "secondary", onclick: () => (input.value = player.timeS.toFixed(1)) }, "Now"),
  ]);
  return makeShareForm(() => ({ stream, start_s: inputs[0].valueAsNumber, end_s: inputs[1].valueAsNumber }), fields);
}
