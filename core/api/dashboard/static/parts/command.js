// Gives a command: first what it would interrupt, then its progress, then its outcome.

import { call, describe, Refusal, stream } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { moment } from "../lib/format.js";
import { query } from "../lib/query.js";
import { redraw } from "../lib/redraw.js";
import { commandLine, meanings, protocolVerb, requests } from "../model/commands.js";
import { current } from "../model/live.js";
import { shape } from "../model/readiness.js";
import { may, session } from "../model/session.js";
import { resultState } from "../model/states.js";
import { costs, forecast } from "./forecast.js";
import { badge, dialog, dismiss, notes, pending, prose, remedy } from "./widgets.js";

/** @import { Command } from "../model/commands.js" */

/**
 * @typedef {object} Attempt
 * @property {number} id
 * @property {Command} command
 * @property {AbortController} control
 * @property {Doc.Result[]} [results] is set once the command has been sent
 * @property {(string | undefined)[]} [services] are those that it was forecast to touch
 * @property {number} [ended] is when the outcome came
 * @property {boolean} [broken] is set if the connection ended before the outcome
 */

const maxSteps = 8;
/** Events reach Consul a little after the outcome does. */
const lastEventsDelay = 2000;

/** @type {Attempt | undefined} */
let attempt;
let attempts = 0;

/** Ends only the waiting: a command that has been given goes on. */
export function closeCommand() {
  attempt?.control.abort();
  attempt = undefined;
}

/** @param {string} verb */
function label(verb) {
  return verb[0].toUpperCase() + verb.slice(1);
}

/** @param {Command[]} commands */
export function commandButtons(commands) {
  const allowed = commands.filter((command) => may(protocolVerb(command)));
  if (allowed.length === 0) return h("p", { class: "quiet" }, `The ${session.user?.role} role gives no commands.`);
  return h(
    "div",
    { class: "buttons", role: "group", "aria-label": "Commands" },
    allowed.map((command) =>
      h(
        "button",
        {
          key: command.verb,
          disabled: !current(),
          on: { click: () => (attempt = { id: ++attempts, command, control: new AbortController() }) },
        },
        label(command.verb),
      ),
    ),
  );
}

/** @param {Attempt} given */
async function give(given) {
  if (given.results) return;
  const { call: name, body } = requests(given.command);
  const results = (given.results = /** @type {Doc.Result[]} */ ([]));
  try {
    for await (const documents of stream(name, { body, signal: given.control.signal })) {
      results.push(...documents);
      redraw();
    }
  } catch (error) {
    if (error instanceof Refusal && results.length === 0) results.push({ state: "failed", message: describe(error) });
  }
  given.broken = (results.at(-1)?.state ?? "waiting") === "waiting";
  redraw();
}

/**
 * @param {Command} command
 * @param {Doc.Status} status
 */
function destination(command, status) {
  const instances = status.services.find(({ name }) => name === command.name)?.instances ?? [];
  const change = (/** @type {{target: HTMLSelectElement}} */ event) => (command.to = event.target.value || undefined);
  return h(
    "label",
    { class: "field" },
    "Node",
    h(
      "select",
      { on: { change } },
      h("option", { value: "" }, command.verb === "switch" ? "The best other node" : "The best node"),
      instances.filter(({ holds }) => !holds).map(({ node }) => h("option", { key: node, value: node }, node)),
    ),
  );
}

/**
 * @param {Attempt} given
 * @param {Doc.Status} status
 */
function preview(given, status) {
  const { command } = given;
  const { dryRun } = requests(command);
  const subject = command.on === "service" ? command.name : undefined;
  /** @type {import("../lib/query.js").Answer<Doc.Simulation>} */
  const { value, error } = dryRun
    ? query(`dry run ${commandLine({ ...command, force: false })}`, (signal) => call("simulate", { body: dryRun, signal }), {
        version: shape(status),
        every: 10_000,
      })
    : {};
  const { interrupted, unmet } = value ? costs(value, status, subject) : { interrupted: [], unmet: [] };
  given.services = [subject, ...(value?.steps ?? []).map((step) => step.service)].filter(Boolean);
  const strands = command.verb === "drain" && unmet.some(({ down }) => down);
  command.force &&= strands;
  const refused = error || value?.refusals?.some(({ service }) => service === subject);
  const ready = current() && (!dryRun || value) && !refused && (!strands || command.force);
  // That a stop leaves its service down is no warning.
  const shown = value && command.verb === "stop" ? { ...value, unmet: value.unmet.filter(({ service }) => service !== subject) } : value;
  const force = (/** @type {{target: HTMLInputElement}} */ event) => (command.force = event.target.checked);
  return {
    body: [
      h("p", null, meanings[command.on][command.verb]),
      ["start", "switch"].includes(command.verb) && destination(command, status),
      h(
        "div",
        { "aria-live": "polite" },
        error
          ? notes([{ tone: "bad", text: error }])
          : shown
            ? forecast(shown, status, subject)
            : dryRun && pending("Working out what it would interrupt…"),
      ),
      strands &&
        h(
          "label",
          { class: "check" },
          h("input", { type: "checkbox", on: { change: force } }),
          "Drain it even though a service would then run nowhere",
        ),
    ],
    button: h(
      "button",
      {
        key: "give",
        class: interrupted.length > 0 ? "primary risky" : "primary",
        disabled: !ready,
        on: { click: () => give(given) },
      },
      label(command.verb),
    ),
  };
}

