// The Find page: tracks by colour, class, time and place, or by their likeness to a track or an uploaded image.

import { getJson, sendRequest, toPageUrl } from "./api.js";
import { formatSentence, makeEl, makeEmptyState, setChildren } from "./dom.js";
import { formatDateTime } from "./event_text.js";
import { FilterForm, toChoices } from "./filters.js";

/** As on the server, which would close the connection before the browser reads its answer. */
const MAX_UPLOAD_BYTES = 20_000_000;
/** Neighbouring shades are often confused. */
const SHADE_PAIRS = Object.entries({ "white,gray": "white or gray", "gray,black": "gray or black" });

/** @param {HTMLElement} root @param {PageContext} context */
export async function renderFindPage(root, context) {
  const { site, params } = context;
  const form = new FilterForm("find", context);
  await form.addSourceFields();
  form.addSelect("Colour", "color", "Any", [...toChoices(site.colors), ...SHADE_PAIRS]);
  form.addClassField();
  form.addSelect("Line or zone", "zone", "Anywhere", toChoices(site.zones));
  form.addTimeFields();
  const results = makeEl("div", { class: "cards tracks" });
  const exampleBar = makeEl("div", { class: "example" });
  const error = makeEl("p", { class: "error", role: "alert" });
  const file = makeEl("input", { type: "file", accept: "image/*", hidden: true });
  let like = params.like ? { like: params.like, like_stream: params.like_stream } : {};
  let latestRequestId = 0;

  async function requestTracks() {
    const [[image], query] = [file.files, { ...form.values, ...like, time_zone: site.time_zone }];
    if (!image) return (await getJson("/api/find", query)).tracks;
    if (image.size > MAX_UPLOAD_BYTES) throw new Error(`${image.name} is larger than ${MAX_UPLOAD_BYTES / 1e6} MB`);
    const options = { method: "POST", headers: { "Content-Type": "application/octet-stream" }, body: image };
    return (await (await sendRequest("/api/find", query, options)).json()).tracks;
  }

  async function loadTracks() {
    const requestId = ++latestRequestId;
    const example = file.files[0]?.name ?? (like.like && `#${like.like} in ${like.like_stream}`);
    const clearExample = () => {
      [file.value, like] = ["", {}];
      history.pushState(null, "", toPageUrl("find", form.values));
      loadTracks();
    };
    setChildren(
      exampleBar,
      makeEl("b", {}, example ? `Most like ${example}` : "Matching tracks"),
      example && makeEl("button", { class: "secondary", onclick: clearExample }, "Clear the example"),
      makeEl("span", { class: "note" }, "This compares appearance. It does not identify anyone."),
      !site.read_only && makeEl("button", { onclick: () => file.click() }, "Search by image…"),
    );
    const outcome = await requestTracks().catch((failure) => failure);
    if (requestId !== latestRequestId) return;
    const hasFailed = outcome instanceof Error;
    const cards = hasFailed ? [] : outcome.map((track) => makeTrackCard(site, track, form.values));
    setChildren(error, hasFailed && formatSentence(outcome.message));
    setChildren(
      results,
      cards.length || hasFailed ? cards : makeEmptyState("No tracks match", "Widen the filters, or clear them."),
    );
  }

  file.onchange = () => {
    like = {};
    loadTracks();
  };
  form.listen(loadTracks, () => like);
  setChildren(root, form.node, exampleBar, file, error, results);
  await loadTracks();
}

/** @param {Site} site */
function makeTrackCard(site, track, filters) {
  const { id, stream, camera, color, similarity, time } = track;
  const href = site.live
    ? toPageUrl("events", { camera, since: time, sort: "time" })
    : toPageUrl("recordings", { name: stream, time_s: track.time_s.toFixed(1), track: id });
  const onerror = (event) => event.target.replaceWith(makeEl("div", { class: "placeholder" }, "no picture"));
  return makeEl(
    "article",
    { class: "card track", "data-id": id },
    makeEl(
      "a",
      { href, title: "Show it" },
      makeEl("img", { src: track.thumbnail_url, alt: `Track ${id}`, loading: "lazy", onerror }),
    ),
    makeEl(
      "div",
      { class: "card-body" },
      makeEl("h3", {}, `${track.subclass || track.class} #${id}`),
      color && makeEl("p", { class: "note" }, track.class === "pedestrian" ? `${color} clothing` : `in ${color}`),
      makeEl("p", { class: "note" }, `${time ? formatDateTime(time) : `at ${track.elapsed}`} · ${site.live ? camera : stream}`),
      similarity != null && makeEl("p", { class: "note" }, `similarity ${similarity.toFixed(2)}`),
      makeEl(
        "p",
        {},
        makeEl("a", { href: toPageUrl("find", { ...filters, like: id, like_stream: stream }) }, "More like this"),
      ),
    ),
  );
}
