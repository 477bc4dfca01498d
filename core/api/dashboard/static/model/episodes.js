// Cuts the history into episodes, such as one failover. That takes seconds, and would be lost on an axis of days.

import { named } from "../lib/format.js";
import { eventTone } from "./states.js";

/** @typedef {Doc.Span & {start: number, end: number}} Span a span whose open ends are infinite */
/** @typedef {Doc.Event & {at: number}} Step */
/**
 * @typedef {object} Episode
 * @property {string} id
 * @property {string} title
 * @property {Tone} tone
 * @property {number} start
 * @property {number} end
 * @property {Step[]} steps
 * @property {Map<string, Span[]>} services those that changed, with their spans in it
 */

/** So long a quiet ends any episode, and the short one ends it if a new cause follows. */
const longQuiet = 15_000;
const shortQuiet = 500;

/** @type {WeakMap<Doc.Ownership, Episode[]>} */
const known = new WeakMap();

/**
 * The episodes, the latest first.
 * @param {Doc.Ownership} ownership
 */
export function episodes(ownership) {
  const found = known.get(ownership) ?? cut(ownership);
  known.set(ownership, found);
  return found;
}

/** @param {Doc.Event} event */
function evicted({ kind, message }) {
  return kind === "member" ? /^evicted (\S+):/.exec(message)?.[1] : undefined;
}

/** @param {Pick<Doc.Span, "reason">} span */
function isTakeover({ reason = "" }) {
  return /^\S+ was lost\b/.test(reason);
}

/** @param {Doc.Event} event */
function isCause(event) {
  return ["command", "failure", "lease", "probe"].includes(event.kind) || (event.kind === "member" && !event.message.startsWith("left"));
}

/**
 * The times in which something was under way: a start, a stop, or the wait for a lost node's proof.
 * @param {Span[]} spans
 */
function underWay(spans) {
  /** @type {Map<string, number>} */
  const ends = new Map();
  return spans.flatMap(({ service, phase, reason, start, end }) => {
    const from = isTakeover({ reason }) ? Math.min(ends.get(service) ?? start, start) : start;
    ends.set(service, end);
    return phase === "running" || end === Infinity ? [] : [{ from, end }];
  });
}

/** @param {Doc.Ownership} ownership */
function cut(ownership) {
  const spans = ownership.spans.map((span) => ({
    ...span,
    start: span.from ? Date.parse(span.from) : -Infinity,
    end: span.to ? Date.parse(span.to) : Infinity,
  }));
  const busy = underWay(spans);
  /** @type {Step[][]} */
  const groups = [];
  let last = -Infinity;
  for (const event of ownership.events) {
    const at = Date.parse(event.time);
    const quiet = at - last > (isCause(event) ? shortQuiet : longQuiet);
    if (groups.length === 0 || (quiet && !busy.some(({ from, end }) => from <= last && at <= end))) groups.push([]);
    groups[groups.length - 1].push({ ...event, at });
    last = at;
  }
  return groups.map((steps) => episode(steps, spans)).reverse();
}

/**
 * @param {Step[]} steps
 * @param {Span[]} spans
 * @returns {Episode}
 */
function episode(steps, spans) {
  const [first, end] = [steps[0].at, steps[steps.length - 1].at];
  const within = (/** @type {number} */ time) => first <= time && time <= end;
  const changed = spans.filter((span) => within(span.end) || (within(span.start) && span.phase !== "silent"));
  const start = changed.reduce((time, span) => (span.phase === "silent" ? Math.min(time, span.start) : time), first);
  /** @type {Episode["services"]} */
  const services = new Map(changed.map((span) => [span.service, []]));
  for (const span of spans) {
    if (span.start <= end && span.end >= start) services.get(span.service)?.push(span);
  }
  const tones = steps.map(eventTone);
  const tone = tones.includes("bad") ? "bad" : tones.includes("warn") ? "warn" : "idle";
  return { id: `${steps[0].time} ${steps[0].node}`, title: title(steps, changed), tone, start, end, steps, services };
}

/**
 * @param {Step[]} steps
 * @param {Span[]} changed
 */
function title(steps, changed) {
  const unique = (/** @type {(string | undefined)[]} */ names) => [...new Set(names.flatMap((name) => name ?? []))];
  const lost = unique(steps.map(evicted));
  if (lost.length > 0) {
    const starts = changed.filter(isTakeover);
    const loss = `${named(lost, "node")} ${lost.length > 1 ? "were" : "was"} lost`;
    const [services, heirs] = [unique(starts.map((span) => span.service)), unique(starts.map((span) => span.node))];
    return starts.length > 0 ? `${loss}; ${named(services, "service")} failed over to ${named(heirs, "node")}` : loss;
  }
  const cause = steps.find((step) => step.kind === "failure" || step.kind === "command") ?? steps[0];
  const alike = steps.filter((step) => step.message === cause.message);
  const services = unique(alike.map((step) => step.service));
  if (services.length > 0) return `${named(services, "service")}: ${cause.message}`;
  return cause.kind === "command" ? cause.message : `${named(unique(alike.map((step) => step.node)), "node")}: ${cause.message}`;
}

/**
 * For how long a service was not known to run anywhere, between two times that it did.
 * @param {Span[]} spans
 */
export function outage(spans) {
  let [total, until] = [0, NaN];
  for (const { start, end } of spans.filter(({ phase }) => phase === "running")) {
    if (start > until) total += start - until;
    until = until > end ? until : end;
  }
  return total;
}
