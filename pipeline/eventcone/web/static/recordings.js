// The Recordings page: the player, calibration, most severe incidents and input warnings of a run or a batch's trips.

import { getJson, toPageUrl } from "./api.js";
import { EventCardList } from "./cards.js";
import {
  formatCount,
  formatDuration,
  makeDetailList,
  makeEl,
  makeEmptyState,
  makeField,
  makeSelect,
  makeTile,
  setChildren,
} from "./dom.js";
import { formatDateTime } from "./event_text.js";
import { formatTimeZone } from "./filters.js";
import { makeQualityPanel, makeRecountNotice } from "./notices.js";
import { makeRecordingPlayer } from "./recording_player.js";

/** @param {HTMLElement} root @param {PageContext} context */
export async function renderRecordingsPage(root, context) {
  const { site, signal, params } = context;
  const run = await getJson("/api/recordings", { time_zone: site.time_zone });
  const { recordings, damage } = run;
  if (signal.aborted) return;
  if (!recordings.length && site.has_log) return location.replace("#events");
  if (!recordings.length)
    return void setChildren(
      root,
      makeEmptyState("Nothing to show", `This run is ${run.status ?? "not finished"}, and has no log.`),
    );
  const recording = recordings.find(({ name }) => name === params.name) ?? recordings[0];
  const stream = recordings.length > 1 ? recording.name : null;
  const player = recording.camera == null ? null : await makeRecordingPlayer(context, recording);
  const eventTile = makeTile("–", "events", { href: "#events" });
  const onchange = (change) => (location.hash = toPageUrl("recordings", { name: change.target.value }));
  const trips = recordings.map(({ name, duration_s }) => [name, `${name} (${formatDuration(duration_s ?? 0)})`]);
  const cards = new EventCardList(site, signal, "compact");
  const title = makeEl("span");
  setChildren(
    root,
    run.quality && makeQualityPanel(run.quality),
    makeRecountNotice(site),
    makeEl(
      "div",
      { class: "tiles" },
      stream && makeTile(formatCount(recordings.length), "trips"),
      makeTile(formatDuration(recordings.reduce((total, { duration_s }) => total + (duration_s ?? 0), 0)), "of video"),
      Object.entries(run.tracks_by_class ?? {}).map(([name, number]) =>
        makeTile(formatCount(number), `${name} tracks`, { href: site.has_log && toPageUrl("find", { class: name }) }),
      ),
      site.has_log && eventTile,
      run.status && run.status !== "done" && makeTile(run.status, "before the end", { class: "moderate" }),
    ),
    damage.length > 0 &&
      makeEl(
        "ul",
        { class: "panel warnings" },
        damage.map((text) => makeEl("li", {}, text)),
      ),
    makeEl(
      "div",
      { class: "split" },
      makeEl("div", {}, player?.main ?? makeEl("div", { class: "media-pane card" }, makePreview(recording, site))),
      makeEl(
        "aside",
        { class: "panel" },
        stream ? makeField("Trip", makeSelect({ onchange }, trips, stream)) : makeEl("h3", {}, recording.name),
        player?.aside,
        makeDetails(recording, site),
      ),
    ),
    recording.camera != null && [
      makeEl("h2", {}, title, makeEl("a", { class: "note", href: toPageUrl("events", { stream }) }, "The whole log →")),
      cards.node,
    ],
  );
  if (recording.camera == null) return;
  const fetchEvents = async (query) =>
    (await getJson("/api/events", { stream, limit: 12, time_zone: site.time_zone, ...query })).events;
  async function loadEvents() {
    const collisions = site.types.collision ? await fetchEvents({ sort: "severity", type: "collision" }) : [];
    const incidents = await fetchEvents({ sort: "severity", severity: "minor" });
    const mostSevere = [...collisions, ...incidents.filter(({ type }) => type !== "collision")];
    setChildren(title, mostSevere.length ? "Incidents, worst first" : "Latest events");
    const emptyState = makeEmptyState("No events", "The rules found nothing in this recording.");
    cards.showEvents(mostSevere.length ? mostSevere : await fetchEvents({}), emptyState);
    setChildren(eventTile.firstElementChild, formatCount((await getJson("/api/total")).total));
  }
  addEventListener("corrected", () => loadEvents().catch(console.warn), { signal });
  await loadEvents();
}

function makePreview({ preview_url: src }, site) {
  if (src) return makeEl("video", { src, controls: true, playsinline: true, preload: "metadata" });
  return makeEl(
    "div",
    { class: "placeholder" },
    site.blur_people ? "There is no preview with people blurred." : "This run made no preview.",
  );
}

function makeDetails({ name, kind, start, size, quality, text, preview_url: previewUrl, calibration_url: url }, site) {
  const formatEstimate = ({ value, sigma, unit, origin }) => {
    const decimals = { px: 0, m: 2 }[unit] ?? 1;
    return [
      `${value.toFixed(decimals)} ± ${sigma.toFixed(decimals)}${unit === "deg" ? "°" : ` ${unit}`} `,
      makeEl("small", {}, origin),
    ];
  };
  const pairs = [
    ["start", start && `${formatDateTime(start)} ${formatTimeZone(site)}`],
    ["quality", quality && makeEl("span", { title: quality.reasons.join(" ") }, quality.verdict)],
    ...Object.entries(text.drive),
    ["picture", size?.join(" × ")],
  ].filter(([, value]) => value);
  return [
    makeDetailList([
      ...pairs,
      ...Object.entries(text.calibration).map(([quantity, estimate]) => [quantity, formatEstimate(estimate)]),
    ]),
    makeEl(
      "p",
      { class: "links" },
      previewUrl && makeEl("a", { href: previewUrl, target: "_blank" }, "Preview video"),
      url && makeEl("a", { href: url, target: "_blank" }, "The run's calibration grid"),
      kind === "site" && makeEl("a", { href: toPageUrl("draw", { name }) }, "Draw lines and zones"),
      kind === "site" && makeEl("a", { href: toPageUrl("calibrate", { name }) }, "Calibrate"),
    ),
  ];
}
