// What the Draw and Calibrate pages share: a still with editable shapes, their forms, and Apply with its undo.

import { getJson, postJson, sendRequest, toPageUrl } from "./api.js";
import { formatSentence, makeEl, makeEmptyState, makeField, makeSelect, makeSvg, setChildren } from "./dom.js";
import { toChoices } from "./filters.js";
import { createShapeForm } from "./forms.js";
import { ShapeEditor } from "./shape_editor.js";
import { TaskBar } from "./task_bar.js";

/**
 * Returns the selected camera or recording, a field that selects another, and its change history; null if there is
 * no fixed camera. @param {PageContext} context
 */
export async function selectSource(page, context) {
  const { site, params } = context;
  const sources = site.live ? (await getJson("/api/health")).cameras : (await getJson("/api/recordings")).recordings;
  const names = sources.length ? sources.filter(({ kind }) => kind !== "driving").map(({ name }) => name) : site.cameras;
  if (sources.length && !names.length) return null;
  const name = names.includes(params.name) ? params.name : (names[0] ?? "");
  const onchange = (change) => (location.hash = toPageUrl(page, { name: change.target.value }));
  const field =
    names.length > 1 && makeField(site.live ? "Camera" : "Recording", makeSelect({ onchange }, toChoices(names), name));
  return { name, field, state: await getJson("/api/drawing/state", { name }) };
}

export const makeNoCameraState = () =>
  makeEmptyState("Nothing to draw on", "Lines, zones and measurements on the ground need a fixed camera.");

/**
 * @typedef {object} EditorOptions
 * @property {Record<string, [title: string, hint: string]>} tools
 * @property {string} emptyText Shown while there is no shape.
 * @property {string} applyPath
 * @property {() => object} buildBody Returns the request body of Apply, or throws a validation error.
 * @property {() => void} onChange
 */

