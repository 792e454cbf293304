// Sending and listing corrections. Each change dispatches "corrected", on which the pages reload their figures.

import { getJson, postJson, sendRequest } from "./api.js";
import { formatElapsed, formatSentence, makeEl, makeField, makeSelect, setChildren } from "./dom.js";
import { toChoices } from "./filters.js";

export async function addCorrection(body) {
  await postJson("/api/corrections", {}, body);
  dispatchEvent(new Event("corrected"));
}

async function undoCorrection(id) {
  await sendRequest(`/api/corrections/${id}`, {}, { method: "DELETE" });
  dispatchEvent(new Event("corrected"));
}

/** Undoes the latest correction of `event`. @param {LogEvent} event */
export async function undoEventCorrection(event) {
  const { corrections } = await getJson("/api/corrections");
  const latest = corrections.findLast((correction) => correction.event_id === event.id);
  if (!latest) throw new Error("this event has no correction of its own; see the list on the Events page");
  await undoCorrection(latest.id);
}

/** Returns a list of every correction, which is hidden while there is none. @param {PageContext} context */
export function makeCorrectionList({ site, signal }) {
  const node = makeEl("details", { class: "panel corrections", hidden: true });
  const error = makeEl("p", { class: "error", role: "alert" });
  function makeItem({ id, text, applied }) {
    const onclick = () => undoCorrection(id).catch(({ message }) => setChildren(error, formatSentence(message)));
    return makeEl(
      "li",
      { class: "row" },
      makeEl("span", {}, text, !applied && makeEl("b", {}, " Not applied: this count has no such event.")),
      !site.read_only && makeEl("button", { class: "secondary", onclick }, "Undo"),
    );
  }
  async function loadCorrections() {
    const { corrections = [], text = "" } = await getJson("/api/corrections").catch(() => ({}));
    node.hidden = !corrections.length;
    setChildren(node, makeEl("summary", {}, text), error, makeEl("ul", {}, corrections.toReversed().map(makeItem)));
  }
  addEventListener("corrected", loadCorrections, { signal });
  loadCorrections();
  return node;
}

/**
 * Returns the form for a missed crossing of one of `lines`, at `timeS` of `stream`, by `object` if one is selected.
 * @param {Site} site @param {RuleShape[]} lines @param {TrackedObject | undefined} object
 */
export function makeCrossingForm(site, stream, timeS, lines, object) {
  const crossings = lines.flatMap(({ name, directions }) => directions.map((direction) => [name, direction]));
  const choices = crossings.map((names, index) => [String(index), names.join(", ")]);
  const crossing = makeSelect({ name: "crossing" }, choices);
  const label = makeSelect({ name: "class" }, toChoices(site.assignable_classes), object?.class);
  const error = makeEl("p", { class: "error", role: "alert" });
  const submitButton = makeEl("button", { class: "primary" }, "Add");
  async function onsubmit(/** @type {Event} */ event) {
    event.preventDefault();
    const [line, direction] = crossings[Number(crossing.value)];
    submitButton.disabled = true;
    try {
      await addCorrection({ action: "add", stream, time_s: timeS, line, direction, class: label.value, track: object?.id });
      form.replaceWith(makeEl("p", { class: "note", role: "status" }, `Added a crossing of ${line}.`));
    } catch ({ message }) {
      submitButton.disabled = false;
      setChildren(error, formatSentence(message));
    }
  }
  const form = makeEl(
    "form",
    {
      class: "filters",
      onsubmit,
      onkeydown: (key) => key.key === "Enter" && key.target.localName === "select" && onsubmit(key),
    },
    makeField(`Missed crossing at ${formatElapsed(timeS)}${object ? `, by #${object.id}` : ""}`, crossing),
    makeField("Class", label),
    submitButton,
    makeEl("button", { type: "button", class: "secondary", onclick: () => form.remove() }, "Cancel"),
    error,
  );
  return form;
}
