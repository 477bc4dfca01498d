// The whole cluster's history.

import { h } from "../lib/dom.js";
import { history } from "../parts/history.js";

/** @param {Doc.Status} status */
export function timelinePage(status) {
  return [
    h(
      "div",
      { class: "heading" },
      h(
        "div",
        null,
        h("h1", null, "Timeline"),
        h("p", { class: "quiet" }, "Who owned what, when, and why. Times are by each node's own clock."),
      ),
    ),
    history(status, "", ["timeline"]),
  ];
}
