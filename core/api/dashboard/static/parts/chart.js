// Draws one episode to scale: a lane for each node that had a service, and the steps' numbers above them.

import { h } from "../lib/dom.js";
import { count, duration } from "../lib/format.js";
import { outage } from "../model/episodes.js";
import { link, quiet } from "./widgets.js";

/** @import { Episode, Span } from "../model/episodes.js" */

const maxServices = 8;
/** The room before and after, as a share of the episode, in which the old and the new owner show. */
const margin = 0.16;
/** Steps that are closer than this many percent share a mark. */
const markRoom = 9;

const legend = { running: "running", starting: "starting", stopping: "stopping", silent: "silent: its lease runs out" };

/**
 * Round times, about four of them.
 * @param {number} length
 */
function ticks(length) {
  const step =
    [1, 2, 5, 10, 20, 50, 100, 200, 500, 1e3, 2e3, 5e3, 1e4, 2e4, 6e4, 12e4, 3e5, 6e5, 12e5].find((ms) => ms * 5 > length) ??
    Math.ceil(length / 4 / 36e5) * 36e5;
  return Array.from({ length: Math.floor(length / step) + 1 }, (_, i) => i * step);
}

/** @param {Episode} episode */
export function chart({ start, end, steps, services }) {
  const length = Math.max(end - start, 10);
  const percent = (/** @type {number} */ time) => Math.min(Math.max(((time - start) / length + margin) / (1 + 2 * margin), 0), 1) * 100;
  const at = (/** @type {number} */ time) => ({ left: `${percent(time)}%` });

  /** @type {{time: number, first: number, last: number}[]} */
  const marks = [];
  steps.forEach((step, i) => {
    const previous = marks.at(-1);
    if (previous && percent(step.at) - percent(previous.time) < markRoom) previous.last = i + 1;
    else marks.push({ time: step.at, first: i + 1, last: i + 1 });
  });

  /** @param {Span} span */
  const bar = ({ phase, reason, start: from, end: to }) =>
    h(
      "span",
      {
        class: `span ${phase}`,
        title: [phase, Number.isFinite(to - from) && `for ${duration(to - from)}`, reason && `(${reason})`].filter(Boolean).join(" "),
        style: { ...at(from), width: `${percent(to) - percent(from)}%` },
      },
      h("span", null, phase),
    );

  /** @type {(label: import("../lib/dom.js").Child, kind: string, ...content: import("../lib/dom.js").Child[]) => import("../lib/dom.js").Tag} */
  const lane = (label, kind, ...content) => h("div", { class: `lane ${kind}` }, h("span", null, label), h("div", null, content));
  const rules = marks.map(({ time }) => h("i", { style: at(time) }));

  return h(
    "figure",
    { class: "chart" },
    lane(
      "Step",
      "marks",
      marks.map(({ time, first, last }) => h("b", { style: at(time) }, first === last ? first : `${first}–${last}`)),
    ),
    [...services].slice(0, maxServices).map(([service, spans]) =>
      h(
        "div",
        { key: service, "data-service": service },
        h("h3", null, link("service", service), outage(spans) > 0 && h("small", null, `interrupted for ${duration(outage(spans))}`)),
        [...new Set(spans.map(({ node }) => node))].map((node) =>
          lane(link("node", node), "track", rules, spans.filter((span) => span.node === node).map(bar)),
        ),
      ),
    ),
    lane(
      "",
      "axis",
      ticks(length).map((ms) => h("span", { style: at(start + ms) }, ms === 0 ? "0" : duration(ms))),
    ),
    services.size > maxServices && quiet(`And ${count(services.size - maxServices, "more service")}. Each has a timeline on its own page.`),
    h(
      "figcaption",
      null,
      Object.entries(legend).map(([phase, words]) => h("span", null, h("span", { class: `span ${phase}` }), words)),
    ),
  );
}
