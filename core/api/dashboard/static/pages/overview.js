// The first screen: is everything all right, and would it survive the next failure?

import { h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { href } from "../lib/router.js";
import { present } from "../model/health.js";
import { current } from "../model/live.js";
import { nodeNotes } from "../model/notes.js";
import { readiness } from "../model/readiness.js";
import { nodeFlags, nodeState } from "../model/states.js";
import { findingsCard } from "../parts/findings.js";
import { grid } from "../parts/grid.js";
import { recentCard } from "../parts/history.js";
import { icon } from "../parts/icons.js";
import { badge, flag } from "../parts/widgets.js";

/** With more nodes than this, their tiles are small, and the grid takes the page's whole width. */
const fewNodes = 7;
/** With no more services than this, there is room below the grid. */
const fewServices = 6;

/**
 * @param {string} question
 * @param {import("../model/health.js").Verdict} verdict
 */
function answer(question, { tone, headline, detail }) {
  return h(
    "section",
    { class: `verdict ${tone}`, "aria-label": question },
    h("span", { class: "emblem" }, icon(tone)),
    h("div", null, h("p", { class: "eyebrow" }, question), h("h2", { "aria-live": "polite" }, headline), h("p", null, detail)),
  );
}

/** @param {string[]} names */
function tally(names) {
  /** @type {Map<string, number>} */
  const counts = new Map();
  for (const name of names) counts.set(name, (counts.get(name) ?? 0) + 1);
  return counts;
}

/** @param {Doc.Status} status */
function nodeTiles({ nodes, services, pair }) {
  const loads = tally(services.flatMap((service) => service.running_on));
  const replicas = tally(
    services
      .flatMap(({ instances }) => instances.filter((i) => i.replicas?.some(({ role }) => role === "replica")))
      .map(({ node }) => node),
  );
  return h(
    "ul",
    { class: "tiles", "aria-label": "Nodes" },
    nodes.map((node) => {
      const copies = replicas.get(node.name) ?? false;
      const faults = nodeNotes(node).filter(({ tone }) => tone === "bad").length;
      return h(
        "li",
        { key: node.name },
        h(
          "a",
          { href: href("node", node.name), "data-node": node.name },
          h("strong", null, node.name),
          badge(nodeState(node)),
          h(
            "p",
            null,
            node.state !== "unknown" &&
              h("span", null, count(loads.get(node.name) ?? 0, "service"), copies && ` · ${count(copies, "replica")}`),
            nodeFlags(node).map(flag),
            pair?.nodes.includes(node.name) && flag(`pair: ${pair.state}`),
            faults > 0 && badge({ tone: "bad", word: count(faults, "fault") }),
          ),
        ),
      );
    }),
  );
}

/** @param {Doc.Status} status */
export function overviewPage(status) {
  const short = status.services.length <= fewServices && status.nodes.length <= fewNodes;
  return h(
    "div",
    { class: `overview ${status.nodes.length > fewNodes ? "large" : ""} ${current() ? "" : "old"}` },
    h("h1", { class: "unseen" }, "Overview"),
    h("div", { class: "verdicts" }, answer("Now", present(status)), answer("Next failure", readiness(status))),
    nodeTiles(status),
    h(
      "div",
      { class: "columns" },
      h("div", { class: "stack" }, grid(status), short && recentCard(status)),
      h("aside", { class: "stack" }, findingsCard(status), !short && recentCard(status)),
    ),
  );
}