export class EditorPage {
  still = makeEl("img", {
    alt: "The still to draw on",
    onload: () => this.#handleImageLoad(),
    onerror: () => this.#showImageError("that file is not an image"),
  });
  /** Drawn between the still and the shapes, in fractions of the image. */
  backdrop = makeSvg("svg", { class: "backdrop", viewBox: "0 0 1 1", preserveAspectRatio: "none" });
  list = makeEl("ul", { class: "items" });
  applyButton = makeEl("button", { class: "primary", onclick: () => this.#applyChange() }, "Apply");
  #imageFrame = makeEl("div", { class: "image-frame", hidden: true });
  #emptyState = makeEl("div");
  #tools = makeEl("div", { class: "tools", role: "group", "aria-label": "Tools" });
  #finishButton = makeEl("button", { class: "primary", onclick: () => this.#editor.finishZone() }, "Finish the zone");
  #hint = makeEl("p", { class: "note hint" });
  #wholeCamera = makeEl("input", { type: "checkbox", checked: true });
  #taskBar = new TaskBar();
  #site;
  #source;
  #model;
  #options;
  #editor;

  /** @param {PageContext} context @param {import("./shape_model.js").ShapeModel} model @param {EditorOptions} options */
  constructor({ site, signal }, source, model, options) {
    [this.#site, this.#source, this.#model, this.#options] = [site, source, model, options];
    this.#editor = new ShapeEditor(model, (added) => {
      this.refresh();
      const input = added && matchMedia("(hover: hover)").matches && this.list.querySelector(".selected input");
      if (!(input instanceof HTMLInputElement)) return;
      input.focus({ preventScroll: true });
      input.select();
    });
    addEventListener("keydown", (event) => this.#handleKeyDown(event), { signal });
    signal.addEventListener("abort", () => URL.revokeObjectURL(this.still.src));
  }

  /** `listHeader` is shown above the shapes, `result` between them and Apply, and `panels` below. */
  makeLayout(listHeader, result, panels) {
    const makeButton = (text, action) =>
      makeEl("button", { class: "secondary", onclick: () => [action(), this.refresh()] }, text);
    const onchange = () => file.files[0] && this.#showStill(file.files[0]);
    const file = makeEl("input", { type: "file", accept: "image/*", hidden: true, onchange });
    const actions = [
      makeButton("Undo", () => this.#undo()),
      makeButton("Start over", () => this.#model.reset()),
      this.#site.live && makeButton("New still", () => this.fetchStill()),
      makeButton("Open a picture…", () => file.click()),
    ];
    const makeToolButton = ([key, [title]]) => makeEl("button", { value: key, onclick: () => this.#selectTool(key) }, title);
    setChildren(this.#tools, Object.entries(this.#options.tools).map(makeToolButton));
    setChildren(this.#imageFrame, this.still, this.backdrop, this.#editor.node);
    const toolbar = makeEl("div", { class: "toolbar" }, this.#tools, makeEl("span", {}, actions, file));
    const hintBar = makeEl("div", { class: "hint-bar" }, this.#hint, this.#finishButton);
    const form = makeEl(
      "div",
      { class: "panel" },
      this.#source.field,
      listHeader,
      this.list,
      result,
      this.#makeApplyControls(),
    );
    return makeEl(
      "div",
      { class: "split draw" },
      makeEl("div", {}, toolbar, hintBar, this.#emptyState, this.#imageFrame),
      makeEl("aside", {}, form, panels),
    );
  }

  #makeApplyControls() {
    if (this.#site.read_only) return makeEl("p", { class: "note" }, "This view is read-only, so nothing can be applied.");
    const { name, state } = this.#source;
    const undoChange = () => sendRequest("/api/apply", { name }, { method: "DELETE" }).then(() => ({ done: true }));
    const onclick = async () => (await this.#taskBar.run(undoChange)) && dispatchEvent(new Event("hashchange"));
    return makeEl(
      "div",
      { class: "apply" },
      state.recording_count > 1 &&
        makeEl("label", { class: "check" }, this.#wholeCamera, `For all ${state.recording_count} recordings of this camera`),
      makeEl(
        "div",
        { class: "row" },
        this.applyButton,
        state.change_count > 0 && makeEl("button", { onclick }, "Undo the last Apply"),
      ),
      makeEl(
        "p",
        { class: "note" },
        this.#site.live
          ? "It takes effect at once, and is kept over a restart."
          : "It recounts from the stored tracks. Earlier results are kept.",
      ),
      this.#taskBar.node,
    );
  }

  async #applyChange() {
    const query = { name: this.#source.name, whole_camera: this.#wholeCamera.checked };
    if (!(await this.#taskBar.run(() => postJson(this.#options.applyPath, query, this.#options.buildBody())))) return;
    if (this.applyButton.isConnected) location.hash = toPageUrl("counts", { camera: this.#site.live ? query.name : null });
  }

  async fetchStill() {
    try {
      this.#showStill(await (await sendRequest("/api/drawing/still", { name: this.#source.name })).blob());
    } catch (error) {
      this.#showImageError(error.message);
    }
  }

  #showStill(blob) {
    URL.revokeObjectURL(this.still.src);
    this.still.src = URL.createObjectURL(blob);
  }

  #handleImageLoad() {
    this.#imageFrame.style.setProperty("--shape", String(this.still.naturalWidth / this.still.naturalHeight));
    this.#imageFrame.hidden = false;
    setChildren(this.#emptyState);
    this.refresh();
  }

  #showImageError(reason) {
    const advice = "Open a whole frame from this camera; it stays in your browser.";
    this.#imageFrame.hidden = true;
    setChildren(this.#emptyState, makeEmptyState("No still", `${formatSentence(reason)} ${advice}`));
  }

  #selectTool(tool) {
    Object.assign(this.#editor, { tool, pendingPoints: [] });
    this.refresh();
  }

  #undo() {
    if (!this.#editor.pendingPoints.pop()) this.#model.undo();
  }

  #handleKeyDown(event) {
    if (event.key === "Escape") return this.#selectTool("select");
    if (event.target.matches("input, select")) return;
    if (event.key === "Enter" && this.#editor.pendingPoints.length) this.#editor.finishZone();
    else if (event.key === "z" && (event.ctrlKey || event.metaKey)) this.#undo();
    else if (["Delete", "Backspace"].includes(event.key) && this.#model.selected) this.#model.removeShape(this.#model.selected);
    else return;
    event.preventDefault();
    this.refresh();
  }

  /** Renders the whole page. On text input only `#handleChange` runs, so that the field keeps its focus. */
  refresh() {
    const [model, { tool }] = [this.#model, this.#editor];
    const handlers = {
      onInput: () => this.#handleChange(),
      onRemove: (shape) => [model.removeShape(shape), this.refresh()],
      onSelect: (shape) => {
        model.selected = shape;
        for (const [k, other] of model.shapes.entries()) this.list.children[k].classList.toggle("selected", other === shape);
        this.#editor.draw();
      },
    };
    const forms = model.shapes.map((shape) => createShapeForm(shape, model, handlers));
    setChildren(this.list, forms.length ? forms : makeEl("li", { class: "note" }, this.#options.emptyText));
    for (const button of this.#tools.querySelectorAll("button")) button.ariaPressed = String(button.value === tool);
    setChildren(this.#hint, this.#options.tools[tool][1]);
    this.#finishButton.hidden = !this.#editor.canFinishZone;
    this.#handleChange();
  }

  #handleChange() {
    this.#model.save();
    this.#editor.draw();
    this.#options.onChange();
  }
}
