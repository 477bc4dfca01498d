// What would go wrong at the next failure, with the fixes.

import { h } from "../lib/dom.js";
import { findings } from "../model/readiness.js";
import { may } from "../model/session.js";
import { card, denied, link, loaded, note, quiet } from "./widgets.js";

const firstShown = 4;
const moreShown = 50;

let shown = firstShown;

/** @param {Doc.Finding} finding */
function item({ severity, message, fix, service, node }) {
  return note(
    { tone: severity === "problem" ? "bad" : "warn", text: message, remedy: fix },
    h("b", null, severity),
    service && [" · ", link("service", service)],
    node && [" · ", link("node", node)],
  );
}

/** @param {Doc.Status} status */
export function findingsCard(status) {
  return card(
    "Findings",
    null,
    loaded(findings(status), (list) => [
      list.length === 0 ? quiet("Nothing was found that would go wrong.") : h("ul", { class: "notes" }, list.slice(0, shown).map(item)),
      list.length > firstShown &&
        h(
          "footer",
          null,
          h("span", null, `${Math.min(shown, list.length)} of ${list.length}`),
          h(
            "button",
            { on: { click: () => (shown = shown < list.length ? shown + moreShown : firstShown) } },
            shown < list.length ? "Show more" : "Show fewer",
          ),
        ),
    ]),
    !may("doctor") && denied("run doctor, so only the loss of each node is checked"),
  );
}
