// The form that exports an event or a time span from the source video.

import { postJson } from "./api.js";
import { makeEl, startDownload } from "./dom.js";
import { TaskBar } from "./task_bar.js";

/** `getSelection()` returns the event or the span to export, and `fields` are the controls that set it. */
export function makeShareForm(getSelection, fields = []) {
  const bar = new TaskBar();
  const redact = makeEl("input", { type: "checkbox", name: "redact", checked: true });
  async function onsubmit(/** @type {Event} */ event) {
    event.preventDefault();
    const task = await bar.run(() => postJson("/api/exports", {}, { ...getSelection(), redact: redact.checked }));
    if (task) startDownload(task.file_url);
  }
  return makeEl(
    "form",
    { class: "share", onsubmit },
    fields,
    makeEl("label", { class: "check" }, redact, "Hide people, faces and plates"),
    makeEl("button", {}, "Export at full resolution"),
    bar.node,
  );
}