/**
 * After a break, the outcome is found in the cluster's list of operations.
 * @param {Attempt} given
 * @param {Doc.Result[]} results
 */
function recover(given, results) {
  const id = results.at(-1)?.operation;
  if (!id) return "The connection broke, and the command may or may not have been stored. Its page lists it if it was.";
  const body = { ...requests(given.command).subject, id };
  const { value } = query(`operation ${id}`, (signal) => call("operations", { body, signal }), { every: 1000 });
  const operation = value?.operations[0];
  if (operation && operation.state !== "waiting") {
    results.push(operation);
    given.broken = false;
    return "";
  }
  return "The connection broke. The command goes on, and its outcome will be shown here.";
}

/**
 * The events that the command has led to.
 * @param {Attempt} given
 * @param {number} id of its operation
 */
function steps(given, id) {
  const load = async (/** @type {AbortSignal} */ signal) => {
    const { operations } = await call("operations", { body: { ...requests(given.command).subject, id }, signal });
    const { events } = /** @type {Doc.Ownership} */ (await call("timeline", { query: { last: 500 }, signal }));
    const began = Date.parse(operations[0]?.began);
    return events.filter(({ time, service, kind }) => Date.parse(time) >= began && kind !== "command" && given.services?.includes(service));
  };
  const settled = given.ended !== undefined && performance.now() - given.ended > lastEventsDelay;
  return query(`steps ${id}`, load, { every: settled ? Infinity : 500, version: given.ended }).value ?? [];
}

/**
 * @param {Attempt} given
 * @param {Doc.Result[]} results
 */
function progress(given, results) {
  const trouble = given.broken && recover(given, results);
  const last = results.at(-1) ?? { state: "waiting" };
  if (last.state !== "waiting") given.ended ??= performance.now();
  const id = results.find(({ operation }) => operation)?.operation;
  return h(
    "div",
    { class: "progress", role: "status" },
    h(
      "ol",
      null,
      id &&
        steps(given, id)
          .slice(-maxSteps)
          .map(({ time, service, node, message }) =>
            h("li", null, h("time", null, moment(time)), h("span", null, h("strong", null, service), ` on ${node}: `, prose(message))),
          ),
    ),
    h(
      "div",
      { class: "outcome" },
      badge(resultState(last)),
      h("div", null, prose(last.message || "The command is on its way."), remedy(last.remedy)),
    ),
    notes((last.kills ?? []).map(({ resource, node, message }) => ({ tone: "warn", text: `${resource} on ${node}: ${message}` }))),
    trouble && notes([{ tone: "warn", text: trouble }]),
  );
}

/** @param {Doc.Status} status */
export function commandDialog(status) {
  if (!attempt) return null;
  const { id, command, results } = attempt;
  const title = `${label(command.verb)} ${command.name}`;
  const { body, button } = results ? { body: progress(attempt, results), button: null } : preview(attempt, status);
  const focus = (/** @type {HTMLElement} */ element) => results && element.focus();
  const closed = () => attempt?.id === id && closeCommand(); // the browser tells of it late, perhaps after the next has been asked for
  return h(
    "div",
    { key: id },
    dialog(
      "command",
      title,
      closed,
      h("h2", null, title),
      h("div", { class: "body" }, body),
      h(
        "footer",
        null,
        h("code", null, commandLine(command)),
        h("button", { key: results ? "close" : "cancel", mounted: focus, on: { click: dismiss } }, results ? "Close" : "Cancel"),
        button,
      ),
    ),
  );
}
