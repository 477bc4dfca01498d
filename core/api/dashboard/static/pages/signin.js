// Trades a token for a session. The token is sent once, and kept nowhere that a script could read.

import { h } from "../lib/dom.js";
import { session, signIn } from "../model/session.js";
import { notes, prose } from "../parts/widgets.js";

/** @param {SubmitEvent & {target: HTMLFormElement}} event */
function submit(event) {
  event.preventDefault();
  signIn(String(new FormData(event.target).get("token")).trim());
  event.target.reset();
}

export function signInPage() {
  const mounted = (/** @type {HTMLElement} */ input) => input.focus();
  return h(
    "main",
    { class: "entrance", key: "sign-in" },
    h(
      "form",
      { class: "card", on: { submit } },
      h("img", { src: "icon.svg", alt: "" }),
      h("h1", null, "Sign in to holdfast"),
      h(
        "label",
        { class: "field" },
        "Token",
        h("input", { name: "token", type: "password", required: true, autocomplete: "off", mounted }),
      ),
      h("div", { role: "alert" }, session.problem && notes([{ tone: "bad", text: session.problem }])),
      h("button", { class: "primary" }, "Sign in"),
      h("p", { class: "quiet" }, prose("To get one, run this on a node: `holdfast token create NAME --role operator`")),
    ),
  );
}
