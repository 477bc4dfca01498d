// Answers "is everything all right?".

import { count, named } from "../lib/format.js";
import { connected } from "./live.js";
import { nodeNotes, serviceNotes } from "./notes.js";
import { serviceState } from "./states.js";

/** @typedef {{tone: Tone, headline: string, detail: string}} Verdict */
/** @typedef {{service: Doc.Service, state: State, note?: Note, concern: number}} Row */

/** @type {Record<Tone, number>} */
const concerns = { bad: 3, warn: 2, unknown: 2, busy: 1, good: 0, idle: 0 };

/** @type {WeakMap<Doc.Status, Row[]>} */
const surveys = new WeakMap();

/**
 * The services, those in the worst trouble first. One that only starts or stops keeps its place.
 * @param {Doc.Status} status
 */
export function survey(status) {
  const rows =
    surveys.get(status) ??
    status.services
      .map((service) => {
        const state = serviceState(service);
        const [note] = serviceNotes(service).sort((a, b) => concerns[b.tone] - concerns[a.tone]);
        return { service, state, note, concern: Math.max(concerns[state.tone], concerns[note?.tone ?? "idle"]) };
      })
      .sort((a, b) => Math.max(b.concern, concerns.busy) - Math.max(a.concern, concerns.busy));
  surveys.set(status, rows);
  return rows;
}

/** @param {Row} row */
export function needsAttention(row) {
  return row.concern > concerns.busy;
}

/**
 * @param {string[]} names
 * @param {string} noun
 * @param {string} one the verb for one of them
 * @param {string} many
 */
function say(names, noun, one, many) {
  return `${named(names, noun)} ${names.length === 1 ? one : many}`;
}

/**
 * @param {Doc.Status} status
 * @returns {Verdict}
 */
export function present(status) {
  const { agent, nodes } = status;
  if (!connected()) return { tone: "unknown", headline: "Not known", detail: `${agent.node} does not answer this browser.` };
  if (agent.trouble) return { tone: "unknown", headline: "Not known", detail: `${agent.node} is out of touch with the cluster.` };
  const rows = survey(status);
  const names = (/** @type {(row: Row) => boolean} */ keep) => rows.filter(keep).map((row) => row.service.name);
  const away = nodes.filter((node) => node.state !== "up" && !node.revoked).map((node) => node.name);
  const ailing = nodes.filter((node) => nodeNotes(node).some((note) => note.tone === "bad")).map((node) => node.name);
  const down = names(({ state, service }) => state.tone === "bad" && service.running_on.length === 0);
  const troubled = names(needsAttention);
  const changing = names((row) => row.concern === concerns.busy);
  const stopped = names((row) => row.state.word === "stopped").length;
  const frozen = names((row) => Boolean(row.service.frozen)).length;
  const detail = [
    `${names((row) => row.service.status === "up").length.toLocaleString("en")} of ${count(rows.length, "service")} up`,
    stopped && `${stopped} stopped`,
    frozen && `${frozen} frozen`,
    `${nodes.filter((node) => node.state === "up").length} of ${count(nodes.length, "node")} up`,
  ]
    .filter(Boolean)
    .join(" · ");
  if (down.length) return { tone: "bad", headline: say(down, "service", "is down", "are down"), detail };
  if (agent.partner_trouble) return { tone: "bad", headline: "The pair is degraded", detail };
  if (away.length) return { tone: "warn", headline: say(away, "node", "is out of the cluster", "are out of the cluster"), detail };
  if (troubled.length) return { tone: "warn", headline: say(troubled, "service", "needs attention", "need attention"), detail };
  if (ailing.length) return { tone: "warn", headline: say(ailing, "node", "needs attention", "need attention"), detail };
  if (changing.length) return { tone: "busy", headline: say(changing, "service", "is changing", "are changing"), detail };
  return { tone: "good", headline: "Everything is all right", detail };
}
