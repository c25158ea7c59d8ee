// The dialog that follows training. It is modal, so no key reaches the page meanwhile.

import { element, percent, whenChanged } from "./dom.js";
import { call } from "./requests.js";

/** @typedef {{ path: string, command: string, warnings: string[] }} Written */
/**
 * @template Result
 * @typedef {{ phase: string, stage?: string, share?: number, error?: string, result?: Result & Written }} Job
 */

/** @type {Record<string, string>} */
const TITLES = {
  running: "Training…",
  done: "The model is saved",
  failed: "No model was saved",
  cancelled: "Training was cancelled",
};

/** @param {{ interval: number[] }} estimate */
export const intervalText = ({ interval }) => `95% interval ${interval.map(percent).join(" to ")}`;

/** @template Result */
export class SaveDialog {
  /** @type {"" | "asked" | "watching"} */
  #phase = "";
  #title = element("h2", { id: "saving-title" });
  #progress = element("progress", { id: "progress" });
  #text = element("div", { id: "saving-text" });
  #leave = element("button", { id: "leave-saving" });
  #finish = element("button", { id: "finish", type: "button", className: "primary" }, "Finish");
  #dialog = element(
    "dialog",
    { id: "saving", ariaLabel: "Saving the model", tabIndex: -1 },
    this.#title,
    this.#progress,
    this.#text,
    element(
      "form",
      { method: "dialog", className: "bar" },
      element("span"),
      this.#leave,
      this.#finish,
    ),
  );

  /**
   * @param {object} page
   * @param {import("./requests.js").Queue} page.queue
   * @param {() => Promise<unknown>} page.refresh Fetches the job's status.
   * @param {(result: Result) => (Node | string)[]} page.describe
   * @param {string} page.goOn The words for going back to the page.
   * @param {() => void} page.onFinish
   */
  constructor(page) {
    this.page = page;
    document.body.append(this.#dialog);
    this.#dialog.onclose = () => {
      this.#phase = "";
      page.queue.run(() => call("cancel"));
    };
    this.#finish.onclick = () => page.queue.run(() => this.#end());
  }

  save() {
    this.#phase = "asked";
    this.show(null);
    this.#dialog.showModal();
    this.#dialog.focus(); // So that a stray Enter presses no button.
    this.page.queue.run(async () => {
      await call("save");
      await this.page.refresh();
      this.#phase &&= "watching";
    });
  }

  /** @type {(job: Job<Result> | null, error?: string) => void} */
  show(job, error) {
    const watched = this.#phase === "watching" && job;
    if (error) this.#draw({ phase: "failed", error });
    else this.#draw(watched || { phase: "running", stage: "Starting" });
  }

  #draw = whenChanged((/** @type {Job<Result>} */ { phase, stage, share, error, result }) => {
    this.#title.textContent = TITLES[phase];
    this.#text.replaceChildren(
      ...(result ? this.#paragraphs(result) : [element("p", {}, error ?? stage ?? "")]),
    );
    Object.assign(this.#progress, { hidden: phase !== "running", value: share ?? 0 });
    if (!share) this.#progress.removeAttribute("value"); // The bar then moves to and fro.
    this.#leave.textContent = phase === "running" ? "Cancel" : this.page.goOn;
    this.#finish.hidden = !result;
  });

  /** @param {Result & Written} result */
  #paragraphs(result) {
    return [
      element("p", {}, element("code", {}, result.path)),
      ...this.page.describe(result),
      ...result.warnings.map((text) => element("p", { className: "warning" }, text)),
      element("p", {}, "Next, label new images with ", element("code", {}, result.command)),
    ];
  }

  async #end() {
    await call("finish");
    this.page.onFinish();
    document.body.replaceChildren(
      element("span"),
      element("section", {}, "Finished. You can close this tab."),
    );
  }
}
