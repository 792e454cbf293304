// The filter form of the Events, Counts and Find pages. Its values are in the URL, so a view can be bookmarked or shared.

import { getJson, replacePageUrl } from "./api.js";
import { makeEl, makeField, makeSelect } from "./dom.js";

/** @param {string[]} names */
export const toChoices = (names) => names.map((name) => [name, name]);

/** @param {Site} site */
export const formatTimeZone = (site) => (site.time_zone_assumed ? "camera time" : site.time_zone);

export class FilterForm {
  node = makeEl("form", { class: "panel filters" });
  #page;
  #site;
  #params;

  /** @param {string} page @param {PageContext} context */
  constructor(page, { site, params }) {
    [this.#page, this.#site, this.#params] = [page, site, params];
  }

  /** The non-empty fields, by parameter name. @returns {Record<string, string>} */
  get values() {
    const entries = [...new FormData(this.node)].map(([name, value]) => [name, String(value)]);
    return Object.fromEntries(entries.filter(([, value]) => value.trim()));
  }

  /** Adds a list, unless it has fewer than `minChoiceCount` of `choices` and the URL does not set it. */
  addSelect(label, name, defaultLabel, choices, minChoiceCount = 1) {
    const value = this.#params[name];
    const unlisted = value && !choices.some(([other]) => other === value) ? toChoices([value]) : [];
    if (choices.length >= minChoiceCount || value)
      this.node.append(makeField(label, makeSelect({ name }, [["", defaultLabel], ...choices, ...unlisted], value)));
  }

  async addSourceFields() {
    const recordings = this.#site.live ? [] : (await getJson("/api/recordings")).recordings;
    this.addSelect("Camera", "camera", "All", toChoices(this.#site.cameras), 2);
    this.addSelect("Recording", "stream", "All", toChoices(recordings.map(({ name }) => name)), 2);
  }

  addClassField() {
    this.addSelect("Class", "class", "All", toChoices([...this.#site.classes, ...this.#site.subclasses]));
  }

  /** These are text fields, because a date picker reports a partly typed time as empty, and has no seconds. */
  addTimeFields() {
    const isDated = this.#site.true_time;
    const placeholder = isDated ? "YYYY-MM-DD hh:mm" : "seconds, or m:ss";
    for (const [label, name] of [
      ["From", "since"],
      ["Until", "until"],
    ]) {
      const input = makeEl("input", { name, value: this.#params[name], placeholder, class: "time", autocomplete: "off" });
      this.node.append(makeField(isDated ? `${label}, ${formatTimeZone(this.#site)}` : label, input));
    }
  }

  /** Completes the form, and calls `onChange` whenever its values change. `getExtraParams` adds to the URL. */
  listen(onChange, getExtraParams = () => ({})) {
    let previous = JSON.stringify(this.values);
    const applyValues = (/** @type {Event} */ event) => {
      event.preventDefault();
      // Leaving a field also fires "change"; reloading then would replace the link that is being clicked.
      if (JSON.stringify(this.values) === previous) return;
      previous = JSON.stringify(this.values);
      replacePageUrl(this.#page, { ...this.values, ...getExtraParams() });
      onChange();
    };
    const clearValues = (/** @type {Event} */ event) => {
      for (const control of this.node.querySelectorAll("input, select")) Object.assign(control, { value: "" });
      applyValues(event);
    };
    this.node.addEventListener("change", applyValues);
    this.node.addEventListener("submit", applyValues);
    this.node.append(
      makeEl("button", { hidden: true }),
      makeEl("button", { type: "button", class: "secondary", onclick: clearValues }, "Clear"),
    );
  }
}
