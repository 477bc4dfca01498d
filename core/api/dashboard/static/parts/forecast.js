// Draws what a simulation says would happen.

import { h } from "../lib/dom.js";
import { count, named } from "../lib/format.js";
import { icon } from "./icons.js";
import { notes, prose, quiet } from "./widgets.js";

const maxShown = 30;

/** @type {Record<string, string>} */
const stepWords = { stop: "stops on", start: "starts on" };

/**
 * What the change itself costs: a service that already waits is no news, unless the change is about it.
 * @param {Doc.Simulation} simulation
 * @param {Doc.Status} status
 * @param {string} [subject]
 */
export function costs({ steps, unmet }, status, subject) {
  const touched = new Set([subject, ...steps.map((step) => step.service)]);
  for (const service of status.services) {
    if (service.running_on.length > 0 && !service.wait) touched.add(service.name);
  }
  const interrupted = new Set(steps.flatMap(({ kind, service }) => (service && (kind === "stop" || kind === "lose") ? [service] : [])));
  return { interrupted: [...interrupted], unmet: unmet.filter(({ service }) => touched.has(service)) };
}

/**
 * @param {Doc.Simulation} simulation
 * @param {Doc.Status} status
 * @param {string} [subject] the service that a command is about
 */
export function forecast(simulation, status, subject) {
  const { refusals = [] } = simulation;
  const { interrupted, unmet } = costs(simulation, status, subject);
  // The services that are lost are named once, and a proof matters only to them.
  const steps = simulation.steps.filter(({ kind }) => kind !== "lose" && (kind !== "prove" || interrupted.length > 0));
  /** @type {Note[]} */
  const outcome = refusals
    .filter(({ service }) => service === subject)
    .map(({ reason }) => ({ tone: "bad", text: `It would fail: ${reason}` }));
  if (interrupted.length > 0) outcome.push({ tone: "warn", text: `${named(interrupted, "service")} would be interrupted.` });
  if (outcome.length + unmet.length === 0) outcome.push({ tone: "good", text: "Nothing would be interrupted." });
  for (const { service, down, reason } of unmet.slice(0, maxShown)) {
    outcome.push({ tone: down ? "bad" : "warn", text: `${service} would ${down ? "stay down" : "not run as it should"}: ${reason}` });
  }
  if (unmet.length > maxShown) outcome.push({ tone: "bad", text: `So would ${count(unmet.length - maxShown, "more service")}.` });
  return h(
    "div",
    { class: "forecast" },
    notes(outcome),
    steps.length > 0 &&
      h(
        "ol",
        null,
        steps
          .slice(0, maxShown)
          .map(({ kind, service, node, reason }) =>
            h(
              "li",
              null,
              icon("arrow"),
              h(
                "div",
                null,
                service && [h("strong", null, service), ` ${stepWords[kind] ?? kind} `],
                h("strong", null, node),
                !service && " is proven to have stopped",
                h("span", { class: "reason" }, prose(reason)),
              ),
            ),
          ),
      ),
    steps.length > maxShown && quiet(`And ${count(steps.length - maxShown, "more step")}.`),
    simulation.notes?.map((text) => quiet(`Note: ${text}`)),
  );
}
