// One node: what it runs, its probes and fencing, and what would happen if it failed.

import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { query } from "../lib/query.js";
import { nodeCommands } from "../model/commands.js";
import { survey } from "../model/health.js";
import { current } from "../model/live.js";
import { nodeNotes } from "../model/notes.js";
import { shape } from "../model/readiness.js";
import { instanceState, nodeFlags, nodeState } from "../model/states.js";
import { commandButtons } from "../parts/command.js";
import { forecast } from "../parts/forecast.js";
import { operationsCard } from "../parts/operations.js";
import { badge, card, flag, heading, link, loaded, missing, notes, quiet, table } from "../parts/widgets.js";

const maxServices = 50;

/** @type {Record<string, Tone>} */
const probeTones = { passing: "good", failing: "bad" };

/**
 * @param {Doc.Node} node
 * @param {Doc.Status} status
 */
function ifItFailed({ name, state }, status) {
  if (!current()) return quiet("A forecast needs a current view.");
  if (state !== "up") return quiet("It is not in the cluster now.");
  /** @type {import("../lib/query.js").Answer<Doc.Simulation>} */
  const answer = query(`fail ${name}`, (signal) => call("simulate", { query: { fail: name }, signal }), {
    version: shape(status),
    every: 30_000,
    longestRest: 10_000,
    rest: 1000,
  });
  return loaded(answer, (simulation) => forecast(simulation, status));
}

/**
 * @param {Doc.Node} node
 * @param {Doc.Status} status
 */
function services(node, status) {
  const here = survey(status).flatMap(({ service }) =>
    service.instances
      .filter((instance) => instance.node === node.name && (instance.holds || instance.replicas?.length))
      .map((instance) => ({ name: service.name, instance })),
  );
  if (here.length === 0) return quiet(node.state === "unknown" ? "Not known." : "It runs none.");
  return [
    table(
      ["Service", "Here"],
      here.slice(0, maxServices).map(({ name, instance }) => [link("service", name), badge(instanceState(instance, node))]),
    ),
    here.length > maxServices && quiet(`And ${count(here.length - maxServices, "more service")}: filter the overview by ${node.name}.`),
  ];
}

/** @param {Doc.Node} node */
function probes({ probes: list }) {
  if (!list) return quiet("cluster.conf gives it no probes.");
  return table(
    ["Probe", "State", "Reason"],
    list.map(({ name, state, reason }) => [
      h("strong", null, name),
      badge({ tone: probeTones[state] ?? "unknown", word: state }),
      h("span", { class: "detail" }, reason),
    ]),
  );
}

/** @param {Doc.Node} node */
function fencing({ lease, watchdog, fence_devices: devices = [], failing_fence_checks: failing = [] }) {
  /** @type {State} */
  const none = { tone: "idle", word: "none" };
  return table(
    ["Proof", "State", "Detail"],
    [
      [h("strong", null, "Lease"), badge(lease ? { tone: "good", word: lease } : none), "Ends its addresses and programs"],
      [
        h("strong", null, "Watchdog"),
        badge(watchdog ? { tone: "good", word: watchdog } : none),
        watchdog && "Resets it when its lease ends",
      ],
      ...devices.map(({ name, level, agent = "a command", fabric }) => [
        h("strong", null, name),
        badge(
          failing.some(({ device }) => device === name)
            ? { tone: "bad", word: "fails its test" }
            : { tone: "good", word: "no fault known" },
        ),
        `Level ${level}: cuts its ${fabric ? "storage" : "power"} through ${agent}`,
      ]),
      ...(devices.length > 0 ? [] : [[h("strong", null, "Fence device"), badge(none), ""]]),
    ],
  );
}

/** @param {Doc.Node} node */
function facts({ address, version, epoch, labels = {} }) {
  const rows = {
    Address: address,
    Version: version,
    Epoch: epoch,
    Labels: Object.entries(labels)
      .map((pair) => pair.join("="))
      .join(", "),
  };
  return h(
    "dl",
    null,
    Object.entries(rows).map(([term, value]) => (value ? [h("dt", null, term), h("dd", null, value)] : null)),
  );
}

/**
 * @param {Doc.Status} status
 * @param {string} name
 */
export function nodePage(status, name) {
  const node = status.nodes.find((each) => each.name === name);
  if (!node) return missing(`There is no node ${name}.`);
  return h(
    "div",
    { class: current() ? "" : "old" },
    heading("Node", name, [badge(nodeState(node)), nodeFlags(node).map(flag)], commandButtons(nodeCommands(node))),
    h("div", { class: "card alerts" }, notes(nodeNotes(node))),
    h(
      "div",
      { class: "columns" },
      h(
        "div",
        { class: "stack" },
        card("If it failed now", null, ifItFailed(node, status)),
        card("Fencing", null, fencing(node)),
        card("Probes", null, probes(node)),
      ),
      h(
        "div",
        { class: "stack" },
        card("Services", null, services(node, status)),
        card("Details", null, facts(node)),
        operationsCard({ node: name }),
      ),
    ),
  );
}
