// Answers "would it survive the next failure?".

import { call } from "../lib/api.js";
import { count } from "../lib/format.js";
import { query } from "../lib/query.js";
import { current } from "./live.js";
import { may } from "./session.js";

/** @type {WeakMap<Doc.Status, string>} */
const shapes = new WeakMap();

/**
 * What a forecast depends on. Lag and the times of runs change all the time, and are no part of it.
 * @param {Doc.Status} status
 */
export function shape(status) {
  const text =
    shapes.get(status) ??
    JSON.stringify([
      Boolean(status.agent.trouble),
      status.frozen,
      status.pair,
      status.nodes,
      status.services.map((s) => [
        s.name,
        s.revision,
        s.status,
        s.running_on,
        s.frozen,
        s.stopped,
        s.failed,
        s.failures,
        s.wait?.stuck,
        s.request?.kind,
        s.instances.filter((instance) => instance.phase && !instance.unfit && (instance.replicas ?? []).every((r) => r.healthy)).length,
      ]),
    ]);
  shapes.set(status, text);
  return text;
}

/**
 * The findings of `doctor`, which has every node examine itself, and so is asked sparingly.
 * @param {Doc.Status} status
 * @returns {import("../lib/query.js").Answer<Doc.Finding[]>}
 */
export function findings(status) {
  const load = async (/** @type {AbortSignal} */ signal) =>
    may("doctor") ? (await call("doctor", { signal })).findings : simulateLosses(status, signal);
  // What was found before a node came or went is void, and a run that still waits for that node is given up.
  const members = status.nodes.filter(({ state }) => state === "up").map(({ name }) => name);
  return query(`findings ${members}`, load, { version: shape(status), every: 60_000, rest: 2000, longestRest: 20_000 });
}

/**
 * What a role that may not run `doctor` can still find out.
 * @param {Doc.Status} status
 * @param {AbortSignal} signal
 */
async function simulateLosses(status, signal) {
  const running = new Set(status.services.filter((service) => service.running_on.length > 0).map((service) => service.name));
  /** @type {Doc.Finding[]} */
  const found = [];
  for (const { name: node } of status.nodes.filter(({ state }) => state === "up")) {
    /** @type {Doc.Simulation} */
    const { unmet } = await call("simulate", { query: { fail: node }, signal });
    for (const { service, down, reason } of unmet.filter(({ service }) => running.has(service))) {
      const message = `${service} would ${down ? "stay down" : "not run as it should"} if ${node} failed: ${reason}`;
      found.push({ severity: down ? "problem" : "warning", check: "failover", node, service, message, fix: "" });
    }
  }
  return found.sort((a, b) => a.severity.localeCompare(b.severity));
}

/**
 * @param {Doc.Status} status
 * @returns {import("./health.js").Verdict}
 */
export function readiness(status) {
  const { value, error, outdated } = findings(status);
  if (!current()) return { tone: "unknown", headline: "Not known", detail: "A forecast needs a current view." };
  if (error) return { tone: "unknown", headline: "Not known", detail: error };
  if (!value) return { tone: "busy", headline: "Checking…", detail: "The loss of each node is played through." };
  const problems = value.filter(({ severity }) => severity === "problem").length;
  const warnings = value.length - problems;
  const found = [problems && count(problems, "problem"), warnings && count(warnings, "warning")].filter(Boolean).join(" and ");
  const summary = found ? `${found} found` : "Any one node can be lost";
  const detail = outdated ? `${summary} at the last check · checking again…` : summary;
  if (status.frozen) return { tone: "warn", headline: "Nothing would fail over", detail: "The cluster is frozen." };
  if (problems) return { tone: "bad", headline: "Not ready for a failure", detail };
  if (value.some(({ check }) => check === "failover")) return { tone: "warn", headline: "Not everything would fail over", detail };
  return { tone: outdated ? "busy" : "good", headline: "Ready for a failure", detail };
}
