// Who is signed in, and what their role allows. The agent decides; this only keeps useless buttons away.

import { call, describe, hasKey, keepKey, onSignedOut } from "../lib/api.js";
import { redraw } from "../lib/redraw.js";

/** @type {{user?: Doc.Session, resuming: boolean, problem: string}} */
export const session = { resuming: hasKey(), problem: "" };

/** @param {string} why */
function end(why) {
  keepKey("");
  Object.assign(session, { user: undefined, resuming: false, problem: why });
  redraw();
}

onSignedOut((why) => (session.user || session.resuming) && end(why));

// Another tab has signed in or out.
addEventListener("storage", (event) => event.key === "holdfast.key" && location.reload());

/** Takes up the session of an earlier visit. */
export async function resume() {
  while (session.resuming) {
    try {
      Object.assign(session, { user: await call("session"), resuming: false, problem: "" });
    } catch (error) {
      if (session.resuming) session.problem = describe(error);
    }
    redraw();
    await new Promise((resolve) => setTimeout(resolve, 2000));
  }
}

/**
 * The answer to a sign-out removes the cookie, so it must not come after the next sign-in.
 * @type {Promise<unknown> | undefined}
 */
let leaving;

/** @param {string} token */
export async function signIn(token) {
  await leaving;
  try {
    const { key, ...user } = await call("session", { body: { token } });
    keepKey(key);
    Object.assign(session, { user, problem: "" });
  } catch (error) {
    session.problem = describe(error);
  }
  redraw();
}

export function signOut() {
  leaving = call("session", { method: "DELETE" }).catch(() => {}); // without the key, a cookie that stays is of no use
  end("");
}

/** @param {string} name a call such as "logs", or a verb such as "VERB_STOP" */
export function may(name) {
  const { calls = [], verbs, node_verbs } = session.user ?? {};
  return [calls, verbs, node_verbs].some((names) => names?.includes(name));
}
