// One service, with its commands and its tabs.

import { h } from "../lib/dom.js";
import { named } from "../lib/format.js";
import { href } from "../lib/router.js";
import { serviceCommands } from "../model/commands.js";
import { current } from "../model/live.js";
import { serviceNotes } from "../model/notes.js";
import { serviceState } from "../model/states.js";
import { commandButtons } from "../parts/command.js";
import { history } from "../parts/history.js";
import { badge, flag, heading, missing, notes } from "../parts/widgets.js";
import { fileTab } from "./service-file.js";
import { logsTab } from "./service-logs.js";
import { stateTab } from "./service-state.js";

/** @type {[address: string, label: string, draw: (service: Doc.Service, status: Doc.Status) => import("../lib/dom.js").Child][]} */
const tabs = [
  ["", "State", stateTab],
  ["timeline", "Timeline", ({ name }, status) => history(status, name, ["service", name, "timeline"])],
  ["logs", "Logs", logsTab],
  ["file", "File", fileTab],
];

/**
 * @param {Doc.Status} status
 * @param {string} name
 * @param {string} tab
 */
export function servicePage(status, name, tab) {
  const service = status.services.find((each) => each.name === name);
  if (!service) return missing(`There is no service ${name}.`);
  const [chosen, , draw] = tabs.find(([address]) => address === tab) ?? tabs[0];
  const states = [
    badge(serviceState(service)),
    service.running_on.length > 0 && h("span", { class: "quiet" }, `on ${named(service.running_on, "node")}`),
    service.frozen && flag("frozen"),
  ];
  return h(
    "div",
    { class: current() ? "" : "old" },
    heading("Service", name, states, commandButtons(serviceCommands(service))),
    h("div", { class: "card alerts" }, notes(serviceNotes(service))),
    h(
      "nav",
      { class: "tabs underlined", "aria-label": "Service" },
      tabs.map(([address, label]) =>
        h("a", { href: href("service", name, address), "aria-current": address === chosen ? "page" : undefined }, label),
      ),
    ),
    h("div", { key: chosen }, draw(service, status)),
  );
}
