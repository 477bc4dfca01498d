// What there is to say of a service or a node, as below the grid of `holdfast status`.

import { count, moment } from "../lib/format.js";

/** @type {Record<string, string>} */
const proofs = {
  "": "nothing shows that it has stopped its services",
  lease: "its addresses and programs have ended, but it may still be switched on",
  watchdog: "its watchdog has reset it since",
  fabric: "it is cut off from its storage",
  device: "its fence device has switched it off",
  operator: "an operator has said that it is off",
};

/** Collects notes, each once. */
function notebook() {
  /** @type {Note[]} */
  const notes = [];
  /** @type {(tone: Tone, text: string, remedy?: string) => void} */
  const add = (tone, text, remedy) => void (notes.some((note) => note.text === text) || notes.push({ tone, text, remedy }));
  return { notes, add };
}

/** @param {Doc.Service} service */
export function serviceNotes(service) {
  const { notes, add } = notebook();
  const { name, wait, request, errand } = service;
  const told = (/** @type {string} */ text) => wait?.reason?.includes(text);
  if (service.unreadable) add("bad", `Its file cannot be read: ${service.unreadable}`);
  if (service.failed && !told(service.failed)) add("bad", `Failed: ${service.failed}`, `holdfast clear ${name}`);
  if (service.refrozen) add("bad", `It stays frozen, as ${service.refrozen}`, `holdfast thaw ${name}`);
  if (wait) add(wait.stuck ? "bad" : "busy", `Waiting: ${wait.reason}`, wait.remedy);
  if (request) add("busy", `A ${request.kind}${request.to ? ` to ${request.to}` : ""} is under way, asked for by ${request.by}`);
  if (errand) add("busy", `Its ${errand.kind} is under way on ${errand.nodes.join(", ")}`);
  for (const { kind, resource, node, began, hint, remedy } of service.actions ?? []) {
    add("warn", `The ${kind} of ${resource ?? name} on ${node} has run since ${moment(began)}${hint ? `; ${hint}` : ""}`, remedy);
  }
  if (service.stopped_resources) add("warn", `Stopped by hand: ${service.stopped_resources.join(", ")}`);
  for (const { node, count: n, ruled_out } of service.failures ?? []) {
    add("warn", `${count(n, "failure")} on ${node}${ruled_out ? ", which is ruled out" : ""}`, `holdfast clear ${name}`);
  }
  for (const instance of service.instances) {
    const on = `On ${instance.node}`;
    for (const text of [instance.error, instance.unfit, instance.obstacle]) {
      if (text && !told(text)) add("warn", `${on}: ${text}`);
    }
    for (const run of instance.runs ?? []) {
      if (instance.holds && run.error) add("warn", `${on}, the last run of ${run.resource} failed: ${run.error}`);
    }
    for (const copy of [...(instance.copies ?? []), ...(instance.replicas ?? [])]) {
      for (const path of copy.set_aside ?? []) add("warn", `${on}, files of ${copy.resource} that had diverged are set aside in ${path}`);
    }
    for (const { module, status, detail } of instance.compliance?.modules ?? []) {
      if (status !== "ok" && status !== "n/a") add("warn", `${on}, the compliance module ${module} says ${status}. ${detail ?? ""}`);
    }
    for (const { role, healthy, alone, resource, detail, state } of instance.replicas ?? []) {
      if (role === "replica" && !healthy) add("warn", `${on}, the replica of ${resource} is not healthy: ${detail || state}`);
      const backed = service.instances.some((other) => other.replicas?.some((copy) => copy.resource === resource && copy.healthy));
      if (role === "primary" && (alone || !backed) && service.instances.length > 1) {
        add("warn", `No other node could take ${resource} over from ${instance.node}`);
      }
    }
  }
  return notes;
}

/** @param {Doc.Node} node */
export function nodeNotes(node) {
  const { notes, add } = notebook();
  const { name, departure } = node;
  if (departure) add("warn", `It was evicted, as ${departure.reason}; ${proofs[departure.proof ?? ""]}`);
  if (departure?.fence_error) add("bad", `Fencing failed: ${departure.fence_error}`);
  for (const { device, from, error } of node.failing_fence_checks ?? []) add("bad", `${device} fails its test from ${from}: ${error}`);
  for (const probe of node.probes ?? []) {
    if (probe.state === "failing") add("bad", `The probe ${probe.name} fails: ${probe.reason}`);
  }
  if (node.drained) add("idle", "It is drained, so it takes no services", `holdfast node undrain ${name}`);
  if (node.frozen) add("idle", "It is frozen: it keeps what it runs, but takes and recovers nothing");
  if (node.last_reset) add("idle", `It was last reset: ${node.last_reset}`);
  return notes;
}
