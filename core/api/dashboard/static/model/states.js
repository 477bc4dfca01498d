// The words of `holdfast status`, each with its tone.

import { bytes, duration, parseDuration } from "../lib/format.js";

/** @type {Record<string, Tone>} */
const statusTones = { up: "good", "stdby up": "good", warn: "warn", "stdby down": "warn", unknown: "unknown", undef: "unknown" };

/** @type {Record<string, Tone>} */
const nodeTones = { up: "good", down: "bad", isolated: "bad", joining: "busy", leaving: "busy", unknown: "unknown" };

/** @type {Record<string, Tone>} */
const resultTones = { done: "good", failed: "bad", waiting: "busy", accepted: "busy" };

/**
 * @param {string} status
 * @returns {State}
 */
export function statusState(status) {
  return { tone: statusTones[status] ?? "idle", word: status };
}

/**
 * @param {Doc.Service} service
 * @returns {State}
 */
export function serviceState(service) {
  if (service.failed) return { tone: "bad", word: "failed" };
  if (service.deleting) return { tone: "busy", word: "deleting" };
  if (service.status === "unknown") return statusState(service.status);
  const failed = service.instances.find(({ phase }) => phase?.endsWith("failed"));
  const changing = service.instances.find(({ phase }) => phase === "starting" || phase === "stopping");
  if (failed?.phase) return { tone: "bad", word: failed.phase };
  if (changing?.phase && service.status !== "up") return { tone: "busy", word: changing.phase };
  if (service.status === "down") return service.stopped ? { tone: "idle", word: "stopped" } : { tone: "bad", word: "down" };
  return statusState(service.status);
}

/**
 * @param {Doc.Node} node
 * @returns {State}
 */
export function nodeState(node) {
  return { tone: nodeTones[node.state] ?? "warn", word: node.state };
}

/** @param {Doc.Node} node */
export function nodeFlags(node) {
  return /** @type {const} */ (["frozen", "drained", "witness", "revoked", "outdated"]).filter((flag) => node[flag]);
}

/**
 * @param {Doc.Instance} instance
 * @param {{state: string} | undefined} node
 * @returns {State}
 */
export function instanceState({ phase, holds, unfit, status, replicas = [] }, node) {
  if (!phase) return holds && node?.state !== "unknown" ? { tone: "bad", word: "held" } : { tone: "unknown", word: "no report" };
  if (phase.endsWith("failed")) return { tone: "bad", word: phase };
  if (phase === "starting" || phase === "stopping") return { tone: "busy", word: phase };
  if (status === "up" && replicas.some(({ role }) => role === "primary")) return { tone: "good", word: "primary" };
  if (phase !== "idle") return status === "down" ? { tone: "bad", word: status } : statusState(status);
  if (unfit) return { tone: "warn", word: "unfit" };
  if (replicas.some(({ role }) => role === "replica")) return { tone: replicas.every((r) => r.healthy) ? "good" : "warn", word: "replica" };
  return status === "down" ? { tone: "idle", word: "idle" } : statusState(status);
}

/**
 * How far a replica is behind, in data and in time, as far as either is known.
 * @param {Doc.Replica} replica
 */
export function lag({ lag: time, lag_bytes: size }) {
  return [size && bytes(size), time && duration(parseDuration(time))].flatMap((text) => text || []);
}

/**
 * @param {Doc.Result} result
 * @returns {State}
 */
export function resultState({ state }) {
  return { tone: resultTones[state] ?? "idle", word: state };
}

/**
 * @param {Doc.Event} event
 * @returns {Tone}
 */
export function eventTone({ kind, message }) {
  if (kind === "failure" || (kind === "member" && message.startsWith("evicted "))) return "bad";
  if (["fence", "lease", "warning", "kill"].includes(kind)) return "warn";
  return kind === "start" ? "good" : "idle";
}
