// Talking to the server, one action at a time.

import { say } from "./messages.js";

const MOST_KEPT_ALIVE = 20000; // Characters. Browsers finish only small requests of a closed tab.

/**
 * @param {string} path
 * @param {object} values
 * @returns {Promise<any>}
 */
export async function call(path, values = {}) {
  const body = JSON.stringify(values);
  const request = { method: "POST", body, keepalive: body.length < MOST_KEPT_ALIVE };
  const response = await fetch(path, request).catch(() => {
    throw new Error(
      "The server has stopped, so nothing more is saved. Run the command again to go on.",
    );
  });
  const answer = await response.json().catch(() => ({ error: "The server refused that." }));
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

/** Runs actions in order, so that quick keys each act on what the last one led to. */
export class Queue {
  #last = Promise.resolve();
  #scene = 0;

  /** @param {() => void} afterEach */
  constructor(afterEach) {
    this.afterEach = afterEach;
  }

  /** Say that what is on the screen is not what any waiting action was aimed at. */
  dropAimed() {
    this.#scene += 1;
  }

  /** @param {() => unknown} action */
  run(action) {
    this.#last = this.#last.then(async () => {
      try {
        await action();
      } catch (error) {
        this.dropAimed();
        say(error instanceof Error ? error.message : String(error), true);
      }
      this.afterEach();
    });
    return this.#last;
  }

  /**
   * Run an action that is aimed at what is on the screen, unless that is replaced first.
   * @param {() => unknown} action
   */
  aim(action) {
    const scene = this.#scene;
    return this.run(() => scene === this.#scene && action());
  }
}
