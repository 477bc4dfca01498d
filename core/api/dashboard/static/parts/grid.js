// The services against the nodes. Only one page of rows is drawn, so that it stays quick however many there are.

import { h, remembered } from "../lib/dom.js";
import { count, named } from "../lib/format.js";
import { needsAttention, survey } from "../model/health.js";
import { instanceState, lag } from "../model/states.js";
import { icon } from "./icons.js";
import { badge, card, filterBox, flag, link, prose, quiet, segments } from "./widgets.js";

const pageSize = 50;
/** With more nodes than this, a cell shows its shape, and keeps its word for tooltips and screen readers. */
const roomyNodes = 7;

const view = { text: "", troubleOnly: false, page: 0 };

/** @param {import("../model/health.js").Row} row */
function matches({ service, state }) {
  const words = [service.name, service.app, state.word, service.frozen && "frozen", ...service.running_on].filter(Boolean).join(" ");
  return view.text
    .toLowerCase()
    .split(/\s+/)
    .every((term) => words.toLowerCase().includes(term));
}

/**
 * The arrows go from one service to the next.
 * @param {KeyboardEvent & {target: HTMLElement}} event
 */
function keydown(event) {
  const row = event.target.closest("tr");
  const next = { ArrowDown: row?.nextElementSibling, ArrowUp: row?.previousElementSibling }[event.key];
  if (next) {
    event.preventDefault();
    next.querySelector("a")?.focus();
  }
}

/**
 * @param {import("../model/health.js").Row} row
 * @param {Pick<Doc.Node, "name" | "state">[]} nodes
 */
function serviceRow({ service, state, note }, nodes) {
  const instances = new Map(service.instances.map((instance) => [instance.node, instance]));
  return h(
    "tr",
    { key: service.name, "data-service": service.name },
    h(
      "th",
      { scope: "row" },
      link("service", service.name),
      service.app && service.app !== "default" && h("small", null, service.app),
      note && h("p", { class: "why", title: note.text }, icon(note.tone), note.text),
    ),
    h("td", { class: "status" }, badge(state), service.frozen && flag("frozen")),
    h("td", { class: "owners" }, named(service.running_on, "node")),
    nodes.map((node) => {
      const instance = instances.get(node.name);
      if (!instance) return h("td", { class: "cell" });
      const cell = instanceState(instance, node);
      const behind = instance.replicas?.find((replica) => replica.lag_bytes);
      const title = `${service.name} on ${node.name}: ${cell.word}`;
      if (nodes.length > roomyNodes && cell.word === "idle") {
        // most cells of a large grid, so the cheapest
        return h("td", { class: "cell dot", "aria-label": cell.word, title });
      }
      return h(
        "td",
        { class: instance.holds ? "cell holds" : "cell", "data-node": node.name, title },
        badge(cell),
        behind && h("small", null, `${lag(behind)[0]} behind`),
      );
    }),
  );
}

const keptRow = remembered(serviceRow, pageSize * 2);

/** @param {number} total */
function pager(total) {
  const first = view.page * pageSize;
  const last = Math.min(first + pageSize, total);
  const turn = (/** @type {string} */ label, /** @type {number} */ step, /** @type {boolean} */ disabled) =>
    h("button", { disabled, on: { click: () => (view.page += step) } }, label);
  return (
    total > pageSize &&
    h(
      "footer",
      null,
      h("span", null, `${first + 1}–${last} of ${count(total, "service")}`),
      turn("Previous", -1, first === 0),
      turn("Next", 1, last === total),
    )
  );
}

/** @param {Doc.Status} status */
export function grid(status) {
  const all = survey(status);
  if (all.length === 0) return card("Services", null, quiet(prose("There are no services yet. `holdfast apply FILE` adds one.")));
  const rows = all.filter((row) => (!view.troubleOnly || needsAttention(row)) && matches(row));
  const nodes = status.nodes.filter((node) => !node.witness).map(({ name, state }) => ({ name, state }));
  view.page = Math.max(0, Math.min(view.page, Math.ceil(rows.length / pageSize) - 1));
  const tools = [
    segments(
      [
        [false, "All"],
        [true, `Need attention · ${all.filter(needsAttention).length}`],
      ],
      view.troubleOnly,
      (troubleOnly) => Object.assign(view, { troubleOnly, page: 0 }),
    ),
    filterBox("Filter services", view.text, (text) => Object.assign(view, { text, page: 0 })),
  ];
  return card(
    "Services",
    tools,
    rows.length === 0
      ? quiet(view.text ? "No service matches." : "No service needs attention.")
      : h(
          "div",
          { class: "scroll" },
          h(
            "table",
            { class: nodes.length > roomyNodes ? "grid dense" : "grid" },
            h(
              "thead",
              null,
              h(
                "tr",
                null,
                h("th", { scope: "col" }, "Service"),
                h("th", { scope: "col" }, "Status"),
                h("th", { scope: "col", class: "owners" }, "Runs on"),
                nodes.map((node) => h("th", { scope: "col", class: "cell" }, link("node", node.name))),
              ),
            ),
            h(
              "tbody",
              { on: { keydown } },
              rows.slice(view.page * pageSize, (view.page + 1) * pageSize).map((row) => keptRow(row, nodes)),
            ),
          ),
        ),
    pager(rows.length),
  );
}
