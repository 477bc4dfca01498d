// The latest commands on a service or a node, and how each ended.

import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { moment } from "../lib/format.js";
import { query } from "../lib/query.js";
import { live } from "../model/live.js";
import { resultState } from "../model/states.js";
import { card, loaded, note, quiet } from "./widgets.js";

const maxShown = 5;

/** @param {Doc.Operation} operation */
function item(operation) {
  const { command, state, message, remedy, by, began } = operation;
  return note(
    { tone: resultState(operation).tone, text: `${command}: ${message ?? state}`, remedy },
    h("b", null, state),
    by && ` · ${by}`,
    began && ` · ${moment(began)}`,
  );
}

/** @param {Record<string, string>} subject */
export function operationsCard(subject) {
  /** @type {import("../lib/query.js").Answer<{operations: Doc.Operation[]}>} */
  const answer = query(`operations ${JSON.stringify(subject)}`, (signal) => call("operations", { query: subject, signal }), {
    version: live.version,
    every: 5000,
    rest: 500,
  });
  return card(
    "Commands",
    null,
    loaded(answer, ({ operations }) =>
      operations.length === 0
        ? quiet("None has been given.")
        : h("ul", { class: "notes" }, operations.slice(-maxShown).reverse().map(item)),
    ),
  );
}
