// A panel of YAML to copy or save, updated as the shapes change.

import { sleep } from "./api.js";
import { makeEl, saveBlob, setChildren } from "./dom.js";

/** Longer than the interval between keystrokes. */
const DEBOUNCE_MS = 250;

export class YamlPanel {
  #text = makeEl("pre", { tabindex: 0 });
  /** The page places it beside the shapes. */
  error = makeEl("p", { class: "error", role: "alert" });
  #hint = makeEl("p", { class: "note" });
  #copyButton = makeEl("button", { onclick: () => this.#copyText() }, "Copy");
  #saveButton = makeEl("button", { onclick: () => this.#saveText() }, "Save");
  #fileName = "";
  #latestRequestId = 0;
  #lastBody = null;

  constructor(id, title) {
    const buttons = makeEl("div", { class: "row" }, this.#saveButton, this.#copyButton);
    this.node = makeEl("details", { id, class: "panel output" }, makeEl("summary", {}, title), this.#hint, this.#text, buttons);
  }

  /**
   * `buildBody()` returns the request body or throws a validation error; `fetchYaml(body)` returns {yaml, file, hint}.
   * Resolves to that result, to null on an error, or to undefined if the body is unchanged or the call is superseded.
   */
  async update(buildBody, fetchYaml) {
    let requestId;
    try {
      const body = buildBody();
      if (JSON.stringify(body) === this.#lastBody) return undefined;
      [requestId, this.#lastBody] = [++this.#latestRequestId, JSON.stringify(body)];
      this.#copyButton.disabled = this.#saveButton.disabled = true;
      this.node.ariaBusy = "true";
      await sleep(DEBOUNCE_MS);
      const result = requestId === this.#latestRequestId && (await fetchYaml(body));
      return requestId === this.#latestRequestId ? this.#showResult(result) : undefined;
    } catch (error) {
      if (requestId && requestId !== this.#latestRequestId) return undefined;
      this.#latestRequestId++;
      this.#lastBody = null;
      return this.#showResult(null, error.message);
    }
  }

  #showResult(result, errorMessage) {
    this.#fileName = result?.file;
    this.#copyButton.disabled = this.#saveButton.disabled = this.#text.hidden = !result;
    this.node.ariaBusy = "false";
    setChildren(this.#text, result?.yaml);
    setChildren(this.#hint, result?.hint);
    setChildren(this.error, errorMessage);
    return result;
  }

  /** The Clipboard API is unavailable on plain HTTP, so this copies a selection. */
  async #copyText() {
    getSelection().selectAllChildren(this.#text);
    setChildren(this.#copyButton, document.execCommand("copy") ? "Copied" : "Press Ctrl-C");
    await sleep(1500);
    setChildren(this.#copyButton, "Copy");
  }

  #saveText() {
    saveBlob(new Blob([this.#text.textContent], { type: "application/yaml" }), this.#fileName);
  }
}
