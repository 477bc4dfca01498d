// Follows the cluster's status, and connects again for as long as it takes.

import { Refusal, stream } from "../lib/api.js";
import { redraw } from "../lib/redraw.js";

/**
 * @type {{status?: Doc.Status, version: number, heardAt: number, lost: boolean, problem: string}}
 * `version` counts the documents. `problem` is set if the agent itself ended the connection.
 */
export const live = { version: 0, heardAt: 0, lost: false, problem: "" };

/** The agent's signs of life come every 5 s. */
const overdue = 8000;
const longestPause = 4000;

/** @type {AbortController | undefined} */
let following;

/** @param {boolean} wanted */
export function followStatus(wanted) {
  if (wanted && !following) {
    following = new AbortController();
    follow(following.signal);
  } else if (!wanted && following) {
    following.abort();
    following = undefined;
    Object.assign(live, { status: undefined, lost: false });
  }
}

/** @param {AbortSignal} signal */
async function follow(signal) {
  for (let pause = 250; !signal.aborted; pause = Math.min(pause * 2, longestPause)) {
    let problem = "";
    try {
      for await (const documents of stream("status", { query: { follow: true }, latest: true, signal })) {
        live.heardAt = Date.now();
        if (documents.length === 0) continue;
        Object.assign(live, { status: documents[0], version: live.version + 1, lost: false, problem: "" });
        pause = 250;
        redraw();
      }
    } catch (error) {
      if (error instanceof Refusal) problem = error.message;
    }
    if (signal.aborted) return;
    Object.assign(live, { lost: true, problem });
    redraw();
    await new Promise((resolve) => setTimeout(resolve, pause));
  }
}

/** Whether this browser hears from its node. A node that loses power closes no connection, so silence counts too. */
export function connected() {
  return !live.lost && (!live.status || Date.now() - live.heardAt < overdue);
}

/** Whether what is shown is the cluster as it is now. */
export function current() {
  return connected() && !live.status?.agent.trouble;
}
