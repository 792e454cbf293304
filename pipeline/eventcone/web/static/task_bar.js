// A progress bar for a task on the server, with its error message.

import { getJson, sendRequest, sleep } from "./api.js";
import { formatSentence, makeEl, setChildren } from "./dom.js";

const POLL_MS = 150;

export class TaskBar {
  #progress = makeEl("progress", { max: 1 });
  #cancelButton = makeEl("button", { type: "button", class: "secondary" }, "Cancel");
  #bar = makeEl("div", { class: "row", hidden: true }, this.#progress, this.#cancelButton);
  #error = makeEl("p", { class: "error", role: "alert" });
  node = makeEl("div", { class: "task" }, this.#bar, this.#error);

  /** Follows the task that `startTask()` returns. Resolves to it once it has succeeded, and else to null. */
  async run(startTask) {
    if (!this.#bar.hidden) return null;
    setChildren(this.#error);
    this.#progress.removeAttribute("value");
    this.#bar.hidden = false;
    try {
      let task = await startTask();
      const path = `/api/tasks/${task.id}`;
      this.#cancelButton.onclick = () => sendRequest(path, {}, { method: "DELETE" }).catch(console.warn);
      while (!task.done) {
        await sleep(POLL_MS);
        task = await getJson(path);
        if (task.progress) this.#progress.value = task.progress;
      }
      if (task.error) throw new Error(task.error);
      return task;
    } catch (error) {
      setChildren(this.#error, formatSentence(error.message));
      return null;
    } finally {
      this.#bar.hidden = true;
    }
  }
}
