// Goes to any service or node by its name.

import { h } from "../lib/dom.js";
import { redraw } from "../lib/redraw.js";
import { href } from "../lib/router.js";
import { survey } from "../model/health.js";
import { nodeState } from "../model/states.js";
import { icon } from "./icons.js";
import { badge, dialog, dismiss, quiet } from "./widgets.js";

const maxMatches = 8;
const search = { open: false, text: "", position: 0 };

function open() {
  Object.assign(search, { open: true, text: "", position: 0 });
}

addEventListener("keydown", (event) => {
  const typing = event.target instanceof HTMLInputElement;
  const asked = (event.key === "/" && !typing) || (event.key === "k" && (event.ctrlKey || event.metaKey));
  if (asked && document.querySelector(".finder") && !document.querySelector("dialog")) {
    event.preventDefault();
    open();
    redraw();
  }
});

export function searchButton() {
  return h(
    "button",
    { class: "finder", "aria-label": "Search", "aria-keyshortcuts": "/", on: { click: open } },
    icon("search"),
    h("span", null, "Search"),
    h("kbd", null, "/"),
  );
}

/** @param {Doc.Status} status */
function matches(status) {
  const text = search.text.trim().toLowerCase();
  const rank = (/** @type {string} */ name) => (name === text ? 0 : name.startsWith(text) ? 1 : 2);
  return [
    ...survey(status).map(({ service, state }) => ({ kind: "service", name: service.name, app: service.app ?? "", state })),
    ...status.nodes.map((node) => ({ kind: "node", name: node.name, app: "", state: nodeState(node) })),
  ]
    .filter(({ name, app }) => `${name} ${app}`.toLowerCase().includes(text))
    .sort((a, b) => rank(a.name) - rank(b.name))
    .slice(0, maxMatches);
}

/** @param {Doc.Status} status */
export function searchDialog(status) {
  if (!search.open) return null;
  const found = matches(status);
  const on = {
    input: (/** @type {{target: HTMLInputElement}} */ event) => Object.assign(search, { text: event.target.value, position: 0 }),
    keydown: (/** @type {KeyboardEvent & {target: HTMLElement}} */ event) => {
      const now = matches(status); // a fast typist is ahead of the drawing
      const step = { ArrowDown: 1, ArrowUp: now.length - 1 }[event.key];
      const chosen = now[search.position];
      if (step !== undefined) {
        search.position = (search.position + step) % now.length || 0;
      } else if (event.key === "Enter" && chosen) {
        dismiss(event);
        location.hash = href(chosen.kind, chosen.name);
      } else {
        return;
      }
      event.preventDefault();
    },
  };
  return dialog(
    "search",
    "Search",
    () => (search.open = false),
    h(
      "label",
      null,
      icon("search"),
      h("input", {
        placeholder: "Go to a service or a node",
        "aria-label": "Service or node",
        role: "combobox",
        "aria-expanded": true,
        "aria-controls": "matches",
        "aria-activedescendant": `match-${search.position}`,
        spellcheck: "false",
        autocapitalize: "off",
        on,
      }),
    ),
    h(
      "div",
      { id: "matches", role: "listbox" },
      found.map(({ kind, name, state }, i) =>
        h(
          "a",
          {
            id: `match-${i}`,
            role: "option",
            "aria-selected": i === search.position,
            tabindex: -1,
            href: href(kind, name),
            on: { click: dismiss },
          },
          h("strong", null, name),
          h("small", null, kind),
          badge(state),
        ),
      ),
    ),
    found.length === 0 && quiet("Nothing has that name."),
  );
}
